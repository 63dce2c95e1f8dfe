"""A block's record: a stamp, then fragments that are laid over zeros in order.

A fragment is one whole piece at an offset in the block. So a small write adds a piece and a fragment, and
neither reads nor rewrites the bytes around it.
"""

import struct
from collections.abc import Sequence

from crc32c import crc32c

from gfs_proto.limits import BLOCK_BYTES, CHUNK_BYTES, FRAGMENTS_MAX
from gfs_server.chunkserver.pieces import Change, Pieces
from gfs_server.storage.bulk import Buffer
from gfs_server.storage.disk import DamageError

STAMP = struct.Struct(">QQ")
ZEROS = memoryview(bytes(BLOCK_BYTES))
_FRAGMENT = struct.Struct(">QIII")

Fragment = tuple[int, int, int, int]
"""The piece (0 for zeros), its start and its end in the block, and its CRC32C."""

Edit = tuple[int, int, Buffer | None]
"""A start and an end in the block, and the new bytes (`None` for zeros)."""

Writes = Sequence[tuple[int, Buffer | int]]
"""Offsets in a chunk, each with its data, or with a count of bytes that become zeros."""


def _checksum(data: Buffer) -> int:
    return crc32c(data, 0, 0)  # keeps the GIL: winning it back takes longer than a block does


def fragments(record: bytes) -> list[Fragment]:
    return list(_FRAGMENT.iter_unpack(record[STAMP.size :]))


def split(writes: Writes, length: int) -> tuple[dict[int, list[Edit]], int]:
    """The edits of each block, and the new length."""
    edits: dict[int, list[Edit]] = {}
    for offset, data in writes:
        view: Buffer | None
        if isinstance(data, int):
            view, stop = None, offset + data
            if offset >= length:
                continue
            if stop >= length:  # what lies past the end is zeros already
                stop = length + -length % BLOCK_BYTES
        else:
            view, stop = data, offset + len(data)
            if stop > length and data:
                length = stop
            if offset % BLOCK_BYTES + len(data) > BLOCK_BYTES:
                view = memoryview(data)
        if offset < 0 or stop > CHUNK_BYTES:
            raise ValueError(f"bytes {offset} to {stop} lie outside a chunk")
        at = offset
        while at < stop:
            block, start = divmod(at, BLOCK_BYTES)
            size = min(BLOCK_BYTES - start, stop - at)
            part = view if view is None or size == len(view) else view[at - offset : at - offset + size]
            edit = start, start + size, part
            if size == BLOCK_BYTES or block not in edits:
                edits[block] = [edit]
            else:
                edits[block].append(edit)
            at += size
    return edits, length


def _joined(edits: list[Edit]) -> list[Edit]:
    """Make one edit of each series that follow each other in the block."""
    series: list[list[Edit]] = []
    for edit in edits:
        if series and series[-1][-1][1] == edit[0] and series[-1][-1][2] and edit[2]:
            series[-1].append(edit)
        else:
            series.append([edit])
    return [
        each[0] if len(each) == 1 else (each[0][0], each[-1][1], b"".join([e[2] or b"" for e in each]))
        for each in series
    ]


def in_blocks(writes: Sequence[tuple[int, Buffer]]) -> Writes:
    """The same change with no write across blocks, and first those that are all there is to their block."""
    whole: list[tuple[int, Buffer]] = []
    rest: list[tuple[int, Buffer]] = []
    for block, edits in split(writes, 0)[0].items():
        parts = [(block * BLOCK_BYTES + start, data or b"") for start, _, data in _joined(edits)]
        (whole if len(parts) == 1 and len(parts[0][1]) == BLOCK_BYTES else rest).extend(parts)
    return whole + rest


def release(change: Change, dead: list[Fragment]) -> None:
    change.released += [(piece, end - start) for piece, start, end, _ in dead]


