"""Requests about one inode: opening it, its attributes and xattrs, and its space."""

import errno
import os
import stat

from gfs_proto import access, limits
from gfs_proto.attrs import apply_attrs, touch
from gfs_proto.errors import refusal
from gfs_proto.master_pb2 import Attrs, Measure, Open, SetAttr, SetXattr
from gfs_proto.metadata_pb2 import Inode
from gfs_server.master import chunks, leases, places, procedure
from gfs_server.master.gate import Again, Wait
from gfs_server.master.operation import Op

_TRIM_BYTES_MIN = limits.MIB  # a cut that frees less waits for the file's next write
_MAPPER_QUERIES = 2  # an attempt may have gone to recalling the file's writer
_BYTES_PER_FILE = 1024  # about what one takes on the master's disk


def open_file(op: Op, request: Open) -> None:
    inode, mappers = op.look(request.ino), op.state.coherence.mappers
    op.caller.require(inode, request.access)
    if request.access & os.W_OK:
        op.may_change(inode)
    places.require_settled(op, inode)
    if request.map and not op.session.identity.read_only:
        if not mappers.others(inode.ino, op.session):
            op.result.mappable = True
            op.effects.append(lambda: mappers.add(inode.ino, op.session))
        elif op.attempts < _MAPPER_QUERIES:
            raise Wait(op.state.coherence.ask_mappers(inode.ino, op.session))
    op.show(inode)


def set_attr(op: Op, request: SetAttr) -> None:
    inode, attrs = op.edit(request.ino), Attrs()
    attrs.CopyFrom(request.attrs)
    if not (op.caller.checked or op.caller.uid == 0):
        _check_unprivileged(op, inode, attrs, request.opened)
    if attrs.HasField("size") and not (attrs.grow_only and attrs.size <= inode.size):
        _truncate(op, inode, attrs.size)
        if request.lease and not inode.size:
            leases.lease_first_chunk(op, inode, None, append=False)
    apply_attrs(inode, attrs, op.now_ns)
    op.save(inode)
    op.show(inode)


def _check_unprivileged(op: Op, inode: Inode, attrs: Attrs, opened: bool) -> None:
    caller = op.caller
    new_group = attrs.HasField("gid") and attrs.gid != inode.gid
    if (attrs.HasField("uid") and attrs.uid != inode.uid) or (new_group and not caller.in_group(attrs.gid)):
        raise refusal(errno.EPERM)
    sheds_privilege = attrs.HasField("mode") and attrs.mode == access.without_privileges(inode.mode) & 0o7777
    if not caller.owns(inode):
        if new_group or (attrs.HasField("mode") and not sheds_privilege):
            raise refusal(errno.EPERM)
        caller.require(inode, os.W_OK)
    elif attrs.HasField("size") and not opened:
        caller.require(inode, os.W_OK)
    if attrs.HasField("mode") and not caller.in_group(attrs.gid if new_group else inode.gid):
        attrs.mode &= ~stat.S_ISGID


def _truncate(op: Op, inode: Inode, size: int) -> None:
    """Fence whoever could still write past `size`, or append at the old end; then cut."""
    places.require_file(inode, size)
    if op.deferred:
        raise refusal(errno.EINVAL)
    beyond = [
        (e, chunks.get(op, e.handle))
        for e in chunks.extents_from(op, inode.ino, size, limits.PLACES_PAGE + 1)
    ]
    more = len(beyond) > limits.PLACES_PAGE
    if more:  # cut from the end, a slice at a time, so that each step leaves a prefix of the file
        extent = chunks.extent_before(op, inode.ino)
        size = max(
            beyond[1][0].start, (extent.start if extent else 0) - limits.PLACES_PAGE * limits.CHUNK_BYTES // 2
        )
        beyond = [(e, chunks.get(op, e.handle)) for e in chunks.extents_from(op, inode.ino, size, 1 << 30)]
    busy = [chunk.handle for _, chunk in beyond if chunk.leased and chunk.writers]
    edge = chunks.extent_before(op, inode.ino, size)
    chunk = chunks.get(op, edge.handle) if edge else None
    if edge and chunk and chunk.leased and (size < edge.limit or chunk.appending):
        busy.append(chunk.handle)
    if busy:
        raise Wait(procedure.settle_all(op.state, busy))

    for extent, dropped in beyond:
        chunks.drop_extent(op, inode, extent, dropped)
    if edge and chunk and size - edge.start < chunks.length_in_file(edge, chunk):
        edge.cut = size - edge.start
        chunks.set_stored(op, inode, edge, min(edge.stored, edge.cut))
        chunks.save_extent(op, inode.ino, edge)
        if chunk.mark.stored - edge.stored >= _TRIM_BYTES_MIN:
            op.effects.append(lambda: op.state.trims.setdefault((inode.ino, edge.start)))
    inode.size = min(inode.size, size) if more else size
    inode.content = op.stamp
    touch(inode, op.now_ns)
    op.save(inode)
    if more:
        raise Again


