"""What every RocksDB database here shares: options, errors, and getting over a full disk."""

import contextlib
import ctypes
import os
import resource
import threading
import time
from pathlib import Path

from rocksdict import AccessType, DBCompressionType, Options, Rdict

from gfs_proto import limits
from gfs_server.storage.disk import DamageError, DiskError, DiskFullError

_M_TRIM_THRESHOLD, _M_MMAP_THRESHOLD = -1, -3  # from malloc.h


def classify(error: Exception) -> DiskError:
    """rocksdict raises bare exceptions, so only the text tells them apart."""
    text = " ".join(str(error).split())
    if "No space left" in text or "quota exceeded" in text:
        return DiskFullError(text)
    if text.startswith("Corruption") or "Input/output error" in text or "No such file" in text:
        return DamageError(text)
    return DiskError(text)


def space(path: Path) -> tuple[int, int]:
    try:
        found = os.statvfs(path)
    except OSError as error:
        raise DiskError(str(error)) from None
    return found.f_blocks * found.f_frsize, found.f_bavail * found.f_frsize


def memtable_bytes(path: Path) -> int:
    """The unit that sizes logs, files and compactions, so that they suit a small disk too."""
    return max(limits.MEMTABLE_BYTES_MIN, min(limits.MEMTABLE_BYTES_MAX, space(path)[0] // 64))


def prepare_process() -> None:
    """Suit the process to a store of many files and large values."""
    hard_limit = resource.getrlimit(resource.RLIMIT_NOFILE)[1]
    resource.setrlimit(resource.RLIMIT_NOFILE, (hard_limit, hard_limit))
    # Left alone, glibc returns each large read's buffers to the kernel, and faulting them in again costs
    # several times what the read does.
    libc = ctypes.CDLL(None)
    libc.mallopt(_M_TRIM_THRESHOLD, limits.HEAP_SLACK_BYTES)
    libc.mallopt(_M_MMAP_THRESHOLD, limits.HEAP_SLACK_BYTES // 2)


def base_options(unit_bytes: int) -> Options:
    options = Options(raw_mode=True)
    options.create_if_missing(True)
    options.create_missing_column_families(True)
    options.set_compression_type(DBCompressionType.none())
    options.set_write_buffer_size(unit_bytes)
    options.set_target_file_size_base(unit_bytes)
    options.set_max_open_files(
        min(limits.DISK_OPEN_FILES_MAX, resource.getrlimit(resource.RLIMIT_NOFILE)[0] // 3)
    )
    options.set_max_file_opening_threads(2)
    options.set_skip_stats_update_on_db_open(True)
    options.set_manifest_preallocation_size(64 * limits.KIB)
    options.set_max_manifest_file_size(4 * unit_bytes)
    options.set_max_log_file_size(limits.MIB)
    options.set_keep_log_file_num(2)
    options.set_stats_dump_period_sec(0)
    options.set_stats_persist_period_sec(0)
    # A stalled write holds the GIL, so RocksDB's own brakes are off.
    options.set_level_zero_slowdown_writes_trigger(1 << 20)
    options.set_level_zero_stop_writes_trigger(1 << 20)
    options.set_soft_pending_compaction_bytes_limit(0)
    options.set_hard_pending_compaction_bytes_limit(0)
    return options


class Engine:
    """An open database. After running out of room RocksDB refuses writes until it is opened again, and
    opening for writing takes room; until there is some, the database is open for reading only."""

    def __init__(self, path: Path, families: dict[str, Options]) -> None:
        self.path = path
        self.writable = False
        self.families: list[Rdict] = []
        """In the order given, which starts with "default". Empty when closed."""
        self._options = families
        self._root: Rdict | None = None
        self._retry_at = 0.0
        self._users = 0
        self._unused = threading.Condition()

    def open(self, *, writable: bool) -> None:
        self.close()
        access = AccessType.read_write() if writable else AccessType.read_only(False)
        try:
            self._root = Rdict(str(self.path), self._options["default"], self._options, access)
        except Exception as error:
            raise classify(error) from None
        self.families = [self._root.get_column_family(name) for name in self._options]
        self.writable = writable

    def reopen(self) -> None:
        """Become writable, or stay readable and raise."""
        if self.families and not self.writable and time.monotonic() < self._retry_at:
            raise DiskFullError(f"no space left for {self.path}")
        with self._unused:  # no thread may find it closed in between
            try:
                self.open(writable=True)
            except DiskError:
                self.open(writable=False)
                self._retry_at = time.monotonic() + limits.DISK_RETRY_SECONDS
                raise

    def family(self, index: int = 0) -> Rdict:
        if not self.families:
            raise DiskError(f"{self.path} is closed")
        return self.families[index]

    def __enter__(self) -> None:
        """Keep the database open while a thread uses it."""
        with self._unused:
            self._users += 1

    def __exit__(self, *_: object) -> None:
        with self._unused:
            self._users -= 1
            self._unused.notify_all()

    def close(self) -> None:
        with self._unused:
            self._unused.wait_for(lambda: not self._users)
            handles = [*self.families, self._root] if self._root is not None else []
            self.families, self._root, self.writable = [], None, False
            for handle in handles:
                # Closing flushes, which fails on a full or failed disk. The log still has it all.
                with contextlib.suppress(Exception):
                    handle.close()
