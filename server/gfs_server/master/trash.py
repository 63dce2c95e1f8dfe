"""Listing, restoring and purging what was removed (§4.4). An entry keeps its inode alive, with no name."""

import errno
import os
import stat

from gfs_proto import limits
from gfs_proto.admin_pb2 import ListTrash, Purge, Restore, TrashList
from gfs_proto.errors import refusal
from gfs_proto.metadata_pb2 import Inode, Trashed
from gfs_server.master import keys, namespace, tree
from gfs_server.master.operation import Op
from gfs_server.master.txn import Txn

_SCAN_ENTRIES = 2048


def _take_out(txn: Txn, entry: Trashed) -> Inode:
    txn.put(keys.one(keys.TRASH, entry.id), None)
    txn.put(keys.two(keys.EXPIRY, entry.expires_ns, entry.id), None)
    inode = txn.inode(entry.ino)
    inode.trashed -= 1
    txn.save(inode)
    return inode


def drop(txn: Txn, entry: Trashed) -> Inode:
    inode = _take_out(txn, entry)
    tree.release(txn, inode)
    return inode


def relative_path(op: Op, path: bytes, ancestors: list[int]) -> bytes | None:
    """A path as the session sees it, or None if it was not below the session's root."""
    if op.session.root not in ancestors:
        return None
    return b"/" + b"/".join(path.split(b"/")[len(ancestors) - ancestors.index(op.session.root) :])


def _visible(op: Op, value: bytes | None) -> Trashed | None:
    entry = Trashed.FromString(value or b"")
    path = relative_path(op, entry.path, list(entry.ancestors))
    if path is None or op.caller.uid not in (0, entry.owner, entry.deleter):
        return None
    entry.path = path
    del entry.ancestors[:]
    return entry


def list_trash(op: Op, request: ListTrash) -> TrashList:
    rows = op.state.journal.scan(
        keys.one(keys.TRASH, request.after) + b"\0", keys.past(keys.TRASH), _SCAN_ENTRIES
    )
    listing, size, prefix = TrashList(), 0, request.path.rstrip(b"/") + b"/"
    for key, value in rows:
        listing.after = keys.first(key)
        if (entry := _visible(op, value)) and (entry.path + b"/").startswith(prefix):
            inode = op.inode(entry.ino)
            entry.size = inode.size
            listing.entries.append(entry)
            if (size := size + len(entry.path)) > limits.LIST_PAGE_BYTES:
                break
    return listing


def _entry(op: Op, number: int) -> Trashed:
    op.may_write()
    if (entry := _visible(op, op.get(keys.one(keys.TRASH, number)))) is None:
        raise refusal(errno.ENOENT, "no longer in the trash")
    return entry


def restore(op: Op, request: Restore) -> None:
    entry = _entry(op, request.id)
    *directories, name = entry.path.split(b"/")[1:]
    parent = op.directory(op.session.root)
    for directory in directories:
        op.caller.require(parent, os.X_OK)
        if not (ino := op.child(parent.ino, directory)):
            raise refusal(errno.ENOENT, "its directory is gone")
        parent = op.directory(ino)
    if op.caller.owns(parent):  # who could chmod it, and whose restored directory may well be read-only
        op.caller = op.caller._replace(checked=True)
    parent = namespace.vacant(op, parent.ino, name)
    op.look(entry.ino)
    inode = _take_out(op, entry)
    if stat.S_ISDIR(inode.mode):
        inode.generation = op.now_ns  # a kernel takes a directory that it saw removed for dead for good
    tree.attach(op, parent, name, inode)
    op.result.ino = inode.ino


def purge(op: Op, request: Purge) -> None:
    op.may_write()
    for number in request.ids[: limits.LIST_PAGE_ENTRIES]:
        if entry := _visible(op, op.get(keys.one(keys.TRASH, number))):
            drop(op, entry)
