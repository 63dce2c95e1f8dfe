"""The one procedure behind failover, sealing, truncation, snapshots and repair.

1. Block leases on the chunk, and log a version that was never used.
2. Fence every reachable replica with it, durably. A mutation needs all members, so fencing one stops the
   old primary, and nobody waits for its lease to lapse.
3. Any member holds all that was acknowledged. Level the others to the one that has come furthest.
4. Log the members and the mark. Only then is there a lease again, and only then do former members go.

Logging a mark makes stale every replica that is not at it. So a mark that only one disk has is logged as a
last resort: members that cannot be levelled up to it go on without it, and absent ones are waited for.

A crash between steps leaves the old record, whose leases the fenced replicas refuse, so it runs again.
"""

import errno
import logging
from collections.abc import Awaitable, Callable, Iterable, Sequence

import trio
from google.protobuf.message import Message

from gfs_proto import limits, methods
from gfs_proto.attrs import touch
from gfs_proto.chunkserver_pb2 import Clone, Fence, Fork, Replica
from gfs_proto.errors import Fault, PeerError, refusal
from gfs_proto.metadata_pb2 import Chunk, Extent, Mark
from gfs_proto.rpc import Method
from gfs_server.master import chunks, keys, placement
from gfs_server.master.gate import Gate
from gfs_server.master.servers import Server
from gfs_server.master.state import State
from gfs_server.master.txn import Txn, change_now

log = logging.getLogger(__name__)


def settle(state: State, handle: int, wanted: Sequence[Server] = (), shunned: int = 0) -> Gate:
    """End the chunk's lease and learn its mark; with `wanted`, make those its members."""
    return _start(state, handle, lambda: _settle(state, handle, wanted, shunned))


def settle_all(state: State, handles: Sequence[int]) -> Gate:
    """Opens when all have ended, with the error of any that failed."""
    gates, joined = [settle(state, handle) for handle in handles], Gate()
    Gate.after(gates).then(lambda: joined.open(next((gate.error for gate in gates if gate.error), None)))
    return joined


def fork(state: State, ino: int, extent: Extent) -> Gate:
    """Give an extent a chunk of its own, copied locally from the shared or cut one that it has (§3.4)."""
    return _start(state, extent.handle, lambda: _fork(state, ino, extent))


def _start(state: State, handle: int, work: Callable[[], Awaitable[Gate]]) -> Gate:
    if handle in state.procedures:
        return Gate.after([state.procedures[handle]])  # the caller then looks again
    gate = state.procedures[handle] = Gate()

    async def run() -> None:
        try:
            await state.gathered.wait()
            logged = await work()
        except (OSError, PeerError) as error:
            state.unsettled[handle] = trio.current_time()
            del state.procedures[handle]
            gate.open(error)
            return
        state.unsettled.pop(handle, None)
        await logged.wait()
        del state.procedures[handle]
        gate.open()

    state.nursery.start_soon(run)
    return gate


async def ask_all[Q: Message, R: Message](
    servers: Sequence[Server], method: Method[Q, R], request: Q, seconds: float
) -> dict[Server, R]:
    """The answers of those that gave one."""
    calls = {server: server.peer.start(method, request, seconds=seconds) for server in servers if server.peer}
    answers = {}
    for server, call in calls.items():
        try:
            answers[server] = await call.wait()
        except (OSError, PeerError) as error:
            log.info("%s failed on %s: %s", method.name, server.record.address, error)
    return answers


