"""An open directory. Entries come in name order, so none is skipped or repeated while others change."""

import bisect

from gfs_proto.access import Caller
from gfsfuse.vfs.lister import Page
from gfsfuse.vfs.names import Names
from gfsfuse.vfs.nodes import Node


class Listing:
    """Numbers the entries as `telldir` needs, and keeps only one page of them."""

    def __init__(self, names: Names, directory: Node, caller: Caller) -> None:
        self.directory = directory
        self._names = names
        self._caller = caller
        self._starts: list[tuple[int, bytes]] = []  # each page's first number, and the name before it
        self._page: Page = []
        self._first = 0
        self._more = True

    async def page_at(self, number: int, count: int) -> Page:
        """Up to `count` entries from that one on; none at the end. Number 0 starts afresh."""
        if number == 0 or not self._starts:
            self._starts = []
            await self._load(0, b"")
        elif number < self._first:
            index = bisect.bisect_right(self._starts, number, key=lambda start: start[0]) - 1
            start, self._starts = self._starts[index], self._starts[:index]
            await self._load(*start)
        while self._more and number >= self._first + len(self._page):
            await self._load(self._first + len(self._page), self._page[-1][0])
        return self._page[number - self._first : number - self._first + count]

    async def _load(self, first: int, after: bytes) -> None:
        self._page, self._more = await self._names.listing(self.directory, after, self._caller)
        self._first = first
        self._starts.append((first, after))
