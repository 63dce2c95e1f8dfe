"""One request to the master, which outlives connections until it is answered."""

from collections.abc import Callable
from typing import Any

import trio
from google.protobuf.message import Message

from gfs_proto.errors import PeerError
from gfs_proto.rpc import Method


class Request[R: Message]:
    __slots__ = ("_waiters", "done", "error", "id", "kept", "message", "method", "reply", "sent", "then")

    def __init__(
        self,
        number: int,
        method: Method[Any, R],
        message: Any,
        then: Callable[[Request[R], R], None] | None,
    ) -> None:
        self.id = number
        self.method = method
        self.message = message
        self.then = then
        """Runs with a good reply, in the order of the master's messages, before any waiter does."""
        self.kept = False
        """It must reach the master even if nobody waits for it."""
        self.sent = False
        self.done = False
        self.reply: R | None = None
        self.error: OSError | PeerError | None = None
        self._waiters: dict[trio.lowlevel.Task, float] = {}

    async def wait(self) -> R:
        if not self.done:
            task = trio.lowlevel.current_task()
            self._waiters[task] = trio.current_time()

            def abort(_: object) -> trio.lowlevel.Abort:
                del self._waiters[task]
                return trio.lowlevel.Abort.SUCCEEDED

            await trio.lowlevel.wait_task_rescheduled(abort)
        if self.reply is None:
            raise self.error or TimeoutError
        return self.reply

    def finish(self, reply: R | None, error: OSError | PeerError | None = None) -> None:
        self.done, self.reply, self.error = True, reply, error
        self.wake(float("inf"))

    def wake(self, waiting_since: float) -> None:
        """End the waits that began before then. Unless the request is done, they raise `TimeoutError`."""
        for task in [task for task, since in self._waiters.items() if since <= waiting_since]:
            del self._waiters[task]
            trio.lowlevel.reschedule(task)
