"""The inodes and names that a client caches, kept true by the master's invalidations.

- A reply is cached only if nothing about its inode has happened here since the request was made.
- An invalidation is answered once neither this process nor the kernel can serve the old state. The kernel
  is asked, but never waited for long past its own timeout, or two mounts could deadlock.
"""

import itertools
from collections.abc import Callable, Iterable, Sequence
from typing import Any

import trio

from gfs_proto import limits, methods
from gfs_proto.access import Caller
from gfs_proto.master_pb2 import Forget, GetAttr, Invalidate, Invalidated, Result, Resume
from gfs_proto.metadata_pb2 import Inode
from gfs_proto.rpc import Call
from gfsfuse.client.request import Request
from gfsfuse.client.session import Session
from gfsfuse.vfs.nodes import Node

ANYONE = Caller(0, 0, checked=True)
"""For calls that need no permission."""
_EVICTIONS = 1024  # at once
_MARKS_MIN = 4096
_PAGE_DROPS_MAX = 4  # waited for at once, in a file that never stops changing
_RETRY_SECONDS = 0.002


class Kernel:
    """The caches in front of this one. The library has none."""

    def drop_attrs(self, ino: int) -> bool:
        """False if the kernel does not have the inode."""
        return True

    async def drop_name(self, directory: int, name: bytes) -> None:
        pass

    async def drop_pages(self, ino: int) -> None:
        pass


