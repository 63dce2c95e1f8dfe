"""Custody of a file's locks: a client that locks a file often, and alone, keeps them itself.

- The master logs custody as a lock of the session's that conflicts with every other session's. So whatever
  becomes of this client or of the master, nobody else has a lock on the file meanwhile.
- Custody is handed back, with the locks as they stand, when the master asks, when the connection breaks, and
  when it lies idle. That request goes before any other about the file's locks.
- A claim is not waited for. If anything about the file's locks crosses it, what it brings is handed back.
"""

from collections import Counter
from dataclasses import dataclass

import trio

from gfs_proto import limits, methods
from gfs_proto.master_pb2 import ClaimLocks, Nothing, RecallLocks, Result, ReturnLocks
from gfs_proto.metadata_pb2 import Lock, Locks
from gfs_proto.rpc import Call
from gfsfuse.client.request import Request
from gfsfuse.vfs.cache import ANYONE, Cache


@dataclass
class _Claim:
    request: Request[Result]
    crossed: bool = False


class Custody:
    def __init__(self, cache: Cache) -> None:
        self._session = cache.session
        self._locks: dict[int, list[Lock]] = {}
        self._claims: dict[int, _Claim] = {}  # one a file, or handing back an old one could undo a new one
        self._calls = Counter[int]()  # for each file, in this period
        self._contested: dict[int, float] = {}  # files that were recalled, and when each may be claimed again
        self._idle = trio.lowlevel.ParkingLot()
        self._session.handlers.add(methods.RECALL_LOCKS, self._recalled)
        cache.on_distrust.append(self._give_up_all)

    def locks_of(self, ino: int) -> list[Lock] | None:
        """The file's locks, to be changed in place; or None if the master must be asked."""
        self._calls[ino] += 1
        self._idle.unpark()
        if ino in self._locks and self._session.trusted():
            return self._locks[ino]
        self.give_up(ino)
        return None

    def claim_if_busy(self, ino: int) -> None:
        """At most once a period, so that little is wasted on a file that others lock too."""
        busy = self._calls[ino] >= limits.CUSTODY_CALLS_MIN and ino not in self._contested
        if busy and ino not in self._claims and self._session.trusted():
            request = self._session.start(methods.CLAIM_LOCKS, ClaimLocks(ino=ino), ANYONE, self._claimed)
            request.kept = True
            self._claims[ino] = _Claim(request)

    def _claimed(self, request: Request[Result], result: Result) -> None:
        ino = request.message.ino
        if result.HasField("custody") and self._claims[ino].crossed:
            self._hand_back(ReturnLocks(ino=ino))
        elif result.HasField("custody"):
            self._locks[ino] = list(result.custody.locks)

    def give_up(self, ino: int) -> None:
        if ino in self._claims:
            self._claims[ino].crossed = True
        if ino in self._locks:
            self._hand_back(ReturnLocks(ino=ino, locks=Locks(locks=self._locks.pop(ino))))

    def _hand_back(self, message: ReturnLocks) -> None:
        self._session.start(methods.RETURN_LOCKS, message, ANYONE).kept = True

    def _recalled(self, call: Call[RecallLocks, Nothing]) -> None:
        self.give_up(call.request.ino)
        self._contested[call.request.ino] = trio.current_time() + limits.CUSTODY_PAUSE_SECONDS
        self._idle.unpark()
        call.reply(Nothing())

    def _give_up_all(self) -> None:
        for ino in [*self._claims, *self._locks]:
            self.give_up(ino)

    async def run(self) -> None:
        """Hand back idle custody, so that others need not ask, nor wait if this client dies."""
        while True:
            if not (self._calls or self._claims or self._locks or self._contested):
                await self._idle.park()
            await trio.sleep(limits.RIGHT_IDLE_SECONDS)
            for ino in [ino for ino in self._locks if ino not in self._calls]:
                self.give_up(ino)
            self._claims = {ino: claim for ino, claim in self._claims.items() if not claim.request.done}
            self._contested = {ino: end for ino, end in self._contested.items() if end > trio.current_time()}
            self._calls.clear()
