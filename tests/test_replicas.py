import random

import pytest
import trio
import trio.testing
from hypothesis import given, settings
from hypothesis import strategies as st

from gfs_proto import limits
from gfs_proto.limits import BLOCK_BYTES, MIB
from gfs_server.chunkserver.blocks import in_blocks
from gfs_server.chunkserver.replicas import Replicas, State, open_replicas
from gfs_server.storage.disk import DamageError, DiskFullError
from sim.disk import FakeBulk, FakeDisk

NOISE = random.Random(0).randbytes(4 * MIB)


def run(function, *args):
    trio.run(function, *args, clock=trio.testing.MockClock(autojump_threshold=0))


def sweep(replicas, seconds=3):
    async def main():
        with trio.move_on_after(seconds):
            await replicas.sweep()

    run(main)


def fakes(seed=0):
    rng = random.Random(seed)
    disk = FakeDisk(rng)
    bulk = FakeBulk(rng, disk)
    return Replicas(disk, bulk), disk, bulk


def content(replicas, handle):
    return b"".join(replicas.read(handle, 0, replicas.state(handle).length))


def copy(source, target, handle):
    state, stamps = source.state(handle), source.stamps(handle)
    ours = target.state(handle)
    same = target.stamps(handle) if ours and not ours.damaged else {}
    blocks = {
        block: b"".join(source.read(handle, block * BLOCK_BYTES, BLOCK_BYTES))
        for block, stamp in stamps.items()
        if same.get(block) != stamp
    }
    return target.install(handle, state, stamps, blocks, source.receipts(handle))


def apply(model, writes):
    for offset, data in writes:
        if isinstance(data, int):
            model[offset : offset + data] = bytes(len(model[offset : offset + data]))
        elif data:
            model.extend(bytes(max(0, offset - len(model))))
            model[offset : offset + len(data)] = data


near_a_boundary = st.builds(
    lambda block, skew: max(0, block * BLOCK_BYTES + skew),
    st.integers(0, 3),
    st.sampled_from([0, 0, 1, -1, 100, 4096, 30_000]),
)
sizes = near_a_boundary | st.sampled_from([100, 4096, 9 * BLOCK_BYTES])
payloads = st.builds(lambda at, size: NOISE[at : at + size], st.integers(0, 999), sizes)
mutations = st.lists(st.tuples(near_a_boundary, payloads | sizes), max_size=5)


@settings(max_examples=150, deadline=None, derandomize=True, database=None)
@given(st.lists(mutations | st.sampled_from(["sweep", "cut", "copy"]), max_size=15), near_a_boundary, sizes)
def test_a_replica_is_a_bytearray(steps, offset, size):
    (replicas, disk, bulk), (other, _, _) = fakes(len(steps)), fakes()
    replicas.fence(7, 1)
    run(disk.sync)
    history, version = [b""], 1
    for step in steps:
        if step == "sweep":
            sweep(replicas)
        elif step == "cut":
            disk.power_cut()
            replicas, version = Replicas(disk, bulk), version + 1
            del history[replicas.state(7).serial + 1 :]
        elif step == "copy":
            copy(replicas, other, 7)
            assert content(other, 7) == history[-1]
            assert other.stamps(7) == replicas.stamps(7)
            assert other.receipts(7) == replicas.receipts(7)
            assert other.used_bytes == replicas.used_bytes
        else:
            model = bytearray(history[-1])
            apply(model, step)
            as_staged = len(history) % 2 and not any(isinstance(data, int) for _, data in step)
            writes = in_blocks(step) if as_staged else step
            replicas.mutate(7, version, len(history), writes, (5, bytes([len(history)])))
            history.append(bytes(model))
        assert content(replicas, 7) == history[-1]
        assert b"".join(replicas.read(7, offset, size)) == history[-1][offset:][:size].ljust(size, b"\0")
        assert replicas.receipt(7, 5) == (bytes([len(history) - 1]) if history[1:] else None)
        held = sum(min(BLOCK_BYTES, len(history[-1]) - block * BLOCK_BYTES) for block in replicas.stamps(7))
        assert (replicas.count, replicas.used_bytes) == (1, held)
    replicas.delete(7)
    sweep(replicas)
    assert (replicas.count, replicas.used_bytes, bulk.used_bytes) == (0, 0, 0)
    assert [key[:1] for key, _ in disk.scan(b"", b"\xff", 99)] == [b"#", b"t", b"u"]


