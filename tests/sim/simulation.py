"""One run: a seed picks a cluster, a few workloads and a few faults, and decides all that follows.

Work comes in short bursts, since idle time costs CPU and finds little. A fault strikes after some number of
frames have crossed the network, so it tends to land in the middle of a call or of a recovery.
"""

import contextlib
import hashlib
import itertools
import logging
import math
import random
import sys
from unittest import mock

import trio

from gfs_proto.identity import Role
from gfs_proto.rpc import Handlers
from sim import faults, health
from sim.cells import Cells
from sim.cluster import ChunkserverHost, ClientHost, MasterHost
from sim.contests import Counter, Race, Ranges
from sim.copies import Replication, Snapshots
from sim.log import FakeEtcd
from sim.network import Fabric
from sim.records import ExtendedRecords, Records, TruncatedRecords
from sim.replacing import Replacing
from sim.tree import Tree

WORKLOADS = {
    kind.__name__: kind
    for kind in (
        Records,
        TruncatedRecords,
        ExtendedRecords,
        Cells,
        Tree,
        Race,
        Counter,
        Ranges,
        Snapshots,
        Replication,
        Replacing,
    )
}
_BURST_SECONDS = 0.04
_WAIT_SECONDS_MAX = 100  # for anything, once the faults are over
_RUN_SECONDS_MAX = 1000
_EXPECTED_ERRORS = "the master has ended this session", "takes no more writes"


def small_limits(rng):
    """Sizes at which a few kilobytes cross every boundary."""
    return {
        "CHUNK_BYTES": 4096,
        "BLOCK_BYTES": 256,
        "RECORD_BYTES_MAX": 1024,
        "ROOM_BYTES_MIN": 1024,
        "MESSAGE_BYTES": 1024,
        "READ_BYTES_MAX": 4096,
        "INLINE_BYTES_MAX": rng.choice([256, 2048]),
        "MUTATION_BYTES": 2048,
        "WRITE_BEHIND_FILE_BYTES": 3 * 2048,
        "STAGED_MUTATIONS_MAX": rng.choice([1, 4]),
        "RUN_BYTES_MIN": 1024,
        "RUN_PIECE_BYTES_MIN": 128,
        "FRAGMENTS_MAX": 4,
        "SLICE_ITEMS": rng.choice([2, 128]),
        "PLACES_PAGE": rng.choice([2, 256]),
        "LIST_PAGE_ENTRIES": rng.choice([3, 512]),
        "INVENTORY_PAGE": rng.choice([4, 2048]),
        "NODES_MAX": rng.choice([6, 1000, 1000]),
        "LEASES_HELD_MAX": rng.choice([2, 1024]),
        "LEASE_SECONDS": rng.choice([2, 60, 60]),
        "LEASE_LINGER_SECONDS": rng.choice([0.01, 2]),
        "REPAIR_GRACE_SECONDS": rng.choice([0.1, 2]),
        "CUSTODY_CALLS_MIN": rng.choice([1, 2, 8]),
        "CUSTODY_PAUSE_SECONDS": 1,
        "ORPHAN_SECONDS": 0.5,
        "_EVICTIONS": 4,
        "_TRIM_BYTES_MIN": 512,
        "_RUN_BYTES_MIN": 1024,
    }


@contextlib.contextmanager
def overridden(values):
    """In `limits`, and in every module that has taken a copy."""
    modules = [module for name, module in sys.modules.items() if name.startswith(("gfs_", "gfsfuse"))]
    with contextlib.ExitStack() as stack:
        for module in modules:
            if shared := values.keys() & vars(module).keys():
                stack.enter_context(mock.patch.dict(vars(module), {name: values[name] for name in shared}))
        yield


def first_cause(error):
    while isinstance(error, BaseExceptionGroup):
        error = error.exceptions[0]
    return error


class Clock(trio.abc.Clock):
    """Jumps to the next deadline whenever every task waits. Half the cost of trio's `MockClock`."""

    now = 0.0

    def start_clock(self):
        pass

    def current_time(self):
        return self.now

    def deadline_to_sleep_time(self, deadline):
        assert self.now < _RUN_SECONDS_MAX, "some task cannot be ended"
        if deadline < math.inf:
            self.now = max(self.now, deadline)
        return 0


