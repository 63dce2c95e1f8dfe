"""The replicas that a chunkserver holds.

- Each change is one batch, unsynced: state, blocks and receipts move together or not at all.
- The state says which blocks exist. A block or a piece that should exist and does not is damage, not zeros.
- Equal stamps mean equal bytes, on any replica of a chunk.
- Damage is recorded wherever it is met, and only `install` or `delete` clears it.
"""

import contextlib
import struct
from collections.abc import Iterator, Sequence
from pathlib import Path
from typing import NamedTuple

import trio

from gfs_proto import limits
from gfs_proto.errors import SetupError
from gfs_proto.limits import BLOCK_BYTES
from gfs_server.chunkserver import blocks as layout
from gfs_server.chunkserver.blocks import Writes
from gfs_server.chunkserver.pieces import SMALL, Change, Pieces, set_bits
from gfs_server.storage.bulk import Buffer, Bulk
from gfs_server.storage.disk import DamageError, Disk, DiskError, scan_all
from gfs_server.storage.engine import prepare_process
from gfs_server.storage.rocks import RocksDisk
from gfs_server.storage.rocks_bulk import RocksBulk

__all__ = ["Buffer", "Bulk", "Replicas", "State", "open_replicas"]

_STATE = b"s"
_BLOCK = b"b"
_RECEIPT = b"c"
_TOMBSTONE = b"t"
_TOMBSTONE_BY_AGE = b"u"
_STATE_HEAD = struct.Struct(">QQQII?")
_BLOCK_SUFFIXES = [block.to_bytes(2) for block in range(limits.CHUNK_BYTES // BLOCK_BYTES)]
_EVERY_BLOCK = (1 << len(_BLOCK_SUFFIXES)) - 1
_PAST = b"\xff" * 9


class State(NamedTuple):
    version: int = 0  # the highest fenced
    written: int = 0  # the version under which the last mutation was applied
    serial: int = 0
    length: int = 0
    stored: int = 0  # bytes up to the length, less holes
    damaged: bool = False


_Entry = tuple[State, int]
"""A state, and a bit for each block that is not a hole."""
_ABSENT: _Entry = State(), 0


def _stored(present: int, length: int) -> int:
    slack = -length % BLOCK_BYTES if present >> length // BLOCK_BYTES else 0
    return present.bit_count() * BLOCK_BYTES - slack


class Replicas:
    def __init__(self, disk: Disk, bulk: Bulk) -> None:
        self.disk = disk
        self.newly_damaged: dict[int, None] = {}
        self._pieces = Pieces(disk, bulk)
        self._cache: dict[int, _Entry] = {}

    @property
    def count(self) -> int:
        return self._pieces.totals.replicas

    @property
    def used_bytes(self) -> int:
        return self._pieces.totals.used_bytes

    @property
    def pending_free_bytes(self) -> int:
        """Freed, and not yet given back to the file system."""
        return self._pieces.totals.small_dead_bytes + self._pieces.totals.run_dead_bytes

    def space(self) -> tuple[int, int]:
        """Total bytes, and those available once room is kept for compaction and deletion."""
        return self._pieces.space()

    def state(self, handle: int) -> State | None:
        entry = self._entry(handle)
        return None if entry is _ABSENT else entry[0]

    def listing(self, after: int, limit: int) -> list[tuple[int, State]]:
        rows = self.disk.scan(_STATE + after.to_bytes(8) + b"\0", _STATE + _PAST, limit)
        return [(int.from_bytes(key[1:]), State._make(_STATE_HEAD.unpack_from(row))) for key, row in rows]

    def read(self, handle: int, offset: int, length: int) -> list[Buffer]:
        """Exactly `length` verified bytes, with zeros for holes and past the end."""
        if length <= 0:
            return []
        stop = offset + length
        numbers = range(offset // BLOCK_BYTES, (stop - 1) // BLOCK_BYTES + 1)
        try:
            records = self._records(handle, self._entry(handle)[1], numbers)
            spans = [(record, 0, BLOCK_BYTES) for record in records]
            spans[-1] = records[-1], 0, (stop - 1) % BLOCK_BYTES + 1
            spans[0] = records[0], offset % BLOCK_BYTES, spans[0][2]
            return layout.read(self._pieces, spans)
        except DamageError:
            self._mark_damaged(handle)
            raise

    def receipt(self, handle: int, writer: int) -> bytes | None:
        try:
            return self.disk.get(_RECEIPT + handle.to_bytes(8) + writer.to_bytes(8))
        except DamageError:
            self._mark_damaged(handle)
            raise

    def receipts(self, handle: int) -> list[tuple[int, bytes]]:
        prefix = _RECEIPT + handle.to_bytes(8)
        try:
            return [
                (int.from_bytes(key[9:]), row) for key, row in scan_all(self.disk, prefix, prefix + _PAST)
            ]
        except DamageError:
            self._mark_damaged(handle)
            raise

    def stamps(self, handle: int) -> dict[int, bytes]:
        present = self._entry(handle)[1]
        numbers = set_bits(present)
        try:
            records = self._records(handle, present, numbers)
        except DamageError:
            self._mark_damaged(handle)
            raise
        return {block: record[: layout.STAMP.size] for block, record in zip(numbers, records, strict=True)}

    def was_deleted(self, handle: int) -> bool:
        return self.disk.get(_TOMBSTONE + handle.to_bytes(8)) is not None

    def draft(self, writes: Writes) -> contextlib.AbstractAsyncContextManager[None]:
        """Changes nothing, but a `mutate` of these very writes inside the block waits less for the disk."""
        pieces = []
        for _, data in writes:
            if isinstance(data, int) or len(data) != BLOCK_BYTES:
                break
            pieces.append(data)
        return self._pieces.draft(pieces)

    def mutate(
        self,
        handle: int,
        version: int,
        serial: int,
        writes: Writes,
        receipt: tuple[int, bytes] | None = None,
    ) -> State:
        """Apply writes in order."""
        old = before, present = self._entry(handle)
        edits, length = layout.split(writes, before.length)
        change = _change([data for _, data in writes if not isinstance(data, int)])
        name = handle.to_bytes(8)
        prefix, stamp = _BLOCK + name, layout.STAMP.pack(version, serial)
        try:
            records = self._records(handle, present, list(edits))
            for (block, block_edits), record in zip(edits.items(), records, strict=True):
                new = layout.rewrite(self._pieces, change, record, stamp, block_edits)
                if new or record:
                    change.batch[prefix + _BLOCK_SUFFIXES[block]] = new
                    if not (new and record):
                        present ^= 1 << block
        except DamageError:
            self._mark_damaged(handle)
            raise
        if receipt is not None:
            change.batch[_RECEIPT + name + receipt[0].to_bytes(8)] = receipt[1]
        state = State(version, version, serial, length, _stored(present, length), before.damaged)
        return self._commit(handle, change, old, state, present)

    def fence(self, handle: int, version: int) -> State:
        old = state, present = self._entry(handle)
        if old is not _ABSENT and version <= state.version:
            return state
        return self._commit(handle, Change(), old, state._replace(version=version), present)

    def install(
        self,
        handle: int,
        state: State,
        stamps: dict[int, bytes],
        blocks: dict[int, Buffer],
        receipts: list[tuple[int, bytes]],
    ) -> State:
        """Become a copy of another replica, given its blocks that differ. A fence is never lowered."""
        if not 0 <= state.length <= limits.CHUNK_BYTES or any(len(b) > BLOCK_BYTES for b in blocks.values()):
            raise ValueError("a replica or a block is too long")
        if any(block < 0 or len(stamp) != layout.STAMP.size for block, stamp in stamps.items()):
            raise ValueError("a stamp is malformed")
        stamps = {block: stamp for block, stamp in stamps.items() if block * BLOCK_BYTES < state.length}
        kept = [block for block in stamps if block not in blocks]
        old = self._entry_or_guess(handle)
        ours = self.stamps(handle) if kept else {}
        if (old[0].damaged and kept) or any(ours.get(block) != stamps[block] for block in kept):
            raise DamageError(f"chunk {handle:x} lacks a sound block that the copy leaves out")
        change = _change(list(blocks.values()))
        self._clear(handle, change, old[1] & ~sum(1 << block for block in kept))
        name = handle.to_bytes(8)
        for block, stamp in sorted(stamps.items()):
            room = state.length - block * BLOCK_BYTES
            record = b""
            edit: layout.Edit
            if block in blocks:
                data = memoryview(blocks[block])[:room] or b"\0"
                edit = 0, len(data), data
            elif room < BLOCK_BYTES and state.length < old[0].length:
                record = self._records(handle, old[1], [block])[0]
                edit = room, BLOCK_BYTES, None  # or growing again would bring the cut bytes back
            else:
                continue
            key = _BLOCK + name + _BLOCK_SUFFIXES[block]
            change.batch[key] = layout.rewrite(self._pieces, change, record, stamp, [edit])
        change.batch.update({_RECEIPT + name + writer.to_bytes(8): row for writer, row in receipts})
        present = sum(1 << block for block in stamps)
        state = state._replace(
            version=max(state.version, old[0].version), stored=_stored(present, state.length), damaged=False
        )
        self._commit(handle, change, old, state, present)
        self.newly_damaged.pop(handle, None)
        return state

    def delete(self, handle: int) -> None:
        old = self._entry_or_guess(handle)
        name, epoch = handle.to_bytes(8), self._pieces.totals.epoch.to_bytes(8)
        change = Change()
        if old is not _ABSENT:
            self._clear(handle, change, old[1])
            change.batch[_STATE + name] = None
            change.replicas, change.used_bytes = -1, -old[0].stored
        change.batch[_TOMBSTONE + name] = epoch
        change.batch[_TOMBSTONE_BY_AGE + epoch + name] = b""
        self._pieces.commit(change)
        self._cache.pop(handle, None)
        self.newly_damaged.pop(handle, None)

    async def sweep(self) -> None:
        """For ever, give freed space back to the file system and drop old tombstones."""
        async with trio.open_nursery() as nursery:
            nursery.start_soon(self._pieces.sweep)
            while True:
                await trio.sleep(limits.TOMBSTONE_SECONDS)
                with contextlib.suppress(DiskError):  # they keep until the next round
                    await self._age_tombstones()

    async def _age_tombstones(self) -> None:
        """Drop those made before the period that ends now: they have lived through all of it."""
        start, end = _TOMBSTONE_BY_AGE, _TOMBSTONE_BY_AGE + self._pieces.totals.epoch.to_bytes(8)
        while page := self.disk.scan(start, end, limits.SCAN_KEYS_MAX):
            batch: dict[bytes, bytes | None] = {key: None for key, _ in page}
            for key, _ in page:
                if self.disk.get(_TOMBSTONE + key[9:]) == key[1:9]:  # else it was deleted again since
                    batch[_TOMBSTONE + key[9:]] = None
            self.disk.write(batch)
            start = page[-1][0]
            await trio.lowlevel.checkpoint()
        self._pieces.commit(Change(), epochs=1)

    def _entry(self, handle: int) -> _Entry:
        if entry := self._cache.get(handle):
            return entry
        try:
            row = self.disk.get(_STATE + handle.to_bytes(8))
        except DamageError:
            self.newly_damaged[handle] = None
            raise
        if row is None:
            return _ABSENT
        entry = State._make(_STATE_HEAD.unpack_from(row)), int.from_bytes(row[_STATE_HEAD.size :])
        self._remember(handle, entry)
        return entry

    def _entry_or_guess(self, handle: int) -> _Entry:
        try:
            return self._entry(handle)
        except DamageError:
            return State(damaged=True), _EVERY_BLOCK

    def _remember(self, handle: int, entry: _Entry) -> None:
        if len(self._cache) >= limits.REPLICA_STATES_CACHED_MAX:
            self._cache.clear()  # a miss costs microseconds, less than keeping an order would
        self._cache[handle] = entry

    def _records(self, handle: int, present: int, numbers: Sequence[int]) -> list[bytes]:
        """The record of each block; a hole's is empty."""
        prefix = _BLOCK + handle.to_bytes(8)
        keys = [prefix + _BLOCK_SUFFIXES[block] for block in numbers if present >> block & 1]
        found = [record for record in self.disk.get_many(keys) if record] if keys else []
        if len(found) < len(keys):
            raise DamageError(f"chunk {handle:x} has lost a block")
        if len(found) == len(numbers):
            return found
        records = iter(found)
        return [next(records) if present >> block & 1 else b"" for block in numbers]

    def _clear(self, handle: int, change: Change, unwanted: int) -> None:
        """Remove some blocks and all receipts. What an unreadable record pointed to keeps its space."""
        name = handle.to_bytes(8)
        for block in set_bits(unwanted):
            key = _BLOCK + name + _BLOCK_SUFFIXES[block]
            change.batch[key] = None
            with contextlib.suppress(DamageError):
                layout.release(change, layout.fragments(self.disk.get(key) or b""))
        with contextlib.suppress(DamageError):
            for key, _ in scan_all(self.disk, _RECEIPT + name, _RECEIPT + name + _PAST):
                change.batch[key] = None

    def _commit(self, handle: int, change: Change, old: _Entry, state: State, present: int) -> State:
        name = handle.to_bytes(8)
        change.batch[_STATE + name] = _STATE_HEAD.pack(*state) + present.to_bytes(
            (present.bit_length() + 7) // 8
        )
        change.used_bytes = state.stored - old[0].stored
        if old is _ABSENT:
            change.replicas = 1
            change.batch[_TOMBSTONE + name] = None
        self._pieces.commit(change)
        self._remember(handle, (state, present))
        return state

    def _mark_damaged(self, handle: int) -> None:
        self.newly_damaged[handle] = None
        with contextlib.suppress(DiskError):  # if the mark is lost, the damage is met again
            old = state, present = self._entry(handle)
            if old is not _ABSENT and not state.damaged:
                state = state._replace(damaged=True)
                self._remember(handle, (state, present))
                self._commit(handle, Change(), old, state, present)


def _change(buffers: list[Buffer]) -> Change:
    change = Change()
    if sum(map(len, buffers)) >= limits.RUN_BYTES_MIN:
        change.large = []
    return change


@contextlib.contextmanager
def open_replicas(folder_path: Path | str, *, prime: bool = False) -> Iterator[Replicas]:
    prepare_process()
    with (
        contextlib.closing(RocksDisk(Path(folder_path, "index"), SMALL, prime=prime)) as disk,
        contextlib.closing(RocksBulk(Path(folder_path, "bulk"))) as bulk,
    ):
        try:
            replicas = Replicas(disk, bulk)
        except DiskError as error:
            raise SetupError(f"{folder_path} is damaged ({error}); empty it to start anew") from None
        yield replicas
