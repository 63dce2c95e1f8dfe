"""Options that several commands share."""

import re

import click

from gfs_proto import limits
from gfs_proto.addresses import parse_address, parse_masters

LOCAL_MASTER = f"127.0.0.1:{limits.MASTER_PORT}"

insecure_option = click.option(
    "--insecure", is_flag=True, help="For a cluster that runs without credentials."
)
masters_option = click.option(
    "--master",
    "masters",
    default=LOCAL_MASTER,
    envvar="GFS_MASTER",
    show_default=True,
    show_envvar=True,
    metavar="MASTERS",
    callback=lambda context, _, text: None if context.resilient_parsing else parse_masters(text),
    help="HOST:PORT of the master, or of every master in a group with commas between.",
)
http_option = click.option(
    "--http",
    metavar="HOST:PORT",
    callback=lambda _, __, text: text and parse_address(text, limits.HTTP_PORT),
    help="Serve Prometheus metrics, and on a master the status page. Anyone who can connect may read them.",
)


class _Id(click.ParamType[int]):
    name = "id"

    def convert(self, value: str, param: click.Parameter | None, ctx: click.Context | None) -> int:
        if not re.fullmatch(r"(0x)?[0-9a-f]{1,16}", value.strip().lower()):
            self.fail(f"{value!r} is not an id; copy one from the listing", param, ctx)
        return int(value.strip(), 16)


ID = _Id()
