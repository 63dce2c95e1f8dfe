"""Just enough of an asyncio event loop to run grpc.aio on the trio thread.

gRPC's own threads do the I/O without the GIL, and signal through one socket. Stepping its coroutines from
trio therefore needs no hand-off between Python threads, which is the dearest part of a blocking call.
"""

import asyncio
import contextlib
import contextvars
import functools
import logging
import os
from collections import deque
from collections.abc import AsyncIterator, Callable, Coroutine
from typing import Any

import trio

from gfs_proto.scopes import open_background

log = logging.getLogger(__name__)


class Pump(asyncio.AbstractEventLoop):
    """Has no timers and no sockets of its own: use trio's."""

    def __init__(self, nursery: trio.Nursery) -> None:
        self._nursery = nursery
        self._token = trio.lowlevel.current_trio_token()
        self._ready: deque[tuple[Callable[..., object], tuple[Any, ...], contextvars.Context | None]] = (
            deque()
        )
        self._sleeper: trio.lowlevel.Task | None = None
        self._draining = False
        self._closed = False
        self._readers: set[object] = set()
        self.tasks: set[asyncio.Task[Any]] = set()

    async def run[T](self, coroutine: Coroutine[Any, Any, T]) -> T:
        """Awaits an asyncio coroutine from trio."""
        task: asyncio.Task[T] = self.create_task(coroutine)
        done = trio.Event()
        task.add_done_callback(lambda _: done.set())
        try:
            await done.wait()
        finally:
            task.cancel()
        return task.result()

    def _drain(self) -> None:
        ready = self._ready
        outer = asyncio._get_running_loop()
        asyncio._set_running_loop(self)
        self._draining = True
        try:
            while ready:
                callback, arguments, context = ready.popleft()
                try:
                    if context is None:
                        callback(*arguments)
                    else:
                        context.run(callback, *arguments)
                except BlockingIOError:
                    pass  # all loops in a process share gRPC's socket, and another took the signal
                except Exception:
                    log.exception("callback %r failed", callback)
        finally:
            self._draining = False
            asyncio._set_running_loop(outer)

    @trio.lowlevel.enable_ki_protection
    async def _serve_ready(self) -> None:
        def abort(_: object) -> trio.lowlevel.Abort:
            self._sleeper = None
            return trio.lowlevel.Abort.SUCCEEDED

        while True:
            self._drain()
            self._sleeper = trio.lowlevel.current_task()
            await trio.lowlevel.wait_task_rescheduled(abort)

    @trio.lowlevel.enable_ki_protection
    async def _serve_reader(self, socket: object, descriptor: int, callback: Callable[[], object]) -> None:
        def notify() -> None:
            if socket in self._readers:
                callback()

        try:
            # gRPC closes the socket's other end after it removes a reader, which ends the wait.
            while socket in self._readers:
                await trio.lowlevel.wait_readable(descriptor)
                self._ready.append((notify, (), None))
                self._drain()
        finally:
            trio.lowlevel.notify_closing(descriptor)
            os.close(descriptor)

    # What follows is asyncio's interface. Nothing in gRPC uses the handles that these would return.

    def call_soon(  # type: ignore[override]
        self, callback: Callable[..., object], *arguments: Any, context: contextvars.Context | None = None
    ) -> None:
        if self._closed:
            return
        self._ready.append((callback, arguments, context))
        if not self._draining and self._sleeper is not None:
            sleeper, self._sleeper = self._sleeper, None
            trio.lowlevel.reschedule(sleeper)

    def call_soon_threadsafe(  # type: ignore[override]
        self, callback: Callable[..., object], *arguments: Any, context: contextvars.Context | None = None
    ) -> None:
        with contextlib.suppress(trio.RunFinishedError):
            self._token.run_sync_soon(lambda: self.call_soon(callback, *arguments, context=context))

    def add_reader(self, fd: Any, callback: Callable[..., object], *arguments: Any) -> None:  # type: ignore[override]
        self._readers.add(fd)
        # A copy, since trio lets only one task wait on a descriptor, and a process may have several pumps.
        descriptor = os.dup(fd.fileno())
        self._nursery.start_soon(self._serve_reader, fd, descriptor, functools.partial(callback, *arguments))

    def remove_reader(self, fd: Any) -> bool:
        """Called from a finaliser, so on any thread."""
        present = fd in self._readers
        self._readers.discard(fd)
        return present

    def create_future(self) -> asyncio.Future[Any]:
        return asyncio.Future(loop=self)

    def create_task(self, coro: Any, **options: Any) -> asyncio.Task[Any]:
        task = asyncio.Task(coro, loop=self, **options)
        self.tasks.add(task)
        task.add_done_callback(self.tasks.discard)
        return task

    def call_exception_handler(self, context: dict[str, Any]) -> None:
        # gRPC abandons futures when a connection breaks. Our own tasks report their own failures.
        log.debug("%s", context["message"], exc_info=context.get("exception"))

    def get_debug(self) -> bool:
        return False

    def is_running(self) -> bool:
        return not self._closed

    def is_closed(self) -> bool:
        return self._closed


@contextlib.asynccontextmanager
async def open_pump() -> AsyncIterator[Pump]:
    """The pump runs to the end of the block even under cancellation, so that gRPC can shut down."""
    async with open_background() as outer:
        with trio.CancelScope(shield=True):
            nursery: trio.Nursery = await outer.start(_shielded_nursery)
        pump = Pump(nursery)  # type: ignore[abstract]  # gRPC calls only what is defined
        nursery.start_soon(pump._serve_ready)
        try:
            yield pump
        finally:
            for task in list(pump.tasks):
                task.cancel()
            pump._drain()
            pump._closed = True
            nursery.cancel_scope.cancel()


async def _shielded_nursery(task_status: trio.TaskStatus[trio.Nursery]) -> None:
    async with trio.open_nursery() as nursery:
        task_status.started(nursery)
        nursery.cancel_scope.shield = True
        await trio.sleep_forever()
