"""Self-validating, self-identifying records (§2.7.2). docs/record-append.md describes the format.

- A frame's marker never occurs inside a frame, so reading may start anywhere, damage costs only the
  frames that it touches, and no byte is checksummed twice, however the input was made.
- What the decoder yields does not depend on how its input was cut into pieces.
"""

import struct
from collections import deque
from collections.abc import Iterator
from typing import NamedTuple

from crc32c import crc32c

from gfs_proto import limits

ID_BYTES = 16
_PREFIX = b"\xf7GFR"  # 0xf7 occurs in no UTF-8 text, and no two of these can overlap
_ESCAPED = _PREFIX + b"\x00"
MARKER = _PREFIX + b"\x01"
_WORD = struct.Struct("<I")
_HEAD_BYTES = len(MARKER) + _WORD.size
_BODY_BYTES_MIN = _WORD.size + ID_BYTES
_BODY_BYTES_MAX = limits.RECORD_BYTES_MAX - _HEAD_BYTES  # a length's last byte is so 0, and ends no prefix


class Record(NamedTuple):
    data: bytes
    id: bytes
    offset: int
    cursor: int  # where its frame ends: a reader that starts there goes on with the next record


class Gap(NamedTuple):
    """Bytes that belong to no sound frame."""

    offset: int
    length: int


def encode(data: bytes, record_id: bytes) -> bytes:
    checked = record_id + data
    body = (_WORD.pack(crc32c(checked)) + checked).replace(_PREFIX, _ESCAPED)
    return b"".join((MARKER, _WORD.pack(len(body)), body))


class Decoder:
    def __init__(self, offset: int = 0) -> None:
        self.end = offset
        """Of what has been fed."""
        self.settled = offset
        """All before this has been yielded."""
        self._buffer = bytearray()
        self._clear = 0  # no second marker starts before here, so a long frame is searched only once

    def feed(self, data: bytes) -> Iterator[Record | Gap]:
        """A gap is yielded once a sound frame follows it. Exhaust the result before the next call."""
        buffer, at = self._buffer, 0
        buffer += data
        self.end += len(data)
        base = self.end - len(buffer)
        while (start := buffer.find(MARKER, at)) >= 0 and start + _HEAD_BYTES <= len(buffer):
            at, (length,) = start + 1, _WORD.unpack_from(buffer, start + len(MARKER))
            stop = start + _HEAD_BYTES + length
            if not _BODY_BYTES_MIN <= length <= _BODY_BYTES_MAX:
                continue
            if buffer.find(MARKER, max(at, self._clear - base), stop) >= 0:
                continue
            if stop > len(buffer):
                self._clear = self.end - len(MARKER)
                break
            body = bytes(buffer[start + _HEAD_BYTES : stop]).replace(_ESCAPED, _PREFIX)
            if len(body) >= _BODY_BYTES_MIN and crc32c(body[_WORD.size :]) == _WORD.unpack_from(body)[0]:
                if base + start > self.settled:
                    yield Gap(self.settled, base + start - self.settled)
                at, self.settled = stop, base + stop
                yield Record(
                    body[_BODY_BYTES_MIN:], body[_WORD.size : _BODY_BYTES_MIN], base + start, base + stop
                )
        del buffer[: start if start >= 0 else max(at, len(buffer) - len(MARKER))]


class Repeats:
    """The ids of the latest frames. It depends only on the last stretch of the file, so it can be rebuilt."""

    def __init__(self) -> None:
        self._latest: dict[bytes, int] = {}  # id -> its last offset
        self._frames: deque[tuple[int, bytes]] = deque()

    def admit(self, record: Record) -> bool:
        """False if its id is in the window."""
        latest, frames, oldest = self._latest, self._frames, record.offset - limits.REPEAT_WINDOW_BYTES
        while frames and (len(frames) > limits.REPEAT_WINDOW_RECORDS or frames[0][0] < oldest):
            offset, record_id = frames.popleft()
            if latest[record_id] == offset:
                del latest[record_id]
        new = record.id not in latest
        latest[record.id] = record.offset
        frames.append((record.offset, record.id))
        return new
