"""The libfuse extension on a real mount, under a tiny file system."""

import errno
import fcntl
import json
import mmap
import os
import signal
import socket
import struct
import subprocess
import sys
import time
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import pytest

from gfsfuse.mount.options import parse_options
from gfsfuse.mount.table import mounted_at
from mounts import copy_file_range

TINY = Path(__file__).with_name("tiny_filesystem.py")
PROJECT = TINY.parent.parent
FLOCK = struct.Struct("hhqqi4x")

pytestmark = pytest.mark.timeout(60, method="thread")  # a signal cannot end a call that is stuck in a mount


class TinyMount:
    def __init__(self, folder, *options, env=None):
        self.root = folder / "mount point"
        self.root.mkdir()
        self.file = self.root / "file"
        self.log = folder / "log"
        with self.log.open("w") as log:
            command = [sys.executable, TINY, self.root, *options]
            self.daemon = subprocess.Popen(command, stdout=subprocess.PIPE, stderr=log, env=env)

    def __enter__(self):
        self.next("ready")
        return self

    def __exit__(self, *_):
        self.daemon.kill()
        self.daemon.communicate()
        if mounted_at(str(self.root)):
            subprocess.run(["fusermount3", "-uz", self.root], check=True)

    def next(self, name):
        for line in self.daemon.stdout:
            kind, *details = json.loads(line)
            if kind == name:
                return details
        pytest.fail(f"the daemon ended: {self.log.read_text()}")

    def caller(self, code):
        """A process that runs `code` in the mount."""
        return subprocess.Popen([sys.executable, "-ISc", code], cwd=self.root, stdout=subprocess.PIPE)


@pytest.fixture(scope="module")
def shared(tmp_path_factory):
    with TinyMount(tmp_path_factory.mktemp("tiny")) as mount:
        yield mount


@pytest.fixture
def tiny(shared):
    """The shared mount, with earlier tests' events passed over."""
    os.setxattr(shared.file, "user.mark", b"", os.XATTR_CREATE | os.XATTR_REPLACE)
    while shared.next("setxattr") != [os.XATTR_CREATE | os.XATTR_REPLACE]:
        pass
    return shared


@pytest.mark.parametrize(
    ("name", "code"),
    [("absent", errno.ENOENT), ("grouped", errno.EDQUOT), ("bug", errno.EIO), ("wrong-type", errno.EIO)],
)
def test_an_error_reaches_its_caller_and_the_mount_lives(tiny, name, code):
    logged = tiny.log.read_text()
    with pytest.raises(OSError) as raised:
        os.stat(tiny.root / name)
    assert raised.value.errno == code
    assert ("Traceback" in tiny.log.read_text().removeprefix(logged)) == (code == errno.EIO)
    assert tiny.file.is_file()


def test_a_byte_range_lock_has_the_owner_that_flush_names(tiny):
    with tiny.file.open("r+b") as file:
        fcntl.lockf(file, fcntl.LOCK_SH | fcntl.LOCK_NB, 10, 3)
        owner, *lock = tiny.next("setlk")
        assert lock == [fcntl.F_RDLCK, 3, 13, os.getpid(), False, False]
    assert tiny.next("flush") == [owner]
    assert tiny.next("release") == [0]


def test_a_flock_has_the_owner_that_release_names(tiny):
    with tiny.file.open("rb") as file:
        fcntl.flock(file, fcntl.LOCK_EX | fcntl.LOCK_NB)
        owner, *lock = tiny.next("setlk")
        assert lock == [fcntl.F_WRLCK, 0, 2**63, os.getpid(), False, True]
        fcntl.flock(file, fcntl.LOCK_UN)
        assert tiny.next("setlk") == [owner, fcntl.F_UNLCK, 0, 2**63, os.getpid(), False, True]
    while (released := tiny.next("release")) == [0]:
        pass
    assert released == [owner]


