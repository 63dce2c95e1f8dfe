"""Calls in both directions over one ordered link, whatever carries it.

- Calls and replies reach the other end in the order in which they were made. A connection that ends has
  delivered a prefix of them.
- Handlers and callbacks run on the trio thread, in arrival order, and never after their network has ended.
- Every call ends exactly once: with its reply, at its deadline, or when its peer closes. `UNREACHABLE` leaves
  it unknown whether the call ran, or will still run.
- A payload is sent by reference: leave its buffers unchanged. A received one is a view that keeps its whole
  frame alive: copy a small one that is to be kept for long.
- Only trio's clock is read, and nothing here is random, so a seeded simulation replays exactly.
"""

import errno
import logging
import math
from collections.abc import AsyncIterator, Awaitable, Callable, Sequence
from contextlib import asynccontextmanager
from typing import Any, Final, Protocol

import trio
from google.protobuf.message import DecodeError, Message

from gfs_proto import limits
from gfs_proto.errors import Fault, PeerError, refusal, to_wire
from gfs_proto.frames import Buffer, MalformedFrameError, Outbox, unpack
from gfs_proto.identity import Identity, Role, role_names
from gfs_proto.pending import Pending, log_if_slow, run_callback
from gfs_proto.rpc_method import CALLED, SERVED, Method
from gfs_proto.scopes import open_background

__all__ = ["CALLED", "SERVED", "Buffer", "Call", "Handlers", "Method", "Network", "Peer", "Pending"]

log = logging.getLogger(__name__)

_REPLY: Final = 0  # in an envelope's `method`
_DETAIL_CHARACTERS_MAX: Final = 2 * limits.PATH_BYTES_MAX  # an error's text may quote a path


class Network(Protocol):
    @property
    def identity(self) -> Identity:
        """Our own."""

    async def connect(
        self, address: str, handlers: Handlers, expect: Role, seconds: float = limits.CONNECT_SECONDS
    ) -> Peer:
        """Raises `UNREACHABLE`, or `SetupError` if the cluster, role or protocol version is wrong."""

    async def listen(self, address: str, handlers: Handlers, accepted: Callable[[Peer], None]) -> str:
        """Serves until the network ends, and returns the address bound."""

    def set_serving(self, serving: bool) -> None:
        """Sets the answer to health checks."""


def proven_identity(server_id: int, expect: Role) -> Identity:
    """What a caller knows of a server. The handshake proves only `expect`; the id is the server's word."""
    return Identity(server_id, expect)


class Handlers:
    """The methods that one end serves."""

    def __init__(self) -> None:
        self._table: dict[int, tuple[Method[Any, Any], int, Callable[[Call[Any, Any]], None]]] = {}

    def add[Q: Message, R: Message](
        self, method: Method[Q, R], handler: Callable[[Call[Q, R]], None]
    ) -> None:
        if method.number in self._table:
            raise ValueError(f"{method} has the number of {self._table[method.number][0]}")
        self._table[method.number] = (method, method.roles.value, handler)

    def add_async[Q: Message, R: Message](
        self, method: Method[Q, R], handler: Callable[[Call[Q, R]], Awaitable[R | None]]
    ) -> None:
        self.add(method, lambda call: call.spawn(handler, call))


class Call[Q: Message, R: Message]:
    """An incoming call. Its first answer counts, and may be given at any time."""

    __slots__ = ("_answered", "_bytes", "_started", "id", "method", "payload", "peer", "request")

    def __init__(
        self, peer: Peer, method: Method[Q, R], call_id: int, request: Q, payload: memoryview, size: int
    ) -> None:
        self.peer = peer
        self.method = method
        self.id = call_id
        self.request = request
        self.payload = payload
        self._bytes = size
        self._started = peer._hub.now()
        self._answered = False

    def reply(self, reply: R, payload: Sequence[Buffer] = ()) -> None:
        if self._answered:
            return
        if self.peer._send(self.id, _REPLY, 0, reply.SerializeToString(), payload):
            self._settle()
        else:
            self.fail(refusal(errno.EMSGSIZE, f"the reply to {self.method.name} is too large"))

    def fail(self, error: OSError | PeerError) -> None:
        if not self._answered:
            self.peer._refuse(self.id, *to_wire(error))
            self.method.served.errors += 1
            self._settle()

    def spawn[*Arguments](
        self, function: Callable[[*Arguments], Awaitable[R | None]], *arguments: *Arguments
    ) -> None:
        """Replies with what `function` returns, unless that is None. It outlives the peer."""

        async def run() -> None:
            try:
                reply = await function(*arguments)
                if reply is not None:
                    self.reply(reply)
            except Exception as error:
                self._raised(error)

        if not self.peer._hub.ended:
            self.peer._hub.nursery.start_soon(run, name=self.method.name)

    def _raised(self, error: BaseException) -> None:
        while isinstance(error, ExceptionGroup) and error.split((OSError, PeerError))[1] is None:
            error = error.exceptions[0]  # from a nursery in which every failure was an expected one
        if not isinstance(error, OSError | PeerError):
            log.error("%s %x from %s failed", self.method.name, self.id, self.peer.address, exc_info=error)
            error = PeerError(Fault.INTERNAL, f"internal error; see request {self.id:x} in the server's log")
        self.fail(error)

    def _settle(self) -> None:
        self._answered = True
        peer = self.peer
        peer._unanswered -= 1
        peer._unanswered_bytes -= self._bytes
        seconds = peer._hub.now() - self._started
        tally = self.method.served
        tally.count += 1
        tally.seconds += seconds
        log_if_slow(self.method, self.id, "from", peer.address, seconds)


