"""The write path (§3.1, §3.3): the primary orders mutations, and secondaries follow that order.

- A replica takes a mutation only under its current version, and only as its next serial. Only the first
  mutation of a chunk that was never fenced creates a replica, so a lost one cannot come back as zeros.
- A mutation is acknowledged once every member has synced it. After any failure the primary orders no more
  under that version: the master's procedure must level the members first.
- A lease names one run of its primary. A restarted one may have lost serials that secondaries hold.
- An append's receipt is written with its bytes, on every member.
"""

import errno
from collections.abc import Callable
from functools import partial
from typing import Any

from gfs_proto import limits, methods
from gfs_proto.buffers import fitting, place
from gfs_proto.checksum import verify
from gfs_proto.chunkserver_pb2 import Apply, Mutate, Mutated, Push, Pushed, Receipt
from gfs_proto.errors import Fault, PeerError, refusal
from gfs_proto.master_pb2 import Grant, Nothing
from gfs_proto.metadata_pb2 import Mark
from gfs_proto.pool import Pool
from gfs_proto.rpc import Buffer, Call, Pending
from gfs_server.chunkserver.authority import Authority
from gfs_server.chunkserver.blocks import Writes, in_blocks
from gfs_server.chunkserver.pushes import Pushes
from gfs_server.chunkserver.replicas import Replicas, State
from gfs_server.chunkserver.staging import Staging
from gfs_server.storage.disk import DamageError, DiskError, DiskFullError
from gfs_server.storage.syncer import Syncer


def mark_of(state: State) -> Mark:
    return Mark(written=state.written, serial=state.serial, length=state.length, stored=state.stored)


class _Commit:
    """A mutation that the primary has ordered and that some member has yet to sync."""

    __slots__ = ("call", "left", "mark", "order", "waiters")

    def __init__(self, call: Call[Mutate, Mutated], order: Apply, members: int) -> None:
        self.call = call
        self.order = order
        self.mark: Mark | None = None
        self.left = members
        self.waiters: list[Callable[[bool], None]] = []


