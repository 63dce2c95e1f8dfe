"""`Disk` on RocksDB.

Recovery stops at the first bad record of the log, which is right for a tail torn by a power cut. To tell
that from damage, the number of the last synced write is noted in a file of its own after each sync. The note
is never ahead of the log, so a log that replays to less than the note has lost acknowledged writes.
"""

import contextlib
import logging
import os
import struct
import time
import zlib
from collections.abc import Mapping
from pathlib import Path
from typing import Any, cast

import rocksdict
import trio

from gfs_proto import limits
from gfs_proto.errors import SetupError
from gfs_server.storage import engine
from gfs_server.storage.disk import DamageError, DiskError, DiskFullError
from gfs_server.storage.engine import classify
from gfs_server.storage.folder import sync_path

log = logging.getLogger(__name__)

_NOTE = struct.Struct(">QI")  # a sequence number, and its CRC
_FILLER_KEY = b""  # no table uses it
_FILLERS = 16
_PRIMING_UNITS = 64  # of free space; a small disk has better uses for the room
_SPACE_SECONDS, _PLENTY_BYTES = 0.1, 8 * limits.GIB
_LEVEL_ZERO_FILES_MAX = 24


def _options(unit_bytes: int, cache: rocksdict.Cache, *, payload: bool) -> rocksdict.Options:
    table = rocksdict.BlockBasedOptions()
    table.set_block_cache(cache)
    table.set_bloom_filter(10, False)
    table.set_cache_index_and_filter_blocks(True)
    table.set_pin_l0_filter_and_index_blocks_in_cache(True)
    if payload:
        # Their owner checks these values. A check here would make one flipped bit fail a compaction, and
        # with it every later write.
        table.set_checksum_type(rocksdict.ChecksumType.no_checksum())
    options = engine.base_options(unit_bytes)
    options.set_block_based_table_factory(table)
    options.set_max_write_buffer_number(limits.MEMTABLES_MAX)
    # Less than a memtable, so that all families are flushed together and their log is free to be recycled.
    options.set_max_total_wal_size(unit_bytes - unit_bytes // _FILLERS)
    options.set_max_bytes_for_level_base(8 * unit_bytes)
    options.set_max_compaction_bytes(
        16 * unit_bytes if unit_bytes == limits.MEMTABLE_BYTES_MAX else 4 * unit_bytes
    )
    options.set_memtable_prefix_bloom_ratio(0.02)
    options.set_memtable_whole_key_filtering(True)
    options.set_wal_recovery_mode(rocksdict.DBRecoveryMode.point_in_time())
    options.set_recycle_log_file_num(2)  # overwriting a file syncs without a commit of the journal
    return options


class RocksDisk:
    def __init__(self, path: Path | str, payload_prefix: bytes | None = None, *, prime: bool = False) -> None:
        """Keys whose first byte is `payload_prefix` get a column family of their own, without checksums.
        A scan, a compaction or a `get_many` stays on one side of that divide. `prime` spends a moment
        now to make syncs cheaper, which is worth it for a server."""
        self.failed = ""
        self._path = Path(path)
        self._payload_prefix = payload_prefix
        self._sync_seconds = 0.0
        self._unchecked_bytes = 0
        self._note = -1
        self._space, self._space_until = (0, 0), 0.0
        try:
            self._path.mkdir(0o700, parents=True, exist_ok=True)
            sync_path(self._path.parent)
            self._unit_bytes = engine.memtable_bytes(self._path)
            cache = rocksdict.Cache(limits.DISK_CACHE_BYTES)
            names = ["default", "payload"] if payload_prefix else ["default"]
            self._engine = engine.Engine(
                self._path,
                {name: _options(self._unit_bytes, cache, payload=name == "payload") for name in names},
            )
            self._has_ballast = (self._path / "BALLAST").exists()
            self._start()
            if prime and self._engine.writable and self.space()[1] > _PRIMING_UNITS * self._unit_bytes:
                self._prime_logs()
        except (OSError, DiskError) as error:
            if hasattr(self, "_engine"):
                self.close()
            if isinstance(error, DamageError):
                raise SetupError(
                    f"{path} is damaged ({error}); restore a backup, or empty a chunkserver's folder"
                ) from None
            raise SetupError(f"cannot open {path} ({error}); fix that and start again") from None

    def _start(self) -> None:
        self._note = os.open(self._path / "SYNCED", os.O_RDWR | os.O_CREAT, 0o600)
        note = os.pread(self._note, _NOTE.size, 0).ljust(_NOTE.size, b"\0")
        synced, crc = _NOTE.unpack(note)
        if crc != zlib.crc32(note[:8]):
            self._write_note(0)
        elif synced:
            self._tend_ballast()
            self._engine.open(writable=False)  # opening for writing would discard the rest of the log
            if (found := self._engine.family().latest_sequence_number()) < synced:
                raise DamageError(f"its log ends at write {found}, but {synced} were synced")
            self._engine.close()
        try:
            self._engine.open(writable=True)
        except DiskFullError:
            with contextlib.suppress(DiskFullError):
                self._make_room()
        self._tend_ballast()

    def _prime_logs(self) -> None:
        """Fill two logs for RocksDB to recycle. Syncing a log that grows takes nearly three times as long."""
        database, filler = self._engine.family(), bytes(self._unit_bytes // _FILLERS)
        try:
            for _ in range(2):
                for _ in range(_FILLERS - 2):  # less than a memtable, so that no flush keeps a filler
                    self._write({_FILLER_KEY: filler})
                self._write({_FILLER_KEY: None})
                database.flush_wal(True)
                database.flush()
        except Exception as error:
            raise classify(error) from None

    def _write_note(self, sequence: int) -> None:
        os.pwrite(self._note, _NOTE.pack(sequence, zlib.crc32(sequence.to_bytes(8))), 0)

    def _family(self, key: bytes) -> Any:
        return self._engine.family(key[:1] == self._payload_prefix)

    def get(self, key: bytes) -> bytes | None:
        try:
            value: bytes | None = self._engine.families[key[:1] == self._payload_prefix].get(key)
        except Exception as error:
            raise classify(error) from None
        return value

    def get_many(self, keys: list[bytes]) -> list[bytes | None]:
        if len(keys) < 3:  # a batched read gives up the GIL, which costs more than it saves here
            return [self.get(key) for key in keys]
        try:
            return cast("list[bytes | None]", self._family(keys[0]).get(keys))
        except Exception as error:
            raise classify(error) from None

    def _cursor(self, start: bytes, end: bytes) -> Any:
        """The cursor points into `end`, which the caller keeps alive."""
        options = rocksdict.ReadOptions()
        options.set_iterate_upper_bound(end)
        cursor = self._family(start).iter(options)
        cursor.seek(start)
        return cursor

    def scan(self, start: bytes, end: bytes, limit: int) -> list[tuple[bytes, bytes]]:
        found: list[tuple[bytes, bytes]] = []
        if start >= end or limit <= 0:
            return found
        cursor = self._cursor(start, end)
        try:
            while cursor.valid():
                found.append((cursor.key(), cursor.value()))
                if len(found) == limit:
                    break
                cursor.next()
            cursor.status()
        except Exception as error:
            raise classify(error) from None
        finally:
            del cursor  # a traceback that kept it would keep the database open
        return found

    def last(self, start: bytes, end: bytes) -> tuple[bytes, bytes] | None:
        if start >= end:
            return None
        cursor = self._cursor(start, end)
        try:
            # rocksdict cannot set a lower bound, so go backwards only when a key in range will stop us.
            if cursor.valid():
                cursor.seek_to_last()
            cursor.status()
            return (cursor.key(), cursor.value()) if cursor.valid() else None
        except Exception as error:
            raise classify(error) from None
        finally:
            del cursor

    def write(self, batch: Mapping[bytes, bytes | None]) -> None:
        if self.failed:
            raise DiskError(self.failed)
        try:
            if self._engine.writable:
                try:
                    self._write(batch)
                    return
                except DiskFullError:
                    log.warning("%s is on a full disk", self._path)
            self._make_room()
            self._write(batch)
        except DiskFullError:
            raise
        except DiskError as error:
            raise self._fail(error) from None

    def _write(self, batch: Mapping[bytes, bytes | None]) -> None:
        database = self._engine.families[0]
        prefix = self._payload_prefix
        payload = database.get_column_family_handle("payload") if prefix else None
        rows = rocksdict.WriteBatch(True)
        for key, value in batch.items():
            if key[:1] == prefix:
                if value is None:
                    rows.delete(key, payload)
                else:
                    rows.put(key, value, payload)
            elif value is None:
                del rows[key]
            else:
                rows[key] = value
        del payload  # it holds the database open
        self._unchecked_bytes += rows.size_in_bytes()
        try:
            database.write(rows)
        except Exception as error:
            raise classify(error) from None

    def _make_room(self) -> None:
        """Spend the ballast and open again. Whatever comes of it, all earlier writes are durable."""
        try:
            self._drop_ballast()
            for path in sorted(self._path.glob("*.log")):
                with contextlib.suppress(FileNotFoundError):
                    sync_path(path)
        except OSError as error:
            raise DiskError(str(error)) from None
        self._engine.reopen()

    def _drop_ballast(self) -> None:
        (self._path / "BALLAST").unlink(missing_ok=True)
        self._has_ballast = False

    def _tend_ballast(self) -> None:
        """Hold some room while there is plenty, and give it up when the disk fills, so deleting works."""
        free_bytes = self.space()[1]
        if self._has_ballast and free_bytes < self._unit_bytes:
            self._drop_ballast()
        elif not self._has_ballast and free_bytes > 8 * self._unit_bytes:
            try:
                with open(self._path / "BALLAST", "wb") as ballast:
                    os.posix_fallocate(ballast.fileno(), 0, 4 * self._unit_bytes)
                self._has_ballast = True
            except OSError:
                self._drop_ballast()

    def _fail(self, error: Exception) -> DiskError:
        if not self.failed:
            self.failed = f"{self._path} takes no more writes: {error}"
            log.error("%s", self.failed)
        return DiskError(self.failed)

    async def sync(self) -> None:
        if self.failed:
            raise DiskError(self.failed)
        if self._unchecked_bytes > self._unit_bytes // 4:
            await self._let_background_work_catch_up()
        try:
            if self._sync_seconds < limits.INLINE_SYNC_SECONDS_MAX:
                sequence = self._sync()
            else:
                sequence = await trio.to_thread.run_sync(self._sync_in_thread)
            self._tend_ballast()
        except Exception as error:
            raise self._fail(error) from None
        if self.failed:  # a sync that ran beside this one may have taken the kernel's only report
            raise DiskError(self.failed)
        if sequence:
            with contextlib.suppress(OSError):  # an old note is still true
                self._write_note(sequence)

    def _sync_in_thread(self) -> int:
        with self._engine:
            return self._sync()

    def _sync(self) -> int:
        database = self._engine.family()
        if not self._engine.writable:
            return 0  # `_make_room` synced the log, and nothing was written since
        sequence, started = database.latest_sequence_number(), time.monotonic()
        database.flush_wal(True)
        self._sync_seconds += (time.monotonic() - started - self._sync_seconds) / 8
        return sequence

    async def _let_background_work_catch_up(self) -> None:
        """Writers wait for their syncs, so holding a sync back slows them without freezing the process."""
        self._unchecked_bytes = 0
        with trio.move_on_after(limits.DISK_BACKLOG_WAIT_SECONDS):
            while any(  # noqa: ASYNC110 - RocksDB sends no notice
                (family.property_int_value("rocksdb.num-immutable-mem-table") or 0)
                >= limits.MEMTABLES_MAX // 2
                or int(family.property_value("rocksdb.num-files-at-level0") or 0) > _LEVEL_ZERO_FILES_MAX
                for family in self._engine.families
            ):
                await trio.sleep(0.01)

    async def compact(self, start: bytes, end: bytes) -> None:
        def compact() -> None:
            with self._engine:
                if self._engine.writable:
                    for family in self._engine.families:  # a log goes only when every family is flushed
                        family.flush()
                    options = rocksdict.CompactOptions()
                    options.set_exclusive_manual_compaction(False)
                    self._family(start).compact_range(start, end, options)

        try:
            await trio.to_thread.run_sync(compact)
        except Exception as error:
            raise classify(error) from None

    def space(self) -> tuple[int, int]:
        """Every mutation asks, so while there is plenty, a recent answer will do."""
        now = time.monotonic()
        if now > self._space_until:
            self._space = engine.space(self._path)
            self._space_until = now + _SPACE_SECONDS if self._space[1] > _PLENTY_BYTES else 0
        return self._space

    def checkpoint(self, path: Path | str) -> None:
        try:
            with self._engine:
                for family in self._engine.families:  # so that the copy needs no log
                    family.flush()
                rocksdict.Checkpoint(self._engine.family()).create_checkpoint(str(path))
        except Exception as error:
            raise classify(error) from None

    def close(self) -> None:
        self.failed = self.failed or f"{self._path} is closed"
        self._engine.close()
        if self._note >= 0:
            os.close(self._note)
            self._note = -1
