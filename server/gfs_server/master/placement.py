"""Where replicas belong (§4.2, §4.3): on different racks, then different machines, by free space and load."""

import random
from collections.abc import Sequence

from gfs_server.master.servers import Server

_CANDIDATES = 12  # compared for one chunk, so that the cost does not grow with the cluster


def copies_needed(goal: int) -> int:
    """The fewest live replicas on which a write may be acknowledged."""
    return min(goal, 2)


def accepts(server: Server) -> bool:
    return server.writable and not server.record.draining


def _crowding(server: Server, chosen: Sequence[Server]) -> tuple[int, int]:
    racks = machines = 0
    for other in chosen:
        racks += other.record.rack == server.record.rack
        machines += other.record.machine == server.record.machine
    return racks, machines


def _burden(server: Server) -> float:
    return (server.recent_chunks + server.clones + 4) / server.beat.available_bytes


def choose(
    servers: Sequence[Server], chosen: Sequence[Server], count: int, rng: random.Random
) -> list[Server]:
    """Up to `count` more servers to join `chosen`."""
    group, some = list(chosen), rng.sample(servers, min(len(servers), _CANDIDATES))
    for _ in range(count):
        candidates = [server for server in some if server not in group and accepts(server)]
        if len(servers) > _CANDIDATES and all(_crowding(server, group)[0] for server in candidates):
            candidates = [server for server in servers if server not in group and accepts(server)]
        if not candidates:
            break
        group.append(min(candidates, key=lambda server: (_crowding(server, group), _burden(server))))
    return group[len(chosen) :]


def keep_best(holders: Sequence[Server], count: int) -> list[Server]:
    """The best `count` of those that hold a chunk, in their order."""
    kept = list(holders)
    while len(kept) > count:
        kept.remove(max(reversed(kept), key=lambda server: (_crowding(server, kept), server.fill)))
    return kept


def spread(group: Sequence[Server]) -> int:
    return len({server.record.rack for server in group})


def plan(
    servers: Sequence[Server],
    holders: Sequence[Server],
    former: Sequence[Server],
    goal: int,
    rng: random.Random,
) -> list[Server]:
    """The members that a chunk should have. `former` ones hold most of it already, so are cheap."""
    group = keep_best([server for server in holders if not server.record.draining], goal)
    group += [server for server in former if server not in group and accepts(server)][: goal - len(group)]
    group += choose(servers, group, goal - len(group), rng)
    if len(group) == goal > 1 == spread(group):
        other = choose(servers, group, 1, rng)
        if spread(group + other) > 1:
            group = keep_best(group + other, goal)
    return group + [server for server in holders if server not in group][: goal - len(group)]
