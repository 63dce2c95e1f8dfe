"""The backup's file, and the whole drill on a real cluster."""

import contextlib
import errno
import gzip
import os
import random
import shutil
import stat

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from gfs_proto import limits, methods
from gfs_proto.errors import PeerError, SetupError
from gfs_proto.identity import Role
from gfs_proto.rpc import Handlers
from gfs_proto.standby_pb2 import Backup
from gfs_server.master import backup, keys
from gfs_server.master.copies import Copies, to_rows
from gfs_server.master.home import open_home
from gfs_server.master.restore import restore_backup
from gfs_server.storage.disk import scan_all
from masters import Site, assert_refused
from sim.network import Fabric

ROWS = {keys.CLUSTER: b"c1", keys.INDEX: (7).to_bytes(8), b"e1": b"one", b"e2": b""}
PAGE = to_rows(ROWS).SerializeToString()
PLAIN = backup.MAGIC + backup.FORMAT.to_bytes(4) + len(PAGE).to_bytes(4) + PAGE + bytes(4)
FILE = gzip.compress(PLAIN, mtime=0)


def read_or_refuse(path, data):
    path.write_bytes(data)
    with contextlib.suppress(SetupError):
        return list(backup.read(path))
    return None


def test_no_cut_or_flipped_bit_gives_other_rows(tmp_path):
    path = tmp_path / "backup"
    assert read_or_refuse(path, FILE) == [ROWS]
    for at in range(len(FILE)):
        assert read_or_refuse(path, FILE[:at]) is None
        for bit in range(8):  # a few lie in fields of gzip's that mean nothing
            assert read_or_refuse(path, FILE[:at] + bytes([FILE[at] ^ 1 << bit]) + FILE[at + 1 :]) in (
                None,
                [ROWS],
            )


@settings(max_examples=200, derandomize=True, deadline=None, database=None)
@given(st.integers(0, len(PLAIN)), st.binary(min_size=1, max_size=20), st.integers(0, 20))
def test_any_contents_are_read_or_refused(tmp_path_factory, at, inserted, dropped):
    data = gzip.compress(PLAIN[:at] + inserted + PLAIN[at + dropped :])
    batches = read_or_refuse(tmp_path_factory.getbasetemp() / "fuzzed-backup", data)
    assert batches is None or gzip.decompress(data).endswith(bytes(4))


async def test_a_bad_file_or_a_used_folder_is_refused_and_nothing_changes(tmp_path):
    path, folder = tmp_path / "backup", tmp_path / "m"
    for data, words in (FILE[:-1], "damaged"), (gzip.compress(backup.MAGIC + (2).to_bytes(4)), "format 2"):
        path.write_bytes(data)
        with pytest.raises(SetupError, match=words):
            await restore_backup(path, folder)
        assert not folder.exists()
    path.write_bytes(FILE)
    assert await restore_backup(path, folder) == ("c1", 7, len(ROWS))
    with pytest.raises(SetupError, match="already"):
        await restore_backup(path, folder)


def test_a_backup_replaces_only_a_backup(tmp_path):
    (tmp_path / "old").write_bytes(FILE)
    backup.check_target(tmp_path / "old")
    (tmp_path / "notes").write_text("mine")
    with pytest.raises(SetupError, match="not a metadata backup"):
        backup.check_target(tmp_path / "notes")


@contextlib.asynccontextmanager
async def serving_copies(home, after_page=lambda call: None):
    """Yields a function that connects to a master that only gives backups."""
    fabric, handlers = Fabric(random.Random(1)), Handlers()
    with contextlib.closing(Copies(home)) as copies:
        handlers.add(methods.BACKUP, lambda call: (copies.answer(call), after_page(call)))
        async with fabric.open("m") as server, fabric.open("c") as client:
            await server.listen("m:1", handlers, lambda peer: None)
            yield lambda: client.connect("m:1", Handlers(), Role.MASTER)


