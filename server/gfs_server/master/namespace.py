"""Requests that read and change directories (§4.1). Each is one transaction."""

import errno
import os
import stat
from collections.abc import Iterable

from gfs_proto import limits
from gfs_proto.access import new_inode
from gfs_proto.attrs import RENAME_EXCHANGE, RENAME_NOREPLACE, apply_attrs, check_name
from gfs_proto.errors import refusal
from gfs_proto.master_pb2 import GetAttr, Link, List, Lookup, Make, Remove, Rename
from gfs_proto.metadata_pb2 import Inode
from gfs_server.master import keys, leases, tree
from gfs_server.master.operation import Op

CHANGE = os.W_OK | os.X_OK
_DEVICES = stat.S_IFCHR, stat.S_IFBLK
_KINDS = stat.S_IFREG, stat.S_IFDIR, stat.S_IFLNK, stat.S_IFIFO, stat.S_IFSOCK, *_DEVICES


def lookup(op: Op, request: Lookup) -> None:
    """An absent name is a result, with inode number 0, so that it can be cached."""
    check_name(request.name)
    parent = op.directory(request.parent)
    op.caller.require(parent, os.X_OK)
    op.show(parent)
    if ino := op.child(parent.ino, request.name):
        op.result.ino = ino
        op.show(op.look(ino))


def get_attr(op: Op, request: GetAttr) -> None:
    op.show(op.look(request.ino))


def list_directory(op: Op, request: List) -> None:
    directory = op.directory(request.ino)
    op.caller.require(directory, os.R_OK)
    entries = tree.entries(op, directory.ino, request.after, limits.LIST_PAGE_ENTRIES + 1)
    inos = [ino for _, ino in entries[: limits.LIST_PAGE_ENTRIES]]
    inodes = op.load(inos, limits.LIST_PAGE_BYTES)
    op.recall(inos[: len(inodes)])
    op.resolve_doubts(inodes)
    op.result.names.extend([name for name, _ in entries[: len(inodes)]])
    op.result.more = len(inodes) < len(entries)
    op.show(directory, *inodes)
    if request.claim and not directory.read_only and may_claim(op, directory):
        _claim_neighbours(op, directory, inodes)


def vacant(op: Op, parent_ino: int, name: bytes) -> Inode:
    """The directory, once it is clear that the caller may add this name to it."""
    check_name(name)
    if op.child(op.directory(parent_ino).ino, name):
        op.caller.require(op.inode(parent_ino), os.X_OK)
        raise refusal(errno.EEXIST)
    if op.state.disk_is_low and not op.deferred:
        raise refusal(errno.ENOSPC, "the master's disk is full")
    return op.edit_directory(parent_ino, CHANGE)


def make(op: Op, request: Make) -> None:
    parent = vacant(op, request.parent, request.name)
    kind = stat.S_IFMT(request.mode) if request.mode <= 0o177777 else 0
    if kind not in _KINDS or (kind == stat.S_IFLNK) != bool(request.target) or b"\0" in request.target:
        raise refusal(errno.EINVAL)
    if kind in _DEVICES and request.rdev and not (op.caller.checked or op.caller.uid == 0):
        raise refusal(errno.EPERM)
    too_deep = kind == stat.S_IFDIR and len(op.state.chain(parent.ino)) > limits.DEPTH_MAX
    if too_deep or len(request.target) > limits.PATH_BYTES_MAX:
        raise refusal(errno.ENAMETOOLONG)

    spare = leases.take_spare(op, request.spare) if op.deferred else None
    ino = spare.ino if spare else op.count(keys.LAST_INO)
    inode = new_inode(ino, parent, request.mode, request.umask, op.caller, op.now_ns)
    inode.rdev = request.rdev if kind in _DEVICES else 0
    inode.target, inode.size = request.target, len(request.target)
    if kind == stat.S_IFREG:
        inode.replicas = inode.replicas or op.state.settings.replicas
    tree.attach(op, parent, request.name, inode)
    if spare and request.attrs_ns:
        apply_attrs(inode, request.attrs, request.attrs_ns)
    op.result.ino = ino
    op.show(parent, inode)

    if kind == stat.S_IFREG and request.open:
        coherence = op.state.coherence
        op.effects.append(lambda: coherence.holders.add(ino, op.session))
        op.effects.append(lambda: coherence.mappers.add(ino, op.session))
        leases.lease_first_chunk(op, inode, spare, request.append)
    if (request.spares or (request.claim and not op.deferred)) and may_claim(op, parent):
        if not op.deferred:
            op.let_defer(inode if kind == stat.S_IFDIR else parent)
        leases.make_spares(op, parent, request.spares)


