"""Settings that belong to a path: replicas, quotas, and how long the trash keeps things."""

import errno
import stat

from gfs_proto import limits
from gfs_proto.admin_pb2 import Configure
from gfs_proto.errors import refusal
from gfs_server.master import chunks, jobs, tree
from gfs_server.master.operation import Op
from gfs_server.master.txn import Txn, transact

_KEEP_SECONDS_MAX = 100 * 365 * 24 * 3600
Step = tuple[int, bytes, int]  # an inode, and the entry or the offset to go on from


def configure(op: Op, request: Configure) -> None:
    inode = op.look(request.ino)
    op.may_write()
    if not op.caller.owns(inode):
        raise refusal(errno.EPERM, "only its owner or root may change that")
    if request.HasField("replicas"):
        if not 1 <= request.replicas <= limits.REPLICAS_MAX:
            raise refusal(errno.EINVAL, f"replicas must be from 1 to {limits.REPLICAS_MAX}")
        if inode.read_only and request.replicas < inode.replicas:
            raise refusal(errno.EROFS, "part of a read-only snapshot")
        raise jobs.start(op, lambda: _set_replicas(op, inode.ino, request.replicas))
    if not stat.S_ISDIR(op.may_change(inode).mode):
        raise refusal(errno.ENOTDIR)
    if request.HasField("keep_seconds"):
        inode.keep_seconds = min(request.keep_seconds, _KEEP_SECONDS_MAX)
        op.effects.append(lambda: op.state.moved(inode.ino))
    if request.HasField("quota_bytes") or request.HasField("quota_files"):
        if op.caller.uid or op.session.identity.confined:
            raise refusal(errno.EPERM, "only root, with unrestricted credentials, may set a quota")
        op.recall_directories(inode)
        totals = op.totals(inode.ino)
        quota_bytes = request.quota_bytes if request.HasField("quota_bytes") else totals.quota_bytes
        quota_files = request.quota_files if request.HasField("quota_files") else totals.quota_files
        op.put_totals(inode.ino, (totals.bytes, totals.files, quota_bytes, quota_files))
    op.save(inode)
    op.show(inode)


async def _set_replicas(op: Op, root: int, replicas: int) -> None:
    steps: list[Step] = [(root, b"", 0)]
    while steps:
        some = steps[-limits.SLICE_ITEMS :]
        steps[-len(some) :] = await transact(op.state, lambda txn: _set_some(txn, op, some, replicas))  # noqa: B023
    await transact(op.state, lambda txn: jobs.conclude(txn, op))


def _set_some(txn: Txn, op: Op, steps: list[Step], replicas: int) -> list[Step]:
    """Do some of the steps, and return those that are left. What is not the caller's is passed over."""
    txn.recall([ino for ino, _, _ in steps])
    steps, budget = list(steps), limits.SLICE_ITEMS
    while steps and budget > 0:
        ino, after, offset = steps.pop()
        inode = txn.find(ino)
        if inode is None or not op.caller.owns(inode) or (inode.read_only and replicas < inode.replicas):
            continue
        txn.recall([ino])
        inode.replicas = replicas
        txn.save(inode)
        if stat.S_ISDIR(inode.mode):
            entries = tree.entries(txn, ino, after, limits.SLICE_ITEMS)
            steps += [(ino, entries[-1][0], 0)] if entries else []
            return steps + [(child, b"", 0) for _, child in entries]
        extents = chunks.extents_from(txn, ino, offset, limits.SLICE_ITEMS)
        for extent in extents:
            chunk = chunks.get(txn, extent.handle)
            chunks.refer(chunk, replicas, 1)
            chunks.refer(chunk, extent.replicas, -1)
            extent.replicas = replicas
            chunks.save_extent(txn, ino, extent)
            chunks.save(txn, chunk)
        if len(extents) == limits.SLICE_ITEMS:
            steps.append((ino, b"", extents[-1].start + 1))
        budget -= 1 + len(extents)
    return steps
