"""The requests that pyfuse3 does not forward, translated between libfuse's structures and plain values.

libfuse's arguments last only as long as its call, so each callback copies them before the answer is awaited.
"""

import errno
import fcntl
import os
import select
from collections.abc import Awaitable, Callable
from functools import partial
from typing import Any, Final, Protocol

from gfs_proto import limits
from gfsfuse.mount.dispatch import Dispatcher
from gfsfuse.mount.native import ffi, lib, pyfuse3

TO_THE_END: Final = 2**63

_FLOCK_KINDS = {fcntl.LOCK_SH: fcntl.F_RDLCK, fcntl.LOCK_EX: fcntl.F_WRLCK, fcntl.LOCK_UN: fcntl.F_UNLCK}
_REQUIRED = (
    lib.FUSE_CAP_POSIX_LOCKS
    | lib.FUSE_CAP_FLOCK_LOCKS
    | lib.FUSE_CAP_ATOMIC_O_TRUNC
    | lib.FUSE_CAP_AUTO_INVAL_DATA
    | lib.FUSE_CAP_POSIX_ACL
    | lib.FUSE_CAP_DONT_MASK
)
_FASTER = lib.FUSE_CAP_ASYNC_READ | lib.FUSE_CAP_PARALLEL_DIROPS | lib.FUSE_CAP_CACHE_SYMLINKS
_UNWANTED = (
    lib.FUSE_CAP_WRITEBACK_CACHE  # hides other mounts' appends
    | lib.FUSE_CAP_HANDLE_KILLPRIV  # without it, the kernel clears setuid bits for us
    | lib.FUSE_CAP_IOCTL_DIR  # without it, libfuse answers ENOTTY for directories
    | lib.FUSE_CAP_SPLICE_READ
)


class Operations(Protocol):
    """What a file system has beside pyfuse3's methods. A range's end is exclusive, or `TO_THE_END`."""

    async def take_dirty_pages(self) -> None:
        """Return once the kernel has written back what was stored to mappings. `syncfs` does not wait."""

    def stalled(self) -> bool: ...

    async def getlk(
        self, fh: int, owner: int, kind: int, start: int, end: int, /
    ) -> tuple[int, int, int, int] | None:
        """The kind, start, end and pid of a conflicting lock."""

    async def setlk(
        self, fh: int, owner: int, kind: int, start: int, end: int, pid: int, wait: bool, flock: bool, /
    ) -> None: ...

    async def ioctl(self, fh: int, command: int, data: bytes, ctx_uid: int, /) -> bytes: ...

    async def fallocate(self, fh: int, mode: int, offset: int, length: int, /) -> None: ...

    async def lseek(self, fh: int, offset: int, whence: int, /) -> int: ...

    async def copy_file_range(
        self, fh_in: int, offset_in: int, fh_out: int, offset_out: int, length: int, /
    ) -> int: ...


def _kind_and_range(lock: Any) -> tuple[int, int, int]:
    return lock.l_type, lock.l_start, lock.l_start + lock.l_len if lock.l_len else TO_THE_END


def _reply_done(request: Any, _: None) -> None:
    lib.fuse_reply_err(request, 0)


def _reply_conflict(request: Any, conflict: tuple[int, int, int, int] | None) -> None:
    kind, start, end, pid = conflict or (fcntl.F_UNLCK, 0, TO_THE_END, 0)
    length = 0 if end >= TO_THE_END else end - start
    fields = {"l_type": kind, "l_start": start, "l_len": length, "l_pid": pid}
    lib.fuse_reply_lock(request, ffi.new("struct flock *", fields))


