"""`gfs trash`: listing, restoring and purging what was removed."""

import dataclasses
import stat
from collections.abc import Sequence

import click

from gfsfuse.cli.locations import Access, Location, access_options, locate, session
from gfsfuse.cli.options import ID, masters_option
from gfsfuse.cli.output import counted, format_time, json_option, print_json, print_table, show
from gfsfuse.cli.units import AGE, format_age, format_size


def _scope(path: str | None, masters: Sequence[str]) -> Location:
    return Location(tuple(masters), "/") if path is None else locate(path, follow=False)


@click.group()
def trash() -> None:
    """List, restore and purge removed files.

    What is removed or renamed over is kept for three days, unless space runs short. You see the entries that
    you owned or removed; root sees all.
    """


@trash.command("list")
@click.argument("path", required=False)
@json_option
@masters_option
@access_options
def list_entries(path: str | None, as_json: bool, masters: Sequence[str], access: Access) -> None:
    """List what was removed at or below PATH, oldest first."""
    location = _scope(path, masters)
    with session(location, access) as fs:
        entries = fs.trash(location.path)
    if as_json:
        print_json(
            [dataclasses.asdict(e) | {"id": f"{e.id:x}", "path": location.spell(e.path)} for e in entries]
        )
        return
    print_table(
        ["ID", "REMOVED", ">SIZE", "PATH"],
        (
            [
                f"{entry.id:x}",
                format_time(entry.deleted_ns / 1e9),
                "dir" if stat.S_ISDIR(entry.mode) else format_size(entry.size),
                location.spell(entry.path),
            ]
            for entry in entries
        ),
    )


@trash.command()
@click.argument("path")
@click.option(
    "--id", "entry_id", type=ID, help="Restore just this entry of `gfs trash list`: an older version."
)
@access_options
def restore(path: str, entry_id: int | None, access: Access) -> None:
    """Bring back a removed file or tree, with its owners, modes and times.

    Each path gets its latest version. Nothing is overwritten: an entry whose path is taken stays put.
    """
    location = locate(path, follow=False).writable()
    with session(location, access) as fs:
        outcome = fs.restore(location.path, id=entry_id)
    for taken in outcome.occupied:
        click.echo(f"{show(location.spell(taken))}: left in the trash, since its path is taken", err=True)
    click.echo(f"Restored {counted(outcome.restored, 'item')}.")


@trash.command()
@click.argument("path", required=False)
@click.option(
    "--older-than", "age", type=AGE, default=0, help="Only what was removed longer ago, such as 12h."
)
@masters_option
@access_options
def purge(path: str | None, age: int, masters: Sequence[str], access: Access) -> None:
    """Empty the trash at or below PATH. This cannot be undone."""
    location = _scope(path, masters).writable()
    with session(location, access) as fs:
        click.echo(f"Purged {counted(fs.purge(location.path, older_than_seconds=age), 'item')}.")


@trash.command()
@click.argument("path")
@click.argument("age", type=AGE, required=False)
@json_option
@access_options
def keep(path: str, age: int | None, as_json: bool, access: Access) -> None:
    """Show or set how long removals below a directory are kept.

    AGE is like 12h or 30d; 0 turns the trash off there. It applies to what is removed from now on.
    """
    location = locate(path)
    with session(location, access) as fs:
        if age is not None:
            fs.set_trash_keep(location.writable().path, age)
        seconds = fs.usage(location.path).keep_seconds
    if as_json:
        print_json({"path": path, "keep_seconds": seconds})
    else:
        click.echo(format_age(seconds))
