"""Ranges of a file and the bytes that go in them."""

import bisect
import itertools
from collections.abc import Sequence

from gfs_proto.buffers import Cutter, place
from gfs_proto.rpc import Buffer

_PAST_ALL = 1 << 64


class Spans:
    """Writes in the order made. `data` holds the bytes of all of them, or nothing if they are punches."""

    __slots__ = ("data", "end", "lengths", "offsets", "size", "start")

    def __init__(self) -> None:
        self.offsets: list[int] = []
        self.lengths: list[int] = []
        self.data: list[Buffer] = []
        self.size = 0
        self.start = _PAST_ALL
        self.end = 0

    def add(self, offset: int, length: int) -> None:
        if self.offsets and self.offsets[-1] + self.lengths[-1] == offset:
            self.lengths[-1] += length
        else:
            self.offsets.append(offset)
            self.lengths.append(length)
            self.start = min(self.start, offset)
        self.size += length
        self.end = max(self.end, offset + length)

    def within(self, start: int, limit: int) -> list[tuple[int, Buffer]]:
        """The bytes that lie in [start, limit), each with its offset."""
        if not any(
            at < limit and start < at + length for at, length in zip(self.offsets, self.lengths, strict=True)
        ):
            return []
        return self.split(start, limit)[0].pieces()

    def pieces(self) -> list[tuple[int, Buffer]]:
        return place(self.offsets, self.lengths, self.data)

    def split(self, start: int, limit: int) -> tuple[Spans, Spans]:
        """What lies in [start, limit), and the rest."""
        if start <= self.start and self.end <= limit:
            return self, Spans()
        (inside,), outside = self.divide([(start, limit)])
        return inside, outside

    def divide(self, ranges: Sequence[tuple[int, int]]) -> tuple[list[Spans], Spans]:
        """What lies in each range, and the rest. The ranges ascend, and do not overlap."""
        parts, rest, cutter = [Spans() for _ in ranges], Spans(), Cutter(self.data)
        edges = [*itertools.chain.from_iterable(ranges), _PAST_ALL]
        for at, length in zip(self.offsets, self.lengths, strict=True):
            end = at + length
            while at < end:
                index = bisect.bisect_right(edges, at)
                part, to = parts[index // 2] if index % 2 else rest, min(end, edges[index])
                part.add(at, to - at)
                part.data += cutter.take(to - at)
                at = to
        return parts, rest

    def extend(self, other: Spans) -> None:
        for offset, length in zip(other.offsets, other.lengths, strict=True):
            self.add(offset, length)
        self.data += other.data
