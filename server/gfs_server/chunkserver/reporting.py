"""A chunkserver's tie to whichever master leads: registration, then heartbeats (§2.6.2)."""

import contextlib
import itertools
import logging
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import Protocol

import trio

from gfs_proto import limits, methods
from gfs_proto.chunkserver_pb2 import Heartbeat, Orders, Register
from gfs_proto.errors import PeerError, SetupError
from gfs_proto.metadata_pb2 import ServerRecord
from gfs_proto.rotation import Rotation
from gfs_proto.rpc import Peer
from gfs_proto.scopes import open_background
from gfs_proto.world import World
from gfs_server.chunkserver.chunkserver import Chunkserver
from gfs_server.chunkserver.replicas import Replicas
from gfs_server.storage.disk import DiskError

log = logging.getLogger(__name__)

_HIGHEST = b"!highest"
_RETRY_SECONDS = 0.2
_DAMAGED_MAX = 1000  # in one heartbeat


class Home(Protocol):
    """The folder's record of whose it is."""

    server_id: int
    cluster: str

    def join(self, cluster: str) -> None: ...


@dataclass(frozen=True)
class Settings:
    masters: Sequence[str]
    listen: str
    rack: str = ""
    machine: str = ""


async def serve(
    world: World, home: Home, replicas: Replicas, settings: Settings, ready: Callable[[Chunkserver], None]
) -> None:
    """Be a chunkserver until cancelled. `ready` is called each time that a master has accepted it."""
    server = Chunkserver(world, home.server_id, replicas)
    async with open_background() as nursery:
        nursery.start_soon(server.run)
        address = await world.network.listen(settings.listen, server.handlers, lambda _: None)
        record = ServerRecord(
            id=home.server_id, address=address, rack=settings.rack, machine=settings.machine
        )
        await _Reporter(world, home, server, record).run(settings.masters, ready)


class _Reporter:
    def __init__(self, world: World, home: Home, server: Chunkserver, record: ServerRecord) -> None:
        self._world = world
        self._home = home
        self._server = server
        self._record = record
        self._highest = int.from_bytes(server.replicas.disk.get(_HIGHEST) or b"")

    async def run(self, masters: Sequence[str], ready: Callable[[Chunkserver], None]) -> None:
        complaints: dict[str, str] = {}
        rotation = Rotation(self._world.network, masters)
        for address in rotation:
            try:
                peer = await rotation.connect(address, self._server.orders)
                try:
                    await self._register(peer)
                    log.info("serving on %s for the master at %s", self._record.address, address)
                    complaints.clear()
                    ready(self._server)
                    await self._beat(peer)
                finally:
                    peer.close()
            except (OSError, PeerError, SetupError) as error:
                reason = error.strerror if isinstance(error, OSError) else str(error)
                if not isinstance(error, PeerError) and not self._server.authority.key:
                    raise SetupError(
                        f"the master at {address} does not take this chunkserver: {reason}"
                    ) from None
                refused = not isinstance(error, PeerError)  # which no earlier outage may hide
                if address not in complaints or (refused and complaints[address] != reason):
                    log.warning("waiting for the master at %s: %s", address, reason)
                complaints[address] = reason or ""
            await trio.sleep(_RETRY_SECONDS / len(masters))

    async def _register(self, peer: Peer) -> None:
        server, beat = self._server, self._heartbeat()
        request = Register(
            server=self._record,
            cluster=self._home.cluster,
            boot=server.boot,
            highest=self._highest,
            heartbeat=beat,
        )
        pending = peer.start(methods.REGISTER, request)
        registered = await pending.wait()
        if not self._home.cluster:
            self._home.join(registered.cluster)
        server.authority.key = registered.key
        self._obey(beat, registered.orders)

    async def _beat(self, peer: Peer) -> None:
        while True:
            with trio.move_on_after(limits.HEARTBEAT_SECONDS):
                await peer.closed.wait()
            self._server.mutations.pushes.expire()
            beat = self._heartbeat()
            self._obey(beat, await peer.call(methods.HEARTBEAT, beat))

    def _heartbeat(self) -> Heartbeat:
        server, replicas = self._server, self._server.replicas
        total, available = replicas.space()
        expires = self._world.network.identity.expires
        beat = Heartbeat(
            total_bytes=total,
            available_bytes=available,
            used_bytes=replicas.used_bytes,
            freeing_bytes=replicas.pending_free_bytes,
            replicas=replicas.count,
            read_bytes=server.read_bytes,
            written_bytes=server.mutations.written_bytes,
            damaged=itertools.islice(replicas.newly_damaged, _DAMAGED_MAX),
            failure=replicas.disk.failed or server.failure,
            expires_seconds=int(expires) if expires < float("inf") else 0,
        )
        server.authority.ask_renewals(beat)
        return beat

    def _obey(self, beat: Heartbeat, orders: Orders) -> None:
        replicas = self._server.replicas
        self._server.authority.obey(beat, orders)
        for handle in beat.damaged:
            log.warning("the replica of chunk %x is damaged; the master will replace it", handle)
            replicas.newly_damaged.pop(handle, None)
        if orders.highest > self._highest:
            self._highest = orders.highest
            with contextlib.suppress(DiskError):  # it only guards against a restored master with a slow clock
                replicas.disk.write({_HIGHEST: orders.highest.to_bytes(8)})
