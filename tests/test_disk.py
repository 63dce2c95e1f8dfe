"""One contract for the real stores and the fake ones, then what only one of them can show."""

import contextlib
import os
import random
import shutil
import subprocess

import pytest
import trio

from gfs_proto import limits
from gfs_proto.errors import SetupError
from gfs_server.chunkserver.replicas import open_replicas
from gfs_server.storage.bulk import INDEX_BITS
from gfs_server.storage.disk import DamageError, DiskError, DiskFullError, scan_all
from gfs_server.storage.rocks import RocksDisk
from gfs_server.storage.rocks_bulk import RocksBulk
from gfs_server.storage.syncer import Syncer
from sim.disk import FakeBulk, FakeDisk


@pytest.fixture(params=["fake", "rocks"])
def disk(request, tmp_path):
    store = FakeDisk(random.Random(1)) if request.param == "fake" else RocksDisk(tmp_path / "db")
    with contextlib.closing(store):
        yield store


@pytest.fixture(params=["fake", "rocks"])
def bulk(request, tmp_path):
    store = FakeBulk(random.Random(1)) if request.param == "fake" else RocksBulk(tmp_path / "bulk")
    with contextlib.closing(store):
        yield store


def flip(path, at):
    data = bytearray(path.read_bytes())
    data[at] ^= 0x10
    path.write_bytes(data)


def test_a_disk_is_an_ordered_dictionary(disk):
    rng, model = random.Random(2), {}

    def key():
        return bytes(rng.choices(b"\0a\xff", k=rng.randint(1, 3)))

    for step in range(400):
        batch = {key(): rng.choice([None, None, b"", rng.randbytes(9)]) for _ in range(rng.randrange(5))}
        disk.write(batch)
        model = {key: value for key, value in (model | batch).items() if value is not None}
        if step % 100 == 50:
            trio.run(disk.sync)
            trio.run(disk.compact, b"", b"\xff" * 4)
        keys = [key() for _ in range(rng.randrange(6))]
        assert disk.get_many(keys) == [disk.get(key) for key in keys] == [model.get(key) for key in keys]
        start, end, limit = key(), key(), rng.randrange(6)
        rows = sorted(row for row in model.items() if start <= row[0] < end)
        assert disk.scan(start, end, limit) == rows[:limit]
        assert disk.last(start, end) == (rows[-1] if rows else None)


def test_scan_all_crosses_pages(disk):
    rows = {number.to_bytes(2): b"v" for number in range(2 * limits.SCAN_KEYS_MAX + 1)}
    disk.write(rows)
    assert list(scan_all(disk, b"", b"\xff")) == list(rows.items())


def test_a_checkpoint_is_a_store_of_its_own(disk, tmp_path):
    disk.write({b"a": b"1"})
    disk.checkpoint(tmp_path / "copy")
    disk.write({b"a": b"2"})
    fake = isinstance(disk, FakeDisk)
    copy = FakeDisk.from_checkpoint(disk.rng, tmp_path / "copy") if fake else RocksDisk(tmp_path / "copy")
    with contextlib.closing(copy):
        assert copy.get(b"a") == b"1"


def test_a_failed_sync_stops_writes_but_not_reads(disk, monkeypatch):
    def broken():
        raise OSError("Input/output error")

    disk.write({b"a": b"1"})
    with monkeypatch.context() as patch:
        patch.setattr(disk, *(("fail_next_sync", True) if isinstance(disk, FakeDisk) else ("_sync", broken)))
        with pytest.raises(DiskError):
            trio.run(disk.sync)
    assert disk.failed
    with pytest.raises(DiskError):
        trio.run(disk.sync)
    with pytest.raises(DiskError):
        disk.write({b"a": b"2"})
    assert disk.get(b"a") == b"1"


