"""All that the logic takes from outside, beside trio's clock, so that a simulation can stand in for it."""

import time
from collections.abc import Callable
from dataclasses import dataclass, field
from random import Random, SystemRandom

from gfs_proto.rpc import Network


@dataclass(frozen=True)
class World:
    network: Network
    now_ns: Callable[[], int] = time.time_ns
    random: Random = field(default_factory=SystemRandom)

    def new_id(self) -> int:
        return self.random.getrandbits(63) | 1
