"""FUSE requests about open files, locks and xattrs, translated to the vfs."""

import errno
import fcntl
import os
import socket
import stat
import struct
from collections.abc import AsyncIterator
from contextlib import AbstractAsyncContextManager, asynccontextmanager, nullcontext

import trio

from gfs_proto import limits
from gfs_proto.access import ACCESS_ACL, APPEND_XATTR, get_xattr, is_append_xattr
from gfs_proto.credentials import Credentials
from gfs_proto.errors import refusal
from gfs_proto.master_pb2 import Attrs, Make
from gfs_proto.metadata_pb2 import Lock
from gfs_proto.rpc import Buffer
from gfs_proto.transport import open_network
from gfs_proto.world import World
from gfsfuse.client.session import Target
from gfsfuse.mount import libfuse
from gfsfuse.mount.directories import Context, DirectoryOperations, Entry
from gfsfuse.mount.kernel import MountKernel
from gfsfuse.mount.libfuse import TO_THE_END, handler, pyfuse3
from gfsfuse.mount.options import MountOptions
from gfsfuse.vfs.files import Handle
from gfsfuse.vfs.vfs import Vfs, open_vfs

_APPEND = struct.Struct("=QI4x")  # offset and length, before the record; see gfs.h
_APPEND_RECORD_BYTES = 16360
GFS_IOC_APPEND = 3 << 30 | (_APPEND.size + _APPEND_RECORD_BYTES) << 16 | ord("G") << 8 | 1
_KEEP_SIZE, _PUNCH_HOLE, _ZERO_RANGE = 0x01, 0x02, 0x10
_KINDS = {fcntl.F_RDLCK: Lock.SHARED, fcntl.F_WRLCK: Lock.EXCLUSIVE, fcntl.F_UNLCK: Lock.NONE}
_COPY_BYTES_MAX = limits.CHUNK_BYTES  # one call's, so that a signal is not kept waiting
_NOTICE_SECONDS = 0.005  # for a thread to bring its notice to the kernel
_CONTESTED_SECONDS = 1.0
_CONNECT_SECONDS = 7.0


