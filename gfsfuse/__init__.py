"""The Google File System, as a library and a mount.

with gfsfuse.connect("master:7100") as fs:
    offset = fs.append("/logs/events", b"...")
"""

import importlib
from typing import TYPE_CHECKING

if TYPE_CHECKING:
    from gfsfuse.library.blocking import Client, connect
    from gfsfuse.library.client import AsyncClient, ConnectError, ForkError, connect_async
    from gfsfuse.library.file import AsyncFile
    from gfsfuse.library.framing import Gap, Record
    from gfsfuse.library.records import AsyncRecordReader, AsyncRecordWriter, RecordReader, RecordWriter
    from gfsfuse.library.results import Chunk, Entry, Restored, Snapshot, Trashed, Usage

__all__ = [
    "AsyncClient", "AsyncFile", "AsyncRecordReader", "AsyncRecordWriter", "Chunk", "Client", "ConnectError",
    "Entry", "ForkError", "Gap", "Record", "RecordReader", "RecordWriter", "Restored", "Snapshot", "Trashed",
    "Usage", "connect", "connect_async",
]  # fmt: skip

_MODULES = "results", "framing", "file", "client", "blocking", "records"

if not TYPE_CHECKING:  # so that a type checker still reports a misspelt name

    def __getattr__(name):
        """Loaded at first use: gRPC and trio are slow to import, and mount.gfs must fork before they are."""
        if name in __all__:
            for module in _MODULES:
                if value := getattr(importlib.import_module(f"gfsfuse.library.{module}"), name, None):
                    globals()[name] = value
                    return value
        raise AttributeError(f"module 'gfsfuse' has no attribute {name!r}")


def __dir__() -> list[str]:
    return sorted({*globals(), *__all__})
