"""Sizes and ages, as people type them and as they like to read them."""

import re
from collections.abc import Callable, Mapping
from fractions import Fraction
from typing import Final

import click

_NUMBER: Final = r"([0-9]{1,20}(?:\.[0-9]{0,20})?|\.[0-9]{1,20})"
_TERM: Final = re.compile(_NUMBER + r"\s*([a-z]*)\s*")
_VALUE_MAX: Final = 2**63 - 1

_PREFIXES: Final = "KMGTPE"
_SIZE_UNITS: Final = dict.fromkeys(("", "b", "byte", "bytes"), 1) | {
    prefix.lower() + suffix: base**power
    for power, prefix in enumerate(_PREFIXES, 1)
    for suffix, base in (("", 1024), ("i", 1024), ("ib", 1024), ("b", 1000))
}
_AGE_UNITS: Final = {
    name: seconds
    for seconds, names in (
        (1, "s sec secs second seconds"),
        (60, "m min mins minute minutes"),
        (3600, "h hr hrs hour hours"),
        (86400, "d day days"),
        (604800, "w week weeks"),
    )
    for name in names.split()
}


def _total(text: str, units: Mapping[str, int], terms_max: int, mistake: str) -> int:
    rest, total = text.strip().lower(), Fraction(0)
    for _ in range(terms_max):
        term = _TERM.match(rest)
        if term is None or not (term[2] in units or term[0] == "0"):
            break
        total, rest = total + Fraction(term[1]) * units.get(term[2], 0), rest[term.end() :]
        if total > _VALUE_MAX:
            raise ValueError(f"{text!r} is too large")
        if not rest:
            return -(-total // 1)  # upward, since 0 often means "none"
    raise ValueError(f"{text!r} is not {mistake}")


def parse_size(text: str) -> int:
    """Bytes. As in coreutils, `10G` and `10GiB` count in 1024s, and `10GB` in 1000s."""
    return _total(text, _SIZE_UNITS, 1, "a size; write it like 4096, 500M or 1.5GiB")


def parse_age(text: str) -> int:
    """Seconds. Only 0 may go without a unit: a purge of what is older than `3` must not guess."""
    return _total(text, _AGE_UNITS, 5, "an age; write it with a unit, like 90s, 30m, 12h, 3d or 1h30m")


def format_size(size: float) -> str:
    unit = "B"
    for prefix in _PREFIXES:
        if round(size, 1) < 1024:
            break
        size, unit = size / 1024, f"{prefix}iB"
    return f"{size:.0f} B" if unit == "B" else f"{size:.1f} {unit}"


def format_age(seconds: float) -> str:
    """The two largest units, such as `3d 4h`."""
    rest, parts = max(0, int(seconds)), list[str]()
    for unit in "dhms":
        count, rest = divmod(rest, _AGE_UNITS[unit])
        if count or parts:
            parts.append(f"{count}{unit}" if count else "")
    return " ".join(parts[:2]).strip() or "0s"


class _Quantity(click.ParamType[int]):
    def __init__(self, name: str, parse: Callable[[str], int]) -> None:
        self.name = name
        self._parse = parse

    def convert(self, value: str | int, param: click.Parameter | None, ctx: click.Context | None) -> int:
        try:
            return value if isinstance(value, int) else self._parse(value)
        except ValueError as error:
            self.fail(str(error), param, ctx)


SIZE: Final = _Quantity("size", parse_size)
AGE: Final = _Quantity("age", parse_age)
