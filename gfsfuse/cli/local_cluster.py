"""Starts, watches and stops the processes of `gfs up`.

- Each child reports readiness as it would to systemd, and logs to a file in the cluster's folder.
- Children have their own session, so Ctrl-C reaches only us, and the mount flushes before the servers stop.
- However we end, no child and no mount stays behind: if we are killed, the kernel sends each child SIGTERM.
"""

import contextlib
import errno
import fcntl
import os
import re
import signal
import socket
import subprocess
import sys
import time
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from pathlib import Path

import click

from gfs_proto.errors import SetupError
from gfsfuse.cli.options import LOCAL_MASTER
from gfsfuse.cli.output import counted, show
from gfsfuse.mount.command import check_device, resolve_mountpoint
from gfsfuse.mount.table import mounted_at

_REPLICAS = 3
_POLL_SECONDS = 0.05
_STOP_SECONDS = 30.0  # for each kind of process, before it is killed
_LOG_TAIL_BYTES = 8192
_OURS = re.compile(r"master|chunkserver[0-9]+|logs|lost\+found")
_STOP_SIGNALS = signal.SIGINT, signal.SIGTERM, signal.SIGHUP


@dataclass(frozen=True)
class Plan:
    mountpoint: str
    directory: Path
    chunkservers: int | None
    listen: str
    http: str | None
    insecure: bool


def default_directory() -> Path:
    data = Path(os.environ.get("XDG_DATA_HOME", ""))
    return (data if data.is_absolute() else Path.home() / ".local" / "share") / "gfs"


class _Child:
    def __init__(self, name: str, module: str, arguments: Sequence[str | Path], logs: Path) -> None:
        self.name = name
        self.log = logs / f"{name}.log"
        self._ready = False
        self._news = socket.socket(socket.AF_UNIX, socket.SOCK_DGRAM)
        self._news.bind("")  # the kernel picks an abstract name
        environment = os.environ | {"NOTIFY_SOCKET": "@" + self._news.getsockname()[1:].decode()}
        environment.pop("WATCHDOG_USEC", None)
        with open(self.log, "ab") as log:
            self._log_start = log.tell()
            self.process = subprocess.Popen(
                ["setpriv", "--pdeathsig", "TERM", sys.executable, "-P", "-m", module, *arguments],
                env=environment,
                stdin=subprocess.DEVNULL,
                stdout=log,
                stderr=log,
                start_new_session=True,
            )

    def is_ready(self) -> bool:
        with contextlib.suppress(BlockingIOError):
            while True:
                self._ready |= self._news.recv(64, socket.MSG_DONTWAIT) == b"READY=1"
        return self._ready

    def obituary(self) -> str:
        """A process that refuses to go on says why in its last line."""
        code = self.process.returncode
        with open(self.log, "rb") as log:
            log.seek(max(self._log_start, log.seek(0, os.SEEK_END) - _LOG_TAIL_BYTES))
            last = os.fsdecode(log.read()).strip().rpartition("\n")[2]
        if said := re.fullmatch(r"(?:Error|mount\.gfs): (.*)", last):
            return f"{self.name}: {said[1]}"
        how = f"was killed by signal {-code}" if code < 0 else f"ended with code {code}"
        return f"{self.name} {how}; see {self.log}"


class _StopError(Exception):
    """The user has asked us to stop."""


class _Supervisor:
    def __init__(self, logs: Path) -> None:
        self._logs = logs
        self._stages: list[list[_Child]] = []
        self._asked_to_stop = False
        for number in _STOP_SIGNALS:
            if number != signal.SIGHUP or signal.getsignal(number) != signal.SIG_IGN:  # as under nohup
                signal.signal(number, self._ask_to_stop)

    def _ask_to_stop(self, *_: object) -> None:
        self._asked_to_stop = True

    def pause(self) -> None:
        time.sleep(_POLL_SECONDS)
        if self._asked_to_stop:
            raise _StopError

    def start(self, module: str, commands: dict[str, list[str | Path]]) -> list[_Child]:
        self._stages.append(stage := [])
        for name, arguments in commands.items():
            stage.append(_Child(name, module, arguments, self._logs))
        while not all(child.is_ready() for child in stage):
            self.pause()
            for child in (child for started in self._stages for child in started):
                if child.process.poll() is not None:
                    raise SetupError(child.obituary())
        return list(stage)

    def stop(self) -> list[_Child]:
        """Last started, first stopped. Returns those that did not stop cleanly."""
        unclean = []
        for stage in reversed(self._stages):
            running = [child for child in stage if child.process.poll() is None]
            for child in running:
                child.process.terminate()
            deadline = time.monotonic() + _STOP_SECONDS
            for child in running:
                with contextlib.suppress(subprocess.TimeoutExpired):
                    child.process.wait(max(0, deadline - time.monotonic()))
                child.process.kill()
                if child.process.wait() and child.is_ready():
                    unclean.append(child)
        return unclean


