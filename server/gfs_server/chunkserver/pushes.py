"""Data that has arrived ahead of its mutation (§3.2). It is bounded, and what nobody uses is dropped."""

from collections.abc import Iterable

import trio

from gfs_proto import limits
from gfs_proto.errors import Fault, PeerError
from gfs_proto.rpc import Buffer

_OVERHEAD_BYTES = 64 * limits.KIB  # what a small push counts for, since it keeps its frame alive


class Pushes:
    def __init__(self) -> None:
        self._data: dict[tuple[int, int], tuple[Buffer, float]] = {}  # (handle, id) -> data and its arrival
        self._bytes = 0

    def add(self, handle: int, number: int, data: Buffer) -> None:
        self._drop((handle, number))
        if self._bytes + len(data) > limits.PUSH_BUFFER_BYTES:
            raise PeerError(Fault.BUSY, "the push buffer is full")
        self._data[handle, number] = data, trio.current_time()
        self._bytes += max(len(data), _OVERHEAD_BYTES)

    def take(self, handle: int, numbers: Iterable[int]) -> list[Buffer]:
        taken = [self._drop((handle, number)) for number in numbers]
        found = [data for data in taken if data is not None]
        if len(found) < len(taken):
            raise PeerError(Fault.BUSY, "pushed data is missing; push it again")
        return found

    def discard(self, handle: int) -> None:
        for key in [key for key in self._data if key[0] == handle]:
            self._drop(key)

    def expire(self) -> None:
        """A full buffer may hold only parts of mutations, none of which can finish, so then it ages fast."""
        crowded = self._bytes + limits.MUTATION_BYTES > limits.PUSH_BUFFER_BYTES
        oldest = trio.current_time() - limits.PUSH_SECONDS / (6 if crowded else 1)
        for key in [key for key, (_, arrived) in self._data.items() if arrived < oldest]:
            self._drop(key)

    def _drop(self, key: tuple[int, int]) -> Buffer | None:
        if (entry := self._data.pop(key, None)) is None:
            return None
        self._bytes -= max(len(entry[0]), _OVERHEAD_BYTES)
        return entry[0]
