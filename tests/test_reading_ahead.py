"""Fetching ahead must not cost a reader much more than it asks for. On the simulated cluster."""

import contextlib
import os

import pytest
import trio

from gfs_proto import limits
from gfs_proto.limits import KIB, MIB
from gfsfuse.vfs.reading import Cursor
from sim.stories import story


@contextlib.contextmanager
def served(sim):
    def total():
        return sum(host.server.read_bytes for host in sim.chunkservers)

    before = total()
    yield lambda: total() - before


async def read_pieces(mount, handle):
    for offset in 900, 100, 700, 300, 500:
        assert await mount.read(handle, offset, 10) == b"x" * 10


@story
async def test_a_file_that_keeps_changing_is_read_only_where_asked(sim, a, b):
    await a.create("/f", b"x" * 1000)
    with served(sim) as served_bytes:
        async with a.open("/f", os.O_RDWR) as handle:
            for _ in range(3):
                await a.write(handle, 0, b"x")
                await a.flush(handle)
                await read_pieces(a, handle)
        await trio.sleep(0.1)
        assert served_bytes() == 3 * 5 * 10


@story
async def test_polling_at_the_end_fetches_nothing(sim, a, b):
    await a.create("/f", b"x" * 1000)
    await a.change(await a.node("/f"), mtime_ns=0)
    with served(sim) as served_bytes:
        for _ in range(9):
            async with b.open("/f") as handle:
                assert await b.read(handle, 1000) == b""
        await trio.sleep(0.1)
        assert served_bytes() == 0


@story
async def test_no_read_waits_for_a_guess(sim, a, b):
    async def read(node, offset, length, caller, real=b.vfs.files.places.read):
        if length == limits.MESSAGE_BYTES:
            guessed.set()
            await trio.sleep(50)
        return await real(node, offset, length, caller)

    await a.create("/f", b"x" * 1000)
    await a.change(await a.node("/f"), mtime_ns=0)
    b.vfs.files.places.read, guessed = read, trio.Event()
    async with b.open("/f") as handle:
        with trio.fail_after(5):
            await read_pieces(b, handle)
    assert guessed.is_set()


@pytest.mark.parametrize("length", [4 * KIB, 64 * KIB])
def test_long_skips_end_a_run(length):
    cursor = Cursor()
    assert cursor.advance(0, MIB)
    cursor.fetched = 3 * MIB
    assert [cursor.advance(step * 6 * MIB, length) for step in range(1, 5)] == [True, False, False, False]


def test_the_kernel_s_reordering_does_not():
    cursor = Cursor()
    assert cursor.advance(0, MIB)
    cursor.fetched = 3 * MIB
    assert all(cursor.advance((first + step) * MIB, MIB) for first in range(1, 99, 3) for step in (2, 0, 1))
