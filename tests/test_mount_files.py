"""POSIX, and freshness, as programs on two mounts meet them."""

import concurrent.futures
import contextlib
import errno
import mmap
import os
import random
import select
import socket
import stat
import subprocess
import threading
import time

import pytest

import mounts
from gfs_proto import limits
from mounts import MIB, opened, program, refused, shell, together
from processes import mostly, wait_for


def test_an_unchanged_tree_is_served_with_no_call_to_any_server(cluster, both):
    a, b = both
    (a / "f").write_bytes(b"x" * 50_000)
    os.setxattr(a / "f", "user.x", b"1")

    def look():
        return os.listdir(b), (b / "f").stat(), os.getxattr(b / "f", "user.x"), (b / "f").read_bytes()

    first = look()
    assert not (b / "absent").exists()
    before = cluster.json("status")["operations"]
    with cluster.frozen("s1", "s2", "s3"):
        for _ in range(50):
            assert look() == first
            assert not (b / "absent").exists()
    assert cluster.json("status")["operations"] - before < 10  # the other mount may still hand back leases


def test_a_change_that_keeps_size_and_time_still_shows(both):
    a, b = both
    for number in range(10):
        with opened(a / "f", os.O_WRONLY | os.O_CREAT) as fd:
            os.write(fd, b"%d" % number * 5000)
            os.utime(fd, ns=(1, 1))
        assert (b / "f").read_bytes() == b"%d" % number * 5000


def test_a_descriptor_and_a_mapping_that_stay_open_catch_up(both):
    a, b = both
    (a / "f").write_bytes(b"old" * 3000)
    with opened(b / "f", os.O_RDONLY) as reader, mmap.mmap(reader, 0, prot=mmap.PROT_READ) as mapping:
        with opened(a / "f", os.O_WRONLY) as writer:
            for word in b"new", b"end":
                assert mapping[:3] != word
                os.pwrite(writer, word, 0)
                wait_for(lambda word=word: mapping[:3] == word == os.pread(reader, 3, 0))


def test_tail_follows_a_file_that_stays_open_and_shows_no_zeros(both):
    a, b = both
    rng = random.Random(0)
    with opened(a / "log", os.O_WRONLY | os.O_CREAT) as fd:
        with subprocess.Popen(
            ["tail", "-s", "0.02", "-c", "+1", "-f", b / "log"], stdout=subprocess.PIPE, bufsize=0
        ) as tail:
            try:
                for length in 1, 4095, 10, 70_000, 3, 700_000:
                    os.write(fd, data := rng.randbytes(length))
                    seen = b""
                    while len(seen) < length and select.select([tail.stdout], [], [], 20)[0]:
                        seen += tail.stdout.read(length - len(seen))
                    assert seen == data
            finally:
                tail.kill()


@pytest.mark.parametrize("flags", [os.O_WRONLY, os.O_WRONLY | os.O_APPEND])
@pytest.mark.parametrize("readers", [0, 1])
def test_readers_racing_a_growing_file_never_see_zeros(both, flags, readers):
    step, steps = 1500, 120
    (both[0] / "f").touch()

    def write():
        with opened(both[0] / "f", flags) as fd:
            for _ in range(steps):
                os.write(fd, b"x" * step)
                os.fsync(fd)

    def follow():
        with opened(both[readers] / "f", os.O_RDONLY) as fd:
            seen = bytearray()
            while len(seen) < step * steps:
                seen += os.read(fd, 1 << 16) or time.sleep(0.001) or b""
                os.stat(both[readers] / "f")
        assert seen.count(b"x") == len(seen)

    together(write, follow, follow, follow)


def test_a_read_that_crosses_a_truncation_comes_back_short(cluster, both):
    def story(number):
        a, b = (root / str(number) for root in both)
        a.write_bytes(b"x" * 30_000)
        with opened(b, os.O_RDONLY) as fd, concurrent.futures.ThreadPoolExecutor() as pool:
            os.fstat(fd)
            with cluster.frozen("b"):
                read = pool.submit(os.read, fd, 30_000)
                pool.submit(os.truncate, a, 100)
                time.sleep(0.3)
            assert read.result() in (b"x" * 100, b"x" * 30_000)

    mostly(story, tries=3)  # docs/posix.md has the exception


