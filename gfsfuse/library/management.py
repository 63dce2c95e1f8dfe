"""The verbs that POSIX lacks: snapshots, the trash, quotas, replicas and chunks."""

import math
import os

from gfs_proto import admin_pb2 as admin
from gfs_proto import limits, methods
from gfs_proto.master_pb2 import Place
from gfsfuse.library import trash
from gfsfuse.library.namespace import Namespace
from gfsfuse.library.paths import AnyPath, Naming, is_directory, walk
from gfsfuse.library.results import Chunk, Restored, Snapshot, Trashed, Usage

_NS = 10**9
_SETTING_MAX = (1 << 63) - 1


class Management(Namespace):
    async def usage(self, path: AnyPath = "/") -> Usage:
        """The master keeps these totals, so the size of the tree does not matter."""
        with Naming(path):
            node = await self._node(path)
            if is_directory(node):
                self.caller.require(await self.vfs.attributes.stat(node), os.R_OK)
            found = await self.vfs.attributes.measure(node)
        quotas = found.quota_bytes or None, found.quota_files or None
        free = found.free_bytes, found.free_files
        return Usage(found.bytes, found.files, *quotas, *free, found.replicas, found.keep_seconds)

    async def chunks(self, path: AnyPath) -> list[Chunk]:
        with Naming(path):
            node, offset, places = await self._node(path), 0, dict[int, Place]()
            node.windows = ()  # servers come and go without a word to caches
            while True:
                window = await self.vfs.files.places.window(node, offset, self.caller)
                places |= {place.start: place for place in window.places}
                if (offset := window.end) >= window.size:
                    return [_chunk(place) for place in places.values() if place.length]

    async def _configure(self, path: AnyPath, request: admin.Configure) -> None:
        with Naming(path):
            request.ino = (await self._node(path)).ino
            await self.vfs.session.call(methods.CONFIGURE, request, self.caller)

    async def set_replicas(self, path: AnyPath, count: int) -> None:
        """For a file, or for all in a tree that is the caller's. Copies come and go in the background."""
        if not 1 <= count <= limits.REPLICAS_MAX:
            raise ValueError(f"replicas must be from 1 to {limits.REPLICAS_MAX}")
        await self._configure(path, admin.Configure(replicas=count))

    async def set_quota(self, path: AnyPath, *, bytes: int | None = None, files: int | None = None) -> None:
        """0 removes a limit, and None leaves it as it is. Only root may."""
        request = admin.Configure(quota_bytes=_setting(bytes), quota_files=_setting(files))
        await self._configure(path, request)

    async def set_trash_keep(self, path: AnyPath, seconds: float) -> None:
        """How long the trash keeps what is removed below a directory from now on. 0 turns it off."""
        await self._configure(path, admin.Configure(keep_seconds=_setting(seconds)))

    async def snapshot(self, source: AnyPath, destination: AnyPath, *, read_only: bool = False) -> None:
        """A copy-on-write copy of a file or tree, at one point in time."""
        with Naming(source):
            node = await self._node(source)
        with Naming(destination):
            spot = (await self._walk(destination, follow=False)).vacant(is_directory(node))
        with Naming(source, destination):
            await self.vfs.files.close_all()  # so that it holds all that this connection has written
            request = admin.Snapshot(
                source=node.ino, parent=spot.parent.ino, name=spot.name, read_only=read_only
            )
            await self.vfs.session.call(methods.SNAPSHOT, request, self.caller)

    async def snapshots(self, path: AnyPath = "/") -> list[Snapshot]:
        """The caller's snapshots that are, or were made from, something at or below the path."""
        top, found, after = (await self.realpath(path)).rstrip("/") + "/", [], 0
        while True:
            page = await self.vfs.session.call(
                methods.LIST_SNAPSHOTS, admin.ListSnapshots(after=after), self.caller
            )
            for record in page.records:
                where, source = os.fsdecode(record.path), os.fsdecode(record.source) or None
                if f"{where}/".startswith(top) or f"{source}/".startswith(top):
                    found.append(Snapshot(where, source, record.made_ns, record.read_only, record.maker))
            if not (after := page.after):
                return found

    async def delete_snapshot(self, path: AnyPath) -> None:
        """At once and for good: it does not pass through the trash."""
        with Naming(path):
            spot = (await self._walk(path, follow=False)).entry()
            request = admin.DeleteSnapshot(parent=spot.parent.ino, name=spot.name)
            await self.vfs.session.call(methods.DELETE_SNAPSHOT, request, self.caller)

    async def _former(self, path: AnyPath) -> bytes:
        """A path as the trash would have recorded it."""
        return (await walk(self.vfs, path, self.caller, follow=False, lenient=True)).path

    async def trash(self, path: AnyPath = "/") -> list[Trashed]:
        """What was removed at or below the path, oldest first. Only root sees other users' entries."""
        with Naming(path):
            return [
                Trashed(
                    e.id, os.fsdecode(e.path), e.size, e.mode, e.owner, e.deleter, e.deleted_ns, e.expires_ns
                )
                async for page in trash.pages(self.vfs, await self._former(path), self.caller)
                for e in page
            ]

    async def restore(self, path: AnyPath, *, id: int | None = None) -> Restored:
        """Bring back the latest version of all that was removed at or below the path, or just one entry."""
        with Naming(path):
            return await trash.Restoration(self.vfs, self.caller).run(await self._former(path), id)

    async def purge(self, path: AnyPath = "/", *, older_than_seconds: float = 0) -> int:
        """Empty the trash at or below the path, for good. Returns how many entries went."""
        now_ns = self.vfs.session.world.now_ns()
        before_ns = now_ns - older_than_seconds * _NS if older_than_seconds else math.inf
        with Naming(path):
            return await trash.purge(self.vfs, await self._former(path), self.caller, before_ns)


def _setting(value: float | None) -> int | None:
    if value is not None and not value >= 0:
        raise ValueError(f"{value} is not a limit; give 0 or more")
    return None if value is None else math.ceil(min(value, _SETTING_MAX))


def _chunk(place: Place) -> Chunk:
    servers = [server.address for server in place.servers]
    primary = servers[0] if place.boot and servers else None
    return Chunk(place.start, place.length, place.handle, place.version, servers, primary)
