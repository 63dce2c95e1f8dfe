"""Packs messages into frames, and slices them out again.

A frame is a valid `Frame` of rpc.proto, but its `contents` field is written and read by hand: protobuf would
copy it twice in each direction. So sending costs one join, and receiving costs no copy.
"""

from collections import deque
from collections.abc import Sequence
from typing import Final

from google.protobuf.message import DecodeError

from gfs_proto import limits
from gfs_proto.rpc_pb2 import Frame

type Buffer = bytes | bytearray | memoryview

# A message's id, method, error, body and payload.
type Received = tuple[int, int, int, memoryview, memoryview]

_CONTENTS_TAG: Final = 0x0A  # field 1, length-delimited
_LENGTH_BYTES_MAX: Final = 5

FRAME_BYTES_MAX: Final = 1 + _LENGTH_BYTES_MAX + limits.MESSAGE_BYTES_MAX + limits.FRAME_INDEX_BYTES_MAX


class MalformedFrameError(Exception):
    pass


class Outbox:
    """Messages that wait for the link, in order."""

    def __init__(self) -> None:
        self._messages: deque[tuple[int, int, int, bytes, Sequence[Buffer], int]] = deque()
        self.queued_bytes = 0

    def put(self, call_id: int, method: int, error: int, body: bytes, payload: Sequence[Buffer]) -> bool:
        """Queues a message, unless it is too large for a frame."""
        size = len(body) + sum(map(len, payload)) if payload else len(body)
        if size > limits.MESSAGE_BYTES_MAX:
            return False
        size += limits.MESSAGE_OVERHEAD_BYTES
        self._messages.append((call_id, method, error, body, tuple(payload), size))
        self.queued_bytes += size
        return True

    def take(self, farewell: str = "") -> bytes | None:
        """The next frame, or None if there is nothing to say."""
        messages = self._messages
        if not messages and not farewell:
            return None
        index = Frame(farewell=farewell) if farewell else Frame()
        add = index.envelopes.add
        parts: list[Buffer] = [b""]
        taken_bytes = contents_bytes = 0
        for _ in range(min(len(messages), limits.FRAME_MESSAGES_MAX)):
            if taken_bytes and taken_bytes + messages[0][-1] > limits.FRAME_BATCH_BYTES:
                break
            call_id, method, error, body, payload, size = messages.popleft()
            # Measured again, so that a buffer resized since `put` cannot shift its neighbours.
            payload_bytes = sum(map(len, payload)) if payload else 0
            add(id=call_id, method=method, error=error, body_bytes=len(body), payload_bytes=payload_bytes)
            parts.append(body)
            parts += payload
            taken_bytes += size
            contents_bytes += len(body) + payload_bytes
        self.queued_bytes -= taken_bytes
        parts[0] = _contents_header(contents_bytes)
        parts.append(index.SerializeToString())
        return b"".join(parts)

    def clear(self) -> None:
        self._messages.clear()
        self.queued_bytes = 0


def _contents_header(length: int) -> bytearray:
    header = bytearray((_CONTENTS_TAG,))
    while length > 0x7F:
        header.append(length & 0x7F | 0x80)
        length >>= 7
    header.append(length)
    return header


def _contents_span(frame: bytes) -> tuple[int, int]:
    if frame and frame[0] == _CONTENTS_TAG:
        length = 0
        for place, byte in enumerate(frame[1 : 1 + _LENGTH_BYTES_MAX]):
            length |= (byte & 0x7F) << 7 * place
            if byte < 0x80:
                return place + 2, place + 2 + length
    raise MalformedFrameError("it does not start with its contents")


def unpack(frame: bytes) -> tuple[list[Received], str]:
    """A frame's messages, as views of it, and its farewell."""
    start, end = _contents_span(frame)
    if not 0 <= len(frame) - end <= limits.FRAME_INDEX_BYTES_MAX:
        raise MalformedFrameError("it is cut short, or its index is too long")
    try:
        index = Frame.FromString(frame[end:])
    except DecodeError:
        raise MalformedFrameError("its index cannot be parsed") from None
    view = memoryview(frame)
    messages = []
    for envelope in index.envelopes[:]:
        middle = start + envelope.body_bytes
        stop = middle + envelope.payload_bytes
        messages.append((envelope.id, envelope.method, envelope.error, view[start:middle], view[middle:stop]))
        start = stop
    if start != end or len(messages) > limits.FRAME_MESSAGES_MAX:
        raise MalformedFrameError("its index does not match its contents")
    return messages, index.farewell
