"""One atomic change to the master's tables.

A transaction runs without a pause, so it needs no lock. It writes into the journal's open batch, and takes
that back if it raises. Changes to memory wait in `effects` until it has committed.
"""

import errno
import itertools
import struct
from collections.abc import Callable, Sequence
from typing import NamedTuple

import trio

from gfs_proto.errors import refusal
from gfs_proto.metadata_pb2 import Inode
from gfs_server.master import keys
from gfs_server.master.coherence import Session
from gfs_server.master.gate import Again, Gate, Wait
from gfs_server.master.state import State

_TOTALS = struct.Struct(">QQQQ")
_LOAD_INODES = 32  # in one read; each may be a quarter of a megabyte
_UNTOUCHED = b"\xff untouched"


class Totals(NamedTuple):
    """Of all that is below a directory. A file counts once for each of its names."""

    bytes: int = 0
    files: int = 0
    quota_bytes: int = 0
    quota_files: int = 0


class Txn:
    def __init__(self, state: State, session: Session | None = None, now_ns: int = 0) -> None:
        self.state = state
        self.session = session
        self.now_ns = now_ns or state.world.now_ns()
        self.get = state.journal.get
        self.effects: list[Callable[[], object]] = []
        self.enforces_quotas = False
        self.recalled: list[int] = []
        self.notify: dict[int, list[bytes]] = {}
        """Inodes that other sessions must drop, each with its entries that went."""
        self.spared: dict[int, Session] = {}
        """Those of them whose new state this session knows."""
        self._undo: dict[bytes, bytes | None] = {}
        self._inodes: dict[int, Inode] = {}
        self._dirty: dict[int, Inode] = {}
        self._charges: dict[int, list[int]] = {}
        self._stamp = 0

    @property
    def wrote(self) -> bool:
        return bool(self._undo or self._dirty)

    @property
    def stamp(self) -> int:
        self._stamp = self._stamp or self.state.ids.next()
        return self._stamp

    def put(self, key: bytes, value: bytes | None) -> None:
        batch = self.state.journal.open
        if key not in self._undo:
            self._undo[key] = batch.get(key, _UNTOUCHED)
        batch[key] = value

    def count(self, key: bytes, more: int = 1) -> int:
        number = int.from_bytes(self.get(key) or b"") + more
        self.put(key, number.to_bytes(8))
        return number

    def find(self, ino: int) -> Inode | None:
        """The inode as logged, which may lack what its deferrers know."""
        inode = self._inodes.get(ino)
        if inode is None and (value := self.get(keys.one(keys.INODE, ino))) is not None:
            inode = self._inodes[ino] = Inode.FromString(value)
        return inode

    def inode(self, ino: int) -> Inode:
        inode = self.find(ino)
        if inode is None:
            raise refusal(errno.ESTALE)
        return inode

    def load(self, inos: Sequence[int], bytes_max: int) -> list[Inode]:
        """As `inode`, with fewer reads. It stops once their size, as with many xattrs, passes `bytes_max`."""
        known, inodes = self._inodes, []
        for batch in itertools.batched(inos, _LOAD_INODES, strict=False):
            values = self.state.journal.get_many([keys.one(keys.INODE, ino) for ino in batch])
            for ino, value in zip(batch, values, strict=True):
                if value is None:
                    raise refusal(errno.ESTALE)
                inodes.append(known.setdefault(ino, Inode.FromString(value)))
                if (bytes_max := bytes_max - len(value)) < 0:
                    return inodes
        return inodes

    def is_outside(self, ino: int) -> bool:
        """Whether the inode exists beyond the directory to which the session is confined."""
        jail = self.session.jail if self.session else 0
        inode = self.find(ino) if jail else None
        return inode is not None and jail not in self.state.above(inode)

    def recall(self, inos: Sequence[int], own: bool = False) -> None:
        """Go on only once no other session, nor with `own` this one, keeps changes to these inodes."""
        deferrers, spared = self.state.coherence.deferrers, None if own else self.session
        if deferred := [ino for ino in inos if ino in deferrers.by_ino and deferrers.others(ino, spared)]:
            self.recalled = deferred
            raise Wait(self.state.coherence.recall(deferred, spared))

    def save(self, inode: Inode, gone: bytes = b"") -> None:
        """Write the inode at commit. `gone` names an entry of it that no longer means what it did."""
        self._inodes[inode.ino] = self._dirty[inode.ino] = inode
        names = self.notify.setdefault(inode.ino, [])
        if gone:
            names.append(gone)

    def free(self, ino: int) -> None:
        self._inodes.pop(ino, None)
        self._dirty.pop(ino, None)
        self.put(keys.one(keys.INODE, ino), None)

    def child(self, directory: int, name: bytes) -> int:
        """The entry's inode number, or 0."""
        return int.from_bytes(self.get(keys.entry(directory, name)) or b"")

    def totals(self, directory: int) -> Totals:
        value = self.get(keys.one(keys.TOTALS, directory))
        return Totals._make(_TOTALS.unpack(value)) if value else Totals()

    def put_totals(self, directory: int, totals: Sequence[int]) -> None:
        self.put(keys.one(keys.TOTALS, directory), _TOTALS.pack(*totals) if any(totals) else None)

    def charge(self, directory: int, size: int, files: int) -> None:
        """Add to the totals of a directory and all above it."""
        self._charges.setdefault(directory, [0, 0])
        self._charges[directory][0] += size
        self._charges[directory][1] += files

    def finish(self) -> None:
        """The last step that may raise."""
        if self._charges:
            self._settle_charges()
        for ino, inode in self._dirty.items():
            inode.stamp = self.stamp
            self.put(keys.one(keys.INODE, ino), inode.SerializeToString())

    def _settle_charges(self) -> None:
        net: dict[int, tuple[int, int]] = {}
        for directory, (size, files) in self._charges.items():
            for ancestor in self._chain(directory):
                before = net.get(ancestor, (0, 0))
                net[ancestor] = before[0] + size, before[1] + files
        for directory, (size, files) in net.items():
            if size or files:
                used, count, quota_bytes, quota_files = self.totals(directory)
                used, count = used + size, count + files
                over = (size > 0 and 0 < quota_bytes < used) or (files > 0 and 0 < quota_files < count)
                if over and self.enforces_quotas:
                    raise refusal(errno.EDQUOT)
                self.put_totals(directory, (used, count, quota_bytes, quota_files))

    def _chain(self, directory: int) -> list[int]:
        """As `State.chain`, for a tree that this transaction may have changed."""
        chain = []
        while directory:
            chain.append(directory)
            inode = self._inodes.get(directory)
            directory = inode.parent if inode else self.state.spot(directory).parent
        return chain

    def roll_back(self) -> None:
        batch = self.state.journal.open
        for key, value in self._undo.items():
            if value is _UNTOUCHED:
                del batch[key]
            else:
                batch[key] = value

    def commit(self) -> Gate:
        """Returns a gate that opens once the change is durable and no cache is stale."""
        state = self.state
        state.journal.commit()
        for effect in self.effects:
            effect()
        gates = state.coherence.invalidate(self.notify, self.spared) if self.notify else None
        return Gate.after([*gates, state.journal.durable()]) if gates else state.journal.durable()


