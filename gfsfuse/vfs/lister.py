"""Pages of a directory: from the cache if it has all of them, and fetched ahead while a tree is walked."""

import contextlib
import itertools
import os

from gfs_proto import limits, methods
from gfs_proto.access import Caller
from gfs_proto.errors import PeerError
from gfs_proto.master_pb2 import List, Result
from gfsfuse.client.request import Request
from gfsfuse.vfs import walk
from gfsfuse.vfs.cache import Cache
from gfsfuse.vfs.nodes import Node

Page = list[tuple[bytes, Node]]
_WALKS_MAX = 256  # directories whose listing would show that a walk is under way
_BATCH_DIRECTORIES = 4  # asked for at once, so that the master lists some while the walker reads others
_LOOKUPS_MIN = 8
_EAGER_DIRECTORIES = 16  # listed at their first lookup, after one that had so many


class Lister:
    def __init__(self, cache: Cache) -> None:
        self._cache = cache
        self._session = cache.session
        self._ahead: dict[Node, Request[Result]] = {}
        self._expected: dict[int, None] = {}
        self._eager = 0

    async def page(self, directory: Node, after: bytes, caller: Caller, claim: bool) -> tuple[Page, bool]:
        """With `claim`, the directories fetched ahead come with the right to defer removals from them."""
        if request := None if after else self._ahead.pop(directory, None):
            with contextlib.suppress(OSError, PeerError):
                await self._session.wait(request)
        page, more = None if after else self._cached(directory), False
        if page is None:
            message = List(ino=directory.ino, after=after)
            result = await self._session.call(methods.LIST, message, caller, self._note)
            page = list(zip(result.names, map(self._cache.found, result.inodes[1:]), strict=True))
            more = result.more
        else:
            caller.require(directory.attr, os.R_OK)
            if request is None:  # else it has just been done
                walk.link(directory, [node for _, node in page], first_page=True)
        if not after:
            self._look_ahead(directory, caller, claim)
        return page, more

    def _cached(self, directory: Node) -> Page | None:
        if not (directory.complete and directory.entries is not None and self._cache.current(directory)):
            return None
        known = [(name, self._cache.nodes.get(ino)) for name, ino in sorted(directory.entries.items()) if ino]
        page = [(name, node) for name, node in known if node and node.valid]
        return page if len(page) == len(known) else None

    def _note(self, request: Request[Result], result: Result) -> None:
        """The entries are complete if every page came, in order, with nothing dropped in between."""
        directory, after, names = self._cache.node(request.message.ino), request.message.after, result.names
        if not after:
            directory.listed = directory.epoch, b""
        nodes = list(map(self._cache.found, result.inodes[1:]))
        walk.link(directory, nodes, first_page=not after)
        for name, node in zip(names, nodes, strict=True):
            self._cache.set_entry(directory, name, node.ino)
        if directory.valid and directory.listed == (directory.epoch, after):
            directory.listed = directory.epoch, names[-1] if names else after
            if not result.more:
                directory.entries, directory.complete = directory.entries or {}, True

    def _look_ahead(self, directory: Node, caller: Caller, claim: bool) -> None:
        """Once two directories were listed in a walk's order, the next are likely to be."""
        walking = self._expected.pop(directory.ino, True) is None
        if len(self._expected) >= _WALKS_MAX:
            self._expected.clear()
        coming = walk.directories_after(self._cache.nodes, directory)
        window = list(itertools.islice(coming, limits.PREFETCH_DIRECTORIES_MAX if walking else 1))
        if window:
            self._expected[window[0].ino] = None
        missing = [node for node in window if walking and not self._in_hand(node, claim)]
        if missing and (missing[0] is window[0] or len(missing) >= _BATCH_DIRECTORIES):
            for node in missing[:_BATCH_DIRECTORIES]:
                self._fetch(node, caller, claim)

    def _in_hand(self, node: Node, claim: bool) -> bool:
        return node in self._ahead or (node.complete and (node.deferring or not claim))

    def _fetch(self, directory: Node, caller: Caller, claim: bool) -> None:
        if len(self._ahead) >= _WALKS_MAX:
            del self._ahead[next(iter(self._ahead))]
        message = List(ino=directory.ino, claim=claim)
        self._ahead[directory] = self._session.start(methods.LIST, message, caller, self._note)

    def asking(self, directory: Node, caller: Caller) -> None:
        """A lookup is going to the master. After several, one listing may well spare all the rest.

        It tries ever more seldom, since a directory may be too large, or keep changing. A program that
        checks a tree by name, as rsync, git and make do, will go on to do the same in the next directories.
        """
        directory.asked += 1
        if directory.asked == _LOOKUPS_MIN:
            self._eager = _EAGER_DIRECTORIES
        eager = directory.asked == 1 and self._eager > 0
        due = directory.asked >= _LOOKUPS_MIN and directory.asked.bit_count() == 1
        if (eager or due) and not directory.complete:
            self._eager -= eager
            self._fetch(directory, caller, claim=False)