def test_getlk_describes_a_conflict(tiny):
    with tiny.file.open("r+b") as file:

        def ask(start, length):
            return FLOCK.unpack(
                fcntl.fcntl(file, fcntl.F_GETLK, FLOCK.pack(fcntl.F_WRLCK, 0, start, length, 0))
            )

        assert ask(0, 20) == (fcntl.F_WRLCK, 0, 5, 15, 1)
        assert ask(0, 0) == (fcntl.F_WRLCK, 0, 5, 0, 1)
        assert ask(100, 1)[0] == fcntl.F_UNLCK


def test_holes_and_copies_are_forwarded(tiny):
    with tiny.file.open("r+b") as file:
        os.posix_fallocate(file.fileno(), 1 << 40, 9)
        assert tiny.next("fallocate") == [7, 0, 1 << 40, 9]
        assert os.lseek(file.fileno(), 50, os.SEEK_HOLE) == 50 + os.SEEK_HOLE
        assert copy_file_range(file.fileno(), file.fileno(), 30, 1, 500) == 29
        assert tiny.next("copy_file_range") == [1, 500, 30]


def test_a_write_is_whole_and_carries_its_descriptors_present_flags(tiny):
    descriptor = os.open(tiny.file, os.O_WRONLY)
    os.write(descriptor, bytes(1_000_000))
    fcntl.fcntl(descriptor, fcntl.F_SETFL, os.O_APPEND)
    os.write(descriptor, b"x")
    os.close(descriptor)
    assert tiny.next("write") == [1_000_000, os.O_WRONLY]
    assert tiny.next("write") == [1, os.O_WRONLY | os.O_APPEND]


def test_xattr_flags_are_left_to_the_handler(tiny):
    os.setxattr(tiny.file, "user.absent", b"", os.XATTR_REPLACE)
    assert tiny.next("setxattr") == [os.XATTR_REPLACE]


def test_the_c_example_appends_through_the_ioctl(tiny, tmp_path):
    program = tmp_path / "append"
    flags = ["-Wall", "-Wextra", "-Werror", "-I", PROJECT / "gfsfuse/mount/include"]
    subprocess.run(["gcc", *flags, "-o", program, PROJECT / "examples/append.c"], check=True)
    assert subprocess.check_output([program, tiny.file, "hello"]) == b"4242\n"
    assert tiny.next("ioctl") == [0xFFF84701, 16376, "hello", os.getuid()]


def test_the_umask_is_left_to_the_handler(tiny):
    tiny.caller("import os; os.umask(0o077); os.mkdir('absent', 0o775)").communicate()
    assert tiny.next("mkdir") == [0o775, 0o077]


def test_a_directory_takes_no_ioctl(tiny):
    descriptor = os.open(tiny.root, os.O_RDONLY)
    with pytest.raises(OSError, match=os.strerror(errno.ENOTTY)):
        fcntl.ioctl(descriptor, 0xFFF84701, bytearray(16376))
    os.close(descriptor)


def test_hundreds_of_waiting_requests_starve_nobody(tiny):
    def lock(_):
        with tiny.file.open("rb") as file:
            fcntl.flock(file, fcntl.LOCK_EX)

    with ThreadPoolExecutor(300) as pool:
        results = pool.map(lock, range(300))
        for _ in range(300):
            tiny.next("setlk")
        os.stat(tiny.root / "open-gate")
        assert len(list(results)) == 300


CALLER = """
import ctypes, os, signal
for number in signal.SIGINT, signal.SIGALRM:
    signal.signal(number, lambda *_: None)
libc = ctypes.CDLL(None, use_errno=True)
print(ctypes.get_errno() if libc.{} else 0)
"""


def answer(caller):
    return int(caller.communicate(timeout=20)[0])


def test_any_signal_ends_a_wait_for_a_lock(tiny):
    caller = tiny.caller(CALLER.format(f"flock(os.open('file', 0), {fcntl.LOCK_EX})"))
    tiny.next("setlk")
    caller.send_signal(signal.SIGALRM)
    assert answer(caller) == errno.EINTR


