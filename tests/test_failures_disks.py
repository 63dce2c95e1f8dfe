"""Real disks that rot, fill up and lose power."""

import contextlib
import errno
import fcntl
import os
import random
import signal
import struct
import subprocess

import pytest

import mounts
from apart import apart
from cluster import Cluster
from mounts import MIB, opened, read_from_servers, refused, together
from processes import wait_for
from writers import Writers

EXT4_IOC_SHUTDOWN, NO_LOG_FLUSH = 0x8004587D, 2
SERVERS = "s1", "s2", "s3"


class Disk:
    """An ext4 file system in an image."""

    def __init__(self, path, size):
        self.path, self.image = path, path.with_suffix(".img")
        path.mkdir()
        with open(self.image, "wb") as image:
            image.truncate(size)
        subprocess.run(["mkfs.ext4", "-q", "-m0", "-b4096", "-N4096", self.image], check=True)

    def __enter__(self):
        subprocess.run(["mount", "-o", "loop", self.image, self.path], check=True)
        return self

    def __exit__(self, *_):
        subprocess.run(["umount", "--lazy", self.path], check=True)
        self.image.unlink()

    def cut_power(self):
        with opened(self.path, os.O_RDONLY) as fd:
            fcntl.ioctl(fd, EXT4_IOC_SHUTDOWN, struct.pack("I", NO_LOG_FLUSH))

    def power_on(self):
        subprocess.run(["umount", self.path], check=True)
        # Another mount namespace may hold it a while longer, and mounting would then bring back the dead one.
        wait_for(lambda: not subprocess.check_output(["losetup", "--associated", self.image]), 60)
        self.__enter__()

    def free_bytes(self):
        space = os.statvfs(self.path)
        return space.f_bavail * space.f_frsize


def noise(seed, size):
    return random.Random(seed).randbytes(size)


