"""The kernel's table of mounts. Reading it never touches a mount, so it cannot hang."""

import os
import re
from dataclasses import dataclass
from pathlib import Path


@dataclass(frozen=True)
class Mount:
    device: str  # MAJOR:MINOR
    mountpoint: str
    kind: str
    source: str
    root: str  # the directory of its file system that it shows; not `/` for a bind mount
    read_only: bool


def _unescape(field: bytes) -> str:
    return os.fsdecode(re.sub(rb"\\([0-3][0-7]{2})", lambda match: bytes([int(match[1], 8)]), field))


def mounted_at(path: str) -> Mount | None:
    """The topmost mount whose mountpoint is exactly this resolved path."""
    for line in reversed(Path("/proc/self/mountinfo").read_bytes().split(b"\n")[:-1]):
        fields = line.split(b" ")
        if _unescape(fields[4]) == path:
            kind, source = fields[fields.index(b"-", 6) + 1 :][:2]
            names = _unescape(kind), _unescape(source), _unescape(fields[3])
            return Mount(fields[2].decode(), path, *names, b"ro" in fields[5].split(b","))
    return None


def mount_of(path: str) -> Mount | None:
    """The mount that holds this resolved path."""
    while not (mount := mounted_at(path)) and path != "/":
        path = os.path.dirname(path)
    return mount
