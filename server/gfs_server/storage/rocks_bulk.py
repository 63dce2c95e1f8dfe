"""`Bulk` on a RocksDB of its own, with no log and no compaction but what `drop` asks for.

Each run is written as one table file and ingested into the lower of two levels. Runs never overlap, so a byte
is written once. Deletions are flushed to the upper level, and compacted into just the files that they touch.
An ingestion takes time in proportion to the files of its column family, so runs are spread over several.
"""

import contextlib
import itertools
import logging
import operator
import os
import shutil
from collections.abc import AsyncIterator, Sequence
from pathlib import Path
from typing import Any, cast

import rocksdict
import trio

from gfs_proto import limits
from gfs_proto.errors import SetupError
from gfs_server.storage import engine
from gfs_server.storage.bulk import INDEX_BITS, Buffer
from gfs_server.storage.disk import DamageError, DiskError, DiskFullError
from gfs_server.storage.engine import classify
from gfs_server.storage.folder import sync_path

log = logging.getLogger(__name__)

_SHELVES = 32  # column families; with the next, part of the stored format
_RUNS_SIDE_BY_SIDE = 64


def _shelf(run: int) -> int:
    return run // _RUNS_SIDE_BY_SIDE % _SHELVES


def _key(run: int, index: int) -> bytes:
    return (run << INDEX_BITS | index).to_bytes(8)


def _end(run: int) -> bytes:
    """Past the run's pieces, yet short of the next run, whose file a compaction would otherwise rewrite."""
    return _key(run, (1 << INDEX_BITS) - 1)


def _reads_directly(path: Path) -> bool:
    """Bulk data is cached by the clients that read it; a second copy here costs more than it saves."""
    try:
        os.close(os.open(path / "LOCK", os.O_RDONLY | os.O_CREAT | os.O_DIRECT, 0o600))
    except OSError:  # not every file system can
        return False
    return True


def _options(unit_bytes: int, direct: bool) -> rocksdict.Options:
    table = rocksdict.BlockBasedOptions()
    table.disable_cache()
    table.set_checksum_type(rocksdict.ChecksumType.xxh3())  # RocksDB may crash on a block left unchecked
    options = engine.base_options(unit_bytes)
    options.set_block_based_table_factory(table)
    options.set_num_levels(2)
    options.set_level_compaction_dynamic_level_bytes(False)
    options.set_disable_auto_compactions(True)
    options.set_paranoid_checks(False)  # one bad file must not stop the rest
    options.set_use_direct_reads(direct)
    options.set_advise_random_on_open(False)  # otherwise, keeps the kernel's read-ahead
    options.set_compaction_readahead_size(2 * limits.MIB)
    return options


class _Table:
    """A run's file in the making."""

    def __init__(self, path: Path, options: rocksdict.Options, run: int) -> None:
        self._run = run
        self._pieces: list[Buffer] = []
        self.writer = rocksdict.SstFileWriter(options)
        self.writer.open(str(path))

    def begins(self, run: int, pieces: Sequence[Buffer]) -> bool:
        same = all(map(operator.is_, self._pieces, pieces, strict=False))
        return same and run == self._run and len(self._pieces) <= len(pieces)

    def extend_to(self, pieces: Sequence[Buffer]) -> None:
        for index in range(len(self._pieces), len(pieces)):
            self.writer[_key(self._run, index)] = bytes(pieces[index])
        self._pieces = list(pieces)


