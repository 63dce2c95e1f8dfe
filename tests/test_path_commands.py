"""Snapshots, the trash, replicas, quotas and the commands that take a path, on a mounted cluster."""

import concurrent.futures
import contextlib
import errno
import os
import random
import shutil
import signal
import subprocess
import sys
import tempfile
import threading
import time

import pytest

import gfsfuse
from cluster import BIN, Cluster
from gfsfuse.library.copying import Copy, LocalDisk, Side
from library_support import ALICE, BOB, MIB, as_user, audit, connect, new_directory, sessions
from mounts import wait_until_sound
from processes import signal_is_pending, wait_for


@pytest.fixture(scope="module")
def cluster():
    with tempfile.TemporaryDirectory(prefix="gfs-") as folder, Cluster(folder) as cluster:
        os.chmod(folder, 0o755)
        cluster.mount("a")
        yield cluster


@pytest.fixture(scope="module")
def fs(cluster):
    with connect(cluster) as fs:
        yield fs
        assert audit(fs) == []


@pytest.fixture
def top(fs):
    return new_directory(fs)


@pytest.fixture
def here(cluster, top):
    return cluster.folder / f"a{top}"


def fails(cluster, text, *arguments, **options):
    done = cluster.gfs(*arguments, check=False, **options)
    errors = os.fsdecode(done.stderr)
    assert done.returncode and text in errors and errors.count("\n") == 1, errors


def refused(code, function, *arguments, **options):
    with pytest.raises(OSError) as caught:
        function(*arguments, **options)
    assert caught.value.errno == code


def plant(root):
    (root / "sub/deep").mkdir(parents=True)
    (root / "empty").mkdir(0o700)
    (root / "sub/file").write_bytes(b"file")
    (root / "sub/nothing").touch(0o600)
    (root / os.fsdecode(b"odd \xff\n")).write_bytes(random.Random(1).randbytes(MIB + 1))
    (root / "link").symlink_to("sub/file")
    with open(root / "sparse", "wb") as file:
        file.seek(3 * MIB)
        file.write(b"island")
        file.truncate(5 * MIB)
    (root / "sub/deep").chmod(0o555)


def describe(root):
    found = {}
    for path in [root, *root.rglob("*")]:
        s = path.lstat()
        content = os.readlink(path) if path.is_symlink() else path.is_file() and path.read_bytes()
        found[path.relative_to(root)] = s.st_mode, s.st_uid, path.is_symlink() or s.st_mtime_ns, content
    return found


def test_append_records_and_info(cluster, top, here):
    assert cluster.gfs("append", here / "log", "--lines", input="").stdout == (here / "log").read_text() == ""
    assert cluster.gfs("append", here / "log", input="one\n").stdout == "0\n"
    assert cluster.gfs("append", cluster.url(f"{top}/log"), "--lines", input="a\r\n\nb").stdout == "4\n7\n8\n"
    offsets = cluster.gfs("append", here / "log", "--lines", "--framed", input=b"x\n\xff\n").stdout.split()
    assert (here / "log").read_bytes().startswith(b"one\na\r\n\nb\n\xf7")
    done = cluster.gfs("records", here / "log", text=False)
    assert done.stdout == b"x\n\xff\n" and b"skipped 10 bytes at offset 0" in done.stderr
    assert cluster.json("records", here / "log", "--from", offsets[1].decode())["base64"] == "/wo="
    (chunk,) = cluster.json("info", here / "log")["chunks"]
    assert chunk["length"] == (here / "log").stat().st_size
    assert sorted(chunk["replicas"]) == sorted(cluster.addresses[name] for name in ("s1", "s2", "s3"))


