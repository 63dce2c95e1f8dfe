"""`gfs credentials`: letting machines into the cluster, and putting them out."""

import os
import time
from collections.abc import Sequence
from pathlib import Path
from typing import TYPE_CHECKING, Any

import click

from gfs_proto import limits
from gfs_proto.errors import SetupError
from gfsfuse.cli.leader import Leader, ask, with_leader
from gfsfuse.cli.locations import Access, access_options
from gfsfuse.cli.options import ID, masters_option
from gfsfuse.cli.output import format_time, json_option, print_json, print_table, show

if TYPE_CHECKING:
    from gfs_proto.metadata_pb2 import CredentialRecord

_days = click.option(
    "--days",
    default=limits.CREDENTIALS_DAYS,
    show_default=True,
    type=click.IntRange(1, limits.AUTHORITY_DAYS),
    metavar="N",
    help="How long they last.",
)


@click.group()
def credentials() -> None:
    """Issue, list, revoke and renew credentials."""


@credentials.command()
@click.argument("file", type=click.Path(dir_okay=False, path_type=Path))
@click.option(
    "--role",
    required=True,
    type=click.Choice(["admin", "chunkserver", "client"], case_sensitive=False),
    help="A client mounts; an admin also manages the cluster.",
)
@click.option(
    "--subdir", default="/", metavar="PATH", help="Confine a client to this path from the cluster's root."
)
@click.option("--read-only", is_flag=True, help="Let a client change nothing.")
@click.option("--squash-root", is_flag=True, help="Treat a client's root as the user nobody.")
@_days
@masters_option
@access_options
@json_option
def issue(
    file: Path, subdir: str, masters: Sequence[str], access: Access, as_json: bool, **terms: Any
) -> None:
    """Write new credentials to FILE, for another machine.

    Copy the file to /etc/gfs/credentials.pem there, or name it in GFS_CREDENTIALS.
    """
    from gfs_proto import methods
    from gfs_proto.admin_pb2 import Issue, Revoke
    from gfs_proto.credentials import write_private

    async def run(leader: Leader) -> CredentialRecord:
        issued = await leader.call(methods.ISSUE, Issue(subdir=os.fsencode(subdir), **terms))
        try:
            write_private(file, issued.pem)
        except SetupError:
            await leader.call(methods.REVOKE, Revoke(id=issued.record.id))
            raise
        return issued.record

    if os.path.lexists(file):
        raise SetupError(f"{file} exists already; remove it or choose another name")
    if not subdir.strip():  # as from an unset variable, which must not grant everything
        raise SetupError("--subdir is empty; name a directory, or leave the option out")
    record = with_leader(masters, access, run)
    if as_json:
        print_json(_summarize(record))
    else:
        click.echo(f"Wrote {record.role} credentials {record.id:x} to {show(str(file))}.")


def _summarize(record: CredentialRecord) -> dict[str, Any]:
    return {
        "id": f"{record.id:x}",
        "role": record.role,
        "state": "revoked"
        if record.revoked
        else "expired"
        if record.expires_seconds < time.time()
        else "valid",
        "subdir": record.subdir or b"/",
        "read_only": record.read_only,
        "squash_root": record.squash_root,
        "expires": record.expires_seconds,
    }


@credentials.command("list")
@masters_option
@access_options
@json_option
def list_issued(masters: Sequence[str], access: Access, as_json: bool) -> None:
    """Show the credentials that have been issued."""
    from gfs_proto import methods

    listing = ask(masters, access, methods.LIST_CREDENTIALS, methods.LIST_CREDENTIALS.request())
    found = [_summarize(record) for record in sorted(listing.records, key=lambda r: r.expires_seconds)]
    if as_json:
        print_json(found)
        return
    rows = []
    for one in found:
        narrowed = ",".join(name.replace("_", "-") for name in ("read_only", "squash_root") if one[name])
        rows.append(
            (
                one["id"],
                one["role"],
                one["state"],
                format_time(one["expires"]),
                narrowed or "-",
                one["subdir"],
            )
        )
    print_table(["ID", "ROLE", "STATE", "EXPIRES", "LIMITS", "SUBDIR"], rows)


@credentials.command()
@click.argument("number", metavar="ID", type=ID)
@masters_option
@access_options
def revoke(number: int, masters: Sequence[str], access: Access) -> None:
    """Cut off, for good, whoever holds the credentials with this ID."""
    from gfs_proto import methods

    ask(masters, access, methods.REVOKE, methods.REVOKE.request(id=number))
    click.echo(f"Revoked credentials {number:x}.")


@credentials.command()
@_days
def renew(days: int) -> None:
    """Extend the master's own credentials file, even if it has expired.

    Run it on each master's machine, then restart the processes that use the file. Issued credentials are
    not extended: issue a new file, restart its user with it, and revoke the old.
    """
    from gfs_proto.credentials import Credentials

    renewed = Credentials.load(allow_expired=True).renew(days)
    click.echo(
        f"{show(str(renewed.path))} now lasts until {format_time(renewed.identity.expires)}. "
        "Restart the processes that use it."
    )
