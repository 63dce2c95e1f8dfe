"""Real masters, chunkservers and mounts on loopback, for tests that stop and replace masters."""

import os
import signal
import subprocess
import sys
from pathlib import Path

import trio

from gfs_proto import methods
from gfs_proto.admin_pb2 import GetStatus
from gfs_proto.credentials import Credentials
from gfs_proto.errors import PeerError
from gfs_proto.identity import Role
from gfs_proto.rpc import Handlers
from gfs_proto.transport import open_network
from processes import free_address, wait_for

BIN = Path(sys.executable).parent
WAIT_SECONDS = 40  # room for a failover


class Site:
    def __init__(self, folder, masters):
        self.folder = folder
        self.addresses = [free_address() for _ in range(masters)]
        self.masters = ",".join(self.addresses)
        self.credentials = folder / "credentials.pem"
        self.processes = {}
        self._mounts = []
        self._environment = os.environ | {
            "GFS_CREDENTIALS": str(self.credentials),
            "GFS_MASTER": self.masters,
        }

    def gfs(self, *arguments):
        command = [BIN / "gfs", *arguments]
        return subprocess.run(command, env=self._environment, capture_output=True, text=True, check=False)

    def _spawn(self, name, program, *arguments):
        with open(self.folder / f"{name}.log", "ab") as log:
            command = [BIN / program, *arguments]
            self.processes[name] = subprocess.Popen(command, env=self._environment, stdout=log, stderr=log)

    def start_master(self, number, *options):
        name, address = f"m{number}", self.addresses[number]
        self._spawn(name, "gfs", "master", "--dir", self.folder / name, "--listen", address, *options)
        wait_for(self.credentials.exists, WAIT_SECONDS)

    def start_chunkservers(self, count):
        for name in (f"c{number}" for number in range(count)):
            self._spawn(name, "gfs", "chunkserver", "--dir", self.folder / name, "--listen", "127.0.0.1:0")

    def mount(self, name, options="defaults"):
        point = self.folder / name
        point.mkdir()
        self._mounts.append(point)
        self.until_status()  # a new group may take longer than a mount waits
        self._spawn(name, "mount.gfs", self.masters, point, "-o", f"foreground,{options}")
        wait_for(lambda: f" {point} " in Path("/proc/self/mounts").read_text(), WAIT_SECONDS)
        return point

    def stop(self, name, number=signal.SIGKILL):
        process = self.processes.pop(name)
        process.send_signal(number)
        return process.wait()

    def status(self):
        """The leader's, or None."""

        async def ask():
            async with open_network(Credentials.load(self.credentials)) as network:
                for address in self.addresses:
                    try:
                        peer = await network.connect(address, Handlers(), Role.MASTER, seconds=1)
                        return await peer.call(methods.GET_STATUS, GetStatus())
                    except PeerError:
                        continue
            return None

        return trio.run(ask)

    def until_status(self, condition=lambda _: True):
        return wait_for(lambda: (status := self.status()) and condition(status) and status, WAIT_SECONDS)

    def close(self):
        for name in list(self.processes):
            self.stop(name)
        for point in self._mounts:
            subprocess.run(["fusermount3", "-uzq", point], check=False)
        for log in self.folder.glob("*.log"):
            print(f"--- {log.name}\n{log.read_text()}")
        assert not any("Traceback" in log.read_text() for log in self.folder.glob("*.log"))


def assert_refused(result, words):
    assert result.returncode != 0
    assert len(result.stderr.splitlines()) == 1, result.stderr
    assert words in result.stderr
