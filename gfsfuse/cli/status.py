"""`gfs status` and `gfs top`."""

import sys
from collections.abc import Sequence
from typing import TYPE_CHECKING, Any

import click

from gfs_proto.errors import PeerError, SetupError
from gfsfuse.cli.leader import Leader, with_leader
from gfsfuse.cli.locations import Access, access_options
from gfsfuse.cli.options import masters_option
from gfsfuse.cli.output import counted, describe_error, format_table, json_option, print_json, show
from gfsfuse.cli.units import format_size

if TYPE_CHECKING:
    from gfs_proto.admin_pb2 import Status

_COUNTING_SECONDS = 4.0  # a master that has just started waits nearly this long for its chunkservers
_POLL_SECONDS = 0.05
_COLOURS = {"healthy": "green", "degraded": "yellow", "unavailable": "red"}


class _UnavailableError(click.ClickException):
    exit_code = 2


async def fetch_status(leader: Leader, patience_seconds: float = 0) -> Status:
    """With patience, waits for the master to finish counting the chunks in need."""
    import trio

    from gfs_proto import methods

    status = await leader.call(methods.GET_STATUS, methods.GET_STATUS.request())
    deadline = trio.current_time() + patience_seconds
    while status.counting and trio.current_time() < deadline:
        await trio.sleep(_POLL_SECONDS)
        status = await leader.call(methods.GET_STATUS, methods.GET_STATUS.request())
    return status


@click.command()
@masters_option
@json_option
@access_options
def status(masters: Sequence[str], as_json: bool, access: Access) -> None:
    """Show the servers, space, chunk health and repairs.

    The exit code is 0 if the cluster is healthy, 1 if it is degraded, and 2 if some data or the master cannot
    be reached.
    """
    from gfs_proto.health import VERDICTS, summarize

    try:
        summary = summarize(with_leader(masters, access, lambda to: fetch_status(to, _COUNTING_SECONDS)))
    except (OSError, PeerError, SetupError) as error:
        if as_json:
            print_json({"health": VERDICTS[2], "problems": [describe_error(error)]})
        raise _UnavailableError(describe_error(error)) from None
    if as_json:
        print_json(summary)
    else:
        click.echo("\n".join(_lines(summary)))
    sys.exit(VERDICTS.index(summary["health"]))


def _lines(summary: dict[str, Any], rates: dict[str, Any] | None = None) -> list[str]:
    health = click.style(summary["health"], fg=_COLOURS[summary["health"]], bold=True)
    lines = [f"Cluster {show(summary['cluster'])} is {health}"]
    lines += [f"Problem: {show(text)}" for text in summary["problems"]]
    lines += [f"Warning: {show(text)}" for text in summary["warnings"]]
    if summary["counting"]:
        lines.append("The master is still counting the chunks in need.")
    held, used, free = (format_size(summary[name]) for name in ("bytes", "used_bytes", "available_bytes"))
    short, lost, replicas = (
        summary["under_replicated"],
        summary["lost"],
        counted(summary["replicas"], "replica"),
    )
    lines += [
        "",
        f"Files    {summary['files']:,}, holding {held}; {replicas} by default",
        f"Space    {used} used and {free} free on the chunkservers",
        f"Chunks   {summary['chunks']:,}; {short:,} under-replicated, {lost:,} lost",
        f"Repairs  {summary['repairing']:,} running, {summary['repaired']:,} done",
        f"Clients  {summary['sessions']:,}",
    ]
    if rates:
        lines.append(
            f"Now      {format_size(rates['read_bytes'])}/s read, {format_size(rates['written_bytes'])}/s "
            f"written over all replicas, {rates['operations']:,.0f} operations/s on the master"
        )
    masters = [(one["address"], one["role"], one["lag"]) for one in summary["masters"]]
    lines += ["", *format_table(["MASTER", "ROLE", ">LAG"], masters), ""]
    headings = ["CHUNKSERVER", "STATE", "RACK", ">REPLICAS", ">USED", ">FREE"]
    headings += [">READ/S", ">WRITTEN/S"] if rates else ["ID"]
    return lines + format_table(headings, [_row(server, rates) for server in summary["chunkservers"]])


def _row(server: dict[str, Any], rates: dict[str, Any] | None) -> list[str]:
    figures = [f"{server['replicas']:,}", *(format_size(server[f"{n}_bytes"]) for n in ("used", "available"))]
    last = map(format_size, rates["chunkservers"][server["id"]].values()) if rates else [server["id"]]
    shown = figures if server["up"] else ["-"] * len(figures)
    return [server["address"], server["state"], server["rack"] or "-", *shown, *last]


@click.command()
@masters_option
@click.option(
    "--interval",
    default=2,
    show_default=True,
    type=click.IntRange(1, 3600),
    metavar="SECONDS",
    help="Between updates.",
)
@click.option("--count", type=click.IntRange(1), metavar="N", help="Stop after so many updates.")
@json_option
@access_options
def top(masters: Sequence[str], interval: int, count: int | None, as_json: bool, access: Access) -> None:
    """Watch the cluster's state and throughput, until Ctrl-C.

    With --json, each update is one line.
    """
    import contextlib
    import itertools
    import json

    import trio

    from gfs_proto.health import rates, summarize

    async def watch(leader: Leader) -> None:
        before, then = await fetch_status(leader), trio.current_time()
        for _ in range(count) if count else itertools.count():
            await trio.sleep_until(then + interval)
            after, now = await fetch_status(leader), trio.current_time()
            summary, recent = summarize(after), rates(before, after, now - then)
            if as_json:
                click.echo(json.dumps(summary | {"per_second": recent}))
            else:
                click.clear()
                click.echo("\n".join(_lines(summary, recent)) + "\n")
            before, then = after, now

    with contextlib.suppress(KeyboardInterrupt):
        with_leader(masters, access, watch)
