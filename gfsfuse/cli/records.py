"""`gfs append` and `gfs records`: record append, and reading framed records back."""

import base64
import errno
import io
import json
import sys
from collections.abc import Iterator
from functools import partial
from typing import TYPE_CHECKING

import click

from gfs_proto import limits
from gfs_proto.errors import SetupError
from gfsfuse.cli.locations import Access, access_options, locate, session
from gfsfuse.cli.output import counted, show

if TYPE_CHECKING:
    from gfsfuse.library.framing import Gap, Record

_LIMIT = f"{limits.RECORD_BYTES_MAX >> 20} MiB"


def _whole(source: io.BufferedReader) -> bytes:
    record = source.read(limits.RECORD_BYTES_MAX + 1)
    if len(record) > limits.RECORD_BYTES_MAX:
        raise OSError(errno.EMSGSIZE, f"a record is at most {_LIMIT}; split it, or use --lines or `gfs cp`")
    if not record:
        raise SetupError("the input is empty, and a record cannot be; nothing was appended")
    return record


def _lines(source: io.BufferedReader) -> Iterator[list[bytes]]:
    """The whole lines that have arrived, without waiting for more."""
    rest, count = bytearray(), 0
    while data := source.read1(limits.MESSAGE_BYTES):
        if len(rest) + (data.find(b"\n") + 1 or len(data) + 1) > limits.RECORD_BYTES_MAX:
            reason = f"line {count + 1} is over {_LIMIT}, a record's limit; only those before it went in"
            raise OSError(errno.EMSGSIZE, reason)
        whole = data.rfind(b"\n") + 1
        if whole:
            lines = io.BytesIO(rest + data[:whole]).readlines()
            count += len(lines)
            rest.clear()
            yield lines
        rest += data[whole:]
    if rest:
        yield [bytes(rest) + b"\n"]  # or the next writer's line would continue it


@click.command()
@click.argument("path")
@click.argument("file", type=click.File("rb"), default="-")
@click.option("--lines", is_flag=True, help="Append each line, with its newline, as a record of its own.")
@click.option("--framed", is_flag=True, help="Add a length, a checksum and an id, for `gfs records`.")
@access_options
def append(path: str, file: io.BufferedReader, lines: bool, framed: bool, access: Access) -> None:
    """Append FILE or standard input to PATH as one record.

    The record lands whole and once, whoever else is appending. Its offset is printed when it is on disk. A
    record is at most 16 MiB. PATH is made if it is absent.
    """
    location = locate(path).writable()
    batches = _lines(file) if lines else [[_whole(file)]]
    from gfsfuse.library.records import RecordWriter

    with session(location, access) as fs:
        write = (
            RecordWriter(fs, location.path).append_many if framed else partial(fs.append_many, location.path)
        )
        batch: list[bytes] = []
        for batch in batches:
            click.echo("\n".join(map(str, write(batch))))
        if not batch:  # no lines still make the file, as with >>
            write(batch)


def _as_json(record: Record) -> bytes:
    fields = {"offset": record.offset, "cursor": record.cursor, "id": record.id.hex()}
    try:
        fields["text"] = record.data.decode()
    except UnicodeDecodeError:
        fields["base64"] = base64.b64encode(record.data).decode()
    return json.dumps(fields).encode()


@click.command()
@click.argument("path")
@click.option("-f", "--follow", is_flag=True, help="At the end of the file, wait for more.")
@click.option(
    "--from",
    "cursor",
    type=click.IntRange(0, limits.FILE_BYTES_MAX),
    default=0,
    metavar="CURSOR",
    help="Start at a cursor from --json, or at an offset from `gfs append`.",
)
@click.option("--json", "as_json", is_flag=True, help="Print one JSON object a line, each with its cursor.")
@access_options
def records(path: str, follow: bool, cursor: int, as_json: bool, access: Access) -> None:
    """Print the framed records in PATH, each ending in a newline.

    Repeated ids are dropped. Damaged or foreign bytes are skipped, and reported on standard error.
    """
    from gfsfuse.library.records import RecordReader

    def report(gap: Gap) -> None:
        what = f"{counted(gap.length, 'byte')} at offset {gap.offset}"
        click.echo(f"{show(path)}: skipped {what}: damaged, or appended without --framed", err=True)

    location, out = locate(path), sys.stdout.buffer
    with session(location, access) as fs:
        reader = RecordReader(fs, location.path, cursor, follow=follow, on_gap=report)
        for record in reader:
            line = _as_json(record) if as_json else record.data
            out.write(line if line.endswith(b"\n") else line + b"\n")
            if not reader.pending:
                out.flush()
        out.flush()
