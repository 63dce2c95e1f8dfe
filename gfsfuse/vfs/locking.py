"""Locks across mounts. Unlocking flushes the file, and locking shows what the last holder wrote."""

import contextlib
import errno

import trio

from gfs_proto import limits, methods
from gfs_proto.errors import PeerError, refusal
from gfs_proto.locks import WHOLE_FILE, attempt, conflict
from gfs_proto.master_pb2 import Result, SetLock, TestLock
from gfs_proto.metadata_pb2 import Lock
from gfsfuse.client.patience import Patience
from gfsfuse.client.request import Request
from gfsfuse.vfs.cache import Cache
from gfsfuse.vfs.custody import Custody
from gfsfuse.vfs.files import Files, Handle

_RELEASE_SECONDS = 0.03  # the kernel tells a mount of a last `close` only after that call has returned


class Locking:
    def __init__(self, cache: Cache, files: Files) -> None:
        self._files = files
        self._cache = cache
        self._session = cache.session
        self.custody = Custody(cache)

    async def test(self, handle: Handle, lock: Lock, wait_seconds: float = 0) -> Lock | None:
        """A lock that is in the way, after waiting up to so long for there to be none.

        That is another client's custody only if the client has not answered its recall.
        """
        deadline = trio.current_time() + limits.LOCK_WAIT_SECONDS
        while True:
            other = await self._test(handle, lock, wait_seconds)
            if not (other and other.custody and trio.current_time() < deadline):  # else it was claimed anew
                return other

    async def _test(self, handle: Handle, lock: Lock, wait_seconds: float) -> Lock | None:
        handle.check()
        if (held := self._kept(handle, lock)) is not None:
            if not ((other := conflict(held, lock)) and wait_seconds):
                return other
            self.custody.give_up(handle.node.ino)  # the master does all waiting
        request = TestLock(ino=handle.node.ino, lock=lock, wait_seconds=wait_seconds)
        result = await self._session.call(methods.TEST_LOCK, request, handle.caller)
        return result.conflict if result.HasField("conflict") else None

    async def lock(self, handle: Handle, lock: Lock, wait: bool) -> None:
        """Waiting changes nothing at the master, so it can be interrupted at any moment."""
        node = handle.node
        if node.writing and lock.kind != Lock.EXCLUSIVE and (lock.owner, lock.flock) in node.lock_owners:
            await node.writing.drain()  # it may be giving up an exclusive one
        while other := await self._set_patiently(handle, lock):
            if wait:
                await self.test(handle, lock, limits.LOCK_WAIT_SECONDS)
            elif other.custody:  # a test has it recalled
                if (other := await self.test(handle, lock)) and other.custody:
                    raise refusal(errno.EAGAIN)
            elif not lock.flock or await self.test(handle, lock, _RELEASE_SECONDS):
                raise refusal(errno.EAGAIN)
        with trio.CancelScope(shield=bool(self._session.peer)):
            await self._cache.refresh(node)
            if 0 <= node.paged != node.attr.content:
                content = node.attr.content
                await self._cache.kernel.drop_pages(node.ino)
                node.paged = content

    def _kept(self, handle: Handle, lock: Lock) -> list[Lock] | None:
        lock.session = self._session.id
        return self.custody.locks_of(handle.node.ino)

    def _send(self, handle: Handle, lock: Lock) -> Request[Result]:
        ino = handle.node.ino
        request = self._session.start(methods.SET_LOCK, SetLock(ino=ino, lock=lock), handle.caller)
        self.custody.claim_if_busy(ino)
        return request

    async def _set_patiently(self, handle: Handle, lock: Lock) -> Lock | None:
        patience = Patience(self._session.trouble)
        while True:
            try:
                return await self._set(handle, lock)
            except PeerError as error:  # as from a standby
                await patience.pause(error)

    async def _set(self, handle: Handle, lock: Lock) -> Lock | None:
        """Returns the lock that kept it from being set."""
        handle.check()
        node = handle.node
        node.lock_owners |= {(lock.owner, lock.flock)}
        handle.locks.add((lock.owner, lock.flock))
        if (held := self._kept(handle, lock)) is not None:
            other, held[:] = attempt(held, lock)
            return other
        request = self._send(handle, lock)
        with trio.move_on_after(limits.KERNEL_CACHE_SECONDS, shield=True):  # so EINTR means it was not taken
            await request.wait()
        result = await self._session.wait(request)
        return result.conflict if result.HasField("conflict") else None

    async def release(self, handle: Handle) -> None:
        """What is still held at the last close belongs to the open file itself: `flock` and OFD locks."""
        for owner, flock in sorted(handle.locks):
            with contextlib.suppress(OSError):
                await self.unlock(handle, Lock(owner=owner, flock=flock, end=WHOLE_FILE))

    async def unlock(self, handle: Handle, lock: Lock) -> None:
        node, owner = handle.node, (lock.owner, lock.flock)
        if owner not in node.lock_owners:
            return
        if node.writing:
            await node.writing.drain()  # if this is interrupted the lock stays, until `release` at the latest
        if lock.start == 0 and lock.end == WHOLE_FILE:
            node.lock_owners -= {owner}
            for other in self._files.handles_of(node):
                other.locks.discard(owner)
        if (held := self._kept(handle, lock)) is not None:
            _, held[:] = attempt(held, lock)
            await self._session.sync_deferred()
        else:
            request = self._send(handle, lock)
            request.kept = True
            await self._session.wait(request)  # and so for all that was deferred before it
        handle.check()
