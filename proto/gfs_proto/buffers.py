"""Cutting a sequence of buffers into lengths, without copying any."""

import bisect
from collections import deque
from collections.abc import Iterable, Sequence
from itertools import accumulate

from gfs_proto.rpc import Buffer


class Cutter:
    def __init__(self, buffers: Iterable[Buffer]) -> None:
        self._left = deque(buffers)

    def take(self, length: int) -> list[Buffer]:
        """The next `length` bytes, or all that is left."""
        taken: list[Buffer] = []
        while length and self._left:
            buffer = self._left.popleft()
            if len(buffer) > length:
                view = memoryview(buffer)
                self._left.appendleft(view[length:])
                buffer = view[:length]
            taken.append(buffer)
            length -= len(buffer)
        return taken


def fitting(lengths: Sequence[int], room: int) -> int:
    """How many of the first lengths fit."""
    return len(lengths) if sum(lengths) <= room else bisect.bisect_right(list(accumulate(lengths)), room)


def place(offsets: Iterable[int], lengths: Iterable[int], data: Iterable[Buffer]) -> list[tuple[int, Buffer]]:
    """Deal the data out to spans. Returns each buffer with its offset."""
    cutter, pieces = Cutter(data), []
    for offset, length in zip(offsets, lengths, strict=True):
        at = offset
        for buffer in cutter.take(length):
            pieces.append((at, buffer))
            at += len(buffer)
    return pieces
