"""The chunk table, and the extents that place chunks in files.

- A file's extents are disjoint. A chunk lives while an extent refers to it or a writer may ask about it.
- Only a chunk with one extent, and no cut, is ever leased; any other is forked first.
"""

from collections.abc import Sequence

from gfs_proto import limits
from gfs_proto.metadata_pb2 import Chunk, Extent, Inode, Mark
from gfs_server.master import keys
from gfs_server.master.txn import Txn


def order(mark: Mark) -> tuple[int, int]:
    return mark.written, mark.serial


def goal(chunk: Chunk) -> int:
    """The most replicas that any file asks of it; 0 if no file has it."""
    return max(0, len(chunk.wants) - 1)


def is_needy(chunk: Chunk) -> bool:
    return bool(chunk.wants) and (chunk.doubtful or len(chunk.members) != goal(chunk))


def length_in_file(extent: Extent, chunk: Chunk) -> int:
    return min(extent.cut, chunk.mark.length) if extent.HasField("cut") else chunk.mark.length


def get(txn: Txn, handle: int) -> Chunk:
    chunk = txn.state.chunk(handle)
    if chunk is None:
        raise LookupError(f"an extent refers to chunk {handle:x}, which does not exist")
    return chunk


def new(txn: Txn, members: Sequence[int], handle: int = 0) -> Chunk:
    """A chunk's first version is its handle. The caller saves it."""
    handle = handle or txn.state.ids.next()
    chunk = Chunk(handle=handle, version=handle)
    set_members(txn, chunk, members)
    txn.count(keys.CHUNK_COUNT)
    return chunk


def set_members(txn: Txn, chunk: Chunk, members: Sequence[int]) -> None:
    for server in chunk.members:
        if server not in members:
            txn.put(keys.two(keys.MEMBER, server, chunk.handle), None)
    for server in members:
        if server not in chunk.members:
            txn.put(keys.two(keys.MEMBER, server, chunk.handle), b"")
    chunk.members[:] = members


def save(txn: Txn, chunk: Chunk) -> None:
    """Write the record, or if nothing needs the chunk any more, make it garbage (§4.4)."""
    state, handle = txn.state, chunk.handle
    needy = is_needy(chunk)
    if needy or handle in state.wanting:
        txn.put(keys.one(keys.NEEDY, handle), b"" if needy else None)
    if needy:
        txn.effects.append(lambda: state.want_repair(handle, len(chunk.members)))
    if chunk.wants or chunk.writers:
        txn.put(keys.one(keys.CHUNK, handle), chunk.SerializeToString())
        return
    never_used = chunk.version == handle and not (
        chunk.mark.serial or chunk.leased or handle in state.unsettled
    )
    holders = [] if never_used else [*chunk.members, *state.strays.get(handle, ())]
    set_members(txn, chunk, ())
    txn.put(keys.one(keys.CHUNK, handle), None)
    txn.count(keys.CHUNK_COUNT, -1)

    def forget() -> None:
        for table in (
            state.wanting,
            state.short,
            state.futures,
            state.strays,
            state.suspect,
            state.unsettled,
            state.complaints,
        ):
            table.pop(handle, None)
        state.doom(handle, holders)

    txn.effects.append(forget)


def add_writer(txn: Txn, chunk: Chunk, session: int) -> None:
    if session not in chunk.writers:
        chunk.writers.append(session)
        txn.put(keys.two(keys.WRITER, session, chunk.handle), b"")


def remove_writer(txn: Txn, chunk: Chunk, session: int, unsure: bool) -> None:
    """When the last writer leaves and all were sure of their mutations, the mark is exact with no fence."""
    chunk.writers.remove(session)
    txn.put(keys.two(keys.WRITER, session, chunk.handle), None)
    owner = owner_of(txn, chunk)
    if chunk.leased and unsure and not chunk.doubtful:
        chunk.doubtful = True
        if owner:
            owner[0].doubtful.append(chunk.handle)
            txn.save(owner[0])
    if not chunk.writers and not chunk.doubtful:
        chunk.leased = chunk.appending = False
        if owner and not chunk.mark.length:
            drop_extent(txn, *owner, chunk)
            return
    save(txn, chunk)


def owner_of(txn: Txn, chunk: Chunk) -> tuple[Inode, Extent] | None:
    """The extent through which the chunk may be written, if it is still there."""
    value = txn.get(keys.two(keys.EXTENT, chunk.ino, chunk.start))
    extent = Extent.FromString(value) if value else None
    return (txn.inode(chunk.ino), extent) if extent and extent.handle == chunk.handle else None


def advance(txn: Txn, chunk: Chunk, mark: Mark) -> None:
    """Note that the chunk has come this far, and grow its file to match. The caller saves the chunk."""
    if order(mark) <= order(chunk.mark):
        return
    chunk.mark.CopyFrom(mark)
    if (owner := owner_of(txn, chunk)) and not owner[1].HasField("cut"):
        inode, extent = owner
        if mark.length:
            inode.size = max(inode.size, extent.start + mark.length)
        inode.content = txn.stamp
        txn.save(inode)
        set_stored(txn, inode, extent, mark.stored)
        save_extent(txn, inode.ino, extent)


def set_stored(txn: Txn, inode: Inode, extent: Extent, stored: int) -> None:
    if more := stored - extent.stored:
        extent.stored = stored
        inode.stored += more
        txn.save(inode)
        for directory, names in sorted(inode.links.items()):
            txn.charge(directory, more * names, 0)


def refer(chunk: Chunk, replicas: int, more: int) -> None:
    wants = [*chunk.wants, *[0] * (replicas + 1 - len(chunk.wants))]
    wants[replicas] += more
    while wants and not wants[-1]:
        wants.pop()
    chunk.wants[:] = wants


def save_extent(txn: Txn, ino: int, extent: Extent) -> None:
    txn.put(keys.two(keys.EXTENT, ino, extent.start), extent.SerializeToString())


def add_extent(txn: Txn, inode: Inode, chunk: Chunk, start: int, limit: int) -> Extent:
    extent = Extent(start=start, limit=limit, handle=chunk.handle, replicas=inode.replicas)
    chunk.ino, chunk.start = inode.ino, start
    refer(chunk, extent.replicas, 1)
    save_extent(txn, inode.ino, extent)
    return extent


def drop_extent(txn: Txn, inode: Inode, extent: Extent, chunk: Chunk) -> None:
    txn.put(keys.two(keys.EXTENT, inode.ino, extent.start), None)
    set_stored(txn, inode, extent, 0)
    clear_doubt(txn, inode, chunk.handle)
    refer(chunk, extent.replicas, -1)
    save(txn, chunk)


def clear_doubt(txn: Txn, inode: Inode, handle: int) -> None:
    if handle in inode.doubtful:
        inode.doubtful.remove(handle)
        txn.save(inode)


def extents_from(txn: Txn, ino: int, offset: int, count: int) -> list[Extent]:
    """Those that start at or after `offset`."""
    rows = txn.state.journal.scan(keys.two(keys.EXTENT, ino, offset), keys.one(keys.EXTENT, ino + 1), count)
    return [Extent.FromString(value) for _, value in rows]


def extent_before(txn: Txn, ino: int, offset: int = 2 * limits.FILE_BYTES_MAX) -> Extent | None:
    """The last that starts before `offset`."""
    row = txn.state.journal.last(keys.one(keys.EXTENT, ino), keys.two(keys.EXTENT, ino, offset))
    return Extent.FromString(row[1]) if row else None
