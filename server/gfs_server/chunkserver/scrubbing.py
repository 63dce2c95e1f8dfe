"""Reading replicas against their checksums: on request, and all of them, slowly, while idle (§5.2)."""

import contextlib
from collections.abc import Callable

import trio
from crc32c import crc32c

from gfs_proto import limits
from gfs_proto.chunkserver_pb2 import Replica, Verified
from gfs_server.chunkserver.cloning import replica_of
from gfs_server.chunkserver.replicas import Replicas, State
from gfs_server.storage.disk import DamageError, DiskError

_CURSOR = b"!scrubbed"  # so that a server that restarts often still reaches every replica
_QUIET_SECONDS = 2.0
_PATIENCE_SECONDS = 60.0  # a server that is never idle still checks a replica this often
_REPLICA_BYTES_MIN = 64 * limits.KIB  # what a small one counts for


async def verify(replicas: Replicas, handle: int) -> Verified:
    """The checksum is of the whole content, and is left out if that changed meanwhile."""
    crc = 0
    try:
        before = replicas.state(handle) or State()
        replicas.receipts(handle)
        for offset in range(0, before.length, limits.MESSAGE_BYTES):
            for buffer in replicas.read(handle, offset, min(limits.MESSAGE_BYTES, before.length - offset)):
                crc = crc32c(buffer, crc)
            await trio.lowlevel.checkpoint()
        after = replicas.state(handle) or State()
    except DamageError:
        return Verified(replica=Replica(handle=handle, damaged=True))
    return Verified(replica=replica_of(handle, after), crc=crc if after[1:] == before[1:] else None)


async def scrub(replicas: Replicas, traffic: Callable[[], int]) -> None:
    while True:
        with contextlib.suppress(DiskError):
            await _scrub_rest(replicas, traffic)
        await trio.sleep(limits.SCRUB_PAUSE_SECONDS)


async def _scrub_rest(replicas: Replicas, traffic: Callable[[], int]) -> None:
    after, seen = int.from_bytes(replicas.disk.get(_CURSOR) or b""), -1
    while True:
        with trio.move_on_after(_PATIENCE_SECONDS):
            while seen != (seen := traffic()):  # noqa: ASYNC110 - it waits for nothing to happen
                await trio.sleep(_QUIET_SECONDS)
        size = 0
        while size < limits.SCRUB_BYTES_PER_SECOND:
            if not (found := replicas.listing(after, 1)):
                replicas.disk.write({_CURSOR: None})
                return
            after, state = found[0]
            await verify(replicas, after)
            size += max(state.stored, _REPLICA_BYTES_MIN)
        replicas.disk.write({_CURSOR: after.to_bytes(8)})
        await trio.sleep(size / limits.SCRUB_BYTES_PER_SECOND)
