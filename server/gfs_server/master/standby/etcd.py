"""`Store` on etcd. Each call goes to one member, and on to the next if that fails or is slow."""

import asyncio
import contextlib
import itertools
import logging
import ssl
from collections.abc import AsyncIterator, Mapping, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any, NamedTuple

import trio

from gfs_proto import limits
from gfs_proto.errors import SetupError
from gfs_proto.grpc_settings import grpc
from gfs_proto.pump import Pump
from gfs_server.master.journal import Row
from gfs_server.master.standby.store import Span

# isort: split
from aetcd import rpc  # after grpc_settings, since it loads gRPC

log = logging.getLogger(__name__)

_RETRY_SECONDS = 0.05
_COMPACTED = "required revision has been compacted"
_NEEDS_LEADER = (("hasleader", "true"),)  # a member that has no quorum then refuses at once
_OPTIONS = [
    ("grpc.max_receive_message_length", 2 * limits.LOG_PAGE_PARTS * limits.LOG_PART_BYTES),
    ("grpc.enable_http_proxy", 0),
    ("grpc.enable_retries", 0),
    ("grpc.use_local_subchannel_pool", 1),
]


class Tls(NamedTuple):
    authority: Path
    certificate: Path
    key: Path

    def load(self) -> grpc.ChannelCredentials:
        authority, certificate, key = (path.read_bytes() for path in self)
        context = ssl.SSLContext(ssl.PROTOCOL_TLS_CLIENT)  # gRPC would not say what is wrong with a file
        try:
            context.load_verify_locations(self.authority)
        except ssl.SSLError:
            raise SetupError(f"{self.authority} holds no PEM certificate; check --etcd-ca") from None
        try:
            context.load_cert_chain(self.certificate, self.key, password=b"")
        except ssl.SSLError:
            raise SetupError(
                f"{self.certificate} and {self.key} are not a PEM certificate and its unencrypted key; "
                "check --etcd-cert and --etcd-key"
            ) from None
        return grpc.ssl_channel_credentials(authority, key, certificate)


@dataclass(frozen=True)
class EtcdSettings:
    members: Sequence[str]
    prefix: bytes = b"/gfs/"
    tls: Tls | None = None


class _Connection(NamedTuple):
    address: str
    channel: grpc.aio.Channel
    stub: Any


class Etcd:
    def __init__(self, pump: Pump, settings: EtcdSettings) -> None:
        self._pump = pump
        self._prefix = settings.prefix
        self._secret = settings.tls.load() if settings.tls else None
        self._size = len(settings.members)
        self._members = itertools.cycle(settings.members)
        self._connection: _Connection | None = None
        self._failing: set[str] = set()
        self._revision = 0

    async def read(self, span: Span, limit: int) -> list[Row]:
        request = rpc.RangeRequest(key=self._prefix + span[0], range_end=self._prefix + span[1], limit=limit)
        return [(row.key[len(self._prefix) :], row.value) for row in (await self._call("Range", request)).kvs]

    async def put(self, key: bytes, value: bytes | None) -> None:
        await self._call("Txn", rpc.TxnRequest(success=[self._change(key, value)]))

    async def swap(
        self,
        key: bytes,
        old: bytes | None,
        new: bytes | None,
        puts: Mapping[bytes, bytes],
        deletes: Sequence[Span],
    ) -> bool:
        prefix = self._prefix
        request = rpc.TxnRequest(success=itertools.starmap(self._change, [(key, new), *puts.items()]))
        if old is None:
            request.compare.add(key=prefix + key, target=rpc.Compare.VERSION, version=0)
        else:
            request.compare.add(key=prefix + key, target=rpc.Compare.VALUE, value=old)
        for start, end in deletes:
            request.success.add(request_delete_range={"key": prefix + start, "range_end": prefix + end})
        request.failure.add(request_range={"key": prefix + key})
        reply = await self._call("Txn", request)
        if reply.succeeded:
            return True
        return next((row.value for row in reply.responses[0].response_range.kvs), None) == new

    async def compact(self) -> None:
        await self._call("Compact", rpc.CompactionRequest(revision=self._revision))

    def _change(self, key: bytes, value: bytes | None) -> Any:
        if value is None:
            return rpc.RequestOp(request_delete_range={"key": self._prefix + key})
        return rpc.RequestOp(request_put={"key": self._prefix + key, "value": value})

    async def _call(self, name: str, request: Any) -> Any:
        seconds, failures = limits.ETCD_TRY_SECONDS, 0
        while True:
            connection = self._connection or await self._pump.run(self._connect())
            try:
                reply = await self._pump.run(_ask(connection, name, request, seconds))
            except grpc.aio.AioRpcError as error:
                if _COMPACTED in (error.details() or ""):
                    return None
                await self._give_up(connection, " ".join((error.details() or error.code().name).split()))
            except asyncio.CancelledError, grpc.aio.UsageError:
                continue  # another call has given up on this connection
            else:
                self._revision = reply.header.revision
                if connection.address in self._failing:
                    self._failing.remove(connection.address)
                    log.info("etcd at %s answers again", connection.address)
                return reply
            failures += 1
            if failures % self._size == 0:
                seconds = min(2 * seconds, limits.ETCD_TRY_SECONDS_MAX)
                await trio.sleep(min(failures * _RETRY_SECONDS, limits.ETCD_TRY_SECONDS))

    async def _connect(self) -> _Connection:
        if self._connection is None:
            address = next(self._members)
            target = f"dns:///{address.replace('%', '%25')}"
            if self._secret:
                channel = grpc.aio.secure_channel(target, self._secret, _OPTIONS)
            else:
                channel = grpc.aio.insecure_channel(target, _OPTIONS)
            self._connection = _Connection(address, channel, rpc.KVStub(channel))
        return self._connection

    async def _give_up(self, connection: _Connection, cause: str) -> None:
        if connection.address not in self._failing:
            self._failing.add(connection.address)
            log.warning("etcd at %s fails (%s); check that it runs, and its TLS", connection.address, cause)
        if connection is self._connection:
            await self.disconnect()

    async def disconnect(self) -> None:
        connection, self._connection = self._connection, None
        if connection:
            with trio.CancelScope(shield=True):
                await self._pump.run(connection.channel.close(None))


async def _ask(connection: _Connection, name: str, request: Any, seconds: float) -> Any:
    return await getattr(connection.stub, name)(request, timeout=seconds, metadata=_NEEDS_LEADER)


@contextlib.asynccontextmanager
async def open_etcd(pump: Pump, settings: EtcdSettings) -> AsyncIterator[Etcd]:
    etcd = Etcd(pump, settings)
    try:
        yield etcd
    finally:
        await etcd.disconnect()
