"""What a group of masters needs of etcd.

- Every call takes effect at one moment, in one order for all masters.
- A call waits for as long as the store cannot be reached. One that is cancelled may still take effect later.
"""

from collections.abc import Mapping, Sequence
from typing import Protocol

from gfs_server.master.journal import Row

Span = tuple[bytes, bytes]  # [start, end)


class Store(Protocol):
    async def read(self, span: Span, limit: int) -> list[Row]:
        """The first `limit` rows, ascending."""

    async def put(self, key: bytes, value: bytes | None) -> None:
        """`None` deletes the key."""

    async def swap(
        self,
        key: bytes,
        old: bytes | None,
        new: bytes | None,
        puts: Mapping[bytes, bytes],
        deletes: Sequence[Span],
    ) -> bool:
        """If `key` holds `old`, make it `new` and do the rest, as one change. `None` stands for no key.

        Returns whether the key now holds `new`, so a repeat does nothing and gives the same answer.
        """

    async def compact(self) -> None:
        """Free the space of replaced and deleted values."""
