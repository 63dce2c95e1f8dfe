"""Write-behind: one file's data on its way to the chunkservers, in bounded batches that commit in order.

When a batch fails, so do those behind it, and the error waits for each descriptor's next write, and for its
`fsync` or `close`.
"""

import contextlib
import errno
import itertools
import logging
from collections import deque
from collections.abc import Sequence

import trio

from gfs_proto import limits, methods
from gfs_proto.access import Caller
from gfs_proto.buffers import fitting
from gfs_proto.errors import refusal
from gfs_proto.master_pb2 import Result
from gfs_proto.metadata_pb2 import Inode, Mark
from gfs_proto.rpc import Buffer
from gfsfuse.client.leases import Leases
from gfsfuse.client.request import Request
from gfsfuse.client.spans import Spans
from gfsfuse.client.writer import Links, Writer
from gfsfuse.vfs import places
from gfsfuse.vfs.cache import Cache
from gfsfuse.vfs.nodes import Node

log = logging.getLogger(__name__)

_BUFFER_OVERHEAD_BYTES = 64  # so that tiny writes are bounded too
_REPORT_TICKS = 10  # a file that stays open still shows in `df` and quotas


class Batch:
    __slots__ = ("after", "buffered", "done", "error", "offsets", "records", "spans", "urgent", "weight")

    def __init__(self) -> None:
        self.spans = Spans()
        self.records: list[Buffer] = []  # a batch has these or spans
        self.offsets: list[int] = []  # of the records that have gone in
        self.weight = 0
        self.buffered = False  # a call has returned on the strength of it
        self.urgent = False  # a call waits for it
        self.after: Request[Result] | None = None  # a deferred change that must be durable first
        self.done = trio.Event()
        self.error: OSError | None = None


class Backlog:
    """All of one client's files that are being written."""

    def __init__(self, cache: Cache, links: Links) -> None:
        self.cache = cache
        self.links = links
        self.bytes = 0
        self.files: dict[Writing, None] = {}
        self.room = trio.lowlevel.ParkingLot()
        self._idle = trio.lowlevel.ParkingLot()
        cache.on_expiry.append(self._abandon)

    def of(self, node: Node, caller: Caller) -> Writing:
        if node.writing is None:
            node.writing = Writing(self, node, caller)
            self.files[node.writing] = None
            self._idle.unpark()
        return node.writing

    def _abandon(self) -> None:
        for writing in list(self.files):
            writing.abandon()

    async def run(self) -> None:
        for tick in itertools.count():
            if not self.files:
                await self._idle.park()
            await trio.sleep(limits.WRITE_BEHIND_SECONDS)
            for writing in list(self.files):
                writing.tick(report=tick % _REPORT_TICKS == 0)


