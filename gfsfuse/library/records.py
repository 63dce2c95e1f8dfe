"""Writers and readers of framed records (§2.7.2), blocking and in trio's form."""

import errno
import hashlib
import os
import time
import warnings
from collections import deque
from collections.abc import Callable, Iterable
from typing import Self

import trio

from gfs_proto import limits
from gfs_proto.rpc import Buffer
from gfsfuse.library.blocking import Client
from gfsfuse.library.client import AsyncClient
from gfsfuse.library.file import frozen_records
from gfsfuse.library.framing import ID_BYTES, Decoder, Gap, Record, Repeats, encode
from gfsfuse.library.paths import AnyPath

type Key = str | bytes


def _frames(records: Iterable[Buffer], keys: Iterable[Key] | None) -> list[bytes]:
    batch = frozen_records(records)
    if keys is None:
        noise = os.urandom(ID_BYTES * len(batch))
        ids = [noise[at : at + ID_BYTES] for at in range(0, len(noise), ID_BYTES)]
    else:
        encoded = (key.encode() if isinstance(key, str) else key for key in keys)
        ids = [hashlib.blake2b(key, digest_size=ID_BYTES).digest() for key in encoded]
    if len(ids) != len(batch):
        raise ValueError(f"{len(ids)} keys for {len(batch)} records; give one each")
    return list(map(encode, batch, ids, strict=True))


class RecordWriter:
    """Records that share a key get the same id, and readers drop all but the first. Other ids are random."""

    def __init__(self, fs: Client, path: AnyPath) -> None:
        self._fs = fs
        self._path = path

    def append(self, record: Buffer, key: Key | None = None) -> int:
        """Returns the frame's offset, once it is on disk."""
        return self.append_many([record], None if key is None else [key])[0]

    def append_many(self, records: Iterable[Buffer], keys: Iterable[Key] | None = None) -> list[int]:
        return self._fs.append_many(self._path, _frames(records, keys))


class AsyncRecordWriter:
    """`RecordWriter` in trio's form."""

    def __init__(self, fs: AsyncClient, path: AnyPath) -> None:
        self._fs = fs
        self._path = path

    async def append(self, record: Buffer, key: Key | None = None) -> int:
        return (await self.append_many([record], None if key is None else [key]))[0]

    async def append_many(self, records: Iterable[Buffer], keys: Iterable[Key] | None = None) -> list[int]:
        return await self._fs.append_many(self._path, _frames(records, keys))


class _Reader:
    """All that the two forms share, which is everything but waiting."""

    def __init__(
        self, path: AnyPath, cursor: int, follow: bool, on_gap: Callable[[Gap], object] | None
    ) -> None:
        if cursor < 0:
            raise ValueError("a cursor cannot be negative")
        self.cursor = cursor
        """Just past the last record that was returned. Save it, and a later reader goes on from there."""
        self.skipped_bytes = 0
        self.repeats = 0
        self._path = path
        self._start = cursor
        self._follow = follow
        self._on_gap = on_gap or self._warn
        self._decoder = Decoder(max(0, cursor - limits.REPEAT_WINDOW_BYTES))
        self._repeats = Repeats()
        self._ready: deque[Record | Gap] = deque()
        self._reported = cursor  # gaps up to here
        self._ino = 0

    def _warn(self, gap: Gap) -> None:
        where = f"{gap.length} bytes at offset {gap.offset} of {os.fsdecode(self._path)!r}"
        warnings.warn(f"skipped {where}: damaged, or not framed", RuntimeWarning, stacklevel=2)

    async def _fetch(self, fs: AsyncClient) -> bytes:
        """By name each time, so that a follower learns of a file that has been replaced."""
        async with await fs.open(self._path) as file:
            data, found = await file.read_at(self._decoder.end, limits.COPY_BLOCK_BYTES), await file.stat()
        self._ino = self._ino or found.st_ino
        if found.st_ino != self._ino or found.st_size < max(self._start, self._decoder.end):
            reason = "the file was replaced, or is shorter than the cursor; read it from cursor 0"
            raise OSError(errno.ESTALE, reason, os.fspath(self._path))
        return data

    def _take_in(self, data: bytes) -> None:
        decoder = self._decoder
        for item in decoder.feed(data):
            if isinstance(item, Gap):
                self._skip(item.offset, item.offset + item.length)
            elif not self._repeats.admit(item):
                self.repeats += item.offset >= self._start
            elif item.offset >= self._start:
                self._ready.append(item)
        if not (data or self._follow):
            self._skip(decoder.settled, decoder.end)

    def _skip(self, start: int, end: int) -> None:
        if (start := max(start, self._reported)) < end:
            self._ready.append(Gap(start, end - start))
            self._reported = end

    def _next(self) -> Record | None:
        while self._ready:
            if isinstance(item := self._ready.popleft(), Record):
                self.cursor = item.cursor
                return item
            self.skipped_bytes += item.length
            self._on_gap(item)
        return None

    @property
    def pending(self) -> bool:
        """Whether more has been fetched already. If not, it is a good moment to save the cursor."""
        return bool(self._ready)


class RecordReader(_Reader):
    """Iterates over a file's records from a cursor on; with `follow`, for ever.

    `on_gap` hears of damaged or foreign bytes, which are skipped. By default they cause a warning.
    """

    def __init__(
        self,
        fs: Client,
        path: AnyPath,
        cursor: int = 0,
        *,
        follow: bool = False,
        on_gap: Callable[[Gap], object] | None = None,
    ) -> None:
        super().__init__(path, cursor, follow, on_gap)
        self._fs = fs

    def __iter__(self) -> Self:
        return self

    def __next__(self) -> Record:
        more = True
        while (record := self._next()) is None:
            if not more:
                if not self._follow:
                    raise StopIteration
                time.sleep(limits.FOLLOW_POLL_SECONDS)
            self._take_in(data := self._fs.run(self._fetch))
            more = bool(data)
        return record


class AsyncRecordReader(_Reader):
    """`RecordReader` in trio's form."""

    def __init__(
        self,
        fs: AsyncClient,
        path: AnyPath,
        cursor: int = 0,
        *,
        follow: bool = False,
        on_gap: Callable[[Gap], object] | None = None,
    ) -> None:
        super().__init__(path, cursor, follow, on_gap)
        self._fs = fs

    def __aiter__(self) -> Self:
        return self

    async def __anext__(self) -> Record:
        more = True
        while (record := self._next()) is None:
            if not more:
                if not self._follow:
                    raise StopAsyncIteration
                await trio.sleep(limits.FOLLOW_POLL_SECONDS)
            self._take_in(data := await self._fetch(self._fs))
            more = bool(data)
        return record
