"""A master's status page and metrics. Both show only what `Status` holds, which has no file names."""

import json
import time
from collections import deque
from collections.abc import Callable, Iterator
from functools import partial
from importlib.resources import files
from typing import Any

import trio
from prometheus_client.core import Metric

from gfs_proto import limits
from gfs_proto.admin_pb2 import Status
from gfs_proto.health import VERDICTS, rates, summarize
from gfs_proto.http import Page, serve_http
from gfs_proto.metrics import counter, gauge, gauges, metrics_page

_FILES = {"/": ("page.html", "html"), "/page.css": ("page.css", "css"), "/page.js": ("page.js", "javascript")}
_GAUGES = {
    "files": ("files", "Files and directories."),
    "bytes": ("file_bytes", "Bytes in files, before replication."),
    "chunks": ("chunks", "Chunks in the master's table."),
    "under_replicated": ("chunks_under_replicated", "Chunks with some good replicas, but too few."),
    "lost": ("chunks_lost", "Chunks with no good replica in reach."),
    "repairing": ("repairs_running", "Chunks being repaired or moved."),
    "sessions": ("sessions", "Mounts and other clients."),
    "used_bytes": ("used_bytes", "Bytes stored on the chunkservers that work."),
    "available_bytes": ("available_bytes", "Free bytes on the chunkservers that work."),
}


class Monitor:
    def __init__(self, status: Callable[[], Status], leads: Callable[[], bool]) -> None:
        self._status = status
        self._leads = leads
        self._history: deque[dict[str, float]] = deque(maxlen=limits.SAMPLES_MAX)

    async def serve(self, address: str, task_status: trio.TaskStatus[None]) -> None:
        pages: dict[str, Callable[[], Page]] = {
            path: partial(Page, f"text/{kind}; charset=utf-8", files(__package__).joinpath(name).read_bytes())
            for path, (name, kind) in _FILES.items()
        }
        pages |= {"/status.json": self._json, "/metrics": metrics_page(self._metrics)}
        async with serve_http(address, pages):
            task_status.started()
            await self._sample()

    async def _sample(self) -> None:
        before, then = self._status(), trio.current_time()
        while True:
            await trio.sleep(limits.SAMPLE_SECONDS)
            after, now = self._status(), trio.current_time()
            recent = rates(before, after, now - then)
            del recent["chunkservers"]
            self._history.append(
                recent | {"time": time.time(), "in_need": after.under_replicated + after.lost}
            )
            before, then = after, now

    def _summary(self) -> dict[str, Any]:
        """A standby cannot judge the cluster's health."""
        return summarize(self._status()) | ({} if self._leads() else {"health": "standby"})

    def _json(self) -> Page:
        document = self._summary() | {"time": time.time(), "history": list(self._history)}
        return Page("application/json", json.dumps(document).encode())

    def _metrics(self) -> Iterator[Metric]:
        summary = self._summary()
        yield gauge("master_leader", "1 on the master that leads.", self._leads())
        lags = [([one["address"], one["role"]], one["lag"]) for one in summary["masters"]]
        yield gauges(
            "master_lag_entries", "Log entries that a master has yet to apply.", ["address", "role"], lags
        )
        if not self._leads():
            return
        yield gauge(
            "health", "0 healthy, 1 degraded, 2 some data unreachable.", VERDICTS.index(summary["health"])
        )
        yield gauge("warnings", "Warnings in `gfs status`.", len(summary["warnings"]))
        for key, (name, meaning) in _GAUGES.items():
            yield gauge(name, meaning, summary[key])
        yield counter("repairs", "Chunks repaired or moved.", summary["repaired"])
        yield counter("operations", "Clients' requests carried out.", summary["operations"])
        rows = [
            ([s["id"], s["address"], s["rack"]], s["up"] and not s["failure"])
            for s in summary["chunkservers"]
        ]
        yield gauges(
            "chunkserver_up", "1 if it is connected and its store works.", ["id", "address", "rack"], rows
        )
