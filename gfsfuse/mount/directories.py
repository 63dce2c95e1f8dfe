"""FUSE requests about names and attributes, translated to the vfs."""

import errno
import itertools
import os
import stat
import time

import trio

from gfs_proto import limits
from gfs_proto.access import Caller
from gfs_proto.master_pb2 import Attrs, Make, Rename
from gfsfuse.mount.kernel import MountKernel
from gfsfuse.mount.libfuse import handler, pyfuse3, request_inode
from gfsfuse.vfs.listing import Listing
from gfsfuse.vfs.nodes import Node
from gfsfuse.vfs.vfs import Vfs

Context = pyfuse3.RequestContext
Entry = pyfuse3.EntryAttributes
_DOTS = 2
_ENTRIES_PER_REPLY = 256
_BLOCK_BYTES = 4096
_KERNEL_SLACK_SECONDS = 0.05  # the kernel counts a timeout from when it reads the reply, in ticks
_TIMEOUT_SECONDS = limits.KERNEL_CACHE_SECONDS - _KERNEL_SLACK_SECONDS
_QUIET_NS = 10**9
_NS_MAX = (1 << 63) - 1


class DirectoryOperations:
    supports_dot_lookup = False
    enable_writeback_cache = False
    enable_acl = True

    def __init__(self, vfs: Vfs, kernel: MountKernel) -> None:
        self._vfs = vfs
        self._session = vfs.session
        self._cache = vfs.cache
        self._kernel = kernel
        self._names = vfs.names
        self._now = trio.lowlevel.current_clock().current_time
        self._numbers = itertools.count(1)
        self._listings: dict[int, Listing] = {}

    def init(self) -> None:
        pass

    def stalled(self) -> bool:
        return self._session.stalled()

    def _node(self, number: int) -> Node:
        return self._cache.node(self._kernel.root if number == 1 else number)

    def _caller(self, context: Context) -> Caller:
        if self._session.welcome.squash_root:
            return self._unchecked(context)
        return Caller(context.uid, context.gid, (), True)

    def _unchecked(self, context: Context) -> Caller:
        """For checks that the kernel has not made. Finding the groups is slow, so this is for rare calls."""
        try:
            groups = sorted(pyfuse3.get_sup_groups(context.pid))
        except OSError:
            groups = []
        return self._vfs.as_seen(Caller(context.uid, context.gid, groups))

    def _attributes(self, node: Node, now: float) -> Entry:
        """What the kernel is told. It may keep that only while the master would tell us of a change."""
        entry: Entry
        if node.writing:
            entry = self._kernel.translate(node.stat())
            lasts = not node.writing.unplaced
        else:
            entry = node.view = node.view or self._kernel.translate(node.attr)
            lasts = True
        entry.entry_timeout = 0
        # A reply that crosses a notice is ignored, so a smaller size counts only from the next.
        node.told_bytes = max(entry.st_size, node.told_bytes) if node.noticed else entry.st_size
        node.noticed = node.dropping_pages > 0
        if lasts and node.valid and now < self._session.trusted_until:
            entry.attr_timeout = _TIMEOUT_SECONDS
            node.kernel_until = self._cache.kernel_until = now + limits.KERNEL_CACHE_SECONDS
        else:
            entry.attr_timeout = 0
        return entry

    def _entry(self, parent: Node, name: bytes, node: Node, now: float) -> Entry:
        """A change must wait for the kernel to drop a name, so only a quiet file's is cached, briefly."""
        entry, trusted = self._attributes(node, now), now < self._session.trusted_until
        node.lookups += 1
        if is_directory := stat.S_ISDIR(entry.st_mode):
            node.placed = parent.ino, name
        if not trusted or parent.entry(name) != node.ino:
            return entry
        if is_directory:
            entry.entry_timeout = _TIMEOUT_SECONDS
            self._cache.lend_name(parent, name, now + limits.KERNEL_CACHE_SECONDS)
        elif entry.attr_timeout and entry.st_nlink == 1 and node.attr.ctime_ns < time.time_ns() - _QUIET_NS:
            entry.entry_timeout = limits.FILE_NAME_SECONDS - _KERNEL_SLACK_SECONDS
            node.lent, node.lent_until = (parent.ino, name), now + limits.FILE_NAME_SECONDS
        return entry

    @handler
    async def lookup(self, parent: int, name: bytes, context: Context) -> Entry:
        directory = self._node(parent)
        node = await self._names.lookup(directory, name, self._caller(context))
        if node is None:
            raise pyfuse3.FUSEError(errno.ENOENT)
        if node.writing and node.writing.unplaced:
            await node.writing.drain()
        if node.dropping_pages:
            await self._cache.pages_dropped(node)
        if node.placed and node.lookups and node.placed[0] != directory.ino:
            await self._forget_place(*node.placed)
        return self._entry(directory, name, node, self._now())

    async def _forget_place(self, parent: int, name: bytes) -> None:
        """Another mount has moved a directory. In a `rename`, the kernel cannot move its own entry to match.

        It gives ESTALE and tries once more. If that `rename` holds the old parent, this drop ends in between.
        """
        old_parent = self._cache.nodes.get(parent)
        if not (old_parent and self._cache.entry(old_parent, name)):
            with trio.move_on_after(limits.LAPSED_NAME_SECONDS):
                await self._kernel.drop_name(parent, name)

    @handler
    async def forget(self, inodes: list[tuple[int, int]]) -> None:
        for ino, count in inodes:
            if node := self._cache.nodes.get(ino):
                node.lookups = max(0, node.lookups - count)

    @handler
    async def getattr(self, number: int, _: Context) -> Entry:
        node = self._node(number)
        if node.writing or not self._cache.current(node):
            await self._vfs.attributes.stat(node)
        if node.dropping_pages:
            await self._cache.pages_dropped(node)
        return self._attributes(node, self._now())

    @handler
    async def setattr(
        self, number: int, new: Entry, fields: pyfuse3.SetattrFields, fh: int | None, context: Context
    ) -> Entry:
        node, attrs = self._node(number), Attrs()
        if fields.update_mode:
            attrs.mode = stat.S_IMODE(new.st_mode)
        if fields.update_uid:
            attrs.uid = new.st_uid
        if fields.update_gid:
            attrs.gid = new.st_gid
        if fields.update_atime:
            attrs.atime_ns = max(-_NS_MAX, min(new.st_atime_ns, _NS_MAX))
        if fields.update_mtime and not fields.update_size:  # truncating sets it by the master's clock
            attrs.mtime_ns = max(-_NS_MAX, min(new.st_mtime_ns, _NS_MAX))
        if fields.update_size:
            attrs.size = new.st_size
        self._check_handle(fh)
        if node.maps and attrs.HasField("mtime_ns"):  # a dirty page that came later would overwrite it
            with trio.move_on_after(limits.FUSE_STOP_SECONDS):
                await self._kernel.drop_pages(node.ino)
        await self._vfs.attributes.change(node, attrs, self._caller(context), opened=fh is not None)
        return self._attributes(node, self._now())

    def _check_handle(self, fh: int | None) -> None:
        raise NotImplementedError

    @handler
    async def readlink(self, number: int, _: Context) -> bytes:
        node = self._node(number)
        if not node.attr.target:  # a target never changes
            await self._cache.refresh(node)
        return node.attr.target

    async def _make(self, parent: int, request: Make, context: Context) -> Entry:
        directory, request.umask = self._node(parent), context.umask
        node, _ = await self._names.make(directory, request, self._caller(context))
        return self._entry(directory, request.name, node, self._now())

    @handler
    async def mknod(self, parent: int, name: bytes, mode: int, rdev: int, context: Context) -> Entry:
        return await self._make(parent, Make(name=name, mode=mode, rdev=rdev), context)

    @handler
    async def mkdir(self, parent: int, name: bytes, mode: int, context: Context) -> Entry:
        return await self._make(parent, Make(name=name, mode=mode), context)

    @handler
    async def symlink(self, parent: int, name: bytes, target: bytes, context: Context) -> Entry:
        return await self._make(parent, Make(name=name, mode=stat.S_IFLNK, target=target), context)

    @handler
    async def link(self, number: int, parent: int, name: bytes, context: Context) -> Entry:
        node, directory = self._node(number), self._node(parent)
        await self._names.link(node, directory, name, self._caller(context))
        return self._entry(directory, name, node, self._now())

    @handler
    async def unlink(self, parent: int, name: bytes, context: Context) -> None:
        await self._names.remove(self._node(parent), name, False, self._caller(context))

    @handler
    async def rmdir(self, parent: int, name: bytes, context: Context) -> None:
        await self._names.remove(self._node(parent), name, True, self._caller(context))

    @handler
    async def rename(
        self, parent: int, name: bytes, new_parent: int, new_name: bytes, flags: int, context: Context
    ) -> None:
        request = Rename(name=name, new_name=new_name, flags=flags)
        await self._names.rename(self._node(parent), self._node(new_parent), request, self._caller(context))

    @handler
    async def opendir(self, number: int, context: Context) -> int:
        fh, node = next(self._numbers), self._node(number)
        self._listings[fh] = Listing(self._names, node, self._caller(context))
        node.opens += 1
        return fh

    @handler
    async def readdir(self, fh: int, offset: int, token: pyfuse3.ReaddirToken) -> None:
        listing = self._listings[fh]
        directory = listing.directory
        page = await listing.page_at(max(0, offset - _DOTS), _ENTRIES_PER_REPLY)
        for _, node in page:
            if node.dropping_pages:
                await self._cache.pages_dropped(node)
        for number in range(offset, _DOTS):  # the kernel takes no reference to these
            dot = Entry()
            dot.st_mode = pyfuse3.ModeT(stat.S_IFDIR)
            is_top = not number or directory.ino == self._kernel.root
            dot.st_ino = self._kernel.number(
                directory.ino if is_top else directory.attr.parent or directory.ino
            )
            pyfuse3.readdir_reply(token, pyfuse3.FileNameT(b".." if number else b"."), dot, number + 1)
        now = self._now()
        for number, (name, node) in enumerate(page, max(offset, _DOTS) + 1):
            entry = self._entry(directory, name, node, now)
            if not pyfuse3.readdir_reply(token, pyfuse3.FileNameT(name), entry, number):
                node.lookups -= 1
                return

    @handler
    async def releasedir(self, fh: int) -> None:
        self._cache.closed(self._listings.pop(fh).directory)

    @handler
    async def fsyncdir(self, fh: int, _: bool) -> None:
        await self._vfs.sync_directory(self._listings[fh].directory)

    @handler
    async def access(self, number: int, mode: int, context: Context) -> bool:
        """The kernel asks only if it was mounted without `default_permissions`."""
        self._unchecked(context).require(await self._vfs.attributes.stat(self._node(number)), mode & ~os.F_OK)
        return True

    @handler
    async def statfs(self, _: Context) -> pyfuse3.StatvfsData:
        usage = await self._vfs.attributes.measure(self._node(request_inode()))
        data = pyfuse3.StatvfsData()
        data.f_bsize = data.f_frsize = _BLOCK_BYTES
        data.f_blocks = usage.total_bytes // _BLOCK_BYTES
        data.f_bfree = data.f_bavail = usage.free_bytes // _BLOCK_BYTES
        data.f_files = usage.used_files + usage.free_files
        data.f_ffree = data.f_favail = usage.free_files
        data.f_namemax = limits.NAME_BYTES_MAX
        return data
