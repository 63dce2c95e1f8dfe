"""Requests about writing a file: the right to mutate it (§3.1), and how far writers have come."""

import errno
import hashlib
import math
import os

import trio

from gfs_proto import limits
from gfs_proto.errors import Fault, PeerError, refusal
from gfs_proto.master_pb2 import GetLease, Grant, Lease, Recover, Report
from gfs_proto.metadata_pb2 import Chunk, Extent, Inode
from gfs_server import signing
from gfs_server.master import chunks, keys, placement, places, procedure
from gfs_server.master.gate import Gate, Wait
from gfs_server.master.operation import Op
from gfs_server.master.servers import Server
from gfs_server.master.state import State

_NS = 10**9
_BLAME_SECONDS = 30.0  # a server that the master can reach, blamed twice within this, is left out


def get_lease(op: Op, request: GetLease) -> None:
    inode = op.may_change(op.reach(request.ino))
    appending = not request.HasField("offset")
    places.require_file(inode, (inode.size if appending else request.offset) + request.length)
    if not 0 < request.length <= limits.CHUNK_BYTES:
        raise refusal(errno.EINVAL)
    places.require_access(op, inode, os.W_OK)
    found = _tail(op, inode, request) if appending else _at(op, inode, request)
    if found is None:
        return
    extent, chunk = found
    if chunk.handle in op.state.procedures:
        raise Wait(Gate.after([op.state.procedures[chunk.handle]]))
    _make_writable(op, inode, extent, chunk)

    offset = max(0, inode.size - extent.start) if appending else request.offset - extent.start
    room = _room(op, inode)
    limit = int(min(extent.limit - extent.start, max(offset, chunk.mark.length) + room))
    if not room and chunk.mark.stored < chunk.mark.length:  # or filling holes would know no limit
        limit = 0
    if request.existing:  # punching takes no room
        limit = extent.limit - extent.start
    if limit < offset + (request.length if appending else 1):
        raise refusal(errno.EDQUOT)
    chunk.ino, chunk.start = inode.ino, extent.start
    _grant(op, op.result.lease, chunk, limit, offset if appending else None)
    op.let_defer(inode)


def _room(op: Op, inode: Inode) -> float:
    """The bytes that quotas leave for the file."""
    quotas = (op.totals(above) for directory in inode.links for above in op.state.chain(directory))
    return min((max(0, t.quota_bytes - t.bytes) for t in quotas if t.quota_bytes), default=math.inf)


def _at(op: Op, inode: Inode, request: GetLease) -> tuple[Extent, Chunk] | None:
    before = chunks.extent_before(op, inode.ino, request.offset + 1)
    if before and request.offset < before.limit:
        return before, chunks.get(op, before.handle)
    after = chunks.extents_from(op, inode.ino, request.offset, 1)
    end = after[0].start if after else limits.FILE_BYTES_MAX
    if request.existing:
        op.result.end = end
        return None
    if before and not after and chunks.get(op, before.handle).appending:  # it is about to stop being the tail
        raise Wait(procedure.settle(op.state, before.handle))
    start = max(before.limit if before else 0, request.offset - request.offset % limits.CHUNK_BYTES)
    return _new_extent(op, inode, start, min(end, start + limits.CHUNK_BYTES))


def _tail(op: Op, inode: Inode, request: GetLease) -> tuple[Extent, Chunk]:
    """The chunk at the file's end. One that the record does not fit is sealed short, with no padding."""
    while last := chunks.extent_before(op, inode.ino):
        chunk = chunks.get(op, last.handle)
        used = inode.size - last.start
        refused = (chunk.handle, chunk.version) == (request.full_handle, request.full_version)
        fits = used >= 0 and inode.size + request.length <= last.limit
        if chunk.leased and (refused or not fits) and (inode.size < last.limit or chunk.appending):
            raise Wait(procedure.settle(op.state, chunk.handle))
        if fits:
            return last, chunk
        if used > 0:
            last.limit = min(last.limit, inode.size)
            chunks.save_extent(op, inode.ino, last)
            break
        chunks.drop_extent(op, inode, last, chunk)  # it lies past the end, so nothing was written to it
    return _new_extent(op, inode, inode.size, inode.size + limits.CHUNK_BYTES)


def _new_extent(op: Op, inode: Inode, start: int, limit: int) -> tuple[Extent, Chunk]:
    chunk = _new_chunk(op, inode.replicas, inode.ino)
    if chunk is None:
        raise _shortage(op.state, inode.replicas)
    return chunks.add_extent(op, inode, chunk, start, limit), chunk