@contextlib.contextmanager
def _claim(directory: Path) -> Iterator[int]:
    """Locks the folder, and gives the number of chunkservers that it holds."""
    directory.mkdir(mode=0o700, parents=True, exist_ok=True)
    descriptor = os.open(directory, os.O_RDONLY | os.O_DIRECTORY)
    try:
        try:
            fcntl.flock(descriptor, fcntl.LOCK_EX | fcntl.LOCK_NB)
        except BlockingIOError:
            raise SetupError(
                f"another `gfs up` is using {directory}; stop it, or give another --dir"
            ) from None
        names = os.listdir(directory)
        foreign = [name for name in names if not _OURS.fullmatch(name)]
        if foreign and not (directory / "logs" / "master.log").exists():
            raise SetupError(f"{directory} holds other files, such as {min(foreign)!r}; give an empty --dir")
        (directory / "logs").mkdir(exist_ok=True)
        yield max(
            (int(found[1]) for name in names if (found := re.fullmatch(r"chunkserver([0-9]+)", name))),
            default=0,
        )
    finally:
        os.close(descriptor)


def _clear_dead_mount(mountpoint: str) -> None:
    """A daemon that was killed leaves a mount that answers nothing."""
    parent, name = os.path.split(os.path.abspath(mountpoint))
    path = os.path.join(os.path.realpath(parent), name)
    if (present := mounted_at(path)) and present.kind == "fuse.gfs":
        try:
            os.statvfs(path)
        except OSError as error:
            if error.errno == errno.ENOTCONN:
                subprocess.run(["fusermount3", "-u", "-z", "--", path], check=False)


def run_cluster(plan: Plan) -> None:
    _clear_dead_mount(plan.mountpoint)
    mountpoint, directory = resolve_mountpoint(plan.mountpoint), plan.directory.resolve()
    check_device()
    if directory.is_relative_to(mountpoint):
        raise SetupError(f"the mount would hide its own data in {directory}; give a --dir outside it")
    with _claim(directory) as present:
        count = plan.chunkservers or present or _REPLICAS
        if count < present:
            raise SetupError(
                f"{directory} holds the data of {present} chunkservers; give --chunkservers {present} or more"
            )
        supervisor = _Supervisor(directory / "logs")
        try:
            with contextlib.suppress(_StopError):
                _run(supervisor, plan, mountpoint, directory, count)
        finally:
            unclean = supervisor.stop()
            _clear_dead_mount(mountpoint)
    if unclean:
        raise SetupError(unclean[0].obituary())
    click.echo(f"Stopped. The data stays in {show(str(directory))}.")


def _run(supervisor: _Supervisor, plan: Plan, mountpoint: str, directory: Path, count: int) -> None:
    gfs, replicas = "gfsfuse.cli.main", min(count, _REPLICAS)
    insecure = ["--insecure"] * plan.insecure
    leading = [
        "--listen",
        plan.listen,
        "--replicas",
        str(replicas),
        *([f"--http={plan.http}"] * bool(plan.http)),
    ]
    joining = ["--master", plan.listen, "--listen", plan.listen.rpartition(":")[0] + ":0", *insecure]
    names = [f"chunkserver{number + 1}" for number in range(count)]
    [master] = supervisor.start(
        gfs, {"master": ["master", "--dir", directory / "master", *leading, *insecure]}
    )
    chunkservers = supervisor.start(
        gfs, {n: ["chunkserver", "--dir", directory / n, *joining] for n in names}
    )
    options = "foreground" + ",insecure" * plan.insecure
    [mount] = supervisor.start("gfsfuse.mount.command", {"mount": [plan.listen, mountpoint, "-o", options]})

    click.echo(
        f"Mounted on {show(mountpoint)}: {counted(count, 'chunkserver')}, {counted(replicas, 'replica')}."
    )
    click.echo(f"Data and logs are in {show(str(directory))}.")
    if plan.listen != LOCAL_MASTER:
        click.echo(f"For other commands: export GFS_MASTER={plan.listen}")
    if plan.http:
        click.echo(f"Status page: http://{plan.http}/")
    click.echo("Press Ctrl-C to stop.")
    while mount.process.poll() != 0:
        for child in master, mount:
            if child.process.poll() is not None and (child.process.returncode or child is master):
                raise SetupError(child.obituary())
        for child in [child for child in chunkservers if child.process.poll() is not None]:
            chunkservers.remove(child)
            if not chunkservers:
                raise SetupError(child.obituary())
            click.echo(f"Warning: {show(child.obituary())}. The other chunkservers carry on.", err=True)
        supervisor.pause()