def test_bad_input_gets_one_line_and_changes_nothing(cluster, here, tmp_path):
    fails(cluster, "at most 16 MiB", "append", here / "log", input=bytes(16 * MIB + 1))
    fails(cluster, "line 1 is over 16 MiB", "append", here / "log", "--lines", input=bytes(16 * MIB + 1))
    fails(cluster, "empty", "append", here / "log", input="")
    fails(cluster, f"{here}/no\\x0ane: No such file", "info", here / "no\nne")
    fails(cluster, "not on a gfs mount", "du", tmp_path)
    fails(cluster, "not a size", "quota", here, "--bytes", "1,5G")
    fails(cluster, "give SOURCE DEST", "snapshot", here)
    fails(cluster, "neither path", "cp", tmp_path, tmp_path / "x")
    fails(cluster, "inside it", "cp", here, here / "x")
    assert os.listdir(here) == []


@pytest.mark.parametrize("ending", ["SIGINT", "SIGTERM", "pipe"])
def test_a_follower_says_goodbye_however_it_ends(cluster, fs, top, ending):
    before, writer = sessions(fs), gfsfuse.RecordWriter(fs, f"{top}/log")
    writer.append(b"one")
    command = [BIN / "gfs", "records", "--follow", cluster.url(f"{top}/log")]
    with subprocess.Popen(
        command, env=cluster.env, stdout=subprocess.PIPE, stderr=subprocess.PIPE
    ) as follower:
        assert follower.stdout.readline() == b"one\n"
        writer.append(b"two")
        assert follower.stdout.readline() == b"two\n"
        if ending == "pipe":
            follower.stdout.close()
            writer.append(b"three")
        else:
            follower.send_signal(signal.Signals[ending])
        assert follower.stderr.read().strip() in (b"", b"Aborted!")
    assert sessions(fs) == before


def test_paths_under_bind_mounts_and_mounted_subdirectories(cluster, fs, top, here):
    (here / "in/side").mkdir(parents=True)
    part, bound = cluster.mount("part", subdir=top), cluster.folder / "bound here"
    bound.mkdir()
    subprocess.run(["mount", "--bind", part / "in", bound], check=True)
    try:
        (bound / "away").symlink_to(here / "in/side")
        cluster.gfs("append", "away/f", input="x", cwd=bound)
        cluster.gfs("snapshot", bound / "side", here / "copy")
        (bound / "side/f").unlink()
        assert [entry["path"] for entry in cluster.json("trash", "list", bound)] == [f"{bound}/side/f"]
    finally:
        subprocess.run(["umount", bound], check=True)
        cluster.stop("part")
    assert fs.read_bytes(f"{top}/copy/f") == b"x"


def test_another_user_needs_credentials_and_has_their_own_permissions(cluster, fs, top, here):
    fs.write_bytes(f"{top}/roots", b"", permissions=0o644)
    own = shutil.copy(cluster.credentials, cluster.folder / "alice.pem")
    os.chown(own, ALICE, ALICE)
    script = f"""if True:
        import os, gfs_proto.certificates, gfsfuse.library.records, gfsfuse.cli.main
        os.setgroups([]), os.setgid({ALICE}), os.setuid({ALICE})  # late, as she may not read this Python
        gfsfuse.cli.main.main()
    """

    def append(*arguments):
        env = cluster.env | {"GFS_CREDENTIALS": "", "XDG_CONFIG_HOME": str(here)}
        command = [sys.executable, "-c", script, "append", *arguments]
        return subprocess.run(command, env=env, input="x", capture_output=True, text=True, check=False).stderr

    assert "you have no credentials" in append(here / "mine")
    assert append(here / "roots", "--credentials", own) == f"Error: {here}/roots: Permission denied\n"
    assert append(here / "mine", "--credentials", own) == ""
    assert (here / "mine").stat().st_uid == ALICE


