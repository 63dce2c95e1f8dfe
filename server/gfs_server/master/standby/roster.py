"""Which masters there are, and how far each has come. Only trimming, copying and the status rely on it."""

import math
from dataclasses import dataclass

import trio

from gfs_proto import limits
from gfs_proto.admin_pb2 import Status
from gfs_proto.standby_pb2 import Head, Presence
from gfs_server.master.standby.log import MASTERS, SharedLog, parse


@dataclass
class _Known:
    presence: Presence
    since: float  # when this report was first seen
    fresh: bool  # it was made while we were watching


class Roster:
    def __init__(self, shared: SharedLog, address: str) -> None:
        self._shared = shared
        self._address = address
        self._others: dict[str, _Known] = {}
        self._read_at = -math.inf

    async def exchange(self, own: Presence) -> None:
        store, prefix = self._shared.store, MASTERS[0]
        await store.put(prefix + self._address.encode(), own.SerializeToString())
        rows = await store.read(MASTERS, limits.MASTERS_MAX)
        now, before, self._others = trio.current_time(), self._others, {}
        for key, value in rows:
            address, presence = key[len(prefix) :].decode(errors="replace"), parse(Presence, value)
            known = before.get(address)
            if known is None or known.presence != presence:
                known = _Known(presence, now, fresh=self._read_at > -math.inf)
            if address != self._address:
                self._others[address] = known
        self._read_at = now
        for address in self._others.keys() - self._heard(limits.FORGET_MASTER_SECONDS):
            await store.put(prefix + address.encode(), None)

    def _heard(self, seconds: float) -> dict[str, _Known]:
        since = trio.current_time() - seconds
        return {address: known for address, known in self._others.items() if known.since > since}

    def _index(self, known: _Known) -> int:
        return known.presence.index if known.presence.group == self._shared.seen.head.group else 0

    def held_by_all(self) -> int:
        """How far every other running master holds the log; 0 if there is none."""
        return min(map(self._index, self._heard(limits.LOG_HOLD_SECONDS).values()), default=0)

    def sources(self, head: Head) -> list[str]:
        """Masters to copy from: the leader last, since a copy takes time from its clients."""
        heard = self._heard(limits.ABSENT_SECONDS)
        standbys = [address for address, known in heard.items() if self._index(known) >= head.floor]
        return [address for address in standbys if address != head.address] + [head.address]

    def describe(self, status: Status, own: Presence, leading: bool) -> None:
        shared, head = self._shared, self._shared.seen.head
        heard = self._heard(limits.ABSENT_SECONDS)
        masters = [Status.Master(address=self._address, role="leader" if leading else "standby", lag=own.lag)]
        ready = 0
        for address, known in self._others.items():
            if address == head.address and not shared.is_vacant():
                masters.append(Status.Master(address=address, role="leader"))
            elif known.fresh and address in heard:
                masters.append(Status.Master(address=address, role="standby", lag=known.presence.lag))
                ready += self._index(known) >= head.floor
            else:
                lag = max(0, head.end.index - self._index(known))
                masters.append(Status.Master(address=address, role="unreachable", lag=lag))
        status.masters.extend(sorted(masters, key=lambda master: master.address))
        if leading and not ready:
            status.warnings.append("no standby master is ready to take over")
        if trio.current_time() > self._read_at + limits.ABSENT_SECONDS:
            status.warnings.append("etcd cannot be reached, or has no quorum; changes wait until it is back")