class CountingFabric(Fabric):
    frames = 0
    stalls = None  # the chance that a frame is held up, and for how long at most

    def __init__(self, rng):
        super().__init__(rng)
        self.alarms = {}

    def delay(self):
        self.frames += 1
        if (alarm := self.alarms.pop(self.frames, None)) is not None:
            alarm.set()
        stalled = self.stalls and self.rng.random() < self.stalls[0]
        return super().delay() + (self.rng.uniform(0, self.stalls[1]) if stalled else 0)


class Simulation(logging.Handler):
    def __init__(self, seed, workloads=(), fault_names=(), echo=None):
        super().__init__(logging.INFO if echo else logging.ERROR)
        self.seed, self.echo = seed, echo
        self.rng = rng = random.Random(seed)
        self.limits = small_limits(rng)
        self.workloads = workloads or rng.sample(list(WORKLOADS), rng.choice([1, 1, 2]))
        if not fault_names and rng.random() < 0.1:
            fault_names = [rng.choice(list(faults.PAUSE_SECONDS_MAX))]
        self.faults = fault_names or rng.choices(
            *zip(*faults.WEIGHTS.items(), strict=True), k=rng.randint(1, 3)
        )
        self.pause_seconds_max = math.inf
        self.first_fault_at = math.inf
        self.disks_filled = False
        self.cut_off = set()  # hosts that have an excuse for losing a session
        self.clock = Clock()
        self.tick = itertools.count(1).__next__  # orders the starts and ends of calls
        self._digest = hashlib.sha256()
        self._errors = []
        self._burst, self._busy_until, self._over = trio.Event(), 0, False

    def __str__(self):
        return f"seed {self.seed} ({', '.join(self.workloads)}; {', '.join(self.faults)})"

    def note(self, text):
        line = f"{self.clock.now:9.4f} {text}"
        self._digest.update(line.encode())
        if self.echo:
            self.echo(line)

    def emit(self, record):
        if self.echo:
            self.echo(f"{self.clock.now:9.4f}     {record.name}: {self.format(record)}")
        if record.levelno >= logging.ERROR and not any(text in record.msg for text in _EXPECTED_ERRORS):
            self._errors.append(self.format(record))
            self.nursery.start_soon(self._check_log)

    async def _check_log(self):
        assert not self._errors, f"logged: {self._errors[0]}"

    @property
    def master(self):
        leaders = [master for host in self.masters if (master := host.leading)]
        assert len(leaders) <= 1, "two masters lead"
        return leaders[0] if leaders else None

    async def until(self, condition, seconds=0.05):
        while not (outcome := condition()):
            await trio.sleep(seconds)
        return outcome

    async def has_ended(self, session):
        return session not in (await self.until(lambda: self.master)).state.sessions

    async def administer(self, method, request):
        leader = await self.until(lambda: next((host for host in self.masters if host.leading), None))
        peer = await self._admin.connect(f"{leader.host}:7100", Handlers(), Role.MASTER)
        with contextlib.closing(peer):
            return await peer.call(method, request)

    async def frames_pass(self, count):
        with trio.move_on_after(1):
            await self.fabric.alarms.setdefault(self.fabric.frames + count, trio.Event()).wait()

    async def mount(self, client=None):
        """The given client's mount, or any."""
        clients = [client] if client else self.clients
        return self.rng.choice(await self.until(lambda: [each.mount for each in clients if each.mount]))

    async def repeat(self, work, *arguments, client=None, rest_seconds=0.005):
        """Do some work again and again, in every burst."""
        while await self.pace(rest_seconds):
            await (await self.mount(client)).attempt(work, *arguments)

    async def pace(self, rest_seconds):
        if trio.current_time() > self._busy_until and not self._over:
            await self._burst.wait()
        await trio.sleep(self.rng.uniform(0, rest_seconds))
        return not self._over

    def run(self, story=None):
        """Returns a digest of all that happened. `story(self)` replaces the seed's workloads and faults."""
        scheduler, root = trio._core._run, logging.getLogger()
        with (
            overridden(self.limits),
            mock.patch.multiple(scheduler, _ALLOW_DETERMINISTIC_SCHEDULING=True, _r=random.Random(self.seed)),
            mock.patch.multiple(root, handlers=[self]),
        ):
            level = root.level
            root.setLevel(self.level)
            try:
                trio.run(self._main, story or Simulation._improvise, clock=self.clock)
            finally:
                root.setLevel(level)
        assert not self._errors, f"logged: {self._errors[0]}"
        self.note(f"ended after {self.fabric.frames} frames, at {self.rng.random()}")
        return self._digest.hexdigest()

    def _build(self):
        rng, self.fabric = self.rng, CountingFabric(self.rng)
        self.etcd = FakeEtcd(rng, self.fabric) if faults.NEED_STANDBYS.intersection(self.faults) else None
        self.masters = [MasterHost(self, f"m{n}") for n in range(1, 3 if self.etcd else 2)]
        self.addresses = [f"{master.host}:7100" for master in self.masters]
        racks = rng.choice([1, 2])
        self.chunkservers = [
            ChunkserverHost(self, f"s{n}", f"r{n % racks}") for n in range(1, 1 + rng.choice([3, 3, 4, 5]))
        ]
        self.clients = [ClientHost(self, f"c{n}") for n in range(1, 1 + rng.choice([2, 3]))]
        self.processes = self.masters + self.chunkservers + self.clients

    @contextlib.contextmanager
    def _in_time(self, what):
        with trio.move_on_after(_WAIT_SECONDS_MAX) as scope:
            yield scope
        assert not scope.cancelled_caught, f"{what} never ended"

    async def _main(self, story):
        async with trio.open_nursery() as self.nursery:
            self._build()
            try:
                async with self.fabric.open("admin") as self._admin:
                    await self._start()
                    await story(self)
                    await health.check(self)
            finally:
                self.nursery.cancel_scope.cancel()
                for client in self.clients:
                    client.stop_mount()

    async def _start(self):
        with self._in_time("the start"):
            for process in self.masters:
                process.start()
            master = await self.until(lambda: self.master, 0.01)
            for process in self.chunkservers + self.clients:
                process.start()
            await self.until(lambda: len(master.state.up) == len(self.chunkservers), 0.01)
            await self.until(lambda: all(client.mount for client in self.clients), 0.01)

    async def _improvise(self):
        with self._in_time("the preparation"):
            workloads = [WORKLOADS[name](self, f"/{name}") for name in self.workloads]
            for workload in workloads:
                await (mount := await self.mount()).mkdir(workload.home)
                await workload.prepare(mount)
        with self._in_time("the work") as scope:
            scope.deadline = math.inf
            async with trio.open_nursery() as nursery:
                for workload in workloads:
                    workload.start(nursery)
                await self._misbehave()
                self._over = True
                self._burst.set()
                scope.relative_deadline = _WAIT_SECONDS_MAX
        self.note("checking")
        with self._in_time("the last check"):
            for workload, client in itertools.product(workloads, self.clients):
                while not await (await self.mount(client)).attempt(workload.check):
                    await trio.sleep(0.1)

    def _work(self):
        self._busy_until = trio.current_time() + _BURST_SECONDS
        self._burst.set()
        self._burst = trio.Event()

    async def _misbehave(self):
        rng, happenings = self.rng, faults.Faults(self)
        self.pause_seconds_max = faults.PAUSE_SECONDS_MAX.get(self.faults[0], math.inf)
        alone = self.pause_seconds_max < math.inf
        async with trio.open_nursery() as nursery:
            for number in range(rng.randint(2, 4)):
                self._work()
                for _ in range((number == 1) if alone else rng.choice([1, 1, 2, 3])):
                    await self.frames_pass(rng.randint(1, 80))
                    self.first_fault_at = min(self.first_fault_at, trio.current_time())
                    nursery.start_soon(getattr(happenings, rng.choice(self.faults)))
                await trio.sleep(rng.choice([_BURST_SECONDS, 0.3, 1.5]) * rng.uniform(0.5, 1))
        self._work()
        await trio.sleep(_BURST_SECONDS)
