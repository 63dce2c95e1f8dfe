"""What goes wrong. Each fault undoes itself in the end, and none destroys the last good copy of anything.

Only one chunkserver in a run, the victim, ever loses synced data.
"""

import contextlib
from collections import Counter

import trio

from gfs_proto import limits, methods
from gfs_proto.admin_pb2 import Drain, GetStatus
from gfs_proto.errors import PeerError
from gfs_proto.metadata_pb2 import Chunk
from gfs_server.master import keys
from sim import log


class Faults:
    def __init__(self, sim):
        self.sim, self.rng = sim, sim.rng
        self.victim = self.rng.choice(sim.chunkservers)
        self._cuts = Counter()
        self._wiped_master = False

    def _a_while(self):
        return self.rng.choice([0.01, 0.3, 1, 4]) * self.rng.uniform(0.5, 1)

    def _hosts(self):
        return [process.host for process in self.sim.processes] + [log.HOST] * bool(self.sim.etcd)

    def _around(self, host):
        return [pair for other in self._hosts() if other != host for pair in ((host, other), (other, host))]

    @contextlib.contextmanager
    def _cut(self, pairs):
        self._cuts.update(pairs)
        self._rewire()
        yield
        self._cuts.subtract(pairs)
        self._rewire()

    def _rewire(self):
        self.sim.fabric.heal()
        for pair in +self._cuts:
            self.sim.fabric.cut(*pair)

    async def _stop(self, process, seconds, power=False, wipe=False):
        """A host that loses its power sends no resets."""
        if not process.scope or (wipe and process is self.victim and self._holds_a_last_copy()):
            return
        self.sim.note(f"{process.host} {'is wiped' if wipe else 'loses power' if power else 'dies'}")
        with self._cut(self._around(process.host) if power else []):
            await process.kill()
            if power:
                process.cut_power()
            if wipe:
                process.wipe()
            await trio.sleep(seconds)
        self.sim.note(f"{process.host} starts")
        process.start()

    async def _partition(self, pairs, seconds):
        sim, masters = self.sim, [master.host for master in self.sim.masters]
        sim.cut_off.update(host for pair in pairs if set(pair).intersection(masters) for host in pair)
        self.sim.note(f"cut for {seconds:.2f} s: {' '.join(f'{a}>{b}' for a, b in pairs)}")
        with self._cut(pairs):
            await trio.sleep(seconds)

    def _holds_a_last_copy(self):
        """Full disks can keep a chunk at one replica for as long as they are full."""
        if not self.sim.disks_filled:
            return False
        master, alone = self.sim.master, [self.victim.folder.server_id]
        rows = master.state.journal.rows(keys.CHUNK) if master else ()
        return not master or any(Chunk.FromString(value).members == alone for _, value in rows)

    def _leader(self):
        return next((master for master in self.sim.masters if master.leading), self.sim.masters[0])

    async def chunkserver_crash(self):
        await self._stop(self.rng.choice(self.sim.chunkservers), self._a_while())

    async def chunkserver_power_cut(self):
        await self._stop(self.rng.choice(self.sim.chunkservers), self._a_while(), power=True)

    async def chunkserver_wipe(self):
        await self._stop(self.victim, self._a_while(), wipe=True)

    async def chunkserver_rollback(self):
        """The victim comes back with an old copy of its folder."""
        victim, old = self.victim, self.victim.backup()
        await self.sim.frames_pass(self.rng.randint(20, 200))
        if victim.scope and not self._holds_a_last_copy():
            self.sim.note(f"{victim.host} is rolled back")
            await victim.kill()
            victim.folder, victim.disk, victim.bulk = old
            victim.start()

    async def last_one_standing(self):
        """All other chunkservers are down for a moment, and then the victim's disk is lost."""
        seconds = self.rng.uniform(0.05, 1)
        async with trio.open_nursery() as nursery:
            for server in self.sim.chunkservers:
                if server is not self.victim:
                    nursery.start_soon(self._stop, server, seconds)
            await trio.sleep(seconds - 0.01)
            await self._stop(self.victim, 0.01, wipe=True)

    async def master_crash(self):
        await self._stop(self._leader(), self._a_while(), power=self.rng.random() < 0.5)

    async def long_master_outage(self):
        await self._stop(self._leader(), limits.SESSION_SECONDS + 1)

    async def drain(self):
        """Not a fault, but it moves every chunk of a server while the others strike."""
        name = self.rng.choice(self.sim.chunkservers).host
        with contextlib.suppress(OSError, PeerError):
            await self.sim.administer(methods.DRAIN, Drain(server=name))
        await trio.sleep(self._a_while())
        while True:
            with contextlib.suppress(PeerError):
                listed = (await self.sim.administer(methods.GET_STATUS, GetStatus())).chunkservers
                for server in listed:
                    if server.record.draining:
                        with contextlib.suppress(FileNotFoundError):  # it was wiped, and holds nothing
                            cancel = Drain(server=f"{server.record.id:x}", cancel=True)
                            await self.sim.administer(methods.DRAIN, cancel)
                if any(server.record.address.startswith(f"{name}:") for server in listed):
                    return  # a drained server is not listed while it is away
            await trio.sleep(0.1)

    async def failover(self):
        """The leader's disk is deleted, once, and the standbys carry on."""
        wipe, self._wiped_master = not self._wiped_master, True
        await self._stop(self._leader(), self._a_while(), power=self.rng.random() < 0.5, wipe=wipe)

    async def leader_cut_off(self):
        host = self._leader().host
        pairs = self.rng.choice([self._around(host), [(host, log.HOST)], [(log.HOST, host)]])
        await self._partition(pairs, self.rng.uniform(2, 7))

    async def client_crash(self):
        await self._stop(self.rng.choice(self.sim.clients), self._a_while(), power=self.rng.random() < 0.3)

    async def client_cut_off(self):
        """For about as long as its session lasts. It may still reach the chunkservers."""
        host = self.rng.choice(self.sim.clients).host
        pairs = self.rng.choice([self._around(host), [(host, master.host) for master in self.sim.masters]])
        await self._partition(pairs, limits.SESSION_SECONDS + self.rng.uniform(-2, 2))

    async def signals(self):
        """A client's calls are interrupted. The model of a tree cannot tell when such a call is over."""
        if "Tree" not in self.sim.workloads and (mount := self.rng.choice(self.sim.clients).mount):
            mount.note("is interrupted")
            mount.interrupt()

    async def remount(self):
        """A client leaves in good order, with calls interrupted and data unsent."""
        client = self.rng.choice(self.sim.clients)
        if mount := client.mount:
            mount.note("unmounts")
            await client.unmount()
            client.start()

    async def blackout(self):
        sim = self.sim
        async with trio.open_nursery() as nursery:
            for process in sim.masters + sim.chunkservers + sim.clients * (self.rng.random() < 0.2):
                nursery.start_soon(self._stop, process, self.rng.uniform(0.01, 0.5), True)

    async def partition(self):
        hosts = self._hosts()
        self.rng.shuffle(hosts)
        few, rest = hosts[: (count := self.rng.randint(1, 3))], hosts[count:]
        pairs = [(a, b) for a in few for b in rest]
        shapes = pairs, [(b, a) for a, b in pairs], self.rng.sample(pairs, 2), self._around(few[0])
        await self._partition(self.rng.choice(shapes), self._a_while())

    async def lost_replies(self):
        """Connections break with whatever is in flight, again and again."""
        for _ in range(self.rng.randint(1, 8)):
            if ends := list(self.sim.fabric.ends):
                end = self.rng.choice([end for end in ends if end.wire] or ends)
                self.sim.note(f"reset {end.host} {end.other.host}")
                self.sim.fabric.reset(end.host, end.other.host)
            await self.sim.frames_pass(self.rng.randint(1, 30))

    async def hiccups(self):
        """One direction of one link stands still for a moment, so that others overtake it."""
        for _ in range(self.rng.randint(1, 10)):
            if busy := [(end.other.host, end.host) for end in self.sim.fabric.ends if end.wire]:
                self.sim.note(f"hiccup on {(pair := self.rng.choice(busy))}")
                self.sim.nursery.start_soon(self._hold, pair, self.rng.uniform(0.005, 0.05))
            await self.sim.frames_pass(self.rng.randint(1, 20))

    async def _hold(self, pair, seconds):
        with self._cut([pair]):
            await trio.sleep(seconds)

    async def delays(self):
        self.sim.note("the network is slow")
        self.sim.fabric.stalls = self.rng.choice([0.03, 0.2]), self.rng.choice([0.02, 0.3])
        await trio.sleep(self._a_while())
        self.sim.fabric.stalls = None

    async def slow_disk(self):
        process = self.rng.choice(self.sim.chunkservers + self.sim.masters)
        self.sim.note(f"the disk of {process.host} is slow")
        disk = process.disk
        disk.slowness_seconds = self.rng.choice([0.05, 0.5])
        await trio.sleep(self._a_while())
        disk.slowness_seconds = 0

    async def bit_rot(self):
        for _ in range(self.rng.randint(1, 6)):
            if self._holds_a_last_copy():
                return
            store = self.rng.choice([self.victim.disk, self.victim.bulk])
            self.sim.note(f"{self.victim.host} rots at {store.rot()}")
            await self.sim.frames_pass(self.rng.randint(1, 30))

    async def full_disks(self):
        servers = self.rng.sample(self.sim.chunkservers, self.rng.randint(1, len(self.sim.chunkservers)))
        self.sim.note(f"filling {[server.host for server in servers]}")
        self.sim.disks_filled = True
        disks = [server.disk for server in servers]
        for disk in disks:
            used = disk.used_bytes + disk.bulk.used_bytes
            disk.capacity = (used + self.rng.randrange(limits.CHUNK_BYTES)) * 8 // 7 + 1
        await trio.sleep(self._a_while())
        for disk in disks:
            disk.capacity = 1 << 40

    async def refused_writes(self):
        server = self.rng.choice(self.sim.chunkservers)
        self.sim.note(f"the disk of {server.host} refuses some writes")
        self.sim.disks_filled = True
        disk = server.disk
        disk.refusals = 0.3
        await trio.sleep(self._a_while())
        disk.refusals = 0

    async def failed_sync(self):
        server = self.rng.choice(self.sim.chunkservers)
        self.sim.note(f"a sync of {server.host} will fail")
        disk = server.disk
        disk.fail_next_sync = True
        await trio.sleep(self._a_while())
        disk.fail_next_sync = False
        while disk.failed and server.disk is disk:
            await self._stop(server, 0.01, power=True)
            await trio.sleep(0.1)

    # These come alone in their run, so that the pause that they cause can be held to its bound.

    async def one_chunkserver_dies(self):
        await self._stop(self.victim, 3)

    async def one_chunkserver_is_cut_off(self):
        await self._partition(self._around(self.victim.host), 9)

    async def one_client_dies(self):
        await self._stop(self.rng.choice(self.sim.clients), 0.1, power=self.rng.random() < 0.5)

    async def nothing(self):
        pass


WEIGHTS = {
    "chunkserver_crash": 4,
    "chunkserver_power_cut": 3,
    "chunkserver_wipe": 3,
    "chunkserver_rollback": 2,
    "last_one_standing": 1,
    "master_crash": 4,
    "failover": 0.7,
    "leader_cut_off": 0.3,
    "client_crash": 1,
    "client_cut_off": 1,
    "signals": 2,
    "remount": 1,
    "blackout": 2,
    "partition": 4,
    "lost_replies": 6,
    "hiccups": 6,
    "delays": 3,
    "long_master_outage": 0.5,
    "drain": 1,
    "slow_disk": 2,
    "bit_rot": 3,
    "full_disks": 2,
    "refused_writes": 2,
    "failed_sync": 1,
}
NEED_STANDBYS = {"failover", "leader_cut_off"}
PAUSE_SECONDS_MAX = {
    "nothing": 2,
    "one_chunkserver_dies": 2,
    "one_chunkserver_is_cut_off": 8,
    "one_client_dies": 10,
}
