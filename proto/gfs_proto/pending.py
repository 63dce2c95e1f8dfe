"""The caller's side of one call."""

import logging
from collections.abc import Callable
from typing import Any, Final, Protocol

import trio
from google.protobuf.message import DecodeError, Message

from gfs_proto import limits
from gfs_proto.errors import Fault, PeerError, from_wire
from gfs_proto.rpc_method import Method

log = logging.getLogger(__name__)

_NO_PAYLOAD: Final = memoryview(b"")


class Owner(Protocol):
    now: Callable[[], float]
    ended: bool


def run_callback(callback: Callable[..., object], *arguments: object) -> None:
    """A bug in one callback must not cost the others their turn."""
    try:
        callback(*arguments)
    except Exception:
        log.exception("callback %r failed", callback)


def log_if_slow(method: Method[Any, Any], call_id: int, direction: str, address: str, seconds: float) -> None:
    if seconds > limits.SLOW_CALL_SECONDS and not method.slow:
        log.info("slow call: %s %x %s %s took %.1f s", method.name, call_id, direction, address, seconds)


class Pending[R: Message]:
    """A call that has been started. `payload` is the reply's."""

    __slots__ = (
        "_address",
        "_callbacks",
        "_error",
        "_method",
        "_owner",
        "_reply",
        "_started",
        "_waiters",
        "deadline",
        "done",
        "id",
        "payload",
    )

    def __init__(
        self, owner: Owner, method: Method[Any, R], call_id: int, address: str, seconds: float
    ) -> None:
        self.id = call_id
        self.done = False
        self.payload = _NO_PAYLOAD
        self._owner = owner
        self._method = method
        self._address = address
        self._started = owner.now()
        self.deadline = self._started + seconds
        self._reply: R | None = None
        self._error: tuple[int, str] | None = None
        self._callbacks: list[Callable[[Pending[R]], object]] = []
        self._waiters: list[trio.lowlevel.Task] = []

    def result(self) -> R:
        if self._reply is not None:
            return self._reply
        if self._error is None:
            raise RuntimeError(f"{self._method.name} has not ended yet")
        raise from_wire(*self._error)

    def then(self, callback: Callable[[Pending[R]], object]) -> None:
        """Runs `callback(self)` when the call ends, or at once if it has."""
        if not self.done:
            self._callbacks.append(callback)
        elif not self._owner.ended:
            run_callback(callback, self)

    async def wait(self, seconds: float | None = None) -> R:
        """Waits until the call's own deadline, or else for `seconds`.

        A longer wait extends the call. A shorter one, like a cancelled one, leaves it running.
        """
        if self._reply is not None:
            await trio.lowlevel.checkpoint_if_cancelled()
        elif self.done:
            await trio.lowlevel.checkpoint()  # or a loop that retries would starve every other task
        elif seconds is None:
            await self._park()
        elif (deadline := self._owner.now() + seconds) >= self.deadline:
            self.deadline = deadline
            await self._park()
        else:
            with trio.move_on_at(deadline):
                await self._park()
            if not self.done:
                raise PeerError(Fault.UNREACHABLE, self._lateness())
        return self.result()

    async def _park(self) -> None:
        task = trio.lowlevel.current_task()
        self._waiters.append(task)

        def abort(_: object) -> trio.lowlevel.Abort:
            self._waiters.remove(task)
            return trio.lowlevel.Abort.SUCCEEDED

        await trio.lowlevel.wait_task_rescheduled(abort)

    def succeed(self, body: memoryview, payload: memoryview) -> None:
        try:
            self._reply = self._method.reply.FromString(body)  # type: ignore[arg-type]  # any buffer will do
        except DecodeError:
            self.fail(Fault.INTERNAL, f"{self._address} sent a malformed reply to {self._method.name}")
        else:
            if payload:  # even an empty view would keep the frame alive
                self.payload = payload
            self._finish()

    def fail(self, code: int, detail: str) -> None:
        self._error = (code, detail)
        self._method.called.errors += 1
        self._finish()

    def time_out(self) -> None:
        self.fail(Fault.UNREACHABLE, self._lateness())

    def _lateness(self) -> str:
        seconds = self._owner.now() - self._started
        return f"{self._address} did not answer {self._method.name} in {seconds:.1f} s"

    def _finish(self) -> None:
        self.done = True
        seconds = self._owner.now() - self._started
        tally = self._method.called
        tally.count += 1
        tally.seconds += seconds
        log_if_slow(self._method, self.id, "to", self._address, seconds)
        for task in self._waiters:
            trio.lowlevel.reschedule(task)
        self._waiters.clear()
        for callback in self._callbacks:
            self.then(callback)
        self._callbacks.clear()
