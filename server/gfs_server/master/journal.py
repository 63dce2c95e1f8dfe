"""The master's state as keys and values, and the log that orders its changes (§2.6.3).

- A change is readable at once, but nothing that depends on it leaves the master before it is durable.
- Changes made while one batch is being logged form the next. `apply` is the only way to the disk.
"""

import logging
from collections.abc import Callable, Iterator, Mapping
from typing import Protocol

import trio

from gfs_proto import limits
from gfs_server.master import keys
from gfs_server.master.gate import Gate
from gfs_server.storage.disk import Disk, DiskFullError

log = logging.getLogger(__name__)

Changes = dict[bytes, bytes | None]
Row = tuple[bytes, bytes]
_FULL_RETRY_SECONDS = 1.0


class Log(Protocol):
    def leading(self) -> bool:
        """False from the moment that another master might have taken over."""

    async def append(self, index: int, batch: Mapping[bytes, bytes | None]) -> None:
        """Return once standbys can have the entry. If that is in doubt, raise: the master must stop."""


class LocalLog:
    """A single master's log is its own RocksDB's."""

    def leading(self) -> bool:
        return True

    async def append(self, index: int, batch: Mapping[bytes, bytes | None]) -> None:
        pass


def applied_index(disk: Disk) -> int:
    return int.from_bytes(disk.get(keys.INDEX) or b"")


async def apply(disk: Disk, index: int, batch: Mapping[bytes, bytes | None]) -> None:
    while True:
        try:
            disk.write({**batch, keys.INDEX: index.to_bytes(8)})
            break
        except DiskFullError:
            log.warning("the master's disk is full; changes wait until it has room")
            await trio.sleep(_FULL_RETRY_SECONDS)
    await disk.sync()


class Journal:
    def __init__(self, disk: Disk, shared: Log) -> None:
        self.disk = disk
        self.log = shared
        self.index = applied_index(disk)
        self.open: Changes = {}
        """Changes for the next batch. Call `commit` after adding a whole operation's."""
        self._logging: Changes = {}
        self._open_gate = Gate()
        self._logging_gate = Gate()
        self._logging_gate.open()
        self._idle = trio.lowlevel.ParkingLot()

    def get(self, key: bytes) -> bytes | None:
        if key in self.open:
            return self.open[key]
        if key in self._logging:
            return self._logging[key]
        return self.disk.get(key)

    def get_many(self, wanted: list[bytes]) -> list[bytes | None]:
        if self.open.keys().isdisjoint(wanted) and self._logging.keys().isdisjoint(wanted):
            return self.disk.get_many(wanted)
        return list(map(self.get, wanted))

    def scan(self, start: bytes, end: bytes, limit: int) -> list[Row]:
        newer = self._newer(start, end)
        if not newer:
            return self.disk.scan(start, end, limit)
        rows = dict(self.disk.scan(start, end, limit + len(newer))) | newer
        return sorted((key, value) for key, value in rows.items() if value is not None)[:limit]

    def last(self, start: bytes, end: bytes) -> Row | None:
        newer = self._newer(start, end)
        row = self.disk.last(start, end)
        while row and row[0] in newer:
            row = self.disk.last(start, row[0])
        rows = [(key, value) for key, value in newer.items() if value is not None]
        return max([*rows, row] if row else rows, default=None)

    def pages(self, prefix: bytes, start: bytes = b"") -> Iterator[list[Row]]:
        """All rows under a prefix. Each page is read when asked for, so the caller may pause between them."""
        start, end = start or prefix, keys.past(prefix)
        while page := self.scan(start, end, limits.SLICE_ITEMS):
            yield page
            start = page[-1][0] + b"\0"

    def rows(self, prefix: bytes) -> Iterator[Row]:
        for page in self.pages(prefix):
            yield from page

    def _newer(self, start: bytes, end: bytes) -> Changes:
        return {k: v for batch in (self._logging, self.open) for k, v in batch.items() if start <= k < end}

    def commit(self) -> None:
        if self._idle:
            self._idle.unpark()

    def durable(self) -> Gate:
        """Opens once every change so far is."""
        return self._open_gate if self.open else self._logging_gate

    def when_durable(self, callback: Callable[[], object]) -> None:
        self.durable().then(callback)

    async def run(self) -> None:
        while True:
            if not self.open:
                await self._idle.park()
                continue
            self._logging, self._logging_gate = self.open, self._open_gate
            self.open, self._open_gate = {}, Gate()
            await self.log.append(self.index + 1, self._logging)
            await apply(self.disk, self.index + 1, self._logging)
            self.index += 1
            self._logging = {}
            self._logging_gate.open()
            if self.open:
                await trio.lowlevel.checkpoint()
