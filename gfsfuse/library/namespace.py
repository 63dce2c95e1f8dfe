"""The verbs of `os`, by path: directories, links, attributes and xattrs."""

import errno
import os
import stat

from gfs_proto.access import Caller, get_xattr
from gfs_proto.attrs import RENAME_NOREPLACE
from gfs_proto.errors import refusal
from gfs_proto.master_pb2 import Attrs, Make, Rename
from gfs_proto.metadata_pb2 import Inode
from gfsfuse.library.file import checked_offset
from gfsfuse.library.parallel import for_each
from gfsfuse.library.paths import AnyPath, Naming, Spot, current_umask, is_directory, walk
from gfsfuse.library.results import Entry, stat_result
from gfsfuse.vfs.lister import Page
from gfsfuse.vfs.nodes import Node
from gfsfuse.vfs.vfs import Vfs


class Namespace:
    def __init__(self, vfs: Vfs) -> None:
        self.vfs = vfs
        """The layer below, for the project's own commands. It may change between releases."""

    @property
    def caller(self) -> Caller:
        """Whose permissions apply: this process's user."""
        return self.vfs.as_seen(Caller.current())

    async def _walk(self, path: AnyPath, follow: bool = True) -> Spot:
        return await walk(self.vfs, path, self.caller, follow)

    async def _node(self, path: AnyPath, follow: bool = True) -> Node:
        return (await self._walk(path, follow)).existing

    async def _inode(self, path: AnyPath, follow: bool = True) -> Inode:
        return await self.vfs.attributes.stat(await self._node(path, follow))

    async def stat(self, path: AnyPath, *, follow_symlinks: bool = True) -> os.stat_result:
        with Naming(path):
            return stat_result(await self._inode(path, follow_symlinks))

    async def exists(self, path: AnyPath) -> bool:
        """Unlike `os.path.exists`, it raises when it cannot tell."""
        try:
            with Naming(path):
                return (await self._walk(path)).node is not None
        except FileNotFoundError, NotADirectoryError:
            return False

    async def realpath(self, path: AnyPath) -> str:
        with Naming(path):
            return os.fsdecode((await walk(self.vfs, path, self.caller, lenient=True)).path)

    async def _entries(self, directory: Node) -> Page:
        page, more = await self.vfs.names.listing(directory, b"", self.caller)
        while more:
            following, more = await self.vfs.names.listing(directory, page[-1][0], self.caller)
            page += following
        return page

    async def listdir(self, path: AnyPath = "/") -> list[str]:
        """Sorted by their bytes, which `os.fsencode` gives back."""
        with Naming(path):
            return [os.fsdecode(name) for name, _ in await self._entries(await self._node(path))]

    async def scandir(self, path: AnyPath = "/") -> list[Entry]:
        """Names with their attributes, at no more cost than `listdir`."""
        with Naming(path):
            directory = await self._node(path)
            entries = await self._entries(directory)
            self.caller.require(directory.attr, os.X_OK)
            return [Entry(os.fsdecode(name), stat_result(node.stat())) for name, node in entries]

    async def _make(self, path: AnyPath, request: Make) -> None:
        with Naming(path):
            spot = (await self._walk(path, follow=False)).vacant(stat.S_ISDIR(request.mode))
            request.name, request.umask = spot.name, current_umask()
            await self.vfs.names.make(spot.parent, request, self.caller)

    async def mkdir(self, path: AnyPath, mode: int = 0o777) -> None:
        await self._make(path, Make(mode=stat.S_IFDIR | mode & 0o1777))

    async def makedirs(self, path: AnyPath, mode: int = 0o777, exist_ok: bool = False) -> None:
        try:
            try:
                await self.mkdir(path, mode)
            except FileNotFoundError:
                if not (parent := os.path.dirname(os.fsdecode(path).rstrip("/"))):
                    raise
                await self.makedirs(parent, exist_ok=True)
                await self.mkdir(path, mode)
        except FileExistsError:
            if not (exist_ok and stat.S_ISDIR((await self.stat(path)).st_mode)):
                raise

    async def symlink(self, target: AnyPath, path: AnyPath) -> None:
        await self._make(path, Make(mode=stat.S_IFLNK, target=os.fsencode(target)))

    async def readlink(self, path: AnyPath) -> str:
        with Naming(path):
            if not (target := (await self._node(path, follow=False)).attr.target):
                raise refusal(errno.EINVAL, "not a symlink")
            return os.fsdecode(target)

    async def link(self, source: AnyPath, destination: AnyPath) -> None:
        with Naming(source, destination):
            node = await self._node(source, follow=False)
            spot = (await self._walk(destination, follow=False)).vacant()
            await self.vfs.names.link(node, spot.parent, spot.name, self.caller)

    async def rename(self, source: AnyPath, destination: AnyPath, *, overwrite: bool = True) -> None:
        """Atomic. What this connection has written to the file is stored first."""
        with Naming(source, destination):
            old = (await self._walk(source, follow=False)).entry()
            new = (await self._walk(destination, follow=False)).entry()
            if not is_directory(old.existing) and new.slash:
                raise refusal(errno.ENOTDIR)
            request = Rename(name=old.name, new_name=new.name, flags=0 if overwrite else RENAME_NOREPLACE)
            await self.vfs.names.rename(old.parent, new.parent, request, self.caller)

    async def _remove(self, path: AnyPath, directory: bool) -> None:
        with Naming(path):
            spot = (await self._walk(path, follow=False)).entry()
            await self.vfs.names.remove(spot.parent, spot.name, directory, self.caller)

    async def remove(self, path: AnyPath) -> None:
        await self._remove(path, directory=False)

    async def rmdir(self, path: AnyPath) -> None:
        await self._remove(path, directory=True)

    async def rmtree(self, path: AnyPath) -> None:
        """Remove a directory and all below it. Symlinks are removed, never followed."""
        with Naming(path):
            spot = (await self._walk(path, follow=False)).entry()
            levels = [[(spot.parent, spot.name, spot.existing, spot.path)]]
            if not is_directory(spot.existing):
                raise refusal(errno.ENOTDIR)

        async def remove(item: tuple[Node, bytes, Node, bytes]) -> None:
            parent, name, node, whole = item
            with Naming(os.fsdecode(whole)):
                await self.vfs.names.remove(parent, name, is_directory(node), self.caller)

        while levels[-1]:
            levels.append([])
            for _, _, directory, whole in levels[-2]:
                with Naming(os.fsdecode(whole)):
                    entries = await self._entries(directory)
                items = [(directory, name, node, whole + b"/" + name) for name, node in entries]
                levels[-1] += [item for item in items if is_directory(item[2])]
                await for_each([item for item in items if not is_directory(item[2])], remove)
        for level in reversed(levels):
            await for_each(level, remove)

    async def _change(self, path: AnyPath, attrs: Attrs, follow: bool = True) -> None:
        with Naming(path):
            await self.vfs.attributes.change(await self._node(path, follow), attrs, self.caller)

    async def chmod(self, path: AnyPath, mode: int) -> None:
        await self._change(path, Attrs(mode=stat.S_IMODE(mode)))

    async def chown(self, path: AnyPath, uid: int, gid: int, *, follow_symlinks: bool = True) -> None:
        """-1 leaves an id as it is."""
        attrs = Attrs(uid=None if uid == -1 else uid, gid=None if gid == -1 else gid)
        await self._change(path, attrs, follow_symlinks)

    async def utime(
        self, path: AnyPath, *, ns: tuple[int, int] | None = None, follow_symlinks: bool = True
    ) -> None:
        """Set the access and modification times, by default to now."""
        atime_ns, mtime_ns = ns or (self.vfs.session.world.now_ns(),) * 2
        await self._change(path, Attrs(atime_ns=atime_ns, mtime_ns=mtime_ns), follow_symlinks)

    async def truncate(self, path: AnyPath, size: int) -> None:
        with Naming(path):
            await self._change(path, Attrs(size=checked_offset(size)))

    def _may_see(self, name: bytes) -> bool:
        return self.caller.uid == 0 or not name.startswith(b"trusted.")

    async def getxattr(self, path: AnyPath, name: str | bytes) -> bytes:
        with Naming(path):
            inode, name = await self._inode(path), os.fsencode(name)
            if name.startswith(b"user."):
                self.caller.require(inode, os.R_OK)
            if (value := get_xattr(inode, name)) is None or not self._may_see(name):
                raise refusal(errno.ENODATA)
            return value

    async def listxattr(self, path: AnyPath) -> list[str]:
        with Naming(path):
            names = [xattr.name for xattr in (await self._inode(path)).xattrs]
            return [os.fsdecode(name) for name in names if self._may_see(name)]

    async def setxattr(self, path: AnyPath, name: str | bytes, value: bytes, flags: int = 0) -> None:
        with Naming(path):
            node, value = await self._node(path), memoryview(value).tobytes()
            await self.vfs.attributes.set_xattr(node, os.fsencode(name), value, flags, self.caller)

    async def removexattr(self, path: AnyPath, name: str | bytes) -> None:
        with Naming(path):
            await self.vfs.attributes.set_xattr(
                await self._node(path), os.fsencode(name), None, 0, self.caller
            )