def rewrite(pieces: Pieces, change: Change, record: bytes, stamp: bytes, edits: list[Edit]) -> bytes | None:
    """A block's record after some edits, or `None` if it is now a hole. A hole's `record` is empty."""
    if len(edits) > 1:
        edits = _joined(edits)
    start, end, data = edits[0]
    if data is None and (not record or end - start == BLOCK_BYTES) and not any(edit[2] for edit in edits):
        release(change, fragments(record))
        return None
    kept = b""
    if record or len(edits) > 1:
        old = fragments(record)
        held_bytes = 0
        for start, end, _ in edits:
            held_bytes += end - start
            if covered := [each for each in old if start <= each[1] and each[2] <= end]:
                release(change, covered)
                old = [each for each in old if each not in covered]
        held_bytes += sum([each[2] - each[1] for each in old])
        if len(old) + len(edits) > FRAGMENTS_MAX or held_bytes > 2 * BLOCK_BYTES:
            edits = [_consolidated(pieces, old, edits)]
            release(change, old)
        elif len(record) == STAMP.size + len(old) * _FRAGMENT.size:
            kept = record[STAMP.size :]
        else:
            kept = b"".join([_FRAGMENT.pack(*each) for each in old])
    for start, end, data in edits:
        if data is None:
            kept += _FRAGMENT.pack(0, start, end, 0)
        else:
            kept += _FRAGMENT.pack(pieces.add(change, data), start, end, _checksum(data))
    return stamp + kept


def _consolidated(pieces: Pieces, old: list[Fragment], edits: list[Edit]) -> Edit:
    layers: list[Edit] = [(f[1], f[2], data) for f, data in zip(old, load(pieces, old), strict=True)]
    layers += edits
    start, end = min(layer[0] for layer in layers), max(layer[1] for layer in layers)
    return start, end, _paint(layers, start, end)


def load(pieces: Pieces, wanted: list[Fragment]) -> list[bytes | None]:
    """Each fragment's verified bytes, or `None` for zeros."""
    found = iter(pieces.fetch([each[0] for each in wanted if each[0]]))
    loaded = []
    for piece, start, end, crc in wanted:
        data = next(found) if piece else None
        if piece and (data is None or len(data) != end - start or _checksum(data) != crc):
            raise DamageError(f"piece {piece:x} is {'missing' if data is None else 'damaged'}")
        loaded.append(data)
    return loaded


def _paint(layers: list[Edit], low: int, high: int) -> memoryview:
    canvas = memoryview(bytearray(high - low))
    for start, end, data in layers:
        first, last = max(start, low), min(end, high)
        source = ZEROS if data is None else memoryview(data)
        canvas[first - low : last - low] = source[first - start : last - start]
    return canvas


def read(pieces: Pieces, spans: list[tuple[bytes, int, int]]) -> list[Buffer]:
    """The bytes of each (record, start, end), fetching only the pieces that may show."""
    wanted: list[Fragment] = []
    counts = []
    for record, low, high in spans:
        mark = len(wanted)
        for each in _FRAGMENT.iter_unpack(record[STAMP.size :]):
            if each[1] < high and low < each[2]:
                if each[1] <= low and high <= each[2]:
                    del wanted[mark:]
                wanted.append(each)
        counts.append(len(wanted) - mark)
    loaded = load(pieces, wanted)
    result: list[Buffer] = []
    at = 0
    for (_, low, high), count in zip(spans, counts, strict=True):
        if count == 0:
            result.append(ZEROS[low:high])
        elif (
            count == 1 and (data := loaded[at]) and (start := wanted[at][1]) <= low and high <= wanted[at][2]
        ):
            result.append(data if len(data) == high - low else memoryview(data)[low - start : high - start])
        else:
            layers: list[Edit] = [(wanted[i][1], wanted[i][2], loaded[i]) for i in range(at, at + count)]
            result.append(_paint(layers, low, high))
        at += count
    return result
