"""What a large cluster costs its master: the real master on RocksDB, with chunkservers that hold no data.

Calls are framed and parsed as usual, but cross no socket, so the cost of gRPC and TLS is not included.
CPU time spent playing the chunkservers and the client is subtracted.
"""

import argparse
import contextlib
import logging
import stat
import tempfile
import time
from pathlib import Path

import trio

from gfs_proto import limits, methods
from gfs_proto.attrs import ROOT
from gfs_proto.chunkserver_pb2 import Heartbeat, Holdings, Register, Replica
from gfs_proto.identity import INSECURE
from gfs_proto.master_pb2 import GetLease, Grant, Hello, Invalidated, Make, Nothing, Report, Resume
from gfs_proto.metadata_pb2 import Mark, ServerRecord
from gfs_proto.rpc import Handlers, Peer, open_hub
from gfs_proto.world import World
from gfs_server.master.journal import LocalLog
from gfs_server.master.master import Front, lead
from gfs_server.master.state import Settings
from gfs_server.storage.rocks import RocksDisk

FIRST_SERVERS = 10  # these take the first chunks, so that their inventories are long
RACKS = 50
WRITERS = 50
BEAT = Heartbeat(total_bytes=1 << 42, available_bytes=1 << 41, used_bytes=1 << 41)


class Wires:
    """Carries frames between the master and its peers, and keeps the peers' CPU time apart."""

    def __init__(self, hub, front):
        self.hub, self.front = hub, front
        self.outside_seconds = 0.0
        self._waiting = {}

    @contextlib.contextmanager
    def outside(self):
        began = time.thread_time()
        yield
        self.outside_seconds += time.thread_time() - began

    def connect(self, handlers):
        near = Peer(self.hub, self.front.handlers, INSECURE, "peer:1", 1, lambda: self._wake(near, far, True))
        far = Peer(self.hub, handlers, INSECURE, "master:1", 1, lambda: self._wake(far, near, False))
        near.admit(self.front.accepted)
        return far

    def _wake(self, source, target, outward):
        if not (self._waiting or self.hub.ended):
            self.hub.nursery.start_soon(self._carry)
        self._waiting[source] = target, outward

    async def _carry(self):
        waiting, self._waiting = self._waiting, {}
        for source, (target, outward) in waiting.items():
            while (frame := source.take_frame()) is not None:
                with self.outside() if outward else contextlib.nullcontext():
                    target.receive(frame)

    async def call_all(self, calls):
        with self.outside():
            started = [peer.start(method, request) for peer, method, request in calls]
        return [await pending.wait() for pending in started]

    @contextlib.contextmanager
    def measure(self, what, count):
        began = time.process_time() - self.outside_seconds
        yield
        seconds = (time.process_time() - self.outside_seconds - began) / count
        print(f"{what:44} {seconds * 1e6:8.1f} us of CPU {1 / seconds:10,.0f} a second at most")


def mark_of(handle):
    return Mark(written=handle, serial=1, length=limits.CHUNK_BYTES, stored=limits.CHUNK_BYTES)


class Chunkserver:
    def __init__(self, number):
        rack = str(number % RACKS)
        self.record = ServerRecord(id=number, address=f"s{number}:1", rack=rack, machine=str(number))
        self.handles = []
        self.peer = None
        self.orders = Handlers()
        self.orders.add(methods.INVENTORY, self._inventory)
        self.orders.add(methods.DELETE, lambda call: call.reply(Nothing()))
        for method in methods.FENCE, methods.CLONE:
            self.orders.add(method, lambda call: call.reply(Replica(mark=mark_of(call.request.handle))))

    def register(self, wires):
        self.peer = wires.connect(self.orders)
        return self.peer, methods.REGISTER, Register(server=self.record, boot=1, heartbeat=BEAT)

    def _inventory(self, call):
        page = sorted(h for h in self.handles if h > call.request.after)[: limits.INVENTORY_PAGE]
        more = len(page) == limits.INVENTORY_PAGE
        call.reply(Holdings(handles=page, versions=page, writtens=page, serials=[1] * len(page), more=more))