def judge(
    chunk: Chunk, replicas: dict[Server, Replica], is_ours: Callable[[int], bool]
) -> tuple[Mark, list[Server], list[Server]]:
    """The mark that the chunk goes on from, and who has it sound, and who damaged."""
    floor = chunks.order(chunk.mark)

    def vouches(server: Server, mark: Mark) -> bool:
        if server.id in chunk.members or not is_ours(mark.written):  # the latter: newer than our backup
            return chunks.order(mark) >= floor
        return not chunk.leased and chunks.order(mark) == floor

    witnesses = [replica for server, replica in replicas.items() if vouches(server, replica.mark)]
    if not witnesses:
        if set(chunk.members) <= {server.id for server in replicas}:
            raise refusal(errno.EIO, f"no good replica of chunk {chunk.handle:x} is left")
        raise PeerError(Fault.BUSY, f"no replica of chunk {chunk.handle:x} can be reached")
    best = max(witnesses, key=lambda replica: (not replica.damaged, chunks.order(replica.mark))).mark
    level = [
        server for server, replica in replicas.items() if chunks.order(replica.mark) == chunks.order(best)
    ]
    return best, [s for s in level if not replicas[s].damaged], [s for s in level if replicas[s].damaged]


async def _settle(
    state: State, handle: int, wanted: Sequence[Server], shunned: int, ignored: Sequence[Server] | None = None
) -> Gate:
    version = state.ids.next()
    await state.journal.durable().wait()
    if (chunk := state.chunk(handle)) is None:
        return state.journal.durable()
    holders = state.sound(dict.fromkeys([*chunk.members, *state.strays.get(handle, ())]))
    holders = [server for server in holders if server not in (ignored or ())]
    fence = Fence(handle=handle, version=version)
    replicas = await ask_all(holders, methods.FENCE, fence, limits.FENCE_SECONDS)
    if (chunk := state.chunk(handle)) is None:
        return _abandon(state, handle, holders)
    mark, good, damaged = judge(chunk, replicas, state.ids.is_ours)

    goal = chunks.goal(chunk) or 1
    needed = placement.copies_needed(goal)
    if not wanted:
        reached = [s for s in _eligible(chunk, replicas) if s.id in chunk.members or s in good]
        wanted = _for_writing(state, reached, needed, shunned)
    clone = Clone(handle=handle, version=version, mark=mark, sources=[s.describe() for s in good + damaged])
    behind = [server for server in wanted if server not in good]
    copied = await ask_all(behind, methods.CLONE, clone, limits.CLONE_SECONDS)
    good = _eligible(chunk, [*good, *copied]) or good
    if state.chunk(handle) is None:
        return _abandon(state, handle, holders + behind)
    for server in behind:  # until logged as a member, since it may have the copy whatever it answered
        if server.id not in chunk.members:
            state.strays.setdefault(handle, {})[server.id] = None
    if len(good) < needed and (chunk.leased or chunks.order(mark) > chunks.order(chunk.mark)):
        if behind and ignored is None:  # a second fence stops late copies, and shows damage that they met
            ahead = good + damaged
            ignored = ahead if _can_go_on_without(state, chunk, replicas, ahead) else ()
            return await _settle(state, handle, (), shunned, ignored)
        _wait_for_absent(state, chunk, chunk.members)
    if not good:
        _wait_for_absent(state, chunk, [*chunk.members, *state.strays.get(handle, ())])

    members = [server for server in wanted if server in good]
    if len(members) < len(wanted) or not members:  # a copy failed, so no sound one may go
        members += [server for server in good if server not in members]
    if not good:
        members = damaged  # what is left of them can still be read
    return change_now(state, lambda txn: _log(txn, handle, version, mark, members, sound=bool(good)))


def _eligible(chunk: Chunk, servers: Iterable[Server]) -> list[Server]:
    """A draining server must gain no chunk, since it may have been declared safe to switch off."""
    return [server for server in servers if server.id in chunk.members or not server.record.draining]


def _abandon(state: State, handle: int, servers: list[Server]) -> Gate:
    """The chunk was freed meanwhile, and a fence or a copy may have made replicas since."""
    state.doom(handle, [server.id for server in servers])
    return state.journal.durable()


def _can_go_on_without(
    state: State, chunk: Chunk, replicas: dict[Server, Replica], ahead: list[Server]
) -> bool:
    """Whether another member has all that was acknowledged. One that has restarted may have lost some."""
    return any(
        server.id in chunk.members
        and server.id not in state.suspect.get(chunk.handle, ())
        and not (server in ahead or server.restarted or replica.damaged)
        and chunks.order(replica.mark) >= chunks.order(chunk.mark)
        for server, replica in replicas.items()
    )


