"""Where a master keeps its store, checkpoints of it, and the store that is to replace it."""

import contextlib
import ctypes
import itertools
import os
import shutil
from collections.abc import Iterator
from pathlib import Path
from typing import Protocol

from gfs_server.master import keys
from gfs_server.storage.disk import Disk, DiskError
from gfs_server.storage.folder import Folder, open_folder, sync_path
from gfs_server.storage.rocks import RocksDisk

_AT_FDCWD, _RENAME_EXCHANGE = -100, 2  # from <fcntl.h> and <stdio.h>


class Home(Protocol):
    disk: Disk

    def checkpoint(self) -> contextlib.AbstractContextManager[Disk]:
        """The store as it is now, whatever is written to it later."""

    def replacement(self) -> contextlib.AbstractContextManager[Disk]:
        """An empty store to fill and sync. It becomes `disk`, in one step, unless the block raises."""


class FolderHome:
    def __init__(self, folder: Folder) -> None:
        self.folder = folder
        self._path = folder.path / "db"
        self._numbers = itertools.count()
        for leftover in folder.path.glob("db.scratch-*"):
            shutil.rmtree(leftover)
        self.disk: Disk = RocksDisk(self._path, prime=True)

    def mark(self) -> None:
        """Note in the folder's marker which cluster the store belongs to."""
        cluster = (self.disk.get(keys.CLUSTER) or b"").decode()
        if cluster != self.folder.cluster:
            self.folder.join(cluster)

    @contextlib.contextmanager
    def _scratch(self) -> Iterator[Path]:
        path = self.folder.path / f"db.scratch-{next(self._numbers)}"
        try:
            yield path
        finally:
            shutil.rmtree(path, ignore_errors=True)

    @contextlib.contextmanager
    def checkpoint(self) -> Iterator[Disk]:
        with self._scratch() as path:
            self.disk.checkpoint(path)
            with contextlib.closing(RocksDisk(path)) as disk:
                yield disk

    @contextlib.contextmanager
    def replacement(self) -> Iterator[Disk]:
        with self._scratch() as path:
            with contextlib.closing(RocksDisk(path)) as disk:
                yield disk
            self.disk.close()
            _exchange(path, self._path)
            self.disk = RocksDisk(self._path, prime=True)


def _exchange(one: Path, other: Path) -> None:
    libc = ctypes.CDLL(None, use_errno=True)
    if libc.renameat2(_AT_FDCWD, bytes(one), _AT_FDCWD, bytes(other), _RENAME_EXCHANGE):
        raise DiskError(f"cannot exchange {one} and {other}: {os.strerror(ctypes.get_errno())}")
    sync_path(other.parent)


@contextlib.contextmanager
def open_home(directory: Path) -> Iterator[FolderHome]:
    with open_folder(directory, "master") as folder:
        home = FolderHome(folder)
        try:
            yield home
        finally:
            home.disk.close()
