"""The real network: one gRPC stream for each connection, under mutual TLS."""

import asyncio
import contextlib
import errno
import logging
import os
import socket
import ssl
import time
from collections.abc import AsyncIterator, Callable
from typing import Any, Final
from urllib.parse import unquote

import trio
from google.protobuf.message import DecodeError

from gfs_proto import limits
from gfs_proto.addresses import host_of, join_address, port_of
from gfs_proto.credentials import Credentials
from gfs_proto.errors import Fault, PeerError, SetupError
from gfs_proto.grpc_settings import CHANNEL_OPTIONS, SERVER_OPTIONS, grpc
from gfs_proto.identity import INSECURE, Identity, Role, role_names
from gfs_proto.protocol_version import DEFAULT_PROTOCOL_VERSION, PROTOCOL_VERSION, describe_version_mismatch
from gfs_proto.pump import Pump, open_pump
from gfs_proto.rpc import Handlers, Hub, Network, Peer, open_hub, proven_identity
from gfs_proto.rpc_pb2 import DESCRIPTOR, Frame
from gfs_proto.streams import Carrier, summary

log = logging.getLogger(__name__)

_SERVICE: Final = DESCRIPTOR.services_by_name["Link"].full_name
_EXCHANGE: Final = "Exchange"
_VERSION_METADATA_KEY: Final = "gfs-protocol-version"


@contextlib.asynccontextmanager
async def open_network(credentials: Credentials | None) -> AsyncIterator[Network]:
    """With no credentials, nothing is authenticated or encrypted."""
    async with open_pump() as pump, open_network_on(pump, credentials) as network:
        yield network


@contextlib.asynccontextmanager
async def open_network_on(pump: Pump, credentials: Credentials | None) -> AsyncIterator[Network]:
    """For a process with other uses of gRPC: a second pump would wake for each of the first one's events."""
    network = None
    try:
        async with open_hub() as hub:
            network = _GrpcNetwork(credentials, pump, hub)
            yield network
    finally:
        if network is not None:
            await network.shut_down()


