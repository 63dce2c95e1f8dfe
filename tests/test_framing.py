"""The framed record format, against damage, garbage and any way of cutting the input."""

import struct

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from gfs_proto import limits
from gfsfuse.library import framing
from gfsfuse.library.framing import MARKER, Decoder, Gap, Record, Repeats, encode

ID = bytes(range(16))
quick = settings(max_examples=200, deadline=None, derandomize=True, database=None)
awkward = st.lists(
    st.binary(max_size=12)
    | st.sampled_from([MARKER, MARKER[:4], MARKER[:4] + b"\0", MARKER[:2], encode(b"in", ID)]),
    max_size=5,
).map(b"".join)
ids = awkward.map(lambda data: data[:16].ljust(16))


def decode(data, step=None):
    decoder, step = Decoder(), step or len(data) or 1
    return [item for at in range(0, len(data), step) for item in decoder.feed(data[at : at + step])]


def test_the_format_is_the_documented_one():
    assert encode(b"hi", ID).hex() == "f747465201" + "16000000" + "1aece8ad" + ID.hex() + "6869"


@quick
@given(st.lists(st.tuples(awkward, ids), max_size=6), st.integers(1, 40))
def test_any_records_come_back_however_the_file_is_read(records, step):
    data = b"".join(encode(*record) for record in records)
    assert data.count(MARKER) == len(records)
    assert [(record.data, record.id) for record in decode(data, step)] == records


@quick
@given(
    st.lists(st.tuples(awkward, st.sampled_from(["sound", "flip", "cut", "foreign"]), st.integers(0))),
    st.integers(1, 60),
)
def test_damage_costs_only_the_frames_that_it_touches(parts, step):
    data, sound = bytearray(), []
    for payload, fate, where in [*parts, (b"last", "sound", 0)]:
        frame = bytearray(encode(payload + b"$", ID))
        if fate == "sound":
            sound.append((len(data), payload + b"$"))
        elif fate == "flip":
            frame[where % len(frame)] ^= 1 << where % 7
        elif fate == "cut":
            frame = frame[: where % len(frame)] + b"~"
        else:
            frame = payload.replace(b"in", b"on")
        data += frame
    items = decode(bytes(data), step)
    assert items == decode(bytes(data))
    assert [(item.offset, item.data) for item in items if isinstance(item, Record)] == sound
    ends = [item.offset + item.length if isinstance(item, Gap) else item.cursor for item in items]
    assert [item.offset for item in items] + [len(data)] == [0, *ends]


@pytest.mark.parametrize("length", [20, 5000, limits.RECORD_BYTES_MAX - 9, 2**32 - 1])
def test_garbage_is_checksummed_once_at_most_and_never_piles_up(length, monkeypatch):
    summed = []
    monkeypatch.setattr(framing, "crc32c", lambda data: summed.append(len(data)) or 1)
    garbage, decoder = (MARKER + struct.pack("<I", length) + bytes(23)) * 4096, Decoder()
    for _ in range(4):
        assert not list(decoder.feed(garbage))
        assert len(decoder._buffer) <= 32
    assert sum(summed) <= 4 * len(garbage)


def test_repeats_are_dropped_within_the_window_only(monkeypatch):
    monkeypatch.setattr(limits, "REPEAT_WINDOW_RECORDS", 2)
    repeats = Repeats()
    admitted = [repeats.admit(Record(b"", bytes([key]), at, at + 1)) for at, key in enumerate(b"abacda")]
    assert admitted == [True, True, False, True, True, True]
    assert not repeats.admit(Record(b"", b"a", 5 + limits.REPEAT_WINDOW_BYTES, 0))
    assert repeats.admit(Record(b"", b"a", 6 + 2 * limits.REPEAT_WINDOW_BYTES, 0))
