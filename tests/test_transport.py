"""What only the real network has: TLS, other processes, threads and health checks."""

import signal
import socket
import subprocess
import sys
from concurrent.futures import ThreadPoolExecutor
from contextlib import asynccontextmanager
from pathlib import Path

import pytest
import trio
from grpc_health.v1.health_pb2 import HealthCheckRequest, HealthCheckResponse
from grpc_health.v1.health_pb2_grpc import HealthStub

from echo import CUSTOM, HOLD, Echo, Text, dial, echo, faults, issue
from gfs_proto import certificates, limits
from gfs_proto.credentials import Credentials
from gfs_proto.errors import Fault, SetupError
from gfs_proto.grpc_settings import CHANNEL_OPTIONS, grpc
from gfs_proto.identity import INSECURE, Identity, Role
from gfs_proto.rpc import Handlers
from gfs_proto.rpc_pb2 import Frame
from gfs_proto.transport import open_network
from processes import free_address, send_signal


@pytest.fixture(scope="module")
def files(tmp_path_factory):
    folder = tmp_path_factory.mktemp("credentials")
    master = Credentials.create_authority(folder / "master.pem")
    return {
        "master": master,
        "chunkserver": issue(master, folder / "chunkserver.pem", Role.CHUNKSERVER),
        "client": issue(master, folder / "client.pem", Role.CLIENT),
        "foreign": Credentials.create_authority(folder / "foreign.pem"),
        "insecure": None,
    }


@asynccontextmanager
async def serving(credentials, address="127.0.0.1:0"):
    async with open_network(credentials) as network:
        far = Echo()
        yield network, far, await network.listen(address, far, far.peers.append)


@pytest.mark.parametrize(
    "server, client, message",
    [
        ("master", "foreign", "same cluster"),
        ("master", "insecure", "requires credentials"),
        ("insecure", "client", "does not use TLS"),
        ("chunkserver", "client", "no master credentials"),
        ("client", "client", "no master credentials"),
    ],
)
async def test_a_mismatch_gets_one_line_and_no_connection(files, server, client, message, capfd):
    with pytest.raises(SetupError, match=message) as caught:
        async with serving(files[server]) as (_, far, address), open_network(files[client]) as network:
            await dial(network, address)
    assert "\n" not in str(caught.value)
    assert far.peers == []
    assert capfd.readouterr().err == ""


@pytest.mark.parametrize("signer, days", [("foreign", 1), ("master", -0.5)])
async def test_a_server_refuses_a_foreign_or_expired_certificate(files, signer, days):
    key, signer = certificates.new_key(), files[signer]
    identity = Identity(0, Role.CLIENT)
    certificate = certificates.sign(signer.authority_key_pem, signer.authority_pem, key, identity, days)
    bad = Credentials(Path("bad.pem"), identity, b"", key, certificate, files["master"].authority_pem)
    async with serving(files["master"]) as (_, far, address), open_network(bad) as network:
        async with faults(Fault.UNREACHABLE):
            await dial(network, address)
    assert far.peers == []


async def test_a_client_that_sends_no_protocol_version_has_version_1():
    def read_greeting():
        with grpc.insecure_channel(address, CHANNEL_OPTIONS) as channel:
            exchange = channel.stream_stream("/gfs.rpc.v1.Link/Exchange")
            return Frame.FromString(next(exchange(iter(()), timeout=30)))

    async with serving(None) as (network, _, address):
        network.protocol_version = 1
        assert (await trio.to_thread.run_sync(read_greeting)).protocol_version == 1
        network.protocol_version = 2
        with pytest.raises(grpc.RpcError, match=r"server uses protocol version 2 .* client .* version 1;"):
            await trio.to_thread.run_sync(read_greeting)


