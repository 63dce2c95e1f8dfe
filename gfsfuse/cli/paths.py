"""`gfs info`, `du`, `replicas` and `quota`: what the master knows of a path, and its settings."""

import dataclasses
import stat

import click

from gfs_proto import limits
from gfsfuse.cli.locations import Access, access_options, locate, session
from gfsfuse.cli.output import counted, json_option, print_json, print_table, show
from gfsfuse.cli.units import SIZE, format_size


@click.command()
@click.argument("path")
@json_option
@access_options
def info(path: str, as_json: bool, access: Access) -> None:
    """Show a file's chunks: their versions, replicas and primary."""
    location = locate(path)
    with session(location, access) as fs:
        found = fs.stat(location.path)
        chunks = fs.chunks(location.path) if stat.S_ISREG(found.st_mode) else []
        usage = fs.usage(location.path)
    kind = {stat.S_IFREG: "file", stat.S_IFDIR: "directory"}.get(stat.S_IFMT(found.st_mode), "special")
    if as_json:
        rows = [
            dataclasses.asdict(c) | {"handle": f"{c.handle:016x}", "version": f"{c.version:x}"}
            for c in chunks
        ]
        basics = {"path": path, "type": kind, "inode": found.st_ino, "size": found.st_size}
        print_json(basics | {"stored": usage.bytes, "replicas": usage.replicas, "chunks": rows})
        return
    holds = counted(usage.files, "file") if kind == "directory" else counted(found.st_size, "byte")
    click.echo(
        f"{show(path)}: {kind}, inode {found.st_ino}, {holds}, {format_size(usage.bytes)} stored, "
        f"{counted(usage.replicas, 'replica')} wanted"
    )
    if chunks:
        print_table(
            [">OFFSET", ">LENGTH", "HANDLE", "VERSION", "PRIMARY", "REPLICAS"],
            (
                [
                    c.offset,
                    c.length,
                    f"{c.handle:016x}",
                    f"{c.version:x}",
                    c.primary or "-",
                    " ".join(c.replicas) or "none is up",
                ]
                for c in chunks
            ),
        )


@click.command()
@click.argument("path")
@json_option
@access_options
def du(path: str, as_json: bool, access: Access) -> None:
    """Show a tree's totals, at once, whatever its size.

    Bytes are those stored, before replication and without holes. Files are names of any kind.
    """
    location = locate(path)
    with session(location, access) as fs:
        usage = fs.usage(location.path)
    if as_json:
        print_json({"path": path, "bytes": usage.bytes, "files": usage.files})
    else:
        print_table(
            [">SIZE", ">BYTES", ">FILES", "PATH"],
            [[format_size(usage.bytes), usage.bytes, usage.files, path]],
        )


@click.command()
@click.argument("path")
@click.argument("count", metavar="[N]", type=click.IntRange(1, limits.REPLICAS_MAX), required=False)
@json_option
@access_options
def replicas(path: str, count: int | None, as_json: bool, access: Access) -> None:
    """Show or set the number of copies of a file or tree.

    New files inherit their directory's number. Copies are added or removed in the background; `gfs status`
    shows how far that has come.
    """
    location = locate(path)
    with session(location, access) as fs:
        if count:
            fs.set_replicas(location.writable().path, count)
        wanted = fs.usage(location.path).replicas
    if as_json:
        print_json({"path": path, "replicas": wanted})
    else:
        click.echo(wanted)


@click.command()
@click.argument("path")
@click.option(
    "--bytes", "size", type=SIZE, help="Limit the stored bytes, such as to 10G. 0 removes the limit."
)
@click.option(
    "--files", type=click.IntRange(0), metavar="N", help="Limit the number of names. 0 removes the limit."
)
@json_option
@access_options
def quota(path: str, size: int | None, files: int | None, as_json: bool, access: Access) -> None:
    """Show or set the limits on all below a directory.

    Past a limit, writes and new names fail with EDQUOT, and `df` there shows it. Only root may set one.
    """
    location = locate(path)
    with session(location, access) as fs:
        if size is not None or files is not None:
            fs.set_quota(location.writable().path, bytes=size, files=files)
        usage = fs.usage(location.path)
    if as_json:
        print_json({"path": path} | dataclasses.asdict(usage))
        return
    byte_limit = format_size(usage.quota_bytes) if usage.quota_bytes else "none"
    print_table(
        ["", ">USED", ">LIMIT", ">FREE"],
        [
            ["bytes", format_size(usage.bytes), byte_limit, format_size(usage.free_bytes)],
            ["files", usage.files, usage.quota_files or "none", usage.free_files],
        ],
    )
