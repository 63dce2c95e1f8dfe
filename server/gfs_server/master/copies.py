"""A checkpoint's way to another master, or to a backup: pages of rows, in the order of their keys."""

import errno
from collections.abc import AsyncIterator, Generator, Mapping
from typing import TYPE_CHECKING, Any

from google.protobuf.message import Message

from gfs_proto import limits
from gfs_proto.errors import Fault, PeerError, SetupError, refusal
from gfs_proto.rpc import Call, Method, Peer
from gfs_proto.standby_pb2 import Page, Rows
from gfs_server.master.journal import Changes
from gfs_server.storage.disk import DiskError, scan_all

if TYPE_CHECKING:  # it imports RocksDB, which `gfs metadata backup` runs without
    from gfs_server.master.home import Home

_PAST_EVERY_KEY = b"\xff"


def to_rows(batch: Mapping[bytes, bytes | None]) -> Rows:
    kept = {key: value for key, value in batch.items() if value is not None}
    return Rows(keys=kept, values=kept.values(), deleted=[key for key in batch if key not in kept])


def from_rows(rows: Rows) -> Changes:
    """Raises `ValueError` if they are malformed."""
    return dict.fromkeys(rows.deleted) | dict(zip(rows.keys, rows.values, strict=True))


def _pages(home: Home) -> Generator[Page]:
    batch: Changes = {}
    size = 0
    with home.checkpoint() as disk:
        for key, value in scan_all(disk, b"", _PAST_EVERY_KEY):
            batch[key] = value
            size += len(key) + len(value)
            if size >= limits.MESSAGE_BYTES or len(batch) >= limits.INVENTORY_PAGE:
                yield Page(rows=to_rows(batch), more=True)
                batch, size = {}, 0
    yield Page(rows=to_rows(batch))


class Copies:
    """The checkpoints that are being read. Each ends with its last page, or with its connection."""

    def __init__(self, home: Home) -> None:
        self._home = home
        self._readers: dict[Peer, Generator[Page]] = {}

    def answer(self, call: Call[Any, Page]) -> None:
        peer = call.peer
        if peer not in self._readers:
            if len(self._readers) >= limits.CHECKPOINTS_MAX:
                raise PeerError(Fault.BUSY, "too many copies of the metadata are being made")
            self._readers[peer] = _pages(self._home)
            peer.on_close(lambda: self._readers.pop(peer).close())
        try:
            page = next(self._readers[peer], None)
        except (DiskError, SetupError) as error:
            raise refusal(errno.EIO, f"the master cannot copy its store: {error}") from None
        if page is None:
            raise refusal(errno.EINVAL, "a connection carries only one copy")
        call.reply(page)

    def close(self) -> None:
        for pages in self._readers.values():
            pages.close()


async def fetch[Q: Message](peer: Peer, method: Method[Q, Page], request: Q) -> AsyncIterator[Rows]:
    more = True
    while more:
        page = await peer.call(method, request)
        more = page.more
        yield page.rows
