"""Processes with different protocol versions: on a real cluster, and in the simulation."""

import os
import subprocess
from unittest import mock

import trio

from cluster import BIN, Cluster
from gfs_proto.protocol_version import PROTOCOL_VERSION
from gfsfuse.client import session
from masters import assert_refused
from processes import free_address
from sim.stories import story

NEXT_VERSION = PROTOCOL_VERSION + 1


def test_each_program_reports_a_mismatch_in_one_line(tmp_path):
    site_directory, mountpoint = tmp_path / "site", tmp_path / "mountpoint"
    site_directory.mkdir()
    mountpoint.mkdir()
    (site_directory / "sitecustomize.py").write_text(
        f"from gfs_proto import protocol_version\nprotocol_version.PROTOCOL_VERSION = {NEXT_VERSION}\n"
    )
    library_script = """if True:
        import gfsfuse
        try:
            gfsfuse.connect()
        except gfsfuse.ConnectError as error:
            raise SystemExit(error)
    """
    expected = f"version {PROTOCOL_VERSION} and the client uses protocol version {NEXT_VERSION};"
    with Cluster(tmp_path, chunkservers=0) as cluster:
        cluster.mounts.append(mountpoint)  # unmounted at the end if the mount succeeds by mistake
        for program, *arguments in (
            ["gfs", "status"],
            ["gfs", "du", cluster.url()],
            ["gfs", "chunkserver", "--dir", tmp_path / "s1", "--listen", free_address()],
            ["mount.gfs", cluster.master, mountpoint],
            ["python", "-c", library_script],
        ):
            environment = cluster.env | {"PYTHONPATH": str(site_directory)}
            result = subprocess.run(
                [BIN / program, *arguments],
                env=environment,
                capture_output=True,
                text=True,
                timeout=60,
                check=False,
            )
            assert_refused(result, expected)


async def restart_with_version(sim, process, version):
    await process.kill()
    sim.fabric.protocol_versions[process.host] = version
    process.start()


@story
async def test_clients_wait_for_a_master_with_their_version(sim, a, b):
    (master,) = sim.masters
    async with a.open("/f", os.O_CREAT | os.O_WRONLY | os.O_APPEND) as handle, trio.open_nursery() as nursery:
        await a.append(handle, [b"one"])
        with mock.patch.object(session.log, "error") as log_error:
            await restart_with_version(sim, master, NEXT_VERSION)
            nursery.start_soon(b.mkdir, "/directory")
            await trio.sleep(5)
        assert nursery.child_tasks, "a master with another version served a request"
        assert not sim.master.state.up, "a master with another version registered a chunkserver"
        assert log_error.call_count == len(sim.clients)
        assert f"server uses protocol version {NEXT_VERSION}" in str(log_error.call_args.args[-1])
        await restart_with_version(sim, master, PROTOCOL_VERSION)
        await a.append(handle, [b"two"])
    assert await b.read_all("/f") == b"onetwo"
    assert await a.find("/directory")
