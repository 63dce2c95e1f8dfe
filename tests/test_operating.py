"""The operating commands, metrics, health checks and status page, against real processes."""

import contextlib
import fcntl
import html
import json
import os
import re
import socket
import subprocess
import sys
import time
import urllib.request
from concurrent.futures import ThreadPoolExecutor

import grpc
import pytest
from grpc_health.v1.health_pb2 import HealthCheckRequest, HealthCheckResponse
from grpc_health.v1.health_pb2_grpc import HealthStub
from prometheus_client.parser import text_string_to_metric_families

from cluster import Cluster
from etcd import EtcdCluster
from gfs_proto.certificates import SERVER_NAMES
from gfs_proto.credentials import Credentials
from gfs_proto.identity import Role
from processes import free_address, listens, mostly, wait_for

RACK = "<img src=x onerror=\"document.title='run'\">\x1b[2J"
DATA = os.urandom(1 << 20)


@pytest.fixture(scope="module")
def cluster(tmp_path_factory):
    http = {}
    http["m"] = free_address()
    with Cluster(tmp_path_factory.mktemp("c"), 1, ["--replicas", "2", "--http", http["m"]]) as cluster:
        http["s2"] = free_address()
        cluster.add_chunkservers("s2", options=["--rack", RACK, "--http", http["s2"]])
        http["a"] = free_address()
        cluster.http, cluster.a = http, cluster.mount("a", f"metrics={http['a']}")
        (cluster.a / "payroll").mkdir()
        (cluster.a / "payroll" / "line\nbreak").write_bytes(DATA)
        wait_for(lambda: metrics(cluster, "m")["gfs_used_bytes",] == 2 * len(DATA))  # by heartbeat
        wait_for(lambda: metrics(cluster, "m")["gfs_file_bytes",] == len(DATA))
        yield cluster


def get(cluster, name, path):
    opener = urllib.request.build_opener(urllib.request.ProxyHandler({}))
    with opener.open(f"http://{cluster.http[name]}{path}", timeout=20) as response:
        return response.read().decode()


def metrics(cluster, name):
    families = text_string_to_metric_families(get(cluster, name, "/metrics"))
    return {(s.name, *s.labels.values()): s.value for family in families for s in family.samples}


def test_status_of_a_healthy_cluster(cluster):
    text, status = cluster.gfs("status").stdout, cluster.json("status")
    assert "is healthy" in text and "one machine" in text and r"\x1b[2J" in text
    assert (status["bytes"], status["used_bytes"], status["sessions"]) == (len(DATA), 2 * len(DATA), 1)
    assert status["masters"] == [{"address": cluster.master, "role": "leader", "lag": 0}]
    assert [(server["rack"], server["state"]) for server in status["chunkservers"]] == [
        ("", "up"),
        (RACK, "up"),
    ]


def test_a_list_of_masters_is_tried_in_turn(cluster):
    assert cluster.gfs("clients", "--master", f" {free_address()}, {cluster.master}\r\n").returncode == 0


def test_metrics_of_each_process(cluster):
    master, chunkserver, mount = (metrics(cluster, name) for name in ("m", "s2", "a"))
    assert (master["gfs_health",], master["gfs_file_bytes",]) == (0, len(DATA))
    assert chunkserver["gfs_chunkserver_written_bytes_total",] == len(DATA)
    assert mount["gfs_mount_connected",] == 1
    assert (
        mount["gfs_calls_made_seconds_count", "Make"] == master["gfs_calls_served_seconds_count", "Make"] > 0
    )
    assert all(process["process_resident_memory_bytes",] > 0 for process in (master, chunkserver, mount))


def test_the_page_in_a_browser(cluster, tmp_path):
    def plotted():
        (cluster.a / "busy").write_bytes(DATA[:4096])
        return any(
            sample["written_bytes"] for sample in json.loads(get(cluster, "m", "/status.json"))["history"]
        )

    wait_for(plotted)
    url, log = f"http://{cluster.http['m']}/", tmp_path / "requests.json"
    browser = ["chromium", "--headless", "--no-sandbox", "--disable-gpu", f"--user-data-dir={tmp_path}"]
    browser += ["--no-proxy-server", "--host-resolver-rules=MAP * ~NOTFOUND, EXCLUDE 127.*"]
    browser += ["--enable-logging=stderr", f"--log-net-log={log}", "--virtual-time-budget=1500"]
    done = subprocess.run(
        [*browser, "--dump-dom", url], capture_output=True, text=True, timeout=120, check=True
    )
    page = done.stdout
    assert "CONSOLE" not in done.stderr
    assert "<title>healthy" in page and "leader" in page and "payroll" not in page
    assert "<img" not in page and html.escape(RACK, quote=False) in page
    heights = re.findall(r",([0-9.]+)", re.findall(r'<polyline class="second" points="([^"]*)"', page)[0])
    assert min(map(float, heights)) < 100  # the writing shows in the plot
    events = [event.get("params", {}) for event in json.loads(log.read_text())["events"]]
    loaded = {
        event["url"] for event in events if event.get("initiator") == url.rstrip("/") and "url" in event
    }
    assert loaded == {url + name for name in ("page.css", "page.js", "status.json")}


