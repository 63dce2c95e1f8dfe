"""The service plumbing and the systemd units."""

import os
import shutil
import signal
import socket
import subprocess
import sys
import uuid
from pathlib import Path

import pytest
import trio

from gfs_proto.errors import SetupError
from gfs_proto.service import run_service

UNITS = Path(__file__).parent.parent / "systemd"

SERVICE = """
import sys, trio
from gfs_proto.service import run_service

async def main(ready):
    await trio.to_thread.run_sync(sys.stdin.readline)
    ready()
    try:
        await trio.sleep_forever()
    finally:
        with trio.CancelScope(shield=True):
            await trio.to_thread.run_sync(sys.stdin.readline)
        print("flushed")

run_service(main)
"""


@pytest.mark.parametrize(("abstract", "stop"), [(False, signal.SIGTERM), (True, signal.SIGINT)])
def test_systemd_hears_each_stage_and_a_second_signal_spares_the_flush(tmp_path, abstract, stop):
    address = f"@{uuid.uuid4()}" if abstract else str(tmp_path / "notify")
    # A faster watchdog would fill the socket during a stall.
    env = {**os.environ, "NOTIFY_SOCKET": address, "WATCHDOG_USEC": "2400000"}
    with socket.socket(socket.AF_UNIX, socket.SOCK_DGRAM) as systemd:
        systemd.bind(address.replace("@", "\0"))
        systemd.settimeout(20)

        def news():
            while (state := systemd.recv(100)) == b"WATCHDOG=1":
                pass
            return state

        command = [sys.executable, "-c", SERVICE]
        service = subprocess.Popen(command, env=env, stdin=subprocess.PIPE, stdout=subprocess.PIPE, bufsize=0)
        try:
            assert [systemd.recv(100), systemd.recv(100)] == [b"WATCHDOG=1"] * 2
            service.stdin.write(b"\n")
            assert news() == b"READY=1"
            service.send_signal(stop)
            assert news() == b"STOPPING=1"
            service.terminate()
            assert systemd.recv(100) == b"WATCHDOG=1"
            assert service.communicate(b"\n")[0] == b"flushed\n"
            assert service.returncode == 0
        finally:
            service.kill()


def test_a_setup_error_leaves_nurseries_bare():
    async def main(ready):
        async with trio.open_nursery():
            raise SetupError("one line")

    with pytest.raises(SetupError, match="one line"):
        run_service(main)


def test_systemd_accepts_the_units(tmp_path):
    installed = shutil.which("true")  # systemd wants each command to exist
    for unit in UNITS.glob("*.service"):
        text = unit.read_text().replace("/usr/local/bin/gfs", installed).replace("/sbin/mount.gfs", installed)
        (tmp_path / unit.name).write_text(text)
    names = ["gfs-master.service", "gfs-chunkserver@disk1.service", "gfs-mount@mnt-gfs.service"]
    command = ["systemd-analyze", "verify", "--recursive-errors=no", *(tmp_path / name for name in names)]
    result = subprocess.run(command, capture_output=True, text=True, check=False)
    assert (result.returncode, result.stdout + result.stderr) == (0, "")