class Cache:
    def __init__(self, session: Session, nursery: trio.Nursery, kernel: Kernel) -> None:
        self.session = session
        self.nursery = nursery
        self.kernel = kernel
        self.nodes: dict[int, Node] = {}
        self.kernel_until = 0.0
        self.on_distrust: list[Callable[[], None]] = []
        self.on_expiry: list[Callable[[], None]] = []
        self.on_rebirth: Callable[[Node], None] = lambda _: None
        self._marks: dict[int, int] = {}  # inode number -> requests below this id have crossed a change to it
        self._marks_max = _MARKS_MIN
        self._all_marked = 0
        self._names = 0
        self._page_drops: dict[Node, trio.Event] = {}  # set when the pass that is under way ends
        self._rights: dict[Node, None] = {}  # those that are `deferring`
        self._no_rights = trio.lowlevel.ParkingLot()
        self._evict_at = limits.NODES_MAX

    def node(self, ino: int) -> Node:
        node = self.nodes.get(ino)
        if node is None:
            if len(self.nodes) >= self._evict_at:
                self._evict()
            node = self.nodes[ino] = Node(ino)
        return node

    def found(self, inode: Inode) -> Node:
        """The node of an inode in a reply that was absorbed a moment ago."""
        node = self.node(inode.ino)
        if not node.attr.ino:  # evicted already
            node.attr = inode
        return node

    def current(self, node: Node) -> bool:
        return node.valid and self.session.trusted()

    async def refresh(self, node: Node) -> None:
        if not (node.valid and self.session.trusted()):
            result = await self.session.call(methods.GET_ATTR, GetAttr(ino=node.ino), ANYONE)
            if self.nodes.get(node.ino) is not node:  # evicted while its user held it
                node.attr, node.view = result.inodes[0], None

    def mark(self, ino: int) -> None:
        """Replies to the requests made so far may be out of date about this inode."""
        outstanding = self.session.outstanding
        if not outstanding:
            self._marks.clear()
            return
        self._marks[ino] = self.session.next_request
        if len(self._marks) > self._marks_max:
            oldest = next(iter(outstanding))
            self._marks = {ino: mark for ino, mark in self._marks.items() if mark > oldest}
            self._marks_max = max(_MARKS_MIN, 2 * len(self._marks))

    def crossed(self, request: Request[Result], ino: int) -> bool:
        return request.id < self._all_marked or request.id < self._marks.get(ino, 0)

    def absorb(self, request: Request[Result], result: Result) -> None:
        from_leader = not self.session.welcome.standby
        for inode in result.inodes:
            node = self.node(inode.ino)
            if self._update(request, node, inode):
                node.valid = from_leader
        if result.HasField("written") and (known := self.nodes.get(result.written.ino)):
            self._update(request, known, result.written)
        for ino in result.deferring:
            if (known := self.nodes.get(ino)) and not self.crossed(request, ino):
                self.grant(known)

    def refused(self, request: Request[Any]) -> None:
        """A refusal can overtake the reply to another of our calls, which made the change that caused it."""
        if self.session.outstanding:
            for field in "parent", "new_parent":
                if node := self.nodes.get(getattr(request.message, field, 0)):
                    self.drop(node)

    def grant(self, node: Node) -> None:
        node.deferring = node.busy = True
        self._rights[node] = None
        if self._no_rights:
            self._no_rights.unpark()

    async def run(self) -> None:
        """Hand back idle rights to defer, so that others need not ask, nor wait if this client dies."""
        while True:
            if not self._rights:
                await self._no_rights.park()
            await trio.sleep(limits.RIGHT_IDLE_SECONDS)
            idle = [node for node in self._rights if not (node.busy or node.writing)]
            for node in self._rights:
                node.busy = False
            for node in idle:
                del self._rights[node]
            if idle := [node for node in idle if node.deferring]:
                for node in idle:
                    node.deferring = node.fresh = False
                    self.mark(node.ino)
                self.session.forget(Forget(undeferred=[node.ino for node in idle]))

    def _update(self, request: Request[Result], node: Node, inode: Inode) -> bool:
        old = node.attr
        if old.generation != inode.generation and old.generation:
            self.on_rebirth(node)
            self.drop(node)
        elif inode.stamp < old.stamp:
            self.drop(node)
            return False
        if inode.content != old.content and not node.writing:
            node.moved()
        node.attr, node.view = inode, None
        if self.crossed(request, node.ino):
            self.drop(node, mark=False)
            return False
        return True

    def drop(self, node: Node, mark: bool = True) -> None:
        node.valid, node.view = False, None
        node.moved()
        self._drop_entries(node)
        if mark:
            self.mark(node.ino)

    def _drop_entries(self, node: Node) -> None:
        if node.entries is not None:
            self._names -= len(node.entries)
            node.entries, node.complete = None, False
        node.epoch += 1

    def set_entry(self, directory: Node, name: bytes, ino: int) -> None:
        """Note what a name means, 0 if nothing. The reply that says so has just been absorbed."""
        directory = self.nodes.get(directory.ino, directory)  # the caller's may have been evicted
        if not directory.valid:
            return
        if self._names >= limits.NAMES_MAX:
            for node in self.nodes.values():
                self._drop_entries(node)
        entries = directory.entries = {} if directory.entries is None else directory.entries
        self._names -= len(entries)
        if ino or not directory.complete:
            entries[name] = ino
        else:
            entries.pop(name, None)
        self._names += len(entries)

    def entry(self, directory: Node, name: bytes) -> int | None:
        """What the name means, 0 if nothing, or None if only the master knows."""
        return directory.entry(name) if self.session.trusted() else None

    def lend_name(self, directory: Node, name: bytes, until: float) -> None:
        """The kernel will trust this name until then."""
        names = directory.kernel_names
        if names is None or directory.kernel_until < until - limits.KERNEL_CACHE_SECONDS:
            names = directory.kernel_names = {}
        elif len(names) % _MARKS_MIN == _MARKS_MIN - 1 and name not in names:
            now = trio.current_time()
            names = directory.kernel_names = {name: end for name, end in names.items() if end > now}
        names[name] = max(until, names.get(name, 0))
        directory.kernel_until = max(directory.kernel_until, until)
        self.kernel_until = max(self.kernel_until, until)

    def invalidate(self, call: Call[Invalidate, Invalidated]) -> None:
        now, answer = trio.current_time(), Invalidated()
        names: list[tuple[tuple[int, bytes] | None, float]] = []  # in the kernel, each with when it lapses
        unborn: list[Node] = []
        for ino in call.request.recalls:
            self.mark(ino)
            if node := self.nodes.get(ino):
                self._recall(node)
        for change in call.request.changes:
            self.mark(change.ino)
            if node := self.nodes.get(change.ino):
                for name in change.names:
                    if until := self._lent_until(node, name):
                        names.append(((node.ino, name), max(until, now + limits.LAPSED_NAME_SECONDS)))
                self.drop(node, mark=False)
                node.makes = 0
                if node.lookups and not self.kernel.drop_attrs(node.ino):
                    unborn.append(node)
                if node.lent_until > now:
                    names.append((node.lent, node.lent_until))
                self._drop_pages_soon(node)
        for node in filter(None, map(self.nodes.get, _named(call.request))):
            _describe(node, answer, now)
        self.session.flush()
        if names or unborn:
            call.spawn(self._wait_for_kernel, names, unborn, answer)
        else:
            call.reply(answer)

    def _lent_until(self, directory: Node, name: bytes) -> float:
        """Even if that is past: the kernel counts from when the caller wakes, which a stall can put off."""
        file = self.nodes.get(directory.entry(name) or 0)
        if file and file.lent == (directory.ino, name):
            return file.lent_until
        return (directory.kernel_names or {}).get(name, 0)

    def _recall(self, node: Node) -> None:
        node.deferring = node.fresh = False
        node.makes = 0
        if node.writing:
            node.writing.leases.report()

    async def _wait_for_kernel(
        self,
        names: Sequence[tuple[tuple[int, bytes] | None, float]],
        unborn: Sequence[Node],
        answer: Invalidated,
    ) -> Invalidated:
        for node in unborn:  # the kernel is still taking in the reply that told it of this inode
            with trio.move_on_at(node.kernel_until):
                while node.lookups and not self.kernel.drop_attrs(node.ino):  # noqa: ASYNC110 - no notice
                    await trio.sleep(_RETRY_SECONDS)
        if known := dict.fromkeys(name for name, _ in names if name):  # a file's can be there twice
            self.nursery.start_soon(self._drop_names, known, dropped := trio.Event())
            with trio.move_on_at(max(until for _, until in names)):
                await dropped.wait()
        for until in (until for name, until in names if name is None):
            await trio.sleep_until(until)
        return answer

    async def _drop_names(self, names: Iterable[tuple[int, bytes]], dropped: trio.Event) -> None:
        for name in names:
            await self.kernel.drop_name(*name)
        dropped.set()

    def _drop_pages_soon(self, node: Node) -> None:
        """For readers that keep the file open or mapped. An `open` or a lock checks for itself."""

        async def drop() -> None:
            while node.dropping_pages:
                node.dropping_pages, node.noticed = 1, True
                await self.kernel.drop_pages(node.ino)
                node.dropping_pages -= 1
                self._page_drops.pop(node).set()
                if node.dropping_pages:
                    self._page_drops[node] = trio.Event()

        if node.opens and node.paged >= 0:
            node.noticed = True
            node.dropping_pages += 1
            if node.dropping_pages == 1:
                self._page_drops[node] = trio.Event()
                self.nursery.start_soon(drop)

    async def pages_dropped(self, node: Node) -> None:
        """The kernel pads a file's last page with zeros, which it would serve if it heard of growth first."""
        for _ in range(_PAGE_DROPS_MAX):
            if node in self._page_drops:
                # A read that is stuck holds its page. In steps, so that a stall of our own uses up only one.
                with trio.move_on_after(limits.KERNEL_CACHE_SECONDS / _PAGE_DROPS_MAX):
                    await self._page_drops[node].wait()

    def forget_pages(self, node: Node) -> None:
        """The kernel holds a size or pages that this client's own doing has made wrong."""
        self.kernel.drop_attrs(node.ino)
        self._drop_pages_soon(node)
        node.paged = min(node.paged, 0)

    def distrust(self) -> float:
        for node in self.nodes.values():
            self.drop(node, mark=False)
            node.deferring = node.fresh = node.mappable = False
        for callback in self.on_distrust:
            callback()
        return self.kernel_until

    def resuming(self) -> Resume:
        resume = Resume()
        for node in self.nodes.values():
            if node.writing:
                node.writing.leases.report()
            if node.opens:
                node.pinned = True
                resume.open.append(node.ino)
                self._drop_pages_soon(node)
            if node.maps:
                resume.mapped.append(node.ino)
        self._all_marked = self.session.next_request
        return resume

    def expired(self) -> None:
        for callback in self.on_expiry:
            callback()

    def closed(self, node: Node) -> None:
        node.opens -= 1
        if node.pinned and not node.opens:
            node.pinned = False
            self.session.forget(Forget(closed=[node.ino]))

    def _evict(self) -> None:
        """Forget the oldest nodes that nothing depends on. Those in use go to the back."""
        now, evicted = trio.current_time(), []
        for node in list(itertools.islice(self.nodes.values(), _EVICTIONS)):
            del self.nodes[node.ino]
            if node.opens or node.writing or node.kernel_until > now or node.makes:
                node.makes = 0
                self.nodes[node.ino] = node
            else:
                self.drop(node)
                node.deferring = False
                evicted.append(node.ino)
        self._evict_at = max(limits.NODES_MAX, len(self.nodes) + _EVICTIONS // 2)
        self.session.forget(Forget(evicted=evicted))


def _named(message: Invalidate) -> list[int]:
    return [*message.recalls, *(change.ino for change in message.changes)]


def _describe(node: Node, answer: Invalidated, now: float) -> None:
    if node.opens:
        node.pinned = True
        answer.open.append(node.ino)
    if node.maps:
        answer.mapped.append(node.ino)
    else:
        node.mappable = False
    if node.kernel_names:
        node.kernel_names = {name: until for name, until in node.kernel_names.items() if until > now}
        if node.kernel_names:
            answer.held.append(node.ino)
