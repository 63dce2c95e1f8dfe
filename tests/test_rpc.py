"""What every network promises, checked on the real one and the simulated one; then the simulated faults."""

import errno
import logging
import random
import re
from contextlib import asynccontextmanager
from types import SimpleNamespace

import pytest
import trio
from google.protobuf.wrappers_pb2 import BytesValue
from hypothesis import given, settings
from hypothesis import strategies as st

from echo import CUSTOM, ECHO, FOR_ADMINS, HOLD, Echo, Text, dial, echo, faults, issue
from gfs_proto import limits
from gfs_proto.credentials import Credentials
from gfs_proto.errors import Fault, PeerError, SetupError, refusal
from gfs_proto.frames import MalformedFrameError, Outbox, unpack
from gfs_proto.identity import Identity, Role
from gfs_proto.rpc import Handlers, Method
from gfs_proto.rpc_pb2 import Envelope, Frame
from gfs_proto.transport import open_network
from sim.network import Fabric


@asynccontextmanager
async def connected(open_server, open_client):
    async with open_server as server, open_client as client:
        far, near = Echo(), Echo()
        address = await server.listen("127.0.0.1:0", far, far.peers.append)
        peer = await dial(client, address, handlers=near)
        await echo(peer)
        far.seen.clear()
        yield SimpleNamespace(server=server, client=client, address=address, peer=peer, far=far, near=near)


@pytest.fixture(scope="module")
def files(tmp_path_factory):
    folder = tmp_path_factory.mktemp("credentials")
    master = Credentials.create_authority(folder / "master.pem")
    return master, issue(master, folder / "client.pem", Role.CLIENT, subdir=b"/a\xff", read_only=True)


@pytest.fixture(params=["grpc", "simulated"])
async def link(request, files):
    master, client = files
    if request.param == "grpc":
        ends = open_network(master), open_network(client)
    else:
        fabric = Fabric(random.Random(1))
        ends = fabric.open("127.0.0.1", master.identity), fabric.open("client", client.identity)
    async with connected(*ends) as link:
        yield link


async def test_calls_go_both_ways_between_known_identities(link):
    assert await echo(link.far.peers[0], "back") == "back"
    assert link.far.peers[0].identity == link.client.identity
    assert link.peer.identity == Identity(link.server.identity.id, Role.MASTER)


@pytest.mark.parametrize(("server_version", "client_version"), [(7, 8), (8, 7)])
async def test_a_protocol_mismatch_names_both_versions(link, server_version, client_version):
    link.server.protocol_version, link.client.protocol_version = server_version, client_version
    expected = f"server uses protocol version {server_version} .* client .* version {client_version};"
    with pytest.raises(SetupError, match=expected):
        await dial(link.client, link.address)
    assert len(link.far.peers) == 1, "the server accepted the connection"
    link.client.protocol_version = server_version
    assert await echo(await dial(link.client, link.address)) == "hello"


async def test_calls_keep_their_order_and_payloads(link):
    rng = random.Random(2)
    sizes = [rng.choice([0, 0, 1, 127, 128, 20_000]) for _ in range(1500)] + [17 * limits.MIB, 0]
    payloads = [rng.randbytes(size) for size in sizes]
    calls = [
        link.peer.start(ECHO, Text(value=str(n)), [memoryview(data)[:5], bytearray(data[5:])])
        for n, data in enumerate(payloads)
    ]
    await calls[-1].wait()
    assert link.far.seen == [call.result().value for call in calls] == [str(n) for n in range(len(calls))]
    assert [bytes(call.payload) for call in calls] == payloads


@pytest.mark.parametrize("spawned", [False, True])
async def test_errors_cross_the_wire_and_only_bugs_are_logged(link, spawned, caplog):
    errors = {"os": refusal(errno.ENOENT, "no \udcff"), "peer": PeerError(Fault.STALE), "bug": KeyError("k")}

    def handler(call):
        raise errors[call.request.value]

    async def task(call):
        async with trio.open_nursery():
            handler(call)

    link.far.add_async(CUSTOM, task) if spawned else link.far.add(CUSTOM, handler)
    with pytest.raises(FileNotFoundError, match="no "):
        await link.peer.call(CUSTOM, Text(value="os"))
    async with faults(Fault.STALE):
        await link.peer.call(CUSTOM, Text(value="peer"))
    assert not caplog.records
    async with faults(Fault.INTERNAL):
        await link.peer.call(CUSTOM, Text(value="bug"))
    assert "KeyError" in caplog.text
    caplog.clear()


