"""Stores held in memory that forget what was not synced, for the simulation."""

import contextlib
import pickle
from pathlib import Path

import trio
from sortedcontainers import SortedDict

from gfs_server.chunkserver.pieces import SMALL
from gfs_server.storage.bulk import INDEX_BITS
from gfs_server.storage.disk import DamageError, DiskError, DiskFullError


def flipped(rng, data):
    at = rng.randrange(len(data))
    return data[:at] + bytes([data[at] ^ 1 << rng.randrange(8)]) + data[at + 1 :]


class FakeDisk:
    def __init__(self, rng, capacity=1 << 40):
        self.rng = rng
        self.capacity = capacity
        self.bulk = None  # a FakeBulk that shares the capacity
        self.failed = ""
        self.fail_next_sync = False
        self.used_bytes = 0
        self._rows = SortedDict()
        self._unreadable = set()
        self._undo = []  # for each unsynced batch, the values that it replaced
        self._synced_batches = 0
        self._power_cuts = 0

    def get(self, key):
        if key in self._unreadable:
            raise DamageError(f"{key!r} is unreadable")
        return self._rows.get(key)

    def get_many(self, keys):
        return [self.get(key) for key in keys]

    def scan(self, start, end, limit):
        keys = self._rows.irange(start, end, (True, False))
        return [(key, self.get(key)) for _, key in zip(range(limit), keys, strict=False)]

    def last(self, start, end):
        key = next(self._rows.irange(start, end, (True, False), reverse=True), None)
        return None if key is None else (key, self.get(key))

    def write(self, batch):
        if self.failed:
            raise DiskError(self.failed)
        if not all(
            type(key) is bytes and (value is None or type(value) is bytes) for key, value in batch.items()
        ):
            raise TypeError("RocksDB takes only bytes")
        growth = sum(len(value or b"") - len(self._rows.get(key, b"")) for key, value in batch.items())
        if growth > self.space()[1] and None not in batch.values():  # the real one has ballast for deletions
            raise DiskFullError("no space left")
        self._undo.append({key: self._rows.get(key) for key in batch})
        self._apply(batch)

    def _apply(self, batch):
        for key, value in batch.items():
            self._unreadable.discard(key)
            self.used_bytes += len(value or b"") - len(self._rows.get(key, b""))
            if value is None:
                self._rows.pop(key, None)
            else:
                self._rows[key] = value

    async def sync(self):
        target, power_cuts = self._synced_batches + len(self._undo), self._power_cuts
        await trio.sleep(self.rng.uniform(0.0001, 0.005))
        if power_cuts != self._power_cuts:
            raise DiskError("the power was cut")
        if self.fail_next_sync:
            self.fail_next_sync = False
            self.failed = "a sync failed"
        if self.failed:
            raise DiskError(self.failed)
        if target > self._synced_batches:
            del self._undo[: target - self._synced_batches]
            self._synced_batches = target

    async def compact(self, start, end):
        await trio.sleep(self.rng.uniform(0.001, 0.05))

    def space(self):
        return self.capacity, max(
            0, self.capacity - self.used_bytes - (self.bulk.used_bytes if self.bulk else 0)
        )

    def checkpoint(self, path):
        Path(path).write_bytes(pickle.dumps(dict(self._rows)))

    @classmethod
    def from_checkpoint(cls, rng, path):
        disk = cls(rng)
        disk._apply(pickle.loads(Path(path).read_bytes()))
        return disk

    def close(self):
        pass

    def power_cut(self):
        """Keep what was synced and a prefix of the rest. The store is then ready for a new process."""
        for _ in range(self.rng.randint(0, len(self._undo))):
            self._apply(self._undo.pop())
        self._undo.clear()
        self._power_cuts += 1
        self.failed = ""

    def rot(self, prefixes=(b"b", SMALL)):
        """Flip a bit of a small piece, or make another key unreadable until it is next written.

        Returns the key, or None if no key has one of the prefixes (by default, blocks and pieces).
        """
        keys = [key for key in self._rows if key.startswith(prefixes)]
        if not keys:
            return None
        key = self.rng.choice(keys)
        if key.startswith(SMALL) and self._rows[key]:
            self._rows[key] = flipped(self.rng, self._rows[key])
        else:
            self._unreadable.add(key)
        return key


class FakeBulk:
    def __init__(self, rng, disk=None):
        """Given a FakeDisk, the two share its capacity."""
        self.rng = rng
        self.capacity = 1 << 40
        self.used_bytes = 0
        self._disk = disk
        self._pieces = SortedDict()
        if disk is not None:
            disk.bulk = self

    @contextlib.asynccontextmanager
    async def draft(self, run, pieces):
        await trio.sleep(self.rng.choice([0, 0.002, 0.05]))
        yield

    def store(self, run, pieces):
        assert run > self.last_run(), "a run's number was used twice"
        pieces = [bytes(piece) for piece in pieces]
        size = sum(map(len, pieces))
        if size > (self._disk.space()[1] if self._disk else self.capacity - self.used_bytes):
            raise DiskFullError("no space left")
        self._pieces.update(enumerate(pieces, run << INDEX_BITS))
        self.used_bytes += size

    def get_many(self, addresses):
        return [self._pieces.get(address) for address in addresses]

    def last_run(self):
        return self._pieces.peekitem()[0] >> INDEX_BITS if self._pieces else 0

    async def drop(self, runs):
        await trio.sleep(self.rng.uniform(0.001, 0.05))
        for run, indexes in runs:
            first = run << INDEX_BITS
            for address in list(self._pieces.irange(first, first + (1 << INDEX_BITS) - 1)):
                if indexes is None or address - first in indexes:
                    self.used_bytes -= len(self._pieces.pop(address))
        await trio.sleep(self.rng.uniform(0.001, 0.05))

    def close(self):
        pass

    def power_cut(self):
        """Nothing is lost: a run is durable once it is stored."""

    def rot(self):
        """Flip a bit of a piece. Returns its address, or None if nothing is stored."""
        if not self._pieces:
            return None
        address = self.rng.choice(self._pieces.keys())
        self._pieces[address] = flipped(self.rng, self._pieces[address])
        return address
