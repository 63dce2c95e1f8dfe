import json
import os
import shutil

import pytest

from gfs_proto.errors import SetupError
from gfs_server.storage.folder import MARKER, open_folder
from gfs_server.storage.rocks import RocksDisk


def start(path, kind="master"):
    with open_folder(path, kind) as folder:
        RocksDisk(folder.path / "db").close()
        folder.join("blue")
    return folder


def refused(path, text, kind="master"):
    def contents():
        return {file: (file.stat().st_mtime_ns, file.stat().st_size) for file in path.parent.rglob("*")}

    before = contents()
    with pytest.raises(SetupError, match=text) as caught:
        open_folder(path, kind)
    assert "\n" not in str(caught.value)
    assert contents() == before


@pytest.fixture
def path(tmp_path):
    return tmp_path / "data"


def test_identity_survives_a_restart(path):
    first = start(path)
    assert first.fresh
    assert path.stat().st_mode & 0o777 == 0o700
    with open_folder(path, "master") as again:
        assert (again.fresh, again.cluster, again.server_id) == (False, "blue", first.server_id)


def test_one_owner_at_a_time(path):
    with open_folder(path, "master"):
        refused(path, "in use")
    open_folder(path, "master").close()


def test_other_kind(path):
    start(path)
    refused(path, "belongs to a master", "chunkserver")


def test_newer_format(path):
    start(path)
    (path / MARKER).write_text(json.dumps({"format": 2}))
    refused(path, "upgrade")


@pytest.mark.parametrize("text", [b"", b"[]", b"\xff", b'{"format": 1}', b'{"format": "1"}'])
def test_damaged_marker(path, text):
    start(path)
    (path / MARKER).write_bytes(text)
    refused(path, "damaged")


def test_unrelated_files(path):
    (path / "lost+found").mkdir(parents=True)
    (path / "holiday\n.jpg").touch()
    refused(path, "unrelated")
    (path / "holiday\n.jpg").unlink()
    assert start(path).fresh


def test_not_a_directory(path):
    path.touch()
    refused(path, "not a directory")
    refused(path / "below", "not a directory")


def test_no_permission(path):
    path.mkdir(0o500)
    user = os.geteuid()
    os.seteuid(user or 65534)
    try:
        with pytest.raises(SetupError, match=r"(?i)permission"):
            open_folder(path, "master")
    finally:
        os.seteuid(user)


def test_lost_database(path):
    start(path)
    shutil.rmtree(path / "db")
    refused(path, "lost its database")


def test_a_crash_during_the_first_start_leaves_a_usable_folder(path):
    path.mkdir()
    (path / f"{MARKER}.new").write_text('{"for')
    with open_folder(path, "master") as first:
        (path / "db").mkdir()
    second = start(path)
    assert second.fresh
    assert second.server_id != first.server_id
