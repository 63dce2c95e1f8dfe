"""Describes all that a cluster stores, as JSON values that can be compared between releases."""

import errno
import hashlib
import json
import os
import stat

STAT_FIELDS = "st_mode", "st_uid", "st_gid", "st_nlink", "st_ino", "st_rdev", "st_mtime_ns", "st_ctime_ns"
SETTINGS_PATHS = "/", "/project", "/quota", "/two-replicas"


def list_data_ranges(descriptor, size):
    ranges, offset = [], 0
    while offset < size:
        try:
            start = os.lseek(descriptor, offset, os.SEEK_DATA)
        except OSError as error:
            if error.errno != errno.ENXIO:
                raise
            break  # the file ends in a hole
        offset = os.lseek(descriptor, start, os.SEEK_HOLE)
        ranges.append([start, offset])
    return ranges


def describe_inode(path):
    status = path.lstat()
    description = {field: getattr(status, field) for field in STAT_FIELDS}
    description["xattrs"] = {
        name: os.getxattr(path, name, follow_symlinks=False).hex()
        for name in os.listxattr(path, follow_symlinks=False)
    }
    if stat.S_ISLNK(status.st_mode):
        description["target"] = os.readlink(path)
    elif stat.S_ISREG(status.st_mode):
        with path.open("rb") as file:
            description["sha256"] = hashlib.file_digest(file, "sha256").hexdigest()
            description["data_ranges"] = list_data_ranges(file.fileno(), status.st_size)
        description["st_size"] = status.st_size
    return description


def describe_tree(root, ignored_fields=()):
    """Maps the relative path of `root`, and of each entry below it, to its attributes and content hash."""
    return {
        str(path.relative_to(root)): {
            field: value for field, value in describe_inode(path).items() if field not in ignored_fields
        }
        for path in [root, *root.rglob("*")]
    }


def describe_metadata(cluster):
    """The state that only commands show. Paths are given without the master's address."""

    def run_command(*arguments):
        return cluster.gfs(*arguments, "--json").stdout.replace(cluster.url(""), "")

    def select_fields(rows, *fields):
        return sorted(({field: row.get(field) for field in fields} for row in rows), key=json.dumps)

    def query_rows(*arguments):
        return json.loads(run_command(*arguments))

    return {
        "credentials": select_fields(
            query_rows("credentials", "list"),
            *("id", "role", "state", "subdir", "read_only", "squash_root", "expires"),
        ),
        "snapshots": select_fields(
            query_rows("snapshot", "--list", cluster.url()), "path", "source", "made_ns", "read_only", "maker"
        ),
        "trash": select_fields(
            query_rows("trash", "list"),
            *("id", "path", "size", "mode", "owner", "deleter", "deleted_ns", "expires_ns"),
        ),
        "usage": select_fields(
            (query_rows("quota", cluster.url(path)) for path in SETTINGS_PATHS),
            *("path", "bytes", "files", "quota_bytes", "quota_files", "replicas", "keep_seconds"),
        ),
        "records": select_fields(
            map(json.loads, run_command("records", cluster.url("/framed")).splitlines()),
            *("offset", "cursor", "id", "text", "base64"),
        ),
    }
