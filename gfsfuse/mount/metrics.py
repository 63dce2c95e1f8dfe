"""A mount's metrics, for `-o metrics=`."""

from collections.abc import Iterator
from contextlib import AbstractAsyncContextManager

from prometheus_client.core import Metric

from gfs_proto.http import serve_http
from gfs_proto.metrics import gauge, metrics_page
from gfsfuse.vfs.vfs import Vfs


def serve_metrics(address: str, vfs: Vfs) -> AbstractAsyncContextManager[None]:
    def metrics() -> Iterator[Metric]:
        session = vfs.session
        yield gauge("mount_connected", "1 while it has a master.", session.peer is not None)
        yield gauge("mount_stalled", "1 while calls wait for servers that are away.", session.stalled())
        yield gauge("mount_requests", "Requests that the master has yet to answer.", len(session.outstanding))
        yield gauge("mount_unsent_bytes", "Written, and not yet stored.", vfs.files.backlog.bytes)
        yield gauge("mount_cached_inodes", "Inodes in its cache.", len(vfs.cache.nodes))

    return serve_http(address, {"/metrics": metrics_page(metrics)})
