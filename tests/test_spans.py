"""Dividing a batch of writes loses nothing, and keeps the order of those that overlap."""

from hypothesis import given, settings
from hypothesis import strategies as st

from gfsfuse.client.spans import Spans

SIZE = 60


def paint(canvas, spans):
    for at, buffer in spans.pieces():
        canvas[at : at + len(buffer)] = buffer
    return canvas


@settings(derandomize=True, deadline=None, database=None)
@given(
    st.lists(st.tuples(st.integers(0, 40), st.binary(min_size=1, max_size=20))),
    st.lists(st.tuples(st.integers(0, 5), st.integers(1, 15)), max_size=4),
)
def test_each_part_holds_its_own_range_and_together_they_are_the_whole(writes, gaps_and_lengths):
    spans, ranges, end = Spans(), [], 0
    for offset, data in writes:
        spans.add(offset, len(data))
        spans.data.append(data)
    for gap, length in gaps_and_lengths:
        ranges.append((end + gap, end := end + gap + length))
    parts, rest = spans.divide(ranges)
    for part, (start, limit) in zip(parts, ranges, strict=True):
        assert not part.offsets or start <= part.start < part.end <= limit
        assert not rest.within(start, limit)
    for part in reversed(parts):
        rest.extend(part)
    assert rest.size == spans.size
    assert paint([None] * SIZE, rest) == paint([None] * SIZE, spans)
