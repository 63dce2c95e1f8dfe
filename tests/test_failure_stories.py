"""Races that are too narrow to leave to the seeds, each told step by step on the simulated cluster."""

import errno
import itertools
import os
from unittest import mock

import trio

from gfs_proto import limits, methods
from gfs_proto.admin_pb2 import Configure, Drain, Snapshot
from gfs_proto.locks import WHOLE_FILE
from gfs_proto.master_pb2 import Rename
from gfs_proto.metadata_pb2 import Chunk, Lock
from gfs_server.master import keys, procedure
from gfs_server.master.gate import Gate
from gfsfuse.vfs.cache import Kernel
from mounts import EXCHANGE, refused
from sim.mount import ROOT
from sim.stories import story


def members(sim):
    """Of the only chunk, the primary first."""
    ((_, value),) = sim.master.state.journal.rows(keys.CHUNK)
    hosts = {server.folder.server_id: server for server in sim.chunkservers}
    return [hosts[member] for member in Chunk.FromString(value).members]


async def kill_all_but(sim, survivor):
    others = [server for server in sim.chunkservers if server is not survivor]
    for server in others:
        await server.kill()
    return others


@story
async def test_a_punch_waits_for_the_write_before_it(sim, a, b):
    for path in "abcdefgh":
        await a.create(path)
        async with b.open(path, os.O_WRONLY) as handle:
            await b.write(handle, 0, b"x" * 100)
            await b.punch(handle, 0, 50)
        assert await a.read_all(path) == bytes(50) + b"x" * 50


@story
async def test_an_append_is_not_acknowledged_from_one_disk(sim, a, b):
    async with a.open("/f", os.O_CREAT | os.O_WRONLY | os.O_APPEND) as handle, trio.open_nursery() as nursery:
        await a.append(handle, [b"one"])
        primary, *secondaries = members(sim)
        for server in secondaries:
            sim.fabric.cut(primary.host, server.host)
        nursery.start_soon(a.append, handle, [b"two"])
        await trio.sleep(0.2)
        others = await kill_all_but(sim, primary)
        sim.fabric.heal()
        await trio.sleep(limits.LONE_REPLICA_SECONDS + 5)
        assert await b.read_all("/f") == b"onetwo", "the last replica must be readable in the end"
        assert nursery.child_tasks
        for server in others:
            server.start()
    assert await b.read_all("/f") == b"onetwo"


@story
async def test_a_mutation_on_one_disk_does_not_outdate_the_others(sim, a, b):
    async with a.open("/f", os.O_CREAT | os.O_WRONLY | os.O_APPEND) as handle, trio.open_nursery() as nursery:
        await a.append(handle, [b"one"])
        primary, *secondaries = members(sim)
        for server in secondaries:
            sim.fabric.cut(primary.host, server.host)
        nursery.start_soon(a.append, handle, [b"two"])
        await trio.sleep(0.2)
        others = await kill_all_but(sim, primary)
        sim.fabric.heal()
        await trio.sleep(2)
        await primary.kill()
        primary.wipe()
        for server in [primary, *others]:
            server.start()
    assert await b.read_all("/f") == b"onetwo"


@story
async def test_a_read_of_a_damaged_replica_waits_for_sound_ones(sim, a, b):
    await a.create("/f", b"x" * 100)
    await trio.sleep(0.5)
    damaged = members(sim)[0]
    assert damaged.disk.rot(b"p")
    others = await kill_all_but(sim, damaged)

    async def restart():
        await trio.sleep(3)
        for server in others:
            server.start()

    sim.nursery.start_soon(restart)
    assert await b.read_all("/f") == b"x" * 100


@story
async def test_a_late_reply_does_not_hide_a_later_write(sim, a, b):
    await a.create("/f", b"0")
    async with a.open("/f", os.O_RDWR) as ours, b.open("/f", os.O_WRONLY) as theirs:
        await a.write(ours, 0, b"0")
        await a.flush(ours)
        async with trio.open_nursery() as nursery:
            sim.fabric.cut(members(sim)[0].host, a.host)
            await a.write(ours, 1, b"a")
            nursery.start_soon(a.flush, ours)
            await trio.sleep(0.2)
            await b.write(theirs, 2, b"b")
            await b.flush(theirs)
            await a.read(ours, 3)  # past the end, so it only learns where the chunk is
            sim.fabric.heal()
        assert await a.read(ours) == b"0ab"


