"""The order in which to try a list of masters."""

import itertools
import math
from collections.abc import Iterator, Sequence

import trio

from gfs_proto import limits
from gfs_proto.errors import PeerError
from gfs_proto.identity import Role
from gfs_proto.rpc import Handlers, Network, Peer


class Rotation:
    """Endless, and in turn. A master that never answers uses at most half of the time, so that the search
    is seldom stuck on a dead leader when its successor begins."""

    def __init__(self, network: Network, masters: Sequence[str]) -> None:
        self._network = network
        self._resting_until = dict.fromkeys(masters, -math.inf)

    def __iter__(self) -> Iterator[str]:
        resting_until = self._resting_until
        for address in itertools.cycle(resting_until):
            if resting_until[address] <= max(trio.current_time(), min(resting_until.values())):
                yield address

    async def connect(self, address: str, handlers: Handlers) -> Peer:
        started = trio.current_time()
        try:
            return await self._network.connect(address, handlers, Role.MASTER)
        except PeerError:
            if (now := trio.current_time()) - started > limits.CONNECT_SECONDS / 2:
                self._resting_until[address] = now + limits.CONNECT_SECONDS
            raise
