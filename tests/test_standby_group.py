"""The real election, log and copying, on a simulated network, etcd and clock."""

import contextlib
import itertools
import random
import stat

import pytest
import trio

from gfs_proto import limits, methods
from gfs_proto.attrs import ROOT
from gfs_proto.errors import Fault, PeerError, SetupError
from gfs_proto.identity import Role
from gfs_proto.master_pb2 import Header, Hello, List, Make, Resume
from gfs_proto.rpc import Handlers
from gfs_proto.scopes import open_background
from gfs_proto.standby_pb2 import Head
from gfs_proto.world import World
from gfs_server.master import keys
from gfs_server.master.journal import LocalLog, applied_index
from gfs_server.master.master import lead
from gfs_server.master.restore import reset_after_restore
from gfs_server.master.standby.leaving import dissolve
from gfs_server.master.standby.log import ENTRIES, HEAD, group_of
from gfs_server.master.state import Settings
from gfs_server.storage.disk import scan_all
from sim.log import FakeEtcd, FakeHome, run_member
from sim.network import Fabric

HOSTS = "m1", "m2", "m3"


def marks(disk):
    """What the tests have logged. Rows of the entry table under no directory disturb nothing else."""
    return {key[9:]: value for key, value in scan_all(disk, keys.entry(0, b""), keys.entry(1, b""))}


async def log_mark(master, name, value=b"x"):
    journal = master.state.journal
    journal.open[keys.entry(0, name)] = value
    journal.commit()
    await journal.durable().wait()


class Group:
    def __init__(self, nursery, seed):
        self.nursery, self.rng = nursery, random.Random(seed)
        self.fabric = Fabric(self.rng)
        self.etcd = FakeEtcd(self.rng, self.fabric)
        self.homes = {host: FakeHome(self.rng) for host in HOSTS}
        self.members, self.scopes, self.refusals = {}, {}, {}

    def world(self, network):
        return World(network, lambda: int((1e9 + trio.current_time()) * 1e9), self.rng)

    def start(self, *hosts):
        async def run(host, scope):
            with scope:
                try:
                    async with self.fabric.open(host) as network:
                        await run_member(
                            self.world(network),
                            self.homes[host],
                            self.etcd.client(host),
                            f"{host}:7100",
                            started=lambda member: self.members.update({host: member}),
                        )
                except SetupError as error:
                    self.refusals[host] = str(error)
            self.members.pop(host)

        for host in hosts:
            self.scopes[host] = trio.CancelScope()
            self.nursery.start_soon(run, host, self.scopes[host])

    async def kill(self, *hosts, wipe=False):
        for host in hosts:
            self.scopes[host].cancel()
        await trio.sleep(0.001)
        for host in hosts:
            self.homes[host].disk.power_cut()
            if wipe:
                self.homes[host] = FakeHome(self.rng)

    def leaders(self):
        masters = {host: member.front.master for host, member in self.members.items()}
        return [host for host, master in masters.items() if master and master.state.journal.log.leading()]

    async def leader(self):
        with trio.fail_after(20):
            while not self.leaders():
                await trio.sleep(0.05)
        (host,) = self.leaders()
        return host

    async def master(self):
        return self.members[await self.leader()].front.master

    async def alone(self, host, name):
        """Run a single master on the host's folder, and log a mark."""
        async with (
            self.fabric.open(host) as network,
            lead(self.world(network), self.homes[host].disk, LocalLog(), Settings()) as master,
        ):
            await log_mark(master, name)

    def head(self):
        return Head.FromString(self.etcd.rows[HEAD])

    def log_bytes(self):
        return sum(len(self.etcd.rows[key]) for key in self.etcd.keys(ENTRIES))

    def marks(self, host):
        return marks(self.homes[host].disk)


@contextlib.asynccontextmanager
async def open_group(*hosts, seed=0):
    async with open_background() as nursery:
        group = Group(nursery, seed)
        group.start(*hosts)
        yield group


@pytest.mark.parametrize("seed", range(6))
async def test_nothing_acknowledged_is_lost_and_one_master_leads(autojump_clock, seed):
    async with open_group(*HOSTS, seed=seed) as group:
        rng, acknowledged, terms = group.rng, set(), set()

        async def write():
            for number in itertools.count():
                await trio.sleep(rng.uniform(0, 0.2))
                assert len(group.leaders()) <= 1
                for member in group.members.values():
                    if master := member.front.master:
                        terms.add(master)
                        journal, name = master.state.journal, b"%d" % number
                        journal.open[keys.entry(0, name)] = b"x"
                        journal.commit()
                        journal.when_durable(lambda name=name: acknowledged.add(name))

        group.nursery.start_soon(write)
        for fault in rng.sample(["wipe", "crash", "deaf", "mute", "quorum", "power"] * 2, 12):
            await trio.sleep(rng.uniform(2, 4))
            host = await group.leader()
            down = {"wipe": [host], "crash": [host], "power": HOSTS}.get(fault, [])
            await group.kill(*down, wipe=fault == "wipe")
            if fault in ("deaf", "mute"):
                group.fabric.cut(*(("etcd", host) if fault == "deaf" else (host, "etcd")))
            group.etcd.quorum = fault != "quorum"
            await trio.sleep(rng.uniform(0, 7))
            group.fabric.heal()
            group.etcd.quorum = True
            group.start(*down)
        await group.leader()
        wanted = set(acknowledged)
        await trio.sleep(3)
        assert len(wanted) > 100
        assert len(terms) >= 6
        assert group.head().floor > 0
        assert not group.refusals
        assert all(wanted <= group.marks(host).keys() for host in HOSTS)


