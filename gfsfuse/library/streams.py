"""An open file as Python's `io` classes know it."""

import io
import os
import threading
from collections.abc import Buffer
from typing import IO, Any

from gfs_proto import limits
from gfsfuse.library.file import AsyncFile, frozen
from gfsfuse.library.portal import Portal


class RawFile(io.RawIOBase):
    def __init__(self, portal: Portal, file: AsyncFile, mode: str) -> None:
        self.name = file.name
        self.mode = mode
        self._portal = portal
        self._file = file
        self._lock = threading.RLock()  # of the position
        self._discard_writes = False

    def readable(self) -> bool:
        return self._file.readable

    def writable(self) -> bool:
        return self._file.writable

    def seekable(self) -> bool:
        return True

    def seek(self, offset: int, whence: int = os.SEEK_SET, /) -> int:
        with self._lock:
            return self._portal.run(self._file.seek, offset, whence)

    def tell(self) -> int:
        known = self._file.position
        return self.seek(0, os.SEEK_CUR) if known is None or self.closed else known

    def read(self, size: int | None = -1, /) -> bytes:
        with self._lock:
            return b"".join(self._portal.run(self._file.read_pieces, -1 if size is None else size))

    def readall(self) -> bytes:
        return self.read()

    def readinto(self, buffer: Buffer, /) -> int:
        """Filled on this thread, since the buffer may be gone once an interrupted call has returned."""
        count = 0
        with self._lock, memoryview(buffer) as whole, whole.cast("B") as view:
            while wanted := min(len(view) - count, limits.MUTATION_BYTES):
                end = count + wanted
                for piece in self._portal.run(self._file.read_pieces, wanted):
                    view[count : count + len(piece)] = piece
                    count += len(piece)
                if count < end:
                    break
        return count

    def write(self, data: Buffer, /) -> int:
        if self._discard_writes:
            return memoryview(data).nbytes
        with self._lock:
            if isinstance(data, bytes):
                return self._portal.run(self._file.write, data)
            with memoryview(data) as whole, whole.cast("B") as view:
                for at in range(0, len(view), limits.RECORD_BYTES_MAX):
                    self._portal.run(self._file.write, frozen(view[at : at + limits.RECORD_BYTES_MAX]))
                return len(view)

    def truncate(self, size: int | None = None, /) -> int:
        return self._portal.run(self._file.truncate, size)

    def fsync(self) -> None:
        self._portal.run(self._file.fsync)

    def _dealloc_warn(self, _source: object) -> None:
        """`io`'s buffered and text layers call this when they are finalized, before their last flush.

        In a forked child, that flush would print a `ForkError` for data that the parent still has to write.
        """
        self._discard_writes = self._portal.forked

    def close(self) -> None:
        if not self.closed:
            super().close()
            if not self._portal.forked:
                self._portal.run(self._file.aclose)


def check_options(mode: str, buffering: int, *text_options: str | None) -> None:
    """Before the file is opened, since that may empty it."""
    if "b" in mode and any(option is not None for option in text_options):
        raise ValueError("binary mode takes no encoding, errors or newline")
    if "b" not in mode:
        if buffering == 0:
            raise ValueError("can't have unbuffered text I/O")
        io.TextIOWrapper(io.BytesIO(), *text_options)  # type: ignore[arg-type]


def layer(
    raw: RawFile, buffering: int, encoding: str | None, errors: str | None, newline: str | None
) -> IO[Any]:
    """The stack that the built-in `open` would put on a raw file."""
    stream: Any = raw
    size = buffering if buffering > 1 else limits.STREAM_BUFFER_BYTES
    if buffering and raw.readable():
        stream = (io.BufferedRandom if raw.writable() else io.BufferedReader)(raw, size)
    elif buffering:
        stream = io.BufferedWriter(raw, size)
    if "b" not in raw.mode:
        stream = io.TextIOWrapper(stream, encoding, errors, newline, line_buffering=buffering == 1)
        stream.mode = raw.mode
    return stream  # type: ignore[no-any-return]


def raw_of(stream: IO[Any]) -> RawFile:
    binary = getattr(stream, "buffer", stream)
    if not isinstance(raw := getattr(binary, "raw", binary), RawFile):
        raise TypeError(f"{stream!r} was not opened by this library")
    return raw