class Peer:
    """One end of a connection.

    The link calls `receive` with each frame, and `take_frame` until it gives None whenever `wake` has been
    called. Once the peer has closed, that yields one last frame, and the link should then end.
    """

    def __init__(
        self,
        hub: Hub,
        handlers: Handlers,
        identity: Identity,
        address: str,
        first_id: int,
        wake: Callable[[], None],
    ) -> None:
        self.identity = identity
        self.address = address
        self.closed = trio.Event()
        self.close_reason = ""
        self.context: object = None
        self._hub = hub
        self._handlers = handlers._table
        self._roles = identity.role.value
        self._next_id = first_id  # a random start makes a request id unique in every log
        self._wake = wake
        self._outbox = Outbox()
        self._last_frame: bytes | None = None
        self._pending: dict[int, Pending[Any]] = {}
        self._unanswered = 0
        self._unanswered_bytes = 0
        self._on_close: list[Callable[[], object]] = []
        hub.peers[self] = None

    def __repr__(self) -> str:
        return f"<Peer {self.address}>"

    def start[Q: Message, R: Message](
        self,
        method: Method[Q, R],
        request: Q,
        payload: Sequence[Buffer] = (),
        seconds: float = limits.CALL_SECONDS,
    ) -> Pending[R]:
        call_id = self._next_id
        self._next_id += 1
        pending = Pending(self._hub, method, call_id, self.address, seconds)
        if not self._send(call_id, method.number + 1, 0, request.SerializeToString(), payload):
            pending.fail(errno.EMSGSIZE, f"{method.name} is over {limits.MESSAGE_BYTES_MAX} bytes")
        elif self.close_reason:
            self._abandon(pending)
        else:
            self._pending[call_id] = pending
            self._hub.sweep_by(pending.deadline)
        return pending

    async def call[Q: Message, R: Message](
        self,
        method: Method[Q, R],
        request: Q,
        payload: Sequence[Buffer] = (),
        seconds: float = limits.CALL_SECONDS,
    ) -> R:
        return await self.start(method, request, payload, seconds).wait()

    def on_close(self, callback: Callable[[], object]) -> None:
        """Runs `callback()` when the peer closes, or at once if it has."""
        if not self.close_reason:
            self._on_close.append(callback)
        elif not self._hub.ended:
            run_callback(callback)

    def close(self, reason: str = "") -> None:
        """Fails every pending call. The other end is told `reason`, if the link still works."""
        if self.close_reason:
            return
        self.close_reason = _printable(reason) or "closed"
        if self._outbox.queued_bytes > limits.FRAME_BATCH_BYTES:
            self._outbox.clear()
        self._last_frame = self._outbox.take(self.close_reason)
        self._outbox.clear()
        del self._hub.peers[self]
        self.closed.set()
        self._wake()
        abandoned, self._pending = self._pending, {}
        for pending in abandoned.values():
            self._abandon(pending)
        callbacks, self._on_close = self._on_close, []
        for callback in callbacks:
            self.on_close(callback)

    def admit(self, accepted: Callable[[Peer], None]) -> None:
        """Shows a new peer to its listener. One that the listener could not vet is not served."""
        try:
            accepted(self)
        except (OSError, PeerError) as error:
            self.close(to_wire(error)[1])
        except Exception:
            log.exception("cannot accept %s", self.address)
            self.close("internal error")

    @property
    def queued_bytes(self) -> int:
        return self._outbox.queued_bytes

    def take_frame(self) -> bytes | None:
        if not self.close_reason:
            return self._outbox.take()
        frame, self._last_frame = self._last_frame, None
        return frame

    def receive(self, frame: bytes) -> None:
        try:
            messages, farewell = unpack(frame)
        except MalformedFrameError as error:
            self.close(f"malformed frame: {error}")
            return
        for call_id, method, code, body, payload in messages:
            if self.close_reason:
                return
            if method != _REPLY:
                self._serve(call_id, method - 1, body, payload)
            elif (pending := self._pending.pop(call_id, None)) is None:
                continue  # it has passed its deadline
            elif code:
                pending.fail(code, str(body[:_DETAIL_CHARACTERS_MAX], errors="replace"))
            else:
                pending.succeed(body, payload)
        if farewell:
            self.close(farewell)

    def _serve(self, call_id: int, number: int, body: memoryview, payload: memoryview) -> None:
        entry = self._handlers.get(number)
        if entry is None:
            return self._refuse(call_id, errno.EOPNOTSUPP, f"no method {number}; do the versions match?")
        method, roles, handler = entry
        if not roles & self._roles:
            needed = " or ".join(role_names(method.roles))
            return self._refuse(call_id, errno.EACCES, f"{method.name} needs {needed} credentials")
        size = len(body) + len(payload)
        if (
            self._unanswered >= limits.UNANSWERED_CALLS_MAX
            or self._unanswered_bytes + size > limits.UNANSWERED_BYTES_MAX
        ):
            return self._refuse(call_id, Fault.BUSY, "too many calls in flight")
        try:
            call = Call(self, method, call_id, method.request.FromString(body), payload, size)
        except DecodeError:
            return self._refuse(call_id, errno.EBADMSG, f"malformed {method.name}")
        self._unanswered += 1
        self._unanswered_bytes += size
        try:
            handler(call)
        except Exception as error:
            call._raised(error)

    def _send(self, call_id: int, method: int, code: int, body: bytes, payload: Sequence[Buffer]) -> bool:
        """False if the message is too large. One for a closed peer is dropped."""
        if self.close_reason:
            return True
        outbox = self._outbox
        was_idle = not outbox.queued_bytes
        if not outbox.put(call_id, method, code, body, payload):
            return False
        if was_idle:
            self._wake()
        elif outbox.queued_bytes > limits.SEND_QUEUE_BYTES_MAX:
            self.close("too much is waiting to be sent")
        return True

    def _refuse(self, call_id: int, code: int, detail: str) -> None:
        text = str(detail)[:_DETAIL_CHARACTERS_MAX].encode(errors="backslashreplace")
        self._send(call_id, _REPLY, code if 0 < code < Fault.INTERNAL else Fault.INTERNAL, text, ())

    def _abandon(self, pending: Pending[Any]) -> None:
        pending.fail(Fault.UNREACHABLE, f"lost the connection to {self.address}: {self.close_reason}")

    def _expire(self, now: float) -> None:
        for call_id, pending in list(self._pending.items()):
            if pending.deadline > now:
                self._hub.sweep_by(pending.deadline)
            elif self._pending.pop(call_id, None):  # an earlier callback may have closed the peer
                pending.time_out()


