"""Group commit: one sync serves every request made before it began."""

from collections.abc import Callable

import trio

from gfs_server.storage.disk import Disk, DiskError


class Syncer:
    def __init__(self, disk: Disk) -> None:
        self._disk = disk
        self._waiting: list[Callable[[DiskError | None], None]] = []  # bounded by the callers' own queues
        self._idle = trio.lowlevel.ParkingLot()

    def after_sync(self, callback: Callable[[DiskError | None], None]) -> None:
        """Call back, in order of request, once all that was written so far is durable or has failed."""
        self._waiting.append(callback)
        if self._idle:
            self._idle.unpark()

    async def synced(self) -> None:
        done = trio.Event()
        errors: list[DiskError | None] = []

        def finish(error: DiskError | None) -> None:
            errors.append(error)
            done.set()

        self.after_sync(finish)
        await done.wait()
        if errors[0] is not None:
            raise DiskError(str(errors[0]))

    async def run(self) -> None:
        while True:
            if self._waiting:
                await trio.lowlevel.checkpoint()  # an inline sync lets no other task run
            else:
                await self._idle.park()
            group, self._waiting = self._waiting, []
            outcome: DiskError | None = None
            try:
                await self._disk.sync()
            except DiskError as error:
                outcome = error
            for callback in group:
                callback(outcome)