def test_an_open_sees_an_append_while_others_go_on_appending_and_reading(both):
    a, b = (root / "f" for root in both)
    a.touch()
    done = threading.Event()

    def bustle():
        with opened(b, os.O_RDONLY) as fd:
            while not done.is_set():
                os.setxattr(a, "user.gfs.append", b".")
                os.read(fd, 4096)

    def check():
        try:
            for number in range(60):
                os.setxattr(a, "user.gfs.append", b"<%d>" % number)
                assert b"<%d>" % number in b.read_bytes()
        finally:
            done.set()

    together(bustle, bustle, check)


@pytest.mark.parametrize("how", ["unlink", "rename over"])
def test_an_open_file_outlives_its_name_and_the_trash(cluster, both, how):
    a, b = both
    (a / "f").write_bytes(b"before")
    (a / "other").touch()
    with opened(b / "f") as fd:
        os.unlink(a / "f") if how == "unlink" else os.rename(a / "other", a / "f")
        cluster.gfs("trash", "purge", a)
        with pytest.raises(AssertionError):  # long enough for the collector to have taken it
            wait_for(lambda: os.fstat(fd).st_size != 6, limits.ORPHAN_SECONDS + 1)
        os.pwrite(fd, b", after", 6)
        os.fsync(fd)
        assert (os.pread(fd, 99, 0), os.fstat(fd).st_nlink) == (b"before, after", 0)
    assert len(os.listdir(b)) == 1


def test_two_mounts_fight_over_one_directory_and_agree_afterwards(both):
    lost_races = errno.ENOENT, errno.EEXIST, errno.ENOTEMPTY, errno.EINVAL, errno.ESTALE, errno.ELOOP

    def fight(root, seed):
        rng = random.Random(seed)
        for _ in range(120):
            one, other = (root / rng.choice(["x", "y", "x/x", "x/y", "y/x"]) for _ in range(2))
            try:
                match rng.randrange(7):
                    case 0 | 1:
                        one.mkdir()
                    case 2:
                        one.rmdir()
                    case 3:
                        one.rename(other)
                    case 4:
                        (one / "f").write_bytes(b"f")
                    case 5:
                        (one / "f").unlink()
                    case 6:
                        os.listdir(one)
            except OSError as error:
                if error.errno not in lost_races:
                    raise

    together(*(lambda seed=seed: fight(both[seed % 2], seed) for seed in range(6)))
    listings = [shell("find . -printf '%p %i %n %s\n'", root).stdout for root in both]
    assert listings[0] == listings[1]
    shell("rm -rf x y", both[0])
    assert os.listdir(both[1]) == []


@pytest.mark.parametrize("target", ["p/back", "r/on"])
def test_a_directory_that_one_mount_moved_can_be_moved_by_the_other(both, target):
    def story(number):
        a, b = (root / str(number) for root in both)
        shell(f"mkdir -p {number}/{{p/d,q,r}}", both[0])
        (b / "p/d").stat()
        time.sleep(limits.KERNEL_CACHE_SECONDS)
        (a / "p/other").touch()  # so that the kernel's lapsed entry is forgotten, and not taken back
        os.rename(a / "p/d", a / "q/d")
        try:
            os.rename(b / "q/d", b / target)
        except OSError as error:
            if error.errno != errno.ESTALE:
                raise
        assert (a / target).is_dir()

    mostly(story)  # docs/posix.md has the exception


def test_racing_renames_make_no_cycle(both):
    def move(source, target):
        with contextlib.suppress(OSError):
            return os.rename(source, target) is None
        return False

    for number in range(15):
        a, b = (root / str(number) for root in both)
        shell(f"mkdir -p {number}/x {number}/y", both[0])
        won = together(lambda a=a: move(a / "x", a / "y/x"), lambda b=b: move(b / "y", b / "x/y"))
        assert sorted(won) == [False, True]
        assert len(list(b.rglob("*"))) == 2