@story
async def test_an_append_that_a_truncation_cuts_leaves_no_size_behind(sim, a, b):
    async with a.open("/f", os.O_CREAT | os.O_WRONLY | os.O_APPEND) as handle:
        for _ in range(20):
            await a.append(handle, [b"one"])
            async with trio.open_nursery() as nursery:
                nursery.start_soon(a.append, handle, [b"ahead"])
                await trio.sleep(0.0001)
                nursery.start_soon(lambda: a.change(handle.node, size=0))
                await trio.sleep(0.0001)
                await a.append(handle, [b"two"])
            assert (await a.stat(handle.node)).size == len(await b.read_all("/f"))


@story
async def test_a_spare_whose_server_was_lost_is_repaired_once_used(sim, a, b):
    for number in range(4):
        await a.create(f"/{number}", b"x")
    async with a.open("/late", os.O_CREAT | os.O_WRONLY) as handle:
        assert handle.node.unsynced, "the creation was not deferred"
        sim.fabric.cut(a.host, "m1")
        await a.write(handle, 0, b"x")
        await handle.writing.drain()
        (hold,) = handle.writing.leases.holds.values()
        lost = next(
            s for s in sim.chunkservers if s.folder.server_id in sim.master.state.chunk(hold.handle).members
        )
        await lost.kill()
        lost.wipe()
        lost.start()
        await trio.sleep(1)
        sim.fabric.heal()
        await a.flush(handle)
    assert await b.read_all("/late") == b"x"


@story
async def test_a_flock_that_does_not_wait_allows_for_a_late_release(sim, a, b):
    async def release():
        await trio.sleep(0.015)
        await a.vfs.locking.release(ours)

    exclusive = Lock(owner=1, kind=Lock.EXCLUSIVE, end=WHOLE_FILE, flock=True)
    sim.fabric.delay = lambda: 0.0001
    await a.create("/f")
    async with a.open("/f", os.O_RDWR) as ours, b.open("/f", os.O_RDWR) as theirs:
        await a.vfs.locking.lock(ours, exclusive, wait=False)
        with refused(errno.EAGAIN):
            await b.vfs.locking.lock(theirs, exclusive, wait=False)
        async with trio.open_nursery() as nursery:
            nursery.start_soon(release)
            await b.vfs.locking.lock(theirs, exclusive, wait=False)


@story
async def test_what_has_lapsed_in_the_kernel_is_still_taken_back(sim, a, b):
    """The kernel counts from when the caller wakes, so after a stall it trusts a name for longer."""
    await a.mkdir("/d")
    await a.create("/f")
    await trio.sleep(1)
    root, cache, file = b.vfs.root, b.vfs.cache, await b.node("/f")
    await b.node("/d")
    cache.kernel, file.lookups = mock.Mock(Kernel), 1
    file.lent, file.lent_until = (root.ino, b"f"), trio.current_time() + limits.FILE_NAME_SECONDS
    cache.lend_name(root, b"d", trio.current_time() + limits.KERNEL_CACHE_SECONDS)
    await trio.sleep(2 * limits.KERNEL_CACHE_SECONDS)
    await a.call(
        methods.RENAME, Rename(parent=root.ino, name=b"d", new_parent=root.ino, new_name=b"f", flags=EXCHANGE)
    )
    assert {call.args for call in cache.kernel.drop_name.await_args_list} == {
        (root.ino, b"d"),
        (root.ino, b"f"),
    }
    cache.kernel.drop_attrs.assert_called_with(file.ino)


