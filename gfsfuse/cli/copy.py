"""`gfs cp`: copying in or out with no mount."""

import contextlib
import sys
import time
from collections.abc import Iterator
from typing import TYPE_CHECKING

import click

from gfs_proto import limits
from gfs_proto.errors import SetupError
from gfsfuse.cli.locations import Access, Location, access_options, connected, find
from gfsfuse.cli.output import counted, describe_error
from gfsfuse.cli.units import format_size

if TYPE_CHECKING:
    from gfsfuse.library.copying import Copy


@contextlib.contextmanager
def _progress_bar(copy: Copy) -> Iterator[None]:
    from rich import progress
    from rich.console import Console
    from rich.live import Live

    columns = progress.BarColumn(), progress.DownloadColumn(binary_units=True), progress.TimeRemainingColumn()
    bar = progress.Progress(*columns, "{task.description}")
    task = bar.add_task("")

    def render() -> progress.Progress:
        files = counted(copy.files_done, "file")
        bar.update(task, total=copy.bytes_found or None, completed=copy.bytes_done, description=files)
        return bar

    with Live(console=Console(stderr=True), transient=True, get_renderable=render):
        yield


def _end(text: str) -> Location | None:
    location = find(text)
    if location and location.mount and text.rpartition("/")[2] in (".", ".."):  # as with cp: its contents
        return Location(location.masters, location.path.rstrip("/") + "/.", location.subdir, location.mount)
    return location


@click.command()
@click.argument("source")
@click.argument("dest")
@click.option(
    "-r", "-R", "--recursive", is_flag=True, expose_value=False, help="Always so; accepted from habit."
)
@click.option(
    "-j",
    "--jobs",
    type=click.IntRange(1, limits.COPY_JOBS_MAX),
    default=limits.COPY_JOBS,
    show_default=True,
    help="Files to copy at once.",
)
@click.option("-q", "--quiet", is_flag=True, help="Show neither progress nor a summary.")
@access_options
def cp(source: str, dest: str, jobs: int, quiet: bool, access: Access) -> None:
    """Copy a file or tree into or out of a cluster, without FUSE.

    If DEST is a directory, the copy goes into it. Symlinks, holes, modification times and permissions (less
    the umask) are kept. A file that exists is replaced only once its new version is whole and on disk.
    """
    origin, destination = _end(source), _end(dest)
    if not (origin or destination):
        raise SetupError("neither path is on a gfs mount or a gfs:// URL; use cp")
    if destination:
        destination.writable()
    shared = origin and destination and set(origin.masters) & set(destination.masters)
    if shared and origin and destination and origin.subdir != destination.subdir:
        origin, destination = origin.from_top(), destination.from_top()
    from gfs_proto.tuning import tune_process
    from gfsfuse.library.copying import Copy, LocalDisk, Side

    tune_process()
    with contextlib.ExitStack() as stack:
        reading = writing = Side(LocalDisk())
        if origin:
            reading = Side(stack.enter_context(connected(origin, access)), origin.spell)
        if destination:
            fs = reading.fs if shared else stack.enter_context(connected(destination, access))
            same = origin and fs.cluster == reading.fs.cluster and origin.subdir == destination.subdir
            writing = Side(reading.fs if same else fs, destination.spell)
        copy, started = Copy(reading, writing, jobs), time.monotonic()
        if sys.stderr.isatty() and not quiet:
            stack.enter_context(_progress_bar(copy))
        copy.run(origin.path if origin else source, destination.path if destination else dest)
        seconds = time.monotonic() - started
    for line in dict.fromkeys(map(describe_error, copy.errors)):
        click.echo(f"Error: {line}", err=True)
    if copy.errors:
        sys.exit(1)
    if not quiet:
        size = format_size(copy.bytes_done)
        click.echo(f"Copied {counted(copy.files_done, 'file')}, {size}, in {seconds:.1f} s.")
