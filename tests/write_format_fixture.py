"""Writes the fixture for a stored format: `python tests/write_format_fixture.py ARCHIVE.tar.xz`.

Run it once, as root, with the release that introduces the format. The archive holds the data directories of a
master and three chunkservers as SIGKILL left them, credentials, a metadata backup, and `manifest.json`, which
records what that release served. File contents are checked against the same operations on a local directory.
"""

import fcntl
import json
import os
import random
import stat
import subprocess
import sys
import tempfile
from pathlib import Path

from cluster import Cluster
from manifest import describe_metadata, describe_tree
from mounts import KEEP_SIZE, MIB, PUNCH_HOLE, fallocate, opened, wait_until_sound

SERVER_NAMES = "m", "s1", "s2", "s3"
LIFETIME_DAYS = 36_500  # of the credentials and the trash
CHUNK_BYTES = 64 * MIB
ISSUED_CREDENTIALS = {
    "chunkserver.pem": ["--role", "chunkserver"],
    "client.pem": ["--role", "client"],
    "restricted.pem": ["--role", "client", "--subdir", "/project", "--read-only", "--squash-root"],
    "revoked.pem": ["--role", "client"],
}


def generate_pages(label, size):
    """Compressible data in which every 4 KiB page is unique, so that a misplaced page changes the hash."""
    pages = (f"{label} {index}\n".encode().ljust(4096, b".") for index in range(size // 4096 + 1))
    return b"".join(pages)[:size]


def write_ranges(path, ranges):
    with opened(path) as descriptor:
        for offset, data in ranges:
            assert os.pwrite(descriptor, data, offset) == len(data)
            os.fsync(descriptor)


def create_files(root):
    rng, project = random.Random(1), root / "project"
    (project / "src" / "empty").mkdir(parents=True)
    (root / "large").write_bytes(generate_pages("large", CHUNK_BYTES + MIB + 123))
    (root / "empty").touch()
    for size in 1, 100, 4096, 65_535, 65_537:
        (project / "src" / f"random-{size}").write_bytes(rng.randbytes(size))
    (project / "medium").write_bytes(generate_pages("medium", 3 * MIB))
    for name in "with space\nand newline", "caf\u00e9", os.fsdecode(b"not-utf8-\xff"), "n" * 255:
        (project / name).write_bytes(os.fsencode(name))
    write_ranges(root / "sparse", [(MIB, b"first"), (2 * CHUNK_BYTES + 7, b"second")])
    os.truncate(root / "sparse", 3 * CHUNK_BYTES + 1)

    (project / "linked").write_text("one inode, three names")
    os.link(project / "linked", project / "src" / "second-name")
    os.link(project / "linked", root / "third-name")
    (project / "symlink").symlink_to("src/random-100")
    (project / "dangling").symlink_to("/absent")
    os.mkfifo(root / "fifo")
    os.mknod(root / "device", stat.S_IFCHR | 0o600, os.makedev(1, 3))

    os.setxattr(project / "linked", "user.binary", bytes(range(256)))
    os.setxattr(project / "linked", "user.empty", b"")
    os.setxattr(project, "user.directory", b"value")
    subprocess.run(["setfacl", "-m", "u:1001:r-x,d:g:1002:rwx", project / "src"], check=True)
    os.chown(project / "src" / "random-1", 1000, 1001)
    os.chmod(project / "src" / "random-1", 0o4751)
    os.utime(project / "src" / "random-100", ns=(1, 1_234_567_890_123_456_789))


def modify_files(root):
    rng = random.Random(2)
    overwrites = [(rng.randrange(CHUNK_BYTES), rng.randbytes(rng.randrange(1, 600))) for _ in range(40)]
    overwrites += [(CHUNK_BYTES - 5, b"across two chunks"), (5 * MIB + 1, generate_pages("overwrite", MIB))]
    write_ranges(root / "large", overwrites)
    write_ranges(root / "project" / "medium", [(index * 100, b"fragment") for index in range(50)])
    with opened(root / "project" / "medium") as descriptor:
        fallocate(descriptor, PUNCH_HOLE | KEEP_SIZE, MIB + 1000, MIB)
    os.truncate(root / "project" / "src" / "random-65537", 1000)
    os.truncate(root / "project" / "src" / "random-65537", 70_000)
    (root / "project" / "src" / "random-4096").rename(root / "renamed")
    for index in range(20):
        with (root / "log").open("a") as log:
            log.write(f"line {index}\n")


def hash_files(root):
    return {path: inode.get("sha256") for path, inode in describe_tree(root).items()}


def create_managed_state(cluster, mount):
    """Credentials, settings, framed records and trash. Returns the description of the removed tree."""
    for name, options in ISSUED_CREDENTIALS.items():
        issued = cluster.json(
            "credentials", "issue", cluster.folder / name, f"--days={LIFETIME_DAYS}", *options
        )
        if name == "revoked.pem":
            cluster.gfs("credentials", "revoke", issued["id"])
    (mount / "quota").mkdir()
    cluster.gfs("quota", mount / "quota", "--bytes", "1M", "--files", "3")
    (mount / "quota" / "used").write_bytes(generate_pages("quota", 10_000))
    (mount / "two-replicas").mkdir()
    cluster.gfs("replicas", mount / "two-replicas", "2")
    (mount / "two-replicas" / "file").write_text("two replicas")
    cluster.gfs("append", "--lines", "--framed", mount / "framed", input="first\nsecond\n")
    cluster.gfs("append", "--framed", mount / "framed", input=b"contains the marker \xf7GFR\x01")

    (mount / "removed" / "nested").mkdir(parents=True)
    (mount / "removed" / "nested" / "file").write_bytes(generate_pages("removed", 100_000))
    os.chown(mount / "removed" / "nested" / "file", 1000, 1000)
    removed_tree = describe_tree(mount / "removed", ignored_fields=["st_ctime_ns"])
    subprocess.run(["rm", "-r", mount / "removed"], check=True)
    return removed_tree


def write_cluster(cluster, local_directory):
    """Ends by killing every process. Returns the manifest."""
    cluster.gfs("credentials", "renew", f"--days={LIFETIME_DAYS}")
    cluster.gfs("trash", "keep", cluster.url(), f"{LIFETIME_DAYS}d")
    mount = cluster.mount("a")
    create_files(mount)
    create_files(local_directory)
    cluster.gfs("snapshot", mount / "project", mount / "snapshot", "--read-only")
    subprocess.run(["cp", "-a", local_directory / "project", local_directory / "snapshot"], check=True)

    # After a restart, the data above is in RocksDB's table files, and the data below in its write-ahead logs.
    cluster.stop(*SERVER_NAMES)
    cluster.start(*SERVER_NAMES)
    modify_files(mount)
    modify_files(local_directory)
    second_mount = cluster.mount("b")
    assert hash_files(second_mount) == hash_files(local_directory)

    manifest = {"removed_tree": create_managed_state(cluster, mount)}
    (mount / "unclosed").mkdir()
    wait_until_sound(cluster)
    manifest["tree"] = describe_tree(second_mount)
    manifest["metadata"] = describe_metadata(cluster)
    cluster.gfs("metadata", "backup", cluster.folder / "backup.gz")

    # At the crash, a live session holds a lock, a lease, and a file size that the master has not been sent.
    manifest["unclosed_text"] = "synced, never closed\n" * 2
    descriptor = os.open(mount / "unclosed" / "file", os.O_WRONLY | os.O_CREAT | os.O_APPEND, 0o644)
    fcntl.flock(descriptor, fcntl.LOCK_EX)
    for line in manifest["unclosed_text"].splitlines(keepends=True):
        os.write(descriptor, line.encode())
        os.fsync(descriptor)
    cluster.kill(*SERVER_NAMES, "a", "b")
    return manifest


def write_fixture(archive):
    with tempfile.TemporaryDirectory(prefix="gfs-") as directory, Cluster(directory) as cluster:
        local_directory = Path(directory, "local")
        local_directory.mkdir()
        manifest = write_cluster(cluster, local_directory)
        Path(directory, "manifest.json").write_text(json.dumps(manifest, indent=1, sort_keys=True))
        members = [*SERVER_NAMES, "credentials.pem", *ISSUED_CREDENTIALS, "backup.gz", "manifest.json"]
        options = ["--sparse", "--sort=name", "--use-compress-program=xz -9"]
        subprocess.run(["tar", "-cf", archive, *options, "-C", directory, *members], check=True)


if __name__ == "__main__":
    write_fixture(sys.argv[1])
