"""A group's whole life, with real etcd, processes and mounts."""

import contextlib
import shutil
import signal
import subprocess

import pytest
from click.testing import CliRunner

from apart import apart
from etcd import EtcdCluster
from gfsfuse.cli.main import main
from masters import WAIT_SECONDS, Site, assert_refused
from processes import send_signal, wait_for
from traffic import Traffic


@pytest.fixture
def site(tmp_path):
    with contextlib.closing(Site(tmp_path, masters=3)) as site:
        yield site


@pytest.fixture
def etcd(tmp_path):
    with contextlib.closing(EtcdCluster(tmp_path / "etcd", size=3, tls=True)) as etcd:
        yield etcd


def settled_leader(site):
    """The leader's number, once the other two stand by."""

    def settled(status):
        roles = sorted(master.role for master in status.masters)
        return roles == ["leader", "standby", "standby"] and not any("standby" in w for w in status.warnings)

    masters = site.until_status(settled).masters
    return site.addresses.index(next(master.address for master in masters if master.role == "leader"))


@pytest.fixture
def traffic(site):
    site.start_master(0, "--replicas=2")
    site.start_chunkservers(2)
    with apart(Traffic, site.mount("a"), site.mount("b")) as traffic:
        yield traffic


def test_mounts_work_on_while_a_single_master_becomes_a_group_fails_over_and_returns(site, etcd, traffic):
    traffic.wait_for_progress()

    assert site.stop("m0", signal.SIGTERM) == 0
    options = ["--replicas=2", *etcd.options]
    site.start_master(0, *options)
    site.until_status()
    for number in 1, 2:
        site.start_master(number, *options)
    traffic.wait_for_progress()

    leader = settled_leader(site)
    site.stop(f"m{leader}")
    etcd.kill(0)
    shutil.rmtree(site.folder / f"m{leader}")
    site.start_master(leader, *options)
    traffic.wait_for_progress()

    frozen = site.processes[f"m{settled_leader(site)}"]
    send_signal(frozen, signal.SIGSTOP)
    traffic.wait_for_progress()
    frozen.send_signal(signal.SIGCONT)
    traffic.wait_for_progress()

    leader = settled_leader(site)
    for number in sorted(range(3), key=lambda number: number == leader):
        assert site.stop(f"m{number}", signal.SIGTERM) == 0
    folder = site.folder / f"m{leader}"
    assert_refused(site.gfs("master", "--dir", folder), "belongs to a group")
    assert site.gfs("metadata", "detach", "--dir", folder, *etcd.options).returncode == 0
    site.start_master(leader, "--replicas=2")
    traffic.wait_for_progress()
    traffic.finish()


def test_a_stale_mount_reads_while_etcd_has_no_quorum_and_changes_resume_after(site, etcd):
    site.start_master(0, "--replicas=1", *etcd.options)
    site.start_chunkservers(1)
    writer, reader = site.mount("a"), site.mount("b", "ro,stale")
    (writer / "folder").mkdir()
    (writer / "folder" / "early").write_text("early")
    assert (reader / "folder" / "early").stat().st_size == len("early")

    for number in 1, 2:
        etcd.freeze(number)
    wait_for(lambda: "no longer leading" in (site.folder / "m0.log").read_text(), WAIT_SECONDS)
    assert [path.read_text() for path in (reader / "folder").iterdir()] == ["early"]

    with subprocess.Popen(["flock", reader / "folder" / "early", "true"]) as locker:
        try:
            with pytest.raises(subprocess.TimeoutExpired):
                locker.wait(1)
        finally:
            for number in 1, 2:
                etcd.thaw(number)
    assert locker.returncode == 0
    (writer / "late").write_text("late")
    assert (reader / "late").read_text() == "late"


@pytest.mark.parametrize(
    ("options", "words"),
    [
        (["--etcd", "127.0.0.1:1"], "give --etcd-ca"),
        (["--etcd", "https://127.0.0.1:1", "--insecure"], "give --etcd-ca"),
        (["--etcd", "127.0.0.1:1", "--insecure", "--etcd-ca", "ca.pem"], "give --etcd-ca"),
        (["--etcd", " , ", "--insecure"], "names no member"),
        (["--etcd", "127.0.0.1:port", "--insecure"], "no valid port"),
        (["--etcd-ca", "ca.pem"], "add --etcd"),
    ],
)
def test_mistaken_options_touch_no_folder(tmp_path, options, words):
    result = CliRunner().invoke(main, ["master", "--dir", str(tmp_path / "m"), *options])
    assert result.exit_code == 1
    assert words in result.stderr
    assert not (tmp_path / "m").exists()
