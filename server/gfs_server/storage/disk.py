"""An ordered key-value store, as the servers see it.

- A batch is atomic, and readable as soon as `write` returns. A power cut keeps a prefix of the batches,
  which includes all that were written before the last completed `sync` began.
- Damage is an error, never an absent key or a short scan.
- A failed write or sync stops all later ones. A full disk does not.
"""

from collections.abc import Iterator, Mapping
from pathlib import Path
from typing import Protocol

from gfs_proto.limits import SCAN_KEYS_MAX


class DiskError(Exception):
    """The store could not do what was asked."""


class DamageError(DiskError):
    """Stored bytes are not what was written."""


class DiskFullError(DiskError):
    """There was no room, and nothing was written. Writes work again once there is room."""


class Disk(Protocol):
    failed: str
    """Why the store takes no more writes; empty while it does."""

    def get(self, key: bytes) -> bytes | None: ...

    def get_many(self, keys: list[bytes]) -> list[bytes | None]: ...

    def scan(self, start: bytes, end: bytes, limit: int) -> list[tuple[bytes, bytes]]:
        """The first `limit` entries of [start, end), ascending."""

    def last(self, start: bytes, end: bytes) -> tuple[bytes, bytes] | None:
        """The entry with the greatest key in [start, end)."""

    def write(self, batch: Mapping[bytes, bytes | None]) -> None:
        """Apply a batch without syncing it. `None` deletes a key."""

    async def sync(self) -> None:
        """Make every earlier write durable."""

    async def compact(self, start: bytes, end: bytes) -> None:
        """Give the space of deleted entries in [start, end) back to the file system."""

    def space(self) -> tuple[int, int]:
        """The file system's total and free bytes."""

    def checkpoint(self, path: Path | str) -> None:
        """Make a copy that opens as a store of its own, at a path that does not exist yet."""

    def close(self) -> None: ...


def scan_all(disk: Disk, start: bytes, end: bytes) -> Iterator[tuple[bytes, bytes]]:
    """Every entry of [start, end), read a page at a time."""
    while True:
        page = disk.scan(start, end, SCAN_KEYS_MAX)
        yield from page
        if len(page) < SCAN_KEYS_MAX:
            return
        start = page[-1][0] + b"\0"
