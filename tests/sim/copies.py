"""Snapshots under writers, and changes to the number of replicas."""

import os

from gfs_proto import methods
from gfs_proto.admin_pb2 import Configure, DeleteSnapshot, Snapshot
from sim.cells import Cells
from sim.mount import split

_FILES = "a", "b", "inner/c"
_SLOT_BYTES = 512
_SCRIBBLE = b"\xff" * _SLOT_BYTES


def _slot(number):
    return number.to_bytes(2) * (_SLOT_BYTES // 2)


class Snapshots:
    """Numbered writes go to several files, each after the last. A point in time holds a prefix of them."""

    def __init__(self, sim, home):
        self.sim, self.rng, self.home, self.source = sim, sim.rng, home, f"{home}/source"
        self.appending = self.rng.random() < 0.5
        self.count, self.acknowledged = 0, []
        self.floors = {}  # snapshot -> the last write acknowledged before it was asked for
        self.made = {}  # snapshot -> its writes

    async def prepare(self, mount):
        await mount.mkdir(self.source)
        await mount.mkdir(f"{self.source}/inner")
        for name in _FILES:
            await mount.create(f"{self.source}/{name}")

    def start(self, nursery):
        client = self.rng.choice([None, self.sim.clients[0]])
        nursery.start_soon(lambda: self.sim.repeat(self._write, client=client, rest_seconds=0.001))
        nursery.start_soon(lambda: self.sim.repeat(self._snapshot, rest_seconds=0.03))

    async def _write(self, mount):
        for _ in range(3):
            self.count = number = self.count + 1
            row, column = divmod(number, len(_FILES))
            async with mount.open(f"{self.source}/{_FILES[column]}", os.O_WRONLY) as handle:
                await mount.write(handle, None if self.appending else row * _SLOT_BYTES, _slot(number))
                await mount.flush(handle)
            mount.note(f"wrote {number}")
            self.acknowledged.append(number)

    async def _writes_in(self, mount, path):
        found = set()
        for name in _FILES:
            data = await mount.read_all(f"{path}/{name}")
            for at in range(0, len(data), _SLOT_BYTES):
                number = int.from_bytes(data[at : at + 2])
                assert data[at : at + _SLOT_BYTES] == _slot(number), f"{path}/{name} is torn at {at}"
                assert number <= self.count, f"{path}/{name} has another tree's write"
                found.add(number)
        return found - {0}

    async def _check_snapshot(self, mount, path):
        found = await self._writes_in(mount, path)
        last = max([self.floors[path], *found])
        missing = [number for number in self.acknowledged if number <= last and number not in found]
        assert not missing, f"{path} is no point in time: it has write {last} and lacks {missing}"
        assert self.made.setdefault(path, found) == found, f"{path} has changed"

    async def _snapshot(self, mount):
        path, read_only = f"{self.home}/copy{self.sim.tick()}", self.rng.random() < 0.3
        source, parent = await mount.node(self.source), await mount.node(self.home)
        self.floors[path] = max(self.acknowledged, default=0)
        mount.note(f"makes {path}")
        request = Snapshot(source=source.ino, parent=parent.ino, name=split(path)[1], read_only=read_only)
        await mount.call(methods.SNAPSHOT, request)
        mount.note(f"made {path}")
        ceiling = self.count
        await self._check_snapshot(mount, path)
        assert max(self.made[path], default=0) <= ceiling, f"{path} has a write that came after it"
        if self.rng.random() < 0.5:
            del self.floors[path], self.made[path]
            if not read_only:
                await mount.create(f"{path}/{self.rng.choice(_FILES)}", _SCRIBBLE)
            await mount.call(methods.DELETE_SNAPSHOT, DeleteSnapshot(parent=parent.ino, name=split(path)[1]))
            assert not await mount.find(path), f"{path} outlived its deletion"

    async def check(self, mount):
        missing = set(self.acknowledged) - await self._writes_in(mount, self.source)
        assert not missing, f"writes {sorted(missing)} are lost"
        for path in self.floors:
            if path in self.made or await mount.find(path):  # all of it, or nothing
                await self._check_snapshot(mount, path)


class Replication(Cells):
    """The file's replicas change, and it is shared with snapshots that ask for other numbers."""

    def start(self, nursery):
        super().start(nursery)
        nursery.start_soon(lambda: self.sim.repeat(self._configure, rest_seconds=0.04))

    async def _configure(self, mount):
        file, home = await mount.node(self.path), await mount.node(self.home)
        if self.rng.random() < 0.3:
            mount.note("makes a snapshot")
            name = b"copy%d" % self.sim.tick()
            await mount.call(methods.SNAPSHOT, Snapshot(source=file.ino, parent=home.ino, name=name))
        replicas = self.rng.randint(2, len(self.sim.chunkservers))
        mount.note(f"asks for {replicas} replicas")
        await mount.call(
            methods.CONFIGURE, Configure(ino=self.rng.choice([file, home]).ino, replicas=replicas)
        )
