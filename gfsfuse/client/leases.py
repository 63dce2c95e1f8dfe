"""The leases that a client holds on one file's chunks, and what it has told the master about them.

A committed mutation may be acknowledged once the master knows of it, or at once while the session has the
right to defer. A lease is given back only when no mutation under it is in flight or could still start.
"""

import contextlib
from collections.abc import Iterator
from typing import NamedTuple, Protocol

import trio

from gfs_proto import limits, methods
from gfs_proto.access import Caller
from gfs_proto.master_pb2 import GetLease, Grant, Header, Lease, Report, Result
from gfs_proto.metadata_pb2 import Mark
from gfsfuse.client.request import Request
from gfsfuse.client.session import Session


class Terms(NamedTuple):
    lease: Lease
    grant: Grant
    start: int  # in the file
    limit: int


class Hold:
    """This session's part in one chunk."""

    __slots__ = ("handle", "mark", "terms", "unreported", "unsure", "used_at", "users")

    def __init__(self, handle: int) -> None:
        self.handle = handle
        self.terms: Terms | None = None
        self.mark = Mark()
        self.unreported = False
        self.unsure: Terms | None = None  # under which a mutation has an unknown outcome
        self.users = 0
        self.used_at = trio.current_time()


class Owner(Protocol):
    written_ns: int

    def may_defer(self) -> bool: ...

    def moved(self) -> None:
        """The file's chunks, or their places, may have changed."""

    def advanced(self, handle: int, mark: Mark) -> None: ...


class Leases:
    def __init__(self, session: Session, ino: int, owner: Owner, caller: Caller) -> None:
        self.session = session
        self.ino = ino
        self.caller = caller
        self.holds: dict[int, Hold] = {}
        self._owner = owner
        self._asking = 0
        self._forsaken: list[int] = []  # requests that may yet bring a lease, though nobody waits for them
        self._end = 0
        self._overtaken = False  # a truncation may have cut what `_end` tells of
        self._reports: dict[Request[Result], int] = {}  # unanswered -> the end that each carries

    @property
    def end(self) -> int:
        """Of what is committed, and may be missing from the master's last word on the file."""
        if self._reports:
            self._reports = {report: end for report, end in self._reports.items() if not report.done}
        return max(self._end, *self._reports.values()) if self._reports else self._end

    def adopt(self, lease: Lease) -> Hold:
        grant = Grant.FromString(lease.grant)
        hold = self.holds.get(grant.handle) or self.holds.setdefault(grant.handle, Hold(grant.handle))
        hold.terms = terms = Terms(lease, grant, lease.start, lease.start + grant.limit)
        for other in self.holds.values():  # one that a seal or a fork has overtaken
            overlaps = other.terms and other.terms.start < terms.limit and terms.start < other.terms.limit
            if other is not hold and (overlaps or (_appends(hold) and _appends(other))):
                other.terms = None
        self._owner.moved()
        return hold

    def at(self, offset: int) -> Hold | None:
        for hold in reversed(self.holds.values()):
            if hold.terms and hold.terms.start <= offset < hold.terms.limit:
                return hold
        return None

    def within(self, start: int, end: int) -> list[tuple[Hold, Terms]]:
        """The leases on a part of [start, end), ascending."""
        leased = ((hold, hold.terms) for hold in self.holds.values() if hold.terms)
        found = [(hold, terms) for hold, terms in leased if max(start, terms.start) < min(end, terms.limit)]
        return sorted(found, key=lambda pair: pair[1].start)

    def tail(self) -> Hold | None:
        return next(filter(_appends, reversed(self.holds.values())), None)

    async def ask(self, request: GetLease) -> Result:
        """Raises `BUSY` like `Session.wait`. Any lease in the result has been adopted."""

        def adopt(_: Request[Result], result: Result) -> None:
            if result.HasField("lease"):
                self.adopt(result.lease)

        request.ino = self.ino
        crowded = len(self.holds) >= limits.LEASES_HELD_MAX
        self.report(
            idle_seconds=0 if crowded else limits.LEASE_LINGER_SECONDS
        )  # quotas count what is reported
        with self.asking(request.header):
            return await self.session.wait(self.session.start(methods.GET_LEASE, request, self.caller, adopt))

    @contextlib.contextmanager
    def asking(self, header: Header) -> Iterator[None]:
        """No lease is given back meanwhile, or one that is on its way could be adopted after that."""
        self._asking += 1
        try:
            yield
        finally:
            self._asking -= 1
            if header.request in self.session.outstanding:
                self._forsaken.append(header.request)

    def _expects_lease(self) -> bool:
        if self._forsaken:
            self._forsaken = [number for number in self._forsaken if number in self.session.outstanding]
        return bool(self._asking or self._forsaken)

    def committed(self, hold: Hold, terms: Terms, mark: Mark | None, end: int) -> None:
        """With no mark, a fence has found the mutation, so the master has its mark already."""
        hold.unreported, hold.used_at = True, trio.current_time()
        self._end = max(self._end, end)
        self._overtaken |= hold.terms is not terms
        if mark is None:
            self._owner.moved()
        else:
            hold.mark = mark
            self._owner.advanced(hold.handle, mark)

    async def publish(self, surely: bool = False) -> None:
        """Return once every client that looks at the file will see what was committed."""
        if surely or self._overtaken or not self._owner.may_defer():
            self._overtaken = False
            self.report(defer=True)
            for report in list(self._reports):
                await self.session.wait(report)

    def resized(self) -> None:
        """This client has set the file's size, perhaps below what it committed while it waited for that."""
        self._overtaken = True
        for hold in self.holds.values():
            hold.terms = None

    def report(self, defer: bool = False, idle_seconds: float | None = None, later: bool = False) -> None:
        """Send any progress, and give back the leases that have been unused for `idle_seconds`."""
        message = None
        idle_since = -1.0
        if idle_seconds is not None and not self._expects_lease():
            idle_since = trio.current_time() - idle_seconds
        for hold in list(self.holds.values()):
            release = not hold.users and hold.used_at <= idle_since
            if release or hold.unreported:
                message = message or Report(ino=self.ino, defer=defer)
                progress = message.chunks.add(handle=hold.handle, version=hold.mark.written, mark=hold.mark)
                progress.release, progress.unsure = release, hold.unsure is not None
                message.written_ns = self._owner.written_ns if hold.unreported else message.written_ns
                hold.unreported = False
            if release:
                del self.holds[hold.handle]
        if message:
            end, self._end = self.end, 0
            request = self.session.start(methods.REPORT, message, self.caller, later=later)
            request.kept = True
            self._reports[request] = end

    @property
    def settled(self) -> bool:
        return not (self.holds or self._expects_lease()) and all(report.done for report in self._reports)


def _appends(hold: Hold) -> bool:
    return hold.terms is not None and hold.terms.grant.HasField("append_floor")
