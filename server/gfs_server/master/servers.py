"""The chunkservers that the master knows, and what their heartbeats last said."""

from dataclasses import dataclass, field

import trio

from gfs_proto import limits, master_pb2
from gfs_proto.chunkserver_pb2 import Heartbeat
from gfs_proto.metadata_pb2 import ServerRecord
from gfs_proto.rpc import Peer


@dataclass(eq=False)
class Server:
    record: ServerRecord
    peer: Peer | None = None  # while it is up
    boot: int = 0
    beat: Heartbeat = field(default_factory=Heartbeat)
    silent_seconds: float = 0.0
    down_since: float = field(default_factory=trio.current_time)
    reported: bool = False  # its inventory has been checked since it connected
    restarted: bool = False  # since its last inventory, so it may have lost what only writers know of
    recent_chunks: float = 0.0  # placed on it lately, fading with time (§4.3)
    clones: int = 0
    doomed: dict[int, int] = field(default_factory=dict)  # handle -> highest version to delete
    unclaimed: int = 0

    def __post_init__(self) -> None:
        self.id: int = self.record.id

    @property
    def sound(self) -> bool:
        """Up, with a store that works."""
        return self.peer is not None and not self.beat.failure

    @property
    def writable(self) -> bool:
        return self.sound and self.beat.available_bytes >= limits.ROOM_BYTES_MIN

    @property
    def fill(self) -> float:
        return self.beat.used_bytes / max(1, self.beat.used_bytes + self.beat.available_bytes)

    def describe(self) -> master_pb2.Server:
        return master_pb2.Server(id=self.id, address=self.record.address)