class Operations(DirectoryOperations):
    def __init__(self, vfs: Vfs, kernel: MountKernel) -> None:
        super().__init__(vfs, kernel)
        self._files = vfs.files
        self._handles: dict[int, Handle] = {}
        self._offsets: dict[tuple[int, bytes, int], int] = {}  # of the last appends by xattr, oldest first

    def _check_handle(self, fh: int | None) -> None:
        if handle := self._handles.get(fh or 0):
            handle.check()

    async def take_dirty_pages(self) -> None:
        for ino in {handle.node.ino for handle in self._handles.values() if handle.mappable}:
            await self._kernel.drop_pages(ino)

    def _opened(self, handle: Handle) -> pyfuse3.FileInfo:
        """Writers bypass the page cache, which splits appends, unless they could map the file.

        So do readers of a file that another mount keeps cutting under them, which the page cache would pad.
        """
        node, fh = handle.node, next(self._numbers)
        self._handles[fh] = handle
        if (contested := self._now() < node.contested_until) and node.contested_at != node.attr.content:
            node.contested_at, node.contested_until = node.attr.content, self._now() + _CONTESTED_SECONDS
        direct = handle.direct = (contested or bool(handle.access & os.W_OK)) and not handle.mappable
        keep = direct or node.paged == node.attr.content
        if not direct:
            node.paged = node.attr.content
        return pyfuse3.FileInfo(fh=pyfuse3.FileHandleT(fh), direct_io=direct, keep_cache=keep)

    @handler
    async def open(self, number: int, flags: int, context: Context) -> pyfuse3.FileInfo:
        if flags & os.O_TRUNC:
            self._node(number).told_bytes = 0
        return self._opened(
            await self._files.open(self._node(number), flags, self._caller(context), _maps(flags))
        )

    @handler
    async def create(
        self, parent: int, name: bytes, mode: int, flags: int, context: Context
    ) -> tuple[pyfuse3.FileInfo, Entry]:
        directory, caller = self._node(parent), self._caller(context)
        request = Make(name=name, mode=mode, umask=context.umask)
        try:
            handle = await self._files.create(directory, request, flags | os.O_EXCL, caller, _maps(flags))
        except FileExistsError:
            if flags & os.O_EXCL:
                raise
            # Another mount won the race, and the kernel checks no permission on a file that it takes for new.
            winner = await self._names.lookup(directory, name, caller)
            if winner and not stat.S_ISREG(winner.attr.mode):
                raise refusal(errno.ESTALE) from None  # which makes the kernel look the name up again
            handle = await self._files.create(
                directory, request, flags, self._unchecked(context), _maps(flags)
            )
        return self._opened(handle), self._entry(directory, name, handle.node, self._now())

    @handler
    async def read(self, fh: int, offset: int, length: int) -> Buffer:
        handle = self._handles[fh]
        if handle.direct:
            return await self._files.read(handle, offset, length)
        node = handle.node
        node.cached_read = True
        if handle.cursor.run > limits.SCAN_BYTES:
            self._drop_behind(handle, offset)
        data = await self._files.read(handle, offset, length)
        if len(data) < length and node.noticed and offset + len(data) < node.told_bytes:
            # Another mount has cut the file. The kernel takes no new size from a read that crossed a notice,
            # and would serve zeros up to the old one. After a failure it reads the page again.
            node.contested_until = self._now() + _CONTESTED_SECONDS
            if node.dropping_pages:
                await trio.sleep(_NOTICE_SECONDS)
            node.noticed = False
            raise refusal(errno.EINTR)
        return data

    def _drop_behind(self, handle: Handle, offset: int) -> None:
        """One pass over a large file reuses its own pages, and evicts no others. A second pass is cached."""
        node, cursor = handle.node, handle.cursor
        if not cursor.dropped:
            cursor.dropped = limits.FILE_BYTES_MAX if node.scanned == node.attr.content else offset
            node.scanned = node.attr.content
        end = offset - limits.SCAN_STEP_BYTES
        if end - cursor.dropped >= limits.SCAN_STEP_BYTES and not handle.mappable:
            start, cursor.dropped, node.noticed = cursor.dropped, end, True
            self._cache.nursery.start_soon(self._kernel.drop_range, node.ino, start, end - start)

    @handler
    async def write(self, fh: int, offset: int, data: bytes) -> int:
        handle, flags = self._handles[fh], libfuse.write_flags()
        await self._files.write(handle, None if flags & os.O_APPEND else offset, data)
        if flags & os.O_APPEND and handle.mappable:  # the kernel has cached it where it thought the end was
            self._cache.forget_pages(handle.node)
        elif handle.node.cached_read and not handle.mappable:
            handle.node.cached_read = False  # this reply may raise the size, over a page padded with zeros
            self._cache.forget_pages(handle.node)
            await self._cache.pages_dropped(handle.node)
        if flags & os.O_DSYNC:
            await self._files.flush(handle, fsync=True)
        return len(data)

    @handler
    async def flush(self, fh: int) -> None:
        handle, owner = self._handles[fh], libfuse.lock_owner()
        try:
            await self._files.flush(handle)
        finally:
            if handle.node.lock_owners:
                await self._vfs.locking.unlock(handle, Lock(owner=owner, end=TO_THE_END))

    @handler
    async def fsync(self, fh: int, _: bool) -> None:
        await self._files.flush(self._handles[fh], fsync=True)

    @handler
    async def release(self, fh: int) -> None:
        handle = self._handles.pop(fh)
        try:
            if handle.locks:
                await self._vfs.locking.release(handle)
        finally:
            self._files.release(handle)

    @handler
    async def getlk(
        self, fh: int, owner: int, kind: int, start: int, end: int, /
    ) -> tuple[int, int, int, int] | None:
        other = await self._vfs.locking.test(
            self._handles[fh], Lock(owner=owner, kind=_KINDS[kind], start=start, end=end)
        )
        if other is None:
            return None
        pid = other.pid if other.session == self._session.id else 0  # another machine's means nothing here
        return fcntl.F_WRLCK if other.kind == Lock.EXCLUSIVE else fcntl.F_RDLCK, other.start, other.end, pid

    @handler
    async def setlk(
        self, fh: int, owner: int, kind: int, start: int, end: int, pid: int, wait: bool, flock: bool, /
    ) -> None:
        lock = Lock(owner=owner, kind=_KINDS[kind], start=start, end=end, pid=pid, flock=flock)
        if kind == fcntl.F_UNLCK:
            await self._vfs.locking.unlock(self._handles[fh], lock)
        else:
            await self._vfs.locking.lock(self._handles[fh], lock, wait)

    @handler
    async def ioctl(self, fh: int, command: int, data: bytes, _uid: int, /) -> bytes:
        if command != GFS_IOC_APPEND:
            raise refusal(errno.ENOTTY)
        _, length = _APPEND.unpack_from(data)
        if length > _APPEND_RECORD_BYTES:
            raise refusal(errno.EMSGSIZE)
        record = data[_APPEND.size : _APPEND.size + length]
        return struct.pack("=Q", *await self._files.append_to(self._handles[fh], [record]))

    @handler
    async def fallocate(self, fh: int, mode: int, offset: int, length: int, /) -> None:
        handle = self._handles[fh]
        handle.check()
        if mode & ~(_KEEP_SIZE | _PUNCH_HOLE | _ZERO_RANGE):
            raise refusal(errno.EOPNOTSUPP)
        if mode & (_PUNCH_HOLE | _ZERO_RANGE):
            await self._files.punch(handle, offset, length)
        if not mode & _KEEP_SIZE:
            attrs = Attrs(size=offset + length, grow_only=True)
            await self._vfs.attributes.change(handle.node, attrs, handle.caller, opened=True)

    @handler
    async def lseek(self, fh: int, offset: int, whence: int, /) -> int:
        return await self._files.seek(self._handles[fh], offset, hole=whence == os.SEEK_HOLE)

    @handler
    async def copy_file_range(
        self, fh_in: int, offset_in: int, fh_out: int, offset_out: int, length: int, /
    ) -> int:
        source, target, copied = self._handles[fh_in], self._handles[fh_out], 0
        while count := min(length - copied, _COPY_BYTES_MAX - copied, limits.MESSAGE_BYTES):
            if not (data := await self._files.read(source, offset_in + copied, count)):
                break
            await self._files.write(target, offset_out + copied, data)
            copied += len(data)
        return copied

    @handler
    async def getxattr(self, number: int, name: bytes, context: Context) -> bytes:
        node = self._node(number)
        if is_append_xattr(name):
            offset = self._offsets.get(_appender(number, name, context))
            value = None if offset is None else b"%d" % offset
        else:
            await self._cache.refresh(node)
            if self._session.welcome.squash_root and name.startswith((b"user.", b"trusted.")):
                self._caller(context).require(node.attr, os.R_OK)
            value = get_xattr(node.attr, name)
        if value is None:
            raise pyfuse3.FUSEError(errno.ENODATA)
        return value

    @handler
    async def listxattr(self, number: int, context: Context) -> list[bytes]:
        node = self._node(number)
        await self._cache.refresh(node)
        return [x.name for x in node.attr.xattrs if context.uid == 0 or not x.name.startswith(b"trusted.")]

    @handler
    async def setxattr(self, number: int, name: bytes, value: bytes, context: Context) -> None:
        node, caller, flags = self._node(number), self._caller(context), libfuse.xattr_flags()
        if is_append_xattr(name):
            key = _appender(number, name, context)
            self._offsets.pop(key, None)
            (self._offsets[key],) = await self._files.append(node, [value], caller)
            if len(self._offsets) > limits.APPEND_OFFSETS_MAX:
                del self._offsets[next(iter(self._offsets))]
            return
        if name == ACCESS_ACL and context.uid:  # whether setgid survives depends on the caller's groups
            caller = self._unchecked(context)
        await self._vfs.attributes.set_xattr(node, name, value, flags, caller)

    @handler
    async def removexattr(self, number: int, name: bytes, context: Context) -> None:
        await self._vfs.attributes.set_xattr(self._node(number), name, None, 0, self._caller(context))


def _maps(flags: int) -> bool:
    return flags & (os.O_ACCMODE | os.O_APPEND) == os.O_RDWR


def _appender(number: int, name: bytes, context: Context) -> tuple[int, bytes, int]:
    """A plain append's offset is its thread's; a tagged one's is its user's."""
    return number, name, context.pid if name == APPEND_XATTR else context.uid


@asynccontextmanager
async def open_operations(options: MountOptions) -> AsyncIterator[Operations]:
    credentials = None if options.insecure else Credentials.load(options.credentials)
    label = f"mount {socket.gethostname()}:{options.mountpoint}".encode(errors="replace").decode()
    target = Target(options.masters, options.subdir, label, options.timeout, _CONNECT_SECONDS, options.stale)
    kernel = MountKernel()
    async with open_network(credentials) as network, open_vfs(World(network), target, kernel) as vfs:
        kernel.root = vfs.session.welcome.root
        async with _metrics(options.metrics, vfs):
            yield Operations(vfs, kernel)


def _metrics(address: str | None, vfs: Vfs) -> AbstractAsyncContextManager[None]:
    if address is None:
        return nullcontext()
    from gfsfuse.mount.metrics import serve_metrics  # slow to import

    return serve_metrics(address, vfs)
