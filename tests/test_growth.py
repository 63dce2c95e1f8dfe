"""Where chunks go, and how they move when a cluster grows, gains a rack or loses a server."""

import collections
import os
import stat
import threading
import time
from concurrent.futures import ThreadPoolExecutor

import trio

from cluster import Cluster
from gfs_proto import methods
from gfs_proto.attrs import ROOT
from gfs_proto.master_pb2 import Grant
from library_support import connect
from mounts import assert_undamaged
from processes import wait_for
from stubs import open_stub

BLOCK = os.urandom(4 << 20)


def test_each_server_leads_a_fair_share_of_chains(tmp_path):
    with Cluster(tmp_path) as cluster, connect(cluster) as fs:
        paths = [f"/{number}" for number in range(900)]
        for path in paths:
            fs.write_bytes(path, b"x")
        leaders = collections.Counter(fs.chunks(path)[0].replicas[0] for path in paths)
    assert len(leaders) == 3
    assert min(leaders.values()) > 225


def test_rebalance_mend_racks_and_drain(tmp_path):
    def servers():
        found = {server["address"]: server for server in cluster.json("status")["chunkservers"]}
        return {name: found.get(address) for name, address in cluster.addresses.items()}

    def write():
        number = 0
        while not stop.wait(0.02):
            with open(mount / "log", "ab") as log:
                log.write(b"%d\n" % number)
            number += 1
        return number

    with Cluster(tmp_path, 2, ["--replicas", "2"]) as cluster, ThreadPoolExecutor() as pool:
        mount, stop = cluster.mount("a"), threading.Event()
        for number in range(16):
            (mount / str(number)).write_bytes(BLOCK[number:])
        refusal = cluster.gfs("drain", cluster.addresses["s1"], check=False)
        assert refusal.returncode == 1 and "add one first" in refusal.stderr

        cluster.add_chunkservers("s3")
        wait_for(lambda: time.sleep(1) or servers()["s3"]["replicas"] >= 4, 60, "rebalancing")
        writer = pool.submit(write)
        try:
            cluster.add_chunkservers("s4", options=["--rack", "other"])
            wait_for(lambda: time.sleep(1) or servers()["s4"]["replicas"] >= 16, 60, "a replica in each rack")
            cluster.gfs("drain", servers()["s2"]["id"], "--no-wait")
            cluster.gfs("drain", cluster.addresses["s2"], "--cancel")
            assert "safe to switch off" in cluster.gfs("drain", cluster.addresses["s1"]).stdout
            cluster.kill("s1")
            cluster.gfs("status")
        finally:
            stop.set()
        written = writer.result()

        assert servers()["s1"] is None and servers()["s2"]["state"] == "up"
        assert_undamaged(cluster)
        other = cluster.mount("b")
        assert (other / "log").read_bytes().split() == [b"%d" % number for number in range(written)]
        assert all((other / str(number)).read_bytes() == BLOCK[number:] for number in range(16))


async def test_no_chunk_set_aside_before_a_drain_brings_a_file_back(tmp_path):
    with Cluster(tmp_path, 1, ["--replicas", "1"]) as cluster:
        async with open_stub(cluster) as stub:
            new = {"parent": ROOT, "mode": stat.S_IFREG, "open": True}
            [spare] = (await stub.call(methods.MAKE, name=b"first", spares=1, **new)).spares
            await trio.to_thread.run_sync(cluster.add_chunkservers, "s2")
            await trio.to_thread.run_sync(cluster.gfs, "drain", cluster.addresses["s1"])
            handle = Grant.FromString(spare.lease.grant).handle
            await stub.call(
                methods.MAKE, {"deferred_ns": time.time_ns()}, name=b"second", spare=handle, **new
            )
            assert [server.address for server in (await stub.place(spare.ino)).servers] == [
                cluster.addresses["s2"]
            ]