def _printable(reason: str) -> str:
    """One short line, since a reason may come from the other end and go into a log."""
    return "".join(character if character.isprintable() else "?" for character in reason[:300])


class Hub:
    """What one network's peers share: the owner of their tasks, and one timer for all their deadlines."""

    def __init__(self, nursery: trio.Nursery) -> None:
        self.nursery = nursery
        self.now = trio.lowlevel.current_clock().current_time
        self.peers: dict[Peer, None] = {}  # a set that keeps its order
        self.ended = False
        self._sweep_at = math.inf
        self._sleep = trio.CancelScope()

    def sweep_by(self, deadline: float) -> None:
        if deadline < self._sweep_at:
            self._sweep_at = deadline
            self._sleep.deadline = deadline

    async def _sweep(self) -> None:
        while True:
            with self._sleep:
                await trio.sleep_forever()
            self._sweep_at, self._sleep = math.inf, trio.CancelScope()
            now = self.now()
            for peer in list(self.peers):
                peer._expire(now)
            await trio.sleep(limits.DEADLINE_SLACK_SECONDS)


@asynccontextmanager
async def open_hub() -> AsyncIterator[Hub]:
    async with open_background() as nursery:
        hub = Hub(nursery)
        nursery.start_soon(hub._sweep)
        try:
            yield hub
        finally:
            hub.ended = True
            for peer in list(hub.peers):
                peer.close("shutting down")
