"""`gfs://MASTERS/path` URLs for fsspec, and so for pandas, pyarrow and dask."""

import datetime
import errno
import os
import secrets
import stat
from pathlib import PurePosixPath
from typing import IO, Any

from fsspec.utils import other_paths, stringify_path

from gfs_proto import limits
from gfs_proto.addresses import URL_PREFIX, parse_url
from gfsfuse.library.blocking import connect
from gfsfuse.library.small_files import write_with_parents
from gfsfuse.transfers import Transfers


class GfsFileSystem(Transfers):
    """As on fsspec's object stores, writing a file makes the directories above it.

    It takes the options of `gfsfuse.connect`, and has that connection as `client`.
    """

    protocol = "gfs"
    root_marker = "/"

    def __init__(
        self,
        masters: str | None = None,
        credentials: str | os.PathLike[str] | None = None,
        insecure: bool = False,
        timeout: float = limits.CALL_SECONDS,
        connect_timeout: float = limits.FIRST_CONTACT_SECONDS,
        **options: Any,
    ) -> None:
        super().__init__(**options)
        self._masters = masters
        self.client = connect(
            masters,
            credentials=credentials,
            insecure=insecure,
            timeout=timeout,
            connect_timeout=connect_timeout,
        )

    @property
    def fsid(self) -> str:
        return f"gfs_{self.client.cluster}"

    @classmethod
    def _strip_protocol(cls, path: Any) -> Any:
        if isinstance(path, list):
            return [cls._strip_protocol(each) for each in path]
        text = stringify_path(path)
        if text.lower().startswith(URL_PREFIX):
            text = text[len(URL_PREFIX) :].partition("/")[2]
        return "/" + text.strip("/")

    @staticmethod
    def _get_kwargs_from_urls(path: str) -> dict[str, str]:
        named = path.lower().startswith(URL_PREFIX) and path[len(URL_PREFIX) :].partition("/")[0]
        return {"masters": ",".join(parse_url(path)[0])} if named else {}

    def unstrip_protocol(self, name: str) -> str:
        if name.lower().startswith(URL_PREFIX):
            return name
        return (
            URL_PREFIX
            + (self._masters or "").replace(":/", "/", 1).rstrip("/")
            + str(self._strip_protocol(name))
        )

    def _raise_unless_absent(self, error: OSError) -> None:
        """fsspec takes every error for an absent file, so an outage would cut a listing or a copy short."""
        if error.errno == errno.EACCES:
            self.client.stat("/")  # which raises if the credentials, and not one file, are the cause
        elif error.errno not in (errno.ENOENT, errno.ENOTDIR, errno.ELOOP):
            raise error

    def _describe(self, path: str, found: os.stat_result, listed: bool = False) -> dict[str, Any]:
        """A symlink has the type and size of what it leads to, but a listing leads no walk through one."""
        link: dict[str, Any] = {"islink": stat.S_ISLNK(found.st_mode)}
        if link["islink"]:
            link["destination"] = self.client.readlink(path)
            try:
                found = self.client.stat(path)
            except OSError as error:
                self._raise_unless_absent(error)
        kind = {stat.S_IFDIR: "directory", stat.S_IFREG: "file"}.get(stat.S_IFMT(found.st_mode), "other")
        if listed and link["islink"] and kind == "directory":
            kind = "other"
        numbers = {key: getattr(found, f"st_{key}") for key in ("size", "mode", "uid", "gid", "ino", "mtime")}
        return {"name": path, "type": kind, **numbers, **link}

    def info(self, path: str, **_: Any) -> dict[str, Any]:
        path = self._strip_protocol(path)
        return self._describe(path, self.client.stat(path, follow_symlinks=False))

    def exists(self, path: str, **_: Any) -> bool:
        """fsspec's own would take a cluster that is down for an absent file."""
        return self.client.exists(self._strip_protocol(path))

    def _type(self, path: str) -> str | None:
        try:
            return str(self.info(path)["type"])
        except OSError as error:
            self._raise_unless_absent(error)
            return None

    def isdir(self, path: str) -> bool:
        return self._type(path) == "directory"

    def isfile(self, path: str) -> bool:
        return self._type(path) == "file"

    def walk(
        self,
        path: str,
        maxdepth: int | None = None,
        topdown: bool = True,
        on_error: Any = None,
        **options: Any,
    ) -> Any:
        return super().walk(path, maxdepth, topdown, on_error or self._raise_unless_absent, **options)

    def ls(self, path: str, detail: bool = True, **_: Any) -> list[Any]:
        path = self._strip_protocol(path)
        try:
            found = [
                self._describe(os.path.join(path, name), each, listed=True)
                for name, each in self.client.scandir(path)
            ]
        except NotADirectoryError:
            found = [self.info(path)]
        return found if detail else [each["name"] for each in found]

    def modified(self, path: str) -> datetime.datetime:
        return datetime.datetime.fromtimestamp(self.info(path)["mtime"], datetime.UTC)

    def mkdir(self, path: str, create_parents: bool = True, **_: Any) -> None:
        (self.client.makedirs if create_parents else self.client.mkdir)(self._strip_protocol(path))

    def makedirs(self, path: str, exist_ok: bool = False) -> None:
        self.client.makedirs(self._strip_protocol(path), exist_ok=exist_ok)

    def _make_parent(self, path: str) -> str:
        self.client.makedirs(self._parent(path), exist_ok=True)
        return str(self._strip_protocol(path))

    def rmdir(self, path: str) -> None:
        self.client.rmdir(self._strip_protocol(path))

    def rm_file(self, path: str) -> None:
        self.client.remove(self._strip_protocol(path))

    def _expand(self, path: str | list[str]) -> list[str]:
        """A name that exists is never taken for a pattern."""
        named = self._strip_protocol(path if isinstance(path, list) else [path])
        return [found for each in named for found in ([each] if self._type(each) else self.expand_path(each))]

    def rm(self, path: str | list[str], recursive: bool = False, maxdepth: int | None = None) -> None:
        """A symlink is never followed."""
        if maxdepth is not None:
            raise NotImplementedError("rm takes no maxdepth; name the paths")
        for found in sorted(set(self._expand(path)), reverse=True):
            if recursive and stat.S_ISDIR(self.client.stat(found, follow_symlinks=False).st_mode):
                self.client.rmtree(found)
            else:
                self.client.remove(found)

    def mv(
        self, path1: Any, path2: Any, recursive: bool = False, maxdepth: int | None = None, **_: Any
    ) -> None:
        """An atomic rename of each source. fsspec's own would copy, and might then remove more than that."""
        if maxdepth is not None:
            raise NotImplementedError("mv takes no maxdepth; name the paths")
        moves = self._moves(path1, path2)
        if len({target for _, target in moves}) < len(moves):
            raise OSError(errno.EEXIST, "two sources would get the same name; move them one at a time")
        for source, target in moves:
            self.client.rename(source, self._make_parent(target))

    def _moves(self, path1: Any, path2: Any) -> list[tuple[str, str]]:
        named, target = self._strip_protocol(path1), self._strip_protocol(path2)
        if isinstance(path1, list) and isinstance(path2, list):
            return list(zip(named, target, strict=True))
        sources = self._expand(path1)
        if sources == [named]:
            into = named != target and (stringify_path(path2).endswith("/") or self.isdir(path2))
        else:
            into = len(sources) == 1
        targets = other_paths(sources, target, exists=into, flatten=isinstance(path1, list))
        carriers = set() if isinstance(path1, list) else set(map(PurePosixPath, sources))
        moves = zip(sources, targets, strict=True)
        return [move for move in moves if carriers.isdisjoint(PurePosixPath(move[0]).parents)]

    def cp_file(self, path1: str, path2: str, **_: Any) -> None:
        source = self._strip_protocol(path1)
        if (found := self.info(source))["type"] == "directory":
            self.makedirs(path2, exist_ok=True)
            return
        target = self._make_parent(path2)
        if self.exists(target) and self.info(target)["ino"] == found["ino"]:
            raise OSError(errno.EINVAL, "is the source too", target)
        with self.client.open(source, "rb", 0) as reading, self.client.open(target, "wb", 0) as writing:
            while data := reading.read(limits.COPY_BLOCK_BYTES):
                writing.write(data)

    def cat_file(self, path: str, start: int | None = None, end: int | None = None, **_: Any) -> bytes:
        path, start = self._strip_protocol(path), start or 0
        if start < 0 or (end or 0) < 0:
            start, end, _step = slice(start, end).indices(self.client.stat(path).st_size)
        return self.client.read_bytes(path, start, -1 if end is None else max(0, end - start))

    def pipe_file(self, path: str, value: bytes, mode: str = "overwrite", **options: Any) -> None:
        if self._intrans:
            super().pipe_file(path, value, mode, **options)
            return
        path = self._strip_protocol(path)
        self.client.run(lambda client: write_with_parents(client, path, value, mode == "create"))

    def touch(self, path: str, truncate: bool = True, **_: Any) -> None:
        if truncate or not self.exists(path):
            self.pipe_file(path, b"")
        else:
            self.client.utime(self._strip_protocol(path))

    def _open(
        self, path: str, mode: str = "rb", block_size: int | None = None, autocommit: bool = True, **_: Any
    ) -> IO[bytes]:
        path = self._strip_protocol(path) if "r" in mode else self._make_parent(path)
        file: Any
        if autocommit or mode == "rb":
            file = self.client.open(path, mode, block_size or -1)
        else:
            file = self._draft(path, mode)
        file.fs, file.path = self, path
        if "r" in mode:
            file.size = self.client.stat(path).st_size
        return file  # type: ignore[no-any-return]

    def _draft(self, path: str, mode: str) -> IO[bytes]:
        """A file of a transaction, which gets its name at the commit."""
        if mode[0] not in "wx":
            raise NotImplementedError(f"a transaction writes whole files, so it cannot take mode {mode!r}")
        draft = os.path.join(self._parent(path), f".gfs-draft-{secrets.token_hex(8)}")
        file: Any = self.client.open(draft, "xb")

        def commit() -> None:
            file.close()
            self.client.rename(draft, path, overwrite=mode[0] == "w")

        file.commit, file.discard = commit, lambda: self.client.remove(draft)
        return file  # type: ignore[no-any-return]
