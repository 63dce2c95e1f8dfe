"""An inode's attributes and xattrs."""

import stat

from gfs_proto import methods
from gfs_proto.access import ACCESS_ACL, Caller, get_xattr, set_access_acl
from gfs_proto.attrs import apply_attrs
from gfs_proto.master_pb2 import Attrs, Make, Measure, Result, SetAttr, SetXattr, Usage
from gfs_proto.metadata_pb2 import Inode
from gfsfuse.client.leases import Leases
from gfsfuse.client.request import Request
from gfsfuse.vfs.cache import ANYONE, Cache
from gfsfuse.vfs.names import Names
from gfsfuse.vfs.nodes import Node


class Attributes:
    def __init__(self, cache: Cache, names: Names) -> None:
        self._cache = cache
        self._session = cache.session
        self._names = names

    async def stat(self, node: Node) -> Inode:
        if node.writing and node.writing.unplaced:
            await node.writing.drain()
        await self._cache.refresh(node)
        return node.stat()

    async def change(self, node: Node, attrs: Attrs, caller: Caller, opened: bool = False) -> None:
        node = self._cache.nodes.get(node.ino, node)  # the caller's may have been evicted
        request, resizes = SetAttr(ino=node.ino, attrs=attrs, opened=opened), attrs.HasField("size")
        if node.fresh and not resizes and (caller.checked or caller.uid == 0) and self._names.may_defer(node):
            now_ns = max(self._session.world.now_ns(), node.writing.written_ns + 1 if node.writing else 0)
            apply_attrs(node.attr, attrs, now_ns)
            if not _amend(node, attrs, now_ns):
                self._names.defer(methods.SET_ATTR, request, caller, now_ns, node)
            return
        if resizes or attrs.HasField("mtime_ns"):
            await _flush(node, resizes)
        if resizes:
            await self._resize(node, request, caller)
            return
        await self._session.call(methods.SET_ATTR, request, caller)

    async def empty(self, node: Node, leases: Leases, caller: Caller) -> None:
        """Truncate a file that is about to be written, and get its first lease in the same call."""
        await _flush(node, resizes=True)
        request = SetAttr(ino=node.ino, attrs=Attrs(size=0), lease=True)
        with leases.asking(request.header):
            await self._resize(node, request, caller)

    async def _resize(self, node: Node, request: SetAttr, caller: Caller) -> None:
        def note(_: Request[Result], result: Result) -> None:
            node.moved()
            if writing := node.writing:
                writing.leases.resized()
                if result.HasField("lease"):
                    writing.leases.adopt(result.lease)

        await self._session.call(methods.SET_ATTR, request, caller, note)
        if writing := node.writing:
            await writing.leases.publish(surely=True)

    async def set_xattr(
        self, node: Node, name: bytes, value: bytes | None, flags: int, caller: Caller
    ) -> None:
        """A value of None removes it."""
        deferrable = node.fresh and not flags and caller.owns(node.attr) and self._names.may_defer(node)
        if deferrable and name == ACCESS_ACL and value and (mode := _as_mode(node.attr, value)) is not None:
            await self.change(node, Attrs(mode=mode), caller._replace(checked=True))
            return
        request = SetXattr(ino=node.ino, name=name, value=value, flags=flags)
        await self._session.call(methods.SET_XATTR, request, caller)

    async def measure(self, node: Node) -> Usage:
        return (await self._session.call(methods.MEASURE, Measure(ino=node.ino), ANYONE)).usage


async def _flush(node: Node, resizes: bool) -> None:
    if writing := node.writing:
        await writing.drain()
        writing.leases.report(idle_seconds=0 if resizes else None)  # our own lease then needs no fence
        writing.written_ns = 0


def _as_mode(inode: Inode, acl: bytes) -> int | None:
    """The `chmod` that does just what setting this list would. `cp -p` and `mv` set each mode that way."""
    if inode.mode & stat.S_ISGID or get_xattr(inode, ACCESS_ACL) is not None:
        return None
    set_access_acl(trial := Inode(mode=inode.mode), acl)
    return None if trial.xattrs else stat.S_IMODE(trial.mode)


def _amend(node: Node, attrs: Attrs, now_ns: int) -> bool:
    """Fold a change into the file's creation, if that is unsent. tar makes three for each file."""
    last = node.unsynced
    if last is None or last.method is not methods.MAKE or last.sent or last.done:
        return False
    made: Make = last.message
    if made.attrs.HasField("mtime_ns") and node.writing and node.writing.written_ns > made.attrs_ns:
        return False  # the old mtime would then seem later than that write
    made.attrs.MergeFrom(attrs)
    made.attrs_ns, node.view = now_ns, None
    return True
