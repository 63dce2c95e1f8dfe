"""Each mistake at a command line gets one line that names its cause, and harms nothing."""

import json
import re
import shutil
import subprocess
from concurrent.futures import ThreadPoolExecutor

from cluster import BIN, Cluster
from gfs_proto.credentials import Credentials
from gfs_server.storage.folder import MARKER
from processes import free_address

# Paths are relative to the cluster's folder. Words in capitals stand for addresses.
MISTAKES = [
    ("gfs status --master NOBODY", "no master at"),
    ("mount.gfs NOBODY empty", "no master at"),
    ("gfs master --dir new1 --listen MASTER", "already in use"),
    ("gfs chunkserver --dir new2 --listen FREE --http MASTER", "already in use"),
    ("mount.gfs MASTER empty -o metrics=MASTER", "already in use"),
    ("gfs master --dir m --listen FREE", "in use by another server"),
    ("gfs chunkserver --dir elsewhere --listen FREE", "another cluster"),
    ("gfs chunkserver --dir newer --listen FREE", "newer than this release"),
    ("gfs master --dir photos --listen FREE", "unrelated files"),
    ("env GFS_CREDENTIALS=absent.pem gfs chunkserver --dir new3", "no credentials at"),
    ("env GFS_CREDENTIALS=foreign.pem gfs status", "not of the same cluster"),
    ("mount.gfs MASTER empty -o credentials=foreign.pem", "not of the same cluster"),
    ("gfs fsck --insecure", "requires credentials"),
    ("mount.gfs MASTER absent", "does not exist"),
    ("mount.gfs MASTER:/absent empty", "no directory"),
    ("mount.gfs MASTER empty -o turbo", "unknown option 'turbo'"),
    ("unshare --mount sh no-device MASTER", "/dev/fuse"),
    ("gfs drain NOBODY", "names no chunkserver"),
    ("gfs clients --evict abc", "no such client"),
    ("gfs credentials revoke 12g", "not an id"),
    ("gfs credentials issue foreign.pem --role client", "exists already"),
    ("gfs credentials issue new.pem --role client --subdir=", "is empty"),
    ("gfs credentials issue new.pem --role admin --read-only", "only a client's"),
    ("gfs credentials issue new.pem", "admin, chunkserver, client"),
    ("gfs bench empty --size 1,5G", "not a size"),
    ("gfs statsu", "Did you mean 'status'"),
]


def test_mistakes(tmp_path):
    def commit(mistake):
        line, cause = mistake
        line = line.replace("NOBODY", nobody).replace("FREE", free_address())
        done = subprocess.run(
            line.replace(" MASTER", f" {cluster.master}").replace("=MASTER", f"={cluster.master}").split(),
            cwd=tmp_path,
            env=cluster.env | {"PATH": f"{BIN}:{cluster.env['PATH']}"},
            capture_output=True,
            text=True,
            timeout=90,
            check=False,
        )
        error = re.sub(r".*(slow call|waiting for the master).*\n", "", done.stderr)  # on a busy machine
        assert done.returncode and error.count("\n") == 1 and cause in error, (line, done.stderr)

    with Cluster(tmp_path, 1) as cluster:
        status, nobody = cluster.json("status"), free_address()
        assert status["problems"] == ["too few chunkservers can take new data: 1, for a replica count of 3"]
        cluster.stop("s1")
        marker = json.loads((tmp_path / "s1" / MARKER).read_text())
        for name, change in ("elsewhere", {"cluster": "0123"}), ("newer", {"format": 99}):
            shutil.copytree(tmp_path / "s1", tmp_path / name)
            (tmp_path / name / MARKER).write_text(json.dumps(marker | change))
        for name in "photos", "empty":
            (tmp_path / name).mkdir()
        cluster.mounts.append(tmp_path / "empty")
        (tmp_path / "photos" / "cat.jpg").write_text("purr")
        (tmp_path / "no-device").write_text('mount -t tmpfs none /dev && exec mount.gfs "$1" empty')
        Credentials.create_authority(tmp_path / "foreign.pem")

        with ThreadPoolExecutor(3) as pool:
            list(pool.map(commit, MISTAKES))
        assert [path.name for path in (tmp_path / "photos").iterdir()] == ["cat.jpg"]
        assert not (tmp_path / "new.pem").exists()
        assert cluster.json("status")["cluster"] == status["cluster"]
