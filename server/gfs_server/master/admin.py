"""What administrators ask: the cluster's state, its clients, its credentials, and draining a server."""

import errno
import itertools

import trio

from gfs_proto import limits
from gfs_proto.addresses import host_of
from gfs_proto.admin_pb2 import (
    Clients,
    Confirm,
    CredentialList,
    Drain,
    Evict,
    Issue,
    Issued,
    ListCredentials,
    Revoke,
    Status,
)
from gfs_proto.attrs import ROOT
from gfs_proto.credentials import Credentials
from gfs_proto.errors import refusal
from gfs_proto.identity import ISSUED_ROLES, Identity, Role
from gfs_proto.master_pb2 import Nothing
from gfs_proto.metadata_pb2 import CredentialRecord
from gfs_proto.rpc import Call
from gfs_server.master import chunks, keys, locks, membership, placement, snapshots
from gfs_server.master.gate import Gate
from gfs_server.master.servers import Server
from gfs_server.master.sessions import Sessions, descend
from gfs_server.master.state import State
from gfs_server.master.txn import Txn, change_now

_DAY_SECONDS = 24 * 3600
_EXPIRY_WARNING_DAYS = 60
_RECALL_SECONDS = 2.0
_LOCKS_LISTED_MAX = 10_000


class Admin:
    def __init__(self, state: State, sessions: Sessions, credentials: Credentials | None) -> None:
        self._state = state
        self._sessions = sessions
        self._credentials = credentials

    def status(self, viewer: Identity) -> Status:
        """A client that is confined to a directory learns the cluster's health, but not how others use it."""
        state = self._state
        totals = Txn(state).totals(descend(Txn(state), ROOT, viewer.subdir))
        lost = sum(not good for good in state.short.values())
        unchecked = any(server.sound and not server.reported for server in state.up)
        status = Status(
            cluster=state.cluster,
            replicas=state.settings.replicas,
            files=totals.files,
            bytes=totals.bytes,
            lost=lost,
            under_replicated=len(state.short) - lost,
            repairing=len(state.procedures),
            chunkservers=[
                self._describe(server) for server in state.servers.values() if self._matters(server)
            ],
            warnings=self._warnings() + self._expiries(viewer),
            counting=bool(state.reviews or (state.repair_due and state.wanting) or unchecked)
            or not state.gathered.is_open,
        )
        status.problems.extend(self._problems(status))
        if viewer.subdir:
            for server in status.chunkservers:
                server.used_bytes = server.replicas = server.read_bytes = server.written_bytes = 0
        else:
            status.chunks = int.from_bytes(state.journal.get(keys.CHUNK_COUNT) or b"")
            status.repaired, status.operations = state.repaired, state.operations
            status.sessions = len(state.sessions)
            status.unclaimed = sum(server.unclaimed for server in state.servers.values())
        return status

    def _matters(self, server: Server) -> bool:
        """A server that is gone is shown until it is drained or replaced, and nothing depends on it."""
        replaced = any(other.record.address == server.record.address for other in self._state.up)
        return (
            bool(server.peer)
            or not (replaced or server.record.draining)
            or membership.is_needed(self._state, server)
        )

    def _describe(self, server: Server) -> Status.Chunkserver:
        beat = server.beat
        return Status.Chunkserver(
            record=server.record,
            up=server.peer is not None,
            total_bytes=beat.total_bytes,
            available_bytes=beat.available_bytes,
            used_bytes=beat.used_bytes,
            replicas=beat.replicas,
            read_bytes=beat.read_bytes,
            written_bytes=beat.written_bytes,
            failure=beat.failure,
            reported=server.reported,
            drained=server.record.draining and not membership.is_needed(self._state, server),
        )

    def _problems(self, status: Status) -> list[str]:
        state, problems = self._state, []
        if status.lost:
            problems.append(
                f"chunks with no good replica in reach: {status.lost}; `gfs fsck` names the files"
            )
        if status.under_replicated:
            problems.append(f"chunks with too few replicas: {status.under_replicated}")
        for server in status.chunkservers:
            name = f"chunkserver {server.record.address}"
            if server.drained:
                continue
            if not server.up:
                problems.append(f"{name} is down; start it, or retire it with `gfs drain`")
            elif server.failure:
                problems.append(f"{name} has failed: {server.failure}")
        wanted, usable = state.settings.replicas, sum(map(placement.accepts, state.up))
        if usable < wanted:
            problems.append(
                f"too few chunkservers can take new data: {usable}, for a replica count of {wanted}"
            )
        if state.disk_is_low:
            problems.append("the master's disk is full, so no file can be made")
        return problems

    def _warnings(self) -> list[str]:
        state = self._state
        warnings = [f"chunkserver {s.record.address} is full" for s in state.up if s.sound and not s.writable]
        if len({server.record.machine for server in state.up}) == 1:
            warnings.append("all replicas are on one machine, so losing it loses the data")
        if any(server.unclaimed for server in state.up):
            warnings.append(
                "chunkservers hold chunks that are newer than this master's metadata; "
                "`gfs metadata confirm` deletes them"
            )
        return warnings

    def _expiries(self, viewer: Identity) -> list[str]:
        state = self._state
        ends = {
            f"the credentials of chunkserver {s.record.address}": s.beat.expires_seconds for s in state.up
        }
        if self._credentials:
            ends["the master's credentials"] = int(self._credentials.identity.expires)
        watched = {viewer.id}
        if Role.ADMIN in viewer.role:
            watched |= {session.record.credential for session in state.sessions.values()}
        for record in filter(None, map(self._record, sorted(watched))):
            ends[f"credentials {record.id:x}"] = record.expires_seconds
        days = {
            what: (end - state.world.now_ns() // 10**9) // _DAY_SECONDS for what, end in ends.items() if end
        }
        return [
            f"{what} expire in {max(0, left)} days; see `gfs credentials renew --help`"
            for what, left in days.items()
            if left < _EXPIRY_WARNING_DAYS
        ]

    async def list_clients(self) -> Clients:
        """Locks in a client's custody are fetched first. A silent one's show as one on the whole file."""
        async with trio.open_nursery() as nursery:
            locked = (ino for session in self._state.sessions.values() for ino in session.locked)
            for ino in itertools.islice(locked, _LOCKS_LISTED_MAX):
                nursery.start_soon(locks.take_back, self._state, ino, _RECALL_SECONDS)
        txn, clients, room = Txn(self._state), Clients(), _LOCKS_LISTED_MAX
        for session in self._state.sessions.values():
            connected = bool(session.peer and not session.peer.close_reason)
            client = clients.clients.add(record=session.record, connected=connected)
            for ino in list(session.locked)[: max(0, room)]:
                inode = txn.find(ino)
                path = snapshots.path_of(self._state, inode) if inode and inode.nlink else b""
                for lock in locks.held_on(txn, ino):
                    if lock.session == session.record.id:
                        client.locks.add(path=path, ino=ino, lock=lock)
                        room -= 1
        return clients

    def evict(self, call: Call[Evict, Nothing]) -> None:
        session = self._state.sessions.get(call.request.session)
        if session is None:
            raise refusal(errno.ENOENT, "no such client; `gfs clients` lists them")
        self._sessions.banish(session).then(lambda: call.reply(Nothing()))

    async def drain(self, call: Call[Drain, Status.Chunkserver]) -> Status.Chunkserver:
        state, name = self._state, call.request.server.strip().lower()
        await state.gathered.wait()
        known = [server for server in state.servers.values() if self._matters(server)]
        named = [
            s
            for s in known
            if name in (f"{s.id:x}", s.record.address.lower(), host_of(s.record.address).lower())
        ]
        if len(named) != 1:
            how = "more than one chunkserver; give HOST:PORT or the id" if named else "no chunkserver"
            raise refusal(errno.ENOENT, f"{name!r} names {how}; `gfs status` lists them")
        server = named[0]
        if not (call.request.cancel or server.record.draining):
            await self._check_drain(server)
        if server.record.draining == call.request.cancel:
            server.record.draining = not call.request.cancel
            membership.save_record(state, server)
            membership.review(state, [server])
        await state.journal.durable().wait()
        return self._describe(server)

    async def _check_drain(self, server: Server) -> None:
        state = self._state
        others = [other for other in state.up if other is not server and placement.accepts(other)]
        for page in state.journal.pages(keys.one(keys.MEMBER, server.id)):
            goal = max(chunks.goal(chunks.get(Txn(state), keys.second(key))) for key, _ in page)
            if goal > len(others):
                raise refusal(
                    errno.ENOSPC,
                    f"files on it ask for {goal} replicas, and only {len(others)} other chunkservers "
                    "could hold them; add one first",
                )
            await state.journal.durable().wait()

    def _records(self) -> list[CredentialRecord]:
        return [CredentialRecord.FromString(value) for _, value in self._state.journal.rows(keys.CREDENTIAL)]

    def _record(self, number: int) -> CredentialRecord | None:
        value = self._state.journal.get(keys.one(keys.CREDENTIAL, number))
        return None if value is None else CredentialRecord.FromString(value)

    def issue(self, call: Call[Issue, Issued]) -> None:
        request = call.request
        if not (self._credentials and self._credentials.can_issue):
            raise refusal(errno.EOPNOTSUPP, "this master runs without the cluster's authority")
        subdir = b"/".join(name for name in request.subdir.split(b"/") if name not in (b"", b"."))
        if request.role not in ISSUED_ROLES:
            raise refusal(errno.EINVAL, f"the role must be one of {', '.join(ISSUED_ROLES)}")
        if request.role != "client" and (subdir or request.read_only or request.squash_root):
            raise refusal(errno.EINVAL, "only a client's credentials can be restricted")
        if request.days > limits.AUTHORITY_DAYS or len(subdir) >= limits.PATH_BYTES_MAX:
            raise refusal(
                errno.EINVAL,
                f"credentials last {limits.AUTHORITY_DAYS} days at most, "
                f"and their path has under {limits.PATH_BYTES_MAX} bytes",
            )
        descend(Txn(self._state), ROOT, subdir)
        wanted = Identity(
            0, ISSUED_ROLES[request.role], subdir and b"/" + subdir, request.read_only, request.squash_root
        )
        identity, pem = self._credentials.issue(wanted, days=request.days or limits.CREDENTIALS_DAYS)
        record = CredentialRecord(
            id=identity.id,
            role=request.role,
            subdir=identity.subdir,
            read_only=identity.read_only,
            squash_root=identity.squash_root,
            expires_seconds=int(identity.expires),
        )
        self._save(record).then(lambda: call.reply(Issued(record=record, pem=pem)))

    def _save(self, record: CredentialRecord) -> Gate:
        key = keys.one(keys.CREDENTIAL, record.id)
        return change_now(self._state, lambda txn: txn.put(key, record.SerializeToString()))

    def list_credentials(self, call: Call[ListCredentials, CredentialList]) -> None:
        call.reply(CredentialList(records=self._records()))

    def revoke(self, call: Call[Revoke, Nothing]) -> None:
        state = self._state
        if (record := self._record(call.request.id)) is None:
            raise refusal(errno.ENOENT, "no such credentials; `gfs credentials list` shows those issued")
        record.revoked = True
        state.revoked[record.id] = None
        self._save(record).then(lambda: call.reply(Nothing()))
        for session in [s for s in state.sessions.values() if s.record.credential == record.id]:
            self._sessions.banish(session)
        for server in list(state.up):
            if server.peer and server.peer.identity.id == record.id:
                server.peer.close("its credentials have been revoked")

    def confirm(self, call: Call[Confirm, Nothing]) -> None:
        self._state.ids.adopt_all()
        for server in self._state.servers.values():
            server.reported = False
        self._state.journal.when_durable(lambda: call.reply(Nothing()))
