"""Sizes, ages and names, as typed and as shown."""

import contextlib
import json
import os

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from gfsfuse.cli.output import format_table, print_json, show
from gfsfuse.cli.units import format_age, format_size, parse_age, parse_size

fuzz = settings(max_examples=150, derandomize=True, database=None, deadline=None)


def test_sizes_as_typed():
    for text in "10G", "10g", "10GiB", " 10 gib\r\n", "10Gi", "10240M", "10.0G", "10737418240":
        assert parse_size(text) == 10 << 30
    assert [parse_size(text) for text in ("10GB", "1.5k", ".5K", "0", "0.1")] == [10**10, 1536, 512, 0, 1]


def test_ages_as_typed():
    for text in "90m", "1.5h", "1H30M", " 1 hour 30 minutes\r\n", "5400s":
        assert parse_age(text) == 5400
    assert [parse_age(text) for text in ("0", "0s", "3d", "1w")] == [0, 0, 259200, 604800]


@pytest.mark.parametrize(
    "text", ["", "-1", "1,5G", "1,000", "1e3", "G", "10X", "1G1M", "8E", "nan", "\u0663"]
)
def test_what_is_not_a_size(text):
    with pytest.raises(ValueError, match=r"not a size|too large"):
        parse_size(text)


@pytest.mark.parametrize("text", ["", "3", "1h30", "-1d", "1 month", "d", "9" * 19 + "w"])
def test_what_is_not_an_age(text):
    with pytest.raises(ValueError, match=r"not an age|too large"):
        parse_age(text)


@fuzz
@given(st.text() | st.text("0123456789. kKmMgiBdhs-,"))
def test_any_text_is_a_number_in_range_or_refused(text):
    for parse in parse_size, parse_age:
        with contextlib.suppress(ValueError):
            assert 0 <= parse(text) < 2**63


@fuzz
@given(st.integers(0, 2**62))
def test_what_is_shown_can_be_typed(number):
    assert parse_size(format_size(number)) == pytest.approx(number, rel=0.05)
    assert parse_age(format_age(number)) == pytest.approx(number, rel=0.05)


@fuzz
@given(st.binary() | st.text(st.characters()))
def test_any_name_is_shown_as_one_printable_line(name):
    assert show(name).isprintable()


def test_names_in_tables_and_json(capsys):
    assert format_table(["NAME", ">SIZE"], [(b"a\n\x1b\xff", 1), ("日本", 12345)]) == [
        "NAME            SIZE",
        r"a\x0a\x1b\xff      1",
        "日本           12345",
    ]
    print_json({"path": b"/\xff\n"})
    assert os.fsencode(json.loads(capsys.readouterr().out)["path"]) == b"/\xff\n"
