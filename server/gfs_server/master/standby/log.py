"""The group's log in the store, and how a folder follows it.

- The head is the only thing that masters race for. Every write to the log swaps it, so the first write of a
  new leader makes all later ones of the old leader fail.
- An entry exists once the head's `end` has reached it, and never changes after that.
- An entry names the state that it applies to, so a folder from another history can take none.
"""

import itertools
import struct
from collections.abc import Mapping, Sequence
from dataclasses import dataclass

import trio
from google.protobuf.message import DecodeError, Message

from gfs_proto import limits
from gfs_proto.errors import SetupError
from gfs_proto.standby_pb2 import Head, Part, Position, Rows
from gfs_server.master import journal, keys
from gfs_server.master.copies import from_rows
from gfs_server.master.journal import Changes
from gfs_server.master.standby.store import Span, Store
from gfs_server.storage.disk import Disk

FORMAT = 1
HEAD = b"head"
ENTRIES: Span = b"log/", b"log0"
MASTERS: Span = b"masters/", b"masters0"
DATA_TABLES = keys.ENTRY, keys.TRASH, keys.SERVER, keys.CREDENTIAL
"""A store with nothing in these is as good as empty."""
_PART_KEY = struct.Struct(">4sQI")


def part_key(index: int, part: int = 0) -> bytes:
    return _PART_KEY.pack(ENTRIES[0], index, part)


def parse[M: Message](kind: type[M], value: bytes) -> M:
    try:
        return kind.FromString(value)
    except DecodeError:
        raise SetupError(
            "etcd holds foreign data where the log belongs; give another --etcd-prefix"
        ) from None


def position_of(disk: Disk) -> Position:
    return Position(index=journal.applied_index(disk), last_id=int.from_bytes(disk.get(keys.LAST_ID) or b""))


def group_of(disk: Disk) -> int:
    return int.from_bytes(disk.get(keys.GROUP) or b"")


def holds_data(disk: Disk) -> bool:
    return any(disk.scan(table, keys.past(table), 1) for table in DATA_TABLES)


def parted(position: Position) -> SetupError:
    return SetupError(
        f"this folder, at entry {position.index}, holds changes that the log in etcd lacks; "
        "stop every master, and see `gfs metadata detach --help`"
    )


@dataclass
class Sighting:
    value: bytes | None
    head: Head  # all zero if there is none
    since: float  # when this value was first seen, which is after its writer sent it


class SharedLog:
    def __init__(self, store: Store) -> None:
        self.store = store
        self.seen = Sighting(None, Head(), trio.current_time())

    async def look(self) -> Head:
        rows = await self.store.read((HEAD, HEAD + b"\0"), 1)
        value = rows[0][1] if rows else None
        if value != self.seen.value:
            head = parse(Head, value or b"")
            if value is not None and head.format != FORMAT:
                raise SetupError(
                    f"the log in etcd has format {head.format}, and this release reads {FORMAT}; "
                    "upgrade gfsfuse, or check --etcd-prefix"
                )
            self.seen = Sighting(value, head, trio.current_time())
        return self.seen.head

    def is_vacant(self) -> bool:
        """Whoever wrote the head that was last seen has stopped leading, unless it has written another."""
        return not self.seen.head.holder or trio.current_time() > self.seen.since + limits.TAKEOVER_SECONDS

    def draft(self) -> Head:
        head = Head()
        head.CopyFrom(self.seen.head)
        head.beat += 1
        return head

    async def swap(
        self, head: Head | None, puts: Mapping[bytes, bytes] | None = None, deletes: Sequence[Span] = ()
    ) -> bool:
        """Replace the head that was last seen."""
        value = None if head is None else head.SerializeToString()
        if not await self.store.swap(HEAD, self.seen.value, value, puts or {}, deletes):
            return False
        self.seen = Sighting(value, head or Head(), trio.current_time())
        return True

    async def replay(self, disk: Disk) -> bool:
        """Bring the folder up to the head that was last seen. False if trimming has overtaken it."""
        end, at = self.seen.head.end, position_of(disk)
        pieces: list[bytes] = []
        while at.index < end.index:
            last = min(end.index, at.index + limits.LOG_PAGE_PARTS)  # etcd counts all keys in a span
            span = part_key(at.index + 1, len(pieces)), part_key(last + 1)
            rows = await self.store.read(span, limits.LOG_PAGE_PARTS)
            batch: Changes = {}
            for key, value in rows or [(b"", b"")]:
                if key != part_key(at.index + 1, len(pieces)):
                    return False
                part = parse(Part, value)
                if part.after_id != at.last_id:
                    raise parted(position_of(disk))
                pieces.append(part.data)
                if not part.more:
                    batch |= from_rows(parse(Rows, b"".join(pieces)))
                    at, pieces = advanced(at, batch), []
            if batch:
                await journal.apply(disk, at.index, batch)
        if at != end:
            raise parted(at)
        return True


def advanced(position: Position, batch: Mapping[bytes, bytes | None]) -> Position:
    last_id = int.from_bytes(batch.get(keys.LAST_ID) or b"") or position.last_id
    return Position(index=position.index + 1, last_id=last_id)


def split(data: bytes) -> list[bytes]:
    edges = [*range(0, len(data) or 1, limits.LOG_PART_BYTES), len(data)]
    return [data[start:end] for start, end in itertools.pairwise(edges)]
