"""Pieces: immutable byte strings of up to one block, under ids that are never used twice.

- A small piece is written in the same batch as the record that points to it. Large ones are stored first,
  durably, as one run of the bulk store. A run that no batch came to point to is swept up.
- A run's piece is removed only after the batch that released it is durable.
- Memory changes only after a batch is written, so a refused batch leaves no trace.
"""

import contextlib
import logging
import struct
from collections.abc import Iterator
from typing import NamedTuple

import trio

from gfs_proto import limits
from gfs_server.storage.bulk import INDEX_BITS, Buffer, Bulk
from gfs_server.storage.disk import DamageError, Disk, DiskError

log = logging.getLogger(__name__)

SMALL = b"p"
_RUN = b"r"
_MOSTLY_DEAD = b"q"
_PARTLY_DEAD = b"w"
_TOTALS_KEY = b"#"
_TOTALS = struct.Struct(">8q")
_RUN_HEAD = struct.Struct(">II")
_IN_BULK = 1 << 63
_INDEX_MASK = (1 << INDEX_BITS) - 1


class Totals(NamedTuple):
    replicas: int = 0
    used_bytes: int = 0
    next_piece: int = 1
    next_run: int = 1
    small_bytes: int = 0
    small_dead_bytes: int = 0
    run_dead_bytes: int = 0
    epoch: int = 0  # counts tombstone periods of running time


class Run(NamedTuple):
    live_bytes: int
    dead_bytes: int
    dead: int  # a bit for each piece that is released and still takes room


class Change:
    """One batch in the making."""

    __slots__ = ("batch", "large", "released", "replicas", "small", "small_bytes", "used_bytes")

    def __init__(self) -> None:
        self.batch: dict[bytes, bytes | None] = {}
        self.large: list[Buffer] | None = None  # the new run, if this change makes one
        self.released: list[tuple[int, int]] = []  # (piece, length)
        self.small = self.small_bytes = self.replicas = self.used_bytes = 0