async def test_a_server_that_sends_no_protocol_version_has_version_1():
    def exchange(frames, _):
        yield Frame(server_id=5).SerializeToString()
        yield from frames

    methods = {"Exchange": grpc.stream_stream_rpc_method_handler(exchange)}
    with ThreadPoolExecutor(2) as executor:
        server = grpc.server(executor, [grpc.method_handlers_generic_handler("gfs.rpc.v1.Link", methods)])
        address = f"127.0.0.1:{server.add_insecure_port('127.0.0.1:0')}"
        server.start()
        try:
            async with open_network(None) as network:
                network.protocol_version = 1
                assert (await dial(network, address)).address == address
                network.protocol_version = 2
                with pytest.raises(
                    SetupError, match=r"server uses protocol version 1 .* client .* version 2;"
                ):
                    await dial(network, address)
        finally:
            server.stop(None).wait()


async def test_a_name_serves_as_well_as_an_address(files):
    async with serving(None, "localhost:0") as (network, far, address):
        peer = await dial(network, address, Role.CHUNKSERVER)
        await echo(peer)
        assert peer.identity == far.peers[0].identity == INSECURE


async def test_a_closed_port_and_a_silent_one_are_unreachable(files):
    async with open_network(files["client"]) as network:
        with socket.socket() as silent:
            silent.bind(("127.0.0.1", 0))
            address = f"127.0.0.1:{silent.getsockname()[1]}"
            async with faults(Fault.UNREACHABLE, "refused"):
                await dial(network, address)
            silent.listen()
            async with faults(Fault.UNREACHABLE, "no answer"):
                await network.connect(address, Handlers(), Role.MASTER, seconds=0.05)


async def test_a_network_that_ends_tells_its_peers_and_frees_its_port(long_linger):
    async with open_network(None) as client:
        address = free_address()
        for _ in range(2):
            with trio.CancelScope() as scope:
                async with serving(None, address) as (_, _, address):
                    peer = await dial(client, address)
                    await echo(peer)
                    scope.cancel()
            await peer.closed.wait()
            assert peer.close_reason == "shutting down"


async def test_health_follows_set_serving():
    def check():
        with grpc.insecure_channel(address, CHANNEL_OPTIONS) as channel:
            return HealthStub(channel).Check(HealthCheckRequest(), timeout=30).status

    async with serving(None) as (network, _, address):
        assert await trio.to_thread.run_sync(check) == HealthCheckResponse.SERVING
        network.set_serving(False)
        assert await trio.to_thread.run_sync(check) == HealthCheckResponse.NOT_SERVING


async def test_each_thread_may_have_its_own_network(files):
    async def client(name):
        async with open_network(files["client"]) as network:
            peer = await dial(network, address)
            for _ in range(50):
                assert await echo(peer, name) == name

    async with serving(files["master"]) as (_, far, address), trio.open_nursery() as nursery:
        for name in "abc":
            nursery.start_soon(trio.to_thread.run_sync, trio.run, client, name)
    assert len(far.seen) == 150


async def test_a_dead_or_frozen_process_is_dropped_but_a_busy_one_is_not(files):
    """The three run side by side, since each takes a keepalive period."""
    busy_seconds = limits.KEEPALIVE_IDLE_SECONDS + limits.KEEPALIVE_ANSWER_SECONDS + 0.7

    async def story(number):
        command = [sys.executable, Path(__file__).with_name("echo.py"), files["master"].path]
        pipes = {"stdin": subprocess.PIPE, "stdout": subprocess.PIPE, "stderr": subprocess.PIPE}
        with subprocess.Popen(command, text=True, **pipes) as process:
            try:
                address = (await trio.to_thread.run_sync(process.stdout.readline)).strip()
                peer = await dial(network, address)
                if number is None:
                    await peer.call(CUSTOM, Text(value=str(busy_seconds)))
                    assert await trio.to_thread.run_sync(process.communicate) == ("", "")
                    assert process.returncode == 0
                else:
                    send_signal(process, number)
                    async with faults(Fault.UNREACHABLE, "lost the connection"):
                        await peer.call(HOLD, Text())
            finally:
                process.kill()

    async with open_network(files["client"]) as network, trio.open_nursery() as nursery:
        for number in (None, signal.SIGKILL, signal.SIGSTOP):
            nursery.start_soon(story, number)