def set_xattr(op: Op, request: SetXattr) -> None:
    inode, name = op.edit(request.ino), request.name
    value = request.value if request.HasField("value") else None
    _check_xattr(op, inode, name)
    is_acl = name in (access.ACCESS_ACL, access.DEFAULT_ACL)
    if access.get_xattr(inode, name) is None:
        if not is_acl and (value is None or request.flags & os.XATTR_REPLACE):
            raise refusal(errno.ENODATA)
    elif request.flags & os.XATTR_CREATE:
        raise refusal(errno.EEXIST)
    if value is not None and len(value) > limits.XATTR_BYTES_MAX:
        raise refusal(errno.E2BIG)
    if value is not None and name == access.ACCESS_ACL:
        access.set_access_acl(inode, value)
        if op.caller.uid and not op.caller.in_group(inode.gid):
            inode.mode &= ~stat.S_ISGID
    else:
        if value is not None and name == access.DEFAULT_ACL:
            access.parse_acl(value)
            if not stat.S_ISDIR(inode.mode):
                raise refusal(errno.EACCES)
        access.put_xattr(inode, name, value)
    size = sum(len(xattr.name) + len(xattr.value) for xattr in inode.xattrs)
    if value is not None and (len(inode.xattrs) > limits.XATTRS_MAX or size > limits.XATTRS_BYTES_MAX):
        raise refusal(errno.ENOSPC, "the file has no room for more xattrs")
    inode.ctime_ns = op.now_ns
    op.save(inode)
    op.show(inode)


def _check_xattr(op: Op, inode: Inode, name: bytes) -> None:
    if len(name) > limits.NAME_BYTES_MAX:
        raise refusal(errno.ERANGE)
    if access.is_append_xattr(name) or b"\0" in name or (name.endswith(b".") and name.count(b".") == 1):
        raise refusal(errno.EINVAL)
    if name in (access.ACCESS_ACL, access.DEFAULT_ACL):
        allowed = op.caller.owns(inode)
    elif name.startswith(b"user."):
        op.caller.require(inode, os.W_OK)
        allowed = stat.S_ISREG(inode.mode) or stat.S_ISDIR(inode.mode)
    elif name.startswith((b"trusted.", b"security.")):
        allowed = op.caller.checked or op.caller.uid == 0
    else:
        raise refusal(errno.EOPNOTSUPP)
    if not allowed:
        raise refusal(errno.EPERM)


def measure(op: Op, request: Measure) -> None:
    """A tree's totals and settings, and what `df` shows there: the tightest quota, else the cluster."""
    state, inode, usage = op.state, op.look(request.ino), op.result.usage
    usage.replicas = inode.replicas or state.settings.replicas
    if stat.S_ISDIR(inode.mode):
        usage.bytes, usage.files, usage.quota_bytes, usage.quota_files = op.totals(inode.ino)
        chain = state.chain(inode.ino)
    else:
        usage.bytes, usage.files = inode.stored, 1
        chain = state.chain(min(inode.links, default=0))
    usage.keep_seconds = state.keep_seconds(chain)

    copies = max(1, min(usage.replicas, len(state.up)))
    usage.total_bytes = sum(server.beat.total_bytes for server in state.up) // copies
    usage.free_bytes = sum(server.beat.available_bytes for server in state.up) // copies
    usage.used_bytes = min(
        sum(server.beat.used_bytes for server in state.up) // copies, usage.total_bytes - usage.free_bytes
    )
    usage.used_files = op.totals(op.session.jail or chain[-1]).files + 1 if chain else 1
    if op.session.jail:
        usage.used_bytes = op.totals(op.session.jail).bytes
    usage.free_files = state.journal.disk.space()[1] // _BYTES_PER_FILE
    for totals in map(op.totals, chain):
        if totals.quota_bytes and totals.quota_bytes - totals.bytes < usage.free_bytes:
            usage.used_bytes = totals.bytes
            usage.free_bytes = max(0, totals.quota_bytes - totals.bytes)
        if totals.quota_files and totals.quota_files - totals.files < usage.free_files:
            usage.used_files = totals.files
            usage.free_files = max(0, totals.quota_files - totals.files)
    usage.total_bytes = usage.used_bytes + usage.free_bytes
