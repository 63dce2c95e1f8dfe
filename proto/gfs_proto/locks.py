"""The rules of `flock` and `fcntl` locks, for the master and for a client that has custody of a file's."""

import errno
from collections.abc import Sequence

from gfs_proto import limits
from gfs_proto.errors import refusal
from gfs_proto.metadata_pb2 import Lock

WHOLE_FILE = 1 << 63


def _same_owner(one: Lock, other: Lock) -> bool:
    return (one.session, one.owner, one.flock) == (other.session, other.owner, other.flock)


def conflict(held: Sequence[Lock], lock: Lock) -> Lock | None:
    for other in held:
        overlap = other.flock == lock.flock and other.start < lock.end and lock.start < other.end
        if (
            overlap
            and lock.kind
            and Lock.EXCLUSIVE in (lock.kind, other.kind)
            and not _same_owner(lock, other)
        ):
            return other
    return None


def _over(lock: Lock, start: int, end: int) -> Lock:
    part = Lock()
    part.CopyFrom(lock)
    part.start, part.end = start, end
    return part


def _applied(held: Sequence[Lock], lock: Lock) -> list[Lock]:
    """The owner's range takes the new kind: its other locks are split around it, or merge with it."""
    result, start, end = [], lock.start, lock.end
    for other in held:
        if not _same_owner(lock, other) or other.end < lock.start or lock.end < other.start:
            result.append(other)
        elif other.kind == lock.kind:
            start, end = min(start, other.start), max(end, other.end)
        else:
            parts = (other.start, min(other.end, lock.start)), (max(other.start, lock.end), other.end)
            result += [_over(other, *part) for part in parts if part[0] < part[1]]
    return [*result, _over(lock, start, end)] if lock.kind else result


def attempt(held: Sequence[Lock], lock: Lock) -> tuple[Lock | None, list[Lock]]:
    """The lock that is in the way, if any, and the file's locks afterwards."""
    if other := conflict(held, lock):
        # As on Linux, converting a flock lets go of it first, or two that upgrade would wait for ever.
        return other, [each for each in held if not (lock.flock and _same_owner(each, lock))]
    after = _applied(held, lock)
    if len(after) > limits.LOCKS_PER_FILE_MAX:
        raise refusal(errno.ENOLCK)
    return None, after
