"""One master's time as the leader: the journal's `Log` on the shared store.

- It leads until `LEAD_SECONDS` after it sent the last write that the store took. Others wait longer than that
  from when they saw the write, so two masters never lead at once.
- A term that has lapsed is over for good. Whatever it had in flight is in the log whole, or not at all.
- Entries are trimmed once every running standby holds them, and sooner only if the log outgrows its bound.
"""

import logging
import math
from collections.abc import Mapping, Sequence

import trio

from gfs_proto import limits
from gfs_proto.standby_pb2 import Head, Part
from gfs_proto.world import World
from gfs_server.master.copies import to_rows
from gfs_server.master.journal import applied_index
from gfs_server.master.standby.log import DATA_TABLES, ENTRIES, SharedLog, advanced, parse, part_key, split
from gfs_server.master.standby.roster import Roster
from gfs_server.master.standby.store import Span
from gfs_server.storage.disk import Disk

log = logging.getLogger(__name__)


class Term:
    def __init__(self, world: World, shared: SharedLog) -> None:
        self.scope = trio.CancelScope()
        """Whatever acts as the leader runs within this."""
        self.ending = f"etcd took no write for {limits.LEAD_SECONDS:g} s"
        self._now = trio.lowlevel.current_clock().current_time
        self._now_ns = world.now_ns
        self._shared = shared
        self._writing = trio.StrictFIFOLock()
        self._sent_at = self._deadline = -math.inf
        self._deadline_ns = 0  # trio's clock stands still while the machine is suspended

    def leading(self) -> bool:
        return self._now() < self._deadline and self._now_ns() < self._deadline_ns

    async def begin(self, holder: int, address: str) -> bool:
        """Try to take the head that was last seen."""
        head = self._shared.draft()
        head.holder, head.address = holder, address
        unfinished = part_key(head.end.index + 1), ENTRIES[1]
        return await self._renew(head, {}, [unfinished]) and self.leading()

    def end(self, reason: str = "") -> None:
        if not self.scope.cancel_called:
            self.ending = reason or self.ending
        self._deadline = -math.inf
        self.scope.cancel()

    async def _renew(self, head: Head, puts: Mapping[bytes, bytes], deletes: Sequence[Span]) -> bool:
        sent_at, sent_ns = self._now(), self._now_ns()
        if not await self._shared.swap(head, puts, deletes):
            return False
        if not self.scope.cancel_called:
            self._sent_at = sent_at
            self._deadline = self.scope.deadline = sent_at + limits.LEAD_SECONDS
            self._deadline_ns = sent_ns + int(limits.LEAD_SECONDS * 1e9)
        return True

    async def _write(self, head: Head, puts: Mapping[bytes, bytes], deletes: Sequence[Span] = ()) -> None:
        if not self.leading():
            self.end()
        elif not await self._renew(head, puts, deletes):
            self.end("the log in etcd is no longer ours")
        if self.scope.cancel_called:
            await trio.sleep_forever()

    async def append(self, index: int, batch: Mapping[bytes, bytes | None]) -> None:
        pieces = split(to_rows(batch).SerializeToString())
        async with self._writing:
            for number, data in enumerate(pieces):
                head, more = self._shared.draft(), number + 1 < len(pieces)
                part = Part(after_id=head.end.last_id, offset_bytes=head.written_bytes, data=data, more=more)
                if not more:
                    head.end.CopyFrom(advanced(head.end, batch))
                    head.written_bytes += sum(map(len, pieces)) + limits.LOG_PART_OVERHEAD_BYTES
                    head.used = head.used or any(key.startswith(DATA_TABLES) for key in batch)
                await self._write(head, {part_key(index, number): part.SerializeToString()})

    async def beat(self, disk: Disk) -> None:
        """Hold on to the lead while there is nothing to log, unless our own disk is stuck."""
        sound_at, applied = self._now(), applied_index(disk)
        while True:
            await trio.sleep_until(self._sent_at + limits.LEADER_BEAT_SECONDS)
            async with self._writing:
                before, applied = applied, applied_index(disk)
                if applied > before or applied == self._shared.seen.head.end.index:
                    sound_at = self._now()
                if self._now() > sound_at + limits.APPLY_SECONDS_MAX:
                    self.end("its own disk takes no writes")
                if self._now() >= self._sent_at + limits.LEADER_BEAT_SECONDS:
                    await self._write(self._shared.draft(), {})

    async def trim(self, disk: Disk, roster: Roster) -> None:
        while True:
            applied = applied_index(disk)
            await disk.sync()
            await self._trim_to(min(applied, roster.held_by_all()))
            head = self._shared.seen.head
            while head.written_bytes - head.trimmed_bytes > limits.LOG_BYTES_MAX and head.floor < applied:
                log.warning("trimming entries that a standby may lack, since the log has outgrown its bound")
                await self._trim_to((head.floor + applied + 1) // 2)
                head = self._shared.seen.head
            await self._shared.store.compact()
            await trio.sleep(limits.TRIM_SECONDS)

    async def _trim_to(self, goal: int) -> None:
        shared = self._shared
        while (floor := min(goal, shared.seen.head.floor + limits.TRIM_ENTRIES_MAX)) > shared.seen.head.floor:
            written_bytes = shared.seen.head.written_bytes
            kept = await shared.store.read((part_key(floor + 1), part_key(floor + 1, 1)), 1)
            async with self._writing:
                head = shared.draft()
                doomed = part_key(head.floor + 1), part_key(floor + 1)
                head.floor = floor
                head.trimmed_bytes = parse(Part, kept[0][1]).offset_bytes if kept else written_bytes
                await self._write(head, {}, [doomed])
