"""Mutations of one file: writes split at chunk boundaries (§3.1), and record append, exactly once (§3.3).

- Data may be pushed for several mutations at once, but they commit one at a time, in order. Only the
  parts of one write that overwrite different chunks commit side by side.
- When a mutation's outcome is unknown, the master fences the chunk, so that no copy of it can still arrive.
  A write is then simply sent again. An append is sent again only if the chunk has no receipt for it.
"""

import errno
import itertools
from collections.abc import Awaitable, Callable, Sequence
from functools import partial
from typing import NamedTuple

import trio

from gfs_proto import limits, methods
from gfs_proto.buffers import Cutter, fitting
from gfs_proto.checksum import checksum
from gfs_proto.chunkserver_pb2 import Mutate, Mutated, Push, Pushed, Read, Receipt
from gfs_proto.errors import Fault, PeerError, refusal
from gfs_proto.master_pb2 import GetLease, Place, Recover
from gfs_proto.pool import Pool
from gfs_proto.rpc import Buffer, Peer, Pending
from gfsfuse.client.leases import Hold, Leases, Terms
from gfsfuse.client.patience import Patience
from gfsfuse.client.reader import Reader
from gfsfuse.client.session import Session
from gfsfuse.client.spans import Spans

Turn = Callable[[], Awaitable[None]]
"""Returns when the mutations before this one are done."""


class Links:
    """What all of one client's files share."""

    def __init__(self, session: Session) -> None:
        self.session = session
        self.pool = Pool(session.world.network)
        self.reader = Reader(session, self.pool)
        self.writer_id = session.world.new_id()
        self.numbers = itertools.count(session.world.new_id(), 256)  # for sequences, and runs of push ids


class _Load(NamedTuple):
    data: Sequence[Buffer]
    first_push: int  # the same on each try, so that a retry replaces what the last one left in the buffers
    turn: Turn


class _MemberError(PeerError):
    def __init__(self, culprit: int, full: bool = False, detail: str = "") -> None:
        super().__init__(Fault.BROKEN, detail or f"chunkserver {culprit:x} failed a mutation")
        self.culprit = culprit
        self.full = full


def settled_by(receipt: Receipt, sequence: int) -> bool:
    return receipt.sequence == sequence