@story
async def test_an_interrupted_unlock_keeps_the_lock_until_the_data_is_in(sim, a, b):
    exclusive = Lock(owner=1, kind=Lock.EXCLUSIVE, end=WHOLE_FILE)
    await a.create("/f", b"old")
    async with a.open("/f", os.O_RDWR) as ours, b.open("/f", os.O_RDWR) as theirs:
        await a.vfs.locking.lock(ours, exclusive, wait=True)
        for server in sim.chunkservers:
            sim.fabric.cut(a.host, server.host)
        await a.write(ours, 0, b"new")
        with trio.move_on_after(0.5):
            await a.vfs.locking.unlock(ours, Lock(owner=1, end=WHOLE_FILE))
        await trio.sleep(0.1)
        assert await b.vfs.locking.test(theirs, exclusive)
        sim.fabric.heal()
        await a.vfs.locking.release(ours)
        await b.vfs.locking.lock(theirs, exclusive, wait=False)
        assert await b.read(theirs) == b"new"


@story
async def test_a_change_through_an_evicted_directory_reaches_the_cache(sim, a, b):
    await a.mkdir("/d")
    await a.create("/d/f")
    evicted, cache = await a.node("/d"), a.vfs.cache
    cache.drop(cache.nodes.pop(evicted.ino))
    assert await a.find("/d/f")
    await a.vfs.names.rename(evicted, evicted, Rename(name=b"f", new_name=b"g"), ROOT)
    assert not await a.find("/d/f")


@story
async def test_a_new_server_at_a_members_address_is_no_member(sim, a, b):
    async with a.open("/f", os.O_CREAT | os.O_WRONLY) as handle:
        replaced = members(sim)[1]
        await replaced.kill()
        replaced.wipe()
        replaced.start()
        await trio.sleep(0.02)
        await a.write(handle, 0, b"x")
        await a.flush(handle)
        for server in members(sim):
            assert server.replicas.count == 1


@story
async def test_a_cancelled_drain_gets_the_replicas_that_it_held_up(sim, a, b):
    await a.call(methods.CONFIGURE, Configure(ino=(await a.node("/")).ino, replicas=len(sim.chunkservers)))
    await sim.administer(methods.DRAIN, Drain(server="s1"))
    await a.create("/f", b"x")
    await trio.sleep(5)
    await sim.administer(methods.DRAIN, Drain(server="s1", cancel=True))
    await trio.sleep(2)
    assert len(members(sim)) == len(sim.chunkservers)


@story
async def test_a_copy_that_arrives_late_does_not_move_a_file_to_a_drained_server(sim, a, b):
    await a.call(methods.CONFIGURE, Configure(ino=(await a.node("/")).ino, replicas=1))
    await a.create("/f", b"x")
    await trio.sleep(5)
    (source,) = members(sim)
    for server in sim.chunkservers:
        sim.fabric.cut(server.host, source.host)
    await sim.administer(methods.DRAIN, Drain(server=source.host))
    known, others = sim.master.state.servers, [s for s in sim.chunkservers if s is not source]
    targets = await sim.until(lambda: [s for s in others if known[s.folder.server_id].clones], 0.01)
    await sim.administer(methods.DRAIN, Drain(server=targets[0].host))
    sim.fabric.heal()
    for _ in range(1000):
        assert targets[0] not in members(sim)
        await trio.sleep(0.01)
    assert source not in members(sim)
    assert await b.read_all("/f") == b"x"


@story
async def test_a_writer_s_failover_does_not_go_back_to_a_drained_server(sim, a, b):
    await a.call(methods.CONFIGURE, Configure(ino=(await a.node("/")).ino, replicas=2))
    await a.create("/f", b"x")
    await trio.sleep(5)
    drained, staying = members(sim)
    await sim.administer(methods.DRAIN, Drain(server=drained.host))
    await sim.until(lambda: drained not in members(sim), 0.001)
    await staying.kill()  # before the copy that was left behind is collected
    async with a.open("/f", os.O_WRONLY) as handle:
        await a.write(handle, 1, b"y")
        for _ in range(200):
            assert drained not in members(sim)
            await trio.sleep(0.01)
        staying.start()  # there may be no other
        await a.flush(handle)
    assert await b.read_all("/f") == b"xy"


