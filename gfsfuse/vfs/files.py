"""Open files: reading, writing, appending, holes, and making all of it durable."""

import contextlib
import errno
import itertools
import os
import stat
from collections.abc import Iterable, Sequence

from gfs_proto import limits, methods
from gfs_proto.access import Caller, get_xattr, without_privileges
from gfs_proto.errors import refusal
from gfs_proto.master_pb2 import Attrs, Make, Open
from gfs_proto.rpc import Buffer
from gfsfuse.client.writer import Links
from gfsfuse.vfs.attributes import Attributes
from gfsfuse.vfs.cache import ANYONE, Cache
from gfsfuse.vfs.names import Names
from gfsfuse.vfs.nodes import Node
from gfsfuse.vfs.places import Places
from gfsfuse.vfs.reading import Cursor, Reading
from gfsfuse.vfs.writing import Backlog, Batch, Writing

_ACCESS = {os.O_RDONLY: os.R_OK, os.O_WRONLY: os.W_OK}
_PRIVILEGES = stat.S_ISUID | stat.S_ISGID
_CAPABILITY = b"security.capability"


class Handle:
    def __init__(self, node: Node, flags: int, caller: Caller) -> None:
        self.node = node
        self.flags = flags
        self.opener = caller
        self.caller = caller._replace(checked=True)  # permission is checked once, at open
        self.access = _ACCESS.get(flags & os.O_ACCMODE, os.R_OK | os.W_OK)
        self.cursor = Cursor()
        self.writing: Writing | None = None
        self.mappable = False
        self.direct = False  # it bypasses the kernel's page cache
        self.locks: set[tuple[int, bool]] = (
            set()
        )  # the owners that have locked through it, and whether by flock
        self.dead = 0  # the errno that it gives from now on
        self.told_writer = self.told_syncer = 0  # the failures that `write`, and `fsync`, have reported

    def check(self) -> None:
        if self.dead:
            raise refusal(self.dead, "the file's session has ended" if self.dead == errno.EIO else "")


