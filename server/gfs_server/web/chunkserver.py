"""A chunkserver's metrics."""

from collections.abc import Iterator
from contextlib import AbstractAsyncContextManager

from prometheus_client.core import Metric

from gfs_proto.http import serve_http
from gfs_proto.metrics import counter, gauge, metrics_page
from gfs_server.chunkserver.chunkserver import Chunkserver
from gfs_server.chunkserver.replicas import Replicas


def serve_metrics(
    address: str, replicas: Replicas, joined: set[Chunkserver]
) -> AbstractAsyncContextManager[None]:
    """`joined` is empty until a master has accepted the server."""

    def metrics() -> Iterator[Metric]:
        total, available = replicas.space()
        failed = bool(replicas.disk.failed) or any(server.failure for server in joined)
        yield gauge("chunkserver_failed", "1 once its store has failed.", failed)
        yield gauge("chunkserver_replicas", "Replicas held.", replicas.count)
        yield gauge("chunkserver_used_bytes", "Bytes in its replicas.", replicas.used_bytes)
        yield gauge("chunkserver_available_bytes", "Bytes that it can still take.", available)
        yield gauge("chunkserver_total_bytes", "The size of its disk.", total)
        for server in joined:
            yield counter("chunkserver_read_bytes", "Bytes served to readers.", server.read_bytes)
            yield counter(
                "chunkserver_written_bytes", "Bytes that clients wrote.", server.mutations.written_bytes
            )

    return serve_http(address, {"/metrics": metrics_page(metrics)})
