"""What commands print: tables for people, JSON for programs, and names that cannot act on a terminal."""

import json
import os
import time
import unicodedata
from collections.abc import Iterable, Sequence

import click

json_option = click.option("--json", "as_json", is_flag=True, help="Print JSON, for programs.")


def show(text: bytes | str) -> str:
    """One printable line. What is not printable, or not UTF-8, appears as its bytes: `\\x0a`."""
    if isinstance(text, bytes):
        text = text.decode(errors="surrogateescape")
    return "".join(character if character.isprintable() else _escape(character) for character in text)


def _escape(character: str) -> str:
    handler = "surrogateescape" if "\udc80" <= character <= "\udcff" else "surrogatepass"
    return "".join(f"\\x{byte:02x}" for byte in character.encode(errors=handler))


def describe_error(error: Exception) -> str:
    if not isinstance(error, OSError):
        return show(str(error))
    where = (
        f"{os.fsdecode(error.filename)}: " if isinstance(error.filename, str | bytes | os.PathLike) else ""
    )
    return show(f"{where}{error.strerror or error}")


def format_time(seconds: float) -> str:
    """In the local zone."""
    return time.strftime("%Y-%m-%d %H:%M:%S", time.localtime(seconds))


def counted(number: int, noun: str) -> str:
    return f"{number:,} {noun}{'' if number == 1 else 's'}"


def print_json(value: object) -> None:
    """Bytes become strings as `os.fsdecode` makes them, so `os.fsencode` gives the same name back."""
    click.echo(json.dumps(value, indent=2, default=os.fsdecode))


def format_table(headings: Sequence[str], rows: Iterable[Sequence[object]]) -> list[str]:
    """A heading that starts with `>` aligns its column to the right. Cells are made safe, and never cut."""
    lines = [[heading.lstrip(">") for heading in headings]]
    lines += [[show(cell if isinstance(cell, bytes) else str(cell)) for cell in row] for row in rows]
    for column, heading in enumerate(headings):
        widest = max(_width(line[column]) for line in lines)
        for line in lines:
            gap = " " * (widest - _width(line[column]))
            line[column] = gap + line[column] if heading.startswith(">") else line[column] + gap
    return ["  ".join(line).rstrip() for line in lines]


def print_table(headings: Sequence[str], rows: Iterable[Sequence[object]]) -> None:
    click.echo("\n".join(format_table(headings, rows)))


def _width(text: str) -> int:
    if text.isascii():
        return len(text)
    return sum(1 + (unicodedata.east_asian_width(c) in "WF") for c in text if not unicodedata.combining(c))
