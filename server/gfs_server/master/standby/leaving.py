"""Taking a folder out of its group, so that it is a single master's again."""

from pathlib import Path

import trio

from gfs_proto import limits
from gfs_proto.errors import SetupError
from gfs_proto.pump import open_pump
from gfs_server.master import keys
from gfs_server.master.home import open_home
from gfs_server.master.journal import applied_index
from gfs_server.master.restore import reset_after_restore
from gfs_server.master.standby.etcd import EtcdSettings, open_etcd
from gfs_server.master.standby.log import ENTRIES, MASTERS, SharedLog, group_of
from gfs_server.master.standby.store import Store
from gfs_server.storage.disk import Disk
from gfs_server.storage.folder import MARKER


async def dissolve(disk: Disk, store: Store) -> None:
    """Take the whole log into the folder, then delete it, so that no other folder can ever lead on it."""
    shared = SharedLog(store)
    with trio.move_on_after(limits.CALL_SECONDS) as patience:
        head = await shared.look()
    if patience.cancelled_caught:
        raise SetupError("etcd does not answer; start it, or if its data is lost, give --etcd-lost")
    if head.group != group_of(disk):
        raise SetupError("etcd lacks this folder's log; check --etcd, or if it is lost, give --etcd-lost")
    running = SetupError("a master of the group still leads; stop every master first")
    while not shared.is_vacant():
        await trio.sleep(limits.FOLLOW_SECONDS)
        if await shared.look() != head:
            raise running
    if not await shared.replay(disk):
        raise SetupError("this folder is too far behind the log; detach the last leader's instead")
    await disk.sync()
    if not await shared.swap(None, deletes=[ENTRIES, MASTERS]):
        raise running
    disk.write({keys.GROUP: None})
    await disk.sync()


async def detach(directory: Path, etcd: EtcdSettings | None, lost: bool) -> int:
    """Returns the last log entry that the folder holds."""
    if not await trio.Path(directory, MARKER).exists():
        raise SetupError(f"{directory} is not a master's folder; check --dir")
    with open_home(directory) as home:
        disk = home.disk
        if not group_of(disk):
            raise SetupError(f"{directory} is in no group; start its master without --etcd")
        if etcd:
            async with open_pump() as pump, open_etcd(pump, etcd) as store:
                await dissolve(disk, store)
        elif lost:
            await reset_after_restore(disk)
        else:
            raise SetupError(
                f"{directory} holds the log up to entry {applied_index(disk)}; give --etcd, "
                "or if etcd's data is lost, give --etcd-lost for the folder with the highest entry"
            )
        return applied_index(disk)