@story
async def test_a_drain_moves_a_chunk_that_was_forked_after_it_began(sim, a, b):
    root = (await a.node("/")).ino
    await a.call(methods.CONFIGURE, Configure(ino=root, replicas=1))
    await a.create("/f", b"x")
    await a.call(methods.SNAPSHOT, Snapshot(source=(await a.node("/f")).ino, parent=root, name=b"copy"))
    await trio.sleep(5)
    (source,) = members(sim)
    for server in sim.chunkservers:
        sim.fabric.cut(server.host, source.host)
    await sim.administer(methods.DRAIN, Drain(server=source.host))
    async with a.open("/copy", os.O_WRONLY) as handle:
        await a.write(handle, 0, b"y")
        await a.flush(handle)
    sim.fabric.heal()
    await sim.until(lambda: not source.replicas.count, 0.1)
    assert [await b.read_all(path) for path in ("/f", "/copy")] == [b"x", b"y"]


@story
async def test_repair_goes_on_after_a_snapshot_s_copy_held_it_up(sim, a, b):
    await a.create("/f", b"x")
    await trio.sleep(5)
    state = sim.master.state
    ((key, _),) = state.journal.rows(keys.CHUNK)
    state.procedures[keys.first(key)] = Gate()  # as while a chunk is forked
    await a.call(methods.CONFIGURE, Configure(ino=(await a.node("/f")).ino, replicas=2))
    await trio.sleep(2)
    state.procedures.pop(keys.first(key)).open()
    await trio.sleep(2)
    assert len(members(sim)) == 2


async def fill(mount, directory, count):
    for number in range(count):
        await mount.create(f"{directory}/{number}")


async def limit_files(mount, directory, count):
    await mount.mkdir(directory)
    await mount.call(methods.CONFIGURE, Configure(ino=(await mount.node(directory)).ino, quota_files=count))


@story
async def test_a_burst_of_removals_opens_no_way_past_a_quota(sim, a, b):
    await limit_files(a, "/limited", 3)
    await fill(a, "/limited", 3)
    await fill(a, "", 8)  # which leaves it with files granted ahead
    await a.list(await a.node("/limited"))
    for number in range(3):
        await a.remove(f"/limited/{number}")
    with refused(errno.EDQUOT):
        await fill(a, "/limited", 4)


@story
async def test_a_busy_directory_that_moves_under_a_quota_obeys_it(sim, a, b):
    await limit_files(a, "/limited", 10)
    for path in "/outer", "/outer/inner":
        await a.mkdir(path)
    await fill(a, "/outer/inner", 8)
    await b.rename("/outer", "/limited/outer")
    with refused(errno.EDQUOT):
        await a.create("/limited/outer/inner/more")


@story
async def test_data_never_outlives_the_chmod_that_came_before_it(sim, a, b):
    async with a.open("/secret", os.O_CREAT | os.O_WRONLY) as handle:
        sim.fabric.cut(a.host, "m1")
        await a.change(handle.node, mode=0o600)
        await a.write(handle, 0, b"x")
        with trio.move_on_after(1):
            await a.flush(handle)
        assert not any(server.replicas.used_bytes for server in sim.chunkservers)
        sim.fabric.heal()
        await a.flush(handle)
    assert await b.read_all("/secret") == b"x"


@story
async def test_a_hung_disk_holds_up_a_walk_only_once(sim, a, b):
    paths = [f"/{number:02}" for number in range(60)]
    for path in paths:
        await a.create(path, path.encode())
    await trio.sleep(1)
    await b.list(b.vfs.root)
    assert [await b.read_all(path) for path in paths[:4]] == [path.encode() for path in paths[:4]]
    hung = sim.chunkservers[0].server.handlers._table
    hung[methods.READ.number] = *hung[methods.READ.number][:2], lambda _: None
    sim.pause_seconds_max = limits.CALL_SECONDS + 1
    with trio.fail_after(limits.CALL_SECONDS + 2):
        assert [await b.read_all(path) for path in paths[4:]] == [path.encode() for path in paths[4:]]


