"""Client sessions: their start, return and end.

- Only the master declares a session over. It counts silence in ticks, so its own pauses expire nobody.
- An ended session's chunks are fenced before its locks are released, so it cannot write under a lost lock.
- After a start, requests wait until every logged session has come back or ended.
"""

import errno
import logging
import stat
from collections.abc import Iterable
from itertools import filterfalse

import trio

from gfs_proto import limits
from gfs_proto.addresses import host_of
from gfs_proto.attrs import ROOT
from gfs_proto.errors import Fault, PeerError, refusal
from gfs_proto.master_pb2 import Forget, Goodbye, Hello, KeepAlive, Nothing, Resume, Welcome
from gfs_proto.metadata_pb2 import Locks, SessionRecord
from gfs_proto.rpc import Call, Peer
from gfs_server.master import chunks, keys, locks, procedure
from gfs_server.master.coherence import Session
from gfs_server.master.gate import Gate
from gfs_server.master.state import State
from gfs_server.master.txn import Txn, change_now

log = logging.getLogger(__name__)

_TICK_SECONDS = 0.25
_LABEL_CHARACTERS_MAX = 300


def session_of(peer: Peer) -> Session:
    session = peer.context
    if not isinstance(session, Session) or session.ended:
        raise PeerError(Fault.EXPIRED, "the master has ended this session")
    return session


def descend(txn: Txn, directory: int, path: bytes) -> int:
    """The directory at a path of plain names, following no symlink and no `..`."""
    for name in path.split(b"/"):
        if name not in (b"", b"."):
            directory = txn.child(directory, name)
            if not directory or not stat.S_ISDIR(txn.inode(directory).mode):
                shown = path.decode(errors="replace")
                raise refusal(errno.ENOENT, f"the cluster has no directory {shown!r}; create it first")
    return directory


def find_roots(state: State, call: Call[Hello, Welcome]) -> tuple[int, int]:
    """The directory that a client mounts, and the one that its credentials confine it to, if any."""
    allowed = call.peer.identity.subdir
    jail = descend(Txn(state), ROOT, allowed)
    wanted = call.request.subdir.strip(b"/") + b"/"
    root = descend(Txn(state), jail, wanted.removeprefix(allowed.strip(b"/") + b"/"))
    return root, jail if jail != ROOT else 0


def welcome_to(state: State, session: Session) -> Welcome:
    return Welcome(
        cluster=state.cluster,
        root=session.root,
        read_only=session.identity.read_only,
        squash_root=session.identity.squash_root,
        replicas=state.settings.replicas,
        host=host_of(session.peer.address) if session.peer else "",
    )