def _wait_for_absent(state: State, chunk: Chunk, holders: Sequence[int]) -> None:
    recently = trio.current_time() - limits.LONE_REPLICA_SECONDS
    for server in map(state.servers.get, holders):
        if server and not server.sound and server.down_since > recently:
            raise PeerError(Fault.BUSY, f"too few good replicas of chunk {chunk.handle:x} can be reached")


def _for_writing(state: State, reached: list[Server], needed: int, shunned: int) -> list[Server]:
    """The members with which writers can go on soonest. Full repair comes later, and is throttled."""
    able = [server for server in reached if server.writable and server.id != shunned]
    others = [server for server in state.up if server not in reached]
    able += placement.choose(others, able, needed - len(able), state.world.random)
    return able if len(able) >= needed else sorted(reached, key=lambda server: server.id == shunned)


def _log(txn: Txn, handle: int, version: int, mark: Mark, servers: list[Server], sound: bool) -> None:
    state = txn.state
    chunk = chunks.get(txn, handle)
    members = [server.id for server in servers]
    former = [server for server in [*chunk.members, *state.strays.pop(handle, ())] if server not in members]
    if chunk.doubtful and (owner := chunks.owner_of(txn, chunk)):
        chunks.clear_doubt(txn, owner[0], handle)
        if chunks.order(mark) > chunks.order(chunk.mark):
            touch(owner[0], txn.now_ns)
    chunk.version = version
    chunk.leased = chunk.appending = chunk.doubtful = False
    chunks.advance(txn, chunk, mark)
    chunks.set_members(txn, chunk, members)
    if former:
        state.strays[handle] = dict.fromkeys(former)
    state.suspect.pop(handle, None)
    if not sound:
        state.suspect[handle] = dict.fromkeys(members)
    state.want_repair(handle, len(members) if sound else 0)  # the repairer also collects the former members
    chunks.save(txn, chunk)


async def _fork(state: State, ino: int, extent: Extent) -> Gate:
    handle = state.ids.next()
    state.procedures[handle] = guard = Gate()  # or an inventory would take the new replicas for garbage
    try:
        await state.journal.durable().wait()
        if (chunk := state.chunk(extent.handle)) is None:
            return state.journal.durable()
        length = chunks.length_in_file(extent, chunk)
        request = Fork(
            handle=chunk.handle, mark=chunk.mark, length=length, new_handle=handle, new_version=handle
        )
        copies = await ask_all(state.sound(chunk.members), methods.FORK, request, limits.CLONE_SECONDS)
        # One that gave no answer may have made its copy all the same.
        state.doom(handle, [member for member in chunk.members if state.servers.get(member) not in copies])
        if len(copies) < placement.copies_needed(extent.replicas):
            state.doom(handle, [server.id for server in copies])
            raise PeerError(Fault.BUSY, f"too few chunkservers could copy chunk {chunk.handle:x}")
        return change_now(state, lambda txn: _swap(txn, ino, extent, handle, copies))
    finally:
        del state.procedures[handle]
        guard.open()


def _swap(txn: Txn, ino: int, old: Extent, handle: int, copies: dict[Server, Replica]) -> None:
    members = [server.id for server in copies]
    if txn.get(keys.two(keys.EXTENT, ino, old.start)) != old.SerializeToString():  # it has changed meanwhile
        txn.state.doom(handle, members)
        return
    inode, chunk = txn.inode(ino), chunks.new(txn, members, handle)
    chunk.mark.CopyFrom(next(iter(copies.values())).mark)
    chunks.drop_extent(txn, inode, old, chunks.get(txn, old.handle))
    chunks.set_stored(
        txn, inode, extent := chunks.add_extent(txn, inode, chunk, old.start, old.limit), chunk.mark.stored
    )
    chunks.save_extent(txn, ino, extent)
    chunks.save(txn, chunk)
    if any(server.record.draining for server in copies):
        txn.state.want_repair(handle, len(members))
