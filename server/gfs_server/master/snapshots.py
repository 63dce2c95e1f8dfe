"""Copy-on-write copies of a file or tree (§3.4).

- The source is frozen: changes below it wait. Each leased chunk is fenced as the copy reaches it, and its
  writers then wait too, so nothing in the copy depends on a write that is not in it.
- The copy is built with no name, a slice at a time, and linked by one last change. A master that starts
  removes any tree that has none, so a crash leaves all of it or nothing.
"""

import errno
import os
import stat
from collections.abc import Iterator
from typing import NamedTuple

from gfs_proto import limits
from gfs_proto.access import without_privileges
from gfs_proto.admin_pb2 import DeleteSnapshot, ListSnapshots, Snapshot, SnapshotList
from gfs_proto.errors import refusal
from gfs_proto.metadata_pb2 import Inode, SnapshotRecord
from gfs_server.master import chunks, jobs, keys, namespace, procedure, trash, tree
from gfs_server.master.gate import Gate, Wait
from gfs_server.master.operation import Op
from gfs_server.master.state import State
from gfs_server.master.txn import Txn, transact


class _Step(NamedTuple):
    """Copy a directory's entries after a name, or a file's extents from an offset."""

    source: int
    copy: int
    after: bytes = b""
    offset: int = 0


def snapshot(op: Op, request: Snapshot) -> None:
    source = op.look(request.source)
    parent = namespace.vacant(op, request.parent, request.name)
    if source.ino in op.state.chain(parent.ino):
        raise refusal(errno.EINVAL, "the destination lies inside the source")
    if not source.nlink:
        raise refusal(errno.ENOENT)
    if op.state.frozen:  # one at a time, or two might each wait to link into the other's source
        raise Wait(Gate.after(op.state.frozen.values()))
    op.state.frozen[source.ino] = Gate()
    raise jobs.start(op, _Copier(op, request).run)


class _Copier:
    def __init__(self, op: Op, request: Snapshot) -> None:
        self._op = op
        self._request = request
        self._linked: dict[int, int] = {}  # sources with several names -> their copies

    async def run(self) -> None:
        state, root = self._op.state, 0
        try:
            root = await transact(state, self._begin)
            steps = [_Step(self._request.source, root)]
            while steps:
                some = steps[-limits.SLICE_ITEMS :]
                steps[-len(some) :] = await transact(state, lambda txn: self._slice(txn, some))  # noqa: B023
            await transact(state, lambda txn: self._publish(txn, root))
        except BaseException:
            if root:
                state.hidden[root] = None
            raise
        finally:
            state.frozen.pop(self._request.source).open()

    def _begin(self, txn: Txn) -> int:
        txn.recall([self._request.source])
        copy = self._copy(txn, txn.inode(self._request.source))
        txn.put(keys.one(keys.HIDDEN, copy.ino), b"")
        return copy.ino

    def _copy(self, txn: Txn, source: Inode) -> Inode:
        caller, is_directory = self._op.caller, stat.S_ISDIR(source.mode)
        caller.require(source, os.R_OK | (os.X_OK if is_directory else 0))
        copy = Inode()
        copy.CopyFrom(source)
        for field in "links", "parent", "doubtful", "trashed", "stored":
            copy.ClearField(field)
        copy.ino, copy.nlink = txn.count(keys.LAST_INO), 2 * is_directory
        copy.generation, copy.read_only = txn.now_ns, self._request.read_only
        if not caller.owns(source):  # as with cp, only root makes files for others
            if stat.S_ISCHR(source.mode) or stat.S_ISBLK(source.mode):
                raise refusal(errno.EPERM, "only root may copy a device node")
            copy.uid, copy.gid, copy.mode = caller.uid, caller.gid, without_privileges(copy.mode)
        txn.save(copy)
        return copy

    def _slice(self, txn: Txn, steps: list[_Step]) -> list[_Step]:
        """Do some of the steps, and return those that are left."""
        state = txn.state
        steps, budget, leased = list(steps), limits.SLICE_ITEMS, list[int]()
        while steps and budget > 0:
            step = steps.pop()
            source, copy = txn.inode(step.source), txn.inode(step.copy)
            if stat.S_ISDIR(source.mode):
                steps += self._entries(txn, step, copy)
                break
            extents = chunks.extents_from(txn, source.ino, step.offset, limits.SLICE_ITEMS)
            for extent in extents:
                chunk = chunks.get(txn, extent.handle)
                if chunk.leased:
                    leased.append(chunk.handle)
                chunks.refer(chunk, extent.replicas, 1)
                chunks.save(txn, chunk)
                stored, extent.stored = extent.stored, 0
                chunks.set_stored(txn, copy, extent, stored)
                chunks.save_extent(txn, copy.ino, extent)
            if len(extents) == limits.SLICE_ITEMS:
                steps.append(step._replace(offset=extents[-1].start + 1))
            if (copy.size, copy.mtime_ns) != (source.size, source.mtime_ns):  # a fence found more
                copy.size, copy.mtime_ns = source.size, source.mtime_ns
                txn.save(copy)
            budget -= 1 + len(extents)
        if leased:
            raise Wait(procedure.settle_all(state, leased))
        return steps

    def _entries(self, txn: Txn, step: _Step, directory: Inode) -> Iterator[_Step]:
        entries = tree.entries(txn, step.source, step.after, limits.SLICE_ITEMS)
        txn.recall([ino for _, ino in entries])
        if len(entries) == limits.SLICE_ITEMS:
            yield step._replace(after=entries[-1][0])
        linked: dict[int, int] = {}
        for name, ino in entries:
            if known := linked.get(ino) or self._linked.get(ino):
                tree.link(txn, directory, name, txn.inode(known))
                continue
            source = txn.inode(ino)
            copy = self._copy(txn, source)
            tree.link(txn, directory, name, copy)
            if source.links and source.nlink > 1:
                linked[ino] = copy.ino
            if stat.S_ISDIR(source.mode) or stat.S_ISREG(source.mode):
                yield _Step(ino, copy.ino)
        txn.effects.append(lambda: self._linked.update(linked))

    def _publish(self, txn: Txn, root: int) -> None:
        op, request, state = self._op, self._request, txn.state
        txn.recall([request.parent])
        parent, source = txn.inode(request.parent), txn.inode(request.source)
        if txn.child(parent.ino, request.name):
            raise refusal(errno.EEXIST)
        if not parent.nlink:
            raise refusal(errno.ENOENT)
        txn.enforces_quotas = True
        tree.attach(txn, parent, request.name, txn.inode(root))
        record = SnapshotRecord(
            ino=root, source=path_of(state, source), made_ns=txn.now_ns, read_only=request.read_only
        )
        record.maker = op.caller.uid
        txn.put(keys.one(keys.SNAPSHOT, root), record.SerializeToString())
        txn.put(keys.one(keys.HIDDEN, root), None)
        op.result.ino = root
        jobs.conclude(txn, op)


