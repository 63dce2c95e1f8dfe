"""Handles, versions and stamps: numbers never given out twice, even by a master restored from backup.

Each start opens an era at the clock's nanosecond, or above all that is known to have been used. A number
outside every era was given out by a future that this master's folder never saw, and is not its to collect.
"""

import bisect

from gfs_server.master import keys
from gfs_server.master.journal import Journal


class Ids:
    def __init__(self, journal: Journal) -> None:
        self._journal = journal
        self.last = int.from_bytes(journal.get(keys.LAST_ID) or b"")
        eras = [(keys.first(key), int.from_bytes(value)) for key, value in journal.rows(keys.ERA)]
        self._starts = [start for start, _ in eras]
        self._ends = [end for _, end in eras[:-1]]  # the last era ends at `last`

    def next(self) -> int:
        self.last += 1
        self._journal.open[keys.LAST_ID] = self.last.to_bytes(8)
        self._journal.commit()
        return self.last

    def begin_era(self, above: int) -> None:
        if self._starts:
            self._ends.append(self.last)
            self._journal.open[keys.one(keys.ERA, self._starts[-1])] = self.last.to_bytes(8)
        self.last = max(self.last, above)
        self._starts.append(self.next())
        self._journal.open[keys.one(keys.ERA, self.last)] = b""

    def is_ours(self, number: int) -> bool:
        era = bisect.bisect_right(self._starts, number) - 1
        return number == 0 or (
            era >= 0 and number <= (self._ends[era] if era < len(self._ends) else self.last)
        )

    def adopt_all(self) -> None:
        """Take every number so far for our own."""
        for start in self._starts:
            self._journal.open[keys.one(keys.ERA, start)] = None
        self._starts, self._ends = [1], []
        self._journal.open[keys.one(keys.ERA, 1)] = b""
        self._journal.commit()
