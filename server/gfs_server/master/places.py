"""Requests for where a file's data is (§2.4)."""

import contextlib
import errno
import os
import stat

from gfs_proto import limits
from gfs_proto.errors import refusal
from gfs_proto.master_pb2 import Locate, LocateWhole, Place
from gfs_proto.metadata_pb2 import Chunk, Extent, Inode
from gfs_server import signing
from gfs_server.master import chunks, keys, procedure
from gfs_server.master.gate import Wait
from gfs_server.master.operation import Op

_NS = 10**9


def require_file(inode: Inode, end: int) -> None:
    if not stat.S_ISREG(inode.mode):
        raise refusal(errno.EISDIR if stat.S_ISDIR(inode.mode) else errno.EINVAL)
    if end > limits.FILE_BYTES_MAX:
        raise refusal(errno.EFBIG)


def require_settled(op: Op, inode: Inode) -> None:
    """A file whose length is in doubt must not be read, or it might seem short."""
    if inode.doubtful:
        raise Wait(procedure.settle(op.state, inode.doubtful[0]))


def require_access(op: Op, inode: Inode, access: int) -> None:
    if not op.caller.owns(inode):  # the owner may have opened it before a chmod, and could undo one anyway
        op.caller.require(inode, access)
    if not op.state.gathered.is_open:
        raise Wait(op.state.gathered)


def describe(op: Op, place: Place, chunk: Chunk) -> None:
    state, identity = op.state, op.session.identity
    place.handle, place.version, place.boot = chunk.handle, chunk.version, chunk.boot if chunk.leased else 0
    place.mark.CopyFrom(chunk.mark)
    for server in map(state.servers.get, chunk.members):
        if server and server.peer:
            place.servers.add(id=server.id, address=server.record.address)
    if identity.confined:
        expires_ns = state.world.now_ns() + limits.TICKET_SECONDS * _NS
        place.ticket = signing.make_ticket(state.key, chunk.handle, identity.id, expires_ns)


def locate(op: Op, request: Locate) -> None:
    inode, result = op.look(request.ino), op.result
    require_file(inode, request.offset)
    require_access(op, inode, os.R_OK)
    require_settled(op, inode)
    before = chunks.extent_before(op, inode.ino, request.offset + 1) if request.offset else None
    result.start = before.start if before else 0
    extents = chunks.extents_from(op, inode.ino, result.start, limits.PLACES_PAGE + 1)
    result.end = extents.pop().start if len(extents) > limits.PLACES_PAGE else 2 * limits.FILE_BYTES_MAX
    for extent in extents:
        chunk = chunks.get(op, extent.handle)
        length = chunks.length_in_file(extent, chunk)
        describe(op, result.places.add(start=extent.start, limit=extent.limit, length=length), chunk)
    op.show(inode)


def locate_whole(op: Op, request: LocateWhole) -> None:
    """A guess must disturb no writer, and reveal no more than `locate` would."""
    deferrers, shown, room = op.state.coherence.deferrers, [], limits.LIST_PAGE_BYTES
    for inode in filter(None, map(op.find, request.inos[: limits.PREFETCH_FILES_MAX])):
        if inode.xattrs and (room := room - inode.ByteSize()) < 0:
            break
        if inode.size > limits.PREFETCH_FILE_BYTES_MAX or inode.doubtful:
            continue
        if deferrers.others(inode.ino, op.session):
            continue
        value = op.get(keys.two(keys.EXTENT, inode.ino, 0))
        extent = Extent.FromString(value or b"")
        with contextlib.suppress(PermissionError):
            require_access(op, op.reach(inode.ino), os.R_OK)
            if value and inode.size == chunks.length_in_file(extent, chunk := chunks.get(op, extent.handle)):
                describe(op, op.result.places.add(limit=extent.limit, length=inode.size), chunk)
                shown.append(inode)
    op.show(*shown)