def _new_chunk(op: Op, replicas: int, ino: int) -> Chunk | None:
    servers = placement.choose(op.state.up, [], replicas, op.state.world.random)
    if len(servers) < placement.copies_needed(replicas) or not op.state.gathered.is_open:
        return None
    for server in servers:
        server.recent_chunks += 1
    # One order for all of a file's chunks: where two chains cross, their pushes compete for the same links.
    servers.sort(key=lambda server: hashlib.sha256(b"%d %d" % (server.id, ino)).digest())
    return chunks.new(op, [server.id for server in servers])


def _shortage(state: State, replicas: int) -> OSError | PeerError:
    needed = placement.copies_needed(replicas)
    if (usable := sum(server.sound and not server.record.draining for server in state.up)) < needed:
        return PeerError(
            Fault.BUSY,
            f"writing needs {needed} chunkservers that are up and not draining, and has {usable}; start more",
        )
    if space_is_coming(state):
        return PeerError(Fault.BUSY, "the chunkservers are full, and space is being freed")
    return refusal(errno.ENOSPC, "the chunkservers are full; delete files or add a chunkserver")


def space_is_coming(state: State) -> bool:
    return bool(
        any(server.doomed or server.beat.freeing_bytes >= limits.ROOM_BYTES_MIN for server in state.up)
        or any(not state.coherence.in_use(ino) for ino in state.orphans)
        or state.journal.scan(keys.TRASH, keys.past(keys.TRASH), 1)
    )


def _make_writable(op: Op, inode: Inode, extent: Extent, chunk: Chunk) -> None:
    """Go on only once the chunk is the extent's own, and all its members can take mutations."""
    state, needed = op.state, placement.copies_needed(extent.replicas)
    members = state.sound(chunk.members)
    able = [server for server in members if server.writable]
    restarted = chunk.leased and bool(members) and members[0].boot != chunk.boot
    if restarted or chunk.doubtful or not needed <= len(able) == len(chunk.members):
        raise _regroup(op, chunk, able, extent.replicas)
    if sum(chunk.wants) > 1 or extent.HasField("cut"):
        raise Wait(procedure.fork(state, inode.ino, extent))


def _regroup(op: Op, chunk: Chunk, able: list[Server], replicas: int) -> Exception:
    """What to raise for a chunk that needs other members: a wait for them, or why there are none."""
    state, missing = op.state, placement.copies_needed(replicas) - len(able)
    if len(placement.choose(state.up, able, missing, state.world.random)) < missing:
        return _shortage(state, replicas)
    if op.attempts > limits.REPLICAS_MAX:
        return PeerError(Fault.BUSY, f"too few chunkservers can take chunk {chunk.handle:x}")
    return Wait(procedure.settle(state, chunk.handle))


def _grant(op: Op, lease: Lease, chunk: Chunk, limit: int, append_floor: int | None) -> None:
    members: list[Server] = [op.state.servers[member] for member in chunk.members]
    chunk.leased, chunk.boot = True, members[0].boot
    chunk.appending |= append_floor is not None
    chunks.add_writer(op, chunk, op.session.record.id)
    chunks.save(op, chunk)
    grant = Grant(
        handle=chunk.handle,
        version=chunk.version,
        serial=chunk.mark.serial,
        members=[server.describe() for server in members],
        boot=chunk.boot,
        limit=limit,
        append_floor=append_floor,
        credential=op.session.identity.id,
        expires_ns=op.state.world.now_ns() + limits.LEASE_SECONDS * _NS,
    )
    lease.start, lease.grant = chunk.start, grant.SerializeToString()
    lease.signature = signing.sign_grant(op.state.key, lease.grant)


def lease_first_chunk(op: Op, inode: Inode, spare: Chunk | None, append: bool) -> None:
    """An empty file is about to be written, so it gets its first lease with no call of its own."""
    if spare:
        chunks.add_extent(op, inode, spare, 0, limits.CHUNK_BYTES)
        chunks.save(op, spare)
        members = [op.state.servers[member] for member in spare.members]
        if spare.handle in op.state.suspect or not all(map(placement.accepts, members)):
            op.effects.append(lambda: op.state.want_repair(spare.handle, 0))  # passed over while in no file
        if op.session.back:
            op.effects.append(lambda: op.state.coherence.deferrers.add(inode.ino, op.session))
        return
    if (room := _room(op, inode)) and (chunk := _new_chunk(op, inode.replicas, inode.ino)):
        chunks.add_extent(op, inode, chunk, 0, limits.CHUNK_BYTES)
        _grant(op, op.result.lease, chunk, int(min(room, limits.CHUNK_BYTES)), 0 if append else None)
    op.let_defer(inode)


