"""The blocking form: each verb is the trio form's, run on the connection's thread."""

import atexit
import contextlib
import functools
import os
import threading
import weakref
from collections.abc import Awaitable, Callable, Iterable
from typing import IO, Any, Concatenate, Self

from gfs_proto import limits
from gfs_proto.rpc import Buffer
from gfsfuse.library import streams
from gfsfuse.library.client import AsyncClient, connect_async
from gfsfuse.library.file import flags_of, frozen_records
from gfsfuse.library.paths import AnyPath
from gfsfuse.library.portal import Portal


def _blocking[**P, T](
    verb: Callable[Concatenate[AsyncClient, P], Awaitable[T]],
) -> Callable[Concatenate[Client, P], T]:
    def call(self: Client, /, *arguments: P.args, **options: P.kwargs) -> T:
        return self.run(lambda client: verb(client, *arguments, **options))

    functools.update_wrapper(call, verb)
    return call


class Client:
    """Any number of threads may share one. It is closed at exit, if not before."""

    def __init__(self, portal: Portal) -> None:
        self.cluster = portal.client.cluster
        self._portal = portal
        self._streams = weakref.WeakSet[IO[Any]]()
        self._lock = threading.Lock()
        atexit.register(self.close)

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        self.close()

    def close(self) -> None:
        """Close the files that are still open, then end the session."""
        atexit.unregister(self.close)
        if not self._portal.forked:
            with contextlib.ExitStack() as stack, self._lock:
                stack.callback(self._portal.close)
                for stream in self._streams:
                    stack.callback(stream.close)

    def run[T](self, work: Callable[[AsyncClient], Awaitable[T]]) -> T:
        """Run trio code with this connection's trio form. It must not block."""
        return self._portal.run(work, self._portal.client)

    def open(
        self,
        path: AnyPath,
        mode: str = "r",
        buffering: int = -1,
        encoding: str | None = None,
        errors: str | None = None,
        newline: str | None = None,
        *,
        permissions: int = 0o666,
    ) -> IO[Any]:
        """As the built-in `open`. What was written is on disk once `close` has returned."""
        flags_of(mode)
        streams.check_options(mode, buffering, encoding, errors, newline)
        binary = mode if "b" in mode else mode.replace("t", "") + "b"
        file = self.run(lambda client: client.open(path, binary, permissions=permissions))
        stream = streams.layer(
            streams.RawFile(self._portal, file, mode), buffering, encoding, errors, newline
        )
        with self._lock:
            self._streams.add(stream)
        return stream

    def fsync(self, file: IO[Any]) -> None:
        """Return once all that was written to an open file is on disk."""
        file.flush()
        streams.raw_of(file).fsync()

    def append_many(self, path: AnyPath, records: Iterable[Buffer]) -> list[int]:
        """As `append` for each, in order, with one wait for them all."""
        batch = frozen_records(records)  # here, since a generator may block
        return self.run(lambda client: client.append_many(path, batch))

    append = _blocking(AsyncClient.append)
    read_bytes = _blocking(AsyncClient.read_bytes)
    write_bytes = _blocking(AsyncClient.write_bytes)
    stat = _blocking(AsyncClient.stat)
    exists = _blocking(AsyncClient.exists)
    realpath = _blocking(AsyncClient.realpath)
    listdir = _blocking(AsyncClient.listdir)
    scandir = _blocking(AsyncClient.scandir)
    mkdir = _blocking(AsyncClient.mkdir)
    makedirs = _blocking(AsyncClient.makedirs)
    symlink = _blocking(AsyncClient.symlink)
    readlink = _blocking(AsyncClient.readlink)
    link = _blocking(AsyncClient.link)
    rename = _blocking(AsyncClient.rename)
    remove = _blocking(AsyncClient.remove)
    rmdir = _blocking(AsyncClient.rmdir)
    rmtree = _blocking(AsyncClient.rmtree)
    chmod = _blocking(AsyncClient.chmod)
    chown = _blocking(AsyncClient.chown)
    utime = _blocking(AsyncClient.utime)
    truncate = _blocking(AsyncClient.truncate)
    getxattr = _blocking(AsyncClient.getxattr)
    listxattr = _blocking(AsyncClient.listxattr)
    setxattr = _blocking(AsyncClient.setxattr)
    removexattr = _blocking(AsyncClient.removexattr)
    usage = _blocking(AsyncClient.usage)
    chunks = _blocking(AsyncClient.chunks)
    set_replicas = _blocking(AsyncClient.set_replicas)
    set_quota = _blocking(AsyncClient.set_quota)
    set_trash_keep = _blocking(AsyncClient.set_trash_keep)
    snapshot = _blocking(AsyncClient.snapshot)
    snapshots = _blocking(AsyncClient.snapshots)
    delete_snapshot = _blocking(AsyncClient.delete_snapshot)
    trash = _blocking(AsyncClient.trash)
    restore = _blocking(AsyncClient.restore)
    purge = _blocking(AsyncClient.purge)


def connect(
    masters: str | None = None,
    *,
    credentials: str | os.PathLike[str] | None = None,
    insecure: bool = False,
    timeout: float = limits.CALL_SECONDS,
    connect_timeout: float = limits.FIRST_CONTACT_SECONDS,
) -> Client:
    """Connect to a cluster, with the options of `connect_async`. Raises `ConnectError` if it cannot."""
    connection = connect_async(
        masters, credentials=credentials, insecure=insecure, timeout=timeout, connect_timeout=connect_timeout
    )
    return Client(Portal(connection))