def _is_limited(op: Op, directory: Inode) -> bool:
    return any(any(op.totals(above)[2:]) for above in op.state.chain(directory.ino))


def may_claim(op: Op, directory: Inode) -> bool:
    """A deferred change cannot be refused, so it is only for clients and places that have no limits."""
    return not (_is_limited(op, directory) or op.session.identity.confined or op.state.disk_is_low)


def link(op: Op, request: Link) -> None:
    parent, inode = vacant(op, request.parent, request.name), op.edit(request.ino)
    if stat.S_ISDIR(inode.mode):
        raise refusal(errno.EPERM)
    if not inode.nlink:
        raise refusal(errno.ENOENT)
    if not op.caller.owns(inode):  # as with Linux's protected_hardlinks
        op.caller.require(inode, os.R_OK | os.W_OK)
    tree.attach(op, parent, request.name, inode)
    op.result.ino = inode.ino
    op.show(parent, inode)


def removable(op: Op, parent: Inode, name: bytes) -> Inode | None:
    """What the name means, once it is clear that the caller may take the name from it."""
    check_name(name)
    if not (ino := op.child(parent.ino, name)):
        return None
    inode = op.look(ino)
    if parent.mode & stat.S_ISVTX and not (op.caller.owns(inode) or op.caller.owns(parent)):
        raise refusal(errno.EPERM)
    return inode


def _discard(op: Op, parent: Inode, name: bytes, inode: Inode, directory: bool) -> None:
    if directory != stat.S_ISDIR(inode.mode):
        raise refusal(errno.ENOTDIR if directory else errno.EISDIR)
    if directory and op.totals(inode.ino).files:
        raise refusal(errno.ENOTEMPTY)
    tree.discard(op, parent, name, op.may_change(inode), op.caller.uid)


def remove(op: Op, request: Remove) -> None:
    parent = op.edit_directory(request.parent, CHANGE)
    for name in request.name, *request.more[: limits.SLICE_ITEMS]:
        if (inode := removable(op, parent, name)) is None:
            raise refusal(errno.ENOENT)
        _discard(op, parent, name, inode, request.directory)
        op.show(inode)
    op.show(parent)
    if request.claim and not op.deferred and may_claim(op, parent):
        _claim_neighbours(op, parent, filter(None, map(op.find, request.claim[: limits.LIST_PAGE_ENTRIES])))


def _claim_neighbours(op: Op, parent: Inode, inodes: Iterable[Inode]) -> None:
    """Let the session defer the removal of files that nobody else is writing."""
    deferrers, here = op.state.coherence.deferrers, parent.ino
    plain = [inode for inode in inodes if here in inode.links and not (inode.read_only or inode.doubtful)]
    op.let_defer(parent, *[inode for inode in plain if not deferrers.others(inode.ino, op.session)])


def rename(op: Op, request: Rename) -> None:
    if request.flags not in (0, RENAME_NOREPLACE, RENAME_EXCHANGE):
        raise refusal(errno.EINVAL)
    parent, new_parent = (
        op.edit_directory(request.parent, CHANGE),
        op.edit_directory(request.new_parent, CHANGE),
    )
    inode, target = removable(op, parent, request.name), removable(op, new_parent, request.new_name)
    exchange = request.flags == RENAME_EXCHANGE
    if inode is None or (exchange and target is None):
        raise refusal(errno.ENOENT)
    if target and request.flags == RENAME_NOREPLACE:
        raise refusal(errno.EEXIST)
    op.show(parent, new_parent, inode, *filter(None, [target]))
    op.result.ino = inode.ino
    if target is inode:
        op.result.ino = 0  # two names of one file: nothing is done
        return
    _check_move(op, inode, parent, new_parent)
    if target and exchange:
        _check_move(op, target, new_parent, parent)
        tree.detach(op, new_parent, request.new_name, target)
    elif target:
        if target.ino in op.state.chain(parent.ino):
            raise refusal(errno.ENOTEMPTY)
        _discard(op, new_parent, request.new_name, target, stat.S_ISDIR(inode.mode))
    tree.detach(op, parent, request.name, inode)
    tree.attach(op, new_parent, request.new_name, inode)
    if target and exchange:
        tree.attach(op, parent, request.name, target)


def _check_move(op: Op, inode: Inode, parent: Inode, new_parent: Inode) -> None:
    op.may_change(inode)
    if stat.S_ISDIR(inode.mode) and parent is not new_parent:
        if inode.ino in op.state.chain(new_parent.ino):
            raise refusal(errno.EINVAL, "a directory cannot move into itself")
        op.caller.require(inode, os.W_OK)
        if _is_limited(op, new_parent):
            op.recall_directories(inode)
