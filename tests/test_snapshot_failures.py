"""What a snapshot leaves behind when the master dies midway, and when one side is deleted."""

import concurrent.futures
import random

import pytest

from cluster import Cluster
from gfs_proto import methods
from gfs_proto.admin_pb2 import GetStatus
from library_support import MIB, ask, audit, connect
from processes import wait_for


@pytest.fixture
def cluster(tmp_path):
    with Cluster(tmp_path) as cluster:
        yield cluster


def holds(fs, chunks):
    servers = ask(fs, methods.GET_STATUS, GetStatus()).chunkservers
    return [server.replicas for server in servers] == [chunks] * 3


def test_a_crash_midway_leaves_no_part_of_the_copy(cluster):
    with connect(cluster) as fs, concurrent.futures.ThreadPoolExecutor() as pool:
        fs.makedirs("/source/0")
        for number in range(100):
            fs.write_bytes(f"/source/0/{number}", b"%d" % number)
        for number in range(1, 100):
            fs.snapshot("/source/0", f"/source/{number}")
        files = fs.usage("/source").files

        def next_number():
            """A copy that is under way has no name yet, but it uses up inode numbers."""
            fs.mkdir("/probe")
            number = fs.stat("/probe").st_ino
            fs.rmdir("/probe")
            return number

        def crash_midway():
            """None if the copy was over first, as nothing holds it back."""
            first = next_number()
            copying = pool.submit(cluster.gfs, "snapshot", cluster.url("/source"), cluster.url("/copy"))
            wait_for(lambda: next_number() > first + files // 4)
            with cluster.frozen("m"):
                if not copying.done():
                    cluster.kill("m")
                    return copying
            fs.delete_snapshot("/copy")
            return None

        copying = wait_for(crash_midway, 90)
        cluster.start("m")

        copying.result()  # the command asks again
        assert sorted(fs.listdir("/")) == ["copy", "source"]
        assert fs.usage("/copy").files == files
        assert [fs.read_bytes(f"/copy/{n}/{n}") for n in range(100)] == [b"%d" % n for n in range(100)]
        wait_for(lambda: holds(fs, 100))

        # Any part of the first attempt that remained would keep chunks alive.
        fs.delete_snapshot("/copy")
        for number in range(1, 100):
            fs.delete_snapshot(f"/source/{number}")
        for number in range(100):
            fs.remove(f"/source/0/{number}")
        fs.purge()
        wait_for(lambda: holds(fs, 0), 60)
        assert audit(fs) == []


def test_deleting_either_side_frees_only_what_is_its_own(cluster):
    data = random.Random(0).randbytes(MIB)
    with connect(cluster) as fs:
        fs.mkdir("/source")
        for name in "shared", "parted":
            fs.write_bytes(f"/source/{name}", data)
        for copy in "/one", "/two":
            fs.snapshot("/source", copy)
            fs.append(f"{copy}/parted", copy.encode())
        wait_for(lambda: holds(fs, 4), 40)

        fs.delete_snapshot("/one")
        wait_for(lambda: holds(fs, 3), 40)
        assert fs.read_bytes("/source/shared") == fs.read_bytes("/source/parted") == data

        for name in "shared", "parted":
            fs.remove(f"/source/{name}")
        fs.purge()
        wait_for(lambda: holds(fs, 2), 40)
    with connect(cluster) as fs:
        assert (fs.read_bytes("/two/shared"), fs.read_bytes("/two/parted")) == (data, data + b"/two")
        fs.delete_snapshot("/two")
        wait_for(lambda: holds(fs, 0), 40)
