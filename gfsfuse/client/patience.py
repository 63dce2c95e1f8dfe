"""How long a call keeps trying while too few chunkservers can serve it."""

import errno
import logging

import trio

from gfs_proto.errors import PeerError, refusal

log = logging.getLogger(__name__)

_FIRST_PAUSE_SECONDS = 0.01
_PAUSE_SECONDS_MAX = 0.4
_STALL_SECONDS = 1.0


class Trouble:
    """What one client's calls share: the limit, and whether any of them is stuck now."""

    def __init__(self, seconds: float) -> None:
        self.seconds = seconds
        self.stuck_at = -float("inf")

    def stalled(self) -> bool:
        return trio.current_time() - self.stuck_at < 3 * _STALL_SECONDS


class Patience:
    """Counts from the first failure. The first retry is immediate."""

    def __init__(self, trouble: Trouble) -> None:
        self._trouble = trouble
        self._since: float | None = None
        self._pause_seconds = 0.0
        self.failures = 0
        self.settlements = 0  # times that the master has done what it can for the chunk

    async def pause(self, cause: PeerError) -> None:
        now = trio.current_time()
        self._since = now if self._since is None else self._since
        self.failures += 1
        if now - self._since > _STALL_SECONDS:
            self._trouble.stuck_at = now
        if now - self._since >= self._trouble.seconds:
            log.warning("giving up after %.0f s: %s", now - self._since, cause)
            raise refusal(errno.EIO, f"gave up after {now - self._since:.0f} s: {cause}")
        await trio.sleep(self._pause_seconds)
        self._pause_seconds = min(2 * self._pause_seconds or _FIRST_PAUSE_SECONDS, _PAUSE_SECONDS_MAX)