class RocksBulk:
    def __init__(self, path: Path) -> None:
        self._incoming = path / "incoming.run"
        self._table: _Table | None = None  # being written there
        self._broken = False
        self._ingestion = rocksdict.IngestExternalFileOptions()
        self._ingestion.set_move_files(True)
        self._ingestion.set_allow_blocking_flush(False)
        self._unlogged = rocksdict.WriteOptions()
        cast(Any, self._unlogged).disable_wal = True
        try:
            path.mkdir(0o700, exist_ok=True)
            sync_path(path.parent)
            self._incoming.unlink(missing_ok=True)
            self._unit_bytes = engine.memtable_bytes(path)
            self._options = _options(self._unit_bytes, _reads_directly(path))
            names = ["default", *(f"shelf{shelf}" for shelf in range(1, _SHELVES))]
            self._engine = engine.Engine(path, dict.fromkeys(names, self._options))
            try:
                with contextlib.suppress(DiskFullError):
                    self._engine.reopen()
            except DamageError as error:
                log.error("rebuilding the list of files in %s: %s", path, error)
                self._engine.close()
                rocksdict.Rdict.repair(str(path), self._options)
                self._engine.reopen()
            if self._engine.writable:
                self._salvage()
            self._engine.family()
        except Exception as error:
            raise SetupError(f"cannot open {path} ({classify(error)}); fix that and start again") from None

    def _salvage(self) -> None:
        """RocksDB's repair sets ingested files aside. Take back those that it can still read."""
        scratch = str(self._engine.path / "lost" / "scratch")
        for table in sorted(self._engine.path.glob("lost/*.sst")):
            try:
                shutil.rmtree(scratch, ignore_errors=True)
                self._incoming.hardlink_to(table)
                with rocksdict.Rdict(scratch, self._options) as probe:  # only to learn the file's run
                    probe.ingest_external_file([str(self._incoming)], self._ingestion)
                    run = int.from_bytes(probe.live_files()[0]["start_key"]) >> INDEX_BITS
                self._engine.family(_shelf(run)).ingest_external_file([str(table)], self._ingestion)
            except Exception as error:
                log.error("cannot take back %s: %s", table, error)
                self._incoming.unlink(missing_ok=True)

    def _make_writable(self) -> None:
        if self._broken or not self._engine.writable:
            self._broken = False
            self._engine.reopen()

    @contextlib.asynccontextmanager
    async def draft(self, run: int, pieces: Sequence[Buffer]) -> AsyncIterator[None]:
        try:
            try:
                self._write_table(run, pieces)
                # RocksDB would sync it with the GIL held. A failure is reported to its descriptor as well.
                with open(self._incoming, "rb", buffering=0) as file:  # noqa: ASYNC230 - it was just written
                    await trio.to_thread.run_sync(os.fdatasync, file)
            except Exception:
                self._discard_table()  # `store` will start afresh, and meet the cause itself
            yield
        finally:
            self._discard_table()

    def _write_table(self, run: int, pieces: Sequence[Buffer]) -> _Table:
        if self._table is None or not self._table.begins(run, pieces):
            self._discard_table()
            self._table = _Table(self._incoming, self._options, run)
        self._table.extend_to(pieces)
        return self._table

    def _discard_table(self) -> None:
        if self._table is not None:
            del self._table.writer  # an open file would keep its space
            self._table = None
        with contextlib.suppress(OSError):
            self._incoming.unlink()

    def store(self, run: int, pieces: Sequence[Buffer]) -> None:
        self._make_writable()
        database = self._engine.family(_shelf(run))
        try:
            self._write_table(run, pieces).writer.finish()
            self._broken = True
            database.ingest_external_file([str(self._incoming)], self._ingestion)
            self._broken = False
        except Exception as error:
            failure = classify(error)
            raise (failure if isinstance(failure, DiskFullError) else DiskError(str(failure))) from None
        finally:
            self._discard_table()

    def get_many(self, addresses: list[int]) -> list[bytes | None]:
        self._engine.family()  # being closed is not damage
        shelves = self._engine.families
        found: list[bytes | None] = []
        try:
            for shelf, some in itertools.groupby(addresses, lambda at: _shelf(at >> INDEX_BITS)):
                found += cast("list[bytes | None]", shelves[shelf].get([at.to_bytes(8) for at in some]))
            return found
        except Exception as error:
            failure = classify(error)
            if "Too many open files" in str(failure):
                raise failure from None
            raise DamageError(str(failure)) from None  # a file that will not open shows as many errors

    def last_run(self) -> int:
        ends = (file["end_key"] for file in self._engine.family().live_files())
        return int.from_bytes(max(ends, default=b"")) >> INDEX_BITS

    async def drop(self, runs: Sequence[tuple[int, list[int] | None]]) -> None:
        for _, neighbours in itertools.groupby(runs, lambda run: run[0] // _RUNS_SIDE_BY_SIDE):
            await self._drop_neighbours(list(neighbours))

    async def _drop_neighbours(self, runs: Sequence[tuple[int, list[int] | None]]) -> None:
        self._make_writable()
        try:
            compacted = await trio.to_thread.run_sync(self._drop, runs)
        except Exception as error:
            self._broken = True
            raise classify(error) from None
        if not compacted:  # rocksdict does not say why
            if engine.space(self._engine.path)[1] < limits.SWEEP_COPY_BYTES_MAX + 2 * self._unit_bytes:
                raise DiskFullError(f"no room to compact {self._engine.path}")
            if len(runs) == 1 and runs[0][1] is None:
                self._hollow(runs[0][0])
            raise DamageError(f"cannot compact runs {runs[0][0]} to {runs[-1][0]} in {self._engine.path}")

    def _hollow(self, dead_run: int) -> None:
        """A compaction cannot remove a file that it cannot read. If all of one is dead, take its space."""
        for file in self._engine.family().live_files():
            first, last = (int.from_bytes(file[end]) >> INDEX_BITS for end in ("start_key", "end_key"))
            if file["level"] and first == last == dead_run:
                with contextlib.suppress(OSError):
                    os.truncate(self._engine.path / file["name"].lstrip("/"), 0)

    def _drop(self, runs: Sequence[tuple[int, list[int] | None]]) -> bool:
        with self._engine:
            database = self._engine.family(_shelf(runs[0][0]))
            for run, indexes in runs:
                if indexes is None:
                    database.delete_range(_key(run, 0), _end(run), self._unlogged)
                for index in indexes or ():
                    database.delete(_key(run, index), self._unlogged)
            before = int(database.property_value("rocksdb.num-files-at-level0") or 0)
            database.flush()
            options = rocksdict.CompactOptions()
            options.set_exclusive_manual_compaction(False)
            database.compact_range(_key(runs[0][0], 0), _end(runs[-1][0]), options)
            return int(database.property_value("rocksdb.num-files-at-level0") or 0) <= before

    def close(self) -> None:
        self._engine.close()
