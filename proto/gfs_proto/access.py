"""POSIX permissions and access control lists, as the master and the client library both apply them."""

import errno
import os
import stat
import struct
from collections.abc import Sequence
from typing import NamedTuple

from gfs_proto.errors import refusal
from gfs_proto.metadata_pb2 import Inode

ACCESS_ACL = b"system.posix_acl_access"
DEFAULT_ACL = b"system.posix_acl_default"
APPEND_XATTR = b"user.gfs.append"
NOBODY = 65534

# Linux's xattr form of a list: a version, then (tag, permissions, id) entries sorted by tag.
_VERSION = struct.pack("<I", 2)
_ENTRY = struct.Struct("<HHI")
_OWNER, _USER, _OWNING_GROUP, _GROUP, _MASK, _OTHER = 1, 2, 4, 8, 16, 32
Acl = list[tuple[int, int, int]]


class Caller(NamedTuple):
    """Whose call it is. `checked` means that a kernel has already checked their permissions."""

    uid: int
    gid: int
    groups: Sequence[int] = ()
    checked: bool = False

    @classmethod
    def current(cls) -> Caller:
        return cls(os.geteuid(), os.getegid(), tuple(os.getgroups()))

    def in_group(self, gid: int) -> bool:
        return gid == self.gid or gid in self.groups

    def owns(self, inode: Inode) -> bool:
        return self.checked or self.uid in (0, inode.uid)

    def require(self, inode: Inode, access: int) -> None:
        """Raise EACCES unless all of R_OK, W_OK and X_OK in `access` are allowed."""
        if not (self.checked or self.uid == 0 or self._allowed(inode, access)):
            raise refusal(errno.EACCES)

    def _allowed(self, inode: Inode, access: int) -> bool:
        if self.uid == inode.uid:
            return inode.mode >> 6 & access == access
        groups = [inode.mode >> 3] if self.in_group(inode.gid) else []
        value = get_xattr(inode, ACCESS_ACL)
        if value is not None and inode.mode & stat.S_IRWXG:
            mask, groups = inode.mode >> 3, []
            for tag, bits, who in parse_acl(value):
                if tag == _USER and who == self.uid:
                    return bits & mask & access == access
                if tag in (_OWNING_GROUP, _GROUP) and self.in_group(who if tag == _GROUP else inode.gid):
                    groups.append(bits & mask)
        return any(bits & access == access for bits in groups or [inode.mode])


def get_xattr(inode: Inode, name: bytes) -> bytes | None:
    for xattr in inode.xattrs:
        if xattr.name == name:
            return xattr.value
    return None


def put_xattr(inode: Inode, name: bytes, value: bytes | None) -> None:
    for index, xattr in enumerate(inode.xattrs):
        if xattr.name == name:
            del inode.xattrs[index]
            break
    if value is not None:
        inode.xattrs.add(name=name, value=value)


def is_append_xattr(name: bytes) -> bool:
    return name == APPEND_XATTR or name.startswith(APPEND_XATTR + b".")


def parse_acl(value: bytes) -> Acl:
    if not value.startswith(_VERSION) or len(value) % _ENTRY.size != len(_VERSION):
        raise refusal(errno.EINVAL, "malformed access control list")
    acl: Acl = list(_ENTRY.iter_unpack(value[len(_VERSION) :]))
    tags = [tag for tag, _, _ in acl]
    classes = [tag for tag in tags if tag not in (_USER, _GROUP)]
    whole = classes == [_OWNER, _OWNING_GROUP, _MASK, _OTHER] or tags == [_OWNER, _OWNING_GROUP, _OTHER]
    if not whole or tags != sorted(tags) or any(bits > stat.S_IRWXO for _, bits, _ in acl):
        raise refusal(errno.EINVAL, "malformed access control list")
    return acl


def _shifts(acl: Acl) -> dict[int, int]:
    """The three entries that the mode mirrors, and where in it."""
    return {_OWNER: 6, acl[-2][0]: 3, _OTHER: 0}


def _mode_of(acl: Acl) -> int:
    shifts = _shifts(acl)
    return sum(bits << shifts[tag] for tag, bits, _ in acl if tag in shifts)


def set_mode(inode: Inode, mode: int, acl: Acl | None = None) -> None:
    """Set the permission bits, and keep the access list (the file's own, unless given) in step with them."""
    inode.mode = stat.S_IFMT(inode.mode) | mode & 0o7777
    if acl is None:
        if (value := get_xattr(inode, ACCESS_ACL)) is None:
            return
        acl = parse_acl(value)
    shifts = _shifts(acl)
    entries = (_ENTRY.pack(t, mode >> shifts[t] & 7 if t in shifts else bits, who) for t, bits, who in acl)
    put_xattr(inode, ACCESS_ACL, _VERSION + b"".join(entries) if _MASK in shifts else None)


def set_access_acl(inode: Inode, value: bytes) -> None:
    acl = parse_acl(value)
    set_mode(inode, inode.mode & ~0o777 | _mode_of(acl), acl)


def new_inode(ino: int, parent: Inode, mode: int, umask: int, caller: Caller, now_ns: int) -> Inode:
    """A file with no name yet, and all that it inherits from its directory."""
    inode = Inode(ino=ino, mode=mode, uid=caller.uid, gid=caller.gid, replicas=parent.replicas)
    inode.atime_ns = inode.mtime_ns = inode.ctime_ns = inode.touched_ns = inode.generation = now_ns
    if parent.mode & stat.S_ISGID:
        inode.gid = parent.gid
        if stat.S_ISDIR(mode):
            mode |= stat.S_ISGID
        elif not (caller.checked or caller.uid == 0 or caller.in_group(parent.gid)):
            mode &= ~stat.S_ISGID
    if stat.S_ISLNK(mode):
        inode.mode = stat.S_IFLNK | 0o777
    elif (default := get_xattr(parent, DEFAULT_ACL)) is None:
        inode.mode = mode & ~(umask & 0o777)
    else:
        acl = parse_acl(default)
        set_mode(inode, mode & (~0o777 | _mode_of(acl)), acl)
        if stat.S_ISDIR(mode):
            put_xattr(inode, DEFAULT_ACL, default)
    return inode


def without_privileges(mode: int) -> int:
    """The mode that a file keeps when it is written to, or given away, by someone unprivileged."""
    return mode & ~(stat.S_ISUID | (stat.S_ISGID if mode & stat.S_IXGRP else 0))
