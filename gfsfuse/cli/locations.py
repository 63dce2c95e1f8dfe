"""A command's PATH, which is `gfs://MASTERS/path` or a path under a mount, and the connection to its cluster.

A mount only tells which cluster and which path are meant. The command then has a session of its own.
"""

import errno
import functools
import os
import queue
import signal
import sys
import threading
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from dataclasses import dataclass, replace
from pathlib import Path
from typing import TYPE_CHECKING, Any

import click

from gfs_proto import limits
from gfs_proto.addresses import URL_PREFIX, parse_url, split_masters
from gfs_proto.errors import SetupError
from gfsfuse.cli.options import insecure_option
from gfsfuse.mount.table import Mount, mount_of

if TYPE_CHECKING:
    from gfsfuse.library.blocking import Client


@dataclass(frozen=True)
class Access:
    credentials: Path | None = None
    insecure: bool = False


@dataclass(frozen=True)
class Location:
    masters: tuple[str, ...]
    path: str  # from the session's root
    subdir: str = "/"  # that root
    mount: Mount | None = None

    def spell(self, path: str | bytes) -> str:
        """Another path of this session, in the form in which the user named this one."""
        path = os.fsdecode(path)
        if self.mount:
            top = _join(self.mount.root)
            if f"{path}/".startswith(top.rstrip("/") + "/"):
                return _join(self.mount.mountpoint, path[len(top) :])
        return f"{URL_PREFIX}{','.join(self.masters)}{_join(self.subdir, path)}"

    def from_top(self) -> Location:
        """The same place, for a session that starts at the cluster's root."""
        return replace(self, path=_join(self.subdir, self.path), subdir="/", mount=None)

    def writable(self) -> Location:
        if self.mount and self.mount.read_only:
            raise OSError(
                errno.EROFS, "mounted read-only; use a gfs:// URL or another mount", self.mount.mountpoint
            )
        return self


def _join(*parts: str) -> str:
    return "/" + "/".join(filter(None, (part.strip("/") for part in parts)))


def find(text: str, follow: bool = True) -> Location | None:
    """None for a path on another file system. The path need not exist. `follow` is about its last name."""
    if text.lstrip().lower().startswith(URL_PREFIX):
        masters, path = parse_url(text)
        return Location(tuple(masters), os.fsdecode(path))
    if not text:
        raise SetupError("the path is empty; give one under a mount, or gfs://HOST:PORT/path")
    real = _resolve(text, follow)
    mount = mount_of(real)
    if mount is None or mount.kind != "fuse.gfs":
        return None
    masters, subdir = split_masters(mount.source)
    inside = _join(mount.root, real[len(mount.mountpoint) :])
    slash = "/" * (text.endswith("/") and inside != "/")
    return Location(tuple(masters), inside + slash, os.fsdecode(subdir), mount)


def locate(text: str, follow: bool = True) -> Location:
    if location := find(text, follow):
        return location
    raise SetupError(f"{text} is not on a gfs mount; give a path under one, or gfs://HOST:PORT/path")


def _resolve(text: str, follow: bool) -> str:
    """The kernel follows the symlinks, as for any program; on a thread, since a mount may be stuck."""
    whole = text if os.path.isabs(text) else os.path.join(os.getcwd(), text)
    folder, name = os.path.split(whole)
    if follow or name in ("", ".", ".."):
        folder, name = whole, ""
    answers = queue.SimpleQueue[str]()
    threading.Thread(target=lambda: answers.put(os.path.realpath(folder)), daemon=True).start()
    try:
        return _join(answers.get(timeout=limits.CALL_SECONDS), name)
    except queue.Empty:
        raise SetupError(
            f"the mount of {text} has not answered for {limits.CALL_SECONDS:g} s; see `gfs status`"
        ) from None


def access_options(command: Callable[..., None]) -> Callable[..., None]:
    """Gives a command `--credentials` and `--insecure`, as one argument: `access`."""

    @click.option(
        "--credentials",
        type=click.Path(path_type=Path, readable=False),
        metavar="FILE",
        help="Use this file, not GFS_CREDENTIALS or the default.",
    )
    @insecure_option
    @functools.wraps(command)
    def wrapped(credentials: Path | None, insecure: bool, **given: Any) -> None:
        command(access=Access(credentials, insecure), **given)

    return wrapped


@contextmanager
def connected(location: Location, access: Access) -> Iterator[Client]:
    """The session ends with the block, also on a signal.

    Trio code can use the session through `Client.run`.
    """
    from gfsfuse.library.blocking import connect

    for number in signal.SIGTERM, signal.SIGHUP:
        if signal.getsignal(number) == signal.SIG_DFL:
            signal.signal(number, lambda number, _: sys.exit(128 + number))
    _check_credentials(location, access)
    source = f"{','.join(location.masters)}:{location.subdir}"
    with connect(source, credentials=access.credentials, insecure=access.insecure) as fs:
        yield fs


@contextmanager
def session(location: Location, access: Access) -> Iterator[Client]:
    """As `connected`, for a block whose errors all concern paths in the cluster."""
    with connected(location, access) as fs, spelling(location):
        yield fs


@contextmanager
def spelling(location: Location) -> Iterator[None]:
    """Errors that leave the block name their paths as the user would."""
    try:
        yield
    except OSError as error:
        if error.filename:
            error.filename = " -> ".join(map(location.spell, filter(None, [error.filename, error.filename2])))
        raise


def _check_credentials(location: Location, access: Access) -> None:
    from gfs_proto.credentials import default_path

    named = access.insecure or access.credentials or os.environ.get("GFS_CREDENTIALS")
    if location.mount and not named and os.geteuid() and not os.path.lexists(default_path()):
        raise SetupError(
            f"this command talks to the master itself, and you have no credentials at {default_path()}; "
            "run it with sudo, or ask an administrator for a file from `gfs credentials issue`"
        )
