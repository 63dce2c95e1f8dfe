"""The public library, fsspec and the examples, on a real cluster with no mount."""

import concurrent.futures
import contextlib
import errno
import json
import os
import random
import signal
import subprocess
import sys
from pathlib import Path

import fsspec
import pyarrow
import pyarrow.parquet
import pytest
import trio
from fsspec.tests import abstract

import gfsfuse
from cluster import Cluster
from gfs_proto import limits
from gfs_proto.credentials import Credentials
from gfsfuse.filesystem import GfsFileSystem
from library_support import ALICE, MIB, as_user, audit, connect, new_directory, sessions
from mounts import refused
from processes import free_address, wait_for

EXAMPLES = Path(__file__).parent.parent / "examples"


@pytest.fixture(scope="module")
def cluster(tmp_path_factory):
    with Cluster(tmp_path_factory.mktemp("library")) as cluster:
        yield cluster


@pytest.fixture(scope="module")
def client(cluster):
    with connect(cluster) as client:
        yield client
        assert audit(client) == []


@pytest.fixture
def top(client):
    return new_directory(client)


def python(cluster, *arguments):
    command = [sys.executable, *map(str, arguments)]
    return subprocess.Popen(
        command, env=cluster.env, stdout=subprocess.PIPE, stderr=subprocess.STDOUT, text=True
    )


def outcome(function, *arguments):
    try:
        return function(*arguments)
    except (OSError, ValueError) as error:
        return type(error), getattr(error, "errno", None)


def test_importing_the_package_loads_nothing_slow_and_the_library_no_fuse(cluster):
    script = """if True:
        import sys, gfsfuse, gfsfuse.cli.main
        print(sorted({"grpc", "trio", "fsspec", "rich"} & set(sys.modules)))
        print(all(getattr(gfsfuse, name) for name in gfsfuse.__all__), "pyfuse3" in sys.modules)
    """
    assert python(cluster, "-c", script).communicate()[0] == "[]\nTrue False\n"


def test_paths_resolve_as_the_kernel_resolves_them(client, top, tmp_path):
    links = {"up": "..", "to_f": "d/f", "to_d": "d/e/", "loop": "loop", "dangling": "d/new", "bad": "d/f/"}
    for side, root in (os, tmp_path / "x"), (client, f"{top}/x"):
        side.makedirs(f"{root}/d/e")
        (open if side is os else client.open)(f"{root}/d/f", "x").close()
        for name, target in links.items():
            side.symlink(target, f"{root}/{name}")
    rng, names = random.Random(1), [*links, "d", "d", "e", "f", ".", "..", "", "x", "none", "n" * 256]
    for _ in range(600):
        path = "/".join(rng.choices(names, k=rng.randint(1, 4)))
        real = os.path.realpath(f"{tmp_path}/x/{path}")
        if sum(name in ("up", "..") for name in path.split("/")) < 2:
            ours = outcome(
                lambda path=path: client.stat(f"{top}/x/{path}") and client.realpath(f"{top}/x/{path}")
            )
            found = outcome(os.stat, f"{tmp_path}/x/{path}")
            assert ours == (top + real.removeprefix(str(tmp_path)) if len(found) > 2 else found), path
    client.write_bytes(f"{top}/x/dangling", b"through")
    assert client.read_bytes(f"/../..{top}/x/d/new") == b"through"


@pytest.mark.parametrize("buffering", [0, 16, -1])
@pytest.mark.parametrize("mode", ["rb", "r+b", "wb", "w+b", "ab", "a+b"])
def test_files_behave_as_local_ones(client, top, tmp_path, mode, buffering):
    rng = random.Random(f"{mode}{buffering}")
    (tmp_path / "f").write_bytes(start := rng.randbytes(300))
    client.write_bytes(f"{top}/f", start)
    with open(tmp_path / "f", mode, buffering) as local, client.open(f"{top}/f", mode, buffering) as ours:
        for _ in range(25):
            calls = [("read", rng.randint(-1, 99)), ("seek", rng.randrange(400)), ("seek", 0, 2), ("flush",)]
            calls += [("write", rng.randbytes(rng.randint(1, 50))), ("truncate", rng.randrange(400))]
            verb, *arguments = rng.choice(calls)
            assert outcome(getattr(ours, verb), *arguments) == outcome(getattr(local, verb), *arguments), verb
            if "a" in mode:  # where a buffered append will land is not known yet
                ours.flush(), local.flush()
    assert client.read_bytes(f"{top}/f") == (tmp_path / "f").read_bytes()


