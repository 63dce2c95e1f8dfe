"""etcd and a master's folder in memory, under the real election, log and copying of `standby.Member`.

    etcd = FakeEtcd(rng, fabric)        # one for the whole simulation
    home = FakeHome(rng)                # one for each master; keep it across restarts, or make a new one
    async with fabric.open("m1") as network:
        await run_member(World(network, now_ns, rng), home, etcd.client("m1"), "m1:7100")

- Cancel the block to crash the master, then call `home.disk.power_cut()`. `home.disk` may be replaced.
- `fabric.cut("m1", "etcd")` cuts a master off from etcd; the other direction loses only the replies.
- `etcd.quorum = False` makes every call wait. `etcd.rows.clear()` loses its data.
- A request may take effect after its sender has died, and more than once, as with retries on real etcd.
- `started(member)` gives access to `member.front.master` (None on a standby) and `member.front.status()`.
"""

import contextlib

import trio
from sortedcontainers import SortedDict

from gfs_proto import limits
from gfs_server.master.standby.member import Member
from gfs_server.master.state import Settings
from sim.disk import FakeDisk

HOST = "etcd"
REQUEST_BYTES_MAX = 1536 * limits.KIB


class FakeEtcd:
    def __init__(self, rng, fabric=None):
        self.rng = rng
        self.fabric = fabric
        self.rows = SortedDict()
        self.quorum = True
        self.lost_replies = 0.002  # the chance that a call takes effect and is then tried again
        self.stragglers = []  # requests whose senders gave up

    def client(self, host):
        return FakeStore(self, host)

    def passes(self, source, target):
        return self.quorum and (self.fabric is None or self.fabric.passes(source, target))

    def land_stragglers(self):
        while self.stragglers and self.rng.random() < 0.3:
            self.stragglers.pop(self.rng.randrange(len(self.stragglers)))()

    def keys(self, span):
        return self.rows.irange(*span, (True, False))

    def put(self, key, value):
        if value is None:
            self.rows.pop(key, None)
        else:
            self.rows[key] = value


class FakeStore:
    def __init__(self, etcd, host):
        self._etcd = etcd
        self._host = host

    async def _call(self, effect):
        etcd, rng = self._etcd, self._etcd.rng
        while True:
            if etcd.passes(self._host, HOST):
                try:
                    await trio.sleep(rng.uniform(0.0002, 0.002))
                except trio.Cancelled:
                    etcd.stragglers.append(effect)
                    raise
                etcd.land_stragglers()
                result = effect()
                await trio.sleep(rng.uniform(0.0002, 0.002))
                if etcd.passes(HOST, self._host) and rng.random() >= etcd.lost_replies:
                    return result
            await trio.sleep(limits.ETCD_TRY_SECONDS)

    async def read(self, span, limit):
        etcd = self._etcd
        return await self._call(
            lambda: [(key, etcd.rows[key]) for _, key in zip(range(limit), etcd.keys(span), strict=False)]
        )

    async def put(self, key, value):
        await self._call(lambda: self._etcd.put(key, value))

    async def swap(self, key, old, new, puts, deletes):
        etcd = self._etcd
        assert sum(map(len, puts.values())) < REQUEST_BYTES_MAX, "etcd would refuse so large a request"
        assert not any(start <= put < end for put in puts for start, end in deletes), "etcd refuses overlaps"

        def effect():
            if etcd.rows.get(key) == old:
                for doomed in [doomed for span in deletes for doomed in etcd.keys(span)]:
                    etcd.put(doomed, None)
                etcd.put(key, new)
                etcd.rows.update(puts)
            return etcd.rows.get(key) == new

        return await self._call(effect)

    async def compact(self):
        await self._call(lambda: None)


class FakeHome:
    def __init__(self, rng, disk=None):
        self.rng = rng
        self.disk = disk or FakeDisk(rng)

    @contextlib.contextmanager
    def checkpoint(self):
        copy = FakeDisk(self.rng)
        copy.write(dict(self.disk.scan(b"", b"\xff", 1 << 40)))
        yield copy

    @contextlib.contextmanager
    def replacement(self):
        disk = FakeDisk(self.rng)
        yield disk
        self.disk = disk


async def run_member(world, home, store, address, settings=None, started=lambda member: None):
    """One master of a group, until cancelled. It does not resign, as a killed process would not."""
    member = Member(world, home, store, settings or Settings())
    await world.network.listen(address, member.front.handlers, member.front.accepted)
    started(member)
    await member.run(address, lambda: None)
