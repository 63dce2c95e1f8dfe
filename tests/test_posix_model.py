"""Random operations, spread over two mounts, give the same results and errnos as in a local directory.

For a longer search, set MODEL_EXAMPLES, and MODEL_SEED for another one.
"""

import errno
import hashlib
import mmap
import os
import random
import stat
import tempfile
from pathlib import Path

from hypothesis import HealthCheck, Phase, note, seed, settings
from hypothesis import strategies as st
from hypothesis.stateful import RuleBasedStateMachine, initialize, rule, run_state_machine_as_test

import mounts
from mounts import EXCHANGE, KEEP_SIZE, MIB, NOREPLACE, PUNCH_HOLE, ZERO_RANGE

NAMES = ["f", "g", "d", "e", os.fsdecode(b"\xff \n")]
OPEN_FLAGS = [
    os.O_RDONLY,
    os.O_RDWR,
    os.O_RDWR | os.O_CREAT,
    os.O_RDWR | os.O_CREAT | os.O_EXCL,
    os.O_RDWR | os.O_CREAT | os.O_APPEND,
    os.O_WRONLY | os.O_CREAT,
    os.O_WRONLY | os.O_CREAT | os.O_TRUNC,
    os.O_WRONLY | os.O_CREAT | os.O_APPEND,
    os.O_WRONLY | os.O_NOFOLLOW,
]
OFFSETS = [0, 1, 100, 4095, 4096, 65_535, 65_536, 70_000, 200_000, MIB - 1, 64 * MIB - 50, 64 * MIB + 1]
LENGTHS = [1, 7, 100, 4096, 5000, 65_536, 70_001, 600_000]
NOISE = random.Random(0).randbytes(2 * max(LENGTHS))
SET_BY_HAND_NS = 10**18  # times before this come from `utime`, not from a clock


def summary(found):
    size = None if stat.S_ISDIR(found.st_mode) else found.st_size
    mtime = found.st_mtime_ns if found.st_mtime_ns < SET_BY_HAND_NS else "the clock's"
    return stat.filemode(found.st_mode), found.st_nlink, found.st_uid, found.st_gid, size, mtime


def digest(data):
    return len(data), hashlib.sha256(data).hexdigest()


def content(path):
    """All of a small file; of a large one, the parts where writes can have landed."""
    with mounts.opened(path, os.O_RDONLY) as fd:
        return [digest(os.pread(fd, 2 * MIB, offset)) for offset in (0, 64 * MIB - 4096)]


def xattrs(path):
    return {name: os.getxattr(path, name) for name in os.listxattr(path) if name.startswith("user.")}


def paths_below(root):
    return sorted(
        os.path.relpath(os.path.join(parent, name), root)
        for parent, directories, files in os.walk(root)
        for name in directories + files
    )


def tree(root):
    first_names, result = {}, {}
    for name in paths_below(root):
        found = os.lstat(path := root / name)
        inside = os.readlink(path) if stat.S_ISLNK(found.st_mode) else xattrs(path)
        data = content(path) if stat.S_ISREG(found.st_mode) else None
        result[name] = summary(found), first_names.setdefault(found.st_ino, name), inside, data
    return result


def outcome(function, *arguments):
    try:
        return function(*arguments)
    except OSError as error:
        return errno.errorcode[error.errno]


def step(method):
    """A rule whose arguments come from a seed, so that it can choose among the files that exist by then."""

    def run(self, number):
        self.random = random.Random(f"{number} {self.steps}")
        self.steps += 1
        if self.random.random() < 0.3:  # runs on one mount let it earn the right to defer
            self.side = 1 - self.side
        method(self)

    run.__name__ = method.__name__
    return rule(number=st.integers(0, 2**32))(run)


