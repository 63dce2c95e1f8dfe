"""`gfs up`: a whole cluster on this machine."""

from pathlib import Path

import click

from gfs_proto import limits
from gfs_proto.addresses import parse_address, port_of
from gfs_proto.errors import SetupError
from gfsfuse.cli.options import LOCAL_MASTER, http_option, insecure_option
from gfsfuse.cli.rocksdb_check import require_rocksdb

_CHUNKSERVERS_MAX = 32


@click.command()
@click.argument("mountpoint", shell_complete=click.Path(file_okay=False).shell_complete)
@click.option(
    "--dir",
    "directory",
    type=click.Path(file_okay=False, path_type=Path),
    metavar="DIR",
    help="The folder for the data and the logs.  [default: ~/.local/share/gfs]",
)
@click.option(
    "--chunkservers",
    type=click.IntRange(1, _CHUNKSERVERS_MAX),
    metavar="N",
    help="With fewer than 3, files get fewer replicas.  [default: as many as last time, or 3]",
)
@click.option(
    "--listen", default=LOCAL_MASTER, show_default=True, metavar="HOST:PORT", help="The master's address."
)
@http_option
@insecure_option
def up(
    mountpoint: str,
    directory: Path | None,
    chunkservers: int | None,
    listen: str,
    http: str | None,
    insecure: bool,
) -> None:
    """Run a whole cluster on this machine, mounted on MOUNTPOINT.

    Ctrl-C or unmounting stops it, and the data stays. All replicas share one disk, so this is for trying
    things out.
    """
    require_rocksdb()
    from gfsfuse.cli.local_cluster import Plan, default_directory, run_cluster

    listen = parse_address(listen, limits.MASTER_PORT)
    if not port_of(listen):
        raise SetupError("other commands could not find a master on port 0; give --listen a port")
    run_cluster(Plan(mountpoint, directory or default_directory(), chunkservers, listen, http, insecure))
