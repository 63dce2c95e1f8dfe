"""Many calls in flight at once, so that they share round trips and the master's syncs."""

from collections.abc import Awaitable, Callable, Sequence

import trio

from gfs_proto import limits


async def for_each[T](items: Sequence[T], work: Callable[[T], Awaitable[object]]) -> None:
    """After an error no more are begun, and it is raised once the others have ended."""
    left, errors = iter(items), list[Exception]()

    async def worker() -> None:
        try:
            for item in left:
                await work(item)
                if errors:
                    return
        except Exception as error:
            errors.append(error)

    async with trio.open_nursery() as nursery:
        for _ in range(min(len(items), limits.PIPELINED_CALLS_MAX)):
            nursery.start_soon(worker)
    if errors:
        raise errors[0]
