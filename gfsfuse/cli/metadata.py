"""`gfs metadata`: backing up the master's metadata, restoring it, and leaving a group of masters."""

from collections.abc import Callable
from functools import partial
from pathlib import Path
from typing import TYPE_CHECKING

import click

from gfs_proto.errors import SetupError
from gfsfuse.cli.etcd_options import etcd_options
from gfsfuse.cli.leader import ask, with_leader
from gfsfuse.cli.locations import Access, access_options
from gfsfuse.cli.options import masters_option
from gfsfuse.cli.rocksdb_check import require_rocksdb

if TYPE_CHECKING:
    from gfs_server.master.standby.etcd import EtcdSettings

_file = click.argument("file", type=click.Path(dir_okay=False, path_type=Path))


def _directory(help_text: str) -> Callable[[Callable[..., None]], Callable[..., None]]:
    kind = click.Path(path_type=Path)
    return click.option("--dir", "directory", required=True, type=kind, metavar="DIR", help=help_text)


@click.group()
def metadata() -> None:
    """Back up and restore the master's metadata."""


@metadata.command()
@_file
@masters_option
@access_options
def backup(file: Path, masters: list[str], access: Access) -> None:
    """Write a consistent copy of a live master's metadata to FILE.

    It holds names, attributes and the map of chunks, but no file data and no credentials. An older backup
    at FILE is replaced once the new one is whole.
    """
    from gfs_server.master.backup import check_target, save

    check_target(file)
    contents = with_leader(masters, access, lambda leader: leader.attempt(partial(save, path=file)))
    click.echo(f"Saved cluster {contents.cluster} at log entry {contents.entry}: {contents.rows} rows.")


@metadata.command()
@_file
@_directory("An empty or new folder for the master.")
def restore(file: Path, directory: Path) -> None:
    """Make a master's folder from the backup in FILE.

    Stop the cluster's masters before you start one on it. That master keeps the chunks that were made after
    the backup, until `gfs metadata confirm`.
    """
    require_rocksdb()
    import trio

    from gfs_server.master.restore import restore_backup

    contents = trio.run(restore_backup, file, directory)
    click.echo(
        f"Restored cluster {contents.cluster} at log entry {contents.entry}. Start a master on the folder."
    )


@metadata.command()
@masters_option
@access_options
def confirm(masters: list[str], access: Access) -> None:
    """Let a restored master delete the chunks that are newer than its backup.

    This cannot be undone: a later backup is of no use for those chunks afterwards.
    """
    from gfs_proto import methods
    from gfs_proto.admin_pb2 import Confirm

    ask(masters, access, methods.CONFIRM, Confirm())
    click.echo("Confirmed. Chunks that no file refers to will be deleted.")


@metadata.command()
@_directory("The folder of one of the group's masters.")
@etcd_options
@click.option("--etcd-lost", is_flag=True, help="etcd's data is gone; go on from what the folder holds.")
@click.option("--insecure", is_flag=True, help="Reach etcd without TLS.")
def detach(directory: Path, etcd: EtcdSettings | None, etcd_lost: bool, insecure: bool) -> None:
    """Turn a folder of a group of masters into a single master's. Stop every master first.

    With --etcd, the folder takes in the whole log, which is then deleted. Nothing is lost, and mounts go on.

    If etcd's data is lost, run this with only --dir on each master to see how far its folder has come, then
    with --etcd-lost on the furthest. Clients lose their open files and locks.

    Afterwards, start the folder's master alone, or with --etcd to found a new group. Empty the other folders.
    """
    require_rocksdb()
    import trio

    from gfs_server.master.standby.leaving import detach

    if etcd and etcd_lost:
        raise SetupError("--etcd and --etcd-lost contradict each other; give one")
    entry = trio.run(detach, directory, etcd, etcd_lost)
    click.echo(f"The folder is a single master's now, at log entry {entry}.")