def test_other_calls_are_interrupted_only_when_stalled_and_only_to_stop_the_caller(tmp_path):
    with TinyMount(tmp_path) as tiny:

        def signalled(number):
            caller = tiny.caller(CALLER.format("access(b'wait', 0)"))
            tiny.next("waiting")
            caller.send_signal(number)
            time.sleep(0.1)
            return caller

        healthy = signalled(signal.SIGINT)
        os.stat(tiny.root / "open-gate")
        assert answer(healthy) == 0

        early = signalled(signal.SIGINT)
        os.stat(tiny.root / "stall")
        assert answer(early) == errno.EINTR

        timer = signalled(signal.SIGALRM)
        os.stat(tiny.root / "open-gate")
        assert answer(timer) == 0

        killed_later = signalled(signal.SIGALRM)
        killed_later.terminate()
        killed_later.communicate(timeout=20)
        assert killed_later.returncode == -signal.SIGTERM


def test_sigterm_takes_dirty_pages_unmounts_and_tells_systemd(tmp_path):
    with socket.socket(socket.AF_UNIX, socket.SOCK_DGRAM) as systemd:
        systemd.bind(str(tmp_path / "notify"))
        env = {**os.environ, "NOTIFY_SOCKET": str(tmp_path / "notify")}
        with TinyMount(tmp_path, env=env) as tiny:
            assert systemd.recv(100) == b"READY=1"
            dirty = "f = open('file', 'r+b'); m = mmap.mmap(f.fileno(), 1); m[0] = 1; print(flush=True)"
            mapper = tiny.caller(f"import mmap, time; {dirty}; time.sleep(60)")
            mapper.stdout.readline()
            tiny.daemon.terminate()
            assert tiny.next("write") == [mmap.PAGESIZE, 0]
            assert tiny.daemon.wait() == 0
            assert systemd.recv(100) == b"STOPPING=1"
            assert mounted_at(str(tiny.root)) is None
            mapper.kill()
            mapper.communicate()


def test_the_mount_table_names_the_masters_and_unmounting_ends_the_daemon(tmp_path):
    source = "one:7100,[::1]:7101:/a b,\\ü"
    with TinyMount(
        tmp_path, *parse_options(source, "/", "noexec,relatime,noatime,sync,dirsync").fuse
    ) as tiny:
        mount = mounted_at(str(tiny.root))
        assert (mount.kind, mount.source) == ("fuse.gfs", source)
        options = subprocess.check_output(["findmnt", "-no", "VFS-OPTIONS", "-M", tiny.root], text=True)
        assert {"nosuid", "nodev", "noexec"} <= set(options.strip().split(","))
        subprocess.run(["fusermount3", "-u", tiny.root], check=True)
        assert tiny.daemon.wait() == 0


def test_the_mount_refuses_to_start_without_its_hooks(tmp_path):
    too_early = f"import pyfuse3, runpy; runpy.run_path({str(TINY)!r}, run_name='__main__')"
    env = {**os.environ, "LD_BIND_NOW": "1"}
    result = subprocess.run(
        [sys.executable, "-c", too_early, tmp_path], capture_output=True, text=True, env=env, check=False
    )
    assert "SetupError: the libfuse hooks did not take hold" in result.stderr
    assert mounted_at(str(tmp_path)) is None


def test_a_failed_mount_reports_the_message_from_libfuse(tmp_path):
    script = """if True:
        import sys
        from gfsfuse.mount import libfuse
        libfuse._mount(libfuse.pyfuse3.Operations(), sys.argv[1], {"invalid_option"})
    """
    result = subprocess.run(
        [sys.executable, "-c", script, tmp_path], capture_output=True, text=True, check=False
    )
    last_line = result.stderr.splitlines()[-1]
    assert "cannot mount on" in last_line and "invalid_option" in last_line, result.stderr
