"""Several small files for one trip to the connection's thread, which costs as much as a small file does."""

import contextlib
import os
from collections.abc import Mapping, Sequence

from gfs_proto import limits
from gfsfuse.library.client import AsyncClient
from gfsfuse.library.parallel import for_each

Contents = dict[str, bytes | OSError]


async def read_small(client: AsyncClient, paths: Sequence[str]) -> Contents:
    """In order, so that they are fetched ahead. It passes over all else, and stops at the first error."""
    contents: Contents = {}
    for path in paths:
        try:
            with contextlib.suppress(IsADirectoryError):
                async with await client.open(path) as file:
                    if (await file.stat()).st_size <= limits.PREFETCH_FILE_BYTES_MAX:
                        contents[path] = await file.read_at(0)
        except OSError as error:
            contents[path] = error
            break
    return contents


def take(contents: Contents, path: str) -> bytes | None:
    """None if it was not read."""
    if isinstance(data := contents.pop(path, None), OSError):
        raise data
    return data


async def write_with_parents(client: AsyncClient, path: str, data: bytes, exclusive: bool) -> None:
    try:
        await client.write_bytes(path, data, exclusive=exclusive)
    except FileNotFoundError:
        await client.makedirs(os.path.dirname(path), exist_ok=True)
        await client.write_bytes(path, data, exclusive=exclusive)


async def write_small(client: AsyncClient, files: Mapping[str, bytes]) -> None:
    """New files side by side, to share syncs. Others one at a time, so that a failure empties one at most."""
    existing: list[str] = []

    async def create(path: str) -> None:
        try:
            await write_with_parents(client, path, files[path], exclusive=True)
        except FileExistsError:
            existing.append(path)

    await for_each(list(files), create)
    for path in existing:
        await write_with_parents(client, path, files[path], exclusive=False)
