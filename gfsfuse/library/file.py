"""An open file, in trio's form. Writes are on disk once `fsync` or `aclose` has returned."""

import errno
import io
import os
from collections.abc import Iterable

import trio

from gfs_proto import limits
from gfs_proto.errors import refusal
from gfs_proto.master_pb2 import Attrs
from gfs_proto.rpc import Buffer
from gfsfuse.library.paths import AnyPath, Naming
from gfsfuse.library.results import stat_result
from gfsfuse.vfs.files import Handle
from gfsfuse.vfs.vfs import Vfs

_OPENINGS = {
    "r": 0,
    "w": os.O_CREAT | os.O_TRUNC,
    "x": os.O_CREAT | os.O_EXCL,
    "a": os.O_CREAT | os.O_APPEND,
}


def flags_of(mode: str) -> int:
    """For a mode of the built-in `open`."""
    letters = set(mode)
    kinds = letters.intersection(_OPENINGS)
    if len(kinds) != 1 or len(letters) != len(mode) or letters - {*kinds, *"bt+"} or {"b", "t"} <= letters:
        raise ValueError(f"invalid mode: {mode!r}")
    return _OPENINGS[kinds.pop()] | (
        os.O_RDWR if "+" in mode else os.O_RDONLY if "r" in mode else os.O_WRONLY
    )


def frozen(data: Buffer) -> bytes:
    """A write outlives its call, so it needs bytes that the caller cannot change."""
    return data if isinstance(data, bytes) else memoryview(data).tobytes()


def frozen_records(records: Iterable[Buffer]) -> list[bytes]:
    return [record if type(record) is bytes else frozen(record) for record in records]


class AsyncFile(trio.abc.AsyncResource):
    """Tasks that share one should use `read_at` and `write_at`, which leave the position alone."""

    def __init__(self, vfs: Vfs, handle: Handle, path: AnyPath) -> None:
        self.name = os.fspath(path)
        self.closed = False
        self.readable = bool(handle.access & os.R_OK)
        self.writable = bool(handle.access & os.W_OK)
        self._vfs = vfs
        self._handle = handle
        self._naming = Naming(path)
        self._appends = bool(handle.flags & os.O_APPEND)
        self.position = None if self._appends else 0  # None: at the end, wherever that is

    def _check(self, allowed: bool = True, verb: str = "") -> None:
        if self.closed:
            raise ValueError("I/O operation on closed file")
        if not allowed:
            raise io.UnsupportedOperation(f"file not open for {verb}")

    async def stat(self) -> os.stat_result:
        self._check()
        with self._naming:
            return stat_result(await self._vfs.attributes.stat(self._handle.node))

    async def tell(self) -> int:
        self._check()
        if self.position is None:
            self.position = (await self.stat()).st_size
        return self.position

    async def seek(self, offset: int, whence: int = os.SEEK_SET) -> int:
        self._check()
        with self._naming:
            if whence == os.SEEK_CUR:
                offset += await self.tell()
            elif whence == os.SEEK_END:
                offset += (await self.stat()).st_size
            elif whence in (os.SEEK_DATA, os.SEEK_HOLE):
                offset = await self._vfs.files.seek(self._handle, offset, hole=whence == os.SEEK_HOLE)
            elif whence != os.SEEK_SET:
                raise ValueError(f"invalid whence: {whence}")
            self.position = checked_offset(offset)
        return offset

    async def _pieces_at(self, offset: int, size: int) -> list[Buffer]:
        """In the steps that read-ahead takes, so that a long read keeps several requests in flight."""
        self._check(self.readable, "reading")
        pieces: list[Buffer] = []
        with self._naming:
            end = limits.FILE_BYTES_MAX if size < 0 else offset + size
            checked_offset(offset)
            while offset < end:
                wanted = min(end - offset, limits.MESSAGE_BYTES - offset % limits.MESSAGE_BYTES)
                pieces.append(await self._vfs.files.read(self._handle, offset, wanted))
                offset += wanted
                if len(pieces[-1]) < wanted:
                    break
        return pieces

    async def read_pieces(self, size: int = -1) -> list[Buffer]:
        """As `read`, without the copy that joins them."""
        offset = await self.tell()
        pieces = await self._pieces_at(offset, size)
        self.position = offset + sum(map(len, pieces))
        return pieces

    async def read(self, size: int = -1) -> bytes:
        """Short only at the end of the file."""
        return b"".join(await self.read_pieces(size))

    async def read_at(self, offset: int, size: int = -1) -> bytes:
        return b"".join(await self._pieces_at(offset, size))

    async def write(self, data: Buffer) -> int:
        """In mode `a`, up to 16 MiB land as one record, and more as several."""
        if not self._appends:
            offset = await self.tell()
            self.position = offset + (count := await self.write_at(offset, data))
            return count
        self._check(self.writable, "writing")
        data, self.position = frozen(data), None
        with self._naming:
            for at in range(0, len(data), limits.RECORD_BYTES_MAX):
                await self._vfs.files.write(self._handle, None, data[at : at + limits.RECORD_BYTES_MAX])
        return len(data)

    async def write_at(self, offset: int, data: Buffer) -> int:
        self._check(self.writable, "writing")
        data = frozen(data)
        with self._naming:
            await self._vfs.files.write(self._handle, checked_offset(offset), data)
        return len(data)

    async def truncate(self, size: int | None = None) -> int:
        self._check(self.writable, "writing")
        with self._naming:
            size = await self.tell() if size is None else checked_offset(size)
            self._handle.check()
            await self._vfs.attributes.change(
                self._handle.node, Attrs(size=size), self._handle.opener, opened=True
            )
        return size

    async def fsync(self) -> None:
        self._check()
        with self._naming:
            await self._vfs.files.flush(self._handle, fsync=True)

    async def aclose(self) -> None:
        if not self.closed:
            self.closed = True
            try:
                with self._naming:
                    await self._vfs.files.flush(self._handle)
            finally:
                self._vfs.files.release(self._handle)


def checked_offset(offset: int) -> int:
    if not 0 <= offset <= limits.FILE_BYTES_MAX:
        raise refusal(errno.EINVAL if offset < 0 else errno.EFBIG)
    return offset
