"""Everything that one master holds in memory while it leads. All of it can be rebuilt."""

import errno
import math
from collections.abc import Iterable
from dataclasses import dataclass
from typing import NamedTuple

import trio

from gfs_proto import limits
from gfs_proto.errors import refusal
from gfs_proto.metadata_pb2 import Chunk, CredentialRecord, Inode, ServerRecord
from gfs_proto.world import World
from gfs_server.master import keys
from gfs_server.master.coherence import Coherence, Session
from gfs_server.master.gate import Gate
from gfs_server.master.ids import Ids
from gfs_server.master.journal import Journal
from gfs_server.master.servers import Server


@dataclass(frozen=True)
class Settings:
    replicas: int = 3
    root_owner: tuple[int, int] = 0, 0  # of a new cluster's root directory


class Spot(NamedTuple):
    """Where a directory is."""

    parent: int
    name: bytes
    keep_seconds: int | None


class State:
    def __init__(self, world: World, journal: Journal, settings: Settings, nursery: trio.Nursery) -> None:
        self.world = world
        self.journal = journal
        self.settings = settings
        self.nursery = nursery
        self.ids = Ids(journal)
        self.cluster = (journal.get(keys.CLUSTER) or b"").decode()
        self.key = journal.get(keys.SIGNING_KEY) or b""
        self.operations = 0
        self.disk_is_low = False

        self.coherence = Coherence()
        self.sessions: dict[int, Session] = {}
        self.resumed = Gate()
        """Opens once every session from before this start has come back or ended."""
        credentials = (CredentialRecord.FromString(value) for _, value in journal.rows(keys.CREDENTIAL))
        self.revoked = {record.id: None for record in credentials if record.revoked}

        records = (ServerRecord.FromString(value) for _, value in journal.rows(keys.SERVER))
        self.servers = {record.id: Server(record) for record in records}
        self.up: list[Server] = []
        self.gathered = Gate()
        """Opens once the known chunkservers have had their chance to connect."""

        self.procedures: dict[int, Gate] = {}
        """Chunks that are being settled, cloned or forked. They get no lease meanwhile."""
        self.unsettled: dict[int, float] = {}  # handle -> when its procedure last failed
        self.complaints: dict[int, tuple[int, float]] = {}  # handle -> the server last blamed, and when
        self.wanting: dict[int, int] = {}  # handle -> good replicas, as last counted; the repair queue
        self.strays: dict[int, dict[int, None]] = {}  # handle -> servers that hold it and are not members
        self.suspect: dict[int, dict[int, None]] = {}  # handle -> members that seem damaged or behind
        self.futures: dict[int, None] = {}  # chunks with a stray that is newer than this master's backup
        self.short: dict[int, int] = {}  # of `wanting`, those with too few good replicas
        self.reviews = 0  # scans that are filling `wanting`
        self.repair_due = True
        self.repaired = 0
        self.trims: dict[tuple[int, int], None] = {}  # cut extents whose chunk should be shortened

        self.orphans: dict[int, float] = {}  # inode number -> when it may go
        self.hidden: dict[int, None] = {}  # trees to remove
        self.frozen: dict[int, Gate] = {}  # roots that are being copied
        self.next_expiry_ns: float = -math.inf
        self.lock_waits: dict[int, Gate] = {}
        self._spots: dict[int, Spot] = {}

    def chunk(self, handle: int) -> Chunk | None:
        value = self.journal.get(keys.one(keys.CHUNK, handle))
        return None if value is None else Chunk.FromString(value)

    def sound(self, ids: Iterable[int]) -> list[Server]:
        return [server for server in map(self.servers.get, ids) if server and server.sound]

    def want_repair(self, handle: int, good: int) -> None:
        self.wanting[handle] = good
        self.repair_due = True

    def doom(self, handle: int, servers: Iterable[int]) -> None:
        """Have replicas deleted, unless a procedure takes them up first and so raises their version."""
        for server in self.sound(servers):  # the others' inventories will show them
            server.doomed[handle] = self.ids.last

    def spot(self, directory: int) -> Spot:
        spot = self._spots.get(directory)
        if spot is None:
            value = self.journal.get(keys.one(keys.INODE, directory))
            if value is None:
                raise refusal(errno.ENOENT)
            inode = Inode.FromString(value)
            if len(self._spots) >= limits.NODES_MAX:
                self._spots.clear()
            keep = inode.keep_seconds if inode.HasField("keep_seconds") else None
            spot = self._spots[directory] = Spot(inode.parent, inode.name, keep)
        return spot

    def moved(self, directory: int) -> None:
        self._spots.pop(directory, None)

    def chain(self, directory: int) -> list[int]:
        """A directory and those above it. It ends at the root, unless the tree is hidden or removed."""
        chain = []
        while directory:
            chain.append(directory)
            directory = self.spot(directory).parent
        return chain

    def above(self, inode: Inode) -> set[int]:
        """An inode, and every directory that it is, or last was, somewhere below."""
        above = {inode.ino, *inode.ancestors, *self.chain(inode.parent)}
        for directory in inode.links:
            above.update(self.chain(directory))
        return above

    def path(self, chain: list[int], name: bytes = b"") -> bytes:
        names = [self.spot(directory).name for directory in reversed(chain[:-1])]
        return b"/" + b"/".join([*names, name] if name else names)

    def keep_seconds(self, chain: list[int]) -> int:
        for directory in chain:
            if (keep := self.spot(directory).keep_seconds) is not None:
                return keep
        return limits.TRASH_KEEP_SECONDS
