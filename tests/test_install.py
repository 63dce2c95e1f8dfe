"""Finding an interpreter, `make install`, and the client-only installation on Python 3.15."""

import os
import shlex
import shutil
import subprocess
import sys
import tempfile
from pathlib import Path

import click
import pytest

from cluster import Cluster
from gfsfuse.cli.main import main

PROJECT = Path(__file__).parent.parent
FIND_PYTHON = PROJECT / ".ci" / "find-python"
INTERPRETER = Path(sys.executable).resolve()
VERSION = (PROJECT / ".python-version").read_text().strip()
CLIENT_VERSION = "3.15"
NOBODY = 65534

SERVER_COMMANDS = [
    "up mountpoint --dir new",
    "master --dir new",
    "master --dir new --etcd 127.0.0.1:1 --insecure",
    "chunkserver --dir new",
    "metadata restore backup.gz --dir new",
    "metadata detach --dir new",
]
CLIENT_COMMANDS = [
    "status",
    "top --count 1",
    "clients",
    "cp README.md {url}/copy",
    "info {url}/copy",
    "du {url}/",
    "replicas {url}/copy 3",
    "quota {url}/ --bytes 1G",
    "append --framed {url}/framed README.md",
    "records {url}/framed",
    "snapshot {url}/copy {url}/snapshot",
    "trash list",
    "trash restore {url}/removed",
    "trash keep {url}/ 1d",
    "trash purge",
    "bench mountpoint --size 1M --files 5",
    "fsck",
    "drain {chunkserver} --cancel",
    "credentials issue issued.pem --role client",
    "credentials list",
    "credentials revoke {credentials_id}",
    "credentials renew",
    "metadata backup backup.gz",
    "metadata confirm",
]
LIBRARY_SCRIPT = """
import fsspec, gfsfuse, sys

with gfsfuse.connect() as fs:
    print(fs.append("/events", b"library "))
with fsspec.open(sys.argv[1], "rb") as file:
    print(file.read())
"""


def run_command(*command, check=True, **options):
    result = subprocess.run(command, capture_output=True, text=True, check=False, **options)
    assert not check or result.returncode == 0, (command, result.stdout, result.stderr)
    return result


def assert_one_line_error(result, *expected_parts):
    assert result.returncode == 1 and result.stderr.count("\n") == 1, result
    assert all(part in result.stderr for part in expected_parts), result.stderr


def write_script(path, body):
    path.write_text(f"#!/bin/sh\n{body}\n")
    path.chmod(0o755)


def list_command_names(command, prefix=""):
    if not isinstance(command, click.Group):
        return [prefix]
    return [
        name for key, sub in command.commands.items() for name in list_command_names(sub, f"{prefix}{key} ")
    ]


@pytest.fixture(scope="module")
def client_python():
    return run_command(FIND_PYTHON, CLIENT_VERSION).stdout.strip()


@pytest.fixture
def source_directory(tmp_path):
    """A copy, because a build replaces the extension module that other tests are loading."""
    ignored = shutil.ignore_patterns(".git", ".venv", ".*_cache", "__pycache__", "*.so")
    return shutil.copytree(PROJECT, tmp_path / "source", ignore=ignored)


@pytest.fixture
def bin_directory(tmp_path):
    """For a PATH with no Python and no uv."""
    (directory := tmp_path / "bin with space").mkdir()
    for program in "mktemp", "rm", "sed":
        (directory / program).symlink_to(shutil.which(program))
    return directory


def find_python(bin_directory, *options, **environment):
    return run_command(
        FIND_PYTHON, VERSION, *options, env={"PATH": bin_directory, **environment}, check=False
    )


def test_the_required_version_is_found_whatever_python3_is(bin_directory, client_python):
    (bin_directory / "python3").symlink_to(client_python)
    assert find_python(bin_directory, PYTHON=sys.executable).stdout == f"{INTERPRETER}\n"
    (bin_directory / f"python{VERSION}").symlink_to(INTERPRETER)
    assert find_python(bin_directory).stdout == f"{INTERPRETER}\n"
    result = find_python(bin_directory, PYTHON=client_python)
    assert result.stdout == f"{INTERPRETER}\n"
    assert result.stderr == f"Ignoring PYTHON={client_python}: not CPython {VERSION}\n"


def test_an_absent_version_is_downloaded_or_reported_in_one_line(bin_directory):
    assert_one_line_error(find_python(bin_directory), f"uv python install {VERSION}")
    write_script(
        bin_directory / "uv", "printf 'error: download failed\\n  Caused by: offline\\n\\n' >&2; exit 2"
    )
    assert_one_line_error(find_python(bin_directory), "Caused by: offline", f"uv python install {VERSION}")
    write_script(bin_directory / "uv", f'[ "$2" = install ] || echo {shlex.quote(str(INTERPRETER))}')
    assert find_python(bin_directory).stdout == f"{INTERPRETER}\n"