class Writing:
    def __init__(self, backlog: Backlog, node: Node, caller: Caller) -> None:
        self._backlog = backlog
        self._session = backlog.cache.session
        self._node = node
        self.leases = Leases(self._session, node.ino, self, caller)
        self._writer = Writer(backlog.links, self.leases)
        self._open: Batch | None = None
        self._flying: deque[Batch] = deque()
        self._bytes = 0
        self._stored_bytes = 0  # roughly how much of what was written the master's count lacks
        self._appended = False
        self._ticked: Batch | None = None
        self.handles = 0
        self.written_ns = 0
        self.error = refusal(errno.EIO)
        self.failures = 0

    def may_defer(self) -> bool:
        return self._node.deferring and self._session.trusted()

    def moved(self) -> None:
        self._node.moved()

    def advanced(self, handle: int, mark: Mark) -> None:
        places.advance(self._node, handle, mark)

    def _batches(self) -> list[Batch]:
        return [*self._flying, self._open] if self._open else list(self._flying)

    @property
    def unplaced(self) -> bool:
        """Records or punches are pending, whose effect is known only once they are committed."""
        return any(not batch.spans.data for batch in self._batches())

    def overlay(self, attr: Inode) -> Inode:
        end = max([self.leases.end, *(batch.spans.end for batch in self._batches() if batch.spans.data)])
        if end <= attr.size and self.written_ns <= attr.touched_ns:
            return attr
        merged = Inode()
        merged.CopyFrom(attr)
        merged.size = max(attr.size, end)
        merged.stored = max(attr.stored, min(self._stored_bytes, merged.size))
        if self.written_ns > attr.touched_ns:
            merged.mtime_ns, merged.ctime_ns = self.written_ns, max(self.written_ns, attr.ctime_ns)
        return merged

    def pending_in(self, start: int, end: int) -> tuple[list[tuple[int, Buffer]], int]:
        """The uncommitted writes within a range, in order, and the end of all that there are."""
        found: list[tuple[int, Buffer]] = []
        spans = [batch.spans for batch in self._batches() if batch.spans.data]
        for inside in (each.within(start, end) for each in spans if each.start < end and start < each.end):
            found += inside
        return found, max((each.end for each in spans), default=0)

    @property
    def crowded(self) -> bool:
        return (
            self._bytes >= limits.WRITE_BEHIND_FILE_BYTES or self._backlog.bytes >= limits.WRITE_BEHIND_BYTES
        )

    async def make_room(self) -> None:
        while self.crowded:
            if not self._flying:
                self._seal()
            await self._backlog.room.park()

    def write(self, offset: int, data: Buffer) -> None:
        batch = self._open
        if batch is None or not batch.spans.data:
            batch = self._begin()
        spans = batch.spans
        spans.add(offset, len(data))
        spans.data.append(data)
        batch.buffered = True
        self._grew(batch, len(data))
        if spans.size >= limits.MUTATION_BYTES or len(spans.offsets) >= limits.MUTATION_SPANS_MAX:
            self._seal()

    def append(self, records: Sequence[Buffer], buffered: bool) -> tuple[Batch, range]:
        """Queue the first record, and those after it that fit in its batch. Returns their indexes there."""
        batch = self._open
        if batch is None or not batch.records or batch.weight + len(records[0]) > limits.MUTATION_BYTES:
            batch = self._begin()
        first, size = len(batch.records), len(records[0])
        if len(records) > 1:
            lengths = list(map(len, records[: limits.MUTATION_SPANS_MAX - first]))
            records = records[: max(1, fitting(lengths, limits.MUTATION_BYTES - batch.weight))]
            size = sum(lengths[: len(records)])
        batch.records += records
        batch.buffered |= buffered
        self._appended = True
        self._grew(batch, size, len(records))
        if len(batch.records) >= limits.MUTATION_SPANS_MAX:
            self._seal()
        return batch, range(first, len(batch.records))

    def punch(self, offset: int, length: int) -> Batch:
        batch = self._begin()
        batch.spans.add(offset, length)
        self._grew(batch, 0)
        self._seal()
        return batch

    def _begin(self) -> Batch:
        self._seal()
        self._open = Batch()
        return self._open

    def _grew(self, batch: Batch, length: int, buffers: int = 1) -> None:
        weight = length + buffers * _BUFFER_OVERHEAD_BYTES
        batch.weight += weight
        self._bytes += weight
        self._backlog.bytes += weight
        self._stored_bytes += length
        if (change := self._node.unsynced) and change.method is not methods.MAKE:
            batch.after = change  # or a crash could keep the data, and lose the chmod that guards it
        self.written_ns = max(self._session.world.now_ns(), self._node.attr.touched_ns + 1)

    def hurry(self) -> None:
        """Send the open batch as soon as that gains anything. Until then, others may still join it."""
        if self._open:
            self._open.urgent = True
            pushed = self._open.weight > limits.INLINE_BYTES_MAX  # while the batch before it commits
            if len(self._flying) <= pushed:
                self._seal()

    async def drain(self) -> None:
        """Return once all that was written so far is committed or has failed."""
        last = self._open or (self._flying[-1] if self._flying else None)
        if last:
            self.hurry()
            await last.done.wait()

    def _seal(self) -> None:
        if batch := self._open:
            self._open, previous = None, self._flying[-1] if self._flying else None
            self._flying.append(batch)
            self._backlog.cache.nursery.start_soon(self._commit, batch, [previous] if previous else [])

    async def _commit(self, batch: Batch, before: list[Batch]) -> None:
        async def turn() -> None:
            for previous in before:
                await previous.done.wait()
                if previous.error:
                    raise previous.error

        try:
            if batch.error:
                raise batch.error
            if batch.after:
                await self._session.wait(batch.after)
            if not batch.records:
                await self._writer.write(batch.spans, turn, max(self._node.attr.size, self.leases.end))
            while len(batch.offsets) < len(batch.records):
                records = batch.records[len(batch.offsets) :]
                offset, count = await self._writer.append(records, turn)
                batch.offsets += itertools.accumulate(map(len, records[: count - 1]), initial=offset)
        except OSError as error:
            batch.error = error
        except Exception:
            log.exception("a write failed unexpectedly")
            batch.error = refusal(errno.EIO)
        with contextlib.suppress(OSError):
            await turn()
        self._finish(batch)

    def _finish(self, batch: Batch) -> None:
        self._flying.popleft()
        self._bytes -= batch.weight
        self._backlog.bytes -= batch.weight
        batch.spans, batch.records = Spans(), []
        if batch.error:
            if batch.buffered:
                self.error, self.failures = batch.error, self.failures + 1
            self._backlog.cache.drop(self._node)
        if batch.error or (batch.offsets and self._node.cached_read):
            self._backlog.cache.forget_pages(self._node)
        batch.done.set()
        self._backlog.room.unpark_all()
        if self._open and batch.error and not self._flying:
            self._open.error = batch.error
            self._seal()
        elif self._open and self._open.urgent:
            self.hurry()

    def close(self) -> None:
        """The last descriptor has gone. Appenders tend to come back, so their leases linger."""
        if not (self._appended or self._open or self._flying):
            self.leases.report(idle_seconds=0, later=True)

    def tick(self, report: bool) -> None:
        if self._open and self._open is self._ticked:  # so a fast writer still fills whole batches
            self.hurry()
        self._ticked = self._open
        if report or not self.handles:
            lingering_seconds = limits.LEASE_LINGER_SECONDS if self._appended else 0
            self.leases.report(idle_seconds=limits.LEASE_SECONDS if self.handles else lingering_seconds)
        if not (self.handles or self._open or self._flying) and self.leases.settled:
            self._retire()

    def _retire(self) -> None:
        self._backlog.files.pop(self, None)
        if self._node.writing is self:
            self._node.writing, self._node.view = None, None

    def abandon(self) -> None:
        self._writer.abandoned = True
        self._seal()
        self._retire()

    @property
    def abandoned(self) -> bool:
        return self._writer.abandoned
