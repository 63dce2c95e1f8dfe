"""A file system by inode, with POSIX's rules. The mount and the library are both translations onto it."""

import contextlib
from collections.abc import AsyncIterator
from contextlib import asynccontextmanager

import trio

from gfs_proto import limits
from gfs_proto.access import NOBODY, Caller
from gfs_proto.scopes import open_background
from gfs_proto.world import World
from gfsfuse.client.session import Session, Target
from gfsfuse.vfs.attributes import Attributes
from gfsfuse.vfs.cache import Cache, Kernel
from gfsfuse.vfs.files import Files
from gfsfuse.vfs.locking import Locking
from gfsfuse.vfs.names import Names
from gfsfuse.vfs.nodes import Node


class Vfs:
    def __init__(self, session: Session, nursery: trio.Nursery, kernel: Kernel | None) -> None:
        self.session = session
        self.cache = cache = Cache(session, nursery, kernel or Kernel())
        self.names = Names(cache, defers_removal=kernel is not None)
        self.attributes = Attributes(cache, self.names)
        self.files = Files(cache, self.names, self.attributes)
        self.locking = Locking(cache, self.files)

    @property
    def root(self) -> Node:
        return self.cache.node(self.session.welcome.root)

    def as_seen(self, caller: Caller) -> Caller:
        """The caller as the master will take them, so that answers from the cache agree with its own."""
        if not self.session.welcome.squash_root:
            return caller
        return Caller(caller.uid or NOBODY, caller.gid or NOBODY, [gid for gid in caller.groups if gid])

    async def sync_directory(self, node: Node) -> None:
        if node.unsynced:
            await self.session.wait(node.unsynced)


@asynccontextmanager
async def open_vfs(world: World, target: Target, kernel: Kernel | None = None) -> AsyncIterator[Vfs]:
    """Raises `SetupError` if no master takes the session. Leaving flushes all, briefly if by an exception."""
    async with open_background() as outer:
        scope = trio.CancelScope(shield=True)  # the session must outlive a cancellation to say goodbye

        async def background(task_status: trio.TaskStatus[trio.Nursery]) -> None:
            with scope:
                async with trio.open_nursery() as nursery:
                    task_status.started(nursery)
                    await trio.sleep_forever()

        try:
            nursery = await outer.start(background)
            vfs = Vfs(Session(world, target), nursery, kernel)
            await nursery.start(vfs.session.run, vfs.cache)
            nursery.start_soon(vfs.files.backlog.run)
            nursery.start_soon(vfs.cache.run)
            nursery.start_soon(vfs.locking.custody.run)
            try:
                yield vfs
                await _leave(vfs)
            except BaseException:
                with trio.move_on_after(limits.FAREWELL_SECONDS, shield=True):
                    if not nursery.cancel_scope.cancel_called:  # else nothing is left to send with
                        await _leave(vfs)
                raise
        finally:
            scope.cancel()


async def _leave(vfs: Vfs) -> None:
    """With no master for a session's length, whatever is unsent is lost anyway, so leaving stops waiting."""
    session = vfs.session
    async with open_background() as nursery:
        with trio.CancelScope() as flushing:

            async def watch() -> None:
                absent = 0
                while absent < limits.SESSION_SECONDS:
                    await trio.sleep(1)
                    absent = 0 if session.peer and not session.welcome.standby else absent + 1
                flushing.cancel()

            nursery.start_soon(watch)
            await vfs.files.close_all()
            for request in [request for request in session.outstanding.values() if request.kept]:
                with contextlib.suppress(OSError):
                    await session.wait(request)
    await session.close()
