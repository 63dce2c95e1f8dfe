"""What the tests of mounted clusters share."""

import concurrent.futures
import ctypes
import errno
import os
import subprocess
import sys
import tempfile
import textwrap
import time
from contextlib import contextmanager
from pathlib import Path

import pytest

from cluster import Cluster
from processes import wait_for

MIB = 1 << 20
LIBC = ctypes.CDLL(None, use_errno=True)
NOREPLACE, EXCHANGE = 1, 2
KEEP_SIZE, PUNCH_HOLE, ZERO_RANGE = 0x01, 0x02, 0x10
_HERE = -100  # AT_FDCWD


@contextmanager
def two_mounts():
    """A cluster with the mounts `a` and `b`, in a folder that other users can reach."""
    with tempfile.TemporaryDirectory(prefix="gfs-") as folder, Cluster(folder) as cluster:
        os.chmod(folder, 0o755)
        together(lambda: cluster.mount("a"), lambda: cluster.mount("b"))
        yield cluster


def new_directory(cluster):
    """An empty directory, as each of the two mounts sees it."""
    here = Path(tempfile.mkdtemp(dir=cluster.folder / "a"))
    here.chmod(0o755)
    return here, cluster.folder / "b" / here.name


def together(*functions):
    with concurrent.futures.ThreadPoolExecutor(len(functions)) as pool:
        return [future.result() for future in list(map(pool.submit, functions))]


def _checked(result):
    if result < 0:
        raise OSError(ctypes.get_errno(), os.strerror(ctypes.get_errno()))
    return result


def rename(old, new, flags):
    _checked(LIBC.renameat2(_HERE, os.fsencode(old), _HERE, os.fsencode(new), flags))


def fallocate(fd, mode, offset, length):
    _checked(LIBC.fallocate(fd, mode, ctypes.c_int64(offset), ctypes.c_int64(length)))


def copy_file_range(source_fd, target_fd, length, source_offset, target_offset):
    source, target = (ctypes.byref(ctypes.c_int64(offset)) for offset in (source_offset, target_offset))
    return _checked(LIBC.copy_file_range(source_fd, source, target_fd, target, ctypes.c_size_t(length), 0))


@contextmanager
def refused(*codes):
    with pytest.raises(OSError) as caught:
        yield
    assert errno.errorcode[caught.value.errno] in [errno.errorcode[code] for code in codes]


@contextmanager
def opened(path, flags=os.O_RDWR | os.O_CREAT):
    fd = os.open(path, flags, 0o644)
    try:
        yield fd
    finally:
        os.close(fd)


@contextmanager
def program(source, *arguments):
    """A Python process that talks in lines. It is killed at the end if it still runs."""
    preamble = "import errno, fcntl, mmap, os, signal, sys\n"
    command = [sys.executable, "-ISu", "-c", preamble + textwrap.dedent(source), *map(str, arguments)]
    with subprocess.Popen(command, stdin=subprocess.PIPE, stdout=subprocess.PIPE, text=True) as process:
        try:
            yield process
        finally:
            process.kill()


def shell(script, cwd, user=None, check=True):
    who = {} if user is None else {"user": user, "group": user, "extra_groups": []}
    done = subprocess.run(
        ["bash", "-ec", script], cwd=cwd, capture_output=True, text=True, timeout=120, check=False, **who
    )
    assert not check or done.returncode == 0, done.stderr
    return done


def read_from_servers(path):
    with opened(path, os.O_RDONLY) as fd:
        os.posix_fadvise(fd, 0, 0, os.POSIX_FADV_DONTNEED)
    return path.read_bytes()


def wait_until_sound(cluster, seconds=90):
    deadline = time.monotonic() + seconds
    while (done := cluster.gfs("fsck", check=False)).returncode:
        assert time.monotonic() < deadline, done.stdout + done.stderr
        time.sleep(2)


def assert_undamaged(cluster):
    """Waits only for replicas that are missing, as after a restart or a stall. Damage fails at once."""

    def problems():
        texts = [problem["text"] for problem in cluster.json("fsck")["problems"]]
        assert all("can be reached" in text for text in texts), texts
        return texts

    wait_for(lambda: not problems(), 60)