async def test_a_leader_cut_off_from_etcd_stops_before_another_starts(autojump_clock):
    async with open_group(*HOSTS) as group:
        old, master = await group.leader(), await group.master()
        await trio.sleep(1)
        group.fabric.cut(old, "etcd")
        with trio.move_on_after(30):
            group.nursery.start_soon(log_mark, master, b"late")
            while group.head().address.startswith(old):
                await trio.sleep(0.005)
        assert not master.state.journal.log.leading()
        assert group.members[old].front.master is None
        group.fabric.heal()
        await trio.sleep(3)
        assert not master.state.journal.durable().is_open
        assert [group.marks(host) for host in HOSTS] == [{}] * 3


async def test_a_leader_whose_disk_is_full_gives_way(autojump_clock):
    async with open_group(*HOSTS) as group:
        old = await group.leader()
        group.homes[old].disk.capacity = 0
        group.nursery.start_soon(log_mark, await group.master(), b"a")
        await trio.sleep(limits.APPLY_SECONDS_MAX + 1)
        assert group.marks(await group.leader()) == {b"a": b"x"}


async def test_an_entry_past_etcds_limit_arrives_whole_or_not_at_all(autojump_clock):
    async with open_group(*HOSTS) as group:
        large = group.rng.randbytes(5 * limits.MIB)
        await log_mark(await group.master(), b"whole", large)
        old, before = await group.leader(), group.log_bytes()
        group.nursery.start_soon(log_mark, await group.master(), b"torn", large)
        while group.log_bytes() < before + 2 * limits.MIB:
            await trio.sleep(0.001)
        await group.kill(old)
        await log_mark(await group.master(), b"next")
        group.start(old)
        await trio.sleep(12)
        assert all(group.marks(host) == {b"whole": large, b"next": b"x"} for host in HOSTS)
        assert group.log_bytes() == 0


async def test_the_log_is_kept_for_want_of_a_standby_but_within_its_bound(autojump_clock, monkeypatch):
    monkeypatch.setattr(limits, "LOG_BYTES_MAX", 100_000)
    monkeypatch.setattr(limits, "TRIM_ENTRIES_MAX", 7)
    async with open_group("m1") as group:
        await log_mark(await group.master(), b"first")
        await trio.sleep(20)
        assert group.head().floor == 0
        assert "no standby master is ready to take over" in group.members["m1"].front.status().warnings
        for number in range(100):
            await log_mark(await group.master(), b"%d" % number, bytes(10_000))
        await trio.sleep(limits.TRIM_SECONDS + 1)
        assert 0 < group.log_bytes() <= 100_000
        group.start("m2")
        await trio.sleep(4)
        assert len(group.marks("m2")) == 101
        masters = group.members["m1"].front.status().masters
        assert [(m.address, m.role, m.lag) for m in masters] == [
            ("m1:7100", "leader", 0),
            ("m2:7100", "standby", 0),
        ]
        assert group.members["m2"].front.status().masters == masters


async def test_a_standby_replays_entries_that_span_several_reads(autojump_clock, monkeypatch):
    monkeypatch.setattr(limits, "LOG_PAGE_PARTS", 3)
    monkeypatch.setattr(limits, "LOG_PART_BYTES", 100)
    async with open_group("m1") as group:
        for number in range(30):
            await log_mark(await group.master(), b"%d" % number, group.rng.randbytes(40 * number))
        group.start("m2")
        await trio.sleep(2)
        assert group.head().floor == 0
        assert group.marks("m2") == group.marks("m1")


async def test_stale_and_empty_folders_wait_for_the_one_with_the_data(autojump_clock):
    async with open_group("m1") as group:
        await log_mark(await group.master(), b"a")
        group.start("m2", "m3")
        await trio.sleep(2)
        await group.kill("m2")
        await log_mark(await group.master(), b"b")
        await trio.sleep(limits.LOG_HOLD_SECONDS + 10)
        assert group.members["m1"].front.status().masters[1].role == "unreachable"
        await group.kill("m1")
        await group.kill("m3", wipe=True)
        group.start("m2", "m3")
        await trio.sleep(30)
        assert not group.leaders()
        group.start("m1")
        await group.leader()
        await trio.sleep(3)
        assert all(group.marks(host).keys() == {b"a", b"b"} for host in HOSTS)


