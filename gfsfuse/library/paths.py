"""From a path to a node, as a kernel would go: symlinks, `..`, and search permission on each directory.

Every path starts at the connection's root, as do absolute symlinks, and `..` never leads above it.
"""

import errno
import os
import stat
from types import TracebackType
from typing import NamedTuple

from gfs_proto import limits
from gfs_proto.access import Caller
from gfs_proto.errors import refusal
from gfsfuse.vfs.nodes import Node
from gfsfuse.vfs.vfs import Vfs

type AnyPath = str | bytes | os.PathLike[str] | os.PathLike[bytes]


class Spot(NamedTuple):
    """Where a path leads."""

    parent: Node
    name: bytes  # empty for the root, and for a path that ends in `.` or `..`
    node: Node | None
    path: bytes  # with no symlink or dots left in it
    slash: bool  # it ends in a slash, so it can only mean a directory

    @property
    def existing(self) -> Node:
        if self.node is None:
            raise refusal(errno.ENOENT)
        return self.node

    def vacant(self, directory: bool = False) -> Spot:
        if self.node:
            raise refusal(errno.EEXIST)
        if self.slash and not directory:
            raise refusal(errno.ENOENT)
        return self

    def entry(self) -> Spot:
        """For calls that remove or replace the name itself."""
        if not self.name:
            raise refusal(errno.EINVAL, "the root, `.` and `..` cannot be moved or removed")
        return self


def is_directory(node: Node) -> bool:
    return stat.S_ISDIR(node.attr.mode)


async def walk(vfs: Vfs, path: AnyPath, caller: Caller, follow: bool = True, lenient: bool = False) -> Spot:
    """Only the last name may be absent. With `lenient` any may be, and then only `Spot.path` is of use."""
    text = _encode(path)
    nodes, names, hops = [vfs.root], list[bytes](), 0
    slash, name = text.endswith(b"/"), b""
    ahead = _reversed_names(text)
    while ahead:
        name = ahead.pop()
        if name in (b".", b".."):
            caller.require(await vfs.attributes.stat(nodes[-1]), os.X_OK)
            if name == b".." and names:
                del nodes[-1], names[-1]
            name = b""
            continue
        node = await vfs.names.lookup(nodes[-1], name, caller)
        if node and stat.S_ISLNK(node.attr.mode) and (ahead or follow):
            if (hops := hops + 1) > limits.SYMLINK_HOPS_MAX:
                raise refusal(errno.ELOOP)
            target, name = node.attr.target, b""
            if target.startswith(b"/"):
                del nodes[1:], names[:]
            slash |= not ahead and target.endswith(b"/")
            ahead += _reversed_names(target)
        elif node and (is_directory(node) or not (ahead or slash)):
            nodes.append(node)
            names.append(name)
        elif lenient or not (node or ahead):
            return Spot(nodes[-1], name, None, _literal([*names, name, *reversed(ahead)]), slash)
        else:
            raise refusal(errno.ENOTDIR if node else errno.ENOENT)
    return Spot(nodes[-2] if names else nodes[0], name, nodes[-1], b"/" + b"/".join(names), slash)


def _encode(path: AnyPath) -> bytes:
    text = os.fsencode(path)
    if b"\0" in text:
        raise ValueError("embedded null byte")
    if not text:
        raise refusal(errno.ENOENT)
    return text


def _literal(names: list[bytes]) -> bytes:
    return os.path.normpath(b"/" + b"/".join(names))


def _reversed_names(path: bytes) -> list[bytes]:
    return [name for name in reversed(path.split(b"/")) if name]


def current_umask() -> int:
    """`os.umask` can read it only by changing it, which other threads would see."""
    with open("/proc/self/status", "rb", buffering=0) as status:
        return int(status.read(256).partition(b"\nUmask:")[2].split()[0], 8)


class Naming:
    """Puts the file's name into any `OSError` that leaves the block."""

    __slots__ = ("_other", "_path")

    def __init__(self, path: AnyPath, other: AnyPath | None = None) -> None:
        self._path = path
        self._other = other

    def __enter__(self) -> None:
        pass

    def __exit__(self, kind: object, error: BaseException | None, trace: TracebackType | None) -> None:
        if isinstance(error, OSError) and error.errno and error.filename is None:
            other = None if self._other is None else os.fspath(self._other)
            # A new one, since one failed batch raises the same error in each of its callers.
            raise OSError(error.errno, error.strerror, os.fspath(self._path), None, other) from None