def make_spares(op: Op, directory: Inode, count: int) -> None:
    replicas = directory.replicas or op.state.settings.replicas
    for _ in range(min(count, limits.SPARES_MAX)):
        if (chunk := _new_chunk(op, replicas, ino := op.count(keys.LAST_INO))) is None:
            return
        chunk.ino = ino
        _grant(
            op, op.result.spares.add(ino=chunk.ino, replicas=replicas).lease, chunk, limits.CHUNK_BYTES, None
        )


def take_spare(op: Op, handle: int) -> Chunk:
    chunk = op.state.chunk(handle)
    if not chunk or chunk.wants or op.session.record.id not in chunk.writers or op.find(chunk.ino):
        raise refusal(errno.EINVAL, "not a spare of this session")
    return chunk


def report(op: Op, request: Report) -> None:
    """This never waits: others wait for it."""
    op.may_write()
    op.enforces_quotas = False
    session = op.session.record.id
    if not op.is_outside(request.ino):
        op.notify.setdefault(request.ino, [])
        op.spared[request.ino] = op.session
    wrote = False
    for progress in request.chunks:
        chunk = op.state.chunk(progress.handle)
        if chunk is None or session not in chunk.writers:
            continue
        ours = not op.is_outside(chunk.ino)  # a snapshot may have passed the chunk on to another's file
        wrote |= ours and chunk.ino == request.ino
        current = progress.version == chunk.version and chunk.leased  # else a fence has seen all of it
        if ours and current and progress.mark.stored <= progress.mark.length <= limits.CHUNK_BYTES:
            chunks.advance(op, chunk, progress.mark)
        if progress.release:
            # A confined client is not taken at its word that it will stop using the lease.
            chunks.remove_writer(op, chunk, session, progress.unsure or op.session.identity.confined)
        else:
            chunks.save(op, chunk)
    if not wrote or (inode := op.find(request.ino)) is None:
        return
    if request.written_ns > inode.touched_ns:
        inode.mtime_ns = inode.touched_ns = request.written_ns
        inode.ctime_ns = max(inode.ctime_ns, request.written_ns)
        op.save(inode)
    op.reported = inode
    if request.defer:
        op.let_defer(inode)


def recover(op: Op, request: Recover) -> None:
    state, chunk = op.state, op.state.chunk(request.handle)
    if chunk is None or op.session.record.id not in chunk.writers or op.is_outside(chunk.ino):
        places.require_access(op, op.reach(request.ino), os.R_OK)
        request.culprit_full, request.members[:] = False, ()  # only a writer knows of those
        extent = op.get(keys.two(keys.EXTENT, request.ino, request.start))
        if chunk is None or not extent or Extent.FromString(extent).handle != chunk.handle:
            raise refusal(errno.ESTALE)
    if chunk.version == request.version:
        raise Wait(
            procedure.settle(state, chunk.handle, shunned=0 if op.attempts else _blame(state, request))
        )
    if request.version == chunk.handle:  # a first lease makes replicas, even on members that have since left
        for former in set(request.members).intersection(state.servers).difference(chunk.members):
            state.strays.setdefault(chunk.handle, {})[former] = None
            state.want_repair(chunk.handle, len(chunk.members))
    if request.durable and len(chunk.members) < placement.copies_needed(goal := chunks.goal(chunk)):
        raise _regroup(op, chunk, [server for server in state.sound(chunk.members) if server.writable], goal)
    if not op.is_outside(request.ino):
        op.notify.setdefault(request.ino, [])  # so that the answer waits for what the procedure outdated
    places.describe(op, op.result.places.add(start=request.start, length=chunk.mark.length), chunk)


def _blame(state: State, request: Recover) -> int:
    """The member to leave out. One failure may be a restart; a second is a path the master cannot see."""
    if request.culprit_full and request.culprit in state.servers:
        state.servers[request.culprit].beat.available_bytes = 0  # until its next heartbeat
    now = trio.current_time()
    blamed, when = state.complaints.pop(request.handle, (0, now))
    if len(state.complaints) >= limits.NODES_MAX:
        state.complaints.clear()
    state.complaints[request.handle] = request.culprit, now
    return blamed if blamed == request.culprit and now - when < _BLAME_SECONDS else 0
