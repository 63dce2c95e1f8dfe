"""What the caches, and fetching ahead, spare the caller. Calls are counted, never timed."""

import collections
import contextlib
import random
import struct

import pytest

from cluster import Cluster
from gfs_proto import limits, methods
from library_support import MIB, connect, new_directory
from processes import wait_for

COUNTED = *methods.TO_MASTER, methods.READ, methods.PUSH, methods.MUTATE


@pytest.fixture(scope="module")
def cluster(tmp_path_factory):
    with Cluster(tmp_path_factory.mktemp("trips")) as cluster:
        yield cluster


@contextlib.contextmanager
def counting():
    calls, before = collections.Counter(), {method: method.called.count for method in COUNTED}
    yield calls
    calls.update({method.name: method.called.count - count for method, count in before.items()})
    del calls["KeepAlive"], calls["Forget"]


def make_tree(cluster, directories, files):
    with connect(cluster) as fs:
        top = new_directory(fs)
        folders = [f"{top}/{number // 3}/{number % 3}" for number in range(directories)]
        paths = [f"{folder}/{number:02}" for folder in folders for number in range(files)]
        for folder in folders:
            fs.makedirs(folder)
        for path in paths:
            fs.write_bytes(path, path.encode())
    return top, paths


def walk(fs, path, depth):
    for name in fs.listdir(path) if depth else ():
        walk(fs, f"{path}/{name}", depth - 1)


def test_many_lookups_in_one_directory_become_a_listing_that_stays_fresh(cluster):
    _, paths = make_tree(cluster, 1, 60)
    with connect(cluster) as fs, connect(cluster) as other:
        with counting() as calls:
            assert all(fs.exists(path) and not fs.exists(f"{path}.new") for path in paths)
        assert calls["List"] == 1
        assert calls["Lookup"] < 16
        other.rename(paths[-1], f"{paths[-1]}.new")
        assert (fs.exists(paths[-1]), fs.exists(f"{paths[-1]}.new")) == (False, True)


def test_a_tree_that_is_checked_by_name_is_listed_a_directory_at_a_time(cluster):
    _, paths = make_tree(cluster, 12, 10)
    with connect(cluster) as fs, counting() as calls:
        assert all(fs.stat(path).st_size == len(path) for path in paths)
    assert calls["Lookup"] < len(paths) / 3


def test_a_walk_reads_each_file_once_and_ahead_across_directories(cluster):
    top, paths = make_tree(cluster, 9, 4)
    with connect(cluster) as fs, connect(cluster) as other:
        with counting() as calls:
            walk(fs, top, 3)
        assert calls["List"] == 1 + 3 + 9
        with counting() as calls:
            walk(fs, top, 3)
        assert calls.total() == 0
        reads = methods.READ.called.count
        assert [fs.read_bytes(path) for path in paths[:12]] == [path.encode() for path in paths[:12]]
        wait_for(lambda: methods.READ.called.count == reads + len(paths))
        other.write_bytes(paths[20], b"changed")
        with counting() as calls:
            found = [fs.read_bytes(path) for path in paths[12:]]
        assert found == [b"changed" if path == paths[20] else path.encode() for path in paths[12:]]
        assert calls["Read"] == 1


