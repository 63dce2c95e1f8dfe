"""What a client caches of one inode."""

from typing import TYPE_CHECKING, Any

from gfs_proto.master_pb2 import Result
from gfs_proto.metadata_pb2 import Inode
from gfsfuse.client.request import Request

if TYPE_CHECKING:
    from gfsfuse.vfs.places import Window
    from gfsfuse.vfs.writing import Writing

_UNKNOWN = Inode()


class Node:
    """Class attributes are the defaults, which most nodes never leave."""

    valid = False  # the master will say when `attr` and `entries` stop being true
    deferring = False  # the master will ask before anyone else looks
    busy = False  # it has used that right lately
    fresh = False  # made here, and not closed or synced yet
    unsynced: Request[Result] | None = None  # the last deferred change
    view: Any = None  # the mount's form of `attr`, until that changes

    entries: dict[bytes, int] | None = None  # 0 for a name known to be absent
    complete = False
    makes = 0  # files made in this directory with no other client showing an interest
    epoch = 0  # rises when `entries` is dropped
    listed = -1, b""  # the epoch of a listing that began at the start, and how far it has come
    following = 0  # the next file, or for a directory the next directory, in its parent's listing
    first_file = first_subdirectory = 0  # in its own
    asked = 0  # lookups in it that went to the master

    opens = 0
    pinned = False  # the master knows that it is open
    maps = 0  # opens that allow a shared, writable mapping
    mappable = False
    lock_owners: frozenset[tuple[int, bool]] = frozenset()
    writing: Writing | None = None
    windows: tuple[Window, ...] = ()
    data_epoch = 0  # rises when cached data stops being true

    lookups = 0  # the kernel's references
    kernel_until = 0.0  # when the kernel stops trusting all that it was told of this node
    kernel_names: dict[bytes, float] | None = None
    lent: tuple[int, bytes] | None = None  # a file's name in the kernel, unless that has moved since
    lent_until = 0.0
    placed: tuple[int, bytes] | None = None  # where the kernel last saw a directory
    paged = -1  # the `content` when the kernel last dropped its pages
    told_bytes = 0  # the size that the kernel last heard
    noticed = False  # since then, it has been told to drop attributes or pages
    cached_read = False  # the kernel has read pages since a write here last made it drop them
    scanned = -1  # the `content` when it was last read in one long pass
    contested_until = 0.0  # a read has crossed a truncation, and the file has kept changing since
    contested_at = 0  # its `content` when that was last seen
    dropping_pages = 0  # how many more times that must be done

    def __init__(self, ino: int) -> None:
        self.ino = ino
        self.attr = _UNKNOWN

    def stat(self) -> Inode:
        """The attributes, with what this client has written on top. Not to be changed."""
        return self.writing.overlay(self.attr) if self.writing else self.attr

    def entry(self, name: bytes) -> int | None:
        """As `Cache.entry`, for a caller that knows the session to be trusted."""
        if self.entries is None or not self.valid:
            return None
        return self.entries.get(name, 0 if self.complete else None)

    def moved(self) -> None:
        self.windows = ()
        self.data_epoch += 1
