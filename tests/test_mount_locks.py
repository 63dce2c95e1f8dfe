"""Locks across mounts, and what becomes of them and of waiting calls when a mount or the master goes."""

import errno
import fcntl
import os
import signal
import struct
import time

import pytest

import mounts
from gfs_proto import limits
from mounts import opened, program, refused, shell, together
from processes import wait_for

KINDS = ["flock", "fcntl", "ofd"]
FLOCK = struct.Struct("hhqqi4x")
F_OFD_SETLK, F_OFD_SETLKW = 37, 38  # from <fcntl.h>
HOLDER = f"""
    import struct
    fd = os.open(sys.argv[1], os.O_RDWR | os.O_CREAT)
    if sys.argv[2] == "flock":
        fcntl.flock(fd, fcntl.LOCK_EX)
    else:
        command = {F_OFD_SETLKW} if sys.argv[2] == "ofd" else fcntl.F_SETLKW
        fcntl.fcntl(fd, command, struct.pack("hhqqi4x", fcntl.F_WRLCK, 0, 0, 0, 0))
    print("held")
    for line in sys.stdin:
        try:
            os.pwrite(fd, line.encode(), 0)
            os.fsync(fd)
            print("written")
        except OSError as error:
            print(errno.errorcode[error.errno])
"""


@pytest.fixture
def both(cluster):
    return [root / "f" for root in mounts.new_directory(cluster)]


def lock(fd, kind, mode=fcntl.F_WRLCK, wait=False, start=0, length=0):
    """Whether it was granted."""
    try:
        if kind == "flock":
            how = {fcntl.F_WRLCK: fcntl.LOCK_EX, fcntl.F_RDLCK: fcntl.LOCK_SH, fcntl.F_UNLCK: fcntl.LOCK_UN}
            fcntl.flock(fd, how[mode] | (0 if wait else fcntl.LOCK_NB))
        else:
            commands = {
                "ofd": (F_OFD_SETLK, F_OFD_SETLKW),
                "fcntl": (fcntl.F_SETLK, fcntl.F_SETLKW),
            }
            fcntl.fcntl(fd, commands[kind][wait], FLOCK.pack(mode, 0, start, length, 0))
    except BlockingIOError:
        return False
    return True


def ask(process, line):
    print(line, file=process.stdin, flush=True)
    return process.stdout.readline().strip()


def is_waiting(process):
    with open(f"/proc/{process.pid}/wchan") as where:
        return where.read() == "request_wait_answer"


@pytest.mark.parametrize("kind", KINDS)
def test_shared_locks_coexist_and_closing_frees_them_at_once(both, kind):
    with opened(both[1]) as other:
        for _ in range(10):
            with opened(both[0]) as fd:
                assert lock(fd, kind, fcntl.F_RDLCK)
                assert lock(other, kind, fcntl.F_RDLCK)
                assert not lock(other, kind)
                assert lock(other, kind, fcntl.F_UNLCK)
                assert lock(fd, kind)
                assert not lock(other, kind, fcntl.F_RDLCK)
            assert lock(other, kind, wait=kind != "fcntl")  # the kernel reports that close late
            assert lock(other, kind, fcntl.F_UNLCK)


@pytest.mark.parametrize("kind", KINDS)
def test_closing_another_descriptor_frees_only_a_process_lock(both, kind):
    with opened(both[0]) as fd, opened(both[1]) as other:
        assert lock(fd, kind)
        os.close(os.dup(fd))
        both[0].read_bytes()
        assert lock(other, kind) == (kind == "fcntl")


def test_closing_one_descriptor_late_spares_a_lock_taken_through_the_next(both):
    with opened(both[1]) as other:
        for _ in range(20):
            with opened(both[0]) as fd:
                assert lock(fd, "fcntl")
            with opened(both[0]) as fd:
                assert lock(fd, "fcntl")
                assert not lock(other, "fcntl")


def test_ranges_split_and_are_reported(both):
    with opened(both[0]) as fd, opened(both[1]) as other:
        assert lock(fd, "fcntl", start=10, length=30)
        assert lock(fd, "fcntl", fcntl.F_UNLCK, start=20, length=10)
        granted = [lock(other, "fcntl", start=start, length=1) for start in (9, 10, 19, 20, 29, 30, 39, 40)]
        assert granted == [True, False, False, True, True, False, False, True]
        found = fcntl.fcntl(other, fcntl.F_GETLK, FLOCK.pack(fcntl.F_RDLCK, 0, 25, 0, 0))
        assert FLOCK.unpack(found) == (fcntl.F_WRLCK, 0, 30, 10, 0)
        assert lock(other, "flock")


