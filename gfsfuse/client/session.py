"""A client's session with whichever master leads.

- Requests reach the master in the order in which they were made, and are sent again, with the same ids, on
  each new connection until they are answered. The master runs each once.
- Caches may be trusted only while `trusted()`. That ends with the connection, and at the latest some seconds
  before the master could end the session.
- A reconnecting client first drops its caches, then sends all that it deferred, and only then resumes.
- A client that accepts stale answers reads from a standby once no master has answered as the leader. It
  trusts no cache meanwhile, and keeps asking for a leader.
"""

import contextlib
import errno
import logging
import math
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import Any, Protocol

import trio
from google.protobuf.message import Message

from gfs_proto import limits, methods
from gfs_proto.access import Caller
from gfs_proto.errors import Fault, PeerError, SetupError, refusal
from gfs_proto.master_pb2 import (
    Forget,
    Goodbye,
    Hello,
    Invalidate,
    Invalidated,
    KeepAlive,
    Result,
    Resume,
    Welcome,
)
from gfs_proto.rotation import Rotation
from gfs_proto.rpc import Call, Handlers, Method, Peer, Pending
from gfs_proto.world import World
from gfsfuse.client.patience import Patience, Trouble
from gfsfuse.client.request import Request

log = logging.getLogger(__name__)

_RETRY_SECONDS = 0.1
_STANDBY_RETRY_SECONDS = 1.0  # while a standby serves, a leader is less urgent
_STALL_SECONDS = 0.5
_READS = (
    methods.LOOKUP,
    methods.GET_ATTR,
    methods.LIST,
    methods.LOCATE,
    methods.LOCATE_WHOLE,
    methods.MEASURE,
    methods.TEST_LOCK,
)
_BOUND = methods.SET_LOCK, methods.GET_LEASE, methods.RECOVER  # these mean nothing in another session


@dataclass(frozen=True)
class Target:
    masters: Sequence[str]
    subdir: bytes = b"/"
    label: str = ""
    timeout: float = 30.0  # for a master, once connected
    connect_seconds: float = 30.0  # for the first
    stale: bool = False


class Listener(Protocol):
    def absorb(self, request: Request[Result], result: Result) -> None: ...

    def refused(self, request: Request[Any]) -> None: ...

    def invalidate(self, call: Call[Invalidate, Invalidated]) -> None: ...

    def distrust(self) -> float:
        """Drop every cache and right. Returns the time by which the kernel will have too."""

    def resuming(self) -> Resume:
        """Start any request that has been put off, and name what is open."""

    def expired(self) -> None: ...


