"""`gfs clients` and `gfs drain`: who takes part in the cluster, and how one of them leaves."""

import contextlib
from collections.abc import Sequence
from typing import TYPE_CHECKING, Any

import click

from gfs_proto import limits
from gfs_proto.errors import SetupError
from gfsfuse.cli.leader import Leader, ask, with_leader
from gfsfuse.cli.locations import Access, access_options
from gfsfuse.cli.options import ID, masters_option
from gfsfuse.cli.output import format_time, json_option, print_json, print_table, show
from gfsfuse.cli.status import fetch_status

if TYPE_CHECKING:
    from gfs_proto.admin_pb2 import Clients, Status

_POLL_SECONDS = 0.25


@click.command()
@click.option("--evict", type=ID, help="End this client's session. Its locks and unsent data are dropped.")
@masters_option
@json_option
@access_options
def clients(evict: int | None, masters: Sequence[str], as_json: bool, access: Access) -> None:
    """Show who is connected, and which locks each holds.

    An eviction takes about ten seconds, until the client can no longer trust its caches. A mount that is
    still alive then starts a new session; to keep it out, revoke its credentials.
    """
    from gfs_proto import methods

    if evict is not None:
        ask(masters, access, methods.EVICT, methods.EVICT.request(session=evict))
        if not as_json:
            click.echo(f"Evicted client {evict:x}.")
            return
    listing = ask(masters, access, methods.LIST_CLIENTS, methods.LIST_CLIENTS.request())
    found = [_client(one) for one in sorted(listing.clients, key=lambda one: one.record.started_ns)]
    if as_json:
        print_json(found)
        return
    print_table(
        ["ID", "STATE", "ADDRESS", "CREDENTIALS", "SINCE", "WHAT"],
        [
            (c["id"], c["state"], c["address"], c["credentials"], format_time(c["started"]), c["label"])
            for c in found
        ],
    )
    if locks := [_lock_row(client["id"], lock) for client in found for lock in client["locks"]]:
        click.echo()
        print_table(["HOLDER", ">PID", "LOCK", "BYTES", "PATH"], locks)


def _client(client: Clients.Client) -> dict[str, Any]:
    record = client.record
    return {
        "id": f"{record.id:x}",
        "state": "connected" if client.connected else "silent",
        "address": record.address,
        "credentials": f"{record.credential:x}",
        "started": record.started_ns / 1e9,
        "label": record.label,
        "locks": [
            {
                "path": held.path or None,
                "inode": held.ino,
                "pid": held.lock.pid,
                "type": "flock" if held.lock.flock else "fcntl",
                "kind": held.lock.Kind.Name(held.lock.kind).lower(),
                "start": held.lock.start,
                "end": held.lock.end if held.lock.end < limits.FILE_BYTES_MAX else None,
            }
            for held in client.locks
        ],
    }


def _lock_row(holder: str, lock: dict[str, Any]) -> tuple[object, ...]:
    span = f"{lock['start']}-{'end' if lock['end'] is None else lock['end']}"
    path = lock["path"] or f"(removed, inode {lock['inode']})"
    return holder, lock["pid"] or "-", f"{lock['kind']} {lock['type']}", span, path


@click.command()
@click.argument("server")
@click.option("--cancel", is_flag=True, help="Take the chunkserver back into use.")
@click.option(
    "--no-wait", is_flag=True, help="Start the drain and return; `gfs status` shows when it is done."
)
@masters_option
@access_options
def drain(server: str, cancel: bool, no_wait: bool, masters: Sequence[str], access: Access) -> None:
    """Move every chunk off a chunkserver, and say when it is safe to switch off.

    SERVER is its HOST:PORT, its host alone, or its id from `gfs status`. A drain that would leave a file with
    too few replicas is refused. Ctrl-C ends only the waiting. Draining a server that is gone for good makes
    the master forget it.
    """
    from gfs_proto import methods

    async def run(leader: Leader) -> None:
        found = await leader.call(methods.DRAIN, methods.DRAIN.request(server=show(server), cancel=cancel))
        address = show(found.record.address)
        if cancel:
            click.echo(f"{address} is in use again.")
        elif no_wait and not found.drained:
            click.echo(f"{address} is draining. Keep it running until `gfs status` shows it as drained.")
        else:
            await _await_drained(leader, found)
            click.echo(f"{address} is drained. It is safe to switch off.")

    with contextlib.suppress(KeyboardInterrupt):
        return with_leader(masters, access, run)
    raise SetupError("the drain goes on; run this again to watch it, or with --cancel to stop it")


async def _await_drained(leader: Leader, server: Status.Chunkserver) -> None:
    import trio
    from rich.console import Console
    from rich.progress import BarColumn, MofNCompleteColumn, Progress, TimeRemainingColumn

    console, total, told = Console(stderr=True), server.replicas, set[str]()
    columns = "Moving replicas", BarColumn(), MofNCompleteColumn(), TimeRemainingColumn()
    with Progress(*columns, console=console, disable=not console.is_terminal) as progress:
        task = progress.add_task("", total=total)
        while not server.drained:
            if not server.record.draining:
                raise SetupError(f"the drain of {server.record.address} was cancelled; keep it running")
            total = max(total, server.replicas)
            progress.update(task, total=total, completed=total - server.replicas)
            await trio.sleep(_POLL_SECONDS)
            status = await fetch_status(leader)
            for problem in set(status.problems) - told:  # these are what can hold a drain up
                console.out(f"Problem: {show(problem)}", highlight=False)
            told = set(status.problems)
            listed = [other for other in status.chunkservers if other.record.id == server.record.id]
            if not listed:  # it is down, and nothing depends on it any more
                break
            server = listed[0]
        progress.update(task, completed=total)
