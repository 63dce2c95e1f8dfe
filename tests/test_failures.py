"""Real servers are killed, frozen and wiped under two mounts, and nothing that was acknowledged is lost."""

import os
import random
import shutil

import pytest

import mounts
from apart import apart
from mounts import MIB, opened, together
from processes import wait_for
from writers import Writers


@pytest.fixture(scope="module")
def cluster():
    with mounts.two_mounts() as cluster:
        yield cluster


@pytest.fixture
def both(cluster):
    yield mounts.new_directory(cluster)
    mounts.wait_until_sound(cluster)


def test_writers_see_only_pauses_while_servers_die_and_freeze(cluster, both):
    with apart(Writers, both) as writers:
        writers.go_on()
        cluster.kill("s1")
        writers.go_on()
        cluster.start("s1")
        with cluster.frozen("s2"):
            writers.go_on()
        writers.go_on()
        cluster.kill("m")
        cluster.start("m")
        writers.go_on()
        lost = cluster.log("a").count("lost the master")
        with cluster.frozen("m"):
            wait_for(lambda: cluster.log("a").count("lost the master") > lost)
        writers.go_on()
        cluster.kill("m", "s1", "s2", "s3")
        cluster.start("m", "s1", "s2", "s3")
        writers.go_on()
        assert writers.stop() == []
        for root in both:
            writers.check(root)


def test_two_mounts_that_overwrite_one_range_leave_identical_replicas(cluster, both):
    def overwrite(root, letters):
        with opened(root / "f", os.O_WRONLY | os.O_CREAT) as fd:
            for letter in letters * 4:
                os.pwrite(fd, bytes([letter]) * (MIB if letter % 2 else 70_000), 100)
                os.fsync(fd)

    together(lambda: overwrite(both[0], b"abcd"), lambda: overwrite(both[1], b"ABCD"))
    data = (both[0] / "f").read_bytes()
    assert (len(data), data[100:101].lower(), data[-1:].lower()) == (100 + MIB, b"d", b"c")
    mounts.wait_until_sound(cluster)
    for alone in "s1", "s2", "s3":
        others = [name for name in ("s1", "s2", "s3") if name != alone]
        cluster.kill(*others)
        assert mounts.read_from_servers(both[1] / "f") == data
        cluster.start(*others)


def test_a_wiped_chunkserver_is_filled_again(cluster, both):
    files = {name: random.Random(name).randbytes(int(name)) for name in ("1", "5000", "3000000")}
    for name, data in files.items():
        (both[0] / name).write_bytes(data)
    cluster.kill("s1")
    shutil.rmtree(cluster.folder / "s1")
    cluster.start("s1")
    assert {name: (both[1] / name).read_bytes() for name in files} == files
    mounts.wait_until_sound(cluster)
    cluster.kill("s2", "s3")
    assert {name: mounts.read_from_servers(both[1] / name) for name in files} == files
    cluster.start("s2", "s3")


def test_a_master_on_an_empty_or_foreign_folder_destroys_nothing(cluster, both):
    (both[0] / "f").write_bytes(data := random.Random(0).randbytes(MIB))
    folder, aside = cluster.folder / "m", cluster.folder / "m.aside"
    cluster.kill("m")
    folder.rename(aside)
    cluster.start("m")
    wait_for(lambda: all("another cluster" in cluster.log(name) for name in ("a", "s1", "s2", "s3")))
    assert cluster.json("status")["chunkservers"] == []
    cluster.kill("m", "s1")
    cluster.start("m")  # by now the folder holds another cluster
    cluster.spawn("s1")
    assert cluster.processes["s1"].wait(30) != 0
    assert "another cluster" in cluster.log("s1").splitlines()[-1]
    cluster.kill("m")
    shutil.rmtree(folder)
    aside.rename(folder)
    cluster.start("m", "s1")
    assert mounts.read_from_servers(both[1] / "f") == data
