"""Chunkservers joining, beating and leaving, and what they hold, checked against the chunk table (§2.6.2).

An inventory is older than the table by the time it is read, so it only raises suspicion: the procedure
decides. Garbage is what no chunk claims and this line of masters once gave out; nothing else is deleted.
"""

import contextlib
import errno
import logging
import math

import trio

from gfs_proto import limits, methods
from gfs_proto.addresses import host_of, parse_address, port_of
from gfs_proto.chunkserver_pb2 import Delete, Heartbeat, Holdings, Inventory, Orders, Register, Registered
from gfs_proto.errors import Fault, PeerError, SetupError, refusal
from gfs_proto.metadata_pb2 import Chunk, ServerRecord
from gfs_proto.rpc import Call, Peer
from gfs_server.master import chunks, keys
from gfs_server.master.servers import Server
from gfs_server.master.state import State
from gfs_server.master.txn import change_now

log = logging.getLogger(__name__)

_TICK_SECONDS = 0.5
_FADE = 0.95  # of `recent_chunks`, each tick
_DELETES_MAX = 512  # in one order
_WILDCARDS = "0.0.0.0", "::"
_IDS_MAX = 1 << 63


def save_record(state: State, server: Server) -> None:
    change_now(
        state, lambda txn: txn.put(keys.one(keys.SERVER, server.id), server.record.SerializeToString())
    )


def is_needed(state: State, server: Server) -> bool:
    """Whether a file has a chunk on it, or while it works, could get one through a spare."""
    rows = state.journal.rows(keys.one(keys.MEMBER, server.id))
    held = (state.chunk(keys.second(key)) for key, _ in rows)
    return any(chunk and (chunk.wants or server.sound) for chunk in held)


def review(state: State, servers: list[Server]) -> None:
    """Have the repairer look at every chunk of these servers."""

    async def scan() -> None:
        for server in servers:
            for page in state.journal.pages(keys.one(keys.MEMBER, server.id)):
                for key, _ in page:
                    state.wanting.setdefault(keys.second(key), limits.REPLICAS_MAX)
                state.repair_due = True
                await trio.lowlevel.checkpoint()
        state.reviews -= 1

    state.reviews += 1
    state.repair_due = True  # chunks that they do not hold may have been waiting for them
    state.nursery.start_soon(scan)


def _seems_behind(server: Server, chunk: Chunk, order: tuple[int, int]) -> bool:
    """A leased chunk may be far past its mark, and its lease may end with no fence to find that out."""
    return order < chunks.order(chunk.mark) or (chunk.leased and server.restarted)