class Client:
    def __init__(self, wires, servers):
        self.wires, self.servers = wires, servers
        handlers = Handlers()
        handlers.add(methods.INVALIDATE, lambda call: call.reply(Invalidated()))
        self.peer = wires.connect(handlers)
        self.requests = self.rows = 0
        self.files = []

    async def start(self):
        await self.peer.call(methods.HELLO, Hello(session=1, fresh=True))
        await self.peer.call(methods.RESUME, Resume())
        makes = [Make(parent=ROOT, name=b"%d" % n, mode=stat.S_IFREG | 0o644) for n in range(WRITERS)]
        self.files = [result.ino for result in await self._ask(methods.MAKE, makes)]

    async def _ask(self, method, requests):
        floor = self.requests + 1
        for request in requests:
            self.requests += 1
            request.header.request, request.header.floor = self.requests, floor
        return await self.wires.call_all([(self.peer, method, request) for request in requests])

    async def write(self, chunks):
        """Each chunk is allocated and leased, then reported full and given back."""
        for _ in range(chunks // WRITERS):
            offset, self.rows = self.rows * limits.CHUNK_BYTES, self.rows + 1
            leases = await self._ask(
                methods.GET_LEASE, [GetLease(ino=ino, offset=offset, length=1) for ino in self.files]
            )
            with self.wires.outside():
                reports = [Report(ino=ino) for ino in self.files]
                for report, result in zip(reports, leases, strict=True):
                    handle = (grant := Grant.FromString(result.lease.grant)).handle
                    report.chunks.add(handle=handle, version=handle, mark=mark_of(handle), release=True)
                    for member in grant.members:
                        self.servers[member.id - 1].handles.append(handle)
            await self._ask(methods.REPORT, reports)


async def measure(wires, state, count, chunks):
    async def until(condition):
        while not condition():  # noqa: ASYNC110
            await trio.sleep(0.05)

    async def join(some):
        await wires.call_all([server.register(wires) for server in some])
        await until(lambda: all(server.reported for server in state.up))

    def is_calm():
        return not (state.wanting or state.reviews)

    servers = [Chunkserver(number) for number in range(1, count + 1)]
    first, rest = servers[:FIRST_SERVERS], servers[FIRST_SERVERS:]
    await join(first)
    await (client := Client(wires, servers)).start()
    await client.write(chunks)
    with wires.measure("a replica in an inventory", sum(len(server.handles) for server in first)):
        await join(first)
    await until(is_calm)
    with wires.measure("a chunkserver joining, empty", len(rest)):
        await join(rest)
    with wires.measure("a heartbeat", 10 * count):
        for _ in range(10):
            await wires.call_all([(server.peer, methods.HEARTBEAT, BEAT) for server in servers])
    with wires.measure("a chunk allocated, leased and given back", chunks):
        await client.write(chunks)
    with wires.measure("a chunk repaired after a server's loss", len(first[0].handles)):
        first[0].peer.close()
        await until(lambda: state.repaired >= len(first[0].handles) and is_calm())
    with wires.measure("a second with nothing to do", 2):
        await trio.sleep(2)


async def main(options):
    limits.SESSION_SECONDS = limits.SILENCE_SECONDS = 3600  # so that each part can be measured alone
    limits.REPAIR_GRACE_SECONDS = 0
    logging.disable(logging.WARNING)
    with tempfile.TemporaryDirectory() as folder, contextlib.closing(RocksDisk(Path(folder, "db"))) as disk:
        async with open_hub() as hub, lead(World(None), disk, LocalLog(), Settings()) as master:
            front = Front()
            front.serve(master)
            await measure(Wires(hub, front), master.state, options.chunkservers, options.chunks)


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--chunkservers", type=int, default=1000)
    parser.add_argument(
        "--chunks", type=int, default=5000, help="written before they all join, and again after"
    )
    trio.run(main, parser.parse_args())
