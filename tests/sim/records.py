"""Record append: each acknowledged record is there once, whole, in its place and in its writer's order."""

import math
import os
import struct
from dataclasses import dataclass

import trio

_HEAD = struct.Struct(">BH")


@dataclass
class Record:
    number: int
    data: bytes
    writer: tuple
    began: int
    acknowledged: float = math.inf
    offset: int | None = None  # as returned, or as first seen


@dataclass
class Cut:
    size: int
    began: int
    ended: float = math.inf
    acknowledged: bool = False


class Records:
    def __init__(self, sim, home):
        self.sim, self.rng, self.home, self.path = sim, sim.rng, home, f"{home}/log"
        self.records, self.cuts, self.extensions = [], [], []
        self.longest = self.rng.choice([40, 400, 1000])

    async def prepare(self, mount):
        await mount.create(self.path)

    def start(self, nursery):
        for number, client in enumerate([*self.sim.clients, self.sim.clients[0]]):
            nursery.start_soon(lambda n=number, c=client: self.sim.repeat(self._append, n, client=c))
        if self.rng.random() < 0.7:
            nursery.start_soon(lambda: self.sim.repeat(self.check, rest_seconds=0.03))

    def _new(self, writer):
        number = len(self.records)
        data = _HEAD.pack(0xA5, number) + self.rng.randbytes(self.rng.randint(1, self.longest))
        self.records.append(Record(number, data, writer, self.sim.tick()))
        return self.records[-1]

    async def _append(self, mount, thread):
        writer = mount.session, thread
        async with mount.open(self.path, os.O_WRONLY | os.O_APPEND) as handle:
            for _ in range(self.rng.randint(1, 2)):
                batch = [self._new(writer) for _ in range(self.rng.randint(1, 3))]
                mount.note(f"appends {[record.number for record in batch]}")
                if self.rng.random() < 0.6:
                    offsets = await mount.append(handle, [record.data for record in batch])
                    for record, offset in zip(batch, offsets, strict=True):
                        self._place(record, offset)
                else:
                    for record in batch:
                        await mount.write(handle, None, record.data)
                    await trio.sleep(self.rng.choice([0, 0, 0, 0.25]))
                    await mount.flush(handle)
                mount.note(f"appended {[(record.number, record.offset) for record in batch]}")
                for record in batch:
                    record.acknowledged = self.sim.tick()

    def _place(self, record, offset):
        assert record.offset in (None, offset), f"record {record.number} is at {record.offset} and {offset}"
        record.offset = offset

    def _parse(self, data):
        found, offset, last = {}, 0, {}
        while offset < len(data):
            if not data[offset] and (end := len(data) - len(data[offset:].lstrip(b"\0"))) in self.extensions:
                offset = end
                continue
            number = int.from_bytes(data[offset + 1 : offset + _HEAD.size])
            record = self.records[number] if number < len(self.records) else None
            assert record and data.startswith(record.data, offset), f"padding or a fragment at {offset}"
            assert number not in found, f"record {number} is there twice"
            assert number > last.get(record.writer, -1), f"record {number} is out of order"
            self._place(record, offset)
            found[number], last[record.writer] = record, number
            offset += len(record.data)
        return found

    async def check(self, mount):
        began = self.sim.tick()
        mount.note("reads the log")
        size = (await mount.stat(await mount.node(self.path))).size
        data = await mount.read_all(self.path)
        mount.note(f"read {len(data)} of {size}")
        if any(cut.ended > began for cut in self.cuts):
            return []  # a read is not one instant
        assert len(data) >= size, f"the log's size was {size}, and only {len(data)} bytes were read"
        found = self._parse(data)
        for record in self.records:
            offset = math.inf if record.offset is None else record.offset
            cuts = [cut for cut in self.cuts if cut.ended > record.began and cut.size <= offset]
            if record.number in found:
                assert not any(cut.acknowledged and record.acknowledged < cut.began for cut in cuts), (
                    f"{record.number} outlived a cut"
                )
            if record.acknowledged < began and not cuts:
                assert record.number in found, f"record {record.number} is lost"
                assert record.offset < size, f"the size {size} leaves out record {record.number}"
        return list(found.values())


class TruncatedRecords(Records):
    """One task cuts the log back to the start of some record, while the others append."""

    def start(self, nursery):
        super().start(nursery)
        nursery.start_soon(lambda: self.sim.repeat(self._truncate, rest_seconds=0.04))

    async def _truncate(self, mount):
        if self.cuts and self.cuts[-1].ended == math.inf:  # its outcome is unknown until its session is over
            if not await self.sim.has_ended(self._cutter):
                return
            self.cuts[-1].ended = self.sim.tick()
        node = await mount.node(self.path)
        size = self.rng.choice([0, *(record.offset for record in await self.check(mount))])
        self.cuts.append(cut := Cut(size, self.sim.tick()))
        self._cutter = mount.session
        mount.note(f"truncates to {size}")
        await mount.change(node, size=size)
        mount.note("truncated")
        cut.ended, cut.acknowledged = self.sim.tick(), True


class ExtendedRecords(Records):
    """One task grows the log by a hole, while the others append. No later record may land in the hole."""

    floor = 0

    def start(self, nursery):
        super().start(nursery)
        nursery.start_soon(lambda: self.sim.repeat(self._extend, rest_seconds=0.04))

    def _new(self, writer):
        record = super()._new(writer)
        record.floor = self.floor
        return record

    def _place(self, record, offset):
        assert offset >= record.floor, f"record {record.number} is in a hole that was made before it"
        super()._place(record, offset)

    async def _extend(self, mount):
        node = await mount.node(self.path)
        size = (await mount.stat(node)).size + self.rng.randint(1, self.rng.choice([500, 6000]))
        self.extensions.append(size)
        mount.note(f"extends to {size}")
        await mount.change(node, size=size, grow_only=True)
        mount.note("extended")
        self.floor = max(self.floor, size)