@pytest.mark.parametrize(
    ("request_bytes", "answer"),
    [
        (b"POST / HTTP/1.0\r\n\r\n", b"HTTP/1.1 405"),
        (b"GET /../page.js HTTP/1.0\r\n\r\n", b"HTTP/1.1 404"),
        (b"HEAD /metrics?x HTTP/1.0\r\n\r\n", b"HTTP/1.1 200"),
        (b"\x16\x03\x01 not HTTP\r\n\r\n", b""),
    ],
)
def test_http_only_reads_and_a_silent_reader_holds_up_nobody(cluster, request_bytes, answer):
    place = tuple(cluster.http["m"].split(":"))
    with socket.create_connection(place), socket.create_connection(place, timeout=9) as connection:
        connection.sendall(request_bytes)
        assert connection.recv(12) == answer


def health(cluster, name):
    own, role = Credentials.load(cluster.credentials), Role.MASTER if name == "m" else Role.CHUNKSERVER
    secret = grpc.ssl_channel_credentials(own.authority_pem, own.key_pem, own.certificate_pem)
    options = [("grpc.ssl_target_name_override", SERVER_NAMES[role]), ("grpc.enable_http_proxy", 0)]
    with grpc.secure_channel(cluster.addresses[name], secret, options) as channel:
        answer = HealthStub(channel).Check(HealthCheckRequest(), timeout=20, wait_for_ready=True)
    return HealthCheckResponse.ServingStatus.Name(answer.status)


def test_grpc_health_says_serving_only_when_it_is_true(cluster):
    assert [health(cluster, name) for name in ("m", "s1")] == ["SERVING"] * 2
    address = cluster.addresses["waiting"] = free_address()
    place = ["--dir", cluster.folder / "waiting", "--listen", address]
    cluster.commands["waiting"] = ["gfs", "chunkserver", "--master", free_address(), *place]
    cluster.spawn("waiting")
    wait_for(lambda: listens(address), 60)
    assert health(cluster, "waiting") == "NOT_SERVING"
    cluster.stop("waiting")


def test_a_slow_call_has_one_id_in_both_logs(cluster):
    def story(number):
        (b / "payroll").stat()
        with ThreadPoolExecutor() as pool, cluster.frozen("b"):  # the master must reach it before it answers
            change = pool.submit((cluster.a / "payroll").chmod, 0o750 + number)
            time.sleep(1.5)
        change.result()
        made, served = (set(re.findall(r"slow call: SetAttr (\w+) ", cluster.log(name))) for name in "am")
        assert made & served

    b = cluster.mount("b")
    mostly(story)
    cluster.stop("b")


def test_clients_names_the_holder_of_a_lock(cluster):
    with open(cluster.a / "payroll" / "line\nbreak", "r+b") as file:
        fcntl.lockf(file, fcntl.LOCK_EX, 10, 5)
        [client], text = cluster.json("clients"), cluster.gfs("clients").stdout
    [lock] = client["locks"]
    assert (lock["path"], lock["pid"], lock["start"], lock["end"]) == (
        "/payroll/line\nbreak",
        os.getpid(),
        5,
        15,
    )
    assert str(cluster.a) in text and r"/payroll/line\x0abreak" in text


def test_top_sees_the_writing(cluster):
    def story(_):
        with ThreadPoolExecutor() as pool, open(cluster.a / "busy", "wb", buffering=0) as file:
            top = pool.submit(cluster.gfs, "top", "--json", "--count", "1")
            while not top.done():
                os.pwrite(file.fileno(), DATA[:4096], 0)
                time.sleep(0.05)
        assert json.loads(top.result().stdout)["per_second"]["written_bytes"] > 0

    mostly(story)


