"""One term of a master: its state, its background work, and which function answers which call."""

import errno
import stat
from collections.abc import AsyncIterator, Callable
from contextlib import asynccontextmanager
from functools import partial
from typing import Any, Protocol

from gfs_proto import methods
from gfs_proto.admin_pb2 import Status
from gfs_proto.attrs import ROOT, touch
from gfs_proto.credentials import Credentials
from gfs_proto.errors import Fault, PeerError, refusal
from gfs_proto.identity import INSECURE, Identity
from gfs_proto.metadata_pb2 import Inode
from gfs_proto.rpc import Call, Handlers, Method, Peer
from gfs_proto.scopes import open_background
from gfs_proto.world import World
from gfs_server.master import (
    attributes,
    audit,
    configure,
    keys,
    leases,
    locks,
    namespace,
    places,
    snapshots,
    trash,
)
from gfs_server.master.admin import Admin
from gfs_server.master.copies import Copies
from gfs_server.master.garbage import Collector
from gfs_server.master.journal import Journal, Log
from gfs_server.master.membership import Membership
from gfs_server.master.operation import Handler, Request
from gfs_server.master.repair import Repairer
from gfs_server.master.sessions import Sessions, session_of
from gfs_server.master.state import Settings, State
from gfs_server.storage.disk import Disk

Answer = Callable[[Call[Any, Any]], None]

OPERATIONS: dict[Method[Any, Any], Handler] = {
    methods.LOOKUP: namespace.lookup,
    methods.GET_ATTR: namespace.get_attr,
    methods.LIST: namespace.list_directory,
    methods.MAKE: namespace.make,
    methods.LINK: namespace.link,
    methods.REMOVE: namespace.remove,
    methods.RENAME: namespace.rename,
    methods.OPEN: attributes.open_file,
    methods.SET_ATTR: attributes.set_attr,
    methods.SET_XATTR: attributes.set_xattr,
    methods.MEASURE: attributes.measure,
    methods.SET_LOCK: locks.set_lock,
    methods.TEST_LOCK: locks.test_lock,
    methods.CLAIM_LOCKS: locks.claim_locks,
    methods.RETURN_LOCKS: locks.return_locks,
    methods.LOCATE: places.locate,
    methods.LOCATE_WHOLE: places.locate_whole,
    methods.GET_LEASE: leases.get_lease,
    methods.RECOVER: leases.recover,
    methods.REPORT: leases.report,
    methods.CONFIGURE: configure.configure,
    methods.SNAPSHOT: snapshots.snapshot,
    methods.DELETE_SNAPSHOT: snapshots.delete_snapshot,
    methods.LIST_SNAPSHOTS: snapshots.list_snapshots,
    methods.LIST_TRASH: trash.list_trash,
    methods.RESTORE: trash.restore,
    methods.PURGE: trash.purge,
}


class Master:
    def __init__(self, state: State, credentials: Credentials | None) -> None:
        self.state = state
        self.sessions = sessions = Sessions(state)
        self.membership = membership = Membership(state)
        self.admin = admin = Admin(state, sessions, credentials)
        self.answers: dict[Method[Any, Any], Answer] = {
            methods.HELLO: sessions.hello,
            methods.RESUME: sessions.resume,
            methods.KEEP_ALIVE: sessions.keep_alive,
            methods.FORGET: sessions.forget,
            methods.GOODBYE: sessions.goodbye,
            methods.REGISTER: membership.register,
            methods.HEARTBEAT: membership.heartbeat,
            methods.LIST_CLIENTS: lambda call: call.spawn(admin.list_clients),
            methods.EVICT: admin.evict,
            methods.DRAIN: lambda call: call.spawn(admin.drain, call),
            methods.ISSUE: admin.issue,
            methods.LIST_CREDENTIALS: admin.list_credentials,
            methods.REVOKE: admin.revoke,
            methods.CONFIRM: admin.confirm,
            methods.AUDIT: lambda call: call.spawn(audit.audit, state, call),
            methods.AUDIT_TABLES: lambda call: call.spawn(audit.audit_tables, state, call),
        }
        self.answers |= {method: partial(self._operate, handler) for method, handler in OPERATIONS.items()}

    def _operate(self, handler: Handler, call: Call[Any, Any]) -> None:
        Request(self.state, session_of(call.peer), call, handler, urgent=handler is leases.report).run()


