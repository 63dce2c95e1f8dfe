"""What the library's calls return."""

import os
from dataclasses import dataclass
from typing import NamedTuple

from gfs_proto.attrs import transfer_bytes
from gfs_proto.metadata_pb2 import Inode

_NS = 10**9
_SECTOR_BYTES = 512


def stat_result(inode: Inode) -> os.stat_result:
    atime, mtime, ctime = inode.atime_ns, inode.mtime_ns, inode.ctime_ns
    basics = inode.mode, inode.ino, 0, inode.nlink, inode.uid, inode.gid, inode.size
    extras = {
        "st_atime": atime / _NS,
        "st_mtime": mtime / _NS,
        "st_ctime": ctime / _NS,
        "st_atime_ns": atime,
        "st_mtime_ns": mtime,
        "st_ctime_ns": ctime,
        "st_blksize": transfer_bytes(inode),
        "st_blocks": -(-inode.stored // _SECTOR_BYTES),
        "st_rdev": inode.rdev,
    }
    return os.stat_result((*basics, atime // _NS, mtime // _NS, ctime // _NS), extras)


class Entry(NamedTuple):
    name: str
    stat: os.stat_result  # of the entry itself, if it is a symlink


@dataclass(frozen=True)
class Usage:
    """A tree's totals and settings."""

    bytes: int  # stored, before replication
    files: int  # names of any kind below it
    quota_bytes: int | None  # its own; one further up may be tighter
    quota_files: int | None
    free_bytes: int  # as `df` shows there: by the tightest quota, else by the cluster's disks
    free_files: int
    replicas: int
    keep_seconds: int  # how long the trash keeps what is removed there


@dataclass(frozen=True)
class Chunk:
    offset: int
    length: int
    handle: int
    version: int
    replicas: list[str]  # the chunkservers that hold it and are up
    primary: str | None  # while it is leased


@dataclass(frozen=True)
class Snapshot:
    path: str
    source: str | None  # as it was named then; None if outside the connection's root
    made_ns: int
    read_only: bool
    maker: int


@dataclass(frozen=True, slots=True)
class Trashed:
    id: int
    path: str
    size: int
    mode: int
    owner: int
    deleter: int
    deleted_ns: int
    expires_ns: int


class Restored(NamedTuple):
    restored: int  # how many entries came back
    occupied: list[str]  # paths left in the trash, because something else is there now