async def test_bad_calls_are_refused_and_the_connection_lives(link):
    too_large = [bytes(limits.MESSAGE_BYTES_MAX + 1)]
    link.far.add(CUSTOM, lambda call: call.reply(Text(), too_large))
    not_text = Method(ECHO.number, BytesValue, Text, Role.CLIENT)
    for code, call in [
        (errno.EACCES, link.peer.start(FOR_ADMINS, Text())),
        (errno.EOPNOTSUPP, link.peer.start(Method(99, Text, Text, Role.CLIENT), Text())),
        (errno.EBADMSG, link.peer.start(not_text, BytesValue(value=b"\xff"))),
        (errno.EMSGSIZE, link.peer.start(ECHO, Text(), too_large)),
        (errno.EMSGSIZE, link.peer.start(CUSTOM, Text())),
    ]:
        with pytest.raises(OSError) as caught:
            await call.wait()
        assert caught.value.errno == code
    assert link.far.seen == []
    assert await echo(link.peer) == "hello"


async def test_a_wait_can_be_given_up_and_taken_up_again(link):
    pending = link.peer.start(HOLD, Text())
    with trio.move_on_after(0.001):
        await pending.wait()
    async with faults(Fault.UNREACHABLE):
        await pending.wait(0.001)
    await echo(link.peer)
    link.far.held[0].reply(Text(value="first"))
    link.far.held[0].fail(PeerError(Fault.BUSY))
    assert (await pending.wait()).value == (await pending.wait()).value == "first"


async def test_a_call_that_nobody_awaits_ends_once_at_its_deadline(link):
    ended = []
    link.peer.start(HOLD, Text(), seconds=0.001).then(ended.append)
    async with faults(Fault.UNREACHABLE, "did not answer"):
        await link.peer.call(HOLD, Text(), seconds=0.002)
    await echo(link.peer)
    link.far.held[0].reply(Text())
    await echo(link.peer)
    assert len(ended) == 1
    async with faults(Fault.UNREACHABLE):
        ended[0].result()


@pytest.mark.parametrize("bound, room", [("UNANSWERED_CALLS_MAX", 2), ("UNANSWERED_BYTES_MAX", 250)])
async def test_unanswered_calls_are_bounded(link, monkeypatch, bound, room):
    monkeypatch.setattr(limits, bound, room)
    calls = [link.peer.start(HOLD, Text(), [bytes(100)]) for _ in range(3)]
    async with faults(Fault.BUSY):
        await calls[2].wait()
    link.far.held[0].reply(Text())
    assert await echo(link.peer) == "hello"


async def test_a_peer_too_far_behind_is_dropped(link):
    payload = [bytes(16 * limits.MIB)]
    calls = [link.peer.start(HOLD, Text(), payload) for _ in range(limits.SEND_QUEUE_BYTES_MAX >> 24)]
    async with faults(Fault.UNREACHABLE, "too much"):
        await calls[0].wait()
    await link.far.peers[0].closed.wait()


@pytest.mark.parametrize("closer", ["server", "client"])
async def test_closing_delivers_what_came_before_and_the_reason(long_linger, link, closer):
    ends = [link.peer, link.far.peers[0]]
    first, second = ends if closer == "client" else reversed(ends)
    closes = []
    second.on_close(lambda: closes.append(second.close_reason))
    last = first.start(ECHO, Text(value="last"))
    first.close("evicted\n")
    first.close("again")
    await second.closed.wait()
    assert closes == ["evicted?"]
    assert link.far.seen + link.near.seen == ["last"]
    for call in (last, second.start(ECHO, Text())):
        async with faults(Fault.UNREACHABLE, "evicted"):
            await call.wait()


async def test_a_spawned_task_outlives_its_peer(link):
    finished = trio.Event()

    async def handler(call):
        call.peer.close()
        await trio.sleep(0.001)
        finished.set()
        return Text()

    link.far.add_async(CUSTOM, handler)
    link.peer.start(CUSTOM, Text())
    await finished.wait()


async def test_a_listener_can_turn_a_peer_away_before_its_first_call(long_linger, link):
    address = await link.server.listen("127.0.0.1:0", link.far, lambda peer: peer.close("revoked"))
    async with faults(Fault.UNREACHABLE, "revoked"):
        await echo(await dial(link.client, address))
    assert link.far.seen == []


async def test_a_port_in_use_is_named(link):
    with pytest.raises(SetupError, match="in use"):
        await link.server.listen(link.address, Handlers(), print)