class Pieces:
    def __init__(self, disk: Disk, bulk: Bulk) -> None:
        self._disk = disk
        self._bulk = bulk
        record = disk.get(_TOTALS_KEY)
        self.totals = Totals(*_TOTALS.unpack(record)) if record else Totals()
        self._next_run = max(self.totals.next_run, bulk.last_run() + 1)
        self.freed = trio.Event()
        """Set when there may be something to sweep."""

    def space(self) -> tuple[int, int]:
        total, free = self._disk.space()
        return total, max(0, free - min(total // 8, limits.DISK_RESERVE_BYTES_MAX))

    def add(self, change: Change, data: Buffer) -> int:
        """The id that `data` will have if `change` is the next to be committed."""
        if change.large is not None and len(data) >= limits.RUN_PIECE_BYTES_MIN:
            change.large.append(data)
            return _IN_BULK | self._next_run << INDEX_BITS | len(change.large) - 1
        piece = self.totals.next_piece + change.small
        change.small += 1
        change.small_bytes += len(data)
        change.batch[SMALL + piece.to_bytes(8)] = bytes(data)
        return piece

    def draft(self, large: list[Buffer]) -> contextlib.AbstractAsyncContextManager[None]:
        """The next run is likely to begin with these. A disk that is nearly full is not risked on a guess."""
        size = sum(map(len, large))
        with contextlib.suppress(DiskError):  # the mutation will meet it too, and report it
            if size >= limits.RUN_BYTES_MIN and 2 * size <= self.space()[1]:
                return self._bulk.draft(self._next_run, large)
        return contextlib.nullcontext()

    def fetch(self, pieces: list[int]) -> list[bytes | None]:
        if not pieces or max(pieces) < _IN_BULK:
            return self._disk.get_many([SMALL + piece.to_bytes(8) for piece in pieces])
        large = self._bulk.get_many([piece - _IN_BULK for piece in pieces if piece >= _IN_BULK])
        if len(large) == len(pieces):
            return large
        sources = iter(self.fetch([piece for piece in pieces if piece < _IN_BULK])), iter(large)
        return [next(sources[piece >= _IN_BULK]) for piece in pieces]

    def commit(self, change: Change, *, small_swept: int = 0, run_swept: int = 0, epochs: int = 0) -> None:
        batch, old = change.batch, self.totals
        small_dead, run_dead = self._release(change) if change.released else (0, 0)
        for orphan in range(old.next_run, self._next_run):  # left by a crash, or by a refused batch
            _put_run(batch, orphan, Run(0, 0, 0))
        if change.large:
            run = self._next_run
            self._next_run += 1
            self._bulk.store(run, change.large)
            batch[_RUN + run.to_bytes(8)] = _RUN_HEAD.pack(sum(map(len, change.large)), 0)
        totals = (
            old.replicas + change.replicas,
            old.used_bytes + change.used_bytes,
            old.next_piece + change.small,
            self._next_run,
            old.small_bytes + change.small_bytes - small_dead,
            old.small_dead_bytes + small_dead - small_swept,
            old.run_dead_bytes + run_dead - run_swept,
            old.epoch + epochs,
        )
        batch[_TOTALS_KEY] = _TOTALS.pack(*totals)
        self._disk.write(batch)
        self.totals = Totals._make(totals)
        if change.released:
            self.freed.set()

    def _release(self, change: Change) -> tuple[int, int]:
        small_bytes = run_bytes = 0
        runs: dict[int, list[int]] = {}
        for piece, length in change.released:
            if piece >= _IN_BULK:
                tally = runs.setdefault(piece - _IN_BULK >> INDEX_BITS, [0, 0])
                tally[0] += length
                tally[1] |= 1 << (piece & _INDEX_MASK)
            elif piece:
                change.batch[SMALL + piece.to_bytes(8)] = None
                small_bytes += length
        for number, (length, bits) in runs.items():
            if run := self._run(number):
                _put_run(change.batch, number, Run(run[0] - length, run[1] + length, run[2] | bits))
                run_bytes += length
        return small_bytes, run_bytes

    def _run(self, number: int) -> Run | None:
        try:
            record = self._disk.get(_RUN + number.to_bytes(8))
        except DamageError:
            return None  # better to keep its space for good than to guess what is live
        if record is None:
            return None
        live_bytes, dead_bytes = _RUN_HEAD.unpack_from(record)
        return Run(live_bytes, dead_bytes, int.from_bytes(record[_RUN_HEAD.size :]))

    def short_of_space(self) -> bool:
        total, available = self.space()
        return available < max(total // 16, self.totals.small_dead_bytes + self.totals.run_dead_bytes)

    async def reclaim(self) -> None:
        """Compact whatever is worth it now."""
        if self.totals.next_run < self._next_run:
            self.commit(Change())
        await self._reclaim_runs(_MOSTLY_DEAD)
        short = self.short_of_space()
        if short:
            await self._reclaim_runs(_PARTLY_DEAD)
        dead_bytes = self.totals.small_dead_bytes
        # A compaction copies all the live small pieces, so it must win back a fair share of them.
        if dead_bytes > max(limits.MIB, self.totals.small_bytes // (32 if short else 2)):
            await self._disk.compact(SMALL, SMALL + b"\xff")
            self.commit(Change(), small_swept=dead_bytes)

    async def _reclaim_runs(self, queue: bytes) -> None:
        start = queue
        while page := self._disk.scan(start, queue + b"\xff", limits.SCAN_KEYS_MAX):
            start = page[-1][0] + b"\0"
            numbers = [int.from_bytes(key[1:]) for key, _ in page]
            runs = {number: run for number in numbers if (run := self._run(number))}
            await self._disk.sync()
            for group in _groups(runs):
                await self._drop(group)

    async def _drop(self, group: dict[int, Run]) -> None:
        try:
            await self._bulk.drop(
                [(number, set_bits(run.dead) if run.live_bytes else None) for number, run in group.items()]
            )
        except DamageError as error:
            if len(group) > 1:
                for number, run in group.items():
                    await self._drop({number: run})
                return
            log.error("a damaged file stays behind: %s", error)
        change = Change()
        for number, swept in group.items():
            now = self._run(number) or swept  # more may have died meanwhile
            left = Run(now.live_bytes, now.dead_bytes - swept.dead_bytes, now.dead & ~swept.dead)
            _put_run(change.batch, number, left if swept.live_bytes else None)
        self.commit(change, run_swept=sum(run.dead_bytes for run in group.values()))

    async def sweep(self) -> None:
        while True:
            self.freed = trio.Event()
            try:
                await self.reclaim()
            except DiskError as error:
                log.warning("cannot give space back yet: %s", error)
                await trio.sleep(3 * limits.SWEEP_PAUSE_SECONDS)
                if self._disk.failed:
                    await trio.sleep_forever()
                continue
            # Space may run short with nothing more being freed, so look again now and then.
            with trio.move_on_after(5 * limits.SWEEP_PAUSE_SECONDS):
                await self.freed.wait()
            await trio.sleep(limits.SWEEP_PAUSE_SECONDS)


def set_bits(bits: int) -> list[int]:
    return [index for index, bit in enumerate(reversed(f"{bits:b}")) if bit == "1"]


def _put_run(batch: dict[bytes, bytes | None], number: int, run: Run | None) -> None:
    suffix = number.to_bytes(8)
    batch[_RUN + suffix] = batch[_MOSTLY_DEAD + suffix] = batch[_PARTLY_DEAD + suffix] = None
    if run is not None:
        dead = run.dead.to_bytes((run.dead.bit_length() + 7) // 8)
        batch[_RUN + suffix] = _RUN_HEAD.pack(run.live_bytes, run.dead_bytes) + dead
        if run.dead_bytes >= run.live_bytes:
            batch[_MOSTLY_DEAD + suffix] = b""
        elif run.dead_bytes:
            batch[_PARTLY_DEAD + suffix] = b""


def _groups(runs: dict[int, Run]) -> Iterator[dict[int, Run]]:
    """Neighbouring runs, few enough for one compaction. A gap would drag the files in it along."""
    group: dict[int, Run] = {}
    copied_bytes = 0
    for number, run in runs.items():
        copied_bytes += run.live_bytes
        if group and (
            number - 1 not in group
            or len(group) == limits.SWEEP_RUNS_MAX
            or copied_bytes > limits.SWEEP_COPY_BYTES_MAX
        ):
            yield group
            group, copied_bytes = {}, run.live_bytes
        group[number] = run
    if group:
        yield group
