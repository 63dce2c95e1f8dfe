"""Runs a client's request as one transaction, exactly once, and answers when that is safe.

- A request that changed anything has its result logged with the change. A retry gets that result.
- The answer waits until all that the request saw is durable, and every cache that it outdated is dropped.
- A deferred request was already acknowledged by the client, which alone could see its inodes. It never waits.
"""

import errno
import logging
import stat
from collections.abc import Callable, Sequence
from typing import Any

import trio
from google.protobuf.message import Message

from gfs_proto import limits
from gfs_proto.access import NOBODY, Caller
from gfs_proto.attrs import ROOT
from gfs_proto.errors import Fault, PeerError, refusal
from gfs_proto.master_pb2 import Header, Result
from gfs_proto.metadata_pb2 import Inode
from gfs_proto.rpc import Call
from gfs_server.master import keys, procedure
from gfs_server.master.coherence import Session
from gfs_server.master.gate import Gate, Wait
from gfs_server.master.state import State
from gfs_server.master.txn import Txn, Wanted, attempt

log = logging.getLogger(__name__)

_DEFERRED_NS_MAX = 1 << 62  # the year 2116; the longest stay in the trash then still fits 64 bits
_RESETTLE_SECONDS = 5.0  # a look at a file whose chunk could not be settled tries again no sooner


class Op(Txn):
    session: Session

    def __init__(self, state: State, session: Session, header: Header) -> None:
        super().__init__(state, session, header.deferred_ns)
        self.request = header.request
        self.deferred = bool(header.deferred_ns)
        self.enforces_quotas = not self.deferred
        self.caller = _caller(session, header)
        self.result = Result()
        self.attempts = 0  # before this one
        self.reported: Inode | None = None
        self._shown: list[Inode] = []

    def reach(self, ino: int) -> Inode:
        """An inode that this session's credential lets it name."""
        inode = self.inode(ino)
        if self.session.jail and self.is_outside(ino):
            raise refusal(errno.EACCES, "outside the directory that these credentials allow")
        return inode

    def look(self, ino: int) -> Inode:
        """An inode, with every change that any client has acknowledged."""
        inode = self.reach(ino)
        if self.deferred:
            if self.session.back and self.session not in self.state.coherence.deferrers.by_ino.get(ino, ()):
                raise refusal(errno.EPERM, "this session may not defer changes to that inode")
            return inode
        if ino in self.state.coherence.deferrers.by_ino:
            self.recall([ino])
        if inode.doubtful:
            self.resolve_doubts([inode])
        return inode

    def resolve_doubts(self, inodes: Sequence[Inode]) -> None:
        """Learn the size of files whose writer vanished. If that fails they can be listed, but not opened."""
        recently = trio.current_time() - _RESETTLE_SECONDS
        unsettled = self.state.unsettled
        handles = [h for inode in inodes for h in inode.doubtful if unsettled.get(h, recently) <= recently]
        if handles:
            raise Wait(Gate.after([procedure.settle(self.state, handle) for handle in handles]))

    def directory(self, ino: int) -> Inode:
        inode = self.look(ino)
        if not stat.S_ISDIR(inode.mode):
            raise refusal(errno.ENOTDIR)
        return inode

    def may_write(self) -> None:
        if self.session.identity.read_only:
            raise refusal(errno.EROFS, "these credentials are read-only")

    def may_change(self, inode: Inode) -> Inode:
        self.may_write()
        if inode.read_only:
            raise refusal(errno.EROFS, "part of a read-only snapshot")
        if not self.deferred and (gate := self.freeze_over(inode)):
            raise Wait(gate)
        return inode

    def freeze_over(self, inode: Inode) -> Gate | None:
        """The snapshot in progress that the inode must hold still for."""
        frozen = self.state.frozen
        roots = self.state.above(inode).intersection(frozen) if frozen else ()
        return Gate.after([frozen[root] for root in sorted(roots)]) if roots else None

    def edit(self, ino: int) -> Inode:
        return self.may_change(self.look(ino))

    def edit_directory(self, ino: int, access: int) -> Inode:
        directory = self.may_change(self.directory(ino))
        if self.deferred and self.session.identity.confined:  # it would pass over quotas and snapshots
            raise refusal(errno.EPERM, "these credentials may not defer changes to a directory")
        if not self.deferred and self.state.chain(ino)[-1] != ROOT:
            raise refusal(errno.ENOENT)
        self.caller.require(directory, access)
        return directory

    def show(self, *inodes: Inode) -> None:
        """Send these, which the operation has looked at, for the client's cache."""
        for inode in inodes:
            self.spared[inode.ino] = self.session
            if not self.deferred:
                self._shown.append(inode)

    def let_defer(self, *inodes: Inode) -> None:
        """If nobody is waiting to look at an inode, let this session keep its changes to itself."""
        coherence, session = self.state.coherence, self.session
        if not session.back:
            return
        inos = [each.ino for each in inodes if coherence.may_defer(each.ino) and not self.freeze_over(each)]
        for ino in inos:
            self.notify.setdefault(ino, [])
            self.spared[ino] = session
        self.result.deferring.extend(inos)
        self.effects.append(lambda: coherence.deferrers.add_all(inos, session))

    def recall_directories(self, top: Inode) -> None:
        """A tree is coming under a quota, which deferred creations would pass over."""
        deferred = filter(None, map(self.find, self.state.coherence.deferrers.by_ino))
        directories = [found.ino for found in deferred if stat.S_ISDIR(found.mode)]
        self.recall([ino for ino in directories if top.ino in self.state.chain(ino)], own=True)

    def finish(self) -> None:
        wrote = self.wrote
        super().finish()
        self.result.inodes.extend(self._shown)
        if self.reported:
            self.result.written.CopyFrom(self.reported)
        if wrote and self.request:
            remember(self, self.session, self.request, self.result)

    def commit(self) -> Gate:
        if self._shown:
            self.state.coherence.holders.add_all([inode.ino for inode in self._shown], self.session)
        gate = super().commit()
        if kept := self.session.results.get(self.request):
            self.session.results[self.request] = kept[0], gate
        return gate


