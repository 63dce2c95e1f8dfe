"""Reading one chunk from its nearest replica that can serve it (§2.4)."""

import contextlib
import os
from collections.abc import Callable, Sequence
from functools import partial

import trio

from gfs_proto import limits, methods
from gfs_proto.addresses import host_of
from gfs_proto.checksum import verify
from gfs_proto.chunkserver_pb2 import Data, Read
from gfs_proto.errors import Fault, PeerError
from gfs_proto.master_pb2 import Place
from gfs_proto.pool import Pool
from gfs_proto.rpc import Peer, Pending
from gfsfuse.client.session import Session


def closeness(host: str, other: str) -> int:
    """How many leading parts two addresses share, as a guess at their distance (§3.2)."""
    separator = ":" if ":" in host else "."
    return len(os.path.commonprefix([host.split(separator), other.split(separator)]))  # noqa: RUF071


class Reader:
    def __init__(self, session: Session, pool: Pool) -> None:
        self._session = session
        self._pool = pool
        self._closeness: dict[str, int] = {}

    def _order(self, place: Place, offset: int) -> list[str]:
        addresses = [server.address for server in place.servers]
        if not place.boot and addresses:  # while it is leased, the primary is the one that is sure to serve
            turn = (place.handle + offset // limits.STRIPE_BYTES) % len(addresses)
            addresses = sorted(addresses[turn:] + addresses[:turn], key=self._distance)
        return sorted(addresses, key=self._pool.is_suspect)

    def _distance(self, address: str) -> int:
        if address not in self._closeness:
            self._closeness[address] = closeness(host_of(address), self._session.welcome.host)
        return -self._closeness[address]

    async def read(self, place: Place, request: Read) -> tuple[Data, memoryview]:
        """Tries each replica once. `request` gives the range, and the place the rest."""
        failures: list[PeerError] = []
        for address in self._order(place, request.offset):
            try:
                peer = self._pool.get(address) or await self._pool.connect(address)
                await _end_of(pending := _ask(peer, place, request))
                return self._outcome(pending, request.length, address)
            except PeerError as error:
                failures.append(error)
        passing = [error for error in failures if error.fault != Fault.DAMAGED]
        if failures:
            raise (passing or failures)[0]
        raise PeerError(Fault.UNREACHABLE, f"no replica of chunk {place.handle:x} can be reached")

    async def read_each(self, places: Sequence[Place], got: Callable[[int, memoryview], None]) -> None:
        """As `read` of each whole chunk, side by side. A task costs as much as a read, so few get one."""
        missing = set(range(len(places)))

        def answered(index: int, address: str, pending: Pending[Data]) -> None:
            with contextlib.suppress(OSError, PeerError):
                got(index, self._outcome(pending, places[index].length, address)[1])
                missing.remove(index)

        async def read_alone(index: int) -> None:
            with contextlib.suppress(OSError, PeerError):
                got(index, (await self.read(places[index], Read(length=places[index].length)))[1])

        calls: dict[int, Pending[Data]] = {}
        async with trio.open_nursery() as nursery:
            for index, place in enumerate(places):
                if (order := self._order(place, 0)) and (peer := self._pool.get(order[0])):
                    calls[index] = _ask(peer, place, Read(length=place.length))
                    calls[index].then(partial(answered, index, order[0]))
                else:
                    nursery.start_soon(read_alone, index)
            for index, call in calls.items():
                await _end_of(call)
                if index in missing:
                    nursery.start_soon(read_alone, index)

    def _outcome(self, pending: Pending[Data], length: int, address: str) -> tuple[Data, memoryview]:
        try:
            data = pending.result()
        except PeerError as error:
            if error.fault == Fault.UNREACHABLE:  # a server whose disk hangs stays connected
                self._pool.avoid(address)
            raise
        verify(pending.payload, data.crc)
        if len(pending.payload) != length:
            raise PeerError(Fault.DAMAGED, f"{address} sent a short reply")
        return data, pending.payload


def _ask(peer: Peer, place: Place, request: Read) -> Pending[Data]:
    mark = place.mark
    request.handle, request.version, request.boot = place.handle, place.version, place.boot
    request.written, request.serial, request.ticket = mark.written, mark.serial, place.ticket
    return peer.start(methods.READ, request)


async def _end_of(pending: Pending[Data]) -> None:
    with contextlib.suppress(OSError, PeerError):
        await pending.wait()
