"""Making one replica from another: across servers for repair (§4.3), and locally for copy-on-write (§3.4).

The new content is gathered first and installed in one batch, so a replica is never a mixture of two states.
"""

import trio

from gfs_proto import limits, methods
from gfs_proto.checksum import verify
from gfs_proto.chunkserver_pb2 import Clone, Describe, Description, Fork, Read, Receipt, Replica
from gfs_proto.errors import Fault, PeerError
from gfs_proto.limits import BLOCK_BYTES
from gfs_proto.metadata_pb2 import Mark
from gfs_proto.pool import Pool
from gfs_proto.rpc import Buffer, Peer
from gfs_server.chunkserver.blocks import STAMP
from gfs_server.chunkserver.mutations import mark_of
from gfs_server.chunkserver.replicas import Replicas, State
from gfs_server.storage.disk import DamageError, DiskFullError

_RUN_BLOCKS = limits.MESSAGE_BYTES // BLOCK_BYTES
_READERS = 3  # enough to keep a link busy


def replica_of(handle: int, state: State) -> Replica:
    return Replica(handle=handle, version=state.version, mark=mark_of(state), damaged=state.damaged)


def describe(replicas: Replicas, handle: int) -> Description:
    state = replicas.state(handle)
    if state is None:
        raise PeerError(Fault.STALE, "no such replica")
    stamps = replicas.stamps(handle)
    receipts = [Receipt.FromString(value) for _, value in replicas.receipts(handle)]
    return Description(
        replica=replica_of(handle, state), blocks=stamps, stamps=stamps.values(), receipts=receipts
    )


def _runs(blocks: list[int]) -> list[range]:
    runs: list[range] = []
    for block in blocks:
        if runs and runs[-1].stop == block and len(runs[-1]) < _RUN_BLOCKS:
            runs[-1] = range(runs[-1].start, block + 1)
        else:
            runs.append(range(block, block + 1))
    return runs


def _span(run: range, length: int) -> tuple[int, int]:
    return run.start * BLOCK_BYTES, min(run.stop * BLOCK_BYTES, length) - run.start * BLOCK_BYTES


def _require_room(replicas: Replicas, blocks: int) -> None:
    if blocks * BLOCK_BYTES > replicas.space()[1]:
        raise DiskFullError("the disk is full")


def _require_mark(state: State | None, mark: Mark) -> None:
    if state is None or (state.written, state.serial) != (mark.written, mark.serial):
        raise PeerError(Fault.STALE, "the replica is not at that mark")


def _require_asker(master: Peer) -> None:
    """The inventory on the next connection may be over, and then no master would learn of the copy."""
    if master.close_reason:
        raise PeerError(Fault.UNREACHABLE, "the master that asked for the copy has gone")


async def clone(replicas: Replicas, pool: Pool, request: Clone, master: Peer) -> State:
    handle, mark = request.handle, request.mark
    sources = [source.address for source in request.sources]
    description = await _description(pool, sources, request)
    stamps = dict(zip(description.blocks, description.stamps, strict=True))
    try:
        ours = replicas.stamps(handle) if (state := replicas.state(handle)) and not state.damaged else {}
    except DamageError:
        ours = {}
    differing = [block for block, stamp in stamps.items() if ours.get(block) != stamp]
    _require_room(replicas, len(differing))
    runs, blocks = _runs(differing), dict[int, Buffer]()

    async def fetch() -> None:
        while runs:
            run = runs.pop()
            try:
                data = await _read(pool, sources, request, run)
            except PeerError:
                if len(run) == 1:
                    raise
                runs.extend(range(block, block + 1) for block in run)  # each source may lack another block
                continue
            for index, block in enumerate(run):
                blocks[block] = data[index * BLOCK_BYTES : (index + 1) * BLOCK_BYTES]

    async with trio.open_nursery() as nursery:
        for _ in range(min(_READERS, len(runs))):
            nursery.start_soon(fetch)
    try:
        overtaken = (state := replicas.state(handle)) is not None and state.version > request.version
    except DamageError:
        overtaken = False
    if overtaken:
        raise PeerError(Fault.NO_LEASE, "a newer version has fenced the replica")
    _require_asker(master)
    receipts = [(receipt.writer, receipt.SerializeToString()) for receipt in description.receipts]
    state = State(request.version, mark.written, mark.serial, mark.length)
    return replicas.install(handle, state, stamps, blocks, receipts)


async def _description(pool: Pool, sources: list[str], request: Clone) -> Description:
    for address in sources:
        try:
            description = await (await pool.connect(address)).call(
                methods.DESCRIBE, Describe(handle=request.handle)
            )
        except OSError, PeerError:
            continue
        if description.replica.mark == request.mark and len(description.blocks) == len(description.stamps):
            sources.sort(key=lambda source: source != address)
            return description
    raise PeerError(Fault.STALE, "no source could describe the chunk")


async def _read(pool: Pool, sources: list[str], request: Clone, run: range) -> memoryview:
    offset, length = _span(run, request.mark.length)
    read = Read(
        handle=request.handle,
        written=request.mark.written,
        serial=request.mark.serial,
        offset=offset,
        length=length,
    )
    for address in sources:
        try:
            pending = (await pool.connect(address)).start(methods.READ, read)
            crc = (await pending.wait()).crc
            verify(pending.payload, crc)
        except OSError, PeerError:
            continue
        if len(pending.payload) == length:
            return pending.payload
    raise PeerError(Fault.DAMAGED, f"no source has a sound copy of the bytes at {offset}")


async def fork(replicas: Replicas, request: Fork, master: Peer) -> State:
    _require_mark(replicas.state(request.handle), request.mark)
    kept = [block for block in replicas.stamps(request.handle) if block * BLOCK_BYTES < request.length]
    _require_room(replicas, len(kept))
    blocks: dict[int, Buffer] = {}
    for run in _runs(kept):
        _require_mark(replicas.state(request.handle), request.mark)
        data = memoryview(b"".join(replicas.read(request.handle, *_span(run, request.length))))
        blocks |= {
            block: data[index * BLOCK_BYTES : (index + 1) * BLOCK_BYTES] for index, block in enumerate(run)
        }
        await trio.lowlevel.checkpoint()
    _require_asker(master)
    stamps = dict.fromkeys(kept, STAMP.pack(request.new_version, 1))
    state = State(request.new_version, request.new_version, 1, request.length)
    return replicas.install(request.new_handle, state, stamps, blocks, [])
