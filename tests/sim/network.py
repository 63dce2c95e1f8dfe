"""A network in one process and on trio's clock, under the real `rpc.Peer`.

- Each direction of a connection keeps its order, as TCP does. A cut holds frames back; healing lets them go.
- TCP needs both directions, so a cut either way closes a connection at both ends after the keepalive time.
- What was sent before an end closed may still arrive, until the other end closes too.
- A process is known by its `host`, which is also the host in the addresses that it listens on.
"""

import itertools
import math
from collections import deque
from contextlib import asynccontextmanager

import trio

from gfs_proto import limits
from gfs_proto.addresses import host_of, join_address, port_of
from gfs_proto.errors import Fault, PeerError, SetupError
from gfs_proto.identity import INSECURE, role_names
from gfs_proto.protocol_version import PROTOCOL_VERSION, describe_version_mismatch
from gfs_proto.rpc import Peer, open_hub, proven_identity

RESET = None  # in a wire, in place of a frame


class Fabric:
    """`delay` may be replaced by any function that gives one frame's seconds in flight."""

    def __init__(self, rng):
        self.rng = rng
        self.listeners = {}
        self.protocol_versions = {}  # by host, for processes that start from now on
        self.ends = {}  # the open ones, in order
        self.ports = itertools.count(32768)
        self._cuts = set()

    def delay(self):
        stall = self.rng.uniform(0, 0.05) if self.rng.random() < 0.01 else 0
        return self.rng.uniform(0.0001, 0.001) + stall

    @asynccontextmanager
    async def open(self, host, identity=INSECURE):
        """Leaving by cancellation or an exception is a crash: what was not yet sent is lost."""
        network = None
        try:
            async with open_hub() as hub:
                network = FakeNetwork(self, hub, host, identity)
                yield network
                network.crashed = False
        finally:
            if network is not None:
                network.end()

    def cut(self, source, target):
        """Stops all that host `source` sends to host `target`."""
        self._cuts.add((source, target))
        self._stir()

    def heal(self):
        self._cuts.clear()
        self._stir()

    def reset(self, a, b):
        """Drops every connection between two hosts, with whatever is in flight."""
        for end in list(self.ends):
            if (end.host, end.other.host) in ((a, b), (b, a)):
                end.wire.clear()
                end.wire.append((trio.current_time() + self.delay(), RESET))
                end.severed = end.other.severed = True
                end.stir()

    def passes(self, source, target):
        return (source, target) not in self._cuts

    def joins(self, a, b):
        return self.passes(a, b) and self.passes(b, a)

    def _stir(self):
        for end in self.ends:
            end.stir()


class End:
    """One end of a connection. Its task sends what its peer queued, and delivers what `wire` holds."""

    def __init__(self, network, handlers, identity, address):
        self.network = network
        self.fabric = network.fabric
        self.host = network.host
        self.other = None
        self.wire = deque()  # (arrival, frame), towards this end
        self.severed = False
        self._dead_at = math.inf
        self._sleep = trio.CancelScope()
        self.peer = Peer(network.hub, handlers, identity, address, self.fabric.rng.getrandbits(62), self.stir)
        self.fabric.ends[self] = None
        network.hub.nursery.start_soon(self._run)

    def stir(self):
        self._sleep.cancel()

    def hang_up(self, crashed=False):
        if not crashed:
            self._flush()
        self._send(RESET)
        del self.fabric.ends[self]

    def _send(self, frame):
        if not self.severed:
            self.other.wire.append((trio.current_time() + self.fabric.delay(), frame))
            if len(self.other.wire) == 1:
                self.other.stir()

    def _flush(self):
        while (frame := self.peer.take_frame()) is not None:
            self._send(frame)

    async def _run(self):
        while True:
            self._deliver()
            self._keep_alive()
            if self.peer.closed.is_set():
                break
            self._flush()
            self._sleep = trio.CancelScope(deadline=min(self._next_arrival(), self._dead_at))
            with self._sleep:
                await trio.sleep_forever()
        if not self.network.hub.ended:
            self.hang_up()

    def _next_arrival(self):
        return self.wire[0][0] if self.wire and self.fabric.passes(self.other.host, self.host) else math.inf

    def _deliver(self):
        # A process that has been cancelled is dead already, though its tasks have yet to unwind.
        while self._next_arrival() <= trio.current_time() < trio.current_effective_deadline():
            _, frame = self.wire.popleft()
            if frame is RESET:
                self.peer.close("connection lost")
            else:
                self.peer.receive(frame)

    def _keep_alive(self):
        now = trio.current_time()
        if self.fabric.joins(self.host, self.other.host):
            self._dead_at = math.inf
        elif self._dead_at == math.inf:
            until_ping = self.fabric.rng.uniform(0, limits.KEEPALIVE_IDLE_SECONDS)
            self._dead_at = now + until_ping + limits.KEEPALIVE_ANSWER_SECONDS
        elif self._dead_at <= now < trio.current_effective_deadline():
            self.peer.close("ping timeout")


class FakeNetwork:
    def __init__(self, fabric, hub, host, identity):
        self.fabric = fabric
        self.hub = hub
        self.host = host
        self.identity = identity
        self.protocol_version = fabric.protocol_versions.get(host, PROTOCOL_VERSION)
        self.serving = True
        self.crashed = True  # unless its block ends in good order

    def set_serving(self, serving):
        self.serving = serving

    async def listen(self, address, handlers, accepted):
        await trio.lowlevel.checkpoint()
        port = port_of(address) or next(self.fabric.ports)
        if (self.host, port) in self.fabric.listeners:
            raise SetupError(f"{address} is already in use")
        self.fabric.listeners[self.host, port] = (self, handlers, accepted)
        return join_address(host_of(address), port)

    async def connect(self, address, handlers, expect, seconds=limits.CONNECT_SECONDS):
        fabric, host = self.fabric, host_of(address)
        with trio.move_on_after(seconds):
            await trio.sleep(fabric.delay() + fabric.delay())
            while not fabric.joins(self.host, host):
                await trio.sleep(1)  # TCP sends its SYN again
            listener = fabric.listeners.get((host, port_of(address)))
            if listener is None or listener[0].hub.ended or self.hub.ended:
                raise PeerError(Fault.UNREACHABLE, f"cannot reach {address}: connection refused")
            return self._join(address, handlers, expect, *listener)
        raise PeerError(Fault.UNREACHABLE, f"cannot reach {address}: no answer in {seconds:g} s")

    def _join(self, address, handlers, expect, server, server_handlers, accepted):
        if expect not in server.identity.role:
            raise SetupError(f"{address} has no {role_names(expect)[0]} credentials")
        if server.protocol_version != self.protocol_version:
            mismatch = describe_version_mismatch(server.protocol_version, self.protocol_version)
            raise SetupError(f"cannot connect to {address}: {mismatch}")
        proven = INSECURE if server.identity == INSECURE else proven_identity(server.identity.id, expect)
        near = End(self, handlers, proven, address)
        far = End(server, server_handlers, self.identity, join_address(self.host, next(self.fabric.ports)))
        near.other, far.other = far, near
        far.peer.admit(accepted)
        return near.peer

    def end(self):
        listeners = self.fabric.listeners
        for key in [key for key, listener in listeners.items() if listener[0] is self]:
            del listeners[key]
        for end in [end for end in self.fabric.ends if end.network is self]:
            end.hang_up(self.crashed)
