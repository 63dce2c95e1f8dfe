"""`gfs snapshot`: making, listing and deleting copy-on-write copies."""

import dataclasses
from collections.abc import Sequence

import click

from gfs_proto.errors import SetupError
from gfsfuse.cli.locations import Access, Location, access_options, connected, locate, session
from gfsfuse.cli.options import masters_option
from gfsfuse.cli.output import format_time, json_option, print_json, print_table


@click.command()
@click.argument("paths", nargs=-1, metavar="SOURCE DEST")
@click.option("--read-only", is_flag=True, help="Let nobody change the copy, not even root.")
@click.option("--list", "listing", is_flag=True, help="List the snapshots in or of one PATH, or all.")
@click.option("--delete", is_flag=True, help="Delete the snapshot at one PATH, for good.")
@json_option
@masters_option
@access_options
def snapshot(
    paths: Sequence[str],
    read_only: bool,
    listing: bool,
    delete: bool,
    as_json: bool,
    masters: Sequence[str],
    access: Access,
) -> None:
    """Copy a file or tree at one point in time, sharing its data.

    DEST must not exist, nor lie inside SOURCE. Changes inside SOURCE wait while it is copied.

    \b
      gfs snapshot SOURCE DEST [--read-only]
      gfs snapshot --list [PATH]
      gfs snapshot --delete PATH
    """
    if read_only + listing + delete > 1:
        raise click.UsageError("give only one of --read-only, --list and --delete")
    if listing and len(paths) <= 1:
        _list(locate(paths[0]) if paths else Location(tuple(masters), "/"), as_json, access)
    elif delete and len(paths) == 1:
        location = locate(paths[0], follow=False).writable()
        with session(location, access) as fs:
            fs.delete_snapshot(location.path)
    elif len(paths) == 2 and not (listing or delete):
        _make(locate(paths[0]), locate(paths[1], follow=False).writable(), read_only, access)
    else:
        raise click.UsageError("give SOURCE DEST, or --list [PATH], or --delete PATH")


def _make(source: Location, destination: Location, read_only: bool, access: Access) -> None:
    if source.subdir != destination.subdir:
        source, destination = source.from_top(), destination.from_top()
    with session(destination, access) as fs:
        if not set(source.masters) & set(destination.masters):
            with connected(source, access) as other:
                if other.cluster != fs.cluster:
                    raise SetupError("a snapshot cannot leave its cluster; use `gfs cp`")
        fs.snapshot(source.path, destination.path, read_only=read_only)


def _list(location: Location, as_json: bool, access: Access) -> None:
    with session(location, access) as fs:
        found = [
            dataclasses.replace(s, path=location.spell(s.path), source=s.source and location.spell(s.source))
            for s in fs.snapshots(location.path)
        ]
    if as_json:
        print_json([dataclasses.asdict(each) for each in found])
        return
    print_table(
        ["MADE", "KIND", "PATH", "SOURCE"],
        (
            [
                format_time(s.made_ns / 1e9),
                "read-only" if s.read_only else "writable",
                s.path,
                s.source or "-",
            ]
            for s in found
        ),
    )
