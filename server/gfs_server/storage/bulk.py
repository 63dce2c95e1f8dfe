"""A store for large values, written once in runs, as the chunkserver sees it."""

from collections.abc import Sequence
from contextlib import AbstractAsyncContextManager
from typing import Protocol

Buffer = bytes | bytearray | memoryview

INDEX_BITS = 16
"""A piece's address is `run << INDEX_BITS | index`. The highest index is never used."""


class Bulk(Protocol):
    def draft(self, run: int, pieces: Sequence[Buffer]) -> AbstractAsyncContextManager[None]:
        """Stores nothing and never fails, but puts the pieces on disk while other tasks run. Until the block
        ends, a `store` of that run, if it begins with those very objects, need not write them. One at a time.
        """

    def store(self, run: int, pieces: Sequence[Buffer]) -> None:
        """Store a run durably, under a number above every earlier one."""

    def get_many(self, addresses: list[int]) -> list[bytes | None]:
        """What is stored, unverified: the caller holds the checksums."""

    def last_run(self) -> int:
        """The highest run that holds anything, or 0."""

    async def drop(self, runs: Sequence[tuple[int, list[int] | None]]) -> None:
        """Remove pieces (`None`: all) of consecutive runs, and give their space back. May be repeated."""

    def close(self) -> None: ...
