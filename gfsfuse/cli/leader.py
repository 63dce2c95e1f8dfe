"""Calls to whichever master leads, for the commands that need no session."""

import itertools
from collections.abc import Awaitable, Callable, Sequence
from typing import TYPE_CHECKING

from gfs_proto import limits
from gfs_proto.errors import Fault, PeerError, SetupError
from gfsfuse.cli.locations import Access

if TYPE_CHECKING:
    from google.protobuf.message import Message

    from gfs_proto.rpc import Method, Network, Peer


_RETRY_SECONDS = 0.1
_ABSENT_SECONDS = 5.0  # an address at which nothing has ever answered is more likely wrong than restarting


class Leader:
    def __init__(self, network: Network, masters: Sequence[str]) -> None:
        self._network = network
        self._masters = masters
        self._addresses = itertools.cycle(masters)
        self._peer: Peer | None = None
        self._answered = False

    async def call[Q: Message, R: Message](
        self, method: Method[Q, R], request: Q, seconds: float = limits.CALL_SECONDS
    ) -> R:
        return await self.attempt(lambda peer: peer.call(method, request, seconds=seconds))

    async def attempt[T](self, work: Callable[[Peer], Awaitable[T]]) -> T:
        """Do `work` on the leader, starting afresh if that changes."""
        import trio

        from gfs_proto.identity import Role
        from gfs_proto.rpc import Handlers

        started, tried = trio.current_time(), 0
        while True:
            try:
                if self._peer is None:
                    self._peer = await self._network.connect(next(self._addresses), Handlers(), Role.MASTER)
                    self._answered = True
                return await work(self._peer)
            except PeerError as error:
                if error.fault == Fault.INTERNAL:
                    raise
                if self._peer:
                    if not tried and self._peer.close_reason:  # long work has its patience too
                        started = trio.current_time()
                    self._peer.close()
                self._peer, tried = None, tried + 1
                self._check_patience(trio.current_time() - started, tried, error)
            await trio.sleep(_RETRY_SECONDS / len(self._masters))

    def _check_patience(self, seconds: float, tried: int, error: PeerError) -> None:
        masters = ",".join(self._masters)
        if not self._answered and seconds > _ABSENT_SECONDS and tried >= len(self._masters):
            raise SetupError(f"no master at {masters} ({error}); check --master, or start `gfs master`")
        if seconds > limits.CALL_SECONDS:
            raise SetupError(f"no master leads at {masters} ({error}); start one, or name every master")


def with_leader[T](masters: Sequence[str], access: Access, work: Callable[[Leader], Awaitable[T]]) -> T:
    import trio

    from gfs_proto.credentials import Credentials
    from gfs_proto.transport import open_network

    async def run() -> T:
        async with open_network(None if access.insecure else Credentials.load(access.credentials)) as network:
            return await work(Leader(network, masters))

    return trio.run(run)


def ask[Q: Message, R: Message](
    masters: Sequence[str], access: Access, method: Method[Q, R], request: Q
) -> R:
    return with_leader(masters, access, lambda leader: leader.call(method, request))
