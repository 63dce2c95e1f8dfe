"""Reading committed bytes: finding a file's chunks (§2.4), and trying until one replica serves each."""

import bisect
import errno
from collections.abc import AsyncGenerator, Callable, Sequence

from gfs_proto import limits, methods
from gfs_proto.access import Caller
from gfs_proto.chunkserver_pb2 import Data, Read
from gfs_proto.errors import Fault, PeerError, refusal
from gfs_proto.master_pb2 import Locate, LocateWhole, Place, Recover, Result
from gfs_proto.metadata_pb2 import Mark
from gfs_proto.rpc import Buffer
from gfsfuse.client.patience import Patience
from gfsfuse.client.request import Request
from gfsfuse.client.writer import Links
from gfsfuse.vfs.cache import Cache
from gfsfuse.vfs.nodes import Node

_WINDOWS_MAX = 64  # a terabyte of one file
_DAMAGED_ROUNDS = 2  # by then the master has tried to mend the chunk


class Window:
    """Where one stretch of a file is stored."""

    def __init__(self, start: int, end: int, size: int, places: list[Place]) -> None:
        self.start, self.end, self.size, self.places = start, end, size, places
        self._starts = [place.start for place in places]

    def find(self, offset: int) -> tuple[Place | None, int]:
        """The chunk that holds the byte, or None in a hole; and where that ends."""
        index = bisect.bisect_right(self._starts, offset)
        if index and offset < (end := (place := self.places[index - 1]).start + place.length):
            return place, min(end, self.size)
        return None, min(self._starts[index] if index < len(self._starts) else self.end, self.size)


def advance(node: Node, handle: int, mark: Mark) -> None:
    """This client has committed a mutation, which the master may not know of."""
    windows, found = node.windows, False
    node.moved()
    for window in windows:
        for place in window.places:
            if place.handle == handle and place.version == mark.written and place.boot:
                found = True
                if mark.serial > place.mark.serial:  # else the master had told of later ones already
                    place.mark.CopyFrom(mark)
                    place.length = mark.length
                for other in windows:
                    other.size = max(other.size, place.start + mark.length if mark.length else 0)
    node.windows = windows if found else ()


def _remember(node: Node, asked_in_epoch: int, window: Window) -> None:
    if node.valid and (node.data_epoch == asked_in_epoch or not node.writing):
        node.windows = (window, *node.windows[: _WINDOWS_MAX - 1])


class Places:
    def __init__(self, cache: Cache, links: Links) -> None:
        self._cache = cache
        self._session = cache.session
        self._reader = links.reader

    async def window(self, node: Node, offset: int, caller: Caller) -> Window:
        if node.windows and self._cache.current(node):
            for window in node.windows:
                if window.start <= offset < window.end:
                    return window
        if node.writing:
            node.writing.leases.report()
        epoch, made = node.data_epoch, []

        def keep(_: Request[Result], result: Result) -> None:
            made.append(Window(result.start, result.end, result.inodes[0].size, list(result.places)))
            _remember(node, epoch, made[0])

        await self._session.call(methods.LOCATE, Locate(ino=node.ino, offset=offset), caller, keep)
        return made[0]

    async def read(self, node: Node, offset: int, length: int, caller: Caller) -> Buffer:
        """Short only at the end of the file."""
        parts: list[Buffer] = []
        end, patience = offset + length, None
        while offset < end:
            window = await self.window(node, offset, caller)
            if offset >= window.size:
                break
            place, stop = window.find(offset)
            count = min(stop, end, offset + limits.READ_BYTES_MAX) - offset
            if place is None:
                parts.append(bytes(count))
            else:
                try:
                    parts.append(
                        (await self._reader.read(place, Read(offset=offset - place.start, length=count)))[1]
                    )
                except PeerError as error:
                    patience = patience or Patience(self._session.trouble)
                    await self._recover(node, place, caller, patience, error)
                    continue
            offset += count
            if offset >= window.size:
                break
        return parts[0] if len(parts) == 1 else b"".join(parts)

    async def read_whole(
        self, nodes: Sequence[Node], caller: Caller, got: Callable[[Node, Buffer], None]
    ) -> None:
        """Small files, with one call to the master. Any that would take more trouble never reach `got`."""
        asked = {node.ino: (node, node.data_epoch) for node in nodes if not node.writing}
        found: list[Node] = []

        def keep(_: Request[Result], result: Result) -> None:
            for inode, place in zip(result.inodes, result.places, strict=True):
                node, epoch = asked[inode.ino]
                _remember(node, epoch, Window(0, place.limit, place.length, [place]))
                found.append(node)

        request = self._session.start(methods.LOCATE_WHOLE, LocateWhole(inos=asked), caller, keep)
        places = (await self._session.wait(request)).places
        await self._reader.read_each(places, lambda index, data: got(found[index], data))

    async def _recover(
        self, node: Node, place: Place, caller: Caller, patience: Patience, error: PeerError
    ) -> None:
        """First only ask where the chunk is now. If that does not help, have the master settle it."""
        if error.fault == Fault.DAMAGED and patience.settlements >= _DAMAGED_ROUNDS:
            raise refusal(errno.EIO, f"every replica of chunk {place.handle:x} is damaged there")
        node.windows = ()
        await patience.pause(error)
        if patience.failures % 2 == 0:
            request = Recover(ino=node.ino, start=place.start, handle=place.handle, version=place.version)
            try:
                await self._session.wait(self._session.start(methods.RECOVER, request, caller))
                patience.settlements += 1
            except PeerError:
                return
            except OSError as refused:
                if refused.errno != errno.ESTALE:  # else the file has another chunk there by now
                    raise
            node.windows = ()

    async def stretches(self, node: Node, offset: int, caller: Caller) -> AsyncGenerator[tuple[int, int]]:
        """The ranges that hold data, from `offset` on. The last is empty, at the end of the file."""
        patience = Patience(self._session.trouble)
        while offset < (window := await self.window(node, offset, caller)).size:
            place, end = window.find(offset)
            if place and place.mark.stored == place.mark.length:
                yield offset, end
            elif place:
                try:
                    data: Data = (await self._reader.read(place, Read(blocks=True)))[0]
                except PeerError as error:
                    await self._recover(node, place, caller, patience, error)
                    continue
                for start in (place.start + block * limits.BLOCK_BYTES for block in sorted(data.blocks)):
                    if offset < start + limits.BLOCK_BYTES and start < end:
                        yield max(start, offset), min(start + limits.BLOCK_BYTES, end)
            offset = end
        yield window.size, window.size