def test_text_large_files_and_buffers_that_change(client, top):
    with client.open(f"{top}/t", "w", encoding="utf-16", newline="\r\n") as file:
        print("größe", file=file)
    assert list(client.open(f"{top}/t", encoding="utf-16")) == ["größe\n"]
    for bad in {"encoding": "no-such"}, {"buffering": 0}, {"newline": "x"}:
        with pytest.raises((LookupError, ValueError)):
            client.open(f"{top}/t", "w", **bad)
    assert client.stat(f"{top}/t").st_size == 16
    data = random.Random(2).randbytes(19 * MIB + 5)
    with client.open(f"{top}/big", "wb") as file:
        file.write(buffer := bytearray(data))
        buffer[:] = bytes(len(data))
    with client.open(f"{top}/big", "rb") as file:
        assert file.read(7) + file.read(10 * MIB) + file.read() == data


def test_errors_are_the_usual_ones_and_name_the_file(client, top):
    client.write_bytes(file := f"{top}/f", b"kept", permissions=0o600)
    client.mkdir(private := f"{top}/private", 0o700)
    for code, call, path, *rest in [
        (errno.ENOENT, client.open, f"{top}/none"),
        (errno.ENOENT, client.append, f"{top}/none/f", b"x"),
        (errno.EEXIST, client.open, file, "x"),
        (errno.EEXIST, client.makedirs, file, 0o777, True),
        (errno.EISDIR, client.open, top),
        (errno.EISDIR, client.remove, top),
        (errno.ENOTDIR, client.listdir, file),
        (errno.ENOTEMPTY, client.rmdir, top),
        (errno.EINVAL, client.rmtree, "/"),
        (errno.EINVAL, client.truncate, file, -1),
        (errno.EINVAL, client.append, f"{top}/new", b""),
        (errno.EMSGSIZE, client.append_many, f"{top}/new", [b"x", bytes(16 * MIB + 1)]),
        (errno.ENODATA, client.getxattr, file, "user.none"),
    ]:
        with pytest.raises(OSError) as caught:
            call(path, *rest)
        assert (caught.value.errno, caught.value.filename) == (code, path)
    with pytest.raises(TypeError):
        client.append(file, "text")
    with as_user(ALICE):
        for call, *arguments in [
            (client.read_bytes, file),
            (client.append, file, b"x"),
            (client.chmod, file, 0o777),
            (client.listdir, private),
            (client.usage, private),
            (client.stat, f"{private}/.."),
            (client.exists, f"{private}/f"),
        ]:
            with pytest.raises(PermissionError):
                call(*arguments)
    assert (client.listdir(top), client.read_bytes(file)) == (["f", "private"], b"kept")


def test_names_links_and_attributes(cluster, client, top):
    odd = os.fsencode(top) + b"/\xff\n"
    client.write_bytes(odd, b"x", mtime_ns=5)
    client.link(odd, Path(top, "twin"))
    client.setxattr(odd, "user.a", b"1")
    client.chown(odd, ALICE, -1)
    with pytest.raises(FileExistsError):
        client.rename(odd, f"{top}/twin", overwrite=False)
    with connect(cluster, top) as other:
        assert list(map(os.fsencode, other.listdir())) == [b"twin", b"\xff\n"]
        found = other.stat("twin")
        assert (found.st_nlink, found.st_uid, found.st_gid, found.st_mtime_ns) == (2, ALICE, 0, 5)
        assert (other.listxattr("twin"), other.getxattr("twin", b"user.a")) == (["user.a"], b"1")
        other.makedirs("a/b/c")
        other.symlink("/", "a/b/root")
        other.rmtree("a")
        assert len(client.listdir(top)) == 2


def test_threads_append_each_record_once_at_its_offset(client, top):
    def write(writer):
        records = [b"%d:%d;" % (writer, number) * (1 + number % 50) for number in range(303)]
        offsets = [client.append(f"{top}/log", record) for record in records[:3]]
        offsets += client.append_many(f"{top}/log", iter(records[3:]))
        assert offsets == sorted(offsets)
        return zip(offsets, records, strict=True)

    with concurrent.futures.ThreadPoolExecutor(8) as pool:
        placed = sorted(pair for pairs in pool.map(write, range(8)) for pair in pairs)
    data = client.read_bytes(f"{top}/log")
    assert data == b"".join(record for _, record in placed)
    assert all(data.startswith(record, offset) for offset, record in placed)