def test_many_small_writes_on_the_real_store(tmp_path):
    rng, model = random.Random(1), bytearray()
    with open_replicas(tmp_path) as replicas:
        for serial in range(1500):
            size = 12 * BLOCK_BYTES if serial % 500 == 0 else rng.choice([1, 100, 4096, 20_000])
            offset = rng.choice([len(model), rng.randrange(2 * BLOCK_BYTES)])
            writes = [(offset, size if serial % 9 == 1 else memoryview(NOISE)[serial : serial + size])]
            apply(model, writes)
            state = replicas.mutate(1, 2, serial, writes)
        trio.run(replicas._pieces.reclaim)
        assert (
            max(len(row) for _, row in replicas.disk.scan(b"b", b"c", 999)) <= 16 + 20 * limits.FRAGMENTS_MAX
        )
    with open_replicas(tmp_path) as replicas:
        assert replicas.listing(0, 9) == [(1, state)]
        assert content(replicas, 1) == model


def test_fencing_and_listing():
    replicas, _, _ = fakes()
    assert replicas.state(3) is None
    assert replicas.fence(3, 5) == replicas.fence(3, 4) == State(5, 0, 0, 0, 0, False)
    replicas.mutate(1 << 63, 1, 1, [(BLOCK_BYTES, b"x")])
    assert replicas.fence(1 << 63, 2) == State(2, 1, 1, BLOCK_BYTES + 1, 1, False)
    assert [handle for handle, _ in replicas.listing(0, 1) + replicas.listing(3, 5)] == [3, 1 << 63]


def test_a_shorter_copy_forgets_the_bytes_that_were_cut():
    replicas, _, _ = fakes()
    state = replicas.mutate(1, 1, 1, [(0, NOISE[:100_000])])
    replicas.install(1, state._replace(length=10), replicas.stamps(1), {}, [])
    replicas.mutate(1, 1, 2, [(99_999, b"x")])
    assert content(replicas, 1) == NOISE[:10].ljust(99_999, b"\0") + b"x"


def test_a_copy_that_leaves_out_a_differing_block_is_refused():
    (ours, _, _), (theirs, _, _) = fakes(), fakes()
    ours.mutate(1, 1, 1, [(0, b"old")])
    state = theirs.mutate(1, 1, 2, [(0, b"new")])
    with pytest.raises(DamageError):
        ours.install(1, state, theirs.stamps(1), {}, [])
    assert content(ours, 1) == b"old"


@pytest.mark.parametrize("harm", ["run", b"p", b"b", b"s", "lost piece", "lost block"])
@pytest.mark.parametrize("cure", ["install", "delete"])
def test_damage_is_reported_and_cured(harm, cure):
    (replicas, disk, bulk), (good, _, _) = fakes(), fakes()
    for each in replicas, good:
        each.mutate(1, 1, 1, [(0, NOISE[: MIB + 9])])
    if harm == "run":
        bulk.rot()
    elif isinstance(harm, bytes):
        disk.rot(harm)
    else:
        disk.write({disk.scan(b"p" if harm == "lost piece" else b"b", b"z", 1)[0][0]: None})
    replicas = Replicas(disk, bulk)
    with pytest.raises(DamageError):
        replicas.read(1, 0, 2 * MIB)
    assert list(replicas.newly_damaged) == [1]
    assert harm == b"s" or Replicas(disk, bulk).state(1).damaged
    if cure == "delete":
        replicas.delete(1)
        assert (replicas.state(1), replicas.count) == (None, 0)
    else:
        stamps = good.stamps(1)
        blocks = {block: NOISE[block * BLOCK_BYTES :][:BLOCK_BYTES] for block in stamps}
        assert replicas.install(1, good.state(1), stamps, blocks, []) == good.state(1)
        assert content(replicas, 1) == NOISE[: MIB + 9]


def table_bytes(path):
    return sum(file.stat().st_size for file in path.glob("*/*.sst"))


