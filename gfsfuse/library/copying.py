"""Copying files and trees between clusters and local disks, several files at once.

- A file that may exist already is written under a draft name, and renamed into place once it is on disk.
- A copy that fails or is interrupted removes the files that it had not finished.
"""

import contextlib
import errno
import itertools
import os
import secrets
import stat
import threading
from collections.abc import Callable, Iterator
from concurrent.futures import ThreadPoolExecutor
from typing import IO, Any, NamedTuple

from gfs_proto import limits
from gfs_proto.errors import refusal
from gfsfuse.library.blocking import Client
from gfsfuse.library.results import Entry
from gfsfuse.library.small_files import Contents, read_small, take

_SECTOR_BYTES = 512


class LocalDisk:
    """Those of `Client`'s verbs that a copy uses, on this machine's own files."""

    cluster = ""
    stat = staticmethod(os.stat)
    mkdir = staticmethod(os.mkdir)
    symlink = staticmethod(os.symlink)
    readlink = staticmethod(os.readlink)
    rename = staticmethod(os.rename)
    remove = staticmethod(os.remove)
    chmod = staticmethod(os.chmod)
    utime = staticmethod(os.utime)

    def realpath(self, path: str) -> str:
        return os.path.realpath(path)

    def scandir(self, path: str) -> list[Entry]:
        with os.scandir(path) as entries:
            return sorted(Entry(entry.name, entry.stat(follow_symlinks=False)) for entry in entries)

    def open(self, path: str, mode: str, buffering: int, *, permissions: int = 0o666) -> IO[Any]:
        return open(path, mode, buffering, opener=lambda name, flags: os.open(name, flags, permissions))

    def read_bytes(self, path: str) -> bytes:
        with open(path, "rb", buffering=0) as file:
            return file.readall()

    def write_bytes(
        self, path: str, data: bytes, *, exclusive: bool, permissions: int, mtime_ns: int
    ) -> None:
        with self.open(path, "xb" if exclusive else "wb", -1, permissions=permissions) as file:
            file.write(data)
        os.utime(path, ns=(mtime_ns, mtime_ns))

    def fsync(self, file: IO[Any]) -> None:
        file.flush()
        os.fsync(file)


class Side(NamedTuple):
    fs: Client | LocalDisk
    spell: Callable[[str], str] = str  # a path, as the user would name it

    @contextlib.contextmanager
    def at(self, path: str) -> Iterator[None]:
        """Any error in the block is about this path, whatever draft it arose on."""
        try:
            yield
        except OSError as error:
            raise OSError(error.errno, error.strerror or str(error), self.spell(path)) from None

    def find(self, path: str, follow: bool) -> os.stat_result | None:
        with self.at(path), contextlib.suppress(FileNotFoundError):
            return self.fs.stat(path, follow_symlinks=follow)
        return None


class _Item(NamedTuple):
    source: str
    target: str
    stat: os.stat_result
    fresh: bool  # its directory was made by this copy, so nothing is in the way


class _StoppedError(Exception):
    pass


