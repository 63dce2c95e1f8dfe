"""pyfuse3, with what it leaves out: locks, ioctl, holes, interrupts and the kernel's connection flags.

Import pyfuse3 from here, never directly: the hooks must be loaded first. A process mounts once.
"""

import contextlib
import errno
import functools
import logging
import os
from collections.abc import Callable, Coroutine, Iterator
from pathlib import Path
from subprocess import DEVNULL
from typing import Any, cast

import trio

from gfs_proto import limits
from gfs_proto.errors import SetupError
from gfs_proto.service import leaves
from gfsfuse.mount.dispatch import Dispatcher
from gfsfuse.mount.native import ffi, lib, pyfuse3
from gfsfuse.mount.requests import TO_THE_END, Operations, Requests
from gfsfuse.mount.table import mounted_at

__all__ = [
    "TO_THE_END",
    "handler",
    "lock_owner",
    "pyfuse3",
    "request_inode",
    "serve",
    "write_flags",
    "xattr_flags",
]

log = logging.getLogger(__name__)


_KERNEL_ERRNOS = range(1, 512)  # the kernel rejects a reply with any other, and its caller would hang
_dispatcher: Dispatcher | None = None


def lock_owner() -> int:
    """Whose locks to drop. Valid until `flush` or `release` first blocks; 0 in a `release` with no flock."""
    return lib.gfs_lock_owner  # type: ignore[no-any-return]


def request_inode() -> int:
    """The inode that `statfs` is about. Valid until it first blocks."""
    return lib.gfs_header.nodeid  # type: ignore[no-any-return]


def drop_range(inode: int, offset: int, length: int) -> None:
    """Have the kernel drop some of a file's pages. It may wait for requests, so call it from a thread."""
    lib.fuse_lowlevel_notify_inval_inode(lib.gfs_session, inode, offset, length)


def write_flags() -> int:
    """The descriptor's flags as they are now, or 0 for a dirty page. Valid until `write` first blocks."""
    return lib.gfs_write_flags  # type: ignore[no-any-return]


def xattr_flags() -> int:
    """XATTR_CREATE or XATTR_REPLACE. Valid until `setxattr` first blocks."""
    return lib.gfs_xattr_flags  # type: ignore[no-any-return]


def handler[Handler: Callable[..., Coroutine[Any, Any, Any]]](method: Handler) -> Handler:
    """Turns whatever a request's handler raises into an errno for its caller."""
    has_caller = method.__name__ != "forget"

    @functools.wraps(method)
    async def guarded(*arguments: Any) -> Any:
        try:
            return await method(*arguments)
        except pyfuse3.FUSEError:
            raise
        except (Exception, BaseExceptionGroup, trio.Cancelled) as error:
            code = _errno_of(error, method.__name__)
        if has_caller:
            raise pyfuse3.FUSEError(code)
        return None

    return cast(Handler, guarded)


def _errno_of(error: BaseException, request: str) -> int:
    code = None
    for leaf in leaves(error):
        if isinstance(leaf, OSError | pyfuse3.FUSEError) and leaf.errno and leaf.errno in _KERNEL_ERRNOS:
            code = code or leaf.errno
        elif not isinstance(leaf, trio.Cancelled):
            log.error("Unexpected failure in %s; its caller gets EIO", request, exc_info=error)
            return errno.EIO
    # Swallowing a cancellation is safe here: the worker meets it again at its next wait.
    return code or (errno.EINTR if _dispatcher and _dispatcher.interrupted() else errno.EIO)


async def serve(
    operations: Operations, mountpoint: str, options: set[str], ready: Callable[[], None]
) -> None:
    """Mounts, calls `ready` once the mount answers, and serves until it is unmounted or this is cancelled."""
    mountpoint = os.path.realpath(mountpoint)  # noqa: ASYNC240 - nothing is served yet
    requests = Requests(operations)
    with _mounted(operations, mountpoint, options) as device:
        async with trio.open_nursery() as nursery:
            serving = await nursery.start(_dispatch, operations, requests)
            try:
                await _check(requests, mountpoint)
                with contextlib.suppress(OSError):  # only root may
                    _raise_read_ahead(device)
                ready()
                await requests.dispatcher.disconnected.wait()
            finally:
                try:
                    await _wind_down(operations, requests.dispatcher)
                finally:
                    serving.cancel()


