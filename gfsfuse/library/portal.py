"""A thread that runs one connection, and the way into it from other threads.

- A call that is interrupted, as by Ctrl-C, is cancelled there too.
- Closing cancels the calls in flight, flushes what was written, and says goodbye to the master.
"""

import errno
import os
import queue
import threading
from collections.abc import Awaitable, Callable
from contextlib import AbstractAsyncContextManager
from typing import Any

import trio

from gfs_proto.errors import refusal
from gfs_proto.scopes import open_background
from gfsfuse.library.client import AsyncClient, ForkError

_Answers = queue.SimpleQueue[tuple[Any, BaseException | None]]


class Portal:
    client: AsyncClient
    _nursery: trio.Nursery
    _token: trio.lowlevel.TrioToken

    def __init__(self, connection: AbstractAsyncContextManager[AsyncClient]) -> None:
        self._pid = os.getpid()
        self._closing = trio.Event()
        self._open = False  # changes on the connection's thread only
        self._abandoned = False
        started: _Answers = queue.SimpleQueue()
        # A daemon, since exit handlers, which close it, run only after all other threads have ended.
        self._thread = threading.Thread(
            target=trio.run, args=(self._serve, connection, started), name="gfsfuse", daemon=True
        )
        self._thread.start()
        try:
            _unwrap(started.get())
        except BaseException:
            self._abandoned = True
            raise

    async def _serve(self, connection: AbstractAsyncContextManager[AsyncClient], started: _Answers) -> None:
        self._token, connected = trio.lowlevel.current_trio_token(), False
        try:
            async with connection as self.client, open_background() as self._nursery:
                self._open = connected = True
                started.put((None, None))
                try:
                    if not self._abandoned:
                        await self._closing.wait()
                finally:
                    self._open = False
        except Exception as error:
            if connected:
                raise
            started.put((None, error))

    @property
    def forked(self) -> bool:
        return os.getpid() != self._pid

    @property
    def inside(self) -> bool:
        """Whether this is the connection's own thread, where the garbage collector may run anything."""
        return threading.current_thread() is self._thread

    def run[T](self, function: Callable[..., Awaitable[T]], *arguments: Any) -> T:
        if self.forked:
            raise ForkError
        if self.inside:
            raise RuntimeError("a blocking call on the connection's own thread would wait for ever")
        answers: _Answers = queue.SimpleQueue()
        scope = trio.CancelScope()

        async def call() -> None:
            answer: tuple[Any, BaseException | None] = None, None
            try:
                with scope:
                    answer = await function(*arguments), None
            except trio.Cancelled:
                answer = None, _closed()
                raise
            except BaseException as error:
                answer = None, error
            finally:
                answers.put(answer)

        def begin() -> None:
            if self._open:
                self._nursery.start_soon(call)
            else:
                answers.put((None, _closed()))

        try:
            if not self._soon(begin):
                raise _closed()
            answer = answers.get()
        except BaseException:
            self._soon(scope.cancel)
            raise
        result: T = _unwrap(answer)
        return result

    def _soon(self, function: Callable[[], object]) -> bool:
        try:
            self._token.run_sync_soon(function)
        except trio.RunFinishedError:
            return False
        return True

    def close(self) -> None:
        if not self.forked:  # the session is the parent's
            self._soon(self._closing.set)
            self._thread.join()


def _closed() -> OSError:
    return refusal(errno.ENOTCONN, "the connection is closed")


def _unwrap(answer: tuple[Any, BaseException | None]) -> Any:
    if answer[1]:
        raise answer[1]
    return answer[0]
