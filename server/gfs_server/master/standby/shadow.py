"""Reads from a master that does not lead (§5.1.3), for clients that accept stale answers.

Nothing is logged, granted or remembered about what a client caches. The leader's own operations run on the
store as it is, and no transaction is committed.
"""

import errno
from typing import Any

import trio

from gfs_proto import methods
from gfs_proto.admin_pb2 import Status
from gfs_proto.attrs import ROOT
from gfs_proto.errors import Fault, PeerError, refusal
from gfs_proto.master_pb2 import Hello, Nothing, Result, Welcome
from gfs_proto.metadata_pb2 import SessionRecord
from gfs_proto.rpc import Call
from gfs_proto.world import World
from gfs_server.master import chunks, keys
from gfs_server.master.coherence import Session
from gfs_server.master.home import Home
from gfs_server.master.journal import Journal, LocalLog, applied_index
from gfs_server.master.master import OPERATIONS
from gfs_server.master.operation import Op
from gfs_server.master.sessions import find_roots, welcome_to
from gfs_server.master.state import Settings, State
from gfs_server.master.txn import Txn

_READS = methods.LOOKUP, methods.GET_ATTR, methods.LIST, methods.OPEN, methods.LOCATE, methods.MEASURE
_COURTESIES = methods.RESUME, methods.KEEP_ALIVE, methods.FORGET, methods.GOODBYE


class _StaleOp(Op):
    def resolve_doubts(self, inodes: object) -> None:
        """Only a leader can. Such a file can be listed, but not opened."""

    def may_write(self) -> None:
        raise refusal(errno.EROFS, "a standby master only reads")


class Shadow:
    def __init__(self, world: World, home: Home, settings: Settings, nursery: trio.Nursery) -> None:
        self._world = world
        self._home = home
        self._settings = settings
        self._nursery = nursery
        self._state: State | None = None

    def _current(self) -> State:
        state, disk = self._state, self._home.disk
        if state is None or state.journal.disk is not disk or state.journal.index != applied_index(disk):
            state = self._state = State(self._world, Journal(disk, LocalLog()), self._settings, self._nursery)
            state.gathered.open()
        return state

    def describe(self, status: Status) -> None:
        state = self._current()
        status.cluster, status.replicas = state.cluster, self._settings.replicas
        status.bytes, status.files = Txn(state).totals(ROOT)[:2]
        status.chunks = int.from_bytes(state.journal.get(keys.CHUNK_COUNT) or b"")
        status.warnings.append("this master is a standby; only the leader knows the chunkservers' state")

    def answer(self, call: Call[Any, Any]) -> None:
        session = call.peer.context
        asks_to_read = call.method is methods.HELLO and call.request.stale
        if not (asks_to_read or (session and call.method is not methods.HELLO)):
            raise PeerError(Fault.NOT_LEADER, "that master is not the leader")
        state = self._current()
        call.peer.identity.require_valid(state.revoked, state.world.now_ns())
        if asks_to_read:
            self._hello(state, call)
        elif isinstance(session, Session) and call.method in _READS:
            call.reply(_read(state, session, call))
        elif call.method in _COURTESIES:
            call.reply(Nothing())
        else:
            raise PeerError(Fault.BUSY, "that needs a leader, and no master leads")

    def _hello(self, state: State, call: Call[Hello, Welcome]) -> None:
        if not state.cluster or call.request.cluster not in ("", state.cluster):
            raise PeerError(Fault.NOT_LEADER, "that master does not have this cluster's metadata")
        session = Session(SessionRecord(id=call.request.session), call.peer.identity, call.peer)
        session.root, session.jail = find_roots(state, call)
        call.peer.context = session
        welcome = welcome_to(state, session)
        welcome.standby = True
        call.reply(welcome)


def _read(state: State, session: Session, call: Call[Any, Any]) -> Result:
    op = _StaleOp(state, session, call.request.header)
    if call.method in (methods.OPEN, methods.LOCATE) and op.reach(call.request.ino).doubtful:
        raise PeerError(Fault.BUSY, "the file's writer has vanished, and only a leader can learn its length")
    OPERATIONS[call.method](op, call.request)
    op.finish()
    for place in op.result.places:  # which of them are up is not known here
        members = map(state.servers.get, chunks.get(op, place.handle).members)
        place.servers.extend(server.describe() for server in members if server)
    return op.result
