"""Re-replication, trimming and rebalancing (§4.3), from a queue, the most endangered chunks first."""

import contextlib
import logging
import math

import trio

from gfs_proto import limits
from gfs_proto.errors import PeerError
from gfs_proto.metadata_pb2 import Chunk, Extent
from gfs_server.master import chunks, keys, placement, procedure
from gfs_server.master.gate import Gate
from gfs_server.master.servers import Server
from gfs_server.master.state import State

log = logging.getLogger(__name__)

_TICK_SECONDS = 0.5
_RETRY_SECONDS = 2.0  # after a repair that did not get there, doubled each time
_RETRY_SECONDS_MAX = 600.0
_REBALANCE_SECONDS = 1.0
_REBALANCE_MOVES = 16  # a round, or one chunk's worth of bytes, so that a new server fills gradually
_SHARE_MAX = 0.2  # of the master's time, for passes that find nothing to do


def good_members(state: State, chunk: Chunk) -> list[Server]:
    suspect = state.suspect.get(chunk.handle, ())
    return [server for server in state.sound(chunk.members) if server.id not in suspect]


def _is_leaving(state: State, chunk: Chunk) -> bool:
    return any(server.record.draining for server in state.sound(chunk.members))


class Repairer:
    def __init__(self, state: State) -> None:
        self._state = state
        self._running = 0
        self._freed = trio.lowlevel.ParkingLot()
        self._retry: dict[int, tuple[float, float]] = {}  # handle -> not before, and the last delay
        self._next_pass = math.inf
        self._cursors: dict[int, int] = {}
        state.wanting = {keys.first(key): limits.REPLICAS_MAX for key, _ in state.journal.rows(keys.NEEDY)}

    async def run(self) -> None:
        state, next_rebalance = self._state, 0.0
        await state.gathered.wait()
        while True:
            await trio.sleep(_TICK_SECONDS)
            if state.repair_due or trio.current_time() >= self._next_pass:
                await self._pass()
            await self._trim_cut_chunks()
            if trio.current_time() > next_rebalance and not self._running:
                await self._rebalance()
                next_rebalance = trio.current_time() + _REBALANCE_SECONDS

    async def _pass(self) -> None:
        state, started, up = self._state, trio.current_time(), list(self._state.up)
        # Events call for passes. Should one be missed, no chunk waits for ever.
        state.repair_due, self._next_pass = False, started + _RETRY_SECONDS_MAX
        for number, handle in enumerate(list(state.wanting)):
            self._count(handle)
            if number % limits.SLICE_ITEMS == 0:
                await trio.lowlevel.checkpoint()
        counting_seconds = trio.current_time() - started
        for number, handle in enumerate(sorted(state.wanting, key=state.wanting.__getitem__)):
            if state.up != up:  # other chunks may now be in more danger
                state.repair_due = True
                return
            await self._mend(handle)
            if number % limits.SLICE_ITEMS == 0:
                await trio.lowlevel.checkpoint()
        await trio.sleep(counting_seconds / _SHARE_MAX)

    def _count(self, handle: int) -> None:
        state = self._state
        if handle not in state.wanting:
            return
        if (chunk := state.chunk(handle)) is None or not (chunk.wants or _is_leaving(state, chunk)):
            self._done(handle)
            return
        good = state.wanting[handle] = len(good_members(state, chunk))
        if good < chunks.goal(chunk) and chunk.mark.serial + chunk.leased:
            state.short[handle] = good
        else:
            state.short.pop(handle, None)

    def _done(self, handle: int) -> None:
        for table in self._state.wanting, self._state.short, self._retry:
            table.pop(handle, None)

    def _later(self, when: float) -> None:
        self._next_pass = min(self._next_pass, when)

    async def _mend(self, handle: int) -> None:
        state = self._state
        while (wanted := self._plan(handle)) is not None:
            chunk = state.chunk(handle)
            targets = [server for server in wanted if chunk and server not in good_members(state, chunk)]
            involved = targets + (good_members(state, chunk)[:1] if targets and chunk else [])
            crowded = any(server.clones >= limits.CLONES_PER_SERVER_MAX for server in involved)
            if self._running < limits.REPAIRS_MAX and not crowded:
                self._start(handle, wanted, involved)
                return
            await self._freed.park()

    def _plan(self, handle: int) -> list[Server] | None:
        """The members to give a chunk, or None if there is nothing to do for it yet."""
        state, now = self._state, trio.current_time()
        chunk = state.chunk(handle)
        if chunk is None or not (chunk.wants or _is_leaving(state, chunk)):
            return None
        if handle in state.procedures:  # it may be a writer's, whose end tells the repairer nothing
            self._later(now)
            return None
        goal, holders, strays = chunks.goal(chunk), state.sound(chunk.members), state.strays.get(handle, {})
        away = [s for s in map(state.servers.get, chunk.members) if s and not s.sound]
        good, doubts = good_members(state, chunk), handle in state.suspect or handle in state.futures
        if not (holders or state.sound(strays)):
            return None
        not_before = self._retry.get(handle, (now,))[0]
        if away and not (doubts or chunk.doubtful):
            not_before = max(not_before, min(s.down_since for s in away) + limits.REPAIR_GRACE_SECONDS)
        if not_before > now:
            self._later(not_before)
            return None
        if not chunk.wants:  # a spare, which would bring a new file to a drained server
            staying = [server for server in holders if not server.record.draining]
            return staying or placement.choose(state.up, [], 1, state.world.random) or None
        able = [server for server in holders if server in good or server.writable]
        wanted = placement.plan(state.up, able, state.sound(strays), goal, state.world.random)
        if doubts or chunk.doubtful or set(wanted) != set(holders) or (away and len(wanted) == goal):
            return wanted
        if len(good) >= goal and not any(server.record.draining for server in good):
            state.doom(handle, state.strays.pop(handle, ()))  # stale copies go only now (§4.5)
            self._done(handle)
        return None

    def _start(self, handle: int, wanted: list[Server], involved: list[Server]) -> Gate:
        state = self._state
        state.futures.pop(handle, None)
        self._running += 1
        for server in involved:
            server.clones += 1
        gate = procedure.settle(state, handle, wanted)

        def finished() -> None:
            self._running -= 1
            for server in involved:
                server.clones -= 1
            self._freed.unpark_all()
            state.repair_due = True
            chunk = state.chunk(handle)
            if chunk is None or (not gate.error and good_members(state, chunk) == wanted):
                state.repaired += 1
                self._retry.pop(handle, None)
                self._count(handle)
                return
            delay = min(2 * self._retry.get(handle, (0, _RETRY_SECONDS / 2))[1], _RETRY_SECONDS_MAX)
            self._retry[handle] = trio.current_time() + delay, delay

        gate.then(finished)
        return gate

    async def _trim_cut_chunks(self) -> None:
        """Give back the space past a truncated file's end."""
        state = self._state
        if not state.trims:
            return
        ino, start = next(iter(state.trims))
        del state.trims[ino, start]
        value = state.journal.get(keys.two(keys.EXTENT, ino, start))
        extent = Extent.FromString(value or b"")
        chunk = state.chunk(extent.handle) if extent.HasField("cut") else None
        if chunk and sum(chunk.wants) == 1 and len(good_members(state, chunk)) >= chunks.goal(chunk):
            with contextlib.suppress(OSError, PeerError):  # the next write to it tries again
                await procedure.fork(state, ino, extent).wait()

    async def _rebalance(self) -> None:
        """Move a few chunks from the fullest server to the emptiest."""
        state = self._state
        servers = [server for server in state.up if server.sound and not server.record.draining]
        if state.short or not all(server.reported for server in servers) or not servers:
            return
        source, target = max(servers, key=lambda s: s.fill), min(servers, key=lambda s: s.fill)
        mean = sum(server.fill for server in servers) / len(servers)
        capacity = min(server.beat.used_bytes + server.beat.available_bytes for server in (source, target))
        excess = (source.fill - target.fill) * capacity / 2
        uneven = source.fill - target.fill > 2 * limits.REBALANCE_SPREAD * mean
        if not uneven or not target.writable or source.doomed or excess < limits.ROOM_BYTES_MIN:
            return
        start = keys.two(keys.MEMBER, source.id, self._cursors.pop(source.id, 0))
        budget, moves = min(excess, limits.CHUNK_BYTES), 0
        for key, _ in next(state.journal.pages(keys.one(keys.MEMBER, source.id), start), []):
            handle = keys.second(key)
            chunk = state.chunk(handle)
            if budget <= 0 or moves == _REBALANCE_MOVES:
                return
            self._cursors[source.id] = handle + 1
            if (
                chunk is None
                or chunk.leased
                or handle in state.wanting
                or not 0 < chunk.mark.stored <= excess
            ):
                continue
            members = state.sound(chunk.members)
            wanted = [target if server is source else server for server in members]
            if (
                source in members
                and target not in members
                and placement.spread(wanted) >= placement.spread(members)
            ):
                budget, moves = budget - chunk.mark.stored, moves + 1
                await Gate.after([self._start(handle, wanted, [source, target])]).wait()
