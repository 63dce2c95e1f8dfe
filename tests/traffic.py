"""Creates, renames, locks and appends from two mounts at once, with a check of all that was acknowledged."""

import contextlib
import fcntl
import itertools
import os
import threading
import time

import pytest


class Traffic:
    def __init__(self, one, other, rest_seconds=0.01):
        self.mounts = one, other
        self.errors = []
        self.done = {}  # (kind, mount's number) -> steps acknowledged
        self._longest_seconds = 0.0
        self._rest_seconds = rest_seconds
        self._stopping = threading.Event()
        self._files = contextlib.ExitStack()
        for name in "counter", "held", "records", "lines":
            (one / name).touch()
        for name in "drafts", "files":
            (one / name).mkdir()
        fcntl.lockf(self._open(one / "held"), fcntl.LOCK_EX)
        self._threads = []
        for kind, who in itertools.product((self._publish, self._count, self._record, self._log), (0, 1)):
            self.done[kind.__name__, who] = 0
            self._threads.append(threading.Thread(target=self._run, args=(kind, who), daemon=True))
            self._threads[-1].start()

    def _open(self, path, flags=0):
        descriptor = os.open(path, os.O_RDWR | flags)
        self._files.callback(os.close, descriptor)
        return descriptor

    def _run(self, kind, who):
        try:
            steps = kind(self.mounts[who], who)
            while not self._stopping.wait(self._rest_seconds):
                started = time.monotonic()
                next(steps)
                self._longest_seconds = max(self._longest_seconds, time.monotonic() - started)
                self.done[kind.__name__, who] += 1
        except Exception as error:
            self.errors.append((kind.__name__, who, error))

    def _publish(self, mount, who):
        for number in itertools.count():
            name = f"{who}-{number}"
            with open(mount / "drafts" / name, "x") as file:
                file.write(name)
            yield os.rename(mount / "drafts" / name, mount / "files" / name)

    def _count(self, mount, who):
        counter = self._open(mount / "counter")
        while True:
            fcntl.flock(counter, fcntl.LOCK_EX)
            os.pwrite(counter, b"%12d" % (int(os.pread(counter, 12, 0) or 0) + 1), 0)
            yield fcntl.flock(counter, fcntl.LOCK_UN)

    def _record(self, mount, who):
        for number in itertools.count():
            yield os.setxattr(mount / "records", "user.gfs.append", b"%d %d\n" % (who, number))

    def _log(self, mount, who):
        lines = self._open(mount / "lines", os.O_APPEND)
        for number in itertools.count():
            os.write(lines, b"%d %d\n" % (who, number))
            yield os.fsync(lines)

    def take_tally(self):
        """The steps so far, and the seconds of the longest since the last tally."""
        longest_seconds, self._longest_seconds = self._longest_seconds, 0.0
        return self.done, longest_seconds

    def wait_for_progress(self, seconds=40):
        """Until every kind of work has made two more steps, so one that began after this call."""
        before, deadline = dict(self.done), time.monotonic() + seconds
        while stuck := [key for key, steps in self.done.items() if steps < before[key] + 2]:
            assert not self.errors
            assert time.monotonic() < deadline, f"stuck: {stuck}"
            time.sleep(0.02)

    def finish(self):
        self._stopping.set()
        for thread in self._threads:
            thread.join()
        assert not self.errors
        one, other = self.mounts
        with pytest.raises(BlockingIOError):
            fcntl.lockf(self._open(other / "held"), fcntl.LOCK_EX | fcntl.LOCK_NB)
        self._files.close()
        assert int((one / "counter").read_text()) == self.done["_count", 0] + self.done["_count", 1]
        assert not os.listdir(one / "drafts")
        assert len(os.listdir(other / "files")) == self.done["_publish", 0] + self.done["_publish", 1]
        for who, reader in enumerate((other, one)):
            for number in range(self.done["_publish", who]):
                assert (reader / "files" / f"{who}-{number}").read_text() == f"{who}-{number}"
            for kind, name in ("_record", "records"), ("_log", "lines"):
                lines = [line for line in (reader / name).read_text().splitlines() if line[0] != str(1 - who)]
                assert lines == [f"{who} {number}" for number in range(self.done[kind, who])]
