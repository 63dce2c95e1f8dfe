"""Adding and removing names, with the link counts and totals that go with them."""

import errno
import stat

import trio

from gfs_proto import limits
from gfs_proto.attrs import touch
from gfs_proto.errors import refusal
from gfs_proto.metadata_pb2 import Inode, Trashed
from gfs_server.master import keys
from gfs_server.master.txn import Txn

_NS = 10**9


def _weight(txn: Txn, inode: Inode) -> tuple[int, int]:
    if not stat.S_ISDIR(inode.mode):
        return inode.stored, 1
    totals = txn.totals(inode.ino)
    return totals.bytes, totals.files + 1


def link(txn: Txn, parent: Inode, name: bytes, inode: Inode) -> None:
    """Give the inode this name, and change no time."""
    txn.put(keys.entry(parent.ino, name), inode.ino.to_bytes(8))
    if stat.S_ISDIR(inode.mode):
        inode.parent, inode.name = parent.ino, name
        inode.nlink = inode.nlink or 2
        parent.nlink += 1
        txn.effects.append(lambda: txn.state.moved(inode.ino))
    elif inode.nlink >= limits.LINKS_MAX:
        raise refusal(errno.EMLINK)
    else:
        inode.links[parent.ino] += 1
        inode.nlink += 1
    del inode.ancestors[:]
    txn.charge(parent.ino, *_weight(txn, inode))
    txn.save(parent)
    txn.save(inode)


def attach(txn: Txn, parent: Inode, name: bytes, inode: Inode) -> None:
    link(txn, parent, name, inode)
    touch(parent, txn.now_ns)
    inode.ctime_ns = txn.now_ns


def detach(txn: Txn, parent: Inode, name: bytes, inode: Inode) -> None:
    """Take the name away. The caller gives the inode another, or calls `discard`."""
    txn.put(keys.entry(parent.ino, name), None)
    if stat.S_ISDIR(inode.mode):
        inode.parent = 0
        parent.nlink -= 1
        txn.effects.append(lambda: txn.state.moved(inode.ino))
    else:
        inode.nlink -= 1
        inode.links[parent.ino] -= 1
        if not inode.links[parent.ino]:
            del inode.links[parent.ino]
    size, files = _weight(txn, inode)
    txn.charge(parent.ino, -size, -files)
    touch(parent, txn.now_ns)
    inode.ctime_ns = txn.now_ns
    txn.save(parent, gone=name)
    txn.save(inode)


def discard(txn: Txn, parent: Inode, name: bytes, inode: Inode, deleter: int | None) -> None:
    """Remove a name for good, or with a `deleter`, into the trash. A directory must be empty."""
    state = txn.state
    chain, parent_mtime_ns = state.chain(parent.ino), parent.mtime_ns
    detach(txn, parent, name, inode)
    if stat.S_ISDIR(inode.mode):
        inode.nlink = 0
    if not inode.nlink:
        inode.ancestors[:] = chain
    if deleter is None or not (keep_seconds := state.keep_seconds(chain)):
        release(txn, inode)
        return
    entry = Trashed(
        id=state.ids.next(),
        ino=inode.ino,
        path=state.path(chain, name),
        deleted_ns=txn.now_ns,
        expires_ns=txn.now_ns + keep_seconds * _NS,
        owner=inode.uid,
        deleter=deleter,
        size=inode.size,
        mode=inode.mode,
        ancestors=chain,
        parent_mtime_ns=parent_mtime_ns,
    )
    inode.trashed += 1
    txn.put(keys.one(keys.TRASH, entry.id), entry.SerializeToString())
    txn.put(keys.two(keys.EXPIRY, entry.expires_ns, entry.id), b"")
    state.next_expiry_ns = min(state.next_expiry_ns, entry.expires_ns)


def release(txn: Txn, inode: Inode) -> None:
    """If neither a name nor the trash keeps the inode, let it go once nobody has it open."""
    if not (inode.nlink or inode.trashed):
        txn.put(keys.one(keys.ORPHAN, inode.ino), b"")
        due = trio.current_time() + limits.ORPHAN_SECONDS
        txn.effects.append(lambda: txn.state.orphans.__setitem__(inode.ino, due))


def entries(txn: Txn, directory: int, after: bytes, count: int) -> list[tuple[bytes, int]]:
    start = keys.entry(directory, after + b"\0")
    rows = txn.state.journal.scan(start, keys.one(keys.ENTRY, directory + 1), count)
    return [(keys.name(key), int.from_bytes(value)) for key, value in rows]
