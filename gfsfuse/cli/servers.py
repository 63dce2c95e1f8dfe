"""`gfs master` and `gfs chunkserver`. The servers are imported late, so that other commands start quickly."""

import os
from functools import partial
from pathlib import Path
from typing import TYPE_CHECKING

import click

from gfs_proto import limits
from gfs_proto.addresses import parse_address, parse_masters, port_of
from gfsfuse.cli.etcd_options import etcd_options
from gfsfuse.cli.options import http_option
from gfsfuse.cli.rocksdb_check import require_rocksdb

if TYPE_CHECKING:
    from gfs_server.master.standby.etcd import EtcdSettings

_directory = click.option(
    "--dir",
    "directory",
    required=True,
    type=click.Path(path_type=Path),
    metavar="DIR",
    help="The folder for this server's data. An empty or new one needs no formatting.",
)
_insecure = click.option(
    "--insecure", is_flag=True, help="Use no authentication or encryption. Every process must then do so."
)


@click.command()
@_directory
@click.option(
    "--listen",
    default=f"127.0.0.1:{limits.MASTER_PORT}",
    show_default=True,
    metavar="HOST:PORT",
    help="Where to serve. Give this machine's address to serve other machines.",
)
@click.option(
    "--replicas",
    default=3,
    show_default=True,
    type=click.IntRange(1, limits.REPLICAS_MAX),
    metavar="N",
    help="Copies of each chunk, for files with no count of their own.",
)
@etcd_options
@click.option(
    "--advertise",
    default="",
    metavar="HOST:PORT",
    help="Where the group's other masters reach this one, if that is not --listen.",
)
@http_option
@_insecure
def master(
    directory: Path,
    listen: str,
    replicas: int,
    etcd: EtcdSettings | None,
    advertise: str,
    http: str | None,
    insecure: bool,
) -> None:
    """Run a master, which keeps the namespace and directs the chunkservers.

    It runs in the foreground and logs to standard error. Its first start creates the cluster's credentials.

    With --etcd it is one of a group: one master leads, and the others stand by to take over. Start the
    master that has the data first, and give the others its credentials and empty folders.
    """
    require_rocksdb()
    from gfs_proto.service import run_service
    from gfs_proto.tuning import tune_process
    from gfs_server.master.process import run_master

    listen = parse_address(listen, limits.MASTER_PORT)
    advertise = advertise and parse_address(advertise, port_of(listen))
    tune_process()
    run_service(
        partial(run_master, directory, listen, replicas, insecure, etcd=etcd, advertise=advertise, http=http)
    )


@click.command()
@_directory
@click.option(
    "--master",
    "masters",
    required=True,
    envvar="GFS_MASTER",
    show_envvar=True,
    metavar="MASTERS",
    help="HOST:PORT of the master, or of every master in a group with commas between.",
)
@click.option(
    "--listen",
    default=f"127.0.0.1:{limits.CHUNKSERVER_PORT}",
    show_default=True,
    metavar="HOST:PORT",
    help="Where to serve. Give this machine's address to serve other machines. Port 0 takes a free port.",
)
@click.option("--rack", default="", metavar="NAME", help="A chunk's replicas are spread over racks.")
@http_option
@_insecure
def chunkserver(
    directory: Path, masters: str, listen: str, rack: str, http: str | None, insecure: bool
) -> None:
    """Run a chunkserver, which stores file data. Run one for each disk.

    It runs in the foreground, logs to standard error, and waits for the master if that is not up yet.
    """
    require_rocksdb()
    from gfs_proto.service import run_service
    from gfs_proto.tuning import tune_process
    from gfs_server.chunkserver.process import run_chunkserver

    addresses, listen = parse_masters(masters), parse_address(listen, limits.CHUNKSERVER_PORT)
    rack = os.fsencode(rack).decode(errors="backslashreplace")
    tune_process()
    run_service(partial(run_chunkserver, directory, addresses, listen, rack.strip(), insecure, http=http))