def test_cp_copies_trees_in_and_out_and_replaces_files_whole(cluster, fs, top, here, tmp_path):
    plant(tree := tmp_path / "tree")
    cluster.gfs("cp", tree, cluster.url(top))
    assert describe(here / "tree") == describe(tree)
    assert (here / "tree/sparse").stat().st_blocks * 512 < MIB
    cluster.gfs("cp", "-r", here / "tree", tmp_path / "back")
    assert describe(tmp_path / "back") == describe(tree)

    (tree / "sub/file").write_bytes(b"new")
    os.mkfifo(tree / "pipe")
    with open(here / "tree/sub/file", "rb") as old:
        fails(cluster, "pipe: not a file", "cp", tree, here)
        assert (old.read(), (here / "tree/sub/file").read_bytes()) == (b"file", b"new")
    fs.set_quota(top, bytes=fs.usage(top).bytes + 10)
    fails(cluster, "quota", "cp", tree / "sparse", here / "tree/sub/file")
    assert (here / "tree/sub/file").read_bytes() == b"new"
    assert sorted(os.listdir(here / "tree/sub")) == ["deep", "file", "nothing"]


def test_cp_shows_progress_on_a_terminal_and_leaves_nothing_when_stopped(cluster, fs, top, tmp_path):
    (tmp_path / "big").write_bytes(b"x" * 40 * MIB)
    before, (screen, terminal) = sessions(fs), os.openpty()
    command, shown = [BIN / "gfs", "cp", tmp_path / "big", cluster.url(top)], b""
    with cluster.frozen("s1", "s2", "s3"):  # all of them, since the copy would go on without any one
        copier = subprocess.Popen(command, env=cluster.env | {"TERM": "xterm"}, stderr=terminal)
        os.close(terminal)
        while b"/40.0 MiB" not in shown:
            shown += os.read(screen, 4096)
        copier.terminate()
        wait_for(lambda: not signal_is_pending(copier))
    with open(screen, "rb", 0) as file, contextlib.suppress(OSError):  # EIO, once the copier has gone
        file.read()
    wait_until_sound(cluster)
    assert (copier.wait(), fs.listdir(top)) == (128 + signal.SIGTERM, [])
    assert sessions(fs) == before


def test_an_interrupted_copy_cleans_up_before_it_returns(tmp_path):
    """After that its connection is closed, and nothing can be removed."""

    class SlowDisk(LocalDisk):
        def open(self, *arguments, **options):
            file = super().open(*arguments, **options)
            time.sleep(0.1)
            signal.pthread_kill(threading.main_thread().ident, signal.SIGINT)
            wait_for(lambda: copy._stopped)
            time.sleep(0.1)
            return file

    (tmp_path / "tree").mkdir()
    (tmp_path / "tree/big").write_bytes(bytes(2 * MIB))
    copy = Copy(Side(LocalDisk()), Side(SlowDisk()))
    with pytest.raises(KeyboardInterrupt):
        copy.run(str(tmp_path / "tree"), str(tmp_path / "copy"))
    assert os.listdir(tmp_path / "copy") == []


def test_a_snapshot_keeps_everything_and_the_sides_part(cluster, fs, top, here):
    plant(source := here / "source")
    os.link(source / "sub/file", source / "twin")
    os.setxattr(source / "twin", "user.colour", b"red")
    os.chown(source / "sparse", ALICE, ALICE)
    before, copy = describe(source), here / "copy"
    cluster.gfs("snapshot", source, cluster.url(f"{top}/copy"))
    assert describe(copy) == before
    assert (copy / "twin").samefile(copy / "sub/file") and not (copy / "twin").samefile(source / "twin")
    assert os.getxattr(copy / "twin", "user.colour") == b"red"
    assert (copy / "sparse").stat().st_blocks == (source / "sparse").stat().st_blocks < 2048
    assert fs.chunks(f"{top}/copy/twin") == fs.chunks(f"{top}/source/twin")

    fs.append(f"{top}/source/twin", b" of the source")
    with open(copy / "twin", "r+b") as file:
        file.write(b"F")
    assert [(side / "sub/file").read_bytes() for side in (source, copy)] == [b"file of the source", b"File"]
    fails(cluster, "File exists", "snapshot", source, copy)
    refused(errno.EINVAL, fs.snapshot, f"{top}/source", f"{top}/source/sub/inside")
    refused(errno.EINVAL, fs.delete_snapshot, f"{top}/source")
    (listed,) = cluster.json("snapshot", "--list", here)
    assert (listed["path"], listed["source"], listed["read_only"]) == (str(copy), str(source), False)
    before = describe(source)
    cluster.gfs("snapshot", "--delete", copy)
    assert (os.listdir(here), fs.snapshots(top), fs.trash(top)) == (["source"], [], [])
    assert describe(source) == before


