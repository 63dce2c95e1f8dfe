"""Carries one peer's frames over one gRPC stream. These coroutines are asyncio's, and run in the pump."""

import asyncio
import logging
import secrets
from typing import Any, Protocol

import trio

from gfs_proto import limits
from gfs_proto.grpc_settings import grpc
from gfs_proto.identity import Identity
from gfs_proto.pump import Pump
from gfs_proto.rpc import Handlers, Hub, Peer

log = logging.getLogger(__name__)

_BROKEN = (grpc.RpcError, grpc.aio.BaseError, asyncio.InvalidStateError)
_CAUSES = (
    "Connection refused",
    "Connection reset",
    "Socket closed",
    "No route to host",
    "Network is unreachable",
    "ping timeout",
)


class Stream(Protocol):
    async def read(self) -> Any: ...

    async def write(self, frame: bytes, /) -> None: ...


class Carrier:
    def __init__(self, pump: Pump, hub: Hub, handlers: Handlers, identity: Identity, address: str) -> None:
        self._pump = pump
        self._hub = hub
        self._work: asyncio.Future[None] | None = None
        self._room: asyncio.Future[None] | None = None
        self._task: asyncio.Task[Any] | None = None
        self.peer = Peer(hub, handlers, identity, address, secrets.randbits(62), self._wake)

    async def carry(self, stream: Stream, serving: bool) -> None:
        """Returns once the peer has closed and its last frame has been written."""
        self._task = asyncio.current_task()
        reader = self._pump.create_task(self._read(stream, serving))
        try:
            await self._write(stream)
            if not serving:
                await reader  # closing the channel sooner could discard the last frame
        except _BROKEN:
            await reader  # it may yet learn the reason
        except Exception:
            log.exception("cannot send to %s", self.peer.address)
        finally:
            self._task = None
            reader.cancel()
            self.peer.close("connection lost")

    def _wake(self) -> None:
        if self._work is not None and not self._work.done():
            self._work.set_result(None)
        if self.peer.close_reason and not self._hub.ended:
            self._hub.nursery.start_soon(self._cut_off)

    async def _cut_off(self) -> None:
        await trio.sleep(limits.LINGER_SECONDS)
        if self._task is not None:
            self._task.cancel()

    async def _write(self, stream: Stream) -> None:
        peer = self.peer
        while True:
            while (frame := peer.take_frame()) is not None:
                if self._room is not None and not self._room.done():
                    self._room.set_result(None)
                await stream.write(frame)
            if peer.close_reason:
                return
            self._work = self._pump.create_future()
            await self._work

    async def _read(self, stream: Stream, serving: bool) -> None:
        peer = self.peer
        try:
            while isinstance(frame := await stream.read(), bytes):
                peer.receive(frame)
                del frame
                # Only the serving end ever pauses, so the two cannot wait for each other.
                while serving and peer.queued_bytes > limits.SEND_PAUSE_BYTES:
                    self._room = self._pump.create_future()
                    await self._room
        except grpc.aio.AioRpcError as error:
            peer.close(summary(error))
        except _BROKEN:
            pass
        except Exception:
            log.exception("cannot receive from %s", peer.address)
        finally:
            peer.close("connection lost")


def summary(error: grpc.aio.AioRpcError) -> str:
    """The cause, without the layers that gRPC wraps around it."""
    details = error.details() or error.code().name
    for cause in _CAUSES:
        if cause in details:
            return cause.lower()
    if "lookup failed" in details or "errors resolving" in details:
        return "the host name is unknown"
    return details.rpartition(": ")[2].lower()