class Session:
    def __init__(self, world: World, target: Target) -> None:
        self.world = world
        self.target = target
        self.id = world.new_id()
        self.welcome = Welcome()
        self.trouble = Trouble(min(limits.DATA_WAIT_SECONDS, target.timeout))
        self.next_request = 1
        self.outstanding: dict[int, Request[Any]] = {}
        self.peer: Peer | None = None
        self.handlers = Handlers()  # for the master's calls
        self._listener: Listener
        self._now = trio.lowlevel.current_clock().current_time
        self._masters = Rotation(world.network, target.masters)
        self._fresh = True
        self._leaving = False
        self.trusted_until = -math.inf
        self._lost_at = self._now()
        self._lapse_at = -math.inf
        self._last_failure: Exception | None = None
        self._unsent: list[Request[Any]] = []
        self._corked = trio.lowlevel.ParkingLot()

    def trusted(self) -> bool:
        return self._now() < self.trusted_until

    def stalled(self) -> bool:
        return (self.peer is None and self._now() - self._lost_at > _STALL_SECONDS) or self.trouble.stalled()

    def start[Q: Message, R: Message](
        self,
        method: Method[Q, R],
        message: Any,
        caller: Caller,
        then: Callable[[Request[R], R], None] | None = None,
        later: bool = False,
    ) -> Request[R]:
        """With `later`, the request waits briefly to travel with others."""
        request = self.outstanding[self.next_request] = Request(self.next_request, method, message, then)
        header = message.header
        header.request, header.uid, header.gid, header.checked = (
            request.id,
            caller.uid,
            caller.gid,
            caller.checked,
        )
        if caller.groups:
            header.groups[:] = caller.groups
        self.next_request += 1
        self._unsent.append(request)
        if not later or len(self._unsent) >= limits.DEFER_BATCH:
            self.flush()
        elif self._corked:
            self._corked.unpark()
        return request

    def flush(self) -> None:
        if self._unsent and (peer := self.peer):
            unsent, self._unsent = self._unsent, []
            for request in unsent:
                self._send(peer, request)

    async def wait[R: Message](self, request: Request[R]) -> R:
        """Raises `PeerError` only for `BUSY`, which means that nothing was done."""
        self.flush()
        try:
            return await request.wait()
        except TimeoutError:
            reason = f"no master has answered for {self.target.timeout:g} s: {self._last_failure}"
            raise refusal(errno.EIO, reason) from None
        finally:
            if not (request.done or request.kept or self.peer):  # the caches are dropped, so it can just go
                self.outstanding.pop(request.id, None)

    async def call[Q: Message, R: Message](
        self,
        method: Method[Q, R],
        message: Q,
        caller: Caller,
        then: Callable[[Request[R], R], None] | None = None,
    ) -> R:
        patience = None
        while True:
            try:
                return await self.wait(self.start(method, message, caller, then))
            except PeerError as error:
                patience = patience or Patience(self.trouble)
                await patience.pause(error)

    async def sync_deferred(self) -> None:
        """The master logs deferred changes in order, so all are durable once the last is."""
        for request in reversed(self.outstanding.values()):
            if request.message.header.deferred_ns:
                await self.wait(request)
                return

    def forget(self, message: Forget) -> None:
        self.flush()
        if self.peer:
            self.peer.start(methods.FORGET, message)

    def _send(self, peer: Peer, request: Request[Any]) -> None:
        if request.id in self.outstanding:
            request.message.header.floor = next(iter(self.outstanding))
            request.sent = True
            peer.start(request.method, request.message).then(lambda p: self._answered(peer, request, p))

    def _answered(self, peer: Peer, request: Request[Any], pending: Pending[Any]) -> None:
        if peer is not self.peer or request.id not in self.outstanding:
            return
        try:
            reply = pending.result()
        except PeerError as error:
            if error.fault == Fault.UNREACHABLE and not peer.close_reason:  # merely slow
                self._send(peer, request)
            elif error.fault in (Fault.UNREACHABLE, Fault.NOT_LEADER, Fault.EXPIRED):
                peer.close(str(error))
            elif error.fault == Fault.BUSY and request.kept:  # the next connection sends it again
                if self.welcome.standby:
                    request.wake(math.inf)
                else:
                    peer.close(str(error))
            else:
                self._fail(request, error if error.fault == Fault.BUSY else refusal(errno.EIO, str(error)))
        except OSError as error:
            self._fail(request, error)
            self._listener.refused(request)
        else:
            try:
                if isinstance(reply, Result):
                    self._listener.absorb(request, reply)
                if request.then:
                    request.then(request, reply)
            finally:
                del self.outstanding[request.id]
                request.finish(reply)

    def _fail(self, request: Request[Any], error: OSError | PeerError) -> None:
        del self.outstanding[request.id]
        request.finish(None, error)
        if request.message.header.deferred_ns and self.peer:
            log.error("the master refused a deferred %s: %s", request.method.name, error)
            self.peer.close("the caches hold a change that did not happen")

    async def run(self, listener: Listener, task_status: trio.TaskStatus[None]) -> None:
        """Started once a master has welcomed the session. Raises `SetupError` if none does."""
        self._listener = listener
        self.handlers.add(methods.INVALIDATE, listener.invalidate)
        peer = await self._first_connection()
        async with trio.open_nursery() as nursery:
            nursery.start_soon(self._uncork)
            resumed = self._resume(peer)
            task_status.started()
            while True:
                if not self.welcome.standby:
                    await self._keep_alive(peer, resumed)
                    if self._leaving:
                        await trio.sleep_forever()
                    log.warning("lost the master at %s: %s", peer.address, peer.close_reason)
                peer = await self._reconnect()
                resumed = self._resume(peer)

    async def _uncork(self) -> None:
        while True:
            await self._corked.park()
            while self._unsent and self.peer:
                await trio.sleep(limits.DEFER_SECONDS)
                self.flush()

    async def _first_connection(self) -> Peer:
        with trio.move_on_after(self.target.connect_seconds):
            for tries, address in enumerate(self._masters):
                try:
                    return await self._hello(address, tries)
                except OSError as error:
                    raise SetupError(f"the master at {address} refuses: {error.strerror}") from None
                except PeerError as error:
                    self._last_failure = error
                await trio.sleep(_RETRY_SECONDS)
        masters, cause = ",".join(self.target.masters), self._last_failure or "no answer"
        raise SetupError(f"no master at {masters} ({cause}); check the address, or start `gfs master`")

    async def _reconnect(self) -> Peer:
        await trio.sleep_until(self._lapse_at)
        addresses, refusals = enumerate(self._masters), set[str]()
        while True:
            tries, address = next(addresses)
            try:
                peer = await self._hello(address, tries)
            except (OSError, PeerError, SetupError) as error:
                self._last_failure = error
                if isinstance(error, PeerError) and error.fault == Fault.EXPIRED:
                    self._expire()
                elif not isinstance(error, PeerError):
                    self._refused(address, error, refusals)
            else:
                log.info("back with the %s at %s", "standby" if self.welcome.standby else "master", address)
                if self.peer:
                    self.peer.close("a leader has answered")
                    await trio.sleep_until(self._lapse_at)
                return peer
            for request in list(self.outstanding.values()):
                if self._now() - self._lost_at >= self.target.timeout:
                    request.wake(self._now() - self.target.timeout)
            pause_seconds = _STANDBY_RETRY_SECONDS if self.peer else _RETRY_SECONDS
            await trio.sleep(pause_seconds / len(self.target.masters))

    def _refused(self, address: str, error: OSError | SetupError, logged: set[str]) -> None:
        if address not in logged:
            logged.add(address)
            log.error("the master at %s refuses this client: %s", address, error)
        if self.world.network.identity.expires * 1e9 < self.world.now_ns():
            error = refusal(errno.EACCES, str(error))
        if isinstance(error, PermissionError):  # revoked or expired, so waiting would not help
            self._listener.expired()
            for request in list(self.outstanding.values()):
                self._fail(request, error)

    async def _hello(self, address: str, tries: int) -> Peer:
        target = self.target
        peer = await self._masters.connect(address, self.handlers)
        hello = Hello(
            session=self.id,
            fresh=self._fresh,
            cluster=self.welcome.cluster,
            label=target.label,
            subdir=target.subdir,
            stale=target.stale and tries >= len(target.masters) and self.peer is None,
        )
        try:
            self.welcome = await peer.call(methods.HELLO, hello, seconds=limits.SESSION_SECONDS)
        except BaseException:
            peer.close()
            raise
        self._fresh &= self.welcome.standby
        return peer

    def _resume(self, peer: Peer) -> Pending[Any]:
        resume = self._listener.resuming()
        self.peer, self._unsent = peer, list(self.outstanding.values())
        peer.on_close(self._lost)
        self.flush()
        return self._beat(peer, peer.start(methods.RESUME, resume))

    def _beat(self, peer: Peer, pending: Pending[Any]) -> Pending[Any]:
        until = self._now() + limits.TRUST_SECONDS

        def answered(_: object) -> None:
            try:
                pending.result()
            except (OSError, PeerError) as error:
                peer.close(str(error))
            else:
                if peer is self.peer and not self.welcome.standby:
                    self.trusted_until = until

        pending.then(answered)
        return pending

    async def _keep_alive(self, peer: Peer, pending: Pending[Any]) -> None:
        while not peer.close_reason:
            with trio.move_on_after(limits.KEEPALIVE_SECONDS):
                await peer.closed.wait()
            if pending.done:
                pending = self._beat(peer, peer.start(methods.KEEP_ALIVE, KeepAlive()))

    def _lost(self) -> None:
        self.peer, self.trusted_until, self._lost_at = None, -math.inf, self._now()
        self._lapse_at = self._listener.distrust()

    def _expire(self) -> None:
        log.error("the master has ended this session: its locks and unsent data are gone")
        self.id, self._fresh = self.world.new_id(), True
        self._listener.expired()
        for request in list(self.outstanding.values()):
            if request.method not in _READS and (request.sent or request.kept or request.method in _BOUND):
                self._fail(request, refusal(errno.EIO, "the master has ended this session"))

    async def close(self) -> None:
        """Say goodbye, so that nobody waits for this session to expire."""
        self.flush()
        if peer := self.peer:
            self.trusted_until, self._leaving = -math.inf, True
            with contextlib.suppress(OSError, PeerError):
                await peer.call(methods.GOODBYE, Goodbye(), seconds=limits.SESSION_SECONDS)