class TwoMounts(RuleBasedStateMachine):
    def __init__(self, cluster, scratch):
        super().__init__()
        self.roots = mounts.new_directory(cluster)
        self.local = Path(tempfile.mkdtemp(dir=scratch))
        self.local.chmod(0o755)
        self.descriptors = []  # the side, the descriptor there, and the local one
        self.unsynced = set()
        self.side = self.steps = 0
        self.random = random.Random(0)

    def pick(self, choices):
        return self.random.choice(choices)

    def data(self):
        start = self.random.randrange(max(LENGTHS))
        return NOISE[start : start + self.pick(LENGTHS)]

    def old(self):
        return self.pick(paths_below(self.local) or NAMES) if self.random.random() < 0.9 else self.new()

    def new(self):
        directories = [name for name in paths_below(self.local) if (self.local / name).is_dir()]
        parent = self.pick(["", "", *directories]) if self.random.random() < 0.95 else self.pick(NAMES)
        return os.path.join(parent, self.pick(NAMES))

    def turn_to(self, side):
        """Another mount is owed a write at once only when that has been synced or closed."""
        for descriptor in [each for each in self.unsynced if each[0] != side]:
            os.fsync(descriptor[1])
            self.unsynced.remove(descriptor)

    def on_paths(self, function, *names, about=None):
        self.turn_to(self.side)
        real = outcome(function, *(self.roots[self.side] / name for name in names))
        note(f"    mount {self.side}: {names} {about} gave {str(real)[:200]}")
        assert real == outcome(function, *(self.local / name for name in names))

    def on_descriptor(self, function, about=None, writes=False):
        if not self.descriptors:
            self.open_path(self.new(), os.O_RDWR | os.O_CREAT)
        if self.descriptors:
            side, fd, local = descriptor = self.pick(self.descriptors)
            self.turn_to(side)
            real = outcome(function, fd)
            note(f"    mount {side}: descriptor {fd} {about} gave {real}")
            assert real == outcome(function, local)
            if writes:
                self.unsynced.add(descriptor)

    def open_path(self, name, flags):
        fds = []
        self.on_paths(lambda path: fds.append(os.open(path, flags, 0o640)), name, about=oct(flags))
        if fds and stat.S_ISDIR(os.fstat(fds[1]).st_mode):
            for fd in fds:
                os.close(fd)
        elif fds:
            note(f"    as descriptor {fds[0]}")
            self.descriptors.append((self.side, *fds))

    @initialize()
    def furnish(self):
        self.on_paths(os.mkdir, "d")
        for name in "f", "d/g":
            self.on_paths(lambda path: path.write_bytes(NOISE[:70_000]), name)

    @step
    def open(self):
        self.open_path(self.pick([self.old(), self.new()]), self.pick(OPEN_FLAGS))

    @step
    def close(self):
        if self.descriptors:
            descriptor = self.descriptors.pop(self.random.randrange(len(self.descriptors)))
            note(f"    descriptor {descriptor[1]}")
            self.unsynced.discard(descriptor)
            os.close(descriptor[1])
            os.close(descriptor[2])

    @step
    def write(self):
        for _ in range(self.pick([1, 3])):
            data, offset = self.data(), self.pick(OFFSETS)
            self.on_descriptor(lambda fd: os.pwrite(fd, data, offset), (offset, len(data)), writes=True)  # noqa: B023

    @step
    def read(self):
        offset, length = self.pick(OFFSETS), self.pick(LENGTHS)
        self.on_descriptor(lambda fd: digest(os.pread(fd, length, offset)), (offset, length))

    @step
    def fstat(self):
        self.on_descriptor(lambda fd: (os.lseek(fd, 0, os.SEEK_END), summary(os.fstat(fd))))

    @step
    def ftruncate(self):
        size = self.pick(OFFSETS)
        self.on_descriptor(lambda fd: os.ftruncate(fd, size), size)

    @step
    def fallocate(self):
        mode = self.pick([0, PUNCH_HOLE | KEEP_SIZE, PUNCH_HOLE | KEEP_SIZE, ZERO_RANGE])
        arguments = mode, self.pick(OFFSETS), self.pick(LENGTHS)

        def allocate(fd):  # local file systems disagree on whether a call that changes nothing sets the time
            mounts.fallocate(fd, *arguments)
            os.utime(fd)

        self.on_descriptor(allocate, arguments)

    @step
    def change_through_descriptor(self):
        when = self.random.randrange(SET_BY_HAND_NS)
        self.on_descriptor(lambda fd: (os.utime(fd, ns=(when, when)), os.fchmod(fd, 0o600)), when)

    @step
    def write_whole_file(self):
        data, mode = self.data(), self.pick(["wb", "ab", "xb"])

        def write(path):
            with path.open(mode) as file:
                file.write(data)

        self.on_paths(write, self.pick([self.old(), self.new()]), about=(mode, len(data)))

    @step
    def read_whole_file(self):
        self.on_paths(content, self.old())

    @step
    def read_mapping(self):
        def read(path):
            with path.open("rb") as file:
                if size := min(os.fstat(file.fileno()).st_size, 300_000):
                    with mmap.mmap(file.fileno(), size, mmap.MAP_PRIVATE, mmap.PROT_READ) as mapping:
                        return digest(mapping[:])
            return None

        self.on_paths(read, self.old())

    @step
    def copy_range(self):
        arguments = self.pick(LENGTHS), self.pick(OFFSETS[:6]), self.pick(OFFSETS)

        def copy(source, target):
            with mounts.opened(source, os.O_RDONLY) as reader, mounts.opened(target) as writer:
                if count := mounts.copy_file_range(reader, writer, *arguments):
                    return count
                return os.utime(writer)

        self.on_paths(copy, self.old(), self.new(), about=arguments)

    @step
    def truncate(self):
        size = self.pick(OFFSETS)

        def truncate(path):
            changes = path.stat().st_size != size
            os.truncate(path, size)
            return changes or os.utime(path)

        self.on_paths(truncate, self.old(), about=size)

    @step
    def mkdir(self):
        self.on_paths(lambda path: os.mkdir(path, 0o750), self.new())

    @step
    def remove(self):
        self.on_paths(self.pick([os.unlink, os.unlink, os.rmdir]), self.old())

    @step
    def rename(self):
        flags, target = self.pick([0, 0, NOREPLACE, EXCHANGE]), self.pick([self.old(), self.new()])
        self.on_paths(lambda old, new: mounts.rename(old, new, flags), self.old(), target, about=flags)

    @step
    def link(self):
        self.on_paths(lambda old, new: os.link(old, new, follow_symlinks=False), self.old(), self.new())

    @step
    def symlink(self):
        target = self.pick(NAMES)
        self.on_paths(lambda path: os.symlink(target, path), self.new(), about=target)

    @step
    def change_attributes(self):
        mode, owner = self.pick([0o644, 0o700, 0o2775, 0o1777, 0o4755]), self.pick([0, 1000])
        when = self.random.randrange(-(10**17), SET_BY_HAND_NS)
        changes = [(os.chmod, mode), (os.chown, owner, owner), (lambda path: os.utime(path, ns=(1, when)),)]
        function, *arguments = self.pick(changes)
        self.on_paths(lambda path: function(path, *arguments), self.old(), about=arguments)

    @step
    def change_xattr(self):
        name, value = self.pick(["user.x", "user.y"]), self.data()[: self.pick([0, 1, 200])]
        flags = self.pick([0, 0, os.XATTR_CREATE, os.XATTR_REPLACE, None])

        def change(path):
            return os.removexattr(path, name) if flags is None else os.setxattr(path, name, value, flags)

        self.on_paths(change, self.old(), about=(name, flags))

    @step
    def look(self):
        self.on_paths(lambda path: (summary(os.lstat(path)), outcome(xattrs, path)), self.old())
        self.on_paths(lambda path: summary(os.stat(path)), self.new())

    @step
    def list_directory(self):
        self.on_paths(lambda path: sorted(os.listdir(path)), os.path.dirname(self.old()))

    @step
    def create_many(self):
        """As `tar` does, which the mount answers before the master knows."""
        directory, data = os.path.dirname(self.new()), self.data()[:5000]

        def unpack(path):
            with path.open("xb", buffering=0) as file:
                file.write(data)
                os.utime(file.fileno(), ns=(5, 5))
                os.fchmod(file.fileno(), 0o604)

        for number in range(5):
            self.on_paths(unpack, os.path.join(directory, f"n{number}"))
        self.open_path(os.path.join(directory, "n5"), self.pick(OPEN_FLAGS[2:8]))

    @step
    def remove_many(self):
        directory = os.path.dirname(self.old())

        def empty(path):
            return [outcome(os.unlink, path / name) for name in sorted(os.listdir(path))[1:]]

        self.on_paths(empty, directory)

    def teardown(self):
        for _, fd, local in self.descriptors:
            os.close(fd)
            os.close(local)
        expected = tree(self.local)
        for root in self.roots:
            assert tree(root) == expected


def test_two_mounts_act_as_one_local_directory(tmp_path):
    search = settings(
        max_examples=int(os.environ.get("MODEL_EXAMPLES", "40")),
        stateful_step_count=60,
        deadline=None,
        database=None,
        phases=[Phase.generate],  # shrinking takes minutes, and the notes tell the story
        report_multiple_bugs=False,
        suppress_health_check=list(HealthCheck),
    )
    with mounts.two_mounts() as cluster:
        machine = seed(int(os.environ.get("MODEL_SEED", "1")))(lambda: TwoMounts(cluster, tmp_path))
        run_state_machine_as_test(machine, settings=search)
        mounts.assert_undamaged(cluster)