class _GrpcNetwork:
    def __init__(self, credentials: Credentials | None, pump: Pump, hub: Hub) -> None:
        self.identity = credentials.identity if credentials else INSECURE
        self.protocol_version = PROTOCOL_VERSION
        self._credentials = credentials
        self._pump = pump
        self._hub = hub
        self._servers: list[grpc.aio.Server] = []
        self._connections: set[asyncio.Task[Any]] = set()
        self._health: Any = None
        self._serving = True

    async def connect(
        self, address: str, handlers: Handlers, expect: Role, seconds: float = limits.CONNECT_SECONDS
    ) -> Peer:
        settled = trio.Event()
        outcome: list[Peer | Exception] = []

        def settle(result: Peer | Exception) -> None:
            outcome.append(result)
            settled.set()

        task = self._pump.create_task(self._dial(address, handlers, expect, settle))
        with trio.move_on_after(seconds):
            try:
                await settled.wait()
            except BaseException:
                task.cancel()
                raise
            if isinstance(outcome[0], Peer):
                return outcome[0]
            if isinstance(outcome[0], grpc.aio.AioRpcError):
                raise await self._diagnose(address, expect, outcome[0])
            raise outcome[0]
        raise _unreachable(address, f"no answer in {seconds:g} s")

    async def _dial(
        self, address: str, handlers: Handlers, expect: Role, settle: Callable[[Peer | Exception], None]
    ) -> None:
        self._track_connection()
        try:
            async with self._channel(address, expect) as channel:
                metadata = [(_VERSION_METADATA_KEY, str(self.protocol_version))]
                stream: Any = channel.stream_stream(f"/{_SERVICE}/{_EXCHANGE}")(metadata=metadata)
                hello = await stream.read()
                if not isinstance(hello, bytes) or self._hub.ended:
                    raise _unreachable(address, "connection closed")
                greeting = Frame.FromString(hello)
                server_version = greeting.protocol_version or DEFAULT_PROTOCOL_VERSION
                if server_version != self.protocol_version:
                    mismatch = describe_version_mismatch(server_version, self.protocol_version)
                    raise SetupError(f"cannot connect to {address}: {mismatch}")
                identity = proven_identity(greeting.server_id, expect) if self._credentials else INSECURE
                carrier = Carrier(self._pump, self._hub, handlers, identity, address)
                settle(carrier.peer)
                await carrier.carry(stream, serving=False)
        except DecodeError:
            settle(_unreachable(address, "malformed greeting"))
        except Exception as error:
            settle(error)

    def _channel(self, address: str, expect: Role) -> grpc.aio.Channel:
        target = f"dns:///{address.replace('%', '%25')}"
        if (own := self._credentials) is None:
            return grpc.aio.insecure_channel(target, CHANNEL_OPTIONS)
        from gfs_proto.certificates import SERVER_NAMES

        secret = grpc.ssl_channel_credentials(own.authority_pem, own.key_pem, own.certificate_pem)
        name = ("grpc.ssl_target_name_override", SERVER_NAMES[expect])
        return grpc.aio.secure_channel(target, secret, [*CHANNEL_OPTIONS, name])

    async def _diagnose(self, address: str, expect: Role, error: grpc.aio.AioRpcError) -> Exception:
        details, cause = error.details() or "", summary(error)
        role = role_names(expect)[0]
        if error.code() == grpc.StatusCode.UNIMPLEMENTED:
            return SetupError(f"{address} is not a gfs {role}; check the address")
        if error.code() == grpc.StatusCode.FAILED_PRECONDITION:
            return SetupError(f"cannot connect to {address}: {details}")
        if error.code() == grpc.StatusCode.PERMISSION_DENIED:
            return SetupError(f"{address} refused these credentials: {details}")
        if self.identity.expires < time.time():
            return SetupError("this process's credentials have expired; restart it with new ones")
        if self._credentials is None:
            if cause != "connection refused" and await _speaks_tls(address):
                return SetupError(f"{address} requires credentials; drop the insecure option")
        elif "WRONG_VERSION_NUMBER" in details:
            return SetupError(
                f"{address} does not use TLS; check the address, or make every process insecure"
            )
        elif "certificate has expired" in details or "not yet valid" in details:
            return SetupError(f"the certificate of {address} is out of date; check both clocks, or renew it")
        elif "Hostname Verification" in details or "certificate purpose" in details:
            return SetupError(f"{address} has no {role} credentials; check the address")
        elif "CERTIFICATE_VERIFY_FAILED" in details:
            path = self._credentials.path
            return SetupError(
                f"{address} is not of the same cluster as {path}; use that cluster's credentials"
            )
        return _unreachable(address, cause)

    async def listen(self, address: str, handlers: Handlers, accepted: Callable[[Peer], None]) -> str:
        await _check_bindable(address)
        port = await self._pump.run(self._start_server(address, handlers, accepted))
        return join_address(host_of(address), port)

    async def _start_server(self, address: str, handlers: Handlers, accepted: Callable[[Peer], None]) -> int:
        from grpc_health.v1 import health, health_pb2_grpc

        async def exchange(_: object, context: Any) -> None:
            await self._accept(context, handlers, accepted)

        methods: dict[str, Any] = {_EXCHANGE: grpc.stream_stream_rpc_method_handler(exchange)}
        service = grpc.method_handlers_generic_handler(_SERVICE, methods)
        server = grpc.aio.server(handlers=[service], options=SERVER_OPTIONS)
        self._health = self._health or health.aio.HealthServicer()
        health_pb2_grpc.add_HealthServicer_to_server(self._health, server)
        await self._publish_health()
        try:
            if (own := self._credentials) is None:
                port = server.add_insecure_port(address)
            else:
                pair = (own.key_pem, own.certificate_pem)
                secret = grpc.ssl_server_credentials([pair], own.authority_pem, require_client_auth=True)
                port = server.add_secure_port(address, secret)
        except RuntimeError:
            raise SetupError(f"cannot listen on {address}; choose another address with --listen") from None
        self._servers.append(server)
        await server.start()
        return port

    async def _accept(self, context: Any, handlers: Handlers, accepted: Callable[[Peer], None]) -> None:
        self._track_connection()
        metadata = dict(context.invocation_metadata())
        client_version = metadata.get(_VERSION_METADATA_KEY, str(DEFAULT_PROTOCOL_VERSION))
        if client_version != str(self.protocol_version):
            mismatch = describe_version_mismatch(self.protocol_version, client_version)
            await context.abort(grpc.StatusCode.FAILED_PRECONDITION, mismatch)
        try:
            identity = self._identity_of(context)
        except ValueError as error:
            await context.abort(grpc.StatusCode.PERMISSION_DENIED, f"{error}; issue new ones")
        try:
            greeting = Frame(server_id=self.identity.id, protocol_version=self.protocol_version)
            await context.write(greeting.SerializeToString())
        except grpc.aio.BaseError:
            return
        if self._hub.ended:
            return
        address = unquote(context.peer().partition(":")[2])
        carrier = Carrier(self._pump, self._hub, handlers, identity, address)
        carrier.peer.admit(accepted)
        await carrier.carry(context, serving=True)

    def _identity_of(self, context: Any) -> Identity:
        if self._credentials is None:
            return INSECURE
        from gfs_proto.certificates import identity_of

        return identity_of(context.auth_context()["x509_pem_cert"][0])

    def _track_connection(self) -> None:
        if task := asyncio.current_task():
            self._connections.add(task)
            task.add_done_callback(self._connections.discard)

    def set_serving(self, serving: bool) -> None:
        self._serving = serving
        if self._health is not None:
            self._pump.create_task(self._publish_health())

    async def _publish_health(self) -> None:
        await self._health.set("", "SERVING" if self._serving else "NOT_SERVING")

    async def shut_down(self) -> None:
        """Every peer has closed by now. Gives their last frames a moment, then frees the ports."""
        for step in (self._connections_ended, self._stop):
            with trio.move_on_after(limits.LINGER_SECONDS, shield=True):
                await self._pump.run(step())

    async def _connections_ended(self) -> None:
        if self._connections:
            await asyncio.wait(self._connections)

    async def _stop(self) -> None:
        for task in self._connections:
            task.cancel()
        for server in self._servers:
            await server.stop(None)
        await self._connections_ended()


