"""Reads, with bounded read-ahead: along a file or tree that is read in order, and where reads cluster."""

import contextlib
import logging
from collections import deque
from collections.abc import Iterable, Iterator

import trio

from gfs_proto import limits
from gfs_proto.access import Caller
from gfs_proto.errors import PeerError
from gfs_proto.limits import MESSAGE_BYTES
from gfs_proto.rpc import Buffer
from gfsfuse.vfs import walk
from gfsfuse.vfs.cache import Cache
from gfsfuse.vfs.nodes import Node
from gfsfuse.vfs.places import Places

log = logging.getLogger(__name__)

_RUN_BYTES_MIN = 256 * limits.KIB  # read in order before anything is fetched ahead
_SKIP_BYTES_MAX = MESSAGE_BYTES // 8  # fetching so much in vain costs less than a round trip
_SMALL_READ_BYTES = 16 * limits.KIB  # the kernel's own read-ahead soon asks for more
_VISITS_MIN = 4  # a whole segment costs about three round trips
_QUIET_NS = 10**9  # a file that has changed since would outdate such a segment before it had paid
_FILES_AHEAD = 4  # for each that was read in a walk's order
_SLACK_BYTES = 8 * MESSAGE_BYTES  # the kernel's own read-ahead arrives a little out of order


class Cursor:
    """How one descriptor has been reading."""

    __slots__ = ("dropped", "fetched", "offset", "run", "start")

    def __init__(self) -> None:
        self.start = self.offset = 0
        self.run = 0  # bytes read since the start, with short skips
        self.fetched = 0
        self.dropped = 0  # how far the kernel's pages have been dropped behind it

    def advance(self, offset: int, length: int) -> bool:
        """Whether this read goes on in order. If not, a new run starts with it."""
        skipped, dense = offset - self.offset, offset < self.start + self.run + _SLACK_BYTES
        if 0 <= skipped <= _SKIP_BYTES_MAX:
            self.run += skipped + length
        elif self.fetched and dense and abs(skipped) < _SLACK_BYTES:
            self.run += length
        else:
            self.start, self.offset, self.run, self.fetched = offset, offset + length, length, 0
            return False
        self.offset = max(self.offset, offset + length)
        return True


class _Segment:
    __slots__ = ("awaited", "data", "done", "epoch", "size", "unread")

    def __init__(self, epoch: int, size: int) -> None:
        self.epoch = epoch
        self.size = self.unread = size
        self.data: Buffer | None = None
        self.done = trio.Event()
        self.awaited = True  # a mere guess is not, since parts of it that nobody wants may be out of reach