@story
async def test_no_claim_keeps_an_ended_session_alive(sim, a, b):
    await a.create("/f", b"x")
    assert await b.read_all("/f") == b"x"
    session = sim.master.state.sessions[b.session]
    await sim.master.sessions.end(session).wait()
    coherence = sim.master.state.coherence
    for claims in coherence.holders, coherence.deferrers, coherence.pins, coherence.mappers:
        assert session not in [*claims._by_session, *itertools.chain(*claims.by_ino.values())]


@story
async def test_a_fence_that_a_crash_cuts_short_leaves_no_replica_of_an_empty_file(sim, a, b):
    async with a.open("/f", os.O_CREAT | os.O_WRONLY):
        ((key, _),) = sim.master.state.journal.rows(keys.CHUNK)
        fenced, version = members(sim)[0].replicas, sim.master.state.ids.next()
        await sim.master.state.journal.durable().wait()
        fenced.fence(keys.first(key), version)
        await sim.masters[0].kill()
        sim.masters[0].start()
        await trio.sleep(2)
    await trio.sleep(3)
    assert fenced.count == 0


@story
async def test_an_interrupted_truncating_open_leaves_no_lease(sim, a, b):
    await a.create("/f", b"old")
    node = await b.node("/f")
    sim.fabric.delay = lambda: 0.2
    with trio.move_on_after(0.1) as interrupted:
        await b.vfs.files.open(node, os.O_WRONLY | os.O_TRUNC, ROOT)
    await trio.sleep(3)
    del sim.fabric.delay
    assert interrupted.cancelled_caught
    assert not list(sim.master.state.journal.rows(keys.CHUNK))


@story
async def test_a_closed_file_counts_at_once_against_its_writer_s_quota(sim, a, b):
    await a.mkdir("/q")
    await a.call(methods.CONFIGURE, Configure(ino=(await a.node("/q")).ino, quota_bytes=1500))
    await a.create("/large", bytes(2000))
    with refused(errno.EDQUOT):
        await a.rename("/large", "/q/large")
    await a.create("/q/first", bytes(1000))
    assert (await a.vfs.attributes.measure(await a.node("/q"))).bytes == 1000
    with refused(errno.EDQUOT):
        await a.create("/q/second", bytes(1000))


@story
async def test_overwrites_of_several_chunks_share_a_round_trip_and_outlive_a_server(sim, a, b):
    data = bytearray(4 * limits.CHUNK_BYTES)

    async def scatter(value):
        for at in range(5, len(data), limits.CHUNK_BYTES):
            data[at] = value
            await a.write(handle, at, bytes([value]))
        began = trio.current_time()
        await a.flush(handle)
        return trio.current_time() - began

    await a.create("/f", bytes(data))
    async with a.open("/f", os.O_RDWR) as handle:
        with mock.patch.multiple(limits, LEASES_HELD_MAX=9, LEASE_LINGER_SECONDS=9):
            await scatter(1)
        sim.fabric.delay = lambda: 0.05
        assert await scatter(2) < 8 * 0.05  # each commit takes four hops
        del sim.fabric.delay
        await sim.chunkservers[0].kill()
        await scatter(3)
        sim.chunkservers[0].start()
    assert await b.read_all("/f") == data


@story
@mock.patch.object(limits, "LEASE_SECONDS", 60)
async def test_a_first_write_leaves_no_replica_on_a_member_that_has_left(sim, a, b):
    async with a.open("/f", os.O_CREAT | os.O_WRONLY) as handle:
        ((key, _),) = sim.master.state.journal.rows(keys.CHUNK)
        primary, state = members(sim)[0], sim.master.state
        sim.fabric.cut(primary.host, sim.masters[0].host)
        await sim.until(lambda: len(state.up) < len(sim.chunkservers))
        await procedure.settle(state, keys.first(key)).wait()
        state.strays.clear()  # as once the repair is done
        state.servers[primary.folder.server_id].record.draining = True  # so that it is not chosen again
        sim.fabric.heal()
        await trio.sleep(5)
        await a.write(handle, 0, b"x")
        await a.flush(handle)
        assert primary.replicas.count == 1
        await sim.until(lambda: primary.replicas.count == 0 or primary in members(sim))
        state.servers[primary.folder.server_id].record.draining = False
