"""The timed work. Each job changes files through one mount, and reads them through the other."""

import contextlib
import os
import random
import subprocess
import tarfile
import time
from concurrent.futures import ProcessPoolExecutor
from multiprocessing import get_context

import apsw

MIB, PAGE = 1 << 20, 4096
_APPENDERS, _RECORD_BYTES = 16, 1000


class Job:
    """A method whose name starts with `time_` yields (row, amount done, whether the result was right)."""

    def __init__(self, here, there, scratch, scale):
        self._here, self._there, self._scratch, self._scale = here, there, scratch, scale
        self._random = random.Random()
        self._noise = memoryview(self._random.randbytes(40 * MIB))
        self.seconds = 0.0
        self._started = 0.0

    def _start(self):
        time.sleep(1.2)  # the peers' caches lapse after a second
        self._started = time.perf_counter()

    def _stop(self):
        self.seconds = time.perf_counter() - self._started

    def _briefly(self):
        while time.perf_counter() < self._started + 2:
            yield

    def _content(self, offset, length):
        start = offset // MIB * 1_000_003 % (39 * MIB) + offset % MIB
        return bytes(self._noise[start : start + length])

    def _fill(self, name, size, step):
        descriptor = os.open(self._here / name, os.O_WRONLY | os.O_CREAT)
        for offset in range(0, size, step):
            os.write(descriptor, self._content(offset, step))
        os.fsync(descriptor)
        os.close(descriptor)

    def time_large_files(self):
        size = max(1, int(1024 * self._scale)) * MIB
        self._start()
        self._fill("streamed", size, MIB)
        self._stop()
        yield "stream-write, MiB/s", size / MIB, True

        self._start()
        with open(self._there / "streamed", "rb", buffering=0) as file:
            right = all(file.read(MIB) == self._content(offset, MIB) for offset in range(0, size, MIB))
        self._stop()
        yield "stream-read, MiB/s", size / MIB, right

        self._fill("sampled", size, MIB)
        self._start()
        with open(self._there / "sampled", "rb", buffering=0) as file:
            offsets = (self._random.randrange(0, size, PAGE) for _ in self._briefly())
            found = [os.pread(file.fileno(), PAGE, at) == self._content(at, PAGE) for at in offsets]
        self._stop()
        yield "random-read-4k, reads/s", len(found), all(found)

    def time_small_writes(self):
        size = max(1, int(64 * self._scale)) * MIB
        self._start()
        self._fill("paged", size, PAGE)
        self._stop()
        yield "stream-write-4k, MiB/s", size / MIB, True

        changed = self._random.sample(range(0, size, PAGE), size // PAGE // 4)
        self._start()
        with open(self._here / "paged", "r+b", buffering=0) as file:
            for offset in changed:
                os.pwrite(file.fileno(), self._content(offset + MIB, PAGE), offset)
            os.fsync(file.fileno())
        self._stop()
        time.sleep(1.2)
        data = (self._there / "paged").read_bytes()
        yield (
            "random-write-4k, writes/s",
            len(changed),
            all(data[at : at + PAGE] == self._content(at + MIB, PAGE) for at in changed),
        )

        self._start()
        with open(self._here / "journal", "wb", buffering=0) as file:
            for _ in self._briefly():
                file.write(self._content(0, PAGE))
                os.fsync(file.fileno())
            size = file.tell()
        self._stop()
        yield "write-fsync-4k, writes/s", size // PAGE, (self._there / "journal").stat().st_size == size

    def time_appends(self):
        (self._here / "log").touch()
        paths = [(self._here, self._there)[number % 2] / "log" for number in range(_APPENDERS)]
        # With any other start method, the measured time would include the workers' imports.
        with ProcessPoolExecutor(_APPENDERS, get_context("fork")) as pool:
            self._start()
            counts = list(pool.map(_append, paths, range(_APPENDERS)))
            self._stop()
        time.sleep(1.2)
        expected = [_record(who, number) for who, count in enumerate(counts) for number in range(count)]
        found = sorted((self._there / "log").read_bytes().splitlines(keepends=True))
        yield "shared-append-16, records/s", len(expected), found == expected

    def time_tree(self):
        count, source, archive = (
            max(1, int(3000 * self._scale)),
            self._scratch / "source",
            self._scratch / "source.tar",
        )
        for number in range(count):
            folder = source / f"part{number // 250}" / f"unit{number // 25}"
            folder.mkdir(parents=True, exist_ok=True)
            length = min(MIB, int(2 ** self._random.gauss(12, 2)))
            (folder / f"{number}.txt").write_bytes(self._content(number * PAGE % MIB, length))
        with tarfile.open(archive, "w") as tar:
            tar.add(source, "source")
        for row, command in (
            ("untar", ["tar", "--extract", "--file", archive, "--directory", self._here]),
            ("list-tree", ["du", "--apparent-size", "--summarize", self._there / "source"]),
            ("read-tree", ["diff", "--recursive", "--brief", source, self._there / "source"]),
            ("remove-tree", ["rm", "--recursive", self._here / "source"]),
        ):
            self._start()
            status = subprocess.run(command, capture_output=True, check=False).returncode
            self._stop()
            yield f"{row}, files/s", count, status == 0

    def time_tools(self):
        count, source = max(1, int(1000 * self._scale)), self._scratch / "project"
        for number in range(count):
            (folder := source / f"unit{number // 25}").mkdir(parents=True, exist_ok=True)
            (folder / f"{number}.txt").write_bytes(self._content(number * PAGE % MIB, PAGE))
        for row, mount, changes in ("rsync", self._here, True), ("rsync-unchanged", self._there, False):
            self._start()
            listed = subprocess.check_output(["rsync", "--archive", "--itemize-changes", source, mount])
            self._stop()
            yield f"{row}, files/s", count, (b">f" in listed) == changes

        self._start()
        with contextlib.closing(apsw.Connection(f"{self._here}/db")) as database:
            database.execute("create table numbers (number)")
            rows = len([database.execute("insert into numbers values (1)") for _ in self._briefly()])
        self._stop()
        yield "sqlite-insert, commits/s", rows, True

        self._start()
        with contextlib.closing(apsw.Connection(f"{self._there}/db")) as database:
            found = [database.execute("select count(*) from numbers").fetchall() for _ in self._briefly()]
        self._stop()
        yield "sqlite-select, queries/s", len(found), all(each == [(rows,)] for each in found)


def _record(who, number):
    return f"{who:02} {number:09}".encode().ljust(_RECORD_BYTES - 1, b".") + b"\n"


def _append(path, who):
    number, end = 0, time.monotonic() + 3
    with open(path, "ab", buffering=0) as file:
        while time.monotonic() < end:
            file.write(_record(who, number))
            number += 1
        os.fsync(file.fileno())
    return number


JOBS = [name.removeprefix("time_") for name in vars(Job) if name.startswith("time_")]