class Reading:
    def __init__(self, cache: Cache, places: Places) -> None:
        self._cache = cache
        self._places = places
        self._segments: dict[tuple[Node, int], _Segment] = {}  # oldest first
        self._bytes = 0
        self._fetching_bytes = 0
        self._coming: deque[Node] = deque()  # the files that are likely to be read next
        self._streak = 0
        self._visits: dict[tuple[int, int], int] = {}  # reads of each segment, latest last

    async def read(self, node: Node, cursor: Cursor, offset: int, length: int, caller: Caller) -> Buffer:
        writing = node.writing
        if writing is None:
            return await self._committed(node, cursor, offset, length, caller)
        if writing.unplaced:
            await writing.drain()
        pending, end = writing.pending_in(offset, offset + length)
        data = await self._committed(node, cursor, offset, length, caller)
        missing = min(end - offset, length) - len(data)
        if not pending and missing <= 0:
            return data
        merged = bytearray(data) + bytes(max(0, missing))
        for at, buffer in pending:
            merged[at - offset : at - offset + len(buffer)] = buffer
        return merged

    async def _committed(
        self, node: Node, cursor: Cursor, offset: int, length: int, caller: Caller
    ) -> Buffer:
        if self._cache.current(node):
            self._look_ahead(node, cursor, offset, length, caller)
        parts: list[Buffer] = []
        end = offset + length
        while offset < end:
            skip = offset % MESSAGE_BYTES
            key = node, offset - skip
            segment = self._segments.get(key) if self._cache.current(node) else None
            if segment and segment.awaited and segment.epoch == node.data_epoch and not segment.done.is_set():
                await segment.done.wait()
            if segment is None or segment.epoch != node.data_epoch or segment.data is None:
                parts.append(await self._places.read(node, offset, end - offset, caller))
                break
            parts.append(part := memoryview(segment.data)[skip : skip + end - offset])
            segment.unread -= len(part)
            if segment.unread <= 0 and self._segments.get(key) is segment:
                self._discard(key)
            if len(segment.data) < MESSAGE_BYTES:
                break
            offset += len(part)
        return parts[0] if len(parts) == 1 else b"".join(parts)

    def _look_ahead(self, node: Node, cursor: Cursor, offset: int, length: int, caller: Caller) -> None:
        if offset == 0 and not cursor.run:
            self._follow_walk(node, caller)
        in_order = cursor.advance(offset, length)
        if (length <= _SMALL_READ_BYTES or not in_order) and offset + length < node.attr.size:
            self._note_visit(node, offset - offset % MESSAGE_BYTES, caller)
        if not in_order:
            return
        if cursor.run >= _RUN_BYTES_MIN:
            start = max(cursor.fetched, -(-cursor.offset // MESSAGE_BYTES) * MESSAGE_BYTES)
            end = min(node.attr.size, cursor.offset + min(2 * cursor.run, limits.READ_AHEAD_FILE_BYTES))
            for at in range(start, end, MESSAGE_BYTES):
                self._fetch_soon(node, at, caller)
                cursor.fetched = at + MESSAGE_BYTES

    def _note_visit(self, node: Node, offset: int, caller: Caller) -> None:
        """Fetch a segment whole once small or scattered reads of it have lately cost about as much."""
        key = node.ino, offset
        visits = self._visits.pop(key, 0) + 1
        if visits < _VISITS_MIN:
            self._visits[key] = visits
            if len(self._visits) * MESSAGE_BYTES > limits.READ_AHEAD_BYTES:
                del self._visits[next(iter(self._visits))]
        elif node.stat().mtime_ns < self._cache.session.world.now_ns() - _QUIET_NS:
            self._fetch_soon(node, offset, caller, awaited=False)

    def _fetch_soon(self, node: Node, offset: int, caller: Caller, awaited: bool = True) -> None:
        if segment := self._reserve(node, offset):
            segment.awaited = awaited
            self._cache.nursery.start_soon(self._fetch, node, offset, segment, caller)

    def _follow_walk(self, node: Node, caller: Caller) -> None:
        """The longer files have been read in a walk's order, the further ahead it fetches."""
        nodes, coming = self._cache.nodes, self._coming
        if node in coming:
            while coming.popleft() is not node:
                pass
            self._streak = min(self._streak + 1, limits.PREFETCH_FILES_MAX)
        elif (node, 0) not in self._segments:  # else it was only overtaken, as by another thread
            coming.clear()
            self._streak //= _FILES_AHEAD
        wanted = max(1, min(_FILES_AHEAD * self._streak, limits.PREFETCH_FILES_MAX))
        if 2 * len(coming) > wanted:  # filling it by halves lets the calls travel together
            return
        segments: dict[Node, _Segment] = {}
        while len(coming) < wanted and (ahead := walk.next_file(nodes, coming[-1] if coming else node)):
            coming.append(ahead)
            if self._streak and _is_worth_fetching(ahead) and (segment := self._reserve(ahead, 0)):
                segments[ahead] = segment
        if segments:
            self._cache.nursery.start_soon(self._fetch_files, segments, caller)

    def _reserve(self, node: Node, offset: int) -> _Segment | None:
        """A segment for the caller to fill, unless there is one already, or too much is on its way."""
        key, size = (node, offset), min(MESSAGE_BYTES, node.attr.size - offset)
        if old := self._segments.get(key):
            if old.epoch == node.data_epoch:
                return None
            self._discard(key)
        if self._fetching_bytes + size > limits.READ_AHEAD_BYTES // 2:
            return None
        while self._bytes + size > limits.READ_AHEAD_BYTES or len(self._segments) > limits.INVENTORY_PAGE:
            self._discard(next(iter(self._segments)))
        segment = self._segments[key] = _Segment(node.data_epoch, size)
        self._bytes += size
        self._fetching_bytes += size
        return segment

    async def _fetch(self, node: Node, offset: int, segment: _Segment, caller: Caller) -> None:
        with self._filling([segment]):
            segment.data = await self._places.read(node, offset, MESSAGE_BYTES, caller)

    async def _fetch_files(self, segments: dict[Node, _Segment], caller: Caller) -> None:
        def got(node: Node, data: Buffer) -> None:
            segments[node].data = data
            segments[node].done.set()

        with self._filling(segments.values()):
            await self._places.read_whole(list(segments), caller, got)

    @contextlib.contextmanager
    def _filling(self, segments: Iterable[_Segment]) -> Iterator[None]:
        try:
            yield
        except OSError, PeerError:
            pass  # a reader that needs these bytes will meet the error itself
        except Exception:
            log.exception("reading ahead failed unexpectedly")
        finally:
            for segment in segments:
                self._fetching_bytes -= segment.size
                segment.done.set()

    def _discard(self, key: tuple[Node, int]) -> None:
        self._bytes -= self._segments.pop(key).size


def _is_worth_fetching(node: Node) -> bool:
    attr = node.attr
    small = 0 < attr.size <= limits.PREFETCH_FILE_BYTES_MAX
    return small and node.valid and not node.writing and node.paged != attr.content
