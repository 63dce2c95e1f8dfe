"""A master in a group: it follows the log, and leads when nobody else does.

- Only a folder that holds the whole log may lead, so a stale or empty one never does.
- A folder's data is replaced only by a later state of the same history. Otherwise the master stops.
- A single master's folder founds a group. So does an empty one, but that group yields to a folder with data
  for as long as it is unused. A folder that has been in a group founds none: others may have gone further.
"""

import enum
import logging
from collections.abc import Callable
from typing import Any

import trio

from gfs_proto import limits, methods
from gfs_proto.admin_pb2 import Status
from gfs_proto.credentials import Credentials
from gfs_proto.errors import Fault, PeerError, SetupError
from gfs_proto.identity import Role
from gfs_proto.rpc import Call, Handlers
from gfs_proto.scopes import open_background
from gfs_proto.standby_pb2 import Copy, Head, Page, Position, Presence
from gfs_proto.world import World
from gfs_server.master import keys
from gfs_server.master.copies import Copies, fetch, from_rows
from gfs_server.master.home import Home
from gfs_server.master.ids import Ids
from gfs_server.master.journal import Journal, LocalLog, applied_index
from gfs_server.master.master import Front, lead
from gfs_server.master.standby.log import (
    ENTRIES,
    FORMAT,
    SharedLog,
    group_of,
    holds_data,
    parted,
    position_of,
)
from gfs_server.master.standby.roster import Roster
from gfs_server.master.standby.shadow import Shadow
from gfs_server.master.standby.store import Store
from gfs_server.master.standby.term import Term
from gfs_server.master.state import Settings
from gfs_server.storage.disk import Disk

log = logging.getLogger(__name__)


class Step(enum.Enum):
    FOUND = enum.auto()
    ENROL = enum.auto()  # the folder is the very state that the group was founded on
    COPY = enum.auto()
    REPLAY = enum.auto()


def next_step(head: Head, group: int, at: Position, has_data: bool) -> Step:
    """What a folder must do about the log. Raises `SetupError` if it must be left alone."""
    if head.group and group == head.group:
        return Step.COPY if at.index < head.floor else Step.REPLAY
    if head.group and not group and at == head.origin:
        return Step.ENROL
    if not has_data:
        return Step.COPY if head.group else Step.FOUND
    if not head.used and not group:
        return Step.FOUND
    if not head.used:
        raise SetupError(
            f"etcd lacks the log that this folder followed up to entry {at.index}; check --etcd and "
            "--etcd-prefix, or if the log is lost, see `gfs metadata detach --help`"
        )
    raise SetupError(
        "this folder holds metadata that is not from the group in etcd; "
        "check --etcd and --etcd-prefix, or give an empty folder to join that group"
    )