@pytest.mark.parametrize("kind", KINDS)
def test_a_mount_that_locks_in_a_tight_loop_keeps_out_only_what_it_holds(both, kind):
    with opened(both[0]) as fd, opened(both[1]) as other:
        for held in fcntl.F_WRLCK, fcntl.F_RDLCK, fcntl.F_UNLCK:
            for mode in [fcntl.F_WRLCK, fcntl.F_UNLCK] * 10 * limits.CUSTODY_CALLS_MIN + [held]:
                assert lock(fd, kind, mode)
            assert lock(other, kind, fcntl.F_RDLCK) == (held != fcntl.F_WRLCK)
            assert lock(other, kind) == (held == fcntl.F_UNLCK)
            assert lock(other, kind, fcntl.F_UNLCK)


@pytest.mark.parametrize("kind", ["flock", "ofd"])
def test_a_counter_under_a_lock_loses_nothing(both, kind):
    def count(path):
        with opened(path) as fd:
            for _ in range(20):
                lock(fd, kind, wait=True)
                os.pwrite(fd, b"%d" % (int(os.pread(fd, 9, 0) or 0) + 1), 0)
                lock(fd, kind, fcntl.F_UNLCK)

    together(*(lambda path=path: count(path) for path in both * 2))
    assert both[0].read_bytes() == b"80"


@pytest.mark.parametrize("kind", KINDS)
def test_a_dead_process_passes_its_lock_to_a_live_waiter(both, kind):
    with program(HOLDER, both[0], kind) as holder:
        assert holder.stdout.readline() == "held\n"
        with program(HOLDER, both[1], kind) as impatient, program(HOLDER, both[1], kind) as patient:
            wait_for(lambda: is_waiting(impatient) and is_waiting(patient))
            impatient.terminate()
            assert impatient.wait(10) == -signal.SIGTERM
            holder.kill()
            assert patient.stdout.readline() == "held\n"


def test_lost_mounts_hold_others_up_for_a_session_and_write_no_more(cluster, both):
    frozen, killed = (
        root / both[0].parent.name
        for root in together(lambda: cluster.mount("c"), lambda: cluster.mount("d"))
    )
    here = both[0].parent
    with program(HOLDER, frozen / "f", "fcntl") as sleeper, program(HOLDER, killed / "g", "flock") as victim:
        for holder in sleeper, victim:
            assert holder.stdout.readline() == "held\n"
            assert ask(holder, "old") == "written"
        assert sorted(os.listdir(frozen)) == ["f", "g"]
        with opened(here / "f") as f, opened(here / "g") as g:
            started = time.monotonic()
            with cluster.frozen("c"):
                cluster.kill("d")
                print("bad", file=sleeper.stdin, flush=True)
                (here / "made meanwhile").touch()
                assert lock(f, "fcntl", wait=True)
                assert lock(g, "flock", wait=True)
                assert limits.TRUST_SECONDS < time.monotonic() - started < 2 * limits.SESSION_SECONDS
                assert os.pread(f, 9, 0) == os.pread(g, 9, 0) == b"old\n"
                os.pwrite(f, b"new\n", 0)
                os.fsync(f)
            assert sleeper.stdout.readline() == "EIO\n"
            assert ask(sleeper, "bad") == "EIO"
    assert (frozen / "made meanwhile").exists()
    assert (frozen / "f").read_bytes() == (here / "f").read_bytes() == b"new\n"
    (frozen / "f").write_bytes(b"back")
    assert both[1].read_bytes() == b"back"
    cluster.stop("c")


def test_with_no_master_calls_wait_can_be_ended_and_lose_no_lock(cluster, both):
    here, there = (path.parent for path in both)
    hasty = cluster.mount("hasty", "timeout=1") / here.name
    make = "os.mkdir(sys.argv[1])"
    with opened(here / "f") as f, opened(here / "removed") as removed, opened(there / "f") as other:
        assert all(lock(f, kind) for kind in ("flock", "fcntl"))
        os.write(removed, b"open")
        os.fsync(removed)  # or the children below would wait for the master when they close their copies
        os.unlink(there / "removed")
        cluster.kill("m")
        try:
            with refused(errno.EIO):
                (hasty / "refused").mkdir()
            with program(make, here / "interrupted") as interrupted:
                wait_for(lambda: is_waiting(interrupted))
                interrupted.send_signal(signal.SIGINT)
                assert interrupted.wait(10) == -signal.SIGINT
        except BaseException:
            cluster.start("m")
            raise
        with program(make, there / "waited") as patient:
            wait_for(lambda: is_waiting(patient))
            cluster.start("m")
            assert patient.wait(30) == 0
        assert not any(lock(other, kind) for kind in KINDS)
        assert os.pread(removed, 9, 0) == b"open"
    assert sorted(os.listdir(hasty)) == ["f", "waited"]
    shell("flock -w 10 f true", there)
    cluster.stop("hasty")
