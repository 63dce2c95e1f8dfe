"""A cluster of real processes on loopback, with real mounts."""

import contextlib
import json
import os
import signal
import subprocess
import sys
from pathlib import Path

from processes import free_address, listens, send_signal, wait_for

BIN = Path(sys.executable).parent


def is_mounted(path):
    return f" {path} " in Path("/proc/self/mountinfo").read_text()


class Cluster:
    """Processes go by name: `m`, `s1`, `s2`..., and each mount's. Each logs to FOLDER/NAME.log."""

    def __init__(self, folder, chunkservers=3, master_options=()):
        self.folder = Path(folder)
        self.master = free_address()
        self.credentials = self.folder / "credentials.pem"
        self.env = os.environ | {"GFS_CREDENTIALS": str(self.credentials), "GFS_MASTER": self.master}
        self.addresses = {"m": self.master}
        self.commands = {
            "m": ["gfs", "master", "--dir", self.folder / "m", "--listen", self.master, *master_options]
        }
        self.processes = {}
        self.mounts = []
        self._chunkservers = chunkservers

    def __enter__(self):
        try:
            self.start("m")
            self.add_chunkservers(*(f"s{number + 1}" for number in range(self._chunkservers)))
        except BaseException:
            self.close()
            raise
        return self

    def __exit__(self, *_):
        self.close()

    def url(self, path="/"):
        return f"gfs://{self.master}{path}"

    def add_chunkservers(self, *names, options=()):
        for name in names:
            self.addresses[name] = free_address()
            place = ["--dir", self.folder / name, "--listen", self.addresses[name]]
            self.commands[name] = ["gfs", "chunkserver", "--master", self.master, *place, *options]
        self.start(*names)

    def spawn(self, name):
        program, *arguments = self.commands[name]
        with open(self.folder / f"{name}.log", "ab") as log:
            self.processes[name] = subprocess.Popen(
                [BIN / program, *arguments], env=self.env, stdin=subprocess.DEVNULL, stdout=log, stderr=log
            )

    def start(self, *names):
        """Start servers, or start them again, and wait until they serve."""
        joined = {name: self.log(name).count("serving on") for name in names}
        for name in names:
            self.spawn(name)
        for name in names:
            if self.commands[name][1] == "master":
                self._await(name, lambda name=name: listens(self.addresses[name]))
            else:
                self._await(name, lambda name=name: self.log(name).count("serving on") > joined[name])

    def _await(self, name, ready):
        wait_for(lambda: ready() or self.processes[name].poll() is not None, 60, name)
        assert self.processes[name].poll() is None, self.log(name)

    def mount(self, name, *options, subdir=""):
        path = self.folder / name
        path.mkdir(exist_ok=True)
        source = self.master + (f":{subdir}" if subdir else "")
        self.commands[name] = ["mount.gfs", source, path, "-o", ",".join(["foreground", *options])]
        mounted = self.log(name).count("Mounted")
        self.spawn(name)
        self.mounts.append(path)
        self._await(name, lambda: self.log(name).count("Mounted") > mounted)
        return path

    def signal(self, number, *names):
        for name in names:
            send_signal(self.processes[name], number)

    @contextlib.contextmanager
    def frozen(self, *names):
        self.signal(signal.SIGSTOP, *names)
        try:
            yield
        finally:
            self.signal(signal.SIGCONT, *names)

    def kill(self, *names):
        self.signal(signal.SIGKILL, *names)
        for name in names:
            self.processes[name].wait(30)

    def stop(self, *names):
        self.signal(signal.SIGTERM, *names)
        for name in names:
            assert self.processes[name].wait(30) == 0, self.log(name)

    def log(self, name):
        path = self.folder / f"{name}.log"
        return path.read_text(errors="replace") if path.exists() else ""

    def gfs(self, *arguments, check=True, env=None, **options):
        options.setdefault("text", "input" not in options or isinstance(options["input"], str))
        done = subprocess.run(
            [BIN / "gfs", *map(os.fspath, arguments)],
            env=self.env | (env or {}),
            capture_output=True,
            timeout=120,
            check=False,
            **options,
        )
        assert not check or done.returncode == 0, (done.stdout, done.stderr)
        return done

    def json(self, *arguments):
        return json.loads(self.gfs(*arguments, "--json", check=False).stdout)

    def close(self):
        """Also fails the test if any process has logged a traceback."""
        for path in filter(is_mounted, self.mounts):
            subprocess.run(["umount", "--force", "--lazy", "--no-canonicalize", path], check=False)
        for process in self.processes.values():
            process.kill()
        for process in self.processes.values():
            with contextlib.suppress(subprocess.TimeoutExpired):
                process.wait(10)
        for name in self.processes:
            assert "Traceback" not in self.log(name), f"{name}: {self.log(name)[-6000:]}"