def test_not_even_root_changes_a_read_only_snapshot(cluster, fs, top, here):
    plant(here / "source")
    cluster.gfs("snapshot", "--read-only", here / "source", copy := here / "copy")
    file = copy / "sub/file"
    for call, *arguments in [
        (open, file, "ab"),
        (os.truncate, file, 0),
        (os.chmod, file, 0o777),
        (os.utime, file),
        (os.setxattr, file, "user.gfs.append", b"x"),
        (os.setxattr, file, "user.a", b"x"),
        (os.link, file, here / "out"),
        (os.rename, file, here / "out"),
        (os.rename, copy, here / "out"),
        (os.unlink, file),
        (os.rmdir, copy / "empty"),
        (os.mkdir, copy / "new"),
        (fs.append, f"{top}/copy/sub/file", b"x"),
    ]:
        refused(errno.EROFS, call, *arguments)
    assert describe(copy) == describe(here / "source")
    with as_user(ALICE):
        refused(errno.EPERM, fs.delete_snapshot, f"{top}/copy")
        refused(errno.EACCES, fs.snapshot, f"{top}/source", f"{top}/stolen")
        fs.snapshot(f"{top}/source/sub/file", f"{top}/hers")
        assert [found.path for found in fs.snapshots(top)] == [f"{top}/hers"]
    fs.delete_snapshot(f"{top}/copy")
    assert sorted(os.listdir(here)) == ["hers", "source"]