@pytest.mark.parametrize("late_seconds", [0, 20])
async def test_a_single_master_joins_with_its_data_even_after_empty_ones(autojump_clock, late_seconds):
    async with open_group() as group:
        await group.alone("m1", b"old")
        group.start("m2", "m3")
        await trio.sleep(late_seconds)
        group.start("m1")
        await trio.sleep(5)
        await group.kill("m1", wipe=True)
        assert group.marks(await group.leader()) == {b"old": b"x"}
        assert not group.refusals


async def test_another_folders_data_is_neither_used_nor_replaced(autojump_clock):
    async with open_group("m1") as group:
        await log_mark(await group.master(), b"ours")
        await group.alone("m2", b"theirs")
        group.start("m2")
        await trio.sleep(10)
        assert "not from the group" in group.refusals["m2"]
        assert (group.marks("m1"), group.marks("m2")) == ({b"ours": b"x"}, {b"theirs": b"x"})


async def test_when_etcd_loses_its_data_no_folder_leads_until_one_is_chosen(autojump_clock):
    async with open_group(*HOSTS) as group:
        await log_mark(await group.master(), b"a")
        await trio.sleep(1)
        group.etcd.rows.clear()
        await trio.sleep(5)
        assert all("etcd lacks the log" in group.refusals[host] for host in HOSTS)
        await reset_after_restore(group.homes["m2"].disk)
        group.homes["m3"] = FakeHome(group.rng)
        group.start("m2", "m3")
        await trio.sleep(5)
        assert group.marks("m3") == {b"a": b"x"}


@pytest.mark.parametrize("trimmed", [False, True])
async def test_a_folder_that_is_ahead_of_a_rolled_back_etcd_is_left_alone(autojump_clock, trimmed):
    async with open_group("m1", "m2") as group:
        await log_mark(await group.master(), b"a")
        await trio.sleep(1)
        await group.kill("m2")
        earlier = dict(group.etcd.rows)
        await log_mark(await group.master(), b"only here")
        (await group.master()).state.ids.next()
        await trio.sleep(1)
        await group.kill("m1")
        group.etcd.rows.clear()
        group.etcd.rows.update(earlier)
        group.start("m2", "m3")
        for number in range(5):
            await log_mark(await group.master(), b"%d" % number)
        await trio.sleep(60 * trimmed)
        assert (group.head().floor > applied_index(group.homes["m1"].disk)) == trimmed
        group.start("m1")
        await trio.sleep(3)
        assert "holds changes that the log in etcd lacks" in group.refusals["m1"]
        assert b"only here" in group.marks("m1")


async def test_dissolving_takes_the_whole_log_and_leaves_no_other_leader(autojump_clock):
    async with open_group("m1") as group:
        await log_mark(await group.master(), b"a")
        group.start("m2")
        await trio.sleep(1)
        await group.kill("m2")
        await log_mark(await group.master(), b"b")
        disk = group.homes["m2"].disk
        with pytest.raises(SetupError, match="stop every master"):
            await dissolve(disk, group.etcd.client("m2"))
        await group.kill("m1")
        await dissolve(disk, group.etcd.client("m2"))
        assert (group_of(disk), marks(disk).keys()) == (0, {b"a", b"b"})
        group.start("m1")
        await trio.sleep(10)
        assert "etcd lacks the log" in group.refusals["m1"]


async def test_a_master_with_no_quorum_reads_for_those_who_ask_and_never_writes(autojump_clock):
    async with open_group("m1") as group, group.fabric.open("client") as network:

        async def hello(stale):
            peer = await network.connect("m1:7100", Handlers(), Role.MASTER)
            return peer, await peer.call(methods.HELLO, Hello(session=7, fresh=True, stale=stale))

        def make(name):
            return Make(header=Header(request=1), parent=ROOT, name=name, mode=stat.S_IFDIR | 0o755)

        await group.leader()
        peer, welcome = await hello(stale=True)
        assert not welcome.standby
        await peer.call(methods.RESUME, Resume())
        await peer.call(methods.MAKE, make(b"early"))
        group.etcd.quorum = False
        await peer.closed.wait()

        with pytest.raises(PeerError) as refused:
            await hello(stale=False)
        assert refused.value.fault is Fault.NOT_LEADER
        peer, welcome = await hello(stale=True)
        assert welcome.standby
        with pytest.raises(PeerError):
            await peer.call(methods.MAKE, make(b"late"))
        assert (await peer.call(methods.LIST, List(ino=ROOT))).names == [b"early"]
