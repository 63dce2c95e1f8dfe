"""Waiting without a task. An operation is a plain function: it runs whole, or names what it waits for."""

from collections.abc import Callable, Iterable

import trio

from gfs_proto.errors import PeerError


class Gate:
    """Opens once. Its callbacks run at that moment, before anything else can change the state."""

    __slots__ = ("_callbacks", "error", "is_open")

    def __init__(self) -> None:
        self.is_open = False
        self.error: OSError | PeerError | None = None
        self._callbacks: list[Callable[[], object]] = []

    @classmethod
    def after(cls, gates: Iterable[Gate]) -> Gate:
        """Opens once all of `gates` have, whatever their errors."""
        joined, left = cls(), [gate for gate in gates if not gate.is_open]

        def step() -> None:
            while left and left[-1].is_open:
                left.pop()
            if left:
                left[-1].then(step)
            else:
                joined.open()

        step()
        return joined

    def open(self, error: OSError | PeerError | None = None) -> None:
        if not self.is_open:
            self.is_open, self.error = True, error
            callbacks, self._callbacks = self._callbacks, []
            for callback in callbacks:
                callback()

    def then(self, callback: Callable[[], object]) -> None:
        if self.is_open:
            callback()
        else:
            self._callbacks.append(callback)

    async def wait(self) -> None:
        event = trio.Event()
        self.then(event.set)
        await event.wait()
        if self.error:
            raise self.error


class Wait(Exception):  # noqa: N818
    """Undo this operation and run it again once the gate opens, or fail it with the gate's error."""

    def __init__(self, gate: Gate) -> None:
        self.gate = gate


class Again(Exception):  # noqa: N818
    """Commit this slice of a long operation, and run it again for the next."""