async def test_a_malformed_frame_ends_only_its_connection(long_linger, link):
    link.far.peers[0].receive(b"\x0a\x7fshort")
    await link.peer.closed.wait()
    assert "malformed" in link.peer.close_reason
    assert await echo(await dial(link.client, link.address)) == "hello"


def simulated(fabric):
    return connected(fabric.open("127.0.0.1"), fabric.open("client"))


async def test_a_slow_call_is_logged_at_both_ends_under_one_id(autojump_clock, caplog):
    caplog.set_level(logging.INFO)
    waits = Method(7, Text, Text, Role.CLIENT, slow=True)

    async def dawdle(call):
        await trio.sleep(40)
        return Text()

    async with simulated(Fabric(random.Random(1))) as link:
        before = CUSTOM.served.count, CUSTOM.served.seconds
        for method in (CUSTOM, waits):
            link.far.add_async(method, dawdle)
            await link.peer.start(method, Text()).wait(60)
    served, called = re.findall(r"slow call: StringValue (\w+)", caplog.text)
    assert served == called
    assert (CUSTOM.served.count - before[0], CUSTOM.served.seconds - before[1]) == (2, pytest.approx(80))


async def test_a_short_cut_delays_and_a_long_one_closes_both_ends(autojump_clock):
    fabric = Fabric(random.Random(1))
    async with simulated(fabric) as link:
        fabric.cut("127.0.0.1", "client")
        pending = link.peer.start(ECHO, Text(value="held"))
        await trio.sleep(1)
        assert link.far.seen == ["held"] and not pending.done
        fabric.heal()
        await pending.wait()
        fabric.cut("127.0.0.1", "client")
        await trio.sleep(3.01)
        assert link.peer.closed.is_set() and link.far.peers[0].closed.is_set()
        async with faults(Fault.UNREACHABLE, "no answer"):
            await link.client.connect(link.address, Handlers(), Role.MASTER)


async def test_a_reset_loses_the_reply_to_a_call_that_ran(autojump_clock):
    fabric = Fabric(random.Random(1))
    async with simulated(fabric) as link:
        link.far.add(CUSTOM, lambda call: (link.far.echo(call), fabric.reset("client", "127.0.0.1")))
        async with faults(Fault.UNREACHABLE, "lost"):
            await link.peer.call(CUSTOM, Text(value="ran"))
        assert link.far.seen == ["ran"]


async def test_a_crash_sends_nothing_more_and_runs_no_callback(autojump_clock):
    fabric, ran = Fabric(random.Random(1)), []
    async with fabric.open("client") as client:
        with trio.CancelScope() as process:
            async with fabric.open("server") as server:
                far = Echo()
                address = await server.listen("server:1", far, lambda peer: peer.on_close(ran.clear))
                peer = await client.connect(address, Handlers(), Role.MASTER)
                pending = peer.start(HOLD, Text())
                await echo(peer)
                ran.append("untouched")
                process.cancel()
                far.held[0].reply(Text())
                await trio.sleep_forever()
        async with faults(Fault.UNREACHABLE, "connection lost"):
            await pending.wait()
        async with faults(Fault.UNREACHABLE, "refused"):
            await client.connect(address, Handlers(), Role.MASTER)
    assert ran == ["untouched"]


numbers = st.integers(0, 2**32 - 1)


@settings(max_examples=50, derandomize=True, deadline=None, database=None)
@given(st.lists(st.tuples(numbers, numbers, numbers, st.binary(), st.binary(max_size=300)), min_size=1))
def test_a_frame_is_plain_protobuf_and_reads_back(messages):
    outbox = Outbox()
    for *head, payload in messages:
        outbox.put(*head, [payload])
    frame = outbox.take()
    assert unpack(frame) == (messages, "")
    assert Frame.FromString(frame).contents == b"".join(body + payload for *_, body, payload in messages)
    assert outbox.queued_bytes == 0


@settings(max_examples=200, derandomize=True, deadline=None, database=None)
@given(st.integers(0, 30), st.integers(0, 3), st.binary(max_size=6))
def test_a_damaged_frame_is_refused_or_stays_within_itself(place, dropped, inserted):
    whole = Frame(contents=b"abcde", envelopes=[Envelope(id=1, body_bytes=2, payload_bytes=3)])
    frame = bytearray(whole.SerializeToString())
    frame[place : place + dropped] = inserted
    try:
        messages, _ = unpack(bytes(frame))
    except MalformedFrameError:
        return
    assert Frame.FromString(frame[: frame[1] + 2]).contents == b"".join(b"".join(m[3:]) for m in messages)
