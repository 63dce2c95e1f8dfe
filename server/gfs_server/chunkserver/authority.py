"""What a chunkserver has from the master with which to judge clients: the key, the time and revocations."""

import errno

import trio

from gfs_proto import limits
from gfs_proto.chunkserver_pb2 import Heartbeat, Orders
from gfs_proto.errors import Fault, PeerError, refusal
from gfs_proto.identity import Role
from gfs_proto.master_pb2 import Grant, Lease
from gfs_proto.rpc import Peer
from gfs_server import signing

_NS = 10**9
_GRANTS_MAX = 4096  # parsed and checked already; losing one costs only that again
_RENEW_SECONDS = limits.LEASE_SECONDS / 2


class Authority:
    def __init__(self) -> None:
        self.key = b""
        self._revoked: frozenset[int] = frozenset()
        self._offset_ns = 0  # the master's clock, less ours; so the machines' own need not agree
        self._grants: dict[bytes, Grant] = {}
        self._renewed: dict[tuple[int, int], int] = {}  # (handle, version) -> the lease's new end
        self._lapsing: dict[int, int] = {}  # handle -> version

    def now_ns(self) -> int:
        return int(trio.current_time() * _NS) + self._offset_ns

    def admit(self, peer: Peer) -> None:
        if not self.key:
            raise PeerError(Fault.BUSY, "this chunkserver has not reached the master yet")
        peer.identity.require_valid(self._revoked, self.now_ns())

    def check_ticket(self, peer: Peer, ticket: bytes, handle: int) -> None:
        self.admit(peer)
        identity = peer.identity
        if identity.confined and not signing.ticket_is_valid(
            self.key, ticket, handle, identity.id, self.now_ns()
        ):
            raise PeerError(Fault.NO_TICKET)

    def check_lease(self, peer: Peer, lease: Lease) -> Grant:
        self.admit(peer)
        terms, signature = lease.grant, lease.signature
        grant = self._grants.get(signature + b"|" + terms)
        if grant is None:
            if not signing.grant_is_signed(self.key, terms, signature):
                raise refusal(errno.EACCES, "the lease is not signed by the master")
            if len(self._grants) >= _GRANTS_MAX:
                self._grants.clear()
            grant = self._grants[signature + b"|" + terms] = Grant.FromString(terms)
        if grant.credential != peer.identity.id and Role.CHUNKSERVER not in peer.identity.role:
            raise refusal(errno.EACCES, "the lease is another client's")
        return grant

    def use_lease(self, grant: Grant) -> None:
        """The primary's check. A lease in use is renewed on a heartbeat once half of it has passed (§3.1)."""
        left_ns = max(grant.expires_ns, self._renewed.get((grant.handle, grant.version), 0)) - self.now_ns()
        if left_ns <= 0:
            raise PeerError(Fault.NO_LEASE, "the lease has lapsed")
        if left_ns < _RENEW_SECONDS * _NS:
            self._lapsing[grant.handle] = grant.version

    def ask_renewals(self, beat: Heartbeat) -> None:
        beat.lease_handles.extend(self._lapsing)
        beat.lease_versions.extend(self._lapsing.values())
        self._lapsing = {}

    def obey(self, beat: Heartbeat, orders: Orders) -> None:
        self._offset_ns += orders.now_ns - self.now_ns()
        self._revoked = frozenset(orders.revoked)
        asked = dict(zip(beat.lease_handles, beat.lease_versions, strict=True))
        self._renewed = {lease: end for lease, end in self._renewed.items() if end > orders.now_ns}
        for handle in asked.keys() & orders.renewed:
            self._renewed[handle, asked[handle]] = orders.now_ns + limits.LEASE_SECONDS * _NS