def test_an_interpreter_that_the_units_cannot_run_is_rejected(bin_directory):
    with tempfile.TemporaryDirectory() as prefix:  # mode 0700
        interpreter = Path(prefix, "bin", f"python{VERSION}")
        interpreter.parent.mkdir()
        shutil.copy(INTERPRETER, interpreter)
        for name in "lib", "include":
            Path(prefix, name).symlink_to(Path(sys.base_prefix, name))
        assert find_python(bin_directory, PYTHON=interpreter).stdout == f"{interpreter}\n"
        (bin_directory / "python3").symlink_to(interpreter)
        assert_one_line_error(find_python(bin_directory, "--system"), "by all users")


def test_a_virtual_environment_of_another_version_or_checkout_is_rebuilt(tmp_path, client_python):
    venv = tmp_path / "venv"
    run_command(client_python, "-m", "venv", venv)
    command = "make", "-C", PROJECT, "APT_INSTALL=true", f"VENV={venv}", venv / "pyvenv.cfg"
    run_command(*command)
    assert [path.name for path in (venv / "lib").iterdir()] == [f"python{VERSION}"]
    (venv / "marker").touch()
    run_command(*command)
    assert (venv / "marker").exists(), "an environment of the required version was rebuilt"
    (venv / ".run").write_text("/another/checkout\n")
    run_command(*command)
    assert not (venv / "marker").exists()


@pytest.mark.parametrize(
    ("suffix", "message"), [("", "not a virtual environment"), (" copy", "without spaces")]
)
def test_only_a_virtual_environment_is_cleared(tmp_path, suffix, message):
    (tmp_path / "file").touch()
    variables = "APT_INSTALL=true", f"VENV={tmp_path}{suffix}"
    result = run_command("make", "-C", PROJECT, *variables, tmp_path / "pyvenv.cfg", check=False)
    assert result.returncode and message in result.stderr
    assert os.listdir(tmp_path) == ["file"]


def test_make_install_replaces_an_installation_and_any_user_can_run_it(source_directory):
    if run_command(FIND_PYTHON, VERSION, "--system", check=False).returncode and not os.environ.get("CI"):
        pytest.skip(f"Python {VERSION} is installed in a home directory only")
    with tempfile.TemporaryDirectory() as destination:
        os.chmod(destination, 0o755)
        library = Path(destination, "usr/local/lib/gfsfuse")
        (library / "lib" / "python3.11").mkdir(parents=True)
        command = "make", "-C", source_directory, "APT_INSTALL=true", f"DESTDIR={destination}", "install"
        run_command(*command, umask=0o077)
        assert [path.name for path in (library / "lib").iterdir()] == [f"python{VERSION}"]
        assert (library / "bin" / "gfs").read_text().startswith("#!/usr/local/lib/gfsfuse/bin/python")
        script = "import gfs_server.master.process, gfsfuse.mount.daemon"
        run_command(library / "bin" / "python", "-I", "-c", script, user=NOBODY, group=NOBODY, cwd="/")


def test_every_command_is_listed_as_a_client_or_server_command():
    lines = [f"{line} " for line in CLIENT_COMMANDS + SERVER_COMMANDS]
    assert [
        name for name in list_command_names(main) if not any(line.startswith(name) for line in lines)
    ] == []


@pytest.mark.timeout(600)  # a first run downloads the dependencies and compiles pyfuse3
def test_a_client_installs_and_runs_without_rocksdb(tmp_path, source_directory, client_python):
    client_bin = tmp_path / "venv" / "bin"
    run_command(client_python, "-m", "venv", client_bin.parent)
    run_command(client_bin / "pip", "install", source_directory)
    shutil.copy(PROJECT / "README.md", tmp_path)
    (mountpoint := tmp_path / "mountpoint").mkdir()
    with Cluster(tmp_path) as cluster:
        options = {"env": cluster.env, "cwd": tmp_path}
        cluster.mounts.append(mountpoint)
        run_command(client_bin / "mount.gfs", cluster.master, mountpoint, **options)
        (mountpoint / "events").write_text("mount ")
        (mountpoint / "removed").write_text("restored")
        run_command("sh", "-c", "rm removed && sync .", cwd=mountpoint)
        result = run_command(client_bin / "python", "-c", LIBRARY_SCRIPT, cluster.url("/events"), **options)
        assert (result.stdout, result.stderr) == ("6\nb'mount library '\n", "")

        issued = cluster.json("credentials", "issue", tmp_path / "revoked.pem", "--role", "client")
        values = {
            "url": cluster.url(""),
            "chunkserver": cluster.addresses["s1"],
            "credentials_id": issued["id"],
        }
        for line in CLIENT_COMMANDS:
            run_command(client_bin / "gfs", *line.format(**values).split(), **options)
        assert (mountpoint / "snapshot").read_bytes() == (tmp_path / "README.md").read_bytes()
        assert (mountpoint / "removed").read_text() == "restored"
        run_command("umount", mountpoint)

        for line in SERVER_COMMANDS:
            result = run_command(client_bin / "gfs", *line.split(), check=False, **options)
            assert_one_line_error(result, f"Python {VERSION}", f"python{VERSION} -m venv", "pip install .")
        assert not (tmp_path / "new").exists()