def flip(folder, data):
    """Change one bit wherever the server's files hold the middle of `data`."""
    needle, flips = data[len(data) // 2 + 100 :][:32], 0
    for path in folder.rglob("*.sst"):
        if (at := path.read_bytes().find(needle)) >= 0:
            with opened(path) as fd:
                flips += os.pwrite(fd, bytes([needle[0] ^ 1]), at)
    assert flips


def test_flipped_bits_are_found_and_mended_and_never_read(tmp_path):
    files = {"small": noise(1, 3000), "large": noise(2, 2 * MIB), "doomed": noise(3, 2 * MIB)}
    with Cluster(tmp_path) as cluster:
        root = cluster.mount("a")
        for name, data in files.items():
            (root / name).write_bytes(data)

        # Servers write their memory out to tables when they start.
        cluster.stop(*SERVERS)
        cluster.start(*SERVERS)
        cluster.stop(*SERVERS)
        for server in "s1", "s2":
            flip(tmp_path / server, files["small"])
            flip(tmp_path / server, files["large"])
        cluster.start(*SERVERS)
        assert {name: read_from_servers(root / name) for name in files} == files
        mounts.wait_until_sound(cluster)
        cluster.kill("s3")
        assert {name: read_from_servers(root / name) for name in files} == files

        # With nobody reading, the scrubber finds it.
        cluster.stop("s1")
        flip(tmp_path / "s1", files["doomed"])
        found = cluster.log("s1").count("is damaged")
        cluster.start("s1", "s3")
        wait_for(lambda: cluster.log("s1").count("is damaged") > found, 30)
        mounts.wait_until_sound(cluster)

        cluster.kill(*SERVERS)
        for server in SERVERS:
            flip(tmp_path / server, files["doomed"])
        cluster.start(*SERVERS)
        with refused(errno.EIO):
            read_from_servers(root / "doomed")
        with opened(root / "doomed", os.O_RDONLY) as fd:
            assert os.pread(fd, 4096, 0) == files["doomed"][:4096]
        report = cluster.gfs("fsck", check=False)
        assert report.returncode
        assert "/doomed" in report.stdout
        assert "/large" not in report.stdout
        (root / "doomed").write_bytes(b"written anew")
        mounts.wait_until_sound(cluster)


@pytest.mark.timeout(300)
def test_a_full_disk_refuses_writes_and_recovers_by_itself(tmp_path):
    data = noise(0, 16 * MIB)
    with contextlib.ExitStack() as stack:
        disks = [stack.enter_context(Disk(tmp_path / name, 256 * MIB)) for name in ("s1", "s2")]
        cluster = stack.enter_context(Cluster(tmp_path, 2, ["--replicas", "2"]))
        root, empty = cluster.mount("a"), [disk.free_bytes() for disk in disks]

        def trashed():
            return [entry["path"].rpartition("/")[2] for entry in cluster.json("trash", "list")]

        stored = []
        with refused(errno.ENOSPC):
            for name in map(str, range(16)):
                (root / name).write_bytes(data)
                stored.append(name)
        assert len(stored) >= 9
        with refused(errno.ENOSPC):
            (root / "more").write_bytes(data)
        assert all(read_from_servers(root / name) == data for name in stored)
        wait_for(lambda: os.statvfs(root).f_bavail * 4096 < 2 * len(data))  # by heartbeat

        for name in stored[:8]:
            (root / name).unlink()
        (root / "again").write_bytes(data)
        left = trashed()
        assert 3 <= len(left) < 8
        assert left == stored[8 - len(left) : 8]
        cluster.gfs("trash", "restore", root / left[-1])
        assert read_from_servers(root / left[-1]) == read_from_servers(root / "again") == data

        for path in root.iterdir():
            path.unlink()
        cluster.gfs("trash", "purge", root)
        wait_for(
            lambda: all(
                map(lambda disk, free: disk.free_bytes() > free - 16 * MIB, disks, empty, strict=True)
            ),
            60,
        )
        mounts.wait_until_sound(cluster)


def test_a_power_cut_of_everything_loses_nothing_that_was_acknowledged(tmp_path):
    with contextlib.ExitStack() as stack:
        disks = [stack.enter_context(Disk(tmp_path / name, 1024 * MIB)) for name in ("m", *SERVERS)]
        cluster = stack.enter_context(Cluster(tmp_path))
        roots = together(lambda: cluster.mount("a"), lambda: cluster.mount("b"))
        writers = stack.enter_context(apart(Writers, roots))
        for _ in range(3):
            writers.go_on()
        cluster.signal(signal.SIGSTOP, "m", *SERVERS)
        (disks[0].path / "unsynced").write_bytes(b"shows that the cut is real")
        for disk in disks:
            disk.cut_power()
        cluster.kill(*cluster.processes)
        writers.stop()
        for disk in disks:
            disk.power_on()
        assert not (witness := disks[0].path / "unsynced").exists() or not witness.read_bytes()
        cluster.start("m", *SERVERS)
        writers.check(cluster.mount("c"))
        mounts.wait_until_sound(cluster)


def test_a_disk_that_fails_under_writers_is_left_out_and_loses_nothing(tmp_path):
    with Disk(tmp_path / "s1", 1024 * MIB) as disk, Cluster(tmp_path) as cluster:
        root = cluster.mount("a")

        def failures():
            return [text for text in cluster.json("status")["problems"] if "has failed" in text]

        with apart(Writers, [root]) as writers:
            writers.go_on()
            disk.cut_power()  # every write and sync fails from now on, while the server lives
            writers.go_on()
            (failure,) = wait_for(failures)
            assert cluster.addresses["s1"] in failure
            writers.go_on()
            assert writers.stop() == []
            cluster.kill("s1")
            disk.power_on()
            cluster.start("s1")
            mounts.wait_until_sound(cluster)
            writers.check(cluster.mount("b"))


def test_a_master_with_a_full_disk_refuses_new_names_and_recovers_by_itself(tmp_path):
    with Disk(tmp_path / "m", 256 * MIB) as disk, Cluster(tmp_path) as cluster:
        root, ballast = cluster.mount("a"), disk.path / "ballast"
        for name in "kept", "removed":
            (root / name).write_text(name)

        def is_full():
            return any("master's disk" in text for text in cluster.json("status")["problems"])

        with opened(ballast) as fd:
            os.posix_fallocate(fd, 0, disk.free_bytes() - 8 * MIB)
        wait_for(is_full)
        with refused(errno.ENOSPC):
            (root / "new").mkdir()
        (root / "removed").unlink()
        assert read_from_servers(root / "kept") == b"kept"

        ballast.unlink()
        wait_for(lambda: not is_full())
        (root / "new").mkdir()
        assert sorted(os.listdir(cluster.mount("b"))) == ["kept", "new"]
