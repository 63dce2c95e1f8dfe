"""Who caches which inode, and who keeps changes to it that the master has not seen.

- A *holder* may serve an inode from its cache. A change is acknowledged only once every other holder has
  dropped it, or has ended.
- A *deferrer* may acknowledge changes to an inode before it tells the master. There are no other holders
  while there is one, and before anyone else looks at the inode, its deferrers are recalled.
- A *pin* keeps a removed file alive. Opening a cached file takes no call: a holder that is told to drop an
  inode answers whether it has it open.
- None of this is logged. A reconnecting client drops its caches, sends what it deferred and names its pins.
"""

from collections import defaultdict
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass, field

from gfs_proto import limits, methods
from gfs_proto.errors import PeerError
from gfs_proto.identity import INSECURE, Identity
from gfs_proto.master_pb2 import Invalidate, Invalidated
from gfs_proto.metadata_pb2 import SessionRecord
from gfs_proto.rpc import Peer, Pending
from gfs_server.master.gate import Gate


@dataclass(eq=False)
class Session:
    record: SessionRecord
    identity: Identity = INSECURE
    peer: Peer | None = None
    back: bool = False  # it has resumed on this connection
    ended: bool = False
    banished: Gate | None = None  # opens when an eviction is complete
    root: int = 0  # what it has mounted
    jail: int = 0  # what its credential confines it to
    silent_seconds: float = 0.0
    floor: int = 0
    results: dict[int, tuple[bytes, Gate | None]] = field(default_factory=dict)
    jobs: dict[int, Gate] = field(default_factory=dict)
    notices: dict[Notice, None] = field(default_factory=dict)
    locked: dict[int, None] = field(default_factory=dict)


@dataclass(eq=False)
class Notice:
    session: Session
    inos: list[int]
    recalls: Sequence[int]
    gate: Gate = field(default_factory=Gate)


class Claims:
    """A relation between inodes and sessions, quick to read from either side."""

    def __init__(self) -> None:
        self.by_ino: dict[int, tuple[Session, ...]] = {}
        self._by_session: dict[Session, set[int]] = {}

    def add(self, ino: int, session: Session) -> None:
        self.add_all((ino,), session)

    def add_all(self, inos: Iterable[int], session: Session) -> None:
        claimed, by_ino, alone = self._by_session.get(session) or set(), self.by_ino, (session,)
        for ino in inos:
            if ino not in claimed:
                claimed.add(ino)
                by_ino[ino] = by_ino[ino] + alone if ino in by_ino else alone
        if claimed:  # or an ended session would stay listed
            self._by_session[session] = claimed
        if len(claimed) > limits.SESSION_CLAIMS_MAX and session.peer:
            session.peer.close("too many inodes are cached or open")

    def discard(self, ino: int, session: Session) -> None:
        inos = self._by_session.get(session)
        if inos and ino in inos:
            inos.remove(ino)
            self._unlist(ino, session)

    def clear(self, session: Session) -> None:
        for ino in self._by_session.pop(session, ()):
            self._unlist(ino, session)

    def others(self, ino: int, session: Session | None) -> Sequence[Session]:
        sessions = self.by_ino.get(ino, ())
        if not sessions or sessions == (session,):
            return ()
        return [other for other in sessions if other is not session]

    def _unlist(self, ino: int, session: Session) -> None:
        if rest := self.others(ino, session):
            self.by_ino[ino] = tuple(rest)
        else:
            del self.by_ino[ino]