async def test_tasks_may_race_to_make_the_same_directories(cluster, client, top):
    async with gfsfuse.connect_async(cluster.url(top), credentials=cluster.credentials) as fs:
        for number in range(20):
            await trio.to_thread.run_sync(client.listdir, top)  # a cache that the winner must wait for
            await fs.listdir()
            async with trio.open_nursery() as nursery:
                for leaf in "abc":
                    nursery.start_soon(fs.makedirs, f"{number}/shared/{leaf}")
            assert await fs.listdir(f"{number}/shared") == list("abc")


async def test_the_trio_form(cluster, top):
    async with gfsfuse.connect_async(cluster.url(top), credentials=cluster.credentials) as fs:
        async with await fs.open("f", "w+b") as file:
            await file.write_at(3, b"abc")
            assert await file.read() == b"\0\0\0abc"
        await gfsfuse.AsyncRecordWriter(fs, "log").append_many([b"a", b"", b"c"], keys=["k", "l", "k"])
        assert [record.data async for record in gfsfuse.AsyncRecordReader(fs, "log")] == [b"a", b""]
    with pytest.raises(FileNotFoundError):  # as itself, not in a group
        async with gfsfuse.connect_async(cluster.master, credentials=cluster.credentials) as fs:
            await fs.stat("/none")


def test_a_reader_skips_reports_and_resumes(client, top):
    writer, path, gaps = gfsfuse.RecordWriter(client, f"{top}/log"), f"{top}/log", []
    writer.append(b"one", key="1")
    foreign = client.append(path, b"foreign")
    writer.append_many([b"two", b"one again", b"three"], keys=["2", "1", "3"])
    reader = gfsfuse.RecordReader(client, path, on_gap=gaps.append)
    assert [next(reader).data, next(reader).data, gaps] == [b"one", b"two", [(foreign, 7)]]
    resumed = gfsfuse.RecordReader(client, path, reader.cursor)
    assert ([record.data for record in resumed], resumed.repeats, resumed.skipped_bytes) == ([b"three"], 1, 0)
    client.append(path, b"tail")
    with pytest.warns(RuntimeWarning, match="skipped 4 bytes"):
        assert list(resumed) == []
    client.truncate(path, 3)
    with pytest.raises(OSError, match="shorter than the cursor"):
        next(resumed)


def test_a_fork_gets_a_clear_error_and_exit_flushes_and_says_goodbye(cluster, client, top):
    script = f"""if True:
        import os, sys, gfsfuse
        fs = gfsfuse.connect()
        file = fs.open("{top}/f", "w")
        file.write("once")
        finalized_early = fs.open("{top}/g", "w").detach()
        finalized_early.write(b"once")
        if not os.fork():
            del finalized_early
            for call in lambda: fs.stat("/"), gfsfuse.connect, file.flush:
                try:
                    call()
                except gfsfuse.ForkError as error:
                    print("spawn" in str(error))
            sys.exit()
        finalized_early.close()
        print(os.wait()[1], fs.exists("/"))
    """
    before = sessions(client)
    output = python(cluster, "-Wignore", "-c", script).communicate(timeout=60)[0]
    assert output == "True\nTrue\nTrue\n0 True\n"
    assert client.read_bytes(f"{top}/g") == b"once"
    assert (sessions(client), client.read_bytes(f"{top}/f")) == (before, b"once")


def test_a_closed_connection_and_a_failed_one_say_so(cluster, tmp_path):
    with connect(cluster) as fs:
        pass
    with pytest.raises(OSError, match="connection is closed"):
        fs.stat("/")
    with pytest.raises(ConnectionError, match="no master at"):
        gfsfuse.connect(free_address(), credentials=cluster.credentials, connect_timeout=0.3)
    with pytest.raises(gfsfuse.ConnectError, match="no credentials at"):
        gfsfuse.connect(cluster.master, credentials=tmp_path / "none")


def test_the_producers_and_their_consumer_survive_being_killed(cluster, client, top):
    def start(*arguments):
        return python(cluster, EXAMPLES / "producers_and_consumer.py", cluster.url(top), *arguments)

    consumer, first = start("consume", "/events", 900), start("produce", "/events", "a", 250)
    assert first.communicate()[0] == ""
    wait_for(lambda: client.exists(f"{top}/events.consumer"), 60)
    consumer.send_signal(signal.SIGINT)
    consumer.communicate()
    producers = [start("produce", "/events", name, 450) for name in "ab"]
    assert json.loads(start("consume", "/events", 900).communicate()[0]) == {"a": 450, "b": 450}
    assert [producer.communicate()[0] for producer in producers] == ["", ""]