def test_bench_leaves_nothing_behind(cluster):
    before = os.listdir(cluster.a)
    results = cluster.json("bench", cluster.a, "--size", "2.5M", "--files", "10")
    assert [result["amount"] for result in results] == [5 << 19] * 2 + [10] * 6
    assert os.listdir(cluster.a) == before


def test_fsck_covers_large_directories_sparse_files_and_the_trash(cluster):
    os.statvfs(cluster.a)  # the master answers this after all that the mount has deferred
    before, many = cluster.json("fsck"), cluster.a / "many"
    many.mkdir()
    for number in range(130):  # more than one call's worth, as are the extents
        (many / str(number)).touch()
    with open(many / "64", "wb") as file:
        for number in range(130):
            os.pwrite(file.fileno(), b"x", number << 26)
    (many / "removed").write_bytes(b"x")
    (many / "removed").unlink()
    os.statvfs(many)
    after = cluster.json("fsck")
    assert (after["sound"], after["files"] - before["files"], after["bytes"] - before["bytes"]) == (
        True,
        131,
        131,
    )


def test_fsck_of_one_path(cluster):
    report = cluster.json("fsck", cluster.url("/payroll/line\nbreak"))
    assert (report["sound"], report["files"], report["bytes"]) == (True, 1, len(DATA))
    assert "No such file" in cluster.gfs("fsck", cluster.a / "absent", check=False).stderr


def test_status_and_fsck_as_chunkservers_go_and_return(cluster):
    cluster.stop("s2")
    degraded, fsck = cluster.gfs("status", check=False), cluster.gfs("fsck", check=False)
    assert degraded.returncode == 1 and f"{cluster.addresses['s2']} is down" in degraded.stdout
    assert fsck.returncode == 1 and re.search(r"line\\x0abreak: chunk \w+: 1 of 2 replicas", fsck.stdout)
    [problem] = cluster.json("fsck", cluster.a / "payroll")["problems"]
    assert problem["path"] == str(cluster.a / "payroll" / "line\nbreak")
    cluster.stop("s1")
    assert (cluster.gfs("status", check=False).returncode, metrics(cluster, "m")["gfs_health",]) == (2, 2)
    cluster.start("s1", "s2")
    wait_for(lambda: metrics(cluster, "m")["gfs_health",] == 0)


def test_renewing_keeps_the_identity(cluster):
    before = Credentials.load(cluster.credentials).identity
    cluster.gfs("credentials", "renew", "--days", "4000")
    after = Credentials.load(cluster.credentials).identity
    assert (after.id, round((after.expires - before.expires) / 86400)) == (before.id, 350)
    cluster.gfs("clients")


def test_a_standby_shows_the_masters_and_commands_find_the_leader(tmp_path):
    with (
        contextlib.closing(EtcdCluster(tmp_path / "etcd", tls=True)) as etcd,
        Cluster(tmp_path, 0, etcd.options) as group,
    ):
        wait_for(lambda: "leading" in group.log("m"), 60)
        standby, group.http = free_address(), {"m2": free_address()}
        place = ["--dir", tmp_path / "m2", "--listen", standby, "--http", group.http["m2"]]
        group.addresses["m2"], group.commands["m2"] = (
            group.http["m2"],
            ["gfs", "master", *place, *etcd.options],
        )
        group.start("m2")
        expected = {(group.master, "leader"), (standby, "standby")}

        def roles(status):
            return {(master["address"], master["role"]) for master in status["masters"]}

        wait_for(lambda: roles(group.json("status", "--master", f"{standby},{group.master}")) == expected)
        wait_for(lambda: roles(json.loads(get(group, "m2", "/status.json"))) == expected)
        figures = metrics(group, "m2")
        assert figures["gfs_master_leader",] == 0 and ("gfs_health",) not in figures


def test_help_and_completion_load_nothing_slow():
    script = "import sys, gfsfuse.cli.main; print(*sys.modules)"
    loaded = subprocess.run([sys.executable, "-c", script], capture_output=True, text=True, check=True).stdout
    assert not {"trio", "grpc", "google.protobuf", "rich", "cryptography", "rocksdict"} & set(loaded.split())
    asking = {"_GFS_COMPLETE": "bash_complete", "COMP_WORDS": "gfs credentials re", "COMP_CWORD": "2"}
    offered = subprocess.check_output([sys.executable, "-m", "gfsfuse.cli.main"], env=os.environ | asking)
    assert offered.split() == [b"plain,renew", b"plain,revoke"]
