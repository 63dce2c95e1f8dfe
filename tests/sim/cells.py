"""Overwrites, holes and truncation of one file from all clients. Each cell of it is a register.

A read may give any write that was not overtaken before the read began. One write overtakes another if it
began after the other was acknowledged, or had returned on the same mount. A write in flight may reach one
mount before another, but once read it is never taken back: not from that mount, and not in the end.
"""

import math
import os
import struct
from dataclasses import dataclass, field

import trio

_CELL_BYTES = 64
_CELLS = 200  # a little over three chunks
_NAME = struct.Struct(">II")


@dataclass
class Write:
    number: int  # 0 writes zeros
    cells: range
    session: int
    began: float
    returned: float = math.inf
    acknowledged: float = math.inf
    seen: dict = field(default_factory=dict)  # cell -> {session of another mount: when it first read it}

    def precedes(self, other):
        return self.acknowledged < other.began or (
            self.session == other.session and self.returned < other.began
        )


def _content(number, cell):
    return _NAME.pack(number, cell if number else 0) * (_CELL_BYTES // _NAME.size)


class Cells:
    def __init__(self, sim, home):
        self.sim, self.rng, self.home, self.path = sim, sim.rng, home, f"{home}/cells"
        self.history = [[Write(0, range(_CELLS), 0, 0, 0, 0)] for _ in range(_CELLS)]
        self.count = 0
        self.last_read = None
        self.quiet = False

    async def prepare(self, mount):
        await mount.create(self.path)

    def start(self, nursery):
        for client in self.rng.sample(self.sim.clients, self.rng.randint(1, len(self.sim.clients))):
            nursery.start_soon(lambda c=client: self.sim.repeat(self._change, client=c))
        nursery.start_soon(lambda: self.sim.repeat(self._read, rest_seconds=0.02))

    def _begin(self, mount, cells, zeros=False):
        self.count += 1
        write = Write(0 if zeros else self.count, cells, mount.session, self.sim.tick())
        for cell in cells:
            self.history[cell].append(write)
        mount.note(f"writes {write.number} to {cells}")
        return write

    async def _change(self, mount):
        rng, writes = self.rng, []
        if emptied := rng.random() < 0.15:
            writes.append(self._begin(mount, range(_CELLS), zeros=True))
        async with mount.open(self.path, os.O_RDWR | (os.O_TRUNC if emptied else 0)) as handle:
            if emptied:
                writes[-1].returned = self.sim.tick()
            for _ in range(rng.randint(1, rng.choice([4, 4, 20]))):
                first, kind = rng.randrange(_CELLS), rng.random()
                cells = range(first, min(_CELLS, first + rng.randint(1, rng.choice([3, 70]))))
                if kind < 0.1:
                    writes.append(self._begin(mount, range(first, _CELLS), zeros=True))
                    await mount.change(handle.node, size=first * _CELL_BYTES)
                elif kind < 0.2:
                    writes.append(self._begin(mount, cells, zeros=True))
                    await mount.punch(handle, first * _CELL_BYTES, len(cells) * _CELL_BYTES)
                else:
                    writes.append(write := self._begin(mount, cells))
                    data = b"".join(_content(write.number, cell) for cell in cells)
                    await mount.write(handle, first * _CELL_BYTES, data)
                writes[-1].returned = self.sim.tick()
                if rng.random() < 0.2:
                    await self._read(mount)
                if rng.random() < 0.15:  # later writes then find their chunks leased
                    await handle.writing.drain()
            await trio.sleep(rng.choice([0, 0, 0, 0.25]))
            await mount.flush(handle)
        mount.note("flushed")
        for write in writes:
            write.acknowledged = self.sim.tick()

    async def _read(self, mount):
        began, session = self.sim.tick(), mount.session
        mount.note("reads")
        data = (await mount.read_all(self.path)).ljust(_CELLS * _CELL_BYTES, b"\0")
        ended = self.sim.tick()
        mount.note("has read")
        own = session if session == mount.session and not self.sim.disks_filled else None
        for cell, history in enumerate(self.history):
            content = data[cell * _CELL_BYTES : (cell + 1) * _CELL_BYTES]
            number = int.from_bytes(content[:4])
            assert content == _content(number, cell), f"cell {cell} holds bytes that nobody wrote there"
            visible = [
                write
                for write in history
                if min(
                    write.returned if write.session == own else write.acknowledged,
                    *(at for who, at in write.seen.get(cell, {}).items() if who == session or self.quiet),
                    ended,
                )
                < began
            ]
            sources = [
                write
                for write in history
                if write.number == number
                and not any(write.precedes(later) for later in visible if later is not write)
            ]
            assert sources, f"cell {cell} holds write {number}, which was overtaken"
            if number and sources[0].session not in (session, mount.session):
                sources[0].seen.setdefault(cell, {}).setdefault(session, ended)
        return data

    async def check(self, mount):
        """With no write left in flight, every reader sees the same."""
        for session in dict.fromkeys(
            w.session for h in self.history for w in h if w.acknowledged == math.inf
        ):
            while not (await self.sim.has_ended(session) or self._is_idle(session)):
                await trio.sleep(0.25)
        self.quiet = True
        data = await self._read(mount)
        assert self.last_read in (None, data), "two readers see different bytes"
        self.last_read = data

    def _is_idle(self, session):
        mounts = [client.mount for client in self.sim.clients if client.mount]
        return any(mount.session == session and not mount.vfs.files.backlog.files for mount in mounts)
