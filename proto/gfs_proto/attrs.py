"""Rules for names and attributes that the master and a client that defers changes must apply alike."""

import errno
import stat

from gfs_proto import limits
from gfs_proto.access import set_mode
from gfs_proto.errors import refusal
from gfs_proto.master_pb2 import Attrs
from gfs_proto.metadata_pb2 import Inode

ROOT = 1
RENAME_NOREPLACE, RENAME_EXCHANGE = 1, 2


def check_name(name: bytes) -> None:
    if len(name) > limits.NAME_BYTES_MAX:
        raise refusal(errno.ENAMETOOLONG)
    if name in (b"", b".", b"..") or b"/" in name or b"\0" in name:
        raise refusal(errno.EINVAL, "not a valid file name")


def apply_attrs(inode: Inode, attrs: Attrs, now_ns: int) -> None:
    """Everything but the size, which only the master can change."""
    if attrs.HasField("uid"):
        inode.uid = attrs.uid
    if attrs.HasField("gid"):
        inode.gid = attrs.gid
    if attrs.HasField("mode"):
        set_mode(inode, attrs.mode)
    if attrs.HasField("atime_ns"):
        inode.atime_ns = attrs.atime_ns
    if attrs.HasField("mtime_ns"):
        inode.mtime_ns, inode.touched_ns = attrs.mtime_ns, now_ns
    inode.ctime_ns = now_ns


def transfer_bytes(inode: Inode) -> int:
    """`st_blksize`. Programs and the kernel allocate and clear that much, however little there is to read."""
    small = 0 < inode.size <= limits.BLOCK_BYTES or stat.S_ISDIR(inode.mode)
    return limits.BLOCK_BYTES if small else limits.MESSAGE_BYTES


def touch(inode: Inode, now_ns: int) -> None:
    inode.mtime_ns = inode.ctime_ns = inode.touched_ns = now_ns
