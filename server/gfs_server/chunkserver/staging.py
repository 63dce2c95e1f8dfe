"""Large mutations wait here while their data goes to disk, so that the server can take in more meanwhile.

- To wait here is like being delayed on the way: a replica's state is checked when its mutation is stored.
- Mutations are stored in the order in which they came, and a chunk has at most one waiting.
- When too many wait, the oldest is stored at once. That holds up the process, and so slows every writer.
"""

from collections.abc import Callable

import trio

from gfs_proto import limits
from gfs_proto.pending import run_callback
from gfs_server.chunkserver.blocks import Writes
from gfs_server.chunkserver.replicas import Replicas


class Staging:
    def __init__(self, replicas: Replicas) -> None:
        self._replicas = replicas
        self._waiting: dict[int, tuple[Writes, Callable[[], None]]] = {}  # by handle, oldest first
        self._idle = trio.lowlevel.ParkingLot()

    def add(self, handle: int, writes: Writes, store: Callable[[], None]) -> None:
        self._waiting[handle] = writes, store
        self._idle.unpark()
        if len(self._waiting) > limits.STAGED_MUTATIONS_MAX:
            self.finish(next(iter(self._waiting)))

    def finish(self, handle: int) -> None:
        """Store the chunk's waiting mutation now, if it has one."""
        while handle in self._waiting:
            run_callback(self._waiting.pop(next(iter(self._waiting)))[1])

    async def run(self) -> None:
        while True:
            if not self._waiting:
                await self._idle.park()
            await trio.lowlevel.checkpoint()  # drafting takes a while, so orders and answers leave first
            if oldest := next(iter(self._waiting.items()), None):
                handle, entry = oldest
                async with self._replicas.draft(entry[0]):
                    if self._waiting.get(handle) is entry:
                        self.finish(handle)