class Wanted:
    """Keeps the inodes that an operation has recalled from being deferred again before it has run."""

    def __init__(self, state: State) -> None:
        self._wanted = state.coherence.wanted
        self._inos: list[int] = []

    def add(self, inos: Sequence[int]) -> None:
        self._inos += inos
        for ino in inos:
            self._wanted[ino] = self._wanted.get(ino, 0) + 1

    def clear(self) -> None:
        for ino in self._inos:
            self._wanted[ino] -= 1
            if not self._wanted[ino]:
                del self._wanted[ino]
        self._inos = []


def attempt[T](txn: Txn, change: Callable[[], T]) -> tuple[T, Gate]:
    """Run a change, and commit all of it or none. A slice that ends in `Again` is committed."""
    try:
        try:
            result = change()
        except Again:
            Txn.finish(txn)  # a slice has no result to keep
            Txn.commit(txn)
            txn = Txn(txn.state)  # nothing is left to take back
            raise Wait(txn.state.journal.durable()) from None
        txn.finish()
    except BaseException:
        txn.roll_back()
        raise
    return result, txn.commit()


def change_now(state: State, change: Callable[[Txn], object]) -> Gate:
    """A change by the master itself, which has nothing to wait for."""
    txn = Txn(state)
    return attempt(txn, lambda: change(txn))[1]


async def transact[T](state: State, change: Callable[[Txn], T]) -> T:
    """A change by the master itself. Returns once it is durable and no cache is stale."""
    wanted = Wanted(state)
    try:
        while True:
            txn = Txn(state)
            try:
                result, gate = attempt(txn, lambda txn=txn: change(txn))  # type: ignore[misc]
                break
            except Wait as wait:
                wanted.add(txn.recalled)
                await wait.gate.wait()
    finally:
        wanted.clear()
    await gate.wait()
    await trio.lowlevel.checkpoint()  # requests that arrived meanwhile go before the next slice
    return result