class Membership:
    def __init__(self, state: State) -> None:
        self._state = state

    def register(self, call: Call[Register, Registered]) -> None:
        state, request, peer = self._state, call.request, call.peer
        if request.cluster not in ("", state.cluster):
            raise refusal(errno.EXDEV, "its folder belongs to another cluster than this master's")
        if peer.context is not None or not request.server.id or request.highest >= _IDS_MAX:
            raise refusal(errno.EINVAL)
        try:
            request.server.address = parse_address(request.server.address, 0)
        except SetupError as error:
            raise refusal(errno.EINVAL, str(error)) from None
        if len(request.server.rack) > limits.NAME_BYTES_MAX:
            raise refusal(errno.EINVAL, f"its rack's name is over {limits.NAME_BYTES_MAX} characters")
        if request.highest > state.ids.last:
            state.ids.begin_era(request.highest)
        racks = {server.record.rack for server in state.up}
        server = state.servers.setdefault(request.server.id, Server(ServerRecord(id=request.server.id)))
        if server.peer:
            server.peer.close("the chunkserver has connected again")
        if host_of(request.server.address) in _WILDCARDS:  # then others reach it where we see it
            request.server.address = f"{peer.address.rpartition(':')[0]}:{port_of(request.server.address)}"
        request.server.draining = server.record.draining
        server.restarted |= server.boot not in (0, request.boot)
        server.record, server.peer, server.boot = request.server, peer, request.boot
        server.beat, server.silent_seconds, server.reported = request.heartbeat, 0.0, False
        save_record(state, server)  # only a master that still leads gets this logged, and so answers
        state.up.append(server)
        state.repair_due = True
        peer.context = server
        peer.on_close(lambda: self._lost(server, peer))
        log.info("chunkserver %s has joined", server.record.address)
        if server.record.draining and state.gathered.is_open:
            review(state, [server])
        if len(racks) == 1 and server.record.rack not in racks and state.gathered.is_open:
            review(state, state.up[:-1])
        registered = Registered(cluster=state.cluster, key=state.key, orders=self._orders(request.heartbeat))

        def welcome() -> None:
            call.reply(registered)
            state.nursery.start_soon(self._attend, server, peer)
            away = (other for other in state.servers.values() if not other.peer)
            if all(other.record.draining and not is_needed(state, other) for other in away):
                state.gathered.open()

        state.journal.when_durable(welcome)

    def heartbeat(self, call: Call[Heartbeat, Orders]) -> None:
        server, beat = call.peer.context, call.request
        if not isinstance(server, Server):
            raise refusal(errno.EINVAL)
        was = server.sound, server.writable
        server.beat, server.silent_seconds = beat, 0.0
        if was != (server.sound, server.writable):
            self._state.repair_due = True
        if was[0] and beat.failure:
            log.error("chunkserver %s takes no more writes: %s", server.record.address, beat.failure)
            server.down_since = trio.current_time()
            review(self._state, [server])
        for handle in beat.damaged:
            self._suspect(server, handle)
        call.reply(self._orders(beat))

    def _orders(self, beat: Heartbeat) -> Orders:
        state = self._state
        orders = Orders(now_ns=state.world.now_ns(), highest=state.ids.last, revoked=state.revoked)
        for handle, version in zip(beat.lease_handles, beat.lease_versions, strict=False):
            if (chunk := state.chunk(handle)) and chunk.leased and chunk.version == version:
                orders.renewed.append(handle)
        return orders

    def _lost(self, server: Server, peer: Peer) -> None:
        log.warning("lost chunkserver %s: %s", server.record.address, peer.close_reason)
        server.peer, server.down_since = None, trio.current_time()
        server.doomed.clear()
        self._state.up.remove(server)
        review(self._state, [server])

    def _suspect(self, server: Server, handle: int) -> None:
        chunk = self._state.chunk(handle)
        if chunk and server.id in chunk.members:
            self._state.suspect.setdefault(handle, {})[server.id] = None
            self._state.want_repair(handle, len(chunk.members) - 1)

    async def _attend(self, server: Server, peer: Peer) -> None:
        """Take the server's inventory now and then, and hand it its garbage (§4.4)."""
        state, inventory_due = self._state, 0.0
        while server.peer is peer:
            try:
                if not server.reported or trio.current_time() > inventory_due:
                    await self._take_inventory(server, peer)
                    inventory_due = trio.current_time() + limits.INVENTORY_SECONDS
                while server.doomed and server.sound and server.peer is peer:
                    doomed = dict(zip(server.doomed, range(_DELETES_MAX), strict=False))
                    order = Delete(handles=doomed, versions=[server.doomed[handle] for handle in doomed])
                    await state.journal.durable().wait()
                    if not state.journal.log.leading():
                        raise PeerError(Fault.NOT_LEADER)
                    await peer.call(methods.DELETE, order, seconds=limits.CLONE_SECONDS)
                    for handle, version in zip(order.handles, order.versions, strict=True):
                        if server.doomed.get(handle) == version:
                            del server.doomed[handle]
            except (OSError, PeerError) as error:
                log.info("chunkserver %s: %s", server.record.address, error)
            with trio.move_on_after(limits.HEARTBEAT_SECONDS):
                await peer.closed.wait()

    async def _take_inventory(self, server: Server, peer: Peer) -> None:
        state, after, server.unclaimed = self._state, 0, 0
        pending = peer.start(methods.INVENTORY, Inventory())
        while True:
            page = await pending.wait()
            end = page.handles[-1] + 1 if page.more and page.handles else _IDS_MAX
            if end < _IDS_MAX:
                pending = peer.start(methods.INVENTORY, Inventory(after=end - 1))
            self._check_page(server, page)
            await self._check_absent(server, set(page.handles), after + 1, end)
            if end == _IDS_MAX:
                break
            after = end - 1
        server.reported = state.repair_due = True
        server.restarted = False

    def _check_page(self, server: Server, page: Holdings) -> None:
        state, is_ours = self._state, self._state.ids.is_ours
        values = state.journal.get_many([keys.one(keys.CHUNK, handle) for handle in page.handles])
        for handle, version, written, serial, value in zip(
            page.handles, page.versions, page.writtens, page.serials, values, strict=False
        ):
            chunk = Chunk.FromString(value) if value else None
            if chunk and server.id in chunk.members:
                if _seems_behind(server, chunk, (written, serial)):
                    self._suspect(server, handle)
                if version > chunk.version:  # a crash cut a procedure short, after its fence
                    state.unsettled.setdefault(handle, -math.inf)
            elif chunk:
                if not is_ours(written):
                    state.futures[handle] = None
                state.strays.setdefault(handle, {})[server.id] = None
                state.want_repair(handle, len(chunk.members))
            elif not (is_ours(handle) and is_ours(version) and is_ours(written)):
                server.unclaimed += 1
            else:
                self._collect(server, handle)
        for handle in page.damaged:
            self._suspect(server, handle)

    def _collect(self, server: Server, handle: int) -> None:
        """A replica that no chunk claims is garbage, unless a fork in progress comes to claim it."""
        state = self._state
        if gate := state.procedures.get(handle):
            gate.then(lambda: self._collect(server, handle))
        elif state.chunk(handle) is None:
            state.doom(handle, [server.id])

    async def _check_absent(self, server: Server, present: set[int], start: int, end: int) -> None:
        state = self._state
        first, past = keys.two(keys.MEMBER, server.id, start), keys.two(keys.MEMBER, server.id, end)
        while rows := state.journal.scan(first, past, limits.INVENTORY_PAGE + 1):
            for handle in sorted({keys.second(key) for key, _ in rows} - present):
                if (chunk := state.chunk(handle)) and _seems_behind(server, chunk, (0, 0)):
                    self._suspect(server, handle)
            first = rows[-1][0] + b"\0"
            await trio.lowlevel.checkpoint()

    async def run(self) -> None:
        state = self._state
        if state.servers:
            with trio.move_on_after(limits.GATHER_SECONDS):
                await state.gathered.wait()
        state.gathered.open()
        review(
            state, [server for server in state.servers.values() if server.record.draining or not server.peer]
        )
        while True:
            await trio.sleep(_TICK_SECONDS)
            with contextlib.suppress(OSError):
                state.disk_is_low = state.journal.disk.space()[1] < limits.MASTER_RESERVE_BYTES
            for server in list(state.up):
                server.recent_chunks *= _FADE
                server.silent_seconds += _TICK_SECONDS
                if server.peer and server.silent_seconds > limits.SILENCE_SECONDS:
                    server.peer.close("its heartbeats have stopped")
