"""Threads that append and publish files through mounts, and remember what was acknowledged."""

import itertools
import os
import random
import threading

from mounts import opened
from processes import wait_for

APPEND = "user.gfs.append"
FILE_BYTES = [10, 5000, 100_000, 1_200_000]


def record(writer, number):
    return b"%d %d %s\n" % (writer, number, b"x" * (number * 977 % 3000))


def content(writer, number):
    return random.Random(f"{writer} {number}").randbytes(FILE_BYTES[number % len(FILE_BYTES)])


class Writers:
    """Each mount has three: one appends by xattr, one by `O_APPEND`, and one writes and renames files."""

    def __init__(self, roots):
        (roots[0] / "log").touch()
        self.errors = []
        self._jobs = list(itertools.product([self._by_xattr, self._by_write, self._publish], roots))
        self._done = [[] for _ in self._jobs]
        self._stop = threading.Event()
        self._threads = [
            threading.Thread(target=self._run, args=[n], daemon=True) for n in range(len(self._jobs))
        ]
        for thread in self._threads:
            thread.start()

    def stop(self):
        """Returns the errors that they met."""
        self._stop.set()
        wait_for(lambda: not any(thread.is_alive() for thread in self._threads), 70)
        return self.errors

    def _run(self, writer):
        job, root = self._jobs[writer]
        try:
            while not self._stop.wait(0.01):
                self._done[writer].append(job(root, writer, len(self._done[writer])))
        except OSError as error:
            self.errors.append(error)

    def _by_xattr(self, root, writer, number):
        os.setxattr(root / "log", APPEND, record(writer, number))
        return int(os.getxattr(root / "log", APPEND))

    def _by_write(self, root, writer, number):
        with opened(root / "log", os.O_WRONLY | os.O_APPEND) as fd:
            os.write(fd, record(writer, number))

    def _publish(self, root, writer, number):
        (root / f"draft-{writer}").write_bytes(content(writer, number))
        os.rename(root / f"draft-{writer}", root / f"{writer}-{number}")

    def go_on(self):
        """Wait until each has done some more."""
        goals = [len(done) + 4 for done in self._done]
        wait_for(
            lambda: self.errors or all(map(lambda d, goal: len(d) >= goal, self._done, goals, strict=True)),
            60,
        )
        assert not self.errors

    def check(self, root):
        """All that was acknowledged is there once, and at most one more record for each call that failed."""
        offsets, at = [[] for _ in self._jobs], 0
        for line in (root / "log").read_bytes().splitlines(keepends=True):
            writer = int(line[:1])
            assert line == record(writer, len(offsets[writer]))
            offsets[writer].append(at)
            at += len(line)
        for writer, ((job, _), done) in enumerate(zip(self._jobs, self._done, strict=True)):
            if job == self._publish:
                for number in range(len(done)):
                    assert (root / f"{writer}-{number}").read_bytes() == content(writer, number)
            else:
                assert len(done) <= len(offsets[writer]) <= len(done) + bool(self.errors)
                assert job == self._by_write or offsets[writer][: len(done)] == done