def test_a_snapshot_is_one_point_in_time_under_a_writer_and_an_appender(cluster, fs, top, here):
    """Each number goes to `first`, and once that is acknowledged to `second`."""
    (here / "live").mkdir()
    acknowledged, stop = [0], threading.Event()

    def write():
        with open(here / "live/second", "wb", buffering=0) as second:
            while not stop.is_set():
                fs.append(f"{top}/live/first", record := b"%07d\n" % acknowledged[0])
                os.pwrite(second.fileno(), record, 0)
                os.fsync(second)
                acknowledged[0] += 1

    copies = {}
    with concurrent.futures.ThreadPoolExecutor() as pool, connect(cluster) as other:
        writer = pool.submit(write)
        try:
            for number in range(6):
                least = acknowledged[0] + 2
                wait_for(lambda least=least: acknowledged[0] >= least or writer.done())
                (other if number % 2 else fs).snapshot(f"{top}/live", f"{top}/{number}")
                copies[number] = describe(here / str(number))
                first, second = ((here / f"{number}/{name}").read_bytes() for name in ("first", "second"))
                assert list(map(int, first.split())) == list(range(len(first) // 8))
                assert least <= int(second) + 1 <= len(first) // 8 <= int(second) + 2
        finally:
            stop.set()
        writer.result()
    assert copies == {number: describe(here / str(number)) for number in copies}
    assert list(map(int, (here / "live/first").read_bytes().split())) == list(range(acknowledged[0]))


def test_a_removed_tree_comes_back_as_it_was(cluster, fs, top, here):
    plant(tree := here / "tree")
    os.link(tree / "sub/file", tree / "twin")
    os.chown(tree / "sub", ALICE, BOB)
    before = describe(tree)
    shutil.rmtree(tree)
    assert os.listdir(here) == [] and fs.usage(top).files == 0
    listed = {entry["path"]: entry["size"] for entry in cluster.json("trash", "list", tree)}
    assert set(listed) == {str(tree / path) for path in before} and listed[f"{tree}/twin"] == 4
    assert cluster.gfs("trash", "restore", tree).stdout == f"Restored {len(before)} items.\n"
    assert describe(tree) == before and (tree / "twin").samefile(tree / "sub/file")
    assert fs.trash(top) == []

    shutil.rmtree(tree)
    assert fs.restore(f"{top}/tree/sub/file") == (3, [])
    assert (tree / "sub").stat().st_uid == ALICE
    (tree / "sparse").write_bytes(b"newer")
    assert fs.restore(f"{top}/tree") == (len(before) - 4, [f"{top}/tree/sparse"])
    assert (tree / "sparse").read_bytes() == b"newer"


def test_restore_takes_the_latest_version_and_never_overwrites(cluster, fs, top, here):
    (here / "d").mkdir()
    for version in "123":
        (here / "draft").write_text(version)
        (here / "draft").rename(here / "d/f")
    fails(cluster, "move it aside", "trash", "restore", here / "d/f")
    (here / "d").rename(here / "moved")
    cluster.gfs("trash", "restore", cluster.url(f"{top}/d/f"))
    assert (here / "d/f").read_text() == "2"
    (here / "d/f").unlink()
    cluster.gfs("trash", "restore", here / "d/f", "--id", f"{fs.trash(top)[0].id:x}")
    assert (here / "d/f").read_text() == "1"
    refused(errno.ENOENT, fs.restore, f"{top}/never")


def test_users_see_and_purge_only_their_own_trash_and_it_expires(cluster, fs, top, here):
    for user in ALICE, BOB:
        with as_user(user):
            (here / str(user)).write_text("x")
            (here / str(user)).unlink()
            assert [entry.owner for entry in fs.trash(top)] == [user]
    with as_user(BOB):
        refused(errno.ENOENT, fs.restore, f"{top}/{ALICE}")
        refused(errno.EPERM, fs.set_trash_keep, top, 0)
        assert (fs.purge(top, older_than_seconds=3600), fs.purge(top)) == (0, 1)
    (entry,) = fs.trash(top)
    assert entry.expires_ns - entry.deleted_ns == 3 * 86400 * 10**9
    assert cluster.gfs("trash", "purge", here).stdout == "Purged 1 item.\n"
    assert cluster.gfs("trash", "keep", here, " 1 S").stdout == "1s\n"
    (here / "brief").mkdir()
    (here / "brief").rmdir()
    wait_for(lambda: not fs.trash(top))


def test_replicas_are_inherited_and_change_in_the_background(cluster, fs, top, here):
    def copies(name):
        return len(fs.chunks(f"{top}/{name}")[0].replicas)

    (here / "old").write_text("old")
    assert cluster.gfs("replicas", here, "2").stdout == "2\n"
    (here / "sub").mkdir()
    for number in range(8):  # enough for the mount to make some of them ahead of the master
        (here / f"sub/{number}").write_text("new")
        assert copies(f"sub/{number}") <= 2  # fewer, if a server was stalled just then
    wait_for(lambda: {copies(name) for name in ["old", *(f"sub/{number}" for number in range(8))]} == {2}, 60)
    fs.set_replicas(f"{top}/sub/0", 3)
    wait_for(lambda: copies("sub/0") == 3, 40)
    with as_user(ALICE):
        refused(errno.EPERM, fs.set_replicas, top, 1)
    assert (here / "old").read_text() + (here / "sub/0").read_text() == "oldnew"


def test_quotas_refuse_show_in_df_and_stay_right(cluster, fs, top, here):
    def used():
        usage = fs.usage(f"{top}/q")
        return usage.bytes, usage.files

    (limited := here / "q").mkdir()
    assert cluster.json("quota", limited, "--bytes", "3 MiB", "--files", "4")["quota_bytes"] == 3 * MIB
    with as_user(ALICE):
        refused(errno.EPERM, fs.set_quota, f"{top}/q", bytes=0)
    (limited / "a").write_bytes(bytes(MIB))
    os.link(limited / "a", limited / "b")
    assert cluster.json("du", limited) == {"path": str(limited), "bytes": 2 * MIB, "files": 2}
    space = os.statvfs(limited)
    assert (space.f_blocks * space.f_frsize, space.f_bavail * space.f_frsize, space.f_ffree) == (
        3 * MIB,
        MIB,
        2,
    )
    refused(errno.EDQUOT, (limited / "c").write_bytes, bytes(2 * MIB))
    assert used() == (3 * MIB, 3)
    refused(errno.EDQUOT, fs.append, f"{top}/q/a", b"x")
    (limited / "d").touch()
    refused(errno.EDQUOT, (limited / "e").mkdir)

    (limited / "d").unlink()
    (limited / "c").unlink()
    (limited / "b").rename(here / "b")
    assert used() == (MIB, 1)
    fs.snapshot(f"{top}/b", f"{top}/q/s")
    fs.restore(f"{top}/q/c")
    assert used() == (3 * MIB, 3)
    refused(errno.EDQUOT, os.rename, here / "b", limited / "b")
    refused(errno.EDQUOT, fs.snapshot, f"{top}/b", f"{top}/q/t")
    (limited / "c").unlink()
    (here / "b").rename(limited / "b")
    refused(errno.EDQUOT, fs.restore, f"{top}/q/c")
    assert (used(), fs.usage(top).bytes, sorted(os.listdir(limited))) == (
        (3 * MIB, 3),
        3 * MIB,
        ["a", "b", "s"],
    )


def test_a_mount_that_moves_its_busy_directory_under_a_quota_obeys_it(fs, top, here):
    (here / "limited").mkdir()
    fs.set_quota(f"{top}/limited", files=9)
    (here / "busy").mkdir()
    for number in range(8):
        (here / f"busy/{number}").touch()
    moved = (here / "busy").rename(here / "limited/busy")
    refused(errno.EDQUOT, (moved / "more").touch)


def test_filling_holes_stops_at_the_quota(fs, top):
    fs.set_quota(top, bytes=MIB)
    with fs.open(f"{top}/sparse", "wb") as file:
        for chunk in 1, 2:
            file.seek(chunk * 64 * MIB - 1)
            file.write(b"x")
            fs.fsync(file)
    with fs.open(f"{top}/sparse", "r+b") as file:
        file.write(bytes(2 * MIB))
    with pytest.raises(OSError, match="quota"), fs.open(f"{top}/sparse", "r+b") as file:
        file.seek(64 * MIB)
        file.write(bytes(2 * MIB))


def test_each_file_being_written_may_take_what_the_quota_had_left(fs, top):
    for number in range(8):  # after which the session that sets the quota makes files without asking
        fs.write_bytes(f"{top}/{number}", b"")
    fs.set_quota(top, bytes=MIB)
    files = [fs.open(f"{top}/{name}", "wb", 0) for name in "ab"]
    for file in files:
        file.write(bytes(3 * MIB))
    for file in files:
        refused(errno.EDQUOT, file.close)
    assert MIB <= fs.usage(top).bytes <= 2 * MIB


def test_all_of_it_survives_a_restart_of_the_master(cluster, fs, top, here):
    plant(here / "tree")
    fs.snapshot(f"{top}/tree", f"{top}/copy", read_only=True)
    fs.set_quota(top, files=100)
    fs.set_replicas(top, 2)
    fs.set_trash_keep(top, 3600)
    tree = describe(here / "tree")
    fs.rmtree(f"{top}/tree")

    def state():
        usage = fs.usage(top)
        return (
            usage.bytes,
            usage.free_files,
            usage.replicas,
            usage.keep_seconds,
            fs.snapshots(top),
            fs.trash(top),
        )

    before = state()
    cluster.kill("m")
    cluster.start("m")
    assert state() == before
    fs.restore(f"{top}/tree")
    assert describe(here / "tree") == describe(here / "copy") == tree
    refused(errno.EROFS, (here / "copy/sparse").unlink)
