"""Record append through a mount: by xattr, by `O_APPEND` and by the ioctl."""

import contextlib
import errno
import fcntl
import os
import struct
import subprocess
from pathlib import Path

import pytest

import mounts
from gfs_proto import limits
from mounts import MIB, opened, program, refused, shell, together

PROJECT = Path(__file__).parent.parent
APPEND = "user.gfs.append"
IOCTL, IOCTL_RECORD_BYTES = 0xFFF84701, 16360
WRITER = f"""
    import struct
    path, way, writer, count, length = *sys.argv[1:3], *map(int, sys.argv[3:])
    fd = os.open(path, os.O_WRONLY | (os.O_APPEND if way == "write" else 0))
    print(); input()
    for number in range(count):
        record, offset = (b"%d %d " % (writer, number)).ljust(length - 1, b"%c" % (65 + writer)) + b"\\n", -1
        if way == "write":
            os.write(fd, record)
        elif way == "ioctl":
            argument = bytearray(struct.pack("=QI4x{IOCTL_RECORD_BYTES}s", 0, length, record))
            fcntl.ioctl(fd, {IOCTL}, argument)
            (offset,) = struct.unpack_from("=Q", argument)
        else:
            os.setxattr(path, way, record)
            offset = int(os.getxattr(path, way))
        print(offset)
    os.close(fd)
"""


@pytest.fixture
def both(cluster):
    return [root / "log" for root in mounts.new_directory(cluster)]


def test_sixteen_processes_append_across_chunks_once_whole_and_in_order(cluster, both):
    ways = [(APPEND, 25, 65_536), (APPEND + ".{}", 25, 201), ("ioctl", 25, 16_360), ("write", 33, 1_000_000)]
    plans = [ways[writer // 2 % 4] for writer in range(16)]
    both[0].touch()
    with contextlib.ExitStack() as stack:
        writers = [
            stack.enter_context(program(WRITER, both[writer % 2], way.format(writer), writer, count, length))
            for writer, (way, count, length) in enumerate(plans)
        ]
        for writer in writers:
            writer.stdout.readline()
        said = together(*(lambda writer=writer: writer.communicate("\n")[0] for writer in writers))
        assert [writer.returncode for writer in writers] == [0] * 16

    offsets, at = [[] for _ in plans], 0
    with open(both[1], "rb", buffering=MIB) as file:
        for line in file:
            writer = int(line[:2])
            head = b"%d %d " % (writer, len(offsets[writer]))
            assert line == head.ljust(plans[writer][2] - 1, b"%c" % (65 + writer)) + b"\n"
            offsets[writer].append(-1 if plans[writer][0] == "write" else at)
            at += len(line)
    assert offsets == [list(map(int, text.split())) for text in said]
    assert list(map(len, offsets)) == [count for _, count, _ in plans]
    assert both[0].stat().st_size == at > 2 * limits.CHUNK_BYTES


def test_shell_scripts_append_lines_and_read_tagged_offsets(both):
    script = 'for n in $(seq 30); do echo "$0 $n" >>log; done'
    together(*(lambda n=n: shell(script.replace("$0", str(n)), both[n % 2].parent) for n in range(4)))
    lines = both[0].read_text().splitlines()
    for writer in range(4):
        assert [line for line in lines if line[0] == str(writer)] == [f"{writer} {n + 1}" for n in range(30)]
    size = both[0].stat().st_size
    tagged = f"setfattr -n {APPEND}.job -v last log; getfattr --only-values -n {APPEND}.job log"
    assert shell(tagged, both[1].parent).stdout == str(size)
    assert both[0].read_bytes()[size:] == b"last"


def test_an_offset_is_told_only_to_its_appender_and_never_listed(both):
    both[0].touch()
    for name in APPEND, APPEND + ".tag":
        os.setxattr(both[0], name, b"12345")
    assert os.getxattr(both[0], APPEND) == b"0"
    assert together(lambda: os.getxattr(both[0], APPEND + ".tag")) == [b"5"]
    with refused(errno.ENODATA):
        together(lambda: os.getxattr(both[0], APPEND))
    assert shell(f"getfattr -n {APPEND}.tag log", both[0].parent, user=4001, check=False).returncode
    assert os.listxattr(both[0]) == []


def test_the_c_example_prints_each_offset(both, tmp_path):
    include, source = PROJECT / "gfsfuse/mount/include", PROJECT / "examples/append.c"
    subprocess.run(["cc", "-Wall", "-Werror", "-I", include, "-o", tmp_path / "append", source], check=True)
    said = [subprocess.check_output([tmp_path / "append", path, "record"]) for path in both * 2]
    assert list(map(int, said)) == [0, 6, 12, 18]
    assert both[0].read_bytes() == b"record" * 4


def test_an_append_follows_the_other_mounts_truncation_and_writes(both):
    with opened(both[0], os.O_RDWR | os.O_CREAT | os.O_APPEND) as fd:
        for size in 0, 3, 100_000, 2:
            os.write(fd, b"first")
            os.fsync(fd)
            os.truncate(both[1], size)
            with opened(both[1]) as other:
                os.pwrite(other, b"+", size)
            os.write(fd, b"next")
            assert os.pread(fd, 99, size) == b"+next"


def test_append_mode_can_be_switched_on_later(both):
    with opened(both[0]) as fd:
        os.write(fd, b"a")
        os.fsync(fd)
        assert os.pread(fd, 9, 0) == b"a"
        fcntl.fcntl(fd, fcntl.F_SETFL, os.O_APPEND)
        os.setxattr(both[1], APPEND, b"b")
        os.write(fd, b"c")
    assert [path.read_bytes() for path in both] == [b"abc"] * 2


def test_refused_appends_add_nothing(both):
    both[0].write_bytes(b"kept")
    done = shell(f"setfattr -n {APPEND} -v x log", both[1].parent, user=4001, check=False)
    assert "Permission denied" in done.stderr
    with refused(errno.EINVAL):
        os.setxattr(both[0], APPEND, b"")
    with refused(errno.E2BIG):
        os.setxattr(both[0], APPEND, bytes(65_537))
    with refused(errno.EISDIR):
        os.setxattr(both[0].parent, APPEND, b"x")
    for flags, length, code in (os.O_RDONLY, 1, errno.EBADF), (os.O_WRONLY, 16_361, errno.EMSGSIZE):
        with opened(both[0], flags) as fd, refused(code):
            fcntl.ioctl(fd, IOCTL, bytearray(struct.pack(f"=QI4x{IOCTL_RECORD_BYTES}x", 0, length)))
    assert both[1].read_bytes() == b"kept"