async def test_a_backup_is_of_one_moment_whatever_is_written_meanwhile(tmp_path):
    rows = {b"e%05d" % number: b"old" for number in range(3 * limits.INVENTORY_PAGE)}
    with open_home(tmp_path / "m") as home:
        home.disk.write(ROWS | rows | {keys.GROUP: b"group"})
        async with serving_copies(home, lambda _: home.disk.write(dict.fromkeys(rows, b"new"))) as connect:
            await backup.save(await connect(), tmp_path / "backup")
    assert stat.S_IMODE((tmp_path / "backup").stat().st_mode) == 0o600
    await restore_backup(tmp_path / "backup", tmp_path / "restored")
    with open_home(tmp_path / "restored") as home:
        found = dict(scan_all(home.disk, b"", b"\xff"))
    assert found.pop(keys.LAST_INO)
    assert found == ROWS | rows


async def test_a_broken_backup_keeps_the_old_file_and_frees_its_checkpoint(tmp_path):
    (tmp_path / "backup").write_bytes(FILE)
    with open_home(tmp_path / "m") as home:
        home.disk.write({b"e%05d" % number: b"" for number in range(2 * limits.INVENTORY_PAGE)})
        async with serving_copies(home, lambda call: call.peer.close()) as connect:
            with pytest.raises(PeerError):
                await backup.save(await connect(), tmp_path / "backup")
            assert not list((tmp_path / "m").glob("db.*"))
        async with serving_copies(home) as connect:
            for _ in range(limits.CHECKPOINTS_MAX):
                await (await connect()).call(methods.BACKUP, Backup())
            with pytest.raises(PeerError, match="too many"):
                await (await connect()).call(methods.BACKUP, Backup())
    assert (tmp_path / "backup").read_bytes() == FILE
    assert sorted(os.listdir(tmp_path)) == ["backup", "m"]


def test_the_drill(tmp_path):
    with contextlib.closing(Site(tmp_path, masters=1)) as site:
        site.start_master(0, "--replicas=2")
        site.start_chunkservers(2)
        old, data = site.mount("a"), random.Random(1).randbytes(3 * limits.MIB)

        def back_up(name):
            assert site.gfs("metadata", "backup", tmp_path / name).returncode == 0

        def restore(name):
            site.stop("m0")
            shutil.rmtree(tmp_path / "m0")
            assert site.gfs("metadata", "restore", tmp_path / name, "--dir", tmp_path / "m0").returncode == 0
            site.start_master(0, "--replicas=2")
            return site.until_status(lambda s: sum(server.reported for server in s.chunkservers) == 2)

        (old / "kept").write_bytes(data)
        (old / "log").write_bytes(b"before\n")
        back_up("first")
        with open(old / "log", "ab") as log:
            log.write(b"after\n")
        (old / "newer").write_bytes(b"newer")
        back_up("second")
        descriptor = os.open(old / "newer", os.O_RDWR | os.O_SYNC)
        assert_refused(
            site.gfs("metadata", "restore", tmp_path / "first", "--dir", tmp_path / "m0"), "in use"
        )

        assert restore("first").unclaimed
        new = site.mount("b")
        assert sorted(os.listdir(new)) == ["kept", "log"]
        assert (new / "kept").read_bytes() == data
        assert (new / "log").read_bytes() == b"before\nafter\n"
        (new / "fresh").write_bytes(b"fresh")
        with pytest.raises(OSError) as refused:
            os.ftruncate(descriptor, 0)
        assert refused.value.errno in (errno.EIO, errno.ESTALE)
        with contextlib.suppress(OSError):
            os.close(descriptor)
        assert (new / "fresh").read_bytes() == b"fresh"

        assert restore("second").unclaimed  # the first restore has destroyed nothing that this one needs
        assert (site.mount("c") / "newer").read_bytes() == b"newer"

        def replicas(status):
            return sum(server.replicas for server in status.chunkservers)

        before = replicas(site.until_status())
        assert site.gfs("metadata", "confirm").returncode == 0
        site.until_status(lambda status: not status.unclaimed and replicas(status) < before)
        assert (tmp_path / "c" / "kept").read_bytes() == data