class Coherence:
    def __init__(self) -> None:
        self.holders = Claims()
        self.deferrers = Claims()
        self.pins = Claims()
        self.mappers = Claims()
        self.wanted: dict[int, int] = {}
        """Inodes that operations wait to look at. No one may defer them meanwhile, or those would starve."""
        self._unanswered: dict[int, list[Notice]] = {}

    def in_use(self, ino: int) -> bool:
        return ino in self.pins.by_ino or ino in self.holders.by_ino or ino in self._unanswered

    def invalidate(self, changes: Mapping[int, Sequence[bytes]], spared: Mapping[int, Session]) -> list[Gate]:
        """Tell holders of changed inodes and entries. Once the gates open, none of them is stale."""
        messages: defaultdict[Session, Invalidate] = defaultdict(Invalidate)
        gates: list[Gate] = []
        for ino, names in changes.items():
            own = spared.get(ino)
            if not (others := self.holders.others(ino, own)) and ino not in self._unanswered:
                continue
            sessions = dict.fromkeys(others)
            for notice in self._unanswered.get(ino, ()):
                if notice.session is not own:
                    gates.append(notice.gate)
                    if names:  # its answer may yet be that its kernel holds names here
                        sessions[notice.session] = None
            for session in sessions:
                self.holders.discard(ino, session)
                messages[session].changes.add(ino=ino, names=names)
        return gates + [self._send(session, message) for session, message in messages.items()]

    def recall(self, inos: Iterable[int], asker: Session | None) -> Gate:
        messages: dict[Session, Invalidate] = {}
        gates: list[Gate] = []
        for ino in inos:
            asked = {n.session: n.gate for n in self._unanswered.get(ino, ()) if ino in n.recalls}
            for session in self.deferrers.others(ino, asker):
                if session in asked:
                    gates.append(asked[session])
                else:
                    messages.setdefault(session, Invalidate()).recalls.append(ino)
        return Gate.after(gates + [self._send(session, message) for session, message in messages.items()])

    def may_defer(self, ino: int) -> bool:
        notices = self._unanswered.get(ino)
        return ino not in self.wanted and not (notices and any(ino in notice.recalls for notice in notices))

    def ask_mappers(self, ino: int, asker: Session) -> Gate:
        """Find out whether those who once had the file open for mapping still do."""
        message = Invalidate(changes=[Invalidate.Change(ino=ino)])
        return Gate.after([self._send(session, message) for session in self.mappers.others(ino, asker)])

    def reset(self, session: Session, pins: Iterable[int] = (), mapped: Iterable[int] = ()) -> None:
        """The session has nothing cached or deferred: it has resumed, or ended."""
        for claims in self.holders, self.deferrers, self.pins, self.mappers:
            claims.clear(session)
        self.pins.add_all(pins, session)
        self.mappers.add_all(mapped, session)
        notices = list(session.notices)
        for notice in notices:
            self._retire(notice)
        for notice in notices:
            notice.gate.open()

    def _send(self, session: Session, message: Invalidate) -> Gate:
        recalls = list(message.recalls)
        notice = Notice(session, [change.ino for change in message.changes] + recalls, recalls)
        session.notices[notice] = None
        for ino in notice.inos:
            self._unanswered.setdefault(ino, []).append(notice)
        if (peer := session.peer) and session.back and not peer.close_reason:  # else `reset` will answer
            pending = peer.start(methods.INVALIDATE, message, seconds=limits.SESSION_SECONDS)
            pending.then(lambda _: self._answered(notice, peer, pending))
        return notice.gate

    def _answered(self, notice: Notice, peer: Peer, pending: Pending[Invalidated]) -> None:
        try:
            answer = pending.result()
        except (OSError, PeerError) as error:
            peer.close(f"an invalidation went unanswered: {error}")
            return
        session = notice.session
        if notice not in session.notices:
            return
        named = set(notice.inos)
        for ino in notice.recalls:
            self.deferrers.discard(ino, session)
        for ino in named.difference(answer.mapped):
            self.mappers.discard(ino, session)
        for ino in named.intersection(answer.open):
            self.pins.add(ino, session)
        for ino in named.intersection(answer.held):
            self.holders.add(ino, session)
        self._retire(notice)
        notice.gate.open()

    def _retire(self, notice: Notice) -> None:
        del notice.session.notices[notice]
        for ino in notice.inos:
            self._unanswered[ino].remove(notice)
            if not self._unanswered[ino]:
                del self._unanswered[ino]
