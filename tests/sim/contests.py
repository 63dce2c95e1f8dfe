"""Clients that compete: for a lock that guards a counter, for ranges of a file, and for names."""

import contextlib
import errno
import math
import os
from collections import defaultdict

import trio

from gfs_proto import limits
from gfs_proto.attrs import RENAME_NOREPLACE
from gfs_proto.locks import WHOLE_FILE
from gfs_proto.metadata_pb2 import Lock


class Counter:
    def __init__(self, sim, home):
        self.sim, self.rng, self.home, self.path = sim, sim.rng, home, f"{home}/counter"
        self.flock = self.rng.random() < 0.5
        self.offset = self.rng.choice([0, 5000])
        self.written = self.acknowledged = 0  # the highest of each
        self.counted = set()

    async def prepare(self, mount):
        await mount.create(self.path)

    def start(self, nursery):
        for client in [*self.sim.clients, self.sim.clients[0]]:
            nursery.start_soon(lambda c=client: self.sim.repeat(self._count, client=c))

    async def _read(self, mount, handle):
        floor = self.acknowledged
        value = int.from_bytes(await mount.read(handle, self.offset, 8))
        assert floor <= value <= self.written, f"the counter shows {value}, after {floor} was acknowledged"
        return value

    async def _count(self, mount):
        locking, owner = mount.vfs.locking, self.sim.tick()
        async with mount.open(self.path, os.O_RDWR) as handle:
            try:
                lock = Lock(owner=owner, kind=Lock.EXCLUSIVE, end=WHOLE_FILE, flock=self.flock)
                await locking.lock(handle, lock, wait=True)
                value = await self._read(mount, handle) + 1
                mount.note(f"counts {value}")
                self.written = max(self.written, value)
                await mount.write(handle, self.offset, value.to_bytes(8))
                await trio.sleep(self.rng.choice([0, 0, 0, 0.25]))
                await locking.unlock(handle, Lock(owner=owner, end=WHOLE_FILE, flock=self.flock))
                if not self.sim.disks_filled:
                    self.acknowledged = max(self.acknowledged, value)
                await mount.flush(handle)
            finally:
                if not mount.dead:
                    with trio.CancelScope(shield=True):  # the kernel does not interrupt a release
                        await locking.release(handle)
        mount.note(f"counted {value}")
        assert value not in self.counted, f"two clients counted {value}"
        self.counted.add(value)
        self.acknowledged = max(self.acknowledged, value)

    async def check(self, mount):
        async with mount.open(self.path) as handle:
            await self._read(mount, handle)