class Requests:
    """Each public method is the libfuse handler of that name."""

    dispatcher: Dispatcher

    def __init__(self, operations: Operations) -> None:
        self.kernel_suffices = False
        self._operations = operations
        for name in ("init", "getlk", "setlk", "flock", "ioctl", "fallocate", "lseek", "copy_file_range"):
            ffi.def_extern(f"gfs_{name}")(getattr(self, name))
            setattr(lib.gfs_added, name, getattr(lib, f"gfs_{name}"))

    def init(self, _data: Any, connection: Any) -> None:
        connection.want = (connection.want | _REQUIRED | _FASTER) & connection.capable & ~_UNWANTED
        connection.max_write = lib.GFS_REQUEST_BYTES
        connection.max_background = limits.FUSE_BACKGROUND_MAX
        connection.congestion_threshold = limits.FUSE_BACKGROUND_MAX * 3 // 4
        self.kernel_suffices = connection.want & _REQUIRED == _REQUIRED
        if connection.want & lib.FUSE_CAP_PARALLEL_DIROPS:
            self._add_to_init_reply(lib.FUSE_PARALLEL_DIROPS)

    def _add_to_init_reply(self, flag: int) -> None:
        """libfuse takes the wish for parallel lookups, but some versions never pass it to the kernel.

        One waiting lookup would then block its whole directory, beyond the reach of any signal. So libfuse
        writes this one reply into a pipe, and we send it on.
        """
        device = lib.fuse_session_fd(lib.gfs_session)
        kernel = os.dup(device)
        output, intake = os.pipe2(os.O_NONBLOCK | os.O_CLOEXEC)
        os.dup2(intake, device, inheritable=False)

        async def send_on() -> None:
            os.dup2(kernel, device, inheritable=False)
            reply = bytearray(os.read(output, select.PIPE_BUF))
            for descriptor in (kernel, output, intake):
                os.close(descriptor)
            body = ffi.from_buffer(reply)[ffi.sizeof("struct fuse_out_header") : len(reply)]
            if len(body):  # a refusal has none
                ffi.cast("struct fuse_init_out *", body).flags |= flag
            os.write(device, reply)

        self.dispatcher.answer_with(send_on, awaits_lock=False)

    def getlk(self, request: Any, _inode: int, file: Any, lock: Any) -> None:
        call = partial(self._operations.getlk, file.fh, file.lock_owner, *_kind_and_range(lock))
        self._answer(request, call, _reply_conflict)

    def setlk(self, request: Any, _inode: int, file: Any, lock: Any, wait: int) -> None:
        self._lock(request, file, _kind_and_range(lock), lock.l_pid, wait=bool(wait), flock=False)

    def flock(self, request: Any, _inode: int, file: Any, how: int) -> None:
        whole = (_FLOCK_KINDS[how & ~fcntl.LOCK_NB], 0, TO_THE_END)
        self._lock(request, file, whole, lib.gfs_header.pid, wait=not how & fcntl.LOCK_NB, flock=True)

    def _lock(
        self, request: Any, file: Any, lock: tuple[int, int, int], pid: int, *, wait: bool, flock: bool
    ) -> None:
        wait = wait and lock[0] != fcntl.F_UNLCK  # or any stray signal could abandon an unlock
        if wait and self.dispatcher.lock_waiters >= limits.FUSE_LOCK_WAITERS_MAX:
            lib.fuse_reply_err(request, errno.ENOLCK)
            return
        call = partial(self._operations.setlk, file.fh, file.lock_owner, *lock, pid, wait, flock)
        self._answer(request, call, _reply_done, awaits_lock=wait)

    def ioctl(
        self,
        request: Any,
        _inode: int,
        command: int,
        _address: Any,
        file: Any,
        _flags: int,
        given: Any,
        given_bytes: int,
        _room_bytes: int,
    ) -> None:
        data = ffi.buffer(given, given_bytes)[:] if given_bytes else b""
        call = partial(self._operations.ioctl, file.fh, command, data, lib.gfs_header.uid)
        self._answer(request, call, lambda request, out: lib.fuse_reply_ioctl(request, 0, out, len(out)))

    def fallocate(self, request: Any, _inode: int, mode: int, offset: int, length: int, file: Any) -> None:
        self._answer(request, partial(self._operations.fallocate, file.fh, mode, offset, length), _reply_done)

    def lseek(self, request: Any, _inode: int, offset: int, whence: int, file: Any) -> None:
        self._answer(request, partial(self._operations.lseek, file.fh, offset, whence), lib.fuse_reply_lseek)

    def copy_file_range(
        self,
        request: Any,
        _inode_in: int,
        offset_in: int,
        source: Any,
        _inode_out: int,
        offset_out: int,
        target: Any,
        length: int,
        _flags: int,
    ) -> None:
        length = min(length, limits.GIB)  # the count in the reply has 32 bits
        call = partial(self._operations.copy_file_range, source.fh, offset_in, target.fh, offset_out, length)
        self._answer(request, call, lib.fuse_reply_write)

    def _answer[T](
        self,
        request: Any,
        call: Callable[[], Awaitable[T]],
        reply: Callable[[Any, T], object],
        awaits_lock: bool = False,
    ) -> None:
        async def answer() -> None:
            try:
                result = await call()
            except pyfuse3.FUSEError as error:
                lib.fuse_reply_err(request, error.errno)
            else:
                reply(request, result)

        self.dispatcher.answer_with(answer, awaits_lock)
