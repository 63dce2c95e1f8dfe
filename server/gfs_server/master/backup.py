"""The backup file. Saving one is a client command, so this module must not import RocksDB.

A backup is one gzip stream, whose CRC and length cover all of it: `MAGIC`, the format's number, then pages,
each a length and a `Rows`, and last a length of zero. Numbers have four bytes, big-endian. A file gets its
name only once whole.
"""

import contextlib
import gzip
import os
import tempfile
import zlib
from collections.abc import Iterator
from pathlib import Path
from typing import NamedTuple

from google.protobuf.message import DecodeError

from gfs_proto import limits, methods
from gfs_proto.errors import SetupError
from gfs_proto.rpc import Peer
from gfs_proto.standby_pb2 import Backup, Rows
from gfs_server.master import keys
from gfs_server.master.copies import fetch, from_rows
from gfs_server.master.journal import Changes
from gfs_server.storage.folder import sync_path

MAGIC = b"gfsfuse metadata backup\n"
FORMAT = 1


class Contents(NamedTuple):
    cluster: str
    entry: int  # the last of the log that it includes
    rows: int


def update_contents(contents: Contents, batch: Changes) -> Contents:
    return Contents(
        contents.cluster or (batch.get(keys.CLUSTER) or b"").decode(errors="replace"),
        contents.entry or int.from_bytes(batch.get(keys.INDEX) or b""),
        contents.rows + len(batch),
    )


def check_target(path: Path) -> None:
    """A backup replaces an older backup, and nothing else."""
    if not path.parent.is_dir():
        raise SetupError(f"there is no folder {path.parent}; create it, or give another file")
    if os.path.lexists(path) and not (path.is_file() and (_is_backup(path) or not path.stat().st_size)):
        raise SetupError(f"{path} exists and is not a metadata backup; give another file")


def _is_backup(path: Path) -> bool:
    with contextlib.suppress(gzip.BadGzipFile, EOFError, zlib.error), gzip.open(path) as stream:
        return stream.read(len(MAGIC)) == MAGIC
    return False


async def save(leader: Peer, path: Path) -> Contents:
    contents = Contents("", 0, 0)
    with tempfile.NamedTemporaryFile(dir=path.parent, prefix=".gfs-backup-", delete=False) as draft:
        try:
            with gzip.GzipFile("", "wb", compresslevel=1, fileobj=draft) as stream:
                stream.write(MAGIC + FORMAT.to_bytes(4))
                async for rows in fetch(leader, methods.BACKUP, Backup()):
                    contents = update_contents(contents, from_rows(rows))
                    if page := rows.SerializeToString():
                        stream.write(len(page).to_bytes(4) + page)
                stream.write(bytes(4))
            draft.flush()
            os.fsync(draft.fileno())
            os.replace(draft.name, path)
        except BaseException:
            os.unlink(draft.name)
            raise
    sync_path(path.parent)
    return contents


def read(path: Path) -> Iterator[Changes]:
    """Damage may come to light only after the last batch, so trust none until then."""
    try:
        with gzip.open(path) as stream:

            def take(count: int) -> bytes:
                if count > limits.MESSAGE_BYTES_MAX or len(data := stream.read(count)) < count:
                    raise EOFError
                return data

            if take(len(MAGIC)) != MAGIC:
                raise ValueError
            if (found := int.from_bytes(take(4))) != FORMAT:
                raise SetupError(
                    f"{path} has format {found}, and this release reads {FORMAT}; upgrade gfsfuse"
                )
            while length := int.from_bytes(take(4)):
                yield from_rows(Rows.FromString(take(length)))
            if stream.read(1):  # reading to the end is what checks the CRC
                raise ValueError
    except gzip.BadGzipFile, EOFError, zlib.error, DecodeError, ValueError:
        raise SetupError(f"{path} is damaged or is not a metadata backup; use another copy") from None
