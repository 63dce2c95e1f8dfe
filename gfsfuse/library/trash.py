"""The trash (§4.4). The master restores one entry at a time; a tree is put together here, parents first."""

import contextlib
import errno
import itertools
import os
import stat
from collections.abc import AsyncIterator

from gfs_proto import limits, methods
from gfs_proto.access import Caller
from gfs_proto.admin_pb2 import ListTrash, Purge, Restore
from gfs_proto.errors import refusal
from gfs_proto.master_pb2 import Attrs, Make
from gfs_proto.metadata_pb2 import Trashed
from gfsfuse.library.parallel import for_each
from gfsfuse.library.paths import Naming, current_umask, is_directory, walk
from gfsfuse.library.results import Restored
from gfsfuse.vfs.nodes import Node
from gfsfuse.vfs.vfs import Vfs


async def pages(vfs: Vfs, path: bytes, caller: Caller) -> AsyncIterator[list[Trashed]]:
    """The caller's entries at or below a path, oldest first."""
    after = 0
    while after := (
        page := await vfs.session.call(methods.LIST_TRASH, ListTrash(path=path, after=after), caller)
    ).after:
        yield list(page.entries)


async def purge(vfs: Vfs, path: bytes, caller: Caller, before_ns: float) -> int:
    count = 0
    async for page in pages(vfs, path, caller):
        ids = [entry.id for entry in page if entry.deleted_ns <= before_ns]
        for batch in itertools.batched(ids, limits.LIST_PAGE_ENTRIES, strict=False):
            await vfs.session.call(methods.PURGE, Purge(ids=batch), caller)
        count += len(ids)
    return count


def _within(path: bytes, top: bytes) -> bool:
    return (path + b"/").startswith(top.rstrip(b"/") + b"/")


class Restoration:
    """Brings back the latest entry of each path at or below one. It never replaces anything."""

    def __init__(self, vfs: Vfs, caller: Caller) -> None:
        self._vfs = vfs
        self._caller = caller
        self._entries: dict[bytes, Trashed] = {}
        self._needed: set[bytes] = set()  # directories that hold something to restore
        self._directories = {b"/": vfs.root}  # those of them that are in place
        self._revived: dict[bytes, Node] = {}  # directories that came from the trash
        self._mtimes: dict[
            bytes, tuple[int, int]
        ] = {}  # directory -> its first removal, and its mtime till then
        self._count = 0
        self._occupied: list[str] = []

    async def run(self, top: bytes, entry_id: int | None) -> Restored:
        await self._plan(top, entry_id)
        paths = sorted({*self._entries, *self._needed} - {b"/"}, key=lambda path: (path.count(b"/"), path))
        for _, level in itertools.groupby(paths, key=lambda path: path.count(b"/")):
            await for_each(list(level), self._place)
        await for_each([path for path in self._revived if path in self._mtimes], self._set_time)
        if not self._count:
            if self._occupied:
                raise refusal(errno.EEXIST, "something else is there now; move it aside, then restore")
            raise refusal(errno.EEXIST, "it exists, and nothing below it is in the trash")
        return Restored(self._count, sorted(self._occupied))

    async def _plan(self, top: bytes, entry_id: int | None) -> None:
        above: dict[bytes, Trashed] = {}
        async for page in pages(self._vfs, await self._first_missing(top), self._caller):
            for entry in page:
                if _within(entry.path, top):
                    if entry_id in (None, entry.id):
                        self._entries[entry.path] = entry
                elif stat.S_ISDIR(entry.mode) and _within(top, entry.path):
                    above[entry.path] = entry
        if not self._entries:
            raise refusal(errno.ENOENT, "not in the trash; `gfs trash list` shows what is")
        for path in self._entries:
            while (path := os.path.dirname(path)) not in self._needed:
                self._needed.add(path)
        self._entries |= above

    async def _first_missing(self, path: bytes) -> bytes:
        while True:
            with contextlib.suppress(FileNotFoundError, NotADirectoryError):
                await walk(self._vfs, path, self._caller, follow=False)
                return path
            path = os.path.dirname(path)

    async def _place(self, path: bytes) -> None:
        (above, name), entry = os.path.split(path), self._entries.get(path)
        parent, node = self._directories.get(above), None
        with Naming(os.fsdecode(path)):
            if parent and entry and await self._restore(entry):
                self._mtimes[above] = min(
                    filter(None, [self._mtimes.get(above), (entry.deleted_ns, entry.parent_mtime_ns)])
                )
                return
            if parent:
                node = await self._vfs.names.lookup(parent, name, self._caller)
                if node is None and path in self._needed:
                    request = Make(name=name, mode=stat.S_IFDIR | 0o777, umask=current_umask())
                    node, _ = await self._vfs.names.make(parent, request, self._caller)
        if node and is_directory(node):
            self._directories[path] = node
            if entry and stat.S_ISDIR(entry.mode):
                return  # its successor stands in for it
        if entry:
            self._occupied.append(os.fsdecode(path))

    async def _restore(self, entry: Trashed) -> bool:
        try:
            result = await self._vfs.session.call(methods.RESTORE, Restore(id=entry.id), self._caller)
        except FileExistsError:
            return False
        self._count += 1
        if stat.S_ISDIR(entry.mode):
            self._revived[entry.path] = self._directories[entry.path] = self._vfs.cache.node(result.ino)
        return True

    async def _set_time(self, path: bytes) -> None:
        with contextlib.suppress(PermissionError):  # the caller removed it, but does not own it
            attrs = Attrs(mtime_ns=self._mtimes[path][1])
            await self._vfs.attributes.change(self._revived[path], attrs, self._caller)
