"""Connections to chunkservers: one for each address, made on first use."""

import trio

from gfs_proto.errors import Fault, PeerError, SetupError
from gfs_proto.identity import Role
from gfs_proto.rpc import Handlers, Network, Peer

_AVOID_SECONDS = 10.0  # an address that failed is tried last for so long


class Pool:
    def __init__(self, network: Network) -> None:
        self._network = network
        self._peers: dict[str, Peer] = {}
        self._dialling: dict[str, trio.Event] = {}
        self._failed_at: dict[str, float] = {}

    def get(self, address: str) -> Peer | None:
        return self._peers.get(address)

    def avoid(self, address: str) -> None:
        self._failed_at[address] = trio.current_time()

    def is_suspect(self, address: str) -> bool:
        failed_at = self._failed_at.get(address)
        return failed_at is not None and trio.current_time() - failed_at < _AVOID_SECONDS

    async def connect(self, address: str) -> Peer:
        asked_at = trio.current_time()
        while (dialling := self._dialling.get(address)) is not None:
            await dialling.wait()
            if address not in self._peers and self._failed_at.get(address, -1) >= asked_at:
                raise PeerError(Fault.UNREACHABLE, f"cannot reach {address}")
        if peer := self._peers.get(address):
            return peer
        self._dialling[address] = trio.Event()
        try:
            peer = self._peers[address] = await self._network.connect(address, Handlers(), Role.CHUNKSERVER)
        except (PeerError, SetupError) as error:
            self.avoid(address)
            raise PeerError(Fault.UNREACHABLE, str(error)) from None
        finally:
            self._dialling.pop(address).set()
        self._failed_at.pop(address, None)
        peer.on_close(lambda: self._lost(address))
        return peer

    def _lost(self, address: str) -> None:
        del self._peers[address]
        self.avoid(address)