@pytest.mark.parametrize(("folder", "size"), [("bulk", 2 * MIB), ("index", 400_000)])
def test_a_flipped_byte_in_a_table_file(tmp_path, folder, size):
    with open_replicas(tmp_path) as replicas:
        replicas.mutate(1, 1, 1, [(0, NOISE[:size])])
    table = max((tmp_path / folder).glob("*.sst"), key=lambda file: file.stat().st_size)
    data = bytearray(table.read_bytes())
    data[100_000] ^= 1
    table.write_bytes(data)
    with open_replicas(tmp_path) as replicas:
        with pytest.raises(DamageError):
            content(replicas, 1)
        assert replicas.state(1).damaged
        replicas.delete(1)
        trio.run(replicas._pieces.reclaim)
        trio.run(replicas.disk.compact, b"p", b"q")
        assert table_bytes(tmp_path) < 50_000
    with open_replicas(tmp_path) as replicas:
        replicas.mutate(2, 1, 1, [(0, NOISE[:size])])
        assert content(replicas, 2) == NOISE[:size]


def test_a_damaged_list_of_bulk_files_is_rebuilt(tmp_path):
    with open_replicas(tmp_path) as replicas:
        replicas._pieces._next_run = 63  # so that two column families are in use
        for handle in 1, 2:
            replicas.mutate(handle, 1, 1, [(0, NOISE[handle : handle + MIB])])
    (manifest,) = (tmp_path / "bulk").glob("MANIFEST-*")
    data = bytearray(manifest.read_bytes())
    data[20] ^= 1
    manifest.write_bytes(data)
    with open_replicas(tmp_path) as replicas:
        replicas.mutate(3, 1, 1, [(0, NOISE[3 : 3 + MIB])])
        assert all(content(replicas, handle) == NOISE[handle : handle + MIB] for handle in (1, 2, 3))


def test_space_comes_back_from_the_real_store(tmp_path):
    with open_replicas(tmp_path) as replicas:
        replicas.mutate(1, 1, 1, [(0, NOISE)])
        for handle in range(2, 42):
            replicas.mutate(handle, 1, 1, [(0, NOISE[:100_000])])
            replicas.delete(handle)
        replicas.mutate(1, 1, 2, [(MIB, 3 * MIB)])
        assert replicas.pending_free_bytes == 3 * MIB + 4_000_000
        trio.run(replicas._pieces.reclaim)
        assert replicas.pending_free_bytes == 0
        assert table_bytes(tmp_path) < 1.1 * MIB
        assert content(replicas, 1) == NOISE[:MIB] + bytes(3 * MIB)


def test_a_mostly_live_run_is_compacted_only_when_space_is_short():
    replicas, disk, bulk = fakes()
    replicas.mutate(1, 1, 1, [(0, NOISE)])
    replicas.mutate(1, 1, 2, [(0, MIB)])
    sweep(replicas)
    assert bulk.used_bytes == 4 * MIB
    disk.capacity = 5 * MIB
    sweep(replicas)
    assert (bulk.used_bytes, replicas.pending_free_bytes) == (3 * MIB, 0)


def test_a_refused_mutation_leaves_no_trace():
    replicas, disk, bulk = fakes()
    before = replicas.mutate(1, 1, 1, [(0, b"kept")])
    disk.capacity = disk.used_bytes + MIB  # room for the run, and none for the records
    disk.write, write = lambda batch: write({key: value or b"" for key, value in batch.items()}), disk.write
    with pytest.raises(DiskFullError):
        replicas.mutate(1, 1, 2, [(0, NOISE[:MIB])])
    disk.write, disk.capacity = write, 1 << 30
    assert (replicas.state(1), content(replicas, 1), bulk.used_bytes) == (before, b"kept", MIB)
    replicas.mutate(2, 1, 1, [(0, NOISE[: 2 * MIB])])
    sweep(replicas)
    assert bulk.used_bytes == 2 * MIB


def test_tombstones_last_a_full_period_and_then_go():
    replicas, disk, bulk = fakes()
    for handle in 1, 2, 3:
        replicas.delete(handle)
    replicas.fence(3, 1)
    sweep(replicas, limits.TOMBSTONE_SECONDS + 1)
    replicas = Replicas(disk, bulk)
    assert [replicas.was_deleted(handle) for handle in (1, 2, 3)] == [True, True, False]
    replicas.delete(2)
    sweep(replicas, limits.TOMBSTONE_SECONDS + 1)
    assert [replicas.was_deleted(handle) for handle in (1, 2)] == [False, True]
