"""The current code reads all of the data that each released format stores.

`write_format_fixture.py` wrote each archive, using the release that introduced its format. Never regenerate
one: it would then test the current code against itself.
"""

import errno
import fcntl
import json
import os
import shutil
import subprocess
import tempfile
from pathlib import Path

import pytest

from cluster import Cluster
from manifest import describe_metadata, describe_tree
from mounts import assert_undamaged, opened, read_from_servers, refused

FIXTURES = Path(__file__).with_name("fixtures")
RELEASED_FORMATS = [1]


@pytest.fixture(params=RELEASED_FORMATS, ids="format-{}".format)
def directory(request):
    with tempfile.TemporaryDirectory(prefix="gfs-") as name:
        archive = FIXTURES / f"format-{request.param}.tar.xz"
        subprocess.run(["tar", "--extract", "--no-same-owner", "--file", archive, "-C", name], check=True)
        yield Path(name)


@pytest.fixture
def manifest(directory):
    return json.loads((directory / "manifest.json").read_text())


def assert_trash_is_restorable(cluster, mount, manifest):
    cluster.gfs("trash", "restore", mount / "removed")
    assert describe_tree(mount / "removed", ignored_fields=["st_ctime_ns"]) == manifest["removed_tree"]


def assert_settings_are_enforced(mount):
    with refused(errno.EROFS):
        (mount / "snapshot" / "linked").write_text("changed")
    (mount / "quota" / "second").touch()
    (mount / "quota" / "third").touch()
    with refused(errno.EDQUOT):
        (mount / "quota" / "fourth").touch()


def assert_credentials_are_enforced(cluster):
    cluster.gfs("du", cluster.url(), "--credentials", cluster.folder / "client.pem")
    result = cluster.gfs("du", cluster.url(), "--credentials", cluster.folder / "revoked.pem", check=False)
    assert result.returncode == 1 and "been revoked" in result.stderr, result.stderr
    restricted = cluster.mount("restricted", f"credentials={cluster.folder / 'restricted.pem'}")
    assert (restricted / "linked").read_text() == "one inode, three names"
    with refused(errno.EROFS):
        (restricted / "new").touch()


def assert_files_are_writable(cluster, mount, manifest):
    """A write to a chunk that a snapshot shares must leave the snapshot unchanged."""
    path = mount / "project" / "src" / "random-65535"
    expected = b"changed" + path.read_bytes()[7:]
    with opened(path) as descriptor:
        os.pwrite(descriptor, b"changed", 0)
    assert read_from_servers(path) == expected
    name = "snapshot/src/random-65535"
    assert describe_tree(cluster.mount("b") / name) == {".": manifest["tree"][name]}
    offset = cluster.gfs("append", mount / "log", input="appended\n").stdout
    assert int(offset) == manifest["tree"]["log"]["st_size"]


def test_data_directories_open_after_a_crash(directory, manifest):
    with Cluster(directory, chunkservers=0) as cluster:
        with pytest.MonkeyPatch.context() as patch:
            patch.setitem(cluster.env, "GFS_CREDENTIALS", str(directory / "chunkserver.pem"))
            cluster.add_chunkservers("s1", "s2", "s3")
        mount = cluster.mount("a")
        with opened(mount / "unclosed" / "file", os.O_RDONLY) as descriptor:
            fcntl.flock(descriptor, fcntl.LOCK_EX)  # held by the session that crashed
        assert (mount / "unclosed" / "file").read_text() == manifest["unclosed_text"]

        # The manifest describes the moment of the backup, which is before that file was created.
        tree, metadata = describe_tree(mount), describe_metadata(cluster)
        del tree["unclosed/file"]
        for field in "st_mtime_ns", "st_ctime_ns":
            tree["unclosed"][field] = manifest["tree"]["unclosed"][field]
        (root_usage,) = (usage for usage in metadata["usage"] if usage["path"] == "/")
        root_usage["bytes"] -= len(manifest["unclosed_text"])
        root_usage["files"] -= 1
        assert tree == manifest["tree"]
        assert metadata == manifest["metadata"]
        cluster.gfs("fsck")

        assert_trash_is_restorable(cluster, mount, manifest)
        assert_settings_are_enforced(mount)
        assert_credentials_are_enforced(cluster)
        assert_files_are_writable(cluster, mount, manifest)
        assert_undamaged(cluster)


def test_backup_restores(directory, manifest):
    shutil.rmtree(directory / "m")
    cluster = Cluster(directory)
    cluster.gfs("metadata", "restore", directory / "backup.gz", "--dir", directory / "m")
    with cluster:
        mount = cluster.mount("a")
        assert describe_tree(mount) == manifest["tree"]
        assert describe_metadata(cluster) == manifest["metadata"]
        assert_trash_is_restorable(cluster, mount, manifest)
        cluster.gfs("fsck")
