import dataclasses
import os
import time
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import pytest
from hypothesis import HealthCheck, given, settings
from hypothesis import strategies as st

from gfs_proto import certificates
from gfs_proto.credentials import Credentials, default_path, write_private
from gfs_proto.errors import SetupError
from gfs_proto.identity import ALL_ROLES, ISSUED_ROLES, Identity, Role

quick = settings(
    max_examples=40,
    derandomize=True,
    deadline=None,
    database=None,
    suppress_health_check=[HealthCheck.function_scoped_fixture],
)


@pytest.fixture
def authority(tmp_path):
    return Credentials.create_authority(tmp_path / "gfs" / "credentials.pem")


def test_racing_first_starts_agree_on_one_private_file(tmp_path):
    path = tmp_path / "new" / "credentials.pem"
    with ThreadPoolExecutor(4) as pool:
        (only,) = set(pool.map(Credentials.create_authority, [path] * 4))
    assert only.identity.role == ALL_ROLES and only.can_issue and not only.identity.confined
    assert path.stat().st_mode & 0o777 == 0o600
    assert list(path.parent.iterdir()) == [path]
    assert "BEGIN" not in repr(only)


@quick
@given(st.sampled_from(list(ISSUED_ROLES.values())), st.binary(), st.booleans(), st.booleans())
def test_an_issued_file_carries_its_limits_and_cannot_issue(authority, role, subdir, read_only, squash_root):
    wanted = Identity(0, role, subdir, read_only, squash_root)
    identity, pem = authority.issue(wanted, days=2)
    path = authority.path.with_name(f"{identity.id}.pem")
    write_private(path, pem.replace(b"\n", b"\r\n"))
    loaded = Credentials.load(path)
    assert loaded.identity == dataclasses.replace(wanted, id=identity.id, expires=identity.expires)
    assert 0 < identity.id < 1 << 63 and loaded.cluster == authority.cluster
    assert authority.authority_key_pem not in pem
    with pytest.raises(SetupError, match="authority"):
        loaded.issue(Role.CLIENT)


def test_an_expired_authority_is_refused_until_renewed(authority, monkeypatch):
    authority.renew(days=1)
    later = time.time() + 2 * 86_400
    with monkeypatch.context() as patch:
        patch.setattr(time, "time", lambda: later)
        with pytest.raises(SetupError, match=r"expired.*renew"):
            Credentials.load(authority.path)
        expired = Credentials.load(authority.path, allow_expired=True)
    renewed = expired.renew()
    assert renewed.identity.expires > later
    assert (renewed.cluster, renewed.identity.id) == (authority.cluster, authority.identity.id)


@pytest.mark.parametrize("newline", [b"\r\n", b"\r", b"  \n", b"\n\t"])
def test_a_pasted_file_means_the_same(authority, tmp_path, newline):
    identity, pem = authority.issue(Role.CLIENT)
    write_private(tmp_path / "pasted.pem", pem.replace(b"\n", newline))
    assert Credentials.load(tmp_path / "pasted.pem").identity == identity


def test_a_file_is_never_overwritten(authority):
    with pytest.raises(SetupError, match="exists"):
        write_private(authority.path, b"other")
    assert Credentials.create_authority(authority.path) == authority


def test_an_unusable_file_gets_one_line(authority, tmp_path):
    other = Credentials.create_authority(tmp_path / "other.pem")
    write_private(tmp_path / "empty", b"")
    write_private(tmp_path / "mixed", authority.key_pem + authority.certificate_pem + other.authority_pem)
    write_private(tmp_path / "rekeyed", certificates.new_key() + other.certificate_pem + other.authority_pem)
    os.mkfifo(tmp_path / "fifo", 0o600)
    other.path.chmod(0o644)
    causes = {"absent": "no credentials", "gfs": "directory", "fifo": "regular", "other.pem": "chmod 600"}
    for name, cause in (causes | dict.fromkeys(["empty", "mixed", "rekeyed"], "damaged")).items():
        with pytest.raises(SetupError, match=cause):
            Credentials.load(tmp_path / name)


@quick
@given(st.floats(0, 1), st.integers(0, 5), st.sampled_from([b"", b"A", b"z", b"-", b"\n", b"\xff"]))
def test_damage_is_refused_or_changes_nothing(authority, place, dropped, inserted):
    pem = bytearray(authority.path.read_bytes())
    start = int(place * len(pem))
    pem[start : start + dropped] = inserted
    path = authority.path.with_name("damaged.pem")
    path.unlink(missing_ok=True)
    write_private(path, pem)
    try:
        loaded = Credentials.load(path)
    except SetupError:
        return
    assert (loaded.identity, loaded.cluster) == (authority.identity, authority.cluster)


@pytest.mark.parametrize(
    "user, environment, expected",
    [
        (0, {"GFS_CREDENTIALS": "/x.pem"}, "/x.pem"),
        (0, {"XDG_CONFIG_HOME": "/c"}, "/etc/gfs/credentials.pem"),
        (1000, {"XDG_CONFIG_HOME": "/c"}, "/c/gfs/credentials.pem"),
        (1000, {"HOME": "/h", "GFS_CREDENTIALS": ""}, "/h/.config/gfs/credentials.pem"),
    ],
)
def test_the_default_path(monkeypatch, user, environment, expected):
    with monkeypatch.context() as patch:
        patch.setattr(os, "geteuid", lambda: user)
        patch.setattr(os, "environ", environment)
        assert default_path() == Path(expected)
