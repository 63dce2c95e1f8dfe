"""One contract for real etcd and for the simulation's."""

import contextlib
import random
import secrets

import pytest
import trio

from etcd import EtcdCluster, make_certificates
from gfs_proto import limits
from gfs_proto.errors import SetupError
from gfs_proto.pump import open_pump
from gfs_proto.scopes import open_background
from gfs_server.master.standby.etcd import EtcdSettings, Tls, open_etcd
from sim.log import FakeEtcd

ALL = b"\0", b"\xff"


@pytest.fixture(scope="module")
def cluster(tmp_path_factory):
    with contextlib.closing(EtcdCluster(tmp_path_factory.mktemp("etcd"), size=3, tls=True)) as cluster:
        yield cluster


@contextlib.asynccontextmanager
async def connect(cluster, certificates=None):
    prefix = f"/{secrets.token_hex(4)}/".encode()
    settings = EtcdSettings(cluster.members, prefix, Tls(*certificates or cluster.certificates))
    async with open_pump() as pump, open_etcd(pump, settings) as store:
        yield store


@pytest.fixture(params=["etcd", "fake"])
async def rig(request, cluster):
    """A store, and a function that gives or takes its quorum."""
    if request.param == "fake":
        fake = FakeEtcd(random.Random(1))
        yield fake.client("m1"), lambda present: setattr(fake, "quorum", present)
    else:
        async with connect(cluster) as store:
            yield store, lambda present: [(cluster.thaw if present else cluster.freeze)(n) for n in (1, 2)]


@pytest.fixture
def store(rig):
    return rig[0]


async def test_reads_are_ordered_bounded_and_half_open(store):
    for key in b"c", b"a", b"b\0", b"b", b"d":
        await store.put(key, key * 2)
    await store.put(b"c", None)
    assert await store.read((b"b", b"d"), 9) == [(b"b", b"bb"), (b"b\0", b"b\0b\0")]
    assert await store.read(ALL, 1) == [(b"a", b"aa")]


async def test_a_swap_does_all_or_nothing(store):
    assert not await store.swap(b"head", b"0", b"1", {b"x": b"x"}, [])
    assert await store.swap(b"head", None, b"1", {b"a": b"a", b"b": b"b"}, [])
    assert not await store.swap(b"head", None, b"2", {b"x": b"x"}, [(b"a", b"c")])
    assert await store.swap(b"head", b"1", b"2", {b"c": b"c"}, [(b"a", b"b")])
    assert await store.read(ALL, 9) == [(b"b", b"b"), (b"c", b"c"), (b"head", b"2")]
    assert await store.swap(b"head", b"2", None, {}, [(b"a", b"d")])
    assert await store.read(ALL, 9) == []


async def test_a_repeated_swap_succeeds_and_does_nothing(store):
    assert await store.swap(b"head", None, b"1", {b"a": b"first"}, [])
    assert await store.swap(b"head", None, b"1", {b"a": b"second"}, [])
    assert await store.read((b"a", b"b"), 1) == [(b"a", b"first")]


async def test_one_of_many_racers_wins(store):
    winners = []

    async def race(name):
        if await store.swap(b"head", None, name, {}, []):
            winners.append(name)

    async with trio.open_nursery() as nursery:
        for number in range(10):
            nursery.start_soon(race, b"%d" % number)
    assert [(b"head", name) for name in winners] == await store.read(ALL, 9)


async def test_the_largest_parts_fit_and_outlive_compaction(store):
    part = random.Random(2).randbytes(limits.LOG_PART_BYTES + 100)
    for number in range(10):  # together past gRPC's default limit
        assert await store.swap(b"%d" % number, None, b"", {b"part%d" % number: part}, [])
    await store.compact()
    await store.compact()
    assert [value for _, value in await store.read((b"p", b"q"), limits.LOG_PAGE_PARTS)] == [part] * 10


async def test_calls_wait_for_a_quorum(rig):
    store, set_quorum = rig
    await store.put(b"head", b"1")
    set_quorum(False)
    try:
        with trio.move_on_after(0.5):
            await store.read(ALL, 1)
            pytest.fail("a read was answered without a quorum")
    finally:
        set_quorum(True)
    assert await store.swap(b"head", b"1", b"2", {}, [])


async def test_calls_pass_over_a_frozen_member(cluster):
    async with connect(cluster) as store:
        await store.put(b"head", b"1")
        cluster.freeze(0)
        try:
            assert await store.swap(b"head", b"1", b"2", {}, [])
        finally:
            cluster.thaw(0)


async def test_a_foreign_certificate_gets_no_answer(cluster, tmp_path, caplog):
    async def read(store):
        await store.read(ALL, 1)
        pytest.fail("etcd was read")

    async with connect(cluster) as store:
        assert await store.read(ALL, 1) == []
    foreign = make_certificates(tmp_path)
    for files in [foreign[0], *cluster.certificates[1:]], [cluster.certificates[0], *foreign[1:]]:
        caplog.clear()
        async with connect(cluster, files) as store, open_background() as nursery:
            nursery.start_soon(read, store)
            while caplog.text.count("its TLS") < len(cluster.members):
                await trio.sleep(0.02)


def test_files_that_are_not_certificates_are_named(tmp_path):
    authority, certificate, key = make_certificates(tmp_path)
    with pytest.raises(SetupError, match="--etcd-ca"):
        Tls(key, certificate, key).load()
    with pytest.raises(SetupError, match="--etcd-key"):
        Tls(authority, authority, key).load()