def test_the_checkpointing_writer_goes_on_where_it_stopped(cluster, client, top):
    arguments, draft = (
        (EXAMPLES / "checkpoint_then_rename.py", cluster.url(top), "/squares"),
        f"{top}/squares.draft",
    )
    writer = python(cluster, *arguments, 10**9)
    wait_for(lambda: client.exists(draft) and client.listxattr(draft), 60)
    writer.send_signal(signal.SIGINT)
    writer.communicate()
    assert client.listdir(top) == ["squares.draft"]
    done = json.loads(client.getxattr(draft, "user.checkpoint"))[0]
    client.append(draft, b"torn")
    assert python(cluster, *arguments, done + 1500).communicate()[0] == f"starting at line {done}\n"
    assert client.read_bytes(f"{top}/squares") == b"".join(b"%d\n" % (n * n) for n in range(done + 1500))


@pytest.fixture(scope="module")
def filesystem(cluster):
    filesystem = GfsFileSystem(cluster.master, credentials=cluster.credentials)
    yield filesystem
    filesystem.client.close()


class TestFsspec(
    abstract.AbstractFixtures,
    abstract.AbstractCopyTests,
    abstract.AbstractGetTests,
    abstract.AbstractPutTests,
    abstract.AbstractOpenTests,
    abstract.AbstractPipeTests,
):
    @pytest.fixture
    def fs(self, filesystem):
        return filesystem

    @pytest.fixture
    def fs_path(self, top):
        return top

    def test_parquet_by_url(self, cluster, top, monkeypatch):
        monkeypatch.setenv("GFS_CREDENTIALS", str(cluster.credentials))
        table = pyarrow.table({"n": range(50_000), "kind": ["a", "b"] * 25_000})
        fs, path = fsspec.url_to_fs(cluster.url(f"{top}/new/table"))
        with fs.client:
            pyarrow.parquet.write_to_dataset(table, path, partition_cols=["kind"], filesystem=fs)
            assert (
                pyarrow.parquet.read_table(path, filesystem=fs).sort_by("n").to_pydict() == table.to_pydict()
            )
            assert fs.unstrip_protocol(path) == cluster.url(f"{top}/new/table")

    def test_trees_of_small_and_large_files_go_in_and_out(self, fs, top, tmp_path):
        sizes = [
            0,
            1,
            limits.PREFETCH_FILE_BYTES_MAX,
            limits.PREFETCH_FILE_BYTES_MAX + 1,
            2 * MIB,
            *range(2, 80),
        ]
        files = {f"{size % 3}/{size}": random.Random(size).randbytes(size) for size in sizes}
        for name, data in files.items():
            (tmp_path / "in" / name).parent.mkdir(parents=True, exist_ok=True)
            (tmp_path / "in" / name).write_bytes(data)
        progress = fsspec.Callback(), fsspec.Callback()
        fs.put(str(tmp_path / "in"), f"{top}/tree", recursive=True, callback=progress[0])
        fs.get(f"{top}/tree", str(tmp_path / "out"), recursive=True, callback=progress[1])
        assert {name: (tmp_path / "out" / name).read_bytes() for name in files} == files
        assert [(each.size, each.value) for each in progress] == [(len(files) + 4,) * 2] * 2

        sources = [str(tmp_path / "in" / name) for name in files]
        fs.put(sources, [f"{top}/new/one"] * len(sources))
        assert fs.cat_file(f"{top}/new/one") == [*files.values()][-1]
        with pytest.raises(FileNotFoundError):
            fs.get([f"{top}/new/one", f"{top}/absent"], [str(tmp_path / name) for name in "ab"])
        assert ((tmp_path / "a").exists(), (tmp_path / "b").exists()) == (True, False)

    @pytest.mark.parametrize(
        ("sources", "targets", "moved"),
        [
            (["a"], ["b"], {"a/f": "b/f", "a/sub/f": "b/sub/f"}),
            (["f[1]", "a/sub"], "b/", {"f[1]": "b/f[1]", "a/sub/f": "b/sub/f"}),
            ("a/*", "b", {"a/f": "b/f", "a/sub/f": "b/sub/f"}),
            ("a/**", "b", {"a/f": "b/f", "a/sub/f": "b/sub/f"}),
            ("a/s*", "b", {"a/sub/f": "b/sub/f"}),
            ("f[1]", "a", {"f[1]": "a/f[1]"}),
            ("a", "a", {}),
            (["a", "a/f"], ["b", "c"], {"a/f": "b/f", "a/sub/f": "b/sub/f", "error": errno.ENOENT}),
            ("a/*", "a/sub/old/", {"a/f": "a/sub/old/f", "error": errno.EINVAL}),
            (["a/f", "a/sub/f"], "b/", {"error": errno.EEXIST}),
        ],
    )
    def test_a_move_loses_nothing(self, fs, top, sources, targets, moved):
        def whole(names):
            return list(map(whole, names)) if isinstance(names, list) else f"{top}/{names}"

        names = "a/f", "a/sub/f", "f[1]"
        fs.pipe({whole(name): name.encode() for name in names})
        with refused(moved["error"]) if "error" in moved else contextlib.nullcontext():
            fs.mv(whole(sources), whole(targets), recursive=True)
        found = {path: fs.cat_file(path) for path in fs.find(top)}
        assert found == {whole(moved.get(name, name)): name.encode() for name in names}

    def test_links_lead_to_no_loss(self, fs, top):
        fs.pipe({f"{top}/precious/f": b"kept", f"{top}/scratch/f": b""})
        fs.client.symlink("../precious", f"{top}/scratch/link")
        fs.client.link(f"{top}/precious/f", f"{top}/twin")
        assert fs.isdir(f"{top}/scratch/link")
        fs.rm(f"{top}/scratch/**/f")
        fs.rm(f"{top}/scratch/**", recursive=True)
        with refused(errno.EINVAL):
            fs.cp_file(f"{top}/precious/f", f"{top}/twin")
        assert fs.cat(f"{top}/**/f") == {f"{top}/precious/f": b"kept"}

    def test_a_failed_put_empties_one_file_at_most(self, fs, top, tmp_path):
        for name in "abcdef":
            fs.pipe(f"{top}/{name}", b"old")
            (tmp_path / name).write_bytes(bytes(1000))
        fs.client.set_quota(top, bytes=100)
        with refused(errno.EDQUOT):
            fs.put(f"{tmp_path}/", top, recursive=True)
        assert list(fs.cat(f"{top}/*").values()).count(b"old") == 5

    def test_a_walk_passes_over_a_forbidden_directory_but_not_a_revocation(self, cluster, top, tmp_path):
        cluster.gfs("credentials", "issue", path := tmp_path / "client.pem", "--role", "client")
        fs = GfsFileSystem(cluster.master, credentials=path)
        with fs.client:
            fs.pipe({f"{top}/f": b"", f"{top}/private/f": b""})
            fs.client.chmod(f"{top}/private", 0o700)
            with as_user(ALICE):
                assert fs.find(top) == [f"{top}/f"]
            cluster.gfs("credentials", "revoke", f"{Credentials.load(path).identity.id:x}")
            wait_for(lambda: outcome(fs.client.listdir, top) != ["f", "private"])
            for verb in fs.find, fs.isdir:
                with refused(errno.EACCES):
                    verb(top)

    def test_ranges_moves_and_transactions(self, fs, top):
        with fs.transaction:
            fs.pipe(f"{top}/f[1]", b"012345")
            assert not fs.exists(f"{top}/f[1]")
        assert [fs.cat_file(f"{top}/f[1]", *ends) for ends in [(-2,), (1, -3), (4, 2), (4, 99)]] == [
            b"45",
            b"12",
            b"",
            b"45",
        ]
        with pytest.raises(KeyError), fs.transaction:
            fs.pipe(f"{top}/never", b"x")
            raise KeyError
        ino = fs.info(f"{top}/f[1]")["ino"]
        fs.mv(f"{top}/f[1]", f"{top}/d/g")
        assert (fs.find(top), fs.info(f"{top}/d/g")["ino"]) == ([f"{top}/d/g"], ino)
        fs.client.symlink("d", f"{top}/link")
        fs.rm(f"{top}/link", recursive=True)
        assert fs.read_text(f"{top}/d/g") == "012345"


def test_calls_give_up_when_the_master_is_away_and_work_when_it_is_back(cluster, client, top):
    fs = GfsFileSystem(cluster.master, credentials=cluster.credentials, timeout=0.5)
    with fs.client as hasty:
        cluster.kill("m")
        with pytest.raises(OSError, match=r"no master has answered for 0\.5 s"):
            hasty.mkdir(f"{top}/d")
        for verb in fs.exists, fs.isdir, fs.isfile, fs.find, fs.du, lambda path: fs.glob(f"{path}/*"):
            with pytest.raises(OSError, match="no master"):  # and never an empty answer
                verb(top)
        with pytest.raises(OSError, match="no master"):
            list(fs.walk(top))
        cluster.start("m")
        client.makedirs(f"{top}/d", exist_ok=True)
        wait_for(lambda: outcome(hasty.listdir, top) == ["d"])
