"""The real masters, chunkservers and clients as processes that can be killed and started again."""

import copy
import errno
import math
from dataclasses import dataclass
from functools import partial

import trio

from gfs_proto.errors import refusal
from gfs_proto.world import World
from gfs_server.chunkserver import reporting
from gfs_server.chunkserver.replicas import Replicas
from gfs_server.master.journal import LocalLog
from gfs_server.master.master import Front, lead
from gfs_server.master.state import Settings
from gfs_server.storage.disk import DiskFullError
from gfsfuse.client.session import Target
from gfsfuse.vfs.cache import Kernel
from gfsfuse.vfs.vfs import open_vfs
from sim.disk import FakeBulk, FakeDisk
from sim.log import FakeHome, run_member
from sim.mount import Mount

_EPOCH_SECONDS = 1_800_000_000


class MoodyDisk(FakeDisk):
    slowness_seconds = 0
    refusals = 0  # the chance that a write finds the disk full, as when another program shares it

    def write(self, batch):
        if self.refusals and self.rng.random() < self.refusals:
            raise DiskFullError("no space left")
        super().write(batch)

    async def sync(self):
        if self.slowness_seconds:
            await trio.sleep(self.rng.uniform(0, self.slowness_seconds))
        await super().sync()


class Process:
    def __init__(self, sim, host):
        self.sim, self.host = sim, host
        self.skew_seconds = sim.rng.choice([0, 0.01, 5, 3600]) * sim.rng.uniform(-1, 1)
        self.scope = None  # while it runs
        self._gone = trio.Event()

    def now_ns(self):
        return int((_EPOCH_SECONDS + self.skew_seconds + trio.current_time()) * 1e9)

    def start(self):
        async def run(scope, gone):
            with scope:
                async with self.sim.fabric.open(self.host) as network:
                    await self.serve(World(network, self.now_ns, self.sim.rng))
            gone.set()

        self.scope, self._gone = trio.CancelScope(), trio.Event()
        self.sim.nursery.start_soon(run, self.scope, self._gone)

    async def kill(self):
        scope, self.scope = self.scope, None
        scope.cancel()
        await self._gone.wait()

    def cut_power(self):
        self.disk.power_cut()


class MasterHost(Process):
    def __init__(self, sim, host):
        super().__init__(sim, host)
        self.front = None
        self.wipe()

    @property
    def disk(self):
        return self.home.disk

    @property
    def leading(self):
        master = self.scope and self.front and self.front.master
        return master if master and master.state.journal.log.leading() else None

    def wipe(self):
        self.home = FakeHome(self.sim.rng, MoodyDisk(self.sim.rng))

    async def serve(self, world):
        address, self.front = f"{self.host}:7100", None
        if etcd := self.sim.etcd:
            store = etcd.client(self.host)
            await run_member(
                world, self.home, store, address, started=lambda member: setattr(self, "front", member.front)
            )
        async with lead(world, self.disk, LocalLog(), Settings()) as master:
            self.front = Front()
            self.front.serve(master)
            await world.network.listen(address, self.front.handlers, self.front.accepted)
            await trio.sleep_forever()


@dataclass
class Folder:
    server_id: int
    cluster: str = ""

    def join(self, cluster):
        self.cluster = cluster


class ChunkserverHost(Process):
    def __init__(self, sim, host, rack):
        super().__init__(sim, host)
        self.rack = rack
        self.wipe()

    def wipe(self):
        rng = self.sim.rng
        self.folder = Folder(int(self.host[1:]) << 16 | rng.getrandbits(16))
        self.disk = MoodyDisk(rng)
        self.bulk = FakeBulk(rng, self.disk)

    def backup(self):
        rng = self.sim.rng
        folder, disk, bulk = copy.deepcopy((self.folder, self.disk, self.bulk), {id(rng): rng})
        disk.power_cut()
        disk.capacity, disk.slowness_seconds, disk.refusals, disk.fail_next_sync = 1 << 40, 0, 0, False
        return folder, disk, bulk

    async def serve(self, world):
        self.replicas = Replicas(self.disk, self.bulk)
        settings = reporting.Settings(self.sim.addresses, f"{self.host}:7200", self.rack, self.host)
        await reporting.serve(world, self.folder, self.replicas, settings, partial(setattr, self, "server"))


class ClientHost(Process):
    mount = None  # while it works
    _life = None

    async def serve(self, world):
        await self.sim.nursery.start(self._mount, world, self.scope)
        await trio.sleep_forever()

    async def _mount(self, world, process, task_status):
        """Apart from the network's task, which a kill ends first: a dead process says no goodbye."""
        target = Target(self.sim.addresses, label=self.host, timeout=math.inf, connect_seconds=math.inf)
        self._leaving, self._left = leaving, left = trio.Event(), trio.Event()
        self._life = trio.CancelScope()
        task_status.started()
        with self._life:
            if not process.cancel_called:
                async with open_vfs(world, target, Kernel()) as vfs:
                    self.mount = Mount(self.sim, self.host, vfs)
                    await leaving.wait()
        left.set()

    def stop_mount(self):
        if mount := self.mount:
            self.mount = None
            mount.die()
            session = mount.vfs.session
            session.peer = None
            for request in session.outstanding.values():  # some waits are shielded from cancellation
                request.finish(None, refusal(errno.EIO))
            session.outstanding.clear()
            mount.vfs.cache.nursery.cancel_scope.cancel()
        if self._life:
            self._life.cancel()

    async def kill(self):
        self.stop_mount()
        await super().kill()

    async def unmount(self):
        scope, self.scope = self.scope, None  # so that no fault strikes it meanwhile
        mount, self.mount = self.mount, None
        mount.interrupt()
        await self.sim.until(lambda: not mount.attempts, 0.01)
        self._leaving.set()
        await self._left.wait()
        self.scope = scope
        await super().kill()

    def cut_power(self):
        pass
