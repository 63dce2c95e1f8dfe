"""A server's folder: one owner at a time, and a marker that says whose data it holds.

- The marker is the first thing written, by rename, so a crash leaves an empty folder or a marked one.
- An id never outlives its data. The marker lists the databases, and a folder that has lost one is refused;
  a folder that never had one gets a new id.
"""

import fcntl
import json
import os
import secrets
from pathlib import Path
from typing import Literal, Self

from gfs_proto.errors import SetupError

FORMAT = 1
MARKER = "gfs-folder.json"
_DRAFT = MARKER + ".new"

Kind = Literal["master", "chunkserver"]


def sync_path(path: Path) -> None:
    descriptor = os.open(path, os.O_RDONLY)
    try:
        os.fsync(descriptor)
    finally:
        os.close(descriptor)


class Folder:
    def __init__(self, path: Path, kind: Kind, descriptor: int) -> None:
        self.path = path
        self.cluster = ""
        self.server_id = 1 + secrets.randbelow((1 << 63) - 1)
        self._kind = kind
        self._descriptor = descriptor
        listed = self._read_marker()
        found = self._databases()
        if lost := sorted(set(listed) - set(found)):
            raise SetupError(
                f"{path} has lost its database {lost[0]!r}; restore it, or empty the folder to start anew"
            )
        self.fresh = not found
        """No database has been made here yet."""
        if self.fresh or found != listed:
            self._write_marker(self.cluster)

    def join(self, cluster: str) -> None:
        """Record, durably, which cluster the data belongs to. Open the databases first."""
        try:
            self._write_marker(cluster)
        except OSError as error:
            raise _unusable(self.path, error) from None
        self.cluster = cluster

    def close(self) -> None:
        if self._descriptor >= 0:
            os.close(self._descriptor)
            self._descriptor = -1

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        self.close()

    def _databases(self) -> list[str]:
        places = [self.path, *(entry for entry in self.path.iterdir() if entry.name != "lost+found")]
        # A name with a dot is a copy in the making, which may go away.
        names = (str(place.relative_to(self.path)) for place in places if os.path.isfile(place / "CURRENT"))
        return sorted(name for name in names if name == "." or "." not in name)

    def _read_marker(self) -> list[str]:
        """Take over the marker's identity, and return the databases that it lists."""
        names = set(os.listdir(self.path)) - {"lost+found", _DRAFT}
        if MARKER not in names:
            if names:
                raise SetupError(
                    f"{self.path} holds unrelated files, such as {min(names)!r}; give an empty or new folder"
                )
            return []
        try:
            marker = json.loads((self.path / MARKER).read_bytes())
            if marker["format"] > FORMAT:
                raise SetupError(
                    f"{self.path} has format {marker['format']}, newer than this release's {FORMAT}; "
                    "upgrade gfsfuse"
                )
            match marker:
                case {"kind": "master" | "chunkserver" as kind} if kind != self._kind:
                    raise SetupError(f"{self.path} belongs to a {kind}; give the {self._kind} its own folder")
                case {
                    "kind": self._kind,
                    "cluster": str(cluster),
                    "server_id": int(server_id),
                    "databases": list(listed),
                } if 0 < server_id < 1 << 63:
                    if listed or self._databases():
                        self.cluster, self.server_id = cluster, server_id
                    return [str(name) for name in listed]
        except ValueError, KeyError, TypeError:
            pass
        raise SetupError(f"{self.path / MARKER} is damaged; restore it, or empty the folder to start anew")

    def _write_marker(self, cluster: str) -> None:
        marker = {
            "format": FORMAT,
            "kind": self._kind,
            "cluster": cluster,
            "server_id": self.server_id,
            "databases": self._databases(),
        }
        os.fsync(self._descriptor)  # the databases' names first
        (self.path / _DRAFT).write_text(json.dumps(marker) + "\n")
        sync_path(self.path / _DRAFT)
        os.replace(self.path / _DRAFT, self.path / MARKER)
        os.fsync(self._descriptor)


def open_folder(path: Path | str, kind: Kind) -> Folder:
    """Lock a server's folder, creating it if it is absent. Raises `SetupError` if it cannot serve."""
    path = Path(path).absolute()
    try:
        absent = [folder for folder in (path, *path.parents) if not folder.exists()]
        path.mkdir(0o700, parents=True, exist_ok=True)
        for folder in absent:
            sync_path(folder.parent)
        descriptor = os.open(path, os.O_RDONLY | os.O_DIRECTORY)
        try:
            fcntl.flock(descriptor, fcntl.LOCK_EX | fcntl.LOCK_NB)
            if not os.access(path, os.W_OK | os.X_OK, effective_ids=True):
                raise SetupError(f"{path} is not writable; fix its permissions, or give another folder")
            return Folder(path, kind, descriptor)
        except BaseException:
            os.close(descriptor)
            raise
    except BlockingIOError:
        raise SetupError(
            f"{path} is in use by another server; stop that one, or give another folder"
        ) from None
    except FileExistsError, NotADirectoryError:
        raise SetupError(f"{path} is not a directory; give an empty or new folder") from None
    except OSError as error:
        raise _unusable(path, error) from None


def _unusable(path: Path, error: OSError) -> SetupError:
    return SetupError(f"cannot use {path}: {error.strerror}; fix that, or give another folder")