def _unreachable(address: str, cause: str) -> PeerError:
    return PeerError(Fault.UNREACHABLE, f"cannot reach {address}: {cause}")


async def _speaks_tls(address: str) -> bool:
    """A TLS server just hangs up on plain HTTP/2, as a dying one would. Its certificate tells them apart."""
    trusts_nobody = ssl.SSLContext(ssl.PROTOCOL_TLS_CLIENT)
    trusts_nobody.check_hostname = False
    trusts_nobody.set_alpn_protocols(["h2"])
    try:
        async with await trio.open_tcp_stream(host_of(address), port_of(address)) as stream:
            await trio.SSLStream(stream, trusts_nobody).do_handshake()
    except (OSError, trio.BrokenResourceError) as error:
        return isinstance(error.__cause__, ssl.SSLCertVerificationError)
    return False


async def _check_bindable(address: str) -> None:
    """gRPC never says why a bind failed, and is content with just one of a name's addresses."""
    try:
        places = await trio.socket.getaddrinfo(host_of(address), port_of(address), type=socket.SOCK_STREAM)
    except socket.gaierror:
        raise SetupError(f"cannot listen on {address}: the host name is unknown; check --listen") from None
    codes = []
    for family, kind, _, _, place in places:
        try:
            with socket.socket(family, kind) as probe:
                probe.setsockopt(socket.SOL_SOCKET, socket.SO_REUSEADDR, 1)
                probe.bind(place)
        except OSError as error:
            codes.append(error.errno or errno.EINVAL)
    if errno.EADDRINUSE in codes:
        raise SetupError(f"{address} is already in use; stop what holds it, or choose another with --listen")
    if len(codes) == len(places):
        raise SetupError(f"cannot listen on {address}: {os.strerror(codes[0])}; choose another with --listen")