class Mutations:
    def __init__(
        self, server_id: int, boot: int, replicas: Replicas, syncer: Syncer, authority: Authority, pool: Pool
    ) -> None:
        self._id = server_id
        self._boot = boot
        self._replicas = replicas
        self._syncer = syncer
        self._authority = authority
        self._pool = pool
        self.pushes = Pushes()
        self.staging = Staging(replicas)
        self.written_bytes = 0
        self._flying: dict[int, _Commit] = {}  # handle -> its latest mutation, until committed
        self._broken: dict[int, int] = {}  # handle -> the version under which one failed

    def forget(self, handle: int) -> None:
        """The replica was fenced or deleted."""
        self._broken.pop(handle, None)
        self._flying.pop(handle, None)
        self.pushes.discard(handle)

    def vouch(self, handle: int, version: int, boot: int, then: Callable[[bool], None]) -> None:
        """Says, once it is known, whether all that this replica holds now is committed."""
        state = self._replicas.state(handle)
        if boot != self._boot or not state or state.version != version or self._broken.get(handle) == version:
            then(False)
        elif commit := self._flying.get(handle):
            commit.waiters.append(then)
        else:
            then(True)

    def push(self, call: Call[Push, Pushed]) -> None:
        request = call.request
        grant = self._authority.check_lease(call.peer, request.lease)
        members = [member.id for member in grant.members]
        if self._id not in members or len(call.payload) > limits.READ_BYTES_MAX:
            raise PeerError(Fault.NO_LEASE, "not a member")
        verify(call.payload, request.crc)
        self.pushes.add(grant.handle, request.id, call.payload)
        if members[-1] == self._id:
            call.reply(Pushed())
            return
        following = grant.members[members.index(self._id) + 1]

        def passed_on(pending: Pending[Pushed]) -> None:
            try:
                call.reply(pending.result())
            except (OSError, PeerError) as error:
                if isinstance(error, PeerError) and error.fault == Fault.BUSY:
                    call.fail(error)
                else:
                    call.reply(Pushed(culprit=following.id))

        async def connect_and_pass_on() -> Pushed | None:
            try:
                peer = await self._pool.connect(following.address)
            except PeerError:
                return Pushed(culprit=following.id)
            peer.start(methods.PUSH, request, [call.payload]).then(passed_on)
            return None

        if peer := self._pool.get(following.address):
            peer.start(methods.PUSH, request, [call.payload]).then(passed_on)
        else:
            call.spawn(connect_and_pass_on)

    def mutate(self, call: Call[Mutate, Mutated]) -> None:
        request = call.request
        grant = self._authority.check_lease(call.peer, request.lease)
        secondaries = grant.members[1:]
        peers = [peer for member in secondaries if (peer := self._pool.get(member.address))]
        if len(peers) < len(secondaries):
            call.spawn(self._connect_and_mutate, call, grant)
            return
        handle, data = grant.handle, self._data(grant.handle, request, call.payload)
        self.staging.finish(handle)
        state = self._check_lease(grant)
        order = _order(grant, request, state)
        if not order.lengths:
            call.reply(Mutated(mark=mark_of(state), receipt=Receipt()))
            return
        commit = self._flying[handle] = _Commit(call, order, len(grant.members))
        payload = [call.payload] if call.payload else []
        for member, peer in zip(secondaries, peers, strict=True):
            peer.start(methods.APPLY, order, payload).then(partial(self._answered, commit, member.id))
        self._store(order, data, partial(self._write_own, commit))

    def _store(self, order: Apply, data: list[Buffer], write: Callable[[Writes], None]) -> None:
        if order.punch:
            write(list(zip(order.offsets, order.lengths, strict=True)))
            return
        placed = place(order.offsets, order.lengths, data)
        if order.pushes:
            large = sum(order.lengths) >= len(placed) * limits.RUN_PIECE_BYTES_MIN
            writes = in_blocks(placed) if large else placed
            self.staging.add(order.handle, writes, partial(write, writes))
        else:
            write(placed)

    def _write_own(self, commit: _Commit, writes: Writes) -> None:
        try:
            commit.mark = mark_of(self._write(commit.order, writes))
        except (DiskError, PeerError) as error:
            self._count(commit, self._id, isinstance(error, DiskFullError))
        else:
            self._syncer.after_sync(lambda error: self._count(commit, self._id if error else 0))

    def _answered(self, commit: _Commit, member: int, pending: Pending[Nothing]) -> None:
        try:
            pending.result()
        except (OSError, PeerError) as error:
            self._count(commit, member, isinstance(error, OSError) and error.errno == errno.ENOSPC)
        else:
            self._count(commit, 0)

    def _count(self, commit: _Commit, culprit: int, full: bool = False) -> None:
        """A member has synced the mutation, or a `culprit` has failed it."""
        commit.left -= 1
        if commit.left < 0 or (commit.left and not culprit):
            return
        commit.left, order = 0, commit.order
        if culprit:
            self._broken[order.handle] = max(order.version, self._broken.get(order.handle, 0))
        if self._flying.get(order.handle) is commit:
            del self._flying[order.handle]
        commit.call.reply(
            Mutated(mark=commit.mark, receipt=order.receipt, culprit=culprit, culprit_full=full)
        )
        for waiter in commit.waiters:
            waiter(not culprit)

    async def _connect_and_mutate(self, call: Call[Mutate, Mutated], grant: Grant) -> Mutated | None:
        for member in grant.members[1:]:
            try:
                await self._pool.connect(member.address)
            except PeerError:
                return Mutated(culprit=member.id)
        self.mutate(call)
        return None

    def _check_lease(self, grant: Grant) -> State:
        if grant.members[0].id != self._id or grant.boot != self._boot:
            raise PeerError(Fault.NO_LEASE, "not the primary, or restarted since the lease")
        self._authority.use_lease(grant)
        state = self._current(grant.handle, grant.version)
        if state.serial < grant.serial or self._broken.get(grant.handle) == grant.version:
            raise PeerError(Fault.NO_LEASE, "the members must be levelled first")
        return state

    def _current(self, handle: int, version: int) -> State:
        state = self._replicas.state(handle)
        if state is None and version == handle and not self._replicas.was_deleted(handle):
            return State(version)
        if state is None or not is_current(state, version):
            raise PeerError(Fault.NO_LEASE, "the replica is under another version")
        return state

    def apply(self, call: Call[Apply, Nothing]) -> None:
        order = call.request
        self._authority.admit(call.peer)
        if self._id not in order.members:
            raise PeerError(Fault.NO_LEASE, "not a member")
        data = self._data(order.handle, order, call.payload)
        self.staging.finish(order.handle)
        self._store(order, data, partial(self._follow, call))

    def _follow(self, call: Call[Apply, Nothing], writes: Writes) -> None:
        try:
            self._write(call.request, writes)
        except DiskError as error:
            call.fail(translated(error))
        except PeerError as error:
            call.fail(error)
        else:
            reply_when_synced(self._syncer, call, Nothing())

    def _data(self, handle: int, request: Mutate | Apply, payload: memoryview) -> list[Buffer]:
        data = self.pushes.take(handle, request.pushes) if request.pushes else []
        if payload:
            verify(payload, request.crc)
            data.append(payload)
        if not request.punch and sum(map(len, data)) < sum(request.lengths):
            raise refusal(errno.EINVAL, "the mutation has too little data")
        return data

    def _write(self, order: Apply, writes: Writes) -> State:
        if not is_next(self._current(order.handle, order.version), order.serial):
            raise PeerError(Fault.STALE, "not the replica's next serial")
        size = 0 if order.punch else sum(order.lengths)
        if size > self._replicas.space()[1]:
            raise DiskFullError("the disk is full")
        receipt = (order.receipt.writer, order.receipt.SerializeToString()) if order.receipt.count else None
        self.written_bytes += size
        return self._replicas.mutate(order.handle, order.version, order.serial, writes, receipt)


