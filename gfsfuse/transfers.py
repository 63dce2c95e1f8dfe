"""fsspec's `get` and `put`. It pairs the paths, and would then take several calls for each, one at a time."""

import os
from collections.abc import Iterator
from functools import partial
from pathlib import Path
from typing import Any

from fsspec import AbstractFileSystem
from fsspec.callbacks import DEFAULT_CALLBACK
from fsspec.utils import isfilelike

from gfs_proto import limits
from gfsfuse.library.blocking import Client
from gfsfuse.library.small_files import Contents, read_small, take, write_small

_Pairs = list[tuple[Any, Any]]  # each a source and its target


def _batches(pairs: _Pairs, callback: Any) -> Iterator[_Pairs]:
    callback.set_size(len(pairs))
    for at in range(0, len(pairs), limits.COPY_BATCH_FILES):
        yield (batch := pairs[at : at + limits.COPY_BATCH_FILES])
        callback.relative_update(len(batch))


def _count(callback: Any, data: bytes) -> None:
    callback.set_size(len(data))
    callback.relative_update(len(data))


class Transfers(AbstractFileSystem):  # type: ignore[misc]
    """Given `pairs`, `get_file` and `put_file` only note there what they were to copy."""

    client: Client

    def put(
        self,
        lpath: Any,
        rpath: Any,
        recursive: bool = False,
        callback: Any = DEFAULT_CALLBACK,
        maxdepth: int | None = None,
        **options: Any,
    ) -> None:
        if options or self._intrans:
            super().put(lpath, rpath, recursive, callback, maxdepth, **options)
            return
        super().put(lpath, rpath, recursive, maxdepth=maxdepth, pairs=(pairs := _Pairs()))
        for batch in _batches(pairs, callback):
            small: dict[str, bytes] = {}
            for source, target in batch:
                small.pop(self._strip_protocol(target), None)  # the last source wins, whatever its size
                with callback.branched(source, target) as child:
                    self.put_file(source, target, child, small=small)
            self.client.run(partial(write_small, files=small))

    def put_file(
        self,
        lpath: str,
        rpath: str,
        callback: Any = DEFAULT_CALLBACK,
        mode: str = "overwrite",
        *,
        pairs: _Pairs | None = None,
        small: dict[str, bytes] | None = None,
        **options: Any,
    ) -> None:
        if pairs is not None:
            pairs.append((lpath, rpath))
        elif options or not os.path.isfile(lpath) or os.path.getsize(lpath) > limits.MESSAGE_BYTES:
            super().put_file(lpath, rpath, callback, mode, **options)
        else:
            data = Path(lpath).read_bytes()
            if small is None:
                self.pipe_file(rpath, data, mode)
            else:
                small[self._strip_protocol(rpath)] = data
            _count(callback, data)

    def get(
        self,
        rpath: Any,
        lpath: Any,
        recursive: bool = False,
        callback: Any = DEFAULT_CALLBACK,
        maxdepth: int | None = None,
        **options: Any,
    ) -> None:
        if options:
            super().get(rpath, lpath, recursive, callback, maxdepth, **options)
            return
        super().get(rpath, lpath, recursive, maxdepth=maxdepth, pairs=(pairs := _Pairs()))
        for batch in _batches(pairs, callback):
            small = self._read_small([source for source, _ in batch])
            for source, target in batch:
                with callback.branched(source, target) as child:
                    self.get_file(source, target, child, small=small)

    def _read_small(self, paths: list[str]) -> Contents:
        return self.client.run(partial(read_small, paths=self._strip_protocol(paths)))

    def get_file(
        self,
        rpath: str,
        lpath: Any = None,
        callback: Any = DEFAULT_CALLBACK,
        outfile: Any = None,
        *,
        pairs: _Pairs | None = None,
        small: Contents | None = None,
        **options: Any,
    ) -> None:
        if pairs is not None:
            pairs.append((rpath, lpath))
            return
        data = None
        if not (options or outfile is not None or isfilelike(lpath)):
            data = take(self._read_small([rpath]) if small is None else small, self._strip_protocol(rpath))
        if data is None:
            super().get_file(rpath, lpath, callback, outfile, **options)
            return
        if not os.path.isdir(parent := os.path.dirname(lpath) or "."):
            os.makedirs(parent, exist_ok=True)
        with open(lpath, "wb") as file:
            file.write(data)
        _count(callback, data)