async def _dispatch(
    operations: Operations, requests: Requests, task_status: trio.TaskStatus[trio.CancelScope]
) -> None:
    """Shielded, because a mount that is told to stop must still take the kernel's dirty pages."""
    global _dispatcher  # noqa: PLW0603 - pyfuse3 itself has one session a process
    with trio.CancelScope(shield=True) as scope:
        async with trio.open_nursery() as workers:
            device = lib.fuse_session_fd(lib.gfs_session)
            _dispatcher = requests.dispatcher = Dispatcher(device, operations.stalled, workers)
            task_status.started(scope)
            await trio.sleep_forever()


@contextlib.contextmanager
def _mounted(operations: Operations, mountpoint: str, options: set[str]) -> Iterator[str]:
    """Gives the mount's device number."""
    _mount(operations, mountpoint, options)
    if lib.gfs_session == ffi.NULL:
        pyfuse3.close()
        raise SetupError(
            "the libfuse hooks did not take hold, so locks would not hold across mounts; "
            "reinstall gfsfuse and pyfuse3 with pip's --no-cache-dir, to build both against one libfuse"
        )
    ours = mounted_at(mountpoint)
    try:
        yield ours.device if ours else ""
    finally:
        # The session is never freed: a thread may still be sending an invalidation through it.
        lib.fuse_session_exit(lib.gfs_session)
        if mounted_at(mountpoint) == ours:  # after `umount -l`, the path may be another's by now
            lib.fuse_session_unmount(lib.gfs_session)


def _mount(operations: Operations, mountpoint: str, options: set[str]) -> None:
    """libfuse and fusermount3 give their reasons only on standard error, so that is where we read them."""
    # A temporary file would need a writable directory, which may not exist at boot.
    read_end, write_end = os.pipe2(os.O_NONBLOCK | os.O_CLOEXEC)
    with open(read_end, "rb") as stderr_pipe:
        standard_error = os.dup(2)
        os.dup2(write_end, 2)
        os.close(write_end)
        try:
            pyfuse3.init(cast(pyfuse3.Operations, operations), mountpoint, options)
        except RuntimeError as error:
            reason = " ".join(os.fsdecode(stderr_pipe.read() or b"").split()) or error
            raise SetupError(
                f"cannot mount on {mountpoint!r} ({reason}); mend that, or mount as root"
            ) from None
        finally:
            os.dup2(standard_error, 2)
            os.close(standard_error)


async def _touch(*command: str) -> bool:
    """Runs a command on our own mount. If cancelled, it leaves the command to fail when the mount ends.

    Never from a thread: a process that is killed while it waits for its own answer can never end.
    """
    process = await trio.lowlevel.open_process(command, stdin=DEVNULL, stdout=DEVNULL, stderr=DEVNULL)
    return await process.wait() == 0


async def _check(requests: Requests, mountpoint: str) -> None:
    if not await _touch("stat", "--", mountpoint):
        raise SetupError(f"the root of the mount on {mountpoint!r} cannot be read; see `gfs status`")
    if not requests.kernel_suffices:
        raise SetupError("this kernel's FUSE lacks locks or ACLs; use Linux 4.20 or later")


def _raise_read_ahead(device: str) -> None:
    Path(f"/sys/class/bdi/{device}/read_ahead_kb").write_text(str(limits.FUSE_READ_AHEAD_BYTES // limits.KIB))


async def _wind_down(operations: Operations, dispatcher: Dispatcher) -> None:
    if not dispatcher.disconnected.is_set():
        # Writes through mmap reach us only when the kernel is asked for them.
        with trio.move_on_after(limits.FUSE_STOP_SECONDS, shield=True):
            await operations.take_dirty_pages()
    with trio.move_on_after(limits.FUSE_STOP_SECONDS, shield=True):
        await dispatcher.drain()
