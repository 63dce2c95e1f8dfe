"""`gfs fsck`: walks the namespace, and has the master audit it a slice at a time."""

import errno
import os
import sys
from collections.abc import Sequence
from dataclasses import asdict, dataclass, field

import click

from gfsfuse.cli.leader import Leader, with_leader
from gfsfuse.cli.locations import Access, access_options, locate, session
from gfsfuse.cli.options import masters_option
from gfsfuse.cli.output import counted, json_option, print_json, show
from gfsfuse.cli.units import format_size

_AUDIT_SECONDS = 3600.0  # the tables take one call; a master that is gone is noticed by its connection
_TRASH = 0


@dataclass
class _Problem:
    path: bytes | None  # None for the master's tables
    in_trash: bool
    text: str


@dataclass
class _Report:
    directories: int = 0
    files: int = 0
    chunks: int = 0
    bytes: int = 0
    problems: list[_Problem] = field(default_factory=list)


async def _walk(leader: Leader, report: _Report, start: int, start_path: bytes) -> None:
    from gfs_proto import methods
    from gfs_proto.admin_pb2 import Audit

    waiting = [(start_path, Audit(ino=start))]
    while waiting:
        path, request = waiting.pop()
        try:
            found = await leader.call(methods.AUDIT, request, _AUDIT_SECONDS)
        except OSError as error:
            if error.errno in (errno.ENOENT, errno.ESTALE) and request.ino != start:  # removed meanwhile
                continue
            raise
        report.directories += len(found.directories)
        report.files += found.files
        report.chunks += found.chunks
        report.bytes += found.bytes
        for problem in sorted(found.problems, key=lambda problem: problem.name):
            report.problems.append(_Problem(_join(path, problem.name), start == _TRASH, problem.text))
        if found.more:
            waiting.append((path, Audit(ino=request.ino, after=found.after, offset=found.offset)))
        for name, ino in zip(found.directory_names, found.directories, strict=True):
            waiting.append((_join(path, name), Audit(ino=ino)))


def _join(path: bytes, name: bytes) -> bytes:
    return path.rstrip(b"/") + b"/" + name.lstrip(b"/") if name else path


async def _audit_all(leader: Leader, report: _Report) -> None:
    from gfs_proto import methods
    from gfs_proto.admin_pb2 import AuditTables
    from gfs_proto.attrs import ROOT

    await _walk(leader, report, ROOT, b"/")
    await _walk(leader, report, _TRASH, b"/")
    tables = await leader.call(methods.AUDIT_TABLES, AuditTables(), _AUDIT_SECONDS)
    report.problems += [_Problem(None, False, problem.text) for problem in tables.problems]


@click.command()
@click.argument("path", required=False, type=click.Path(readable=False))
@masters_option
@json_option
@access_options
def fsck(path: str | None, masters: Sequence[str], as_json: bool, access: Access) -> None:
    """Audit the metadata, and every replica against its checksums.

    With a PATH, only that file or tree is checked, and not the trash or the master's totals. It runs while
    the cluster is in use, and needs an administrator's credentials. The master replaces the damaged replicas
    that it finds. The exit code is 0 only if all is sound and fully replicated.
    """
    report = _Report()
    if path is None:
        with_leader(masters, access, lambda leader: _audit_all(leader, report))
    else:
        location = locate(path)
        with session(location, access) as fs:
            ino, shown = fs.stat(location.path).st_ino, os.fsencode(location.spell(location.path))
        with_leader(location.masters, access, lambda leader: _walk(leader, report, ino, shown))
    if as_json:
        print_json({"sound": not report.problems, **asdict(report)})
    else:
        for problem in report.problems:
            where = "the master's tables" if problem.path is None else show(problem.path)
            click.echo(f"{where}{' (in the trash)' * problem.in_trash}: {show(problem.text)}")
        outcome = counted(len(report.problems), "problem") if report.problems else "all is sound"
        click.echo(
            f"Checked {counted(report.files, 'file')} and {counted(report.chunks, 'chunk')} "
            f"({format_size(report.bytes)}): {outcome}."
        )
    sys.exit(bool(report.problems))
