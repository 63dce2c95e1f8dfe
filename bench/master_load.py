"""Measures one master on loopback: durable creates, and its restart and memory with many files.

The many files are written straight into the servers' folders, by the code that the servers use, since making
them through a mount would take an hour.
"""

import contextlib
import json
import os
import socket
import stat
import subprocess
import tempfile
import time
from concurrent.futures import ProcessPoolExecutor
from functools import partial
from pathlib import Path

import click
import trio

from gfs_proto import limits, methods
from gfs_proto.access import Caller, new_inode
from gfs_proto.admin_pb2 import GetStatus
from gfs_proto.attrs import ROOT
from gfs_proto.credentials import Credentials
from gfs_proto.errors import PeerError
from gfs_proto.identity import Role
from gfs_proto.master_pb2 import Make
from gfs_proto.metadata_pb2 import Mark
from gfs_proto.rpc import Handlers
from gfs_proto.transport import open_network
from gfs_proto.tuning import tune_process
from gfs_proto.world import World
from gfs_server.chunkserver.replicas import open_replicas
from gfs_server.master import chunks, keys, tree
from gfs_server.master.journal import LocalLog
from gfs_server.master.master import lead
from gfs_server.master.state import Settings
from gfs_server.master.txn import transact
from gfs_server.storage.folder import MARKER
from gfs_server.storage.rocks import RocksDisk
from gfsfuse.client.session import Target
from gfsfuse.vfs.vfs import open_vfs

ROOT_USER = Caller(0, 0)
DISKS = "disk1", "disk2", "disk3"
_DIRECTORY_FILES = 1000


@contextlib.contextmanager
def running(folder, address, *names):
    processes = []
    try:
        for name in names:
            role = ["master", "--listen", address]
            if name in DISKS:
                role = ["chunkserver", "--master", address, "--listen", "127.0.0.1:0"]
            processes.append(
                subprocess.Popen(["gfs", *role, "--dir", folder / name], stderr=subprocess.DEVNULL)
            )
        yield processes
    finally:
        for process in processes:
            process.terminate()
            process.wait()


async def await_status(address, condition):
    while not os.path.exists(os.environ["GFS_CREDENTIALS"]):  # noqa: ASYNC110, ASYNC240
        await trio.sleep(0.05)
    async with open_network(Credentials.load()) as network:
        with trio.fail_after(300):
            while True:
                with contextlib.suppress(PeerError):
                    peer = await network.connect(address, Handlers(), Role.MASTER)
                    while not condition(await peer.call(methods.GET_STATUS, GetStatus())):  # noqa: ASYNC110
                        await trio.sleep(0.1)
                    return
                await trio.sleep(0.05)


def all_reported(status):
    return sum(server.reported for server in status.chunkservers) == len(DISKS)


async def create_for(address, seconds, tasks):
    """Each task waits for one file to be durable before it makes the next."""
    made = 0
    async with (
        open_network(Credentials.load()) as network,
        open_vfs(World(network), Target([address])) as vfs,
    ):

        async def create(name):
            nonlocal made
            directory, _ = await vfs.names.make(
                vfs.root, Make(name=name, mode=stat.S_IFDIR | 0o755), ROOT_USER
            )
            while trio.current_time() < end:
                request = Make(
                    parent=directory.ino, name=b"%d" % (made := made + 1), mode=stat.S_IFREG | 0o644
                )
                await vfs.session.call(methods.MAKE, request, ROOT_USER)

        end = trio.current_time() + seconds
        async with trio.open_nursery() as nursery:
            for number in range(tasks):
                nursery.start_soon(create, b"%d-%d" % (os.getpid(), number))
    return made


def creator(address, seconds):
    tune_process()
    return trio.run(create_for, address, seconds, 64)


def add_directory(txn, members, handles):
    def add(parent, name, mode):
        inode = new_inode(txn.count(keys.LAST_INO), parent, mode, 0, ROOT_USER, txn.now_ns)
        inode.replicas = len(members)
        tree.attach(txn, parent, name, inode)
        return inode

    directory = add(txn.inode(ROOT), b"many-%d" % len(handles), stat.S_IFDIR | 0o755)
    for number in range(_DIRECTORY_FILES):
        inode, chunk = add(directory, b"%d" % number, stat.S_IFREG | 0o644), chunks.new(txn, members)
        chunks.add_extent(txn, inode, chunk, 0, limits.CHUNK_BYTES)
        chunks.advance(txn, chunk, Mark(written=chunk.version, serial=1, length=1, stored=1))
        chunks.save(txn, chunk)
        handles.append(chunk.handle)


async def seed_master(folder, files):
    members, handles = [json.loads((folder / name / MARKER).read_text())["server_id"] for name in DISKS], []
    with contextlib.closing(RocksDisk(folder / "master" / "db")) as disk:
        async with (
            open_network(None) as network,
            lead(World(network), disk, LocalLog(), Settings()) as master,
        ):
            while len(handles) < files:
                await transact(master.state, partial(add_directory, members=members, handles=handles))
    return handles


def seed_chunkserver(path, handles):
    with open_replicas(path) as replicas:
        for number, handle in enumerate(handles, 1):
            replicas.mutate(handle, handle, 1, [(0, b"x")])
            if number % 10_000 == 0 or number == len(handles):
                trio.run(replicas.disk.sync)


def in_child(function, *arguments):
    """gRPC does not survive a fork, so this process never starts it."""
    with ProcessPoolExecutor(1) as pool:
        return pool.submit(trio.run, function, *arguments).result()


def answers(_):
    return True


@click.command(help=__doc__)
@click.option("--files", default=1_000_000, show_default=True, type=click.IntRange(0))
@click.option("--seconds", default=5, show_default=True, help="Of creating.")
def main(files, seconds):
    with socket.create_server(("127.0.0.1", 0)) as probe:
        address = f"127.0.0.1:{probe.getsockname()[1]}"
    with tempfile.TemporaryDirectory(prefix="gfs-bench-") as name, ProcessPoolExecutor(2) as pool:
        folder = Path(name)
        os.environ["GFS_CREDENTIALS"] = str(folder / "credentials.pem")
        with running(folder, address, "master"):
            in_child(await_status, address, answers)
            with running(folder, address, *DISKS):
                in_child(await_status, address, all_reported)
                made = sum(pool.map(creator, [address] * 2, [seconds] * 2))
        click.echo(f"durable creates, 128 at a time from 2 clients: {made / seconds:,.0f}/s")
        handles = in_child(seed_master, folder, files)
        list(pool.map(seed_chunkserver, [folder / disk for disk in DISKS], [handles] * len(DISKS)))
        with running(folder, address, *DISKS):
            time.sleep(5)
            started = time.monotonic()
            with running(folder, address, "master") as (master,):
                for what, condition in ("answers", answers), ("has checked every replica", all_reported):
                    in_child(await_status, address, condition)
                    click.echo(
                        f"with {files:,} files, a new master {what} in {time.monotonic() - started:.1f} s"
                    )
                peak = next(
                    line
                    for line in Path(f"/proc/{master.pid}/status").read_text().split("\n")
                    if "VmHWM" in line
                )
                click.echo(f"its peak memory: {int(peak.split()[1]) // 1024} MiB")


if __name__ == "__main__":
    main()