class Ranges:
    """Owners lock and unlock bytes in bursts, so that custody of the file's locks comes and goes."""

    BYTES = 3

    def __init__(self, sim, home):
        self.sim, self.rng, self.home, self.path = sim, sim.rng, home, f"{home}/ranges"
        self.held = {}  # (owner, byte) -> the session and the kind, while the lock is surely held
        self.asked = {}  # (owner, byte) -> when it surely no longer was

    async def prepare(self, mount):
        await mount.create(self.path)

    def start(self, nursery):
        for client in [*self.sim.clients, self.sim.clients[0]]:
            rest_seconds = self.rng.choice([0.005, 0.1, 0.5])
            nursery.start_soon(
                lambda c=client, r=rest_seconds: self.sim.repeat(self._burst, client=c, rest_seconds=r)
            )

    async def _burst(self, mount):
        owner = self.sim.tick()
        async with mount.open(self.path, os.O_RDWR) as handle:
            try:
                for _ in range(self.rng.randint(1, 20)):
                    byte, kind = self.rng.randrange(self.BYTES), self.rng.choice(Lock.Kind.values())
                    await self._set(mount, handle, Lock(owner=owner, kind=kind, start=byte, end=byte + 1))
                    await trio.sleep(self.rng.choice([0, 0, 0.002]))
            finally:
                for byte in range(self.BYTES):
                    self.held.pop((owner, byte), None)
                if not mount.dead:
                    with trio.CancelScope(shield=True):
                        await mount.vfs.locking.release(handle)
                for byte in range(self.BYTES):
                    self._let_go(mount, handle, (owner, byte))

    def _let_go(self, mount, handle, key):
        if key in self.asked and not (mount.dead or handle.dead):
            self.asked[key] = min(self.asked[key], self.sim.tick())

    async def _set(self, mount, handle, lock):
        key, session, began = (lock.owner, lock.start), mount.session, self.sim.tick()
        self.held.pop(key, None)
        if not lock.kind:
            await mount.vfs.locking.unlock(handle, lock)
            self._let_go(mount, handle, key)
            return
        self.asked[key], patient_until = math.inf, trio.current_time() + limits.LOCK_WAIT_SECONDS
        try:
            await mount.vfs.locking.lock(handle, lock, wait=False)
        except OSError as error:
            if error.errno != errno.EAGAIN:
                raise
            rivals = [end for other, end in self.asked.items() if other != key and other[1] == lock.start]
            excused = trio.current_time() >= patient_until  # a recall has gone unanswered
            assert excused or max(rivals, default=0) > began, f"{key} was refused a lock that was free"
            return
        if await self.sim.has_ended(session):
            return
        for other, (its_session, kind) in list(self.held.items()):
            if other[1] == lock.start and Lock.EXCLUSIVE in (kind, lock.kind):
                lost = await self.sim.has_ended(its_session) or await self.sim.has_ended(session)
                assert lost, f"{key} and {other} hold conflicting locks"
        self.held[key] = session, lock.kind

    async def check(self, mount):
        async with mount.open(self.path, os.O_RDWR) as handle:
            try:
                await mount.vfs.locking.lock(handle, Lock(kind=Lock.EXCLUSIVE, end=WHOLE_FILE), wait=True)
            finally:
                await mount.vfs.locking.release(handle)


class Race:
    """All try to create each job, and then to take it by renaming it. At most one may win each race."""

    def __init__(self, sim, home):
        self.sim, self.home = sim, home
        self.made, self.taken = {}, {}
        self.tries = defaultdict(int)  # calls on each name that have not been refused

    async def prepare(self, mount):
        await mount.mkdir(f"{self.home}/taken")

    def start(self, nursery):
        for client in self.sim.clients:
            rest_seconds = self.sim.rng.choice([0.001, 0.03])
            nursery.start_soon(
                lambda c=client, r=rest_seconds: self.sim.repeat(self._race, client=c, rest_seconds=r)
            )

    async def _race(self, mount):
        job = max(self.made, default=-1) + 1
        if len(self.made) % 2 and len(self.taken) < len(self.made) and self.sim.rng.random() < 0.5:
            await self._take(mount, min(self.made.keys() - self.taken.keys()))
            return
        while not await self._make(mount, job):
            job += 1

    async def _make(self, mount, job):
        path, data = f"{self.home}/{job}", b"%d" % self.sim.tick()
        self.tries[path] += 1
        try:
            async with mount.open(path, os.O_CREAT | os.O_EXCL | os.O_WRONLY) as handle:
                await mount.write(handle, 0, data)
                await mount.flush(handle)
        except FileExistsError:
            self.tries[path] -= 1
            assert self.tries[path], f"{path} exists, and nobody made it"
            return False
        mount.note(f"made {job}")
        assert job not in self.made, f"job {job} was made twice"
        self.made[job] = data
        await mount.link(path, f"{path}.open")
        return True

    async def _take(self, mount, job):
        with contextlib.suppress(FileNotFoundError):
            path = f"{self.home}/taken/{job}.{self.sim.tick()}"
            await mount.rename(f"{self.home}/{job}.open", path, RENAME_NOREPLACE)
            mount.note(f"took {job}")
            assert job not in self.taken, f"job {job} was taken twice"
            self.taken[job] = path

    async def check(self, mount):
        for job, data in self.made.items():
            for path in {f"{self.home}/{job}": 0, self.taken.get(job, f"{self.home}/{job}"): 0}:
                assert await mount.read_all(path) == data, f"{path} is not what its maker wrote"