@pytest.mark.parametrize("exclusive", [os.O_EXCL, 0])
def test_racing_creations_make_one_file(both, exclusive):
    def create(root):
        inodes = {}
        for name in map(str, range(60)):
            with contextlib.suppress(FileExistsError), opened(root / name, flags) as fd:
                inodes[name] = os.fstat(fd).st_ino
        return inodes

    flags = os.O_RDWR | os.O_CREAT | exclusive
    first, second = together(lambda: create(both[0]), lambda: create(both[1]))
    assert len(first | second) == 60
    assert not first.keys() & second.keys() if exclusive else first == second


def test_a_listing_neither_skips_nor_repeats_while_entries_change(both):
    a, b = both
    names = [f"{number:04}" for number in range(limits.LIST_PAGE_ENTRIES + 200)]
    (a / "0000").touch()
    for name in names[1:]:
        os.link(a / "0000", a / name)
    seen, removed = [], set()
    for entry in os.scandir(b):
        seen.append(entry.name)
        if len(seen) % 50 == 0:
            for name in entry.name, names[-len(seen) // 50]:
                removed.add(name)
                (a / name).unlink(missing_ok=True)
            (b / f"0000-{len(seen)}").touch()
    assert len(seen) == len(set(seen))
    assert set(names) - removed <= set(seen)


def test_a_directory_of_several_pages_is_emptied_in_any_order(both):
    a, b = both
    names = [f"{number:04}" for number in range(limits.LIST_PAGE_ENTRIES + 100)]
    for name in names:
        (a / name).touch()
    assert os.listdir(b) == names
    for name in names[300:] + random.Random(0).sample(names[1:300], 299):
        (b / name).unlink()
    assert os.listdir(a) == names[:1]


def test_a_listing_gives_current_attributes(both):
    a, b = both
    for name in "f", "g":
        (a / name).touch()
    with opened(b / "f", os.O_WRONLY | os.O_APPEND) as fd:
        os.write(fd, b"123")
        with os.scandir(b) as entries:
            next(entries)
            (a / "g").write_bytes(b"12345")
            list(entries)
        assert [(b / name).stat().st_size for name in "fg"] == [3, 5]


def test_special_files_and_programs(both):
    a, b = both
    os.mkfifo(a / "fifo")
    os.mknod(a / "device", stat.S_IFCHR | 0o600, os.makedev(300, 70_000))
    with socket.socket(socket.AF_UNIX) as listener, socket.socket(socket.AF_UNIX) as caller:
        listener.bind(str(a / "socket"))
        listener.listen()
        caller.connect(str(a / "socket"))
    assert (b / "socket").is_socket()
    assert (b / "device").stat().st_rdev == os.makedev(300, 70_000)
    assert shell("echo through >fifo & cat fifo", b).stdout == "through\n"
    for source, status in ("true", 0), ("false", 1):
        shell(f"cp /bin/{source} program", a)
        assert shell("./program", b, check=False).returncode == status


@pytest.mark.parametrize(
    "change", ["echo x >>f", "echo x >f", "echo x 1<>f", "truncate -s 1 f", "fallocate -l 9 f"]
)
def test_writing_clears_setuid_unless_root_does_it(both, change):
    a, b = both
    shell("echo data >f; chmod 6777 f", a)
    shell(change, b)
    assert stat.S_IMODE((a / "f").stat().st_mode) == 0o6777
    shell(change, b, user=4001)
    assert [stat.S_IMODE((root / "f").stat().st_mode) for root in both] == [0o777] * 2


def test_setuid_is_cleared_by_a_descriptor_that_was_open_before_it_was_set(both):
    a, b = both
    shell("touch f; chmod 777 f", a)
    source = """
        os.setuid(4001)
        fd = os.open(sys.argv[1], os.O_WRONLY)
        print(); input()
        os.write(fd, b"x"); os.close(fd)
    """
    with program(source, b / "f") as writer:
        writer.stdout.readline()
        os.chmod(a / "f", 0o4777)
        writer.communicate("\n")
    assert (a / "f").stat().st_size == 1
    assert stat.S_IMODE((a / "f").stat().st_mode) == 0o777


def test_acls_and_directory_bits_bind_the_other_mount_at_once(both):
    a, b = both

    def may(command, user=4001):
        return shell(command, b, user=user, check=False).returncode == 0

    shell("mkdir -m 700 d; setfacl -d -m u:4001:r d; echo x >d/f", a)
    assert not may("cat d/f")
    shell("setfacl -m u:4001:x,u:4002:x d", a)
    assert (may("cat d/f"), may("echo >>d/f"), may("cat d/f", 4002)) == (True, False, False)
    shell("chmod g-r d/f", a)
    assert not may("cat d/f")
    shell("mkdir shared; chgrp 4100 shared; chmod 3777 shared", a)
    assert may("mkdir shared/mine")
    assert not may("rmdir shared/mine", 4002)
    found = (a / "shared/mine").stat()
    assert (found.st_uid, found.st_gid, found.st_mode & stat.S_ISGID) == (4001, 4100, stat.S_ISGID)


def test_a_read_only_file_can_be_written_by_its_creator(both):
    a, b = both
    a.chmod(0o777)
    shell("umask 777; for name in 1 2 3 4 5 6; do echo x >$name; done", a, user=4001)
    assert [path.read_text() for path in b.iterdir()] == ["x\n"] * 6


@pytest.mark.parametrize("flags", [os.O_WRONLY, os.O_RDWR, os.O_WRONLY | os.O_APPEND])
@pytest.mark.parametrize("setter", [0, 1])
def test_a_late_flush_keeps_a_time_that_was_set_after_the_write(both, flags, setter):
    when = 1_000_000_000_123_456_789
    (both[0] / "f").touch()
    with opened(both[0] / "f", flags) as fd:
        os.write(fd, b"data")
        os.utime(both[setter] / "f", ns=(when, when))
    assert [(root / "f").stat().st_mtime_ns for root in both] == [when] * 2
    with opened(both[0] / "f", flags) as fd:
        os.write(fd, b"more")
    assert (both[1] / "f").stat().st_mtime_ns > when


def test_a_dirty_page_keeps_a_time_that_was_set_after_the_store(both):
    a, b = both
    (a / "f").write_bytes(b"old")
    with opened(a / "f") as fd, mmap.mmap(fd, 0) as mapping:
        mapping[:] = b"new"
        os.utime(a / "f", (5, 5))
    assert ((b / "f").read_bytes(), (b / "f").stat().st_mtime) == (b"new", 5)


def test_renaming_publishes_what_an_open_descriptor_wrote(both):
    a, b = both
    with opened(a / "draft") as fd:
        os.write(fd, b"whole")
        os.rename(a / "draft", a / "final")
        assert (b / "final").read_bytes() == b"whole"


def test_only_one_mount_at_a_time_maps_a_file_shared_and_writable(both):
    a, b = both
    (a / "f").write_bytes(bytes(8192))
    with opened(a / "f") as fd:
        mapping = mmap.mmap(fd, 0)
    with mapping, opened(b / "f") as other:
        mapping[:5] = b"first"
        with refused(errno.ENODEV):
            mmap.mmap(other, 0)
        os.pwrite(other, b"plain", 4096)
        mapping.flush()
        with mmap.mmap(other, 0, flags=mmap.MAP_PRIVATE) as private:
            assert private[:5] == b"first"

    def map_there():
        with contextlib.suppress(OSError), opened(b / "f") as fd:
            return mmap.mmap(fd, 0)

    with wait_for(map_there) as mapping:
        assert (mapping[:5], mapping[4096:4101]) == (b"first", b"plain")
        mapping[:5] = b"later"
    wait_for(lambda: (a / "f").read_bytes()[:5] == b"later")


def test_holes_take_no_space_and_can_be_found(both):
    a, b = both
    far = 1 << 50
    with opened(a / "f") as fd:
        os.pwrite(fd, b"x" * MIB, 0)
        os.pwrite(fd, b"end", far)
        mounts.fallocate(fd, mounts.PUNCH_HOLE | mounts.KEEP_SIZE, MIB // 4, MIB // 2)
    with opened(b / "f", os.O_RDONLY) as fd:
        edges = [0]
        for whence in os.SEEK_HOLE, os.SEEK_DATA, os.SEEK_HOLE, os.SEEK_DATA, os.SEEK_HOLE:
            edges.append(os.lseek(fd, edges[-1], whence))
        assert edges == [0, MIB // 4, 3 * MIB // 4, MIB, far, far + 3]
        with refused(errno.ENXIO):
            os.lseek(fd, far + 3, os.SEEK_DATA)
        assert os.pread(fd, 9, far - 2) == b"\0\0end"
        assert MIB // 2 <= os.fstat(fd).st_blocks * 512 <= MIB // 2 + limits.BLOCK_BYTES


def test_limits_give_their_errnos(both):
    a, b = both
    (file := a / ("n" * 255)).touch()
    for make in os.mkdir, os.stat, os.mkfifo, file.rename:
        with refused(errno.ENAMETOOLONG):
            make(a / ("n" * 256))
    os.symlink("t" * 4095, a / "link")
    assert len(os.readlink(b / "link")) == 4095

    with opened(file) as fd:
        os.pwrite(fd, b"z", limits.FILE_BYTES_MAX - 1)
        os.fsync(fd)
        assert os.pread(fd, 9, limits.FILE_BYTES_MAX - 1) == b"z"
        with refused(errno.EFBIG):
            os.pwrite(fd, b"z", limits.FILE_BYTES_MAX)
        with refused(errno.EFBIG):
            os.ftruncate(fd, limits.FILE_BYTES_MAX + 1)
        with refused(errno.EFBIG):
            os.posix_fallocate(fd, limits.FILE_BYTES_MAX, 1)
        with refused(errno.EFBIG):
            os.setxattr(fd, "user.gfs.append", b"z")

    with refused(errno.E2BIG):
        os.setxattr(file, "user.big", bytes(limits.XATTR_BYTES_MAX + 1))
    for number in range(3):
        os.setxattr(file, f"user.{number}", bytes(limits.XATTR_BYTES_MAX))
    with refused(errno.ENOSPC):
        os.setxattr(file, "user.3", bytes(limits.XATTR_BYTES_MAX))
    for number in range(limits.XATTRS_MAX):
        os.setxattr(a, f"user.{number:0250}", b"")
    with refused(errno.ENOSPC):
        os.setxattr(a, "user.more", b"")
    assert len(os.listxattr(b)) == limits.XATTRS_MAX
    with refused(errno.EOPNOTSUPP):
        os.setxattr(file, "other.x", b"")


def test_sigterm_flushes_open_files_and_frees_locks(cluster, both):
    a, b = both
    there = cluster.mount("c") / a.name
    source = """
        log, mapped = (os.open(sys.argv[1] + name, os.O_RDWR | os.O_CREAT) for name in ("/log", "/mapped"))
        fcntl.flock(log, fcntl.LOCK_EX)
        os.ftruncate(mapped, 5)
        mapping = mmap.mmap(mapped, 5)
        mapping[:] = b"dirty"
        os.write(log, b"unsent")
        os.kill(int(sys.argv[2]), signal.SIGTERM)
        input()
    """
    with program(source, there, cluster.processes["c"].pid):
        assert cluster.processes["c"].wait(30) == 0
        assert [(b / name).read_bytes() for name in ("log", "mapped")] == [b"unsent", b"dirty"]
        shell("flock -n log true", b)