def _format(journal: Journal, world: World, settings: Settings) -> None:
    root = Inode(ino=ROOT, mode=stat.S_IFDIR | 0o755, nlink=2, atime_ns=world.now_ns())
    root.uid, root.gid = settings.root_owner
    touch(root, root.atime_ns)
    root.generation = root.atime_ns
    journal.open |= {
        keys.CLUSTER: world.random.randbytes(8).hex().encode(),
        keys.SIGNING_KEY: world.random.randbytes(32),
        keys.LAST_INO: ROOT.to_bytes(8),
        keys.one(keys.INODE, ROOT): root.SerializeToString(),
    }


@asynccontextmanager
async def lead(
    world: World, disk: Disk, log: Log, settings: Settings, credentials: Credentials | None = None
) -> AsyncIterator[Master]:
    """Be the master for as long as the block runs. `disk` must hold the whole log so far."""
    async with open_background() as nursery:
        journal = Journal(disk, log)
        if journal.get(keys.CLUSTER) is None:
            _format(journal, world, settings)
        state = State(world, journal, settings, nursery)
        state.ids.begin_era(world.now_ns())
        master, repairer, collector = Master(state, credentials), Repairer(state), Collector(state)
        nursery.start_soon(journal.run)
        await journal.durable().wait()
        for worker in master.sessions, master.membership, repairer, collector:
            nursery.start_soon(worker.run)
        yield master


class Group(Protocol):
    """The masters that share a log with this one."""

    def describe(self, status: Status) -> None:
        """Add the masters, their roles and their lag."""

    def answer(self, call: Call[Any, Any]) -> None:
        """Answer, or refuse, a call that came while this master does not lead."""


class Front:
    """The listening end, which outlives terms. Calls go to the master of the moment, if there is one."""

    def __init__(self, copies: Copies | None = None) -> None:
        self.handlers = Handlers()
        self.master: Master | None = None
        self.group: Group | None = None
        self.address = ""
        self._copies = copies
        self._peers: dict[Peer, None] = {}
        for method in methods.TO_MASTER:
            self.handlers.add(method, self._answer)

    def accepted(self, peer: Peer) -> None:
        self._peers[peer] = None
        peer.on_close(lambda: self._peers.pop(peer))

    def serve(self, master: Master | None) -> None:
        """Connections belong to one term, so all of them end here."""
        self.master = master
        for peer in list(self._peers):
            peer.close("the master's term has changed")

    def status(self, viewer: Identity = INSECURE) -> Status:
        """A standby knows the masters and the namespace's totals, but nothing of the chunkservers."""
        status = self.master.admin.status(viewer) if self.master else Status()
        if self.group:
            self.group.describe(status)
            away = [master.address for master in status.masters if master.role == "unreachable"]
            status.problems.extend(f"master {address} cannot be reached" for address in away)
        elif self.master:
            status.masters.add(address=self.address, role="leader")
        return status

    def _answer(self, call: Call[Any, Any]) -> None:
        master = self.master
        if master is None and self.group:
            return self.group.answer(call)
        if master is None or not master.state.journal.log.leading():
            raise PeerError(Fault.NOT_LEADER, "that master is not the leader")
        call.peer.identity.require_valid(master.state.revoked, master.state.world.now_ns())
        if call.method is methods.GET_STATUS:
            return call.reply(self.status(call.peer.identity))
        if call.method is methods.BACKUP:
            if self._copies is None:
                raise refusal(errno.EOPNOTSUPP)
            return self._copies.answer(call)
        return master.answers[call.method](call)