def test_records_past_a_mutation_s_limits_keep_their_order_and_offsets(cluster):
    records = [b"%d," % number for number in range(limits.MUTATION_SPANS_MAX + 5)]
    records += [bytes([number]) * (limits.MUTATION_BYTES // 3) for number in range(4)] + [b"last"]
    with connect(cluster) as fs:
        path = f"{new_directory(fs)}/log"
        with counting() as calls:
            offsets = fs.append_many(path, records)
        data = fs.read_bytes(path)
    assert calls["Mutate"] == 3
    assert data == b"".join(records)
    assert [data[at : at + len(record)] for at, record in zip(offsets, records, strict=True)] == records


def test_records_are_not_pushed_to_a_chunk_that_has_no_room_for_them(cluster):
    records = [bytes([number]) * (MIB - 1) for number in range(limits.CHUNK_BYTES // MIB + 20)]
    with connect(cluster) as fs:
        path = f"{new_directory(fs)}/log"
        fs.append(path, b"x" * 3 * MIB)
        with counting() as calls:
            fs.append_many(path, records)
        assert fs.read_bytes(path, 3 * MIB) == b"".join(records)
    assert calls["Push"] == len(records) + 1  # the one that was refused


def test_a_new_file_s_mode_needs_no_call_of_its_own_when_set_as_an_access_list(cluster):
    owner_group_other = struct.pack("<I" + 3 * "HHi", 2, 1, 7, -1, 4, 5, -1, 32, 1, -1)
    with connect(cluster) as fs, connect(cluster) as other:
        path = f"{new_directory(fs)}/file"
        with counting() as calls, fs.open(path, "xb"):
            fs.setxattr(path, "system.posix_acl_access", owner_group_other)
        assert (other.stat(path).st_mode & 0o7777, other.listxattr(path)) == (0o751, [])
    assert calls["SetXattr"] == 0


def test_a_file_that_is_written_anew_gets_its_lease_with_its_truncation(cluster):
    with connect(cluster) as fs, connect(cluster) as other:
        path = f"{new_directory(fs)}/file"
        for data in b"the first", b"second", b"", b"last":
            with counting() as calls:
                fs.write_bytes(path, data)
            assert calls["GetLease"] == 0
            assert other.read_bytes(path) == data


@pytest.mark.parametrize(
    "pages",
    [range(1024), range(0, 1024, 4), range(1023, 0, -1), random.Random(1).sample(range(1024), 500)],
    ids=["in order", "strided", "backwards", "scattered"],
)
def test_many_small_reads_of_one_region_become_few_large_ones_that_stay_fresh(cluster, pages):
    data, page_bytes = bytearray(random.Random(2).randbytes(4 * MIB)), 4096
    with connect(cluster) as fs, connect(cluster) as other:
        other.write_bytes(path := f"{new_directory(fs)}/file", bytes(data))
        other.utime(path, ns=(0, 0))  # a file that has just changed is read only where asked
        with fs.open(path, "rb", 0) as file, counting() as calls:
            for count, at in enumerate(page * page_bytes for page in pages):
                if count == len(pages) - 5:
                    data[at : at + 3] = b"new"
                    with other.open(path, "r+b") as changing:
                        changing.seek(at)
                        changing.write(b"new")
                file.seek(at)
                assert file.read(page_bytes) == data[at : at + page_bytes]
    assert calls["Read"] < len(pages) / 2


def test_small_files_are_located_together_and_odd_ones_still_read_right(cluster):
    top, paths = make_tree(cluster, 4, 50)
    wanted = {path: path.encode() for path in paths}
    with connect(cluster) as fs, connect(cluster) as other:
        for path, size in zip(paths[30::20], (0, 5, 70_000, 2 * MIB), strict=False):
            other.truncate(path, size)
            wanted[path] = wanted[path][:size].ljust(size, b"\0")
        walk(fs, top, 3)
        with other.open(paths[120], "ab") as growing:
            growing.write(b"more")
            other.fsync(growing)
            wanted[paths[120]] += b"more"
            with counting() as calls:
                assert {path: fs.read_bytes(path) for path in paths} == wanted
    assert calls["Locate"] + calls["LocateWhole"] < 30


def test_a_third_batch_fills_while_two_are_on_their_way(cluster):
    pieces = [bytes(MIB - 48), bytes(48)] * (3 * limits.MUTATION_BYTES // MIB)  # as the kernel splits writes
    with connect(cluster) as fs:
        path = f"{new_directory(fs)}/file"
        with fs.open(path, "xb", 0) as file, cluster.frozen("s1", "s2", "s3"):
            for piece in pieces:
                file.write(piece)  # if it waited for room, it would end in EIO
        assert fs.read_bytes(path) == b"".join(pieces)


def test_small_files_are_read_past_a_dead_server(cluster):
    top, paths = make_tree(cluster, 3, 20)
    with connect(cluster) as fs:
        walk(fs, top, 3)
        cluster.kill("s1")
        try:
            assert [fs.read_bytes(path) for path in paths] == [path.encode() for path in paths]
        finally:
            cluster.start("s1")