class Sessions:
    def __init__(self, state: State) -> None:
        self._state = state
        journal = state.journal
        for _, value in journal.rows(keys.SESSION):
            record = SessionRecord.FromString(value)
            state.sessions[record.id] = Session(record)
        for key, value in journal.rows(keys.RESULT):
            state.sessions[keys.first(key)].results[keys.second(key)] = value, None
        ended: dict[int, Session] = {}
        for key, value in journal.rows(keys.LOCKS):
            for lock in Locks.FromString(value).locks:
                session = state.sessions.get(lock.session)
                session = session or ended.setdefault(lock.session, Session(SessionRecord(id=lock.session)))
                session.locked[keys.first(key)] = None
        self._ended = list(ended.values())  # the last master stopped while it was ending these
        self._awaited = dict.fromkeys(state.sessions)

    def hello(self, call: Call[Hello, Welcome]) -> None:
        state, request, peer = self._state, call.request, call.peer
        identity = peer.identity
        if request.cluster not in ("", state.cluster):
            raise refusal(errno.EXDEV, "that master leads another cluster, or has lost its folder")
        session = state.sessions.get(request.session)
        if session and session.banished:
            raise PeerError(Fault.BUSY, "this session is being evicted")
        if (session is None and not request.fresh) or (session and session.record.credential != identity.id):
            raise PeerError(Fault.EXPIRED, "the master has ended this session")
        if peer.context is not None or not request.session:
            raise refusal(errno.EINVAL)
        if session is None and len(state.sessions) >= limits.SESSIONS_MAX:
            raise refusal(errno.EUSERS, "the master has too many clients")
        if session is None or not session.root:
            roots = find_roots(state, call)
            session = session or self._open(request, peer)
            session.root, session.jail = roots
        old, session.peer, session.identity, session.back = session.peer, peer, identity, False
        peer.context = session
        if old:
            old.close("the session has moved to a new connection")
        welcome = welcome_to(state, session)
        state.journal.when_durable(lambda: call.reply(welcome))

    def _open(self, request: Hello, peer: Peer) -> Session:
        record = SessionRecord(
            id=request.session,
            credential=peer.identity.id,
            label=request.label[:_LABEL_CHARACTERS_MAX],
            address=peer.address,
            started_ns=self._state.world.now_ns(),
        )
        change_now(
            self._state, lambda txn: txn.put(keys.one(keys.SESSION, record.id), record.SerializeToString())
        )
        session = self._state.sessions[record.id] = Session(record)
        return session

    def resume(self, call: Call[Resume, Nothing]) -> None:
        session = session_of(call.peer)
        session.back, session.silent_seconds = True, 0.0
        call.reply(Nothing())
        mapped: Iterable[int] = () if session.identity.read_only else call.request.mapped
        outside = Txn(self._state, session).is_outside
        pins, mapped = filterfalse(outside, call.request.open), filterfalse(outside, mapped)
        self._state.coherence.reset(session, pins, mapped)
        self._arrived(session)

    def keep_alive(self, call: Call[KeepAlive, Nothing]) -> None:
        session = session_of(call.peer)
        if not session.back:
            raise refusal(errno.EINVAL)
        session.silent_seconds = 0.0
        call.reply(Nothing())

    def forget(self, call: Call[Forget, Nothing]) -> None:
        session, coherence = session_of(call.peer), self._state.coherence
        for ino in call.request.evicted:
            for claims in coherence.holders, coherence.deferrers, coherence.pins, coherence.mappers:
                claims.discard(ino, session)
        for ino in call.request.undeferred:
            coherence.deferrers.discard(ino, session)
        for ino in call.request.closed:
            coherence.pins.discard(ino, session)
        call.reply(Nothing())

    def goodbye(self, call: Call[Goodbye, Nothing]) -> None:
        self.end(session_of(call.peer), tidy=True).then(lambda: call.reply(Nothing()))

    def banish(self, session: Session) -> Gate:
        """Cut a session off now, and end it once it can no longer trust its caches."""
        session.banished = session.banished or Gate()
        if session.peer:
            session.peer.close("the master has ended this session")
        return session.banished

    def end(self, session: Session, tidy: bool = False) -> Gate:
        """`tidy`: the client has said that it stops, having reported all that it wrote."""
        state, doubtful = self._state, []

        def leave(txn: Txn) -> None:
            txn.put(keys.one(keys.SESSION, session.record.id), None)
            for request in session.results:
                txn.put(keys.two(keys.RESULT, session.record.id, request), None)
            for key, _ in list(state.journal.rows(keys.one(keys.WRITER, session.record.id))):
                chunk = chunks.get(txn, keys.second(key))
                chunks.remove_writer(txn, chunk, session.record.id, unsure=bool(chunk.wants) or not tidy)
                if chunk.doubtful and chunk.wants:
                    doubtful.append(chunk.handle)

        del state.sessions[session.record.id]
        peer, session.peer, session.ended = session.peer, None, True
        change_now(state, leave)
        state.coherence.reset(session)
        self._arrived(session)
        if peer and not tidy:
            peer.close("the master has ended this session")
        return self._unlock(session, doubtful)

    def _unlock(self, session: Session, doubtful: list[int]) -> Gate:
        done = Gate()

        async def unlock() -> None:
            for _ in range(2):  # the first wait may be for a procedure that had begun before
                chunks_left = filter(None, map(self._state.chunk, doubtful))
                gates = [
                    procedure.settle(self._state, chunk.handle) for chunk in chunks_left if chunk.doubtful
                ]
                await Gate.after(gates).wait()
            change_now(self._state, lambda txn: locks.release_all(txn, session)).then(done.open)

        self._state.nursery.start_soon(unlock)
        return done

    def _arrived(self, session: Session | None) -> None:
        self._awaited.pop(session.record.id if session else 0, None)
        if not self._awaited:
            self._state.resumed.open()

    async def run(self) -> None:
        state = self._state
        for session in self._ended:
            self._unlock(session, list(state.wanting))
        self._arrived(None)
        while True:
            await trio.sleep(_TICK_SECONDS)
            for session in list(state.sessions.values()):
                session.silent_seconds += _TICK_SECONDS
                if session.silent_seconds > limits.SESSION_SECONDS and not session.ended:
                    log.info("ending the silent session of %r", session.record.label)
                    self.end(session).then((session.banished or Gate()).open)
