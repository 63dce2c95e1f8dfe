"""A client that keeps a file's locks itself, on the simulated cluster."""

import contextlib
import errno
import os

import trio

from gfs_proto import limits, methods
from gfs_proto.admin_pb2 import ListClients
from gfs_proto.metadata_pb2 import Lock
from gfs_server.master import keys
from mounts import refused
from sim.stories import story


def byte(number, kind=Lock.EXCLUSIVE, owner=1):
    return Lock(owner=owner, kind=kind, start=number, end=number + 1, pid=77)


async def take_custody(mount, handle):
    """Byte 0 is then locked, and the master has not heard of that."""
    for _ in range(limits.CUSTODY_CALLS_MIN):
        await mount.vfs.locking.lock(handle, byte(9), wait=False)
        await mount.vfs.locking.unlock(handle, byte(9, Lock.NONE))
        await trio.sleep(0.005)
    calls = methods.SET_LOCK.called.count
    await mount.vfs.locking.lock(handle, byte(0), wait=False)
    assert methods.SET_LOCK.called.count == calls


@contextlib.asynccontextmanager
async def in_custody(sim, a, b):
    sim.fabric.delay = lambda: 0.0001
    await a.create("/f")
    async with a.open("/f", os.O_RDWR) as ours, b.open("/f", os.O_RDWR) as theirs:
        await take_custody(a, ours)
        yield ours, theirs
        await a.vfs.locking.release(ours)
        await b.vfs.locking.release(theirs)


async def assert_only_byte_0_is_locked(mount, handle):
    with trio.fail_after(2):
        await mount.vfs.locking.lock(handle, byte(1, owner=2), wait=False)
        with refused(errno.EAGAIN):
            await mount.vfs.locking.lock(handle, byte(0, owner=2), wait=False)


@story
async def test_others_see_the_locks_as_they_stand(sim, a, b):
    async with in_custody(sim, a, b) as (ours, theirs):
        await assert_only_byte_0_is_locked(a, ours)
        found = await b.vfs.locking.test(theirs, byte(1))
        assert (found.owner, found.start, found.end, found.session) == (2, 1, 2, a.session)


@story
async def test_a_waiter_on_the_same_mount_is_woken(sim, a, b):
    async with in_custody(sim, a, b) as (ours, _), trio.open_nursery() as nursery:
        nursery.start_soon(a.vfs.locking.lock, ours, byte(0, owner=2), True)
        await trio.sleep(0.01)
        assert nursery.child_tasks
        await a.vfs.locking.unlock(ours, byte(0, Lock.NONE))
        await trio.sleep(0.1)
        assert not nursery.child_tasks


@story
async def test_the_locks_outlive_the_master(sim, a, b):
    async with in_custody(sim, a, b) as (_, theirs):
        await sim.masters[0].kill()
        sim.masters[0].start()
        await assert_only_byte_0_is_locked(b, theirs)


@story
async def test_a_mount_that_is_cut_off_keeps_others_out_until_its_session_ends(sim, a, b):
    async with in_custody(sim, a, b) as (_, theirs):
        session = a.session
        sim.fabric.cut(a.host, sim.masters[0].host)
        await b.vfs.locking.lock(theirs, byte(0), wait=False)
        assert await sim.has_ended(session)
        sim.fabric.heal()
        await sim.until(lambda: a.session != session)


@story
async def test_an_idle_mount_holds_nobody_up(sim, a, b):
    async with in_custody(sim, a, b) as (_, theirs):
        await trio.sleep(3 * limits.RIGHT_IDLE_SECONDS)
        sim.fabric.cut(a.host, sim.masters[0].host)
        await assert_only_byte_0_is_locked(b, theirs)
        sim.fabric.heal()


@story
async def test_the_list_of_clients_shows_the_locks_as_they_stand(sim, a, b):
    async with in_custody(sim, a, b):
        clients = (await sim.administer(methods.LIST_CLIENTS, ListClients())).clients
        assert [(held.lock.pid, held.lock.end) for client in clients for held in client.locks] == [(77, 1)]


@story
async def test_an_unlock_still_makes_removals_durable(sim, a, b):
    for name in "12345":
        await a.create(name)
    async with in_custody(sim, a, b) as (ours, _):
        for name in "12345":
            await a.remove(name)
        last = keys.entry(a.vfs.root.ino, b"5")
        assert sim.master.state.journal.get(last)
        await a.vfs.locking.unlock(ours, byte(0, Lock.NONE))
        assert not sim.master.state.journal.disk.get(last)


@story
async def test_a_slow_client_gets_its_turn(sim, a, b):
    async def keep_locking():
        while True:
            await a.vfs.locking.lock(ours, byte(9), wait=False)
            await trio.sleep(0.005)

    async def hesitate(*arguments, test=b.vfs.locking.test):
        found = await test(*arguments)
        await trio.sleep(2 * limits.RIGHT_IDLE_SECONDS)
        return found

    async with in_custody(sim, a, b) as (ours, theirs), trio.open_nursery() as nursery:
        nursery.start_soon(keep_locking)
        b.vfs.locking.test = hesitate
        await assert_only_byte_0_is_locked(b, theirs)
        nursery.cancel_scope.cancel()
