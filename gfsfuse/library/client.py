"""A connection to a cluster in trio's form, and its verbs for the contents of files."""

import contextlib
import errno
import os
import socket
import sys
from collections.abc import AsyncIterator, Iterable
from pathlib import Path

from gfs_proto import limits
from gfs_proto.addresses import split_masters
from gfs_proto.credentials import Credentials
from gfs_proto.errors import SetupError, refusal
from gfs_proto.master_pb2 import Attrs, Make
from gfs_proto.rpc import Buffer
from gfs_proto.transport import open_network
from gfs_proto.world import World
from gfsfuse.client.session import Target
from gfsfuse.library.file import AsyncFile, flags_of, frozen, frozen_records
from gfsfuse.library.management import Management
from gfsfuse.library.paths import AnyPath, Naming, current_umask, walk
from gfsfuse.vfs.files import Handle, check_records
from gfsfuse.vfs.vfs import open_vfs

_grpc_users: set[int] = set()  # the process that has connected, which after a fork is not this one


class ConnectError(SetupError, ConnectionError):
    """A bad address, missing or foreign credentials, or no master. The text names the next step."""


class ForkError(RuntimeError):
    def __init__(self, *_: object) -> None:
        super().__init__(
            "this process was forked from one that had connected, and gRPC does not survive a fork; "
            'connect only after forking, or use multiprocessing.get_context("spawn")'
        )


class AsyncClient(Management):
    """Any number of tasks may share one."""

    @property
    def cluster(self) -> str:
        return self.vfs.session.welcome.cluster

    async def _open(self, path: AnyPath, flags: int, permissions: int = 0o666) -> Handle:
        caller = self.caller
        spot = await walk(self.vfs, path, caller, follow=not flags & os.O_EXCL)
        if spot.node and flags & os.O_EXCL:
            raise refusal(errno.EEXIST)
        if spot.node or not flags & os.O_CREAT:
            return await self.vfs.files.open(spot.existing, flags, caller)
        if spot.slash:
            raise refusal(errno.EISDIR)
        request = Make(name=spot.name, mode=permissions, umask=current_umask())
        return await self.vfs.files.create(spot.parent, request, flags, caller)

    async def open(self, path: AnyPath, mode: str = "rb", *, permissions: int = 0o666) -> AsyncFile:
        """Binary modes only. `permissions`, less the umask, are those of a new file."""
        if "b" not in mode:
            raise ValueError(f"the trio form opens files in binary only; add b to mode {mode!r}")
        with Naming(path):
            return AsyncFile(self.vfs, await self._open(path, flags_of(mode), permissions), path)

    async def read_bytes(self, path: AnyPath, offset: int = 0, size: int = -1) -> bytes:
        async with await self.open(path) as file:
            return await file.read_at(offset, size)

    async def write_bytes(
        self,
        path: AnyPath,
        data: Buffer,
        *,
        exclusive: bool = False,
        permissions: int = 0o666,
        mtime_ns: int | None = None,
    ) -> None:
        """Open, write and close in one call. It returns once the data is on disk."""
        data = frozen(data)
        with Naming(path):
            handle = await self._open(path, flags_of("x" if exclusive else "w"), permissions)
            async with AsyncFile(self.vfs, handle, path) as file:
                await file.write(data)
                if mtime_ns is not None:
                    await self.vfs.attributes.change(handle.node, Attrs(mtime_ns=mtime_ns), handle.caller)

    async def append(self, path: AnyPath, record: Buffer) -> int:
        """Append up to 16 MiB, whole and once (§3.3). Returns its offset once it is on disk.

        The file is made if it is absent.
        """
        return (await self.append_many(path, [record]))[0]

    async def append_many(self, path: AnyPath, records: Iterable[Buffer]) -> list[int]:
        """As `append` for each, in order, with one wait for them all. Others' records may land between them.

        If it raises, some of the first records may be in the file, each whole.
        """
        batch = frozen_records(records)
        with Naming(path):
            check_records(batch)  # before the file is made
            handle = await self._open(path, flags_of("a"))
            try:
                return await self.vfs.files.append_to(handle, batch)
            finally:
                self.vfs.files.release(handle)


@contextlib.asynccontextmanager
async def connect_async(
    masters: str | None = None,
    *,
    credentials: str | os.PathLike[str] | None = None,
    insecure: bool = False,
    timeout: float = limits.CALL_SECONDS,
    connect_timeout: float = limits.FIRST_CONTACT_SECONDS,
) -> AsyncIterator[AsyncClient]:
    """`masters` is `HOST:PORT[,HOST:PORT...][:/SUBDIR]`; by default `GFS_MASTER`, else this machine's master.

    A call gives up with EIO after `timeout` seconds without a master, or without enough chunkservers.
    """
    if not (timeout > 0 and connect_timeout > 0):
        raise ValueError("a timeout must be above 0")
    if _grpc_users - {os.getpid()}:
        raise ForkError
    async with contextlib.AsyncExitStack() as stack:
        try:
            addresses, subdir = split_masters(_default_masters() if masters is None else masters)
            secret = None if insecure else Credentials.load(Path(credentials) if credentials else None)
            target = Target(addresses, subdir, _label(), timeout, connect_timeout)
            _grpc_users.add(os.getpid())
            network = await stack.enter_async_context(open_network(secret))
            vfs = await stack.enter_async_context(open_vfs(World(network), target))
        except SetupError as error:
            raise ConnectError(str(error)) from None
        yield AsyncClient(vfs)


def _default_masters() -> str:
    return os.environ.get("GFS_MASTER") or f"127.0.0.1:{limits.MASTER_PORT}"


def _label() -> str:
    program = os.path.basename(sys.argv[0]) if sys.argv else ""
    return f"{program or 'python'} {socket.gethostname()} pid {os.getpid()}".encode(errors="replace").decode()