class Writer:
    def __init__(self, links: Links, leases: Leases) -> None:
        self._links = links
        self._leases = leases
        self._refused: tuple[int, int] = 0, 0
        self._in_doubt: Mutate | None = None
        self._appending_bytes = 0
        self.abandoned = False
        """The session has ended, so nothing more may be sent."""

    async def write(self, spans: Spans, turn: Turn, size: int) -> None:
        """Spans with no data are punched. The file is known to have come to `size`."""
        patience, leases, punch = Patience(self._links.session.trouble), self._leases, not spans.data
        pushes = next(self._links.numbers)
        if punch:
            await turn()  # or it would pass over a hole that an earlier write is about to fill
        elif 1 < len(spans.offsets) <= limits.MUTATION_SPANS_MAX // 2:  # cutting at `size` may double them
            spans = await self._overwrite_together(spans, pushes, turn, size)
        while spans.offsets:
            self._check_session()
            offset = spans.offsets[0]
            try:
                if (hold := leases.at(offset)) is None or hold.terms is None:
                    length = min(spans.lengths[0], limits.CHUNK_BYTES)
                    result = await leases.ask(GetLease(offset=offset, length=length, existing=punch))
                    if not result.HasField("lease"):
                        spans = spans.split(offset, result.end)[1]
                    continue
                terms = hold.terms
                inside, rest = spans.split(terms.start, terms.limit)
                await self._write_chunk(hold, terms, inside, pushes, partial(self._take_turn, turn))
                spans, patience = rest, Patience(self._links.session.trouble)
            except PeerError as error:
                await patience.pause(error)
        await leases.publish()

    async def _write_chunk(self, hold: Hold, terms: Terms, spans: Spans, pushes: int, turn: Turn) -> None:
        offsets = [at - terms.start for at in spans.offsets]
        request = Mutate(offsets=offsets, lengths=spans.lengths, punch=not spans.data)
        await self._attempt(
            hold, terms, request, _Load(spans.data, pushes, turn), spans.end if spans.data else 0
        )

    async def _overwrite_together(self, spans: Spans, pushes: int, turn: Turn, size: int) -> Spans:
        """One try at each leased chunk, so that they share round trips and syncs. Returns what is left.

        Nothing past `size` is tried: if it overtook what lies before it, readers would see zeros there.
        """
        leased = self._leases.within(spans.start, min(spans.end, size))
        if len(leased) < 2:
            return spans
        parts, rest = spans.divide([(terms.start, min(terms.limit, size)) for _, terms in leased])
        failures, ready = list[OSError](), trio.Event()

        async def shared_turn() -> None:
            await ready.wait()
            if failures:
                raise failures[0]

        async def try_once(hold: Hold, terms: Terms, part: Spans) -> None:
            try:
                await self._write_chunk(hold, terms, part, pushes, shared_turn)
            except PeerError:
                rest.extend(part)
            except OSError as error:
                failures.append(error)

        async with trio.open_nursery() as nursery:
            for (hold, terms), part in zip(leased, parts, strict=True):
                if part.offsets:
                    nursery.start_soon(try_once, hold, terms, part)
            try:
                await self._take_turn(turn)
            except OSError as error:
                failures.append(error)
            ready.set()
        if failures:
            raise failures[0]
        return rest

    async def _take_turn(self, turn: Turn) -> None:
        await turn()
        for hold in [hold for hold in self._leases.holds.values() if hold.unsure]:
            await self._fence(hold, Recover())  # left by a call that gave up; it must not land after this one

    async def append(self, records: Sequence[Buffer], turn: Turn) -> tuple[int, int]:
        """Append a prefix of the records. Returns the offset of the first, and how many went in."""
        lengths = list(map(len, records))
        self._appending_bytes += (size := sum(lengths))
        try:
            if size > limits.INLINE_BYTES_MAX and self._appending_bytes > self._room():
                await turn()  # or it would be pushed to a chunk that those before it are about to fill
            return await self._append(records, lengths, partial(self._take_turn, turn))
        finally:
            self._appending_bytes -= size

    def _room(self) -> int:
        """In the last chunk, as far as this writer has seen."""
        hold = self._leases.tail()
        return hold.terms.grant.limit - hold.mark.length if hold and hold.terms else limits.CHUNK_BYTES

    async def _append(self, records: Sequence[Buffer], lengths: list[int], turn: Turn) -> tuple[int, int]:
        patience, leases, links = Patience(self._links.session.trouble), self._leases, self._links
        pushes, full = next(links.numbers), (0, 0)
        while True:
            self._check_session()
            try:
                if (hold := leases.tail()) is None or hold.terms is None:
                    await leases.ask(GetLease(length=lengths[0], full_handle=full[0], full_version=full[1]))
                    continue
                terms, count = hold.terms, max(1, fitting(lengths, self._room()))
                request = Mutate(
                    lengths=lengths[:count], writer=links.writer_id, sequence=next(links.numbers)
                )
                reply = await self._attempt(hold, terms, request, _Load(records[:count], pushes, turn), 0)
            except PeerError as error:
                await patience.pause(error)
                continue
            if reply.receipt.count:
                await leases.publish()
                return terms.start + reply.receipt.offset, reply.receipt.count
            hold.terms, full = None, (terms.grant.handle, terms.grant.version)

    def _check_session(self) -> None:
        if self.abandoned:
            raise refusal(errno.EIO, "the master has ended this session")

    async def _attempt(
        self,
        hold: Hold,
        terms: Terms,
        request: Mutate,
        load: _Load,
        end: int,
    ) -> Mutated:
        """One try under one lease. If this raises `PeerError`, it may be made again."""
        hold.users += 1
        try:
            try:
                reply = await self._send(hold, terms, request, load)
            except PeerError as error:
                if not (found := await self._recover(hold, terms, request, error)):
                    raise
                reply = Mutated(receipt=found)
            if count := reply.receipt.count:
                end = terms.start + reply.receipt.offset + sum(request.lengths[:count])
            if count or request.offsets:
                self._leases.committed(hold, terms, reply.mark if reply.HasField("mark") else None, end)
            return reply
        finally:
            hold.users -= 1

    async def _send(
        self,
        hold: Hold,
        terms: Terms,
        request: Mutate,
        load: _Load,
    ) -> Mutated:
        data, pushes, turn = load
        pool, primary = self._links.pool, terms.grant.members[0]
        peer = pool.get(primary.address) or await pool.connect(primary.address)
        request.lease.CopyFrom(terms.lease)
        if sum(map(len, data)) > limits.INLINE_BYTES_MAX:
            request.pushes.extend(await self._push(peer, terms, data, pushes))
            data = ()
        else:
            data = [b"".join(data)] if len(data) > 1 else data
            request.crc = checksum(data)
        await turn()
        self._check_session()
        if hold.terms is None or self._leases.holds.get(hold.handle) is not hold:
            raise PeerError(Fault.BUSY, "the lease has been replaced")
        hold.unsure, self._in_doubt = terms, request
        try:
            reply = await peer.call(methods.MUTATE, request, data)
        except PeerError as error:
            if error.fault in (Fault.NO_LEASE, Fault.BUSY):  # nothing was done
                hold.unsure = self._in_doubt = None
            raise
        if reply.culprit:
            raise _MemberError(reply.culprit, reply.culprit_full)
        hold.unsure = self._in_doubt = None
        return reply

    async def _push(self, peer: Peer, terms: Terms, data: Sequence[Buffer], first: int) -> range:
        cutter, calls = Cutter(data), list[Pending[Pushed]]()
        while part := cutter.take(limits.MESSAGE_BYTES):
            part = [b"".join(part)] if len(part) > 2 else part
            push = Push(lease=terms.lease, id=first + len(calls), crc=checksum(part))
            calls.append(peer.start(methods.PUSH, push, part))
        for call in calls:
            if culprit := (await call.wait()).culprit:
                raise _MemberError(culprit)
        return range(first, first + len(calls))

    async def _recover(self, hold: Hold, terms: Terms, request: Mutate, error: PeerError) -> Receipt | None:
        """Prepare for another try, or return the receipt of an append that went in after all."""
        if error.fault == Fault.BUSY:
            return None
        lease = terms.grant.handle, terms.grant.version
        if hold.terms is terms:
            hold.terms = None
        if error.fault == Fault.NO_LEASE and self._refused != lease:  # asking again may be all it takes
            self._refused = lease
            return None
        blame = Recover(culprit=0 if error.fault == Fault.NO_LEASE else terms.grant.members[0].id)
        if isinstance(error, _MemberError):
            blame.culprit, blame.culprit_full = error.culprit, error.full
        sent = self._in_doubt is request  # not the hold's doubt, which a later batch's fence may have cleared
        place = await self._fence(hold, blame, terms)
        if not (sent and request.sequence and place.mark.serial):
            return None
        receipt = await self._receipt(place)
        if not settled_by(receipt, request.sequence):
            return None
        if len(place.servers) < len(terms.grant.members):  # it may be on one disk only
            self._check_session()
            durable = Recover(ino=self._leases.ino, start=place.start, handle=place.handle, durable=True)
            await self._links.session.call(methods.RECOVER, durable, self._leases.caller)
        return receipt

    async def _fence(self, hold: Hold, request: Recover, terms: Terms | None = None) -> Place:
        if (terms := terms or hold.unsure) is None:
            return Place()
        self._check_session()
        self._leases.report()  # so that no replica that is short of it can pass for current
        request.ino, request.start = self._leases.ino, terms.start
        request.handle, request.version = terms.grant.handle, terms.grant.version
        request.members[:] = [member.id for member in terms.grant.members]
        place = (await self._links.session.call(methods.RECOVER, request, self._leases.caller)).places[0]
        if hold.unsure is terms:
            hold.unsure = None
        if hold.terms and hold.terms.grant.version <= terms.grant.version:
            hold.terms = None
        return place

    async def _receipt(self, place: Place) -> Receipt:
        links, patience = self._links, Patience(self._links.session.trouble)
        while True:
            try:
                return (await links.reader.read(place, Read(writer=links.writer_id)))[0].receipt
            except PeerError as error:
                await patience.pause(error)
            self._check_session()
            version = place.version if patience.failures % 2 == 0 else 0  # first a fresh place, then a fence
            request = Recover(ino=self._leases.ino, start=place.start, handle=place.handle, version=version)
            place = (await links.session.call(methods.RECOVER, request, self._leases.caller)).places[0]