def translated(error: DiskError) -> OSError | PeerError:
    if isinstance(error, DiskFullError):
        return refusal(errno.ENOSPC)
    return PeerError(Fault.DAMAGED if isinstance(error, DamageError) else Fault.INTERNAL, str(error))


def is_current(state: State, version: int) -> bool:
    return state.version == version


def is_next(state: State, serial: int) -> bool:
    return serial == state.serial + 1


def reply_when_synced(syncer: Syncer, call: Call[Any, Any], reply: object) -> None:
    syncer.after_sync(
        lambda error: call.fail(PeerError(Fault.INTERNAL, str(error))) if error else call.reply(reply)
    )


def _order(grant: Grant, request: Mutate, state: State) -> Apply:
    """The mutation as members apply it. It has no spans if an append's first record does not fit."""
    order = Apply(
        handle=grant.handle,
        version=grant.version,
        serial=state.serial + 1,
        pushes=request.pushes,
        crc=request.crc,
        punch=request.punch,
        members=[member.id for member in grant.members],
    )
    lengths = request.lengths[:]
    if not 0 < len(lengths) <= limits.MUTATION_SPANS_MAX:
        raise refusal(errno.EINVAL, "a mutation needs a span or a record, and not too many")
    if request.offsets:
        offsets = request.offsets[:]
        if len(offsets) != len(lengths) or max(map(int.__add__, offsets, lengths, strict=True)) > grant.limit:
            raise refusal(errno.EINVAL, "a span lies outside what the lease allows")
        order.offsets.extend(offsets)
        order.lengths.extend(lengths)
        return order
    if request.punch or not grant.HasField("append_floor") or max(lengths) > limits.RECORD_BYTES_MAX:
        raise refusal(errno.EINVAL, "the lease does not allow that append")
    offset = max(state.length, grant.append_floor)
    if accepted := lengths[: fitting(lengths, grant.limit - offset)]:  # a prefix, so they keep their order
        order.offsets.append(offset)
        order.lengths.append(sum(accepted))
        receipt = order.receipt
        receipt.writer, receipt.sequence = request.writer, request.sequence
        receipt.offset, receipt.count = offset, len(accepted)
    return order