@pytest.mark.parametrize(
    ("run", "stored"), [(1, "ab"), (1, "abc"), (1, "a"), (1, "ba"), (1, "c"), (2, "ab"), (1, "")]
)
def test_a_draft_never_changes_what_is_stored(bulk, run, stored):
    pieces = {letter: letter.encode() * 1000 for letter in "abc"}

    async def draft_and_store():
        async with bulk.draft(1, [pieces["a"], pieces["b"]]):
            assert bulk.last_run() == 0
            if stored:
                bulk.store(run, [pieces[letter] for letter in stored])

    trio.run(draft_and_store)
    bulk.store(3, [b"later"])
    addresses = [number << INDEX_BITS | index for number in (1, 2, 3) for index in range(3)]
    expected = {run << INDEX_BITS | index: pieces[letter] for index, letter in enumerate(stored)}
    expected[3 << INDEX_BITS] = b"later"
    assert bulk.get_many(addresses) == list(map(expected.get, addresses))


def test_bulk_drops_only_what_it_is_told_to(bulk):
    assert bulk.last_run() == 0
    for run in 63, 64, 65:  # the real one changes column family at 64
        bulk.store(run, [b"a%d" % run, memoryview(b"b%d" % run)])
    for _ in range(2):
        trio.run(bulk.drop, [(63, None), (64, [0])])
    addresses = [run << INDEX_BITS | index for run in (63, 64, 65) for index in (0, 1)]
    assert bulk.get_many(addresses) == [None, None, None, b"b64", b"a65", b"b65"]
    assert bulk.last_run() == 65


def test_the_fake_keeps_synced_batches_and_a_prefix_of_the_rest():
    survivors = set()
    for seed in range(20):
        disk = FakeDisk(random.Random(seed))
        for number in range(5):
            disk.write({bytes([number]): b"", b"last": bytes([number])})
            if number == 1:
                trio.run(disk.sync)
        disk.power_cut()
        last = disk.get(b"last")[0]
        assert len(disk.scan(b"", b"a", 9)) == last + 1
        survivors.add(last)
    assert survivors == {1, 2, 3, 4}


def test_the_syncer_answers_in_order_and_only_for_what_is_durable():
    disk = FakeDisk(random.Random(3))
    syncer, answers = Syncer(disk), []

    async def main():
        async with trio.open_nursery() as nursery:
            nursery.start_soon(syncer.run)
            for number in range(20):
                disk.write({b"n": bytes([number])})
                syncer.after_sync(
                    lambda error, n=number: answers.append((n, error, disk._synced_batches > n))
                )
                await trio.sleep(0.0005)
            await syncer.synced()
            disk.fail_next_sync = True
            with pytest.raises(DiskError):
                await syncer.synced()
            nursery.cancel_scope.cancel()

    trio.run(main)
    assert answers == [(number, None, True) for number in range(20)]


@pytest.fixture
def crashed(tmp_path):
    """The log that a dead process left, with 100 synced writes and then 10 more, and its synced length."""
    with contextlib.closing(RocksDisk(tmp_path / "live")) as disk:
        for number in range(110):
            if number == 100:
                trio.run(disk.sync)
                (log,) = (tmp_path / "live").glob("*.log")
                synced_bytes = log.stat().st_size
            disk.write({bytes([number]): bytes(500)})
        shutil.copytree(tmp_path / "live", tmp_path / "dead", ignore=shutil.ignore_patterns("BALLAST"))
    return tmp_path / "dead" / log.name, synced_bytes


@pytest.mark.parametrize("tear", [os.truncate, flip])
def test_a_torn_tail_opens(crashed, tear):
    log, synced_bytes = crashed
    tear(log, synced_bytes + 1300)
    for _ in range(2):
        with contextlib.closing(RocksDisk(log.parent)) as disk:
            assert len(disk.scan(b"", b"\xff", 200)) == 102


@pytest.mark.parametrize("harm", [os.truncate, flip, lambda log, _: log.unlink()])
@pytest.mark.parametrize("back_bytes", [1, 30_000])
def test_a_log_that_lost_synced_writes_is_refused(crashed, harm, back_bytes):
    log, synced_bytes = crashed
    harm(log, synced_bytes - back_bytes)
    for _ in range(2):
        with pytest.raises(SetupError, match="damaged"):
            RocksDisk(log.parent)


