"""The life of a mount's process: connect, serve, unmount, flush."""

import logging
from collections.abc import Callable
from functools import partial

import trio

from gfs_proto.errors import SetupError
from gfs_proto.service import LOG_FORMAT, run_service
from gfs_proto.tuning import tune_process
from gfsfuse.mount import libfuse
from gfsfuse.mount.operations import open_operations
from gfsfuse.mount.options import MountOptions

log = logging.getLogger(__name__)


def run_daemon(options: MountOptions, mounted: Callable[[], None]) -> None:
    if options.log:
        try:
            logging.basicConfig(level=logging.INFO, format=LOG_FORMAT, filename=options.log)
        except OSError as error:
            raise SetupError(
                f"cannot log to {str(options.log)!r}: {error.strerror}; choose another"
            ) from None
    tune_process()
    run_service(partial(_run, options, mounted))


async def _run(options: MountOptions, mounted: Callable[[], None], ready: Callable[[], None]) -> None:
    """Once connected, a cancellation ends only the serving, so that the last flush can run to its end."""

    def announce() -> None:
        log.info("Mounted %s on %s", ",".join(options.masters), options.mountpoint)
        mounted()
        ready()

    serving = trio.CancelScope()
    async with trio.open_nursery() as nursery:
        nursery.start_soon(_pass_on_cancellation, serving)
        with trio.CancelScope() as connection:
            async with open_operations(options) as operations:
                connection.shield = True
                with serving:
                    await libfuse.serve(operations, options.mountpoint, set(options.fuse), announce)
        nursery.cancel_scope.cancel()
    log.info("Unmounted %s", options.mountpoint)


async def _pass_on_cancellation(scope: trio.CancelScope) -> None:
    try:
        await trio.sleep_forever()
    finally:
        scope.cancel()