def remember(txn: Txn, session: Session, request: int, result: Result) -> None:
    """Log a result for retries, and drop those that will not be asked for again."""
    value = result.SerializeToString()
    txn.put(keys.two(keys.RESULT, session.record.id, request), value)
    done = []
    for old in session.results:  # roughly in order, so a straggler only keeps a few a little longer
        if old >= session.floor:
            break
        done.append(old)
        txn.put(keys.two(keys.RESULT, session.record.id, old), None)
    if len(session.results) - len(done) >= limits.SESSION_RESULTS_MAX and request > session.floor:
        raise PeerError(Fault.BUSY, "too many requests since the oldest that is unanswered")

    def keep() -> None:
        for old in done:
            del session.results[old]
        session.results[request] = value, None

    txn.effects.append(keep)


def _caller(session: Session, header: Header) -> Caller:
    if not session.identity.squash_root:
        return Caller(header.uid, header.gid, header.groups, header.checked)
    return Caller(header.uid or NOBODY, header.gid or NOBODY, [gid for gid in header.groups if gid])


type Handler = Callable[[Op, Any], Message | None]


class Request:
    """One call's way through its attempts."""

    __slots__ = ("_attempts", "_call", "_handler", "_session", "_state", "_urgent", "_wanted")

    def __init__(self, state: State, session: Session, call: Call[Any, Any], handler: Handler, urgent: bool):
        self._state = state
        self._session = session
        self._call = call
        self._handler = handler
        self._urgent = urgent
        self._attempts = 0
        self._wanted: Wanted | None = None

    def run(self, after: Gate | None = None) -> None:
        try:
            if after and after.error:
                raise after.error
            self._attempt()
        except Wait as wait:
            gate = wait.gate
            gate.then(lambda: self.run(gate))
            return
        except (OSError, PeerError) as error:
            self._fail(error)
        except Exception:
            log.exception("%s failed", self._call.method.name)
            self._fail(PeerError(Fault.INTERNAL, "internal error; see the master's log"))
        if self._wanted:
            self._wanted.clear()

    def _fail(self, error: OSError | PeerError) -> None:
        self._state.journal.when_durable(lambda: self._call.fail(error))

    def _attempt(self) -> None:
        state, session, call = self._state, self._session, self._call
        header: Header = call.request.header
        if not state.journal.log.leading():
            raise PeerError(Fault.NOT_LEADER)
        if session.peer is not call.peer:
            raise PeerError(Fault.EXPIRED if session.ended else Fault.UNREACHABLE)
        if not 0 <= header.deferred_ns < _DEFERRED_NS_MAX:
            raise refusal(errno.EINVAL, "the client's clock is out of range")
        session.floor = max(session.floor, header.floor)
        if header.request < session.floor:
            raise refusal(errno.ECANCELED)
        if header.request in session.jobs:
            raise Wait(session.jobs[header.request])
        if kept := session.results.get(header.request):
            done = Gate.after([state.resumed, state.journal.durable(), *filter(None, kept[1:])])
            done.then(lambda: call.reply(Result.FromString(kept[0])))
            return
        if not (state.resumed.is_open or self._urgent or header.deferred_ns):
            raise Wait(Gate.after([state.resumed]))
        op = Op(state, session, header)
        op.attempts = self._attempts
        self._attempts += 1
        try:
            reply, gate = attempt(op, lambda: self._handler(op, call.request))
        except Wait:
            self._wanted = self._wanted or Wanted(state)
            self._wanted.add(op.recalled)
            raise
        state.operations += 1
        if not state.resumed.is_open:  # a session that has yet to return may still trust its cache
            gate = Gate.after([gate, state.resumed])
        gate.then(lambda: call.reply(op.result if reply is None else reply))
