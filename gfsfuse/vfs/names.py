"""Directories: lookups and listings from the cache where it can vouch for them, and changes to names.

While the master lets this client defer changes to a directory, nobody else can see it without asking. Then
a file's creation is answered at once and made durable by its `close`, and removals are sent in batches.
"""

import contextlib
import errno
import itertools
import math
import os
import stat
from collections import deque
from collections.abc import Iterator
from typing import Any

import trio

from gfs_proto import limits, methods
from gfs_proto.access import Caller, new_inode
from gfs_proto.attrs import RENAME_EXCHANGE, check_name, touch
from gfs_proto.errors import refusal
from gfs_proto.master_pb2 import Grant, Lease, Link, Lookup, Make, Remove, Rename, Result, Spare
from gfs_proto.rpc import Method
from gfsfuse.client.request import Request
from gfsfuse.vfs.cache import Cache
from gfsfuse.vfs.lister import Lister, Page
from gfsfuse.vfs.nodes import Node

_LEAD_NS = 30_000_000
_BURST_SECONDS = 0.05  # removals this close together look like `rm -r`


class Names:
    def __init__(self, cache: Cache, defers_removal: bool) -> None:
        self._cache = cache
        self._session = cache.session
        self._defers_removal = defers_removal
        self._spares: deque[Spare] = deque()
        self._spares_asked: Request[Result] | None = None
        self._spares_used = 0
        self._removed_at = self._cleared_at = -math.inf  # anything; a directory
        self._removals: deque[Request[Result]] = deque()  # deferred, oldest first
        self._claimed_in = 0  # the directory of the last claim for removal
        self._claims_used = 0  # removals deferred since
        self._lister = Lister(cache)
        cache.on_expiry.append(self._spares.clear)

    async def lookup(self, parent: Node, name: bytes, caller: Caller) -> Node | None:
        """The node, with attributes that are current, or None if there is no such name."""
        cache = self._cache
        ino = cache.entry(parent, name)
        if ino == 0 or (ino and (node := cache.nodes.get(ino)) and node.valid):
            if not caller.checked:
                caller.require(parent.attr, os.X_OK)
            if len(name) > limits.NAME_BYTES_MAX:
                raise refusal(errno.ENAMETOOLONG)
            return cache.nodes[ino] if ino else None

        def note(_: Request[Result], result: Result) -> None:
            cache.set_entry(parent, name, result.ino)

        self._lister.asking(parent, caller)
        result = await self._session.call(methods.LOOKUP, Lookup(parent=parent.ino, name=name), caller, note)
        return cache.found(result.inodes[1]) if result.ino else None

    async def listing(self, directory: Node, after: bytes, caller: Caller) -> tuple[Page, bool]:
        """Entries after a name, in order, and whether there are more. Their attributes are current."""
        clearing = self._defers_removal and trio.current_time() - self._cleared_at < _BURST_SECONDS
        return await self._lister.page(directory, after, caller, claim=clearing and caller.checked)

    def may_defer(self, *nodes: Node) -> bool:
        room = len(self._session.outstanding) < limits.DEFERRED_MAX
        return room and all(node.valid and node.deferring for node in nodes) and self._session.trusted()

    def defer(
        self, method: Method[Any, Result], message: Any, caller: Caller, now_ns: int, *nodes: Node
    ) -> Request[Result]:
        """Send a change that has been made to these nodes already."""
        message.header.deferred_ns = now_ns
        for node in nodes:
            self._cache.mark(node.ino)
        request = self._session.start(method, message, caller, self._take_spares, later=True)
        request.kept = True
        for node in nodes:
            node.unsynced, node.view, node.busy = request, None, True
        return request

    def _take_spares(self, request: Request[Result], result: Result) -> None:
        self._spares.extend(result.spares)

    def _spares_wanted(self) -> int:
        """As many as were used so far, so that a client that makes few files holds few."""
        wanted = min(limits.SPARES_MAX, 4 + self._spares_used)
        asking = self._spares_asked and not self._spares_asked.done
        return 0 if asking or len(self._spares) >= wanted else wanted

    async def make(self, parent: Node, request: Make, caller: Caller) -> tuple[Node, Lease | None]:
        """Any kind of file. One that is opened may come with the lease on its first chunk."""
        cache, name, is_directory = self._cache, request.name, stat.S_ISDIR(request.mode)
        check_name(name)
        request.parent = parent.ino
        parent.makes += request.open
        request.claim = is_directory or (request.open and parent.makes > 2)
        request.spares = self._spares_wanted() if request.open and (request.claim or parent.deferring) else 0
        if request.open and self._spares and self.may_defer(parent) and cache.entry(parent, name) == 0:
            if self._spares[0].replicas == (parent.attr.replicas or self._session.welcome.replicas):
                return self._make_deferred(parent, request, caller)
            self._spares.rotate()

        def note(made: Request[Result], result: Result) -> None:
            cache.set_entry(parent, name, result.ino)
            self._take_spares(made, result)
            if (node := cache.node(result.ino)).valid:
                node.mappable = node.fresh = request.open
                if is_directory:
                    node.entries, node.complete = {}, True

        result = await self._session.call(methods.MAKE, request, caller, note)
        return cache.found(result.inodes[1]), result.lease if result.HasField("lease") else None

    def _make_deferred(self, parent: Node, request: Make, caller: Caller) -> tuple[Node, Lease]:
        caller.require(parent.attr, os.W_OK | os.X_OK)
        spare, now_ns = self._spares.popleft(), self._session.world.now_ns()
        self._spares_used += 1
        request.spare = Grant.FromString(spare.lease.grant).handle
        node = self._cache.node(spare.ino)
        node.attr = new_inode(spare.ino, parent.attr, request.mode, request.umask, caller, now_ns)
        node.attr.nlink, node.attr.replicas = 1, spare.replicas
        node.valid = node.mappable = node.fresh = True
        self._cache.grant(node)
        touch(parent.attr, now_ns)
        self._cache.set_entry(parent, request.name, node.ino)
        self.defer(methods.MAKE, request, caller, now_ns, parent, node)
        if request.spares:
            self._spares_asked = node.unsynced
        return node, spare.lease

    async def link(self, node: Node, parent: Node, name: bytes, caller: Caller) -> None:
        await _publish(node)
        request = Link(ino=node.ino, parent=parent.ino, name=name)
        await self._session.call(
            methods.LINK, request, caller, lambda *_: self._cache.set_entry(parent, name, node.ino)
        )

    async def remove(self, parent: Node, name: bytes, directory: bool, caller: Caller) -> None:
        cache, request = self._cache, Remove(parent=parent.ino, name=name, directory=directory)
        if self._defers_removal and caller.checked and not directory:
            await self._keep_pace()
            node = cache.nodes.get(cache.entry(parent, name) or 0)
            if node and not stat.S_ISDIR(node.attr.mode) and self.may_defer(parent, node):
                now_ns = node.attr.ctime_ns = self._session.world.now_ns()
                node.attr.nlink -= 1
                touch(parent.attr, now_ns)
                cache.set_entry(parent, name, 0)
                self._defer_removal(request, caller, now_ns, parent, node)
                self._claims_used += 1
                self._removed_at = trio.current_time()
                return
            if (
                trio.current_time() - self._removed_at < _BURST_SECONDS
                and node
                and not self.may_defer(parent, node)
            ):
                request.claim.extend(self._neighbours(parent, node))
        await self._session.call(methods.REMOVE, request, caller, lambda *_: cache.set_entry(parent, name, 0))
        self._removed_at = trio.current_time()
        if directory:
            self._cleared_at = self._removed_at

    async def _keep_pace(self) -> None:
        """Removal may run only so far ahead of the master, since a crash may undo only the last moments."""
        removals = self._removals
        while removals:
            oldest = removals[0]
            if oldest.done:
                removals.popleft()
            elif self._session.world.now_ns() - oldest.message.header.deferred_ns > _LEAD_NS:
                with contextlib.suppress(OSError):  # if it timed out, the next call will
                    await self._session.wait(oldest)
                return
            else:
                return

    def _defer_removal(self, request: Remove, caller: Caller, now_ns: int, parent: Node, node: Node) -> None:
        """Join the last request, if that is an unsent removal from the same directory."""
        last = parent.unsynced
        latest = last and last.id == self._session.next_request - 1 and not (last.sent or last.done)
        if not (last and latest and last.method is methods.REMOVE and last.message.header.uid == caller.uid):
            self._removals.append(self.defer(methods.REMOVE, request, caller, now_ns, parent, node))
            return
        last.message.more.append(request.name)
        last.message.header.deferred_ns = now_ns
        self._cache.mark(node.ino)
        node.unsynced, node.view, parent.view, parent.busy = last, None, None, True
        if len(last.message.more) >= limits.SLICE_ITEMS:
            self._session.flush()

    def _neighbours(self, parent: Node, node: Node) -> list[int]:
        """The files that are likely to be removed next. Guesses cost the master, so bad ones shrink."""
        count = limits.LIST_PAGE_ENTRIES
        if self._claimed_in == parent.ino:
            count = min(count, 1 + 4 * self._claims_used)
        self._claimed_in, self._claims_used = parent.ino, 0
        entries = parent.entries or {}
        inos = self._listed_after(node) if len(entries) > count and node.following else entries.values()
        others = map(self._cache.nodes.get, itertools.islice(inos, count))
        return [o.ino for o in others if o and o is not node and o.valid and not stat.S_ISDIR(o.attr.mode)]

    def _listed_after(self, node: Node) -> Iterator[int]:
        while following := self._cache.nodes.get(node.following):
            node = following
            yield node.ino

    async def rename(self, parent: Node, new_parent: Node, request: Rename, caller: Caller) -> None:
        """Write-then-rename is how files are published, so what was written goes first."""
        cache, name, new_name = self._cache, request.name, request.new_name
        request.parent, request.new_parent = parent.ino, new_parent.ino
        places = [(parent, name), (new_parent, new_name)][: 2 if request.flags == RENAME_EXCHANGE else 1]
        for directory, entry in places:
            if node := await self.lookup(directory, entry, caller):
                await _publish(node)
                node.lent = None
        for (source, old), (target, new) in zip(
            places, [(new_parent, new_name), (parent, name)], strict=False
        ):
            if until := (source.kernel_names or {}).get(
                old
            ):  # the kernel carries its timeout to the new name
                cache.lend_name(target, new, until)

        def note(_: Request[Result], result: Result) -> None:
            if result.ino:
                cache.set_entry(parent, name, result.inodes[3].ino if request.flags == RENAME_EXCHANGE else 0)
                cache.set_entry(new_parent, new_name, result.ino)
                if (moved := cache.nodes.get(result.ino)) and moved.placed:
                    moved.placed = new_parent.ino, new_name

        await self._session.call(methods.RENAME, request, caller, note)


async def _publish(node: Node) -> None:
    if writing := node.writing:
        failures = writing.failures
        await writing.drain()
        if writing.failures != failures:
            raise writing.error
