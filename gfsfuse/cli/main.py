"""The `gfs` command's entry point. Commands import what is slow only when they run, so that help is quick."""

from collections.abc import Iterator
from contextlib import contextmanager
from typing import Any

import click

from gfs_proto.errors import PeerError, SetupError
from gfsfuse.cli import (
    bench,
    copy,
    credentials,
    fsck,
    members,
    metadata,
    paths,
    records,
    servers,
    snapshot,
    status,
    trash,
    up,
)
from gfsfuse.cli.output import describe_error, show


@contextmanager
def _one_line_errors() -> Iterator[None]:
    try:
        yield
    except BrokenPipeError, click.exceptions.NoArgsIsHelpError:
        raise  # click ends quietly, or shows the help
    except click.UsageError as error:
        command = error.ctx.command_path if error.ctx else "gfs"
        message = " ".join(error.format_message().split())
        stop = "" if message.endswith((".", "?", ")")) else "."
        raise click.UsageError(f"{show(message)}{stop} See `{command} --help`.") from None
    except (OSError, PeerError, SetupError) as error:
        raise click.ClickException(describe_error(error)) from None


class _Commands(click.Group):
    def parse_args(self, ctx: click.Context, args: list[str]) -> list[str]:
        with _one_line_errors():
            return super().parse_args(ctx, args)

    def invoke(self, ctx: click.Context) -> Any:
        with _one_line_errors():
            return super().invoke(ctx)


@click.group("gfs", cls=_Commands, context_settings={"help_option_names": ["-h", "--help"]})
@click.version_option(None, "-V", "--version", package_name="gfsfuse", message="%(package)s %(version)s")
def main() -> None:
    """Run and manage a gfsfuse cluster.

    To try it, run `gfs up MOUNTPOINT`. A PATH is a path under a mount, or gfs://MASTERS/path with no mount.
    """


main.add_command(servers.master)
main.add_command(servers.chunkserver)
main.add_command(status.status)
main.add_command(status.top)
main.add_command(fsck.fsck)
main.add_command(up.up)
main.add_command(paths.info)
main.add_command(paths.du)
main.add_command(paths.replicas)
main.add_command(paths.quota)
main.add_command(records.append)
main.add_command(records.records)
main.add_command(snapshot.snapshot)
main.add_command(trash.trash)
main.add_command(copy.cp)
main.add_command(members.clients)
main.add_command(members.drain)
main.add_command(credentials.credentials)
main.add_command(bench.bench)
main.add_command(metadata.metadata)

if __name__ == "__main__":
    main(prog_name="gfs")