@pytest.mark.parametrize("synced", [True, False])
def test_damage_in_a_recycled_log_is_told_from_a_torn_tail(tmp_path, synced):
    with contextlib.closing(RocksDisk(tmp_path / "live", prime=True)) as disk:
        disk.write({b"a": b"the synced value"})
        trio.run(disk.sync)
        disk.write({b"b": b"the last value"})
        shutil.copytree(tmp_path / "live", tmp_path / "dead", ignore=shutil.ignore_patterns("BALLAST"))
    assert sum(table.stat().st_size for table in (tmp_path / "dead").glob("*.sst")) < 50_000
    (log,) = (log for log in (tmp_path / "dead").glob("*.log") if b"the last value" in log.read_bytes())
    assert log.stat().st_size > limits.MIB
    flip(log, log.read_bytes().index(b"the synced value" if synced else b"the last value"))
    if synced:
        with pytest.raises(SetupError, match="damaged"):
            RocksDisk(log.parent)
    else:
        with contextlib.closing(RocksDisk(log.parent)) as disk:
            assert disk.scan(b"", b"\xff", 9) == [(b"a", b"the synced value")]


def test_a_damaged_table_is_never_an_absent_key(tmp_path):
    keys = [number.to_bytes(2) for number in range(1000)]
    with contextlib.closing(RocksDisk(tmp_path)) as disk:
        disk.write(dict.fromkeys(keys, bytes(100)))
    flip(next(tmp_path.glob("*.sst")), 50_000)
    with contextlib.closing(RocksDisk(tmp_path)) as disk:
        for read in (
            lambda: [disk.get(key) for key in keys],
            lambda: disk.get_many(keys),
            lambda: disk.scan(b"", b"\xff", 2000),
            lambda: [disk.last(b"", key) for key in keys],
        ):
            with pytest.raises(DamageError):
                read()


@pytest.fixture
def small_disk(tmp_path):
    if os.geteuid() and not os.environ.get("CI"):
        pytest.skip("mounting a small file system takes root")
    sudo = ["sudo"] if os.geteuid() else []
    subprocess.run([*sudo, "mount", "-t", "tmpfs", "-o", "size=48m", "tmpfs", tmp_path], check=True)
    yield tmp_path
    subprocess.run([*sudo, "umount", "-l", tmp_path], check=True)


def fill(path):
    with open(path, "ab", buffering=0) as file, contextlib.suppress(OSError):
        file.writelines(bytes(limits.MIB) for _ in range(100))


def test_a_disk_that_another_program_fills(small_disk, monkeypatch):
    monkeypatch.setattr(limits, "DISK_RETRY_SECONDS", 0)
    data = random.Random(4).randbytes(4 * limits.MIB)
    with open_replicas(small_disk) as replicas:
        for handle in 1, 2:
            replicas.mutate(handle, 1, 1, [(0, data)])
        fill(small_disk / "other")
        assert replicas.space()[1] == 0
        with pytest.raises(DiskFullError):
            replicas.mutate(3, 1, 1, [(0, data)])
        replicas.delete(1)
        trio.run(replicas._pieces.reclaim)
        assert replicas.disk.space()[1] > len(data)

        serial = 0
        with pytest.raises(DiskFullError):  # now the other program takes the ballast's room too
            for serial in range(100):
                fill(small_disk / "other")
                replicas.mutate(4, 1, serial + 1, [(serial * 9000, data[serial * 9000 :][:9000])])
        trio.run(replicas.disk.sync)
        assert b"".join(replicas.read(2, 0, len(data))) == data
    fill(small_disk / "other")
    with open_replicas(small_disk) as replicas:
        assert b"".join(replicas.read(4, 0, limits.MIB)) == data[: serial * 9000].ljust(limits.MIB, b"\0")
        (small_disk / "other").unlink()
        replicas.mutate(3, 1, 1, [(0, data)])
        trio.run(replicas.disk.sync)
        assert not replicas.disk.failed
        assert [handle for handle, _ in replicas.listing(0, 9)][:2] == [2, 3]
