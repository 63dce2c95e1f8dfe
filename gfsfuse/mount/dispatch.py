"""Feeds the kernel's requests to pyfuse3's handlers, in place of pyfuse3's own scheduling.

- A worker runs requests back to back, with no trip through trio's scheduler, until its turn is over, none
  is waiting, or a handler blocks.
- One worker, the reader, answers for the device. If its handler blocks it names another at once, so blocked
  requests never starve the mount. The kernel bounds their number: one per caller, plus its background queue.
- Only a blocked request can be interrupted. That cancels its worker, which answers and then ends.
"""

import errno
import logging
import os
import struct
import types
from collections.abc import Awaitable, Callable, Coroutine, Generator
from dataclasses import dataclass, field
from time import monotonic
from typing import Any

import trio

from gfs_proto import limits
from gfsfuse.mount.native import lib, pyfuse3
from gfsfuse.mount.signals import wants_to_end

log = logging.getLogger(__name__)

_receive: Callable[[int, int], int] = lib.gfs_receive
_INTERRUPT: int = lib.FUSE_INTERRUPT
_STATX = 52  # some builds of libfuse 3.18 never answer it; after one ENOSYS the kernel uses getattr
_NEVER_INTERRUPTED = (lib.FUSE_RELEASE, lib.FUSE_RELEASEDIR)
_NOTHING_YET = (-errno.EAGAIN, -errno.EINTR, -errno.ENOENT)
_DISCONNECTED = (-errno.ENODEV, -errno.ECONNABORTED)
_REPLY_HEADER = struct.Struct("=IiQ")
_START_NO_TASKS = -(2**31)  # as pyfuse3's `max_tasks`


@dataclass(eq=False, slots=True)
class _Worker:
    scope: trio.CancelScope = field(default_factory=trio.CancelScope)
    wake: trio.lowlevel.ParkingLot = field(default_factory=trio.lowlevel.ParkingLot)
    serving: bool = False
    awaits_lock: bool = False
    # These describe the request only once it has blocked; until then `lib.gfs_header` does.
    unique: int | None = None
    opcode: int = 0
    pid: int = 0


class Dispatcher:
    def __init__(self, device: int, stalled: Callable[[], bool], nursery: trio.Nursery) -> None:
        self.disconnected = trio.Event()
        self.lock_waiters = 0
        self._device = device
        self._stalled = stalled
        self._nursery = nursery
        self._idle: list[_Worker] = []
        self._blocked: dict[int, _Worker] = {}
        self._reader: _Worker | None = None
        self._added: Callable[[], Awaitable[None]] | None = None
        self._turn_ends = 0.0
        self._stopping = False
        os.set_blocking(device, False)
        pyfuse3.trio_token = trio.lowlevel.current_trio_token()
        vars(pyfuse3)["_wait_fuse_readable"] = self._next_request
        self._running = self._name_reader()

    def answer_with(self, answer: Callable[[], Awaitable[None]], awaits_lock: bool) -> None:
        """Has the current worker run `answer` once libfuse's call for the current request returns."""
        self._added = answer
        self._running.awaits_lock = awaits_lock

    def interrupted(self) -> bool:
        """Whether the running handler was cancelled for its caller's signal."""
        return self._running.scope.cancel_called

    async def drain(self) -> None:
        """Takes no more requests, and waits for those in flight, except waits for locks."""
        self._stopping = True
        while len(self._blocked) > self.lock_waiters:  # noqa: ASYNC110 - an event would tax every request
            await trio.sleep(0.01)

    def _name_reader(self) -> _Worker:
        if self._idle:
            self._reader = self._idle.pop()
            self._reader.wake.unpark()
        else:
            self._reader = _Worker()
            self._nursery.start_soon(self._work, self._reader, name="FUSE worker")
        return self._reader

    async def _work(self, worker: _Worker) -> None:
        with worker.scope:
            while True:
                try:
                    await self._drive(worker, vars(pyfuse3)["_session_loop"](None, 1, _START_NO_TASKS))
                    return
                except Exception:
                    if not worker.serving:
                        raise
                    log.exception("A request could not be answered; its caller gets EIO")
                    self._refuse(worker.unique or lib.gfs_header.unique, errno.EIO)

    def _refuse(self, unique: int, code: int) -> None:
        try:
            os.write(self._device, _REPLY_HEADER.pack(_REPLY_HEADER.size, -code, unique))
        except OSError as error:
            log.debug("Nobody waits for that answer: %s", error)

    @types.coroutine
    def _drive(self, worker: _Worker, loop: Coroutine[Any, Any, None]) -> Generator[Any, Any]:
        """Awaits `loop`, and sees each time that it blocks. A request that never does costs nothing here."""
        outcome = None
        while True:
            self._running = worker
            self._turn_ends = monotonic() + limits.FUSE_TURN_SECONDS
            try:
                trap = loop.send(outcome)
            except StopIteration:
                return
            if worker.serving and worker.unique is None:
                self._note_blocked(worker)
            outcome = yield trap

    def _note_blocked(self, worker: _Worker) -> None:
        header = lib.gfs_header
        worker.unique, worker.opcode, worker.pid = header.unique, header.opcode, header.pid
        self._blocked[header.unique] = worker
        self.lock_waiters += worker.awaits_lock
        if self._reader is worker:
            self._name_reader()

    async def _next_request(self) -> bool:
        """pyfuse3 calls this between requests. True: a request has been read. False: the worker ends."""
        worker = self._running
        if self._added is not None:
            answer, self._added = self._added, None
            await answer()
        worker.serving = False
        if worker.unique is not None:
            del self._blocked[worker.unique]
            self.lock_waiters -= worker.awaits_lock
            worker.unique = None
            if worker.scope.cancel_called:
                return False
        worker.awaits_lock = False
        while not self._stopping:
            if monotonic() < self._turn_ends:
                # Lingering would hold up the handlers that are blocked on the network.
                alone = len(self._blocked) == self.lock_waiters
                opcode = _receive(self._device, limits.FUSE_LINGER_NANOSECONDS if alone else 0)
                if opcode == _INTERRUPT:
                    self._interrupt(lib.gfs_interrupted())
                    continue
                if opcode == _STATX:
                    self._refuse(lib.gfs_header.unique, errno.ENOSYS)
                    continue
                if opcode > 0:
                    worker.serving = True
                    return True
                if opcode in _DISCONNECTED:
                    self.disconnected.set()
                    break
                if opcode not in _NOTHING_YET:
                    raise OSError(-opcode, f"cannot read /dev/fuse: {os.strerror(-opcode)}")
            if self._reader is worker:
                await trio.lowlevel.wait_readable(self._device)
            elif len(self._idle) < limits.FUSE_IDLE_WORKERS_MAX:
                self._idle.append(worker)
                await worker.wake.park()
            else:
                break
        return False

    def _interrupt(self, unique: int) -> None:
        worker = self._blocked.get(unique)
        if worker is None or worker.opcode in _NEVER_INTERRUPTED:
            return
        if worker.awaits_lock:
            worker.scope.cancel()
        else:
            self._nursery.start_soon(self._cancel_once_stalled, worker, unique)

    async def _cancel_once_stalled(self, worker: _Worker, unique: int) -> None:
        """Programs expect no EINTR from a disk. The kernel reports only the first signal, so keep looking."""
        while worker.unique == unique:
            if self._stalled() and wants_to_end(worker.pid):
                worker.scope.cancel()
                return
            await trio.sleep(limits.FUSE_SIGNAL_POLL_SECONDS)
