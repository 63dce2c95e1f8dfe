"""A file that is open stays whole, whoever replaces it."""

import os

import trio

from gfs_proto import methods
from gfs_proto.admin_pb2 import Configure

_VERSION_BYTES = 5000


def _version(number):
    return number.to_bytes(2) * (_VERSION_BYTES // 2)


class Replacing:
    """A file is published by renaming a new one over it, with no trash to keep the old one."""

    def __init__(self, sim, home):
        self.sim, self.rng, self.home, self.path = sim, sim.rng, home, f"{home}/current"
        self.count = 0
        self.began, self.acknowledged = {0: 0}, {0: 0}

    async def prepare(self, mount):
        await mount.call(methods.CONFIGURE, Configure(ino=(await mount.node(self.home)).ino, keep_seconds=0))
        await mount.create(self.path, _version(0))

    def start(self, nursery):
        nursery.start_soon(lambda: self.sim.repeat(self._publish))
        for client in self.sim.clients:
            nursery.start_soon(lambda c=client: self.sim.repeat(self._hold, client=c, rest_seconds=0.02))

    async def _publish(self, mount):
        self.count = number = self.count + 1
        async with mount.open(draft := f"{self.home}/{number}", os.O_CREAT | os.O_WRONLY) as handle:
            await mount.write(handle, 0, _version(number))
            if self.rng.random() < 0.5:
                await mount.flush(handle)
            self.began[number] = self.sim.tick()
            await mount.rename(draft, self.path)
            await mount.flush(handle)
        mount.note(f"published {number}")
        self.acknowledged[number] = self.sim.tick()

    async def _hold(self, mount):
        await self.check(mount, seconds=self.rng.choice([0, 0.02, 1.5]))

    async def check(self, mount, seconds=0):
        latest = max(self.acknowledged)
        async with mount.open(self.path) as handle:
            await trio.sleep(seconds)
            data = await mount.read(handle)
        number = int.from_bytes(data[:2])
        mount.note(f"read {number}")
        assert data == _version(number), f"version {number} is not whole"
        assert self.acknowledged.get(number, self.sim.tick()) >= self.began[latest], (
            f"version {number} is stale"
        )
