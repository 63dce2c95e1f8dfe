"""`gfs up`, from its start to every way in which it ends."""

import contextlib
import os
import signal
import socket
import subprocess
from pathlib import Path

import pytest

from cluster import BIN, is_mounted
from processes import free_address, wait_for


class Up:
    def __init__(self, folder):
        self.mountpoint, self.data, self.master = folder / "my files", folder / "-data", free_address()
        self.env = os.environ | {"GFS_CREDENTIALS": str(folder / "credentials.pem")}
        self.mountpoint.mkdir()
        self.processes = []

    def spawn(self, *options):
        command = [BIN / "gfs", "up", self.mountpoint, "--dir", self.data, "--listen", self.master, *options]
        pipe = subprocess.PIPE
        self.processes.append(subprocess.Popen(command, env=self.env, stdout=pipe, stderr=pipe, text=True))
        return self.processes[-1]

    def start(self, *options):
        process = self.spawn(*options)
        self.greeting = process.stdout.readline()
        assert self.greeting.startswith("Mounted"), process.communicate()
        return process

    def children(self, word=""):
        """Of this cluster, by a word of their command line, even once `gfs up` is gone."""
        found = []
        for path in Path("/proc").glob("[0-9]*/cmdline"):
            with contextlib.suppress(OSError):
                line = path.read_text(errors="replace")
                if "\0-m\0gfsfuse." in line and self.master in line and word in line:
                    found.append(int(path.parent.name))
        return found

    def is_gone(self):
        return not self.children() and not is_mounted(str(self.mountpoint).replace(" ", r"\040"))

    def fails(self, process, cause):
        errors = process.communicate(timeout=90)[1]
        assert process.returncode == 1 and errors.count("\n") == 1 and cause in errors, errors


@pytest.fixture
def up(tmp_path):
    up = Up(tmp_path)
    yield up
    for process in up.processes:
        process.terminate()
        process.communicate(timeout=100)
    wait_for(up.is_gone)


def test_ctrl_c_flushes_and_the_data_stays(up):
    process = up.start("--chunkservers", "2")
    assert "2 chunkservers, 2 replicas" in up.greeting and len(up.children()) == 4
    descriptor = os.open(up.mountpoint / "kept", os.O_WRONLY | os.O_CREAT)
    os.write(descriptor, b"never closed")
    process.send_signal(signal.SIGINT)
    assert process.wait(60) == 0 and up.is_gone()
    with contextlib.suppress(OSError):
        os.close(descriptor)

    up.fails(up.spawn("--chunkservers", "1"), "holds the data of 2 chunkservers")
    process = up.start()
    os.kill(*up.children("chunkserver1"), signal.SIGKILL)
    assert "chunkserver1 was killed by signal 9" in process.stderr.readline()
    assert (up.mountpoint / "kept").read_bytes() == b"never closed"
    os.kill(*up.children("gfsfuse.mount"), signal.SIGKILL)
    up.fails(process, "mount was killed by signal 9")
    assert up.is_gone()


def test_a_killed_supervisor_takes_its_children_along(up):
    process = up.start("--chunkservers", "1")
    (up.mountpoint / "one").write_text("replica")
    up.fails(up.spawn(), "already mounted")
    process.kill()
    wait_for(up.is_gone, 30)


def test_a_bad_start_gets_one_line(up):
    host, port = up.master.split(":")
    with socket.create_server((host, int(port))):
        up.fails(up.spawn(), "already in use")
    up.fails(up.spawn("--dir", up.mountpoint / "inside"), "would hide its own data")
    up.fails(up.spawn("--dir", up.data.parent), "holds other files")
    up.mountpoint.rmdir()
    up.fails(up.spawn(), "does not exist")
