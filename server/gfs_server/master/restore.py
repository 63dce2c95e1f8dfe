"""Builds a master's data directory from a backup. The directory gets its store only once that is complete."""

import time
from pathlib import Path

from gfs_proto.errors import SetupError
from gfs_proto.metadata_pb2 import SessionRecord
from gfs_server.master import keys
from gfs_server.master.backup import Contents, read, update_contents
from gfs_server.master.home import open_home
from gfs_server.master.journal import Changes
from gfs_server.storage.disk import Disk, DiskError, scan_all

_NOBODYS_CREDENTIAL = 1 << 63  # real ones have 63 bits
_INOS_PER_SECOND_MAX = 100_000


async def restore_backup(path: Path, directory: Path) -> Contents:
    contents = Contents("", 0, 0)
    for batch in read(path):  # so that a bad file leaves no folder behind
        contents = update_contents(contents, batch)
    if not contents.cluster:
        raise SetupError(f"{path} holds no cluster's metadata; use another backup")
    try:
        with open_home(directory) as home:
            if home.disk.get(keys.CLUSTER):
                raise SetupError(
                    f"{directory} holds a master's metadata already; give an empty or new folder"
                )
            with home.replacement() as disk:
                for batch in read(path):
                    disk.write(batch)
                    await disk.sync()
                await reset_after_restore(disk)
            home.mark()
    except DiskError as error:
        raise SetupError(f"cannot write to {directory} ({error}); fix that, or give another folder") from None
    return contents


async def reset_after_restore(disk: Disk) -> None:
    """Make a single master's store of one that may lack changes which clients have seen.

    No client may resume its session, so each ends as a silent one does: chunks fenced, then locks released.
    Inode numbers leap ahead, so that one which a client remembers never names another file.
    """
    last_ino = max(int.from_bytes(disk.get(keys.LAST_INO) or b""), int(time.time() * _INOS_PER_SECOND_MAX))
    batch: Changes = {keys.GROUP: None, keys.LAST_INO: last_ino.to_bytes(8)}
    for key, value in scan_all(disk, keys.SESSION, keys.past(keys.SESSION)):
        record = SessionRecord.FromString(value)
        record.credential = _NOBODYS_CREDENTIAL
        batch[key] = record.SerializeToString()
    disk.write(batch)
    await disk.sync()