class Files:
    def __init__(self, cache: Cache, names: Names, attributes: Attributes) -> None:
        self._cache = cache
        self._session = cache.session
        self._names = names
        self._attributes = attributes
        links = Links(cache.session)
        self.places = Places(cache, links)
        self.backlog = Backlog(cache, links)
        self._reading = Reading(cache, self.places)
        self._handles: dict[Node, dict[Handle, None]] = {}
        cache.on_expiry.append(self._expired)
        cache.on_rebirth = self._reborn

    def _expired(self) -> None:
        for handle in itertools.chain.from_iterable(self._handles.values()):
            if handle.writing or handle.locks:
                handle.dead = errno.EIO

    def _reborn(self, node: Node) -> None:
        for handle in self.handles_of(node):
            handle.dead = errno.ESTALE

    def handles_of(self, node: Node) -> Iterable[Handle]:
        return self._handles.get(node, ())

    async def open(
        self, node: Node, flags: int, caller: Caller, wants_map: bool = False, made: bool = False
    ) -> Handle:
        """With `wants_map`, `Handle.mappable` tells whether a shared, writable mapping is allowed."""
        node = self._cache.node(node.ino)
        handle = Handle(node, flags, caller)
        node.opens += 1  # first, so that an invalidation that crosses the calls below hears of it
        node.maps += wants_map
        handle.mappable = wants_map
        self._handles.setdefault(node, {})[handle] = None
        try:
            await self._check_open(handle, ANYONE if made else caller)
            if handle.access & os.W_OK:
                handle.writing = writing = self.backlog.of(node, handle.caller)
                writing.handles += 1
                writing.leases.caller = handle.caller
            if flags & os.O_TRUNC and not made:
                await self._truncate_on_open(handle)
        except BaseException:
            self.release(handle)
            raise
        if handle.writing:
            handle.told_writer = handle.told_syncer = handle.writing.failures
        return handle

    async def _check_open(self, handle: Handle, caller: Caller) -> None:
        node, writes = handle.node, handle.access & os.W_OK
        if not (handle.mappable and not node.mappable):
            await self._cache.refresh(node)
        if node.attr.doubtful or (handle.mappable and not node.mappable):
            request = Open(ino=node.ino, access=0 if caller is ANYONE else handle.access, map=handle.mappable)
            granted = (await self._session.call(methods.OPEN, request, caller)).mappable
            if handle.mappable:
                node.maps -= not granted
                handle.mappable, node.mappable = granted, granted and node.valid
        if not stat.S_ISREG(node.attr.mode):
            raise refusal(errno.EISDIR if stat.S_ISDIR(node.attr.mode) else errno.ENXIO)
        if writes and (node.attr.read_only or self._session.welcome.read_only):
            raise refusal(errno.EROFS)
        caller.require(node.attr, handle.access)

    async def _truncate_on_open(self, handle: Handle) -> None:
        if handle.writing and not handle.flags & os.O_APPEND:
            await self._attributes.empty(handle.node, handle.writing.leases, handle.opener)
        else:
            await self._attributes.change(handle.node, Attrs(size=0), handle.opener)
        await self._shed_privileges(handle.node, handle.opener)
        handle.check()

    async def create(
        self, parent: Node, request: Make, flags: int, caller: Caller, wants_map: bool = False
    ) -> Handle:
        """Without `O_EXCL`, a creation that loses a race opens the winner's file."""
        request.open, request.append = True, bool(flags & os.O_APPEND)
        request.mode = stat.S_IFREG | request.mode & 0o7777
        while True:
            try:
                node, lease = await self._names.make(parent, request, caller)
                break
            except FileExistsError:
                if flags & os.O_EXCL:
                    raise
            if existing := await self._names.lookup(parent, request.name, caller):
                return await self.open(existing, flags, caller, wants_map)
        if lease:
            self.backlog.of(node, caller._replace(checked=True)).leases.adopt(lease)
        return await self.open(node, flags, caller, wants_map, made=True)

    def release(self, handle: Handle) -> None:
        """Data that is still unsent goes on its way, but its errors reach nobody: `flush` first."""
        del self._handles[handle.node][handle]
        if not self._handles[handle.node]:
            del self._handles[handle.node]
        handle.node.maps -= handle.mappable
        if writing := handle.writing:
            writing.handles -= 1
            if not writing.handles and not writing.abandoned:
                writing.close()
        self._cache.closed(handle.node)

    async def read(self, handle: Handle, offset: int, length: int) -> Buffer:
        handle.check()
        return await self._reading.read(handle.node, handle.cursor, offset, length, handle.caller)

    def _writable(self, handle: Handle) -> Writing:
        writing = handle.writing
        if handle.dead or writing is None:
            handle.check()
            raise refusal(errno.EBADF)
        if writing.failures != handle.told_writer:
            handle.told_writer = writing.failures
            raise writing.error
        return writing

    async def write(self, handle: Handle, offset: int | None, data: Buffer) -> None:
        """Buffered. With no offset, the data is appended as one record. Leave the buffer unchanged."""
        if handle.opener.uid and not handle.node.valid:  # another mount may have made it setuid
            await self._cache.refresh(handle.node)
        writing, attr = self._writable(handle), handle.node.attr
        if attr.mode & _PRIVILEGES or attr.xattrs:
            await self._shed_privileges(handle.node, handle.opener)
        if offset is not None and offset + len(data) > limits.FILE_BYTES_MAX:
            raise refusal(errno.EFBIG)
        if offset is not None and len(data) > limits.MUTATION_BYTES:
            view = memoryview(data)
            for at in range(0, len(data), limits.MUTATION_BYTES):
                await self.write(handle, offset + at, view[at : at + limits.MUTATION_BYTES])
            return
        if writing.crowded:
            await writing.make_room()
            self._writable(handle)
        if offset is None:
            _check_length(len(data))
            writing.append((data,), buffered=True)
        elif data:
            writing.write(offset, data)

    async def append(self, node: Node, records: Sequence[Buffer], caller: Caller) -> list[int]:
        """Append each record atomically, in order. Returns their offsets once all are on disk."""
        handle = await self.open(node, os.O_WRONLY, caller)
        try:
            return await self.append_to(handle, records)
        finally:
            self.release(handle)

    async def append_to(self, handle: Handle, records: Sequence[Buffer]) -> list[int]:
        check_records(records)
        await self._shed_privileges(handle.node, handle.opener)
        writing, queued, taken = self._writable(handle), list[tuple[Batch, range]](), 0
        while taken < len(records):
            if writing.crowded:
                await writing.make_room()
                if queued and (error := queued[-1][0].error or queued[0][0].error):
                    raise error
            queued.append(writing.append(records[taken : taken + limits.MUTATION_SPANS_MAX], buffered=False))
            taken += len(queued[-1][1])
        await self._sync(handle)
        self._cache.forget_pages(handle.node)
        offsets: list[int] = []
        for batch, indexes in queued:
            if indexes.stop > len(batch.offsets):
                raise batch.error or refusal(errno.EIO)
            offsets += batch.offsets[indexes.start : indexes.stop]
        return offsets

    async def _shed_privileges(self, node: Node, writer: Caller) -> None:
        """The kernel does this itself only for writes that go through its page cache."""
        mode = node.attr.mode
        if writer.uid and without_privileges(mode) != mode:
            attrs = Attrs(mode=without_privileges(mode) & 0o7777)
            await self._attributes.change(node, attrs, writer._replace(checked=True))
            self._cache.kernel.drop_attrs(node.ino)
        if node.attr.xattrs and get_xattr(node.attr, _CAPABILITY) is not None:
            with contextlib.suppress(OSError):  # another writer was quicker
                await self._attributes.set_xattr(node, _CAPABILITY, None, 0, ANYONE)

    async def _sync(self, handle: Handle) -> None:
        node = handle.node
        node.fresh, unsynced = False, node.unsynced
        if unsynced:
            self._session.flush()
        if writing := handle.writing or node.writing:
            await writing.drain()
        if unsynced:
            await self._session.wait(unsynced)
            if node.unsynced is unsynced:
                node.unsynced = None

    async def flush(self, handle: Handle, fsync: bool = False) -> None:
        """Return once all is on disk. Only `fsync` clears an error, or a child's `close` would hide it."""
        handle.check()
        if handle.writing or fsync or handle.node.fresh:
            await self._sync(handle)
            handle.check()
        if (writing := handle.writing) and writing.failures != handle.told_syncer:
            if fsync:
                handle.told_syncer = handle.told_writer = writing.failures
            raise writing.error

    async def punch(self, handle: Handle, offset: int, length: int) -> None:
        writing = self._writable(handle)
        await self._shed_privileges(handle.node, handle.opener)
        batch = writing.punch(offset, min(length, max(1, limits.FILE_BYTES_MAX - offset)))
        await batch.done.wait()
        if batch.error:
            raise batch.error

    async def seek(self, handle: Handle, offset: int, hole: bool) -> int:
        """`SEEK_DATA` or `SEEK_HOLE`, to the nearest block."""
        handle.check()
        if handle.node.writing:
            await handle.node.writing.drain()
        at = offset
        async with contextlib.aclosing(
            self.places.stretches(handle.node, max(0, offset), handle.caller)
        ) as found:
            async for start, end in found:
                if offset < 0 or (start == end and (not hole or offset >= end)):
                    break
                if not hole:
                    return start
                if start > at or start == end:
                    return at
                at = end
        raise refusal(errno.ENXIO)

    async def close_all(self) -> None:
        for writing in list(self.backlog.files):
            await writing.drain()
            writing.leases.report(idle_seconds=0)


def _check_length(length: int) -> None:
    if not length:
        raise refusal(errno.EINVAL, "a record cannot be empty")
    if length > limits.RECORD_BYTES_MAX:
        raise refusal(errno.EMSGSIZE, f"a record is at most {limits.RECORD_BYTES_MAX >> 20} MiB; split it")


def check_records(records: Sequence[Buffer]) -> None:
    for length in set(map(len, records)):
        _check_length(length)