class Member:
    def __init__(
        self,
        world: World,
        home: Home,
        store: Store,
        settings: Settings,
        credentials: Credentials | None = None,
    ) -> None:
        self._world = world
        self._home = home
        self._settings = settings
        self._credentials = credentials
        self._authority = credentials.cluster if credentials else b""
        self._id = world.new_id()
        self._shared = SharedLog(store)
        self._copies = Copies(home)
        self._presence = Presence()
        self._synced = 0  # the last entry that the folder is sure to keep
        self._news = ""
        self.front = Front(self._copies)
        self.front.handlers.add(methods.COPY, self._give_copy)

    async def run(self, address: str, ready: Callable[[], None]) -> None:
        """`address` is where others reach `front`. `ready` is called each time that we are up to date."""
        self.front.address = address
        self._roster = Roster(self._shared, address)
        try:
            async with open_background() as nursery:
                self._shadow = Shadow(self._world, self._home, self._settings, nursery)
                self.front.group = self
                await self._home.disk.sync()
                await self._shared.look()
                self._next_step()  # a folder that does not belong leaves no trace in the roster
                nursery.start_soon(self._report)
                while True:
                    if await self._follow():
                        await self._seek_lead(ready)
                    await trio.sleep(limits.FOLLOW_SECONDS)
        finally:
            self.front.group = None
            self._copies.close()

    async def resign(self) -> None:
        """Once `run` has ended, spare the others their wait."""
        with trio.move_on_after(limits.RESIGN_SECONDS, shield=True):
            while self._shared.seen.head.holder == self._id:
                head = self._shared.draft()
                head.holder = 0
                if not await self._shared.swap(head):
                    await self._shared.look()

    def describe(self, status: Status) -> None:
        if self.front.master is None:
            self._shadow.describe(status)
        self._roster.describe(status, self._presence, leading=self.front.master is not None)

    def answer(self, call: Call[Any, Any]) -> None:
        self._shadow.answer(call)

    def _tell(self, news: str) -> None:
        if news != self._news:
            self._news = news
            log.info("%s", news)

    async def _report(self) -> None:
        while True:
            disk, head = self._home.disk, self._shared.seen.head
            if self.front.master:
                self._synced = max(0, applied_index(disk) - 1)
            index = self._synced if group_of(disk) == head.group else 0
            lag = 0 if self.front.master else max(0, head.end.index - index)
            self._presence = Presence(group=head.group, index=index, lag=lag, beat=self._world.new_id())
            await self._roster.exchange(self._presence)
            await trio.sleep(limits.PRESENCE_SECONDS)

    def _next_step(self) -> Step:
        disk, head = self._home.disk, self._shared.seen.head
        step = next_step(head, group_of(disk), position_of(disk), holds_data(disk))
        if step is not Step.FOUND and head.authority != self._authority:
            if self._credentials and head.authority:
                raise SetupError(
                    f"{self._credentials.path} is not of this group; replace it with the first master's file"
                )
            raise SetupError("some masters of this group have --insecure and some do not; make them agree")
        return step

    async def _follow(self) -> bool:
        """True if the folder now holds the whole log, as last seen."""
        head = await self._shared.look()
        while (step := self._next_step()) is not Step.REPLAY:
            if step is Step.FOUND:
                await self._found()
            elif step is Step.ENROL:
                await _enrol(self._home.disk, head)
            elif not await self._copy(head):
                return False
            head = await self._shared.look()
        whole = await self._shared.replay(self._home.disk)
        self._synced = applied_index(self._home.disk)
        return whole

    async def _found(self) -> None:
        disk = self._home.disk
        at = Position() if group_of(disk) else position_of(disk)
        head = Head(
            format=FORMAT,
            group=self._world.new_id(),
            authority=self._authority,
            origin=at,
            used=holds_data(disk),
            holder=self._id,
            address=self.front.address,
            end=at,
            floor=at.index,
        )
        if await self._shared.swap(head, deletes=[ENTRIES]):
            log.info("founded a group of masters at entry %d", at.index)

    async def _copy(self, head: Head) -> bool:
        if head.floor == 0:  # the log holds everything
            with self._home.replacement() as disk:
                await _enrol(disk, head)
            return True
        cause = "none is running"
        for address in self._roster.sources(head):
            try:
                if address != self.front.address:
                    await self._copy_from(address, head)
                    return True
            except (OSError, PeerError) as error:
                cause = str(error)
        self._tell(f"waiting for a master to copy the metadata from: {cause}")
        return False

    async def _copy_from(self, address: str, head: Head) -> None:
        peer = await self._world.network.connect(address, Handlers(), Role.MASTER)
        try:
            with self._home.replacement() as disk:
                async for rows in fetch(peer, methods.COPY, Copy(group=head.group)):
                    disk.write(from_rows(rows))
                    await disk.sync()
                at, ids = position_of(self._home.disk), Ids(Journal(disk, LocalLog()))
                if applied_index(disk) < head.floor:
                    raise PeerError(Fault.STALE, f"{address} is behind too")
                if holds_data(self._home.disk) and not ids.is_ours(at.last_id):
                    raise parted(at)
        finally:
            peer.close()
        self._tell(f"copied the metadata up to entry {applied_index(self._home.disk)} from {address}")

    def _give_copy(self, call: Call[Copy, Page]) -> None:
        disk = self._home.disk
        if group_of(disk) != call.request.group or applied_index(disk) < self._shared.seen.head.floor:
            raise PeerError(Fault.STALE, f"{self.front.address} lacks the metadata too")
        self._copies.answer(call)

    async def _seek_lead(self, ready: Callable[[], None]) -> None:
        shared, disk, head = self._shared, self._home.disk, self._shared.seen.head
        if not (head.holder == self._id or shared.is_vacant()):
            self._tell(f"standing by for the leader at {head.address}")
            if head.end.index:
                ready()
            return
        term = Term(self._world, shared)
        if not await term.begin(self._id, self.front.address):
            return
        with term.scope:
            async with open_background() as nursery:
                nursery.start_soon(term.beat, disk)
                nursery.start_soon(term.trim, disk, self._roster)
                async with lead(self._world, disk, term, self._settings, self._credentials) as master:
                    try:
                        self.front.serve(master)
                        self._tell(f"leading cluster {master.state.cluster} on {self.front.address}")
                        ready()
                        await trio.sleep_forever()
                    finally:
                        term.end()
                        self.front.serve(None)
        self._news = ""
        log.warning("no longer leading: %s", term.ending)
        await disk.sync()  # the term may have ended between a write and its sync


async def _enrol(disk: Disk, head: Head) -> None:
    disk.write({keys.GROUP: head.group.to_bytes(8)})
    await disk.sync()
