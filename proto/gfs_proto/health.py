"""What a `Status` means, said once for the commands, the status page and the metrics."""

from typing import Any, Final

from gfs_proto import limits
from gfs_proto.admin_pb2 import Status

VERDICTS: Final = "healthy", "degraded", "unavailable"  # in the order of `gfs status`'s exit codes


def verdict(status: Status) -> str:
    return VERDICTS[2 if status.lost else 1 if status.problems else 0]


def state_of(server: Status.Chunkserver) -> str:
    if server.drained:
        return "drained"
    if not server.up:
        return "down"
    if server.failure:
        return "failed"
    if server.record.draining:
        return "draining"
    return "full" if server.available_bytes < limits.ROOM_BYTES_MIN else "up"


def summarize(status: Status) -> dict[str, Any]:
    """For JSON. Ids are hex strings, since many readers of JSON round 64-bit numbers."""
    servers = sorted(status.chunkservers, key=lambda server: (server.record.rack, server.record.address))
    serving = [server for server in servers if server.up and not server.failure]
    counts = (
        "replicas files bytes chunks under_replicated lost repairing repaired unclaimed sessions operations"
    )
    return {
        "health": verdict(status),
        "problems": list(status.problems),
        "warnings": list(status.warnings),
        "cluster": status.cluster,
        **{name: getattr(status, name) for name in counts.split()},
        "counting": status.counting,
        "used_bytes": sum(server.used_bytes for server in serving),
        "available_bytes": sum(server.available_bytes for server in serving),
        "masters": [{"address": one.address, "role": one.role, "lag": one.lag} for one in status.masters],
        "chunkservers": [summarize_server(server) for server in servers],
    }


def summarize_server(server: Status.Chunkserver) -> dict[str, Any]:
    fields = "up drained failure replicas total_bytes used_bytes available_bytes read_bytes written_bytes"
    return {
        "id": f"{server.record.id:x}",
        "address": server.record.address,
        "rack": server.record.rack,
        "state": state_of(server),
        "draining": server.record.draining,
        **{name: getattr(server, name) for name in fields.split()},
    }


def rates(before: Status, after: Status, seconds: float) -> dict[str, Any]:
    """Per second, in all and for each chunkserver. A counter that has started afresh counts as idle."""

    def rate(old: int, new: int) -> float:
        return max(0, new - old) / seconds

    earlier = {server.record.id: server for server in before.chunkservers if server.up}
    servers = {
        f"{new.record.id:x}": {
            "read_bytes": rate(earlier.get(new.record.id, new).read_bytes, new.read_bytes),
            "written_bytes": rate(earlier.get(new.record.id, new).written_bytes, new.written_bytes),
        }
        for new in after.chunkservers
    }
    return {
        "operations": rate(before.operations, after.operations),
        "repaired": rate(before.repaired, after.repaired),
        "read_bytes": sum(server["read_bytes"] for server in servers.values()),
        "written_bytes": sum(server["written_bytes"] for server in servers.values()),
        "chunkservers": servers,
    }