def _place_of(state: State, inode: Inode) -> tuple[list[int], bytes]:
    """The directories above one of the inode's names, and that name. A file's directory is searched."""
    if stat.S_ISDIR(inode.mode) or not inode.links:
        return state.chain(inode.parent), inode.name
    parent, number = min(inode.links), inode.ino.to_bytes(8)
    rows = state.journal.rows(keys.one(keys.ENTRY, parent))
    return state.chain(parent), next((keys.name(key) for key, value in rows if value == number), b"")


def path_of(state: State, inode: Inode) -> bytes:
    return state.path(*_place_of(state, inode))


def list_snapshots(op: Op, request: ListSnapshots) -> SnapshotList:
    state, listing = op.state, SnapshotList()
    root = state.path(state.chain(op.session.root)).rstrip(b"/")
    for key, value in next(
        state.journal.pages(keys.SNAPSHOT, keys.one(keys.SNAPSHOT, request.after) + b"\0"), []
    ):
        record, listing.after = SnapshotRecord.FromString(value), keys.first(key)
        inode = op.inode(record.ino)
        chain, name = _place_of(state, inode)
        path = trash.relative_path(op, state.path(chain, name), chain)
        if path and op.caller.uid in (0, record.maker, inode.uid):
            record.path = path
            record.source = (
                record.source[len(root) :] if (record.source + b"/").startswith(root + b"/") else b""
            )
            listing.records.append(record)
    return listing


def delete_snapshot(op: Op, request: DeleteSnapshot) -> None:
    state, parent = op.state, op.edit_directory(request.parent, namespace.CHANGE)
    if (inode := namespace.removable(op, parent, request.name)) is None:
        raise refusal(errno.ENOENT)
    if op.get(keys.one(keys.SNAPSHOT, inode.ino)) is None:
        raise refusal(errno.EINVAL, "not a snapshot")
    if not op.caller.owns(inode):
        raise refusal(errno.EPERM, "only its owner or root may delete a snapshot")
    if state.frozen:
        raise Wait(Gate.after(state.frozen.values()))
    for key, _ in state.journal.rows(keys.SNAPSHOT):
        other = op.inode(keys.first(key))
        if other is not inode and other.nlink and inode.ino in state.above(other):
            raise refusal(errno.EBUSY, "it holds another snapshot; delete that one first")
    op.put(keys.one(keys.SNAPSHOT, inode.ino), None)
    if stat.S_ISDIR(inode.mode):
        tree.detach(op, parent, request.name, inode)
        op.put(keys.one(keys.HIDDEN, inode.ino), b"")
        op.effects.append(lambda: state.hidden.setdefault(inode.ino))
    else:
        tree.discard(op, parent, request.name, inode, deleter=None)
