"""A chunkserver's answers: reads for clients, and the master's orders.

A replica serves a read only if it is exactly as far as the reader knows to be committed, or if it is the
primary and can vouch for the rest. So no reader sees stale bytes, or ones that a failover could take back.
"""

import errno
from collections.abc import Awaitable, Callable
from typing import Any

import trio

from gfs_proto import limits, methods
from gfs_proto.checksum import checksum
from gfs_proto.chunkserver_pb2 import (
    Clone,
    Data,
    Delete,
    Describe,
    Description,
    Fence,
    Fork,
    Holdings,
    Inventory,
    Read,
    Replica,
    Verified,
    Verify,
)
from gfs_proto.errors import Fault, PeerError, refusal
from gfs_proto.master_pb2 import Nothing
from gfs_proto.pool import Pool
from gfs_proto.rpc import Call, Handlers
from gfs_proto.world import World
from gfs_server.chunkserver import cloning, scrubbing
from gfs_server.chunkserver.authority import Authority
from gfs_server.chunkserver.mutations import Mutations, reply_when_synced, translated
from gfs_server.chunkserver.replicas import Replicas, State
from gfs_server.storage.disk import DamageError, DiskError
from gfs_server.storage.syncer import Syncer

_DELETES_PER_TURN = 32


def _now(handler: Callable[[Call[Any, Any]], None]) -> Callable[[Call[Any, Any]], None]:
    def answer(call: Call[Any, Any]) -> None:
        try:
            handler(call)
        except DiskError as error:
            raise translated(error) from None

    return answer


def _later(handler: Callable[[Call[Any, Any]], Awaitable[object]]) -> Callable[[Call[Any, Any]], None]:
    async def answer(call: Call[Any, Any]) -> object:
        try:
            return await handler(call)
        except DiskError as error:
            raise translated(error) from None

    return lambda call: call.spawn(answer, call)


def is_behind(state: State, request: Read) -> bool:
    return (state.written, state.serial) < (request.written, request.serial)


class Chunkserver:
    def __init__(self, world: World, server_id: int, replicas: Replicas) -> None:
        self.boot = world.new_id()
        self.replicas = replicas
        self.syncer = Syncer(replicas.disk)
        self.authority = Authority()
        self._pool = Pool(world.network)
        self.mutations = Mutations(server_id, self.boot, replicas, self.syncer, self.authority, self._pool)
        self.read_bytes = 0
        self.failure = ""
        self._copies = trio.Semaphore(limits.CLONES_PER_SERVER_MAX)

        self.handlers = Handlers()
        """For clients and other chunkservers."""
        self.handlers.add(methods.READ, _now(self._read))
        self.handlers.add(methods.PUSH, self.mutations.push)
        self.handlers.add(methods.MUTATE, _now(self.mutations.mutate))
        self.handlers.add(methods.APPLY, _now(self.mutations.apply))
        self.handlers.add(methods.DESCRIBE, _now(self._describe))
        self.orders = Handlers()
        """For the one master with which this server has registered."""
        self.orders.add(methods.FENCE, _now(self._fence))
        self.orders.add(methods.INVENTORY, _now(self._inventory))
        self.orders.add(methods.CLONE, _later(self._clone))
        self.orders.add(methods.FORK, _later(self._fork))
        self.orders.add(methods.DELETE, _later(self._delete))
        self.orders.add(methods.VERIFY, _later(self._verify))

    async def run(self) -> None:
        async with trio.open_nursery() as nursery:
            nursery.start_soon(self.syncer.run)
            nursery.start_soon(self.mutations.staging.run)
            nursery.start_soon(self.replicas.sweep)
            nursery.start_soon(
                scrubbing.scrub, self.replicas, lambda: self.read_bytes + self.mutations.written_bytes
            )

    def _read(self, call: Call[Read, Data]) -> None:
        request, handle = call.request, call.request.handle
        self.authority.check_ticket(call.peer, request.ticket, handle)
        if request.length > limits.READ_BYTES_MAX or request.offset + request.length > limits.CHUNK_BYTES:
            raise refusal(errno.EINVAL, "the read is too long")
        state = self.replicas.state(handle)
        if state is None or is_behind(state, request):
            raise PeerError(Fault.STALE, "the replica is absent or stale")
        ahead = (state.written, state.serial) > (request.written, request.serial)
        if ahead and request.boot != self.boot:
            raise PeerError(Fault.AHEAD, "the replica has moved on")
        buffers = self.replicas.read(handle, request.offset, request.length)
        self.read_bytes += request.length
        data = Data(crc=checksum(buffers))
        if request.writer and (receipt := self.replicas.receipt(handle, request.writer)):
            data.receipt.ParseFromString(receipt)
        if request.blocks:
            data.blocks.extend(self.replicas.stamps(handle))
        if not ahead:
            call.reply(data, buffers)
            return

        def answer(committed: bool) -> None:
            if committed:
                call.reply(data, buffers)
            else:
                call.fail(PeerError(Fault.AHEAD, "the replica holds a mutation that may not last"))

        self.mutations.vouch(handle, request.version, request.boot, answer)

    def _describe(self, call: Call[Describe, Description]) -> None:
        self.authority.admit(call.peer)
        call.reply(cloning.describe(self.replicas, call.request.handle))

    def _fence(self, call: Call[Fence, Replica]) -> None:
        handle = call.request.handle
        state = self.replicas.fence(handle, call.request.version)
        if state.version > call.request.version:
            raise PeerError(Fault.NO_LEASE, "a newer version has fenced the replica")
        self.mutations.forget(handle)
        reply_when_synced(self.syncer, call, cloning.replica_of(handle, state))

    async def _clone(self, call: Call[Clone, Replica]) -> Replica:
        async with self._copies:
            state = await cloning.clone(self.replicas, self._pool, call.request, call.peer)
        self.mutations.forget(call.request.handle)
        await self.syncer.synced()
        return cloning.replica_of(call.request.handle, state)

    async def _fork(self, call: Call[Fork, Replica]) -> Replica:
        async with self._copies:
            state = await cloning.fork(self.replicas, call.request, call.peer)
        await self.syncer.synced()
        return cloning.replica_of(call.request.new_handle, state)

    async def _delete(self, call: Call[Delete, Nothing]) -> Nothing:
        for number, (handle, version) in enumerate(
            zip(call.request.handles, call.request.versions, strict=False)
        ):
            try:
                state = self.replicas.state(handle)
            except DamageError:
                state = State()
            if state and state.version <= version:
                self.replicas.delete(handle)
                self.mutations.forget(handle)
            if number % _DELETES_PER_TURN == 0 or (state and state.stored > limits.MIB):
                await trio.lowlevel.checkpoint()
        return Nothing()

    async def _verify(self, call: Call[Verify, Verified]) -> Verified:
        return await scrubbing.verify(self.replicas, call.request.handle)

    def _inventory(self, call: Call[Inventory, Holdings]) -> None:
        try:
            page = self.replicas.listing(call.request.after, limits.INVENTORY_PAGE)
        except DamageError as error:
            self.failure = f"its index is damaged ({error})"
            raise
        call.reply(
            Holdings(
                handles=[handle for handle, _ in page],
                versions=[state.version for _, state in page],
                writtens=[state.written for _, state in page],
                serials=[state.serial for _, state in page],
                damaged=[handle for handle, state in page if state.damaged],
                more=len(page) == limits.INVENTORY_PAGE,
            )
        )
