"""Lazy removal (§4.4): trash that has expired or is in the way, hidden trees, and closed orphans."""

import itertools
import math
import stat
from collections.abc import Sequence
from functools import partial

import trio

from gfs_proto import limits
from gfs_proto.metadata_pb2 import Trashed
from gfs_server.master import chunks, keys, trash, tree
from gfs_server.master.state import State
from gfs_server.master.txn import Txn, transact

_TICK_SECONDS = 1.0
_SHORT_PART = 20  # space is short below this part of a server's disk, or two mutations' worth
_SHORT_BYTES_MAX = 8 * limits.GIB


class Collector:
    def __init__(self, state: State) -> None:
        self._state = state
        self._purged_at = -math.inf
        state.orphans = {keys.first(key): 0.0 for key, _ in state.journal.rows(keys.ORPHAN)}
        state.hidden = {keys.first(key): None for key, _ in state.journal.rows(keys.HIDDEN)}

    async def run(self) -> None:
        state = self._state
        await state.resumed.wait()  # until then, nobody knows which files are open
        await state.gathered.wait()
        while True:
            await trio.sleep(_TICK_SECONDS)
            while state.next_expiry_ns <= state.world.now_ns():
                await transact(state, _expire_trash)
            await self._make_room()
            for root in list(state.hidden):
                await self._remove_tree(root)
            now = trio.current_time()
            due = [ino for ino, when in state.orphans.items() if when <= now]
            due = [ino for ino in due if ino not in state.coherence.pins.by_ino]
            for batch in itertools.batched(due, limits.SLICE_ITEMS, strict=False):
                await transact(state, partial(_free_orphans, inos=batch))

    async def _make_room(self) -> None:
        """Purge the oldest trash, as much as servers lack. What is being freed counts as free."""
        state = self._state
        lacking = limits.MIB * state.disk_is_low
        for beat in (server.beat for server in state.up if server.sound):
            enough = max(2 * limits.ROOM_BYTES_MIN, min(beat.total_bytes // _SHORT_PART, _SHORT_BYTES_MAX))
            lacking = max(lacking, enough - beat.available_bytes - beat.freeing_bytes)
        in_transit = any(server.doomed for server in state.up) or any(
            not state.coherence.in_use(ino) for ino in state.orphans
        )
        if in_transit:
            self._purged_at = trio.current_time()
        if lacking <= 0 or trio.current_time() - self._purged_at < 1.5 * limits.HEARTBEAT_SECONDS:
            return
        while lacking > 0 and (freed := await transact(state, lambda txn: _purge_oldest(txn, lacking))):  # noqa: B023
            lacking -= freed
        self._purged_at = trio.current_time()

    async def _remove_tree(self, root: int) -> None:
        stack = [(root, b"")]
        while stack:
            stack[-1:] = await transact(self._state, lambda txn: _empty_some(txn, *stack[-1]))
        await transact(self._state, lambda txn: _release_root(txn, root))


def _expire_trash(txn: Txn) -> None:
    state = txn.state
    start = keys.one(keys.EXPIRY, int(max(0, state.next_expiry_ns)))
    rows = state.journal.scan(start, keys.past(keys.EXPIRY), limits.SLICE_ITEMS)
    state.next_expiry_ns = keys.first(rows[-1][0]) if rows else math.inf
    for key, _ in rows:
        if keys.first(key) > txn.now_ns:
            state.next_expiry_ns = keys.first(key)
            return
        trash.drop(txn, Trashed.FromString(txn.get(keys.one(keys.TRASH, keys.second(key))) or b""))


def _purge_oldest(txn: Txn, wanted_bytes: int) -> int:
    freed = 0
    for _, value in txn.state.journal.scan(keys.TRASH, keys.past(keys.TRASH), limits.SLICE_ITEMS):
        inode = trash.drop(txn, Trashed.FromString(value))
        freed += limits.KIB + (0 if inode.nlink else inode.stored)
        if freed >= wanted_bytes:
            break
    return freed


def _empty_some(txn: Txn, ino: int, after: bytes) -> list[tuple[int, bytes]]:
    """Remove a slice of a directory's entries. Returns what is left, then a subdirectory to empty first."""
    txn.recall([ino])
    directory, entries = txn.inode(ino), tree.entries(txn, ino, after, limits.SLICE_ITEMS)
    txn.recall([child for _, child in entries])
    for name, child in entries:
        inode = txn.inode(child)
        if stat.S_ISDIR(inode.mode) and txn.totals(child).files:
            return [(ino, after), (child, b"")]
        tree.discard(txn, directory, name, inode, deleter=None)
        after = name
    return [(ino, after)] if entries else []


def _release_root(txn: Txn, ino: int) -> None:
    inode = txn.inode(ino)
    if stat.S_ISDIR(inode.mode):
        inode.nlink = 0
        txn.save(inode)
    tree.release(txn, inode)
    txn.put(keys.one(keys.HIDDEN, ino), None)
    txn.effects.append(lambda: txn.state.hidden.pop(ino))


def _free_orphans(txn: Txn, inos: Sequence[int]) -> None:
    state, budget = txn.state, limits.PLACES_PAGE * 4
    txn.recall(inos)
    for ino in inos:
        if state.coherence.in_use(ino):
            txn.notify[ino] = []  # its holders then say whether they have it open
            continue
        inode = txn.inode(ino)
        extents = chunks.extents_from(txn, ino, 0, budget + 1) if stat.S_ISREG(inode.mode) else []
        if len(extents) > budget:
            inode.mode = stat.S_IFREG  # nobody may read the holes that a half-freed file has
            inode.size = 0
            txn.save(inode)
        for extent in extents[:budget]:
            chunks.drop_extent(txn, inode, extent, chunks.get(txn, extent.handle))
        if (budget := budget - len(extents)) < 0:
            return
        txn.free(ino)
        for table in keys.ORPHAN, keys.TOTALS, keys.SNAPSHOT:
            if table == keys.ORPHAN or txn.get(keys.one(table, ino)):
                txn.put(keys.one(table, ino), None)
        txn.effects += partial(state.orphans.pop, ino), partial(state.moved, ino)
