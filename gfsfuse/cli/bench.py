"""`gfs bench`: times ordinary file work in a directory, on any file system."""

import os
import random
import tempfile
import time
from collections.abc import Callable, Iterator
from pathlib import Path
from typing import NamedTuple

import click

from gfs_proto import limits
from gfs_proto.errors import SetupError
from gfsfuse.cli.output import json_option, print_json, print_table
from gfsfuse.cli.units import SIZE, format_size

_BLOCK_BYTES = limits.MIB
_SMALL_BYTES = 4 * limits.KIB


class _Result(NamedTuple):
    name: str
    unit: str
    amount: int
    seconds: float


class _Work:
    """Each step returns how much it did. Reads start with the kernel's cache of the file dropped."""

    def __init__(self, folder: Path, size: int, count: int) -> None:
        self._large, self._log, self._size = folder / "large", folder / "log", size
        self._small = [folder / f"small-{number}" for number in range(count)]
        self._noise = os.urandom(2 * _BLOCK_BYTES)

    def _bytes_at(self, offset: int, length: int) -> bytes:
        """Every block differs from its neighbours, so that a misplaced one is noticed."""
        start = offset // _BLOCK_BYTES * 4099 % _BLOCK_BYTES + offset % _BLOCK_BYTES
        return self._noise[start : start + min(length, self._size - offset)]

    def _read(self, path: Path, pieces: Iterator[tuple[int, bytes]]) -> None:
        with open(path, "rb", buffering=0) as file:
            os.posix_fadvise(file.fileno(), 0, 0, os.POSIX_FADV_DONTNEED)
            for offset, expected in pieces:
                if os.pread(file.fileno(), len(expected), offset) != expected:
                    raise SetupError(f"{path} read back wrong at {offset}; check that file system")

    def write_large(self) -> int:
        with open(self._large, "wb") as file:
            file.writelines(
                self._bytes_at(offset, _BLOCK_BYTES) for offset in range(0, self._size, _BLOCK_BYTES)
            )
            file.flush()
            os.fsync(file.fileno())
        return self._size

    def read_large(self) -> int:
        offsets = range(0, self._size, _BLOCK_BYTES)
        self._read(self._large, ((offset, self._bytes_at(offset, _BLOCK_BYTES)) for offset in offsets))
        return self._size

    def read_at_random(self) -> int:
        places = range(0, self._size, _SMALL_BYTES)
        offsets = random.sample(places, min(len(places), len(self._small)))
        self._read(self._large, ((offset, self._bytes_at(offset, _SMALL_BYTES)) for offset in offsets))
        return len(offsets)

    def append_synced(self) -> int:
        with open(self._log, "ab", buffering=0) as file:
            for _ in self._small:
                file.write(self._noise[:_SMALL_BYTES])
                os.fsync(file.fileno())
        return len(self._small)

    def create_small(self) -> int:
        for path in self._small:
            path.write_bytes(self._noise[:_SMALL_BYTES])
        return len(self._small)

    def read_small(self) -> int:
        for path in self._small:
            self._read(path, iter([(0, self._noise[:_SMALL_BYTES])]))
        return len(self._small)

    def stat_small(self) -> int:
        return len([path.stat() for path in self._small])

    def remove_small(self) -> int:
        for path in self._small:
            path.unlink()
        return len(self._small)

    def run(self) -> Iterator[_Result]:
        steps: list[tuple[str, str, Callable[[], int]]] = [
            ("write a large file, with fsync", "bytes", self.write_large),
            ("read it", "bytes", self.read_large),
            ("read 4 KiB at random", "reads", self.read_at_random),
            ("append 4 KiB, with fsync", "appends", self.append_synced),
            ("create 4 KiB files", "files", self.create_small),
            ("read them", "files", self.read_small),
            ("stat them", "files", self.stat_small),
            ("remove them", "files", self.remove_small),
        ]
        for name, unit, step in steps:
            started = time.perf_counter()
            amount = step()
            yield _Result(name, unit, amount, time.perf_counter() - started)

    def empty_large(self) -> None:
        """Or a trash would keep its bytes for days."""
        if self._large.exists():
            os.truncate(self._large, 0)


@click.command()
@click.argument("path", type=click.Path(exists=True, file_okay=False, path_type=Path))
@click.option("--size", default="256MiB", show_default=True, type=SIZE, help="Of the large file.")
@click.option(
    "--files",
    default=500,
    show_default=True,
    type=click.IntRange(1, 1_000_000),
    metavar="N",
    help="How many small files, random reads and appends.",
)
@json_option
def bench(path: Path, size: int, files: int, as_json: bool) -> None:
    """Measure the file system that holds the directory PATH, whatever its kind.

    One thread works in a new folder there, checks what it reads, and removes the folder. Servers may answer
    reads from memory, unless --size exceeds it.
    """
    space = os.statvfs(path)
    if not 0 < size <= (free := space.f_bavail * space.f_frsize):
        raise SetupError(f"--size must be above 0 and fit the {format_size(free)} free in {path}")
    with tempfile.TemporaryDirectory(prefix="gfs-bench-", dir=path) as folder:
        work = _Work(Path(folder), size, files)
        try:
            results = list(work.run())
        finally:
            work.empty_large()
    if as_json:
        print_json([one._asdict() | {"per_second": one.amount / one.seconds} for one in results])
    else:
        print_table(["WORK", ">RATE", ">SECONDS"], [(r.name, _rate(r), f"{r.seconds:.2f}") for r in results])


def _rate(result: _Result) -> str:
    rate = result.amount / result.seconds
    return f"{format_size(rate)}/s" if result.unit == "bytes" else f"{rate:,.0f} {result.unit}/s"