class Copy:
    """Files keep their holes and modification times, and their permissions less the umask, as do directories.

    The counters may be read from any thread while it runs.
    """

    def __init__(self, source: Side, target: Side, jobs: int = limits.COPY_JOBS) -> None:
        self.bytes_found = self.bytes_done = self.files_done = 0
        self.errors: list[OSError] = []
        self._source = source
        self._target = target
        self._jobs = jobs
        self._room = threading.Semaphore(limits.INVENTORY_PAGE)  # files found, and not yet copied
        self._lock = threading.Lock()
        self._stopped = False
        self._bugs: list[BaseException] = []
        self._made: list[_Item] = []
        self._read: Contents = {}  # small files whose turn is coming

    def run(self, source: str, target: str) -> None:
        """As cp: into `target` if that is a directory, else to that name. What fails goes to `errors`."""
        top = self._top(source, target)
        with ThreadPoolExecutor(self._jobs) as pool:
            try:
                ahead = [top]
                while ahead and not self._stopped:
                    if stat.S_ISDIR((item := ahead.pop()).stat.st_mode):
                        with self._noting_errors():
                            ahead += reversed(self._enter(item))
                    else:
                        self._room.acquire()
                        self.bytes_found += item.stat.st_size
                        if self._is_fetched_ahead(item):
                            self._read_with_others(item, reversed(ahead))
                            self._work(item)
                        else:
                            pool.submit(self._work, item)
                # Not by joining: once that is interrupted, Python takes the thread for ended.
                for _ in range(limits.INVENTORY_PAGE):
                    self._room.acquire()
            except BaseException:
                self._stopped = True
                raise
        if self._bugs:
            raise self._bugs[0]
        for item in reversed(self._made if not self._stopped else []):
            with self._noting_errors():
                self._finish_directory(item)

    def _is_fetched_ahead(self, item: _Item) -> bool:
        """Small files come fastest when they are read in order, and a local disk takes new ones at once."""
        is_small = item.stat.st_size <= limits.PREFETCH_FILE_BYTES_MAX
        return is_small and item.fresh and isinstance(self._target.fs, LocalDisk)

    def _read_with_others(self, item: _Item, coming: Iterator[_Item]) -> None:
        if self._read or not isinstance(fs := self._source.fs, Client):
            return
        some = itertools.takewhile(self._is_fetched_ahead, itertools.islice(coming, limits.COPY_BATCH_FILES))
        paths = [each.source for each in (item, *some) if stat.S_ISREG(each.stat.st_mode)]
        with self._noting_errors():
            self._read = fs.run(lambda client: read_small(client, paths))

    def _read_bytes(self, path: str) -> bytes:
        data = take(self._read, path)
        return self._source.fs.read_bytes(path) if data is None else data

    def _top(self, source: str, target: str) -> _Item:
        with self._source.at(source):
            found, real = self._source.fs.stat(source), self._source.fs.realpath(source)
        present, name = self._target.find(target, follow=True), os.path.basename(source.rstrip("/"))
        if present and stat.S_ISDIR(present.st_mode):
            target = target if name in ("", ".", "..") else os.path.join(target, name)
        elif target.endswith("/") and not stat.S_ISDIR(found.st_mode):
            raise OSError(errno.ENOENT, "no such directory; make it first", self._target.spell(target))
        with self._target.at(target):
            target = self._target.fs.realpath(target)
            if self._source.fs is self._target.fs and f"{target}/".startswith(real.rstrip("/") + "/"):
                raise refusal(errno.EINVAL, "is the source, or lies inside it; choose another place")
        return _Item(real, target, found, fresh=False)

    @contextlib.contextmanager
    def _noting_errors(self) -> Iterator[None]:
        try:
            yield
        except OSError as error:
            self.errors.append(error)
            self._stopped |= error.errno in (errno.EIO, errno.ENOSPC, errno.EDQUOT, errno.EROFS)

    def _enter(self, item: _Item) -> list[_Item]:
        with self._source.at(item.source):
            entries = self._source.fs.scandir(item.source)
        present = None if item.fresh else self._target.find(item.target, follow=False)
        with self._target.at(item.target):
            if present is None:
                self._target.fs.mkdir(item.target, item.stat.st_mode & 0o777 | stat.S_IRWXU)
                self._made.append(item)
            elif not stat.S_ISDIR(present.st_mode):
                raise refusal(errno.ENOTDIR, "is in the way of a directory; move it aside")
        return [
            _Item(os.path.join(item.source, name), os.path.join(item.target, name), found, present is None)
            for name, found in entries
        ]

    def _finish_directory(self, item: _Item) -> None:
        fs = self._target.fs
        with self._target.at(item.target):
            fs.utime(item.target, ns=(item.stat.st_atime_ns, item.stat.st_mtime_ns))
            if borrowed := stat.S_IRWXU & ~item.stat.st_mode:
                fs.chmod(item.target, stat.S_IMODE(fs.stat(item.target).st_mode) & ~borrowed)

    def _work(self, item: _Item) -> None:
        try:
            with self._noting_errors(), contextlib.suppress(_StoppedError):
                self._advance(0)
                self._place(item)
                self._advance(0, files=1)
        except BaseException as error:
            self._bugs.append(error)
            self._stopped = True
        finally:
            self._room.release()

    def _advance(self, size: int, files: int = 0) -> None:
        with self._lock:
            self.bytes_done += size
            self.files_done += files
        if self._stopped:
            raise _StoppedError

    def _place(self, item: _Item) -> None:
        fs, draft = self._target.fs, item.target
        present = None if item.fresh else self._target.find(item.target, follow=False)
        if present and not (stat.S_ISREG(present.st_mode) or stat.S_ISLNK(present.st_mode)):
            raise OSError(errno.EEXIST, "is not a file; move it aside", self._target.spell(item.target))
        if not item.fresh:
            draft = os.path.join(os.path.dirname(draft), f".gfs-cp-{secrets.token_hex(8)}")
        try:
            self._write(item, draft, present)
            if not item.fresh:
                with self._target.at(item.target):
                    fs.rename(draft, item.target)
        except BaseException as error:
            if not isinstance(error, FileExistsError):  # which would make it someone else's
                with contextlib.suppress(OSError):
                    fs.remove(draft)
            raise

    def _write(self, item: _Item, draft: str, present: os.stat_result | None) -> None:
        source, target, found = self._source, self._target, item.stat
        permissions = found.st_mode & 0o777
        if present and stat.S_ISREG(present.st_mode):
            permissions = present.st_mode & 0o777  # a private file stays so
        if stat.S_ISLNK(found.st_mode):
            with source.at(item.source):
                link = source.fs.readlink(item.source)
            with target.at(item.target):
                target.fs.symlink(link, draft)
        elif not stat.S_ISREG(found.st_mode):
            raise OSError(errno.EINVAL, "not a file, directory or symlink", source.spell(item.source))
        elif found.st_size > limits.MESSAGE_BYTES or present:
            self._stream(item, draft, permissions, replaces=present is not None)
            return
        else:
            with source.at(item.source):
                data = self._read_bytes(item.source)
            with target.at(item.target):
                target.fs.write_bytes(
                    draft, data, exclusive=True, permissions=permissions, mtime_ns=found.st_mtime_ns
                )
        self._advance(found.st_size)

    def _stream(self, item: _Item, draft: str, permissions: int, replaces: bool) -> None:
        fs, found, at = self._target.fs, item.stat, 0
        blocks = self._blocks(item)
        with self._target.at(item.target):
            file = fs.open(draft, "xb", -1 if isinstance(fs, LocalDisk) else 0, permissions=permissions)
        try:
            for offset, data in blocks:
                with self._target.at(item.target):
                    if offset != at:
                        file.seek(offset)
                        if not data:
                            file.truncate()
                    file.write(data)
                self._advance(offset + len(data) - at)
                at = offset + len(data)
            with self._target.at(item.target):
                if replaces:
                    fs.fsync(file)
                file.close()
                fs.utime(draft, ns=(found.st_atime_ns, found.st_mtime_ns))
        finally:
            with contextlib.suppress(OSError):
                file.close()

    def _blocks(self, item: _Item) -> Iterator[tuple[int, bytes]]:
        """Each with its offset, passing over holes. The last is empty, at the end of the file."""
        sparse, offset = item.stat.st_blocks * _SECTOR_BYTES < item.stat.st_size, 0
        with self._source.at(item.source), self._source.fs.open(item.source, "rb", 0) as file:
            while True:
                if sparse:
                    offset = _next_data(file, offset)
                data = file.read(limits.STREAM_BUFFER_BYTES if sparse else limits.COPY_BLOCK_BYTES)
                yield offset, data
                if not data:
                    return
                offset += len(data)


def _next_data(file: IO[bytes], offset: int) -> int:
    try:
        return file.seek(offset, os.SEEK_DATA)
    except OSError as error:
        if error.errno != errno.ENXIO:
            raise
        return file.seek(0, os.SEEK_END)
