"""What the kernel is told of inodes and names, for how long, and taking that back."""

import contextlib

import trio

from gfs_proto.attrs import transfer_bytes
from gfs_proto.metadata_pb2 import Inode
from gfsfuse.mount import libfuse
from gfsfuse.mount.libfuse import pyfuse3
from gfsfuse.vfs.cache import Kernel

_SECTOR_BYTES = 512
_THREADS_MAX = 64  # each may wait for a request in flight


class MountKernel(Kernel):
    def __init__(self) -> None:
        self.root = pyfuse3.ROOT_INODE
        """The kernel calls the mount's root 1, whatever the master does."""
        self._threads = trio.CapacityLimiter(_THREADS_MAX)

    def number(self, ino: int) -> pyfuse3.InodeT:
        return pyfuse3.ROOT_INODE if ino == self.root else pyfuse3.InodeT(ino)

    def drop_attrs(self, ino: int) -> bool:
        try:
            pyfuse3.invalidate_inode(self.number(ino), attr_only=True)
        except OSError:
            return False
        return True

    async def drop_name(self, directory: int, name: bytes) -> None:
        with contextlib.suppress(OSError):  # it has gone already
            await trio.to_thread.run_sync(
                pyfuse3.invalidate_entry,
                self.number(directory),
                pyfuse3.FileNameT(name),
                abandon_on_cancel=True,
                limiter=self._threads,
            )

    async def drop_pages(self, ino: int) -> None:
        with contextlib.suppress(OSError):
            await trio.to_thread.run_sync(
                pyfuse3.invalidate_inode, self.number(ino), abandon_on_cancel=True, limiter=self._threads
            )

    async def drop_range(self, ino: int, offset: int, length: int) -> None:
        await trio.to_thread.run_sync(
            libfuse.drop_range,
            self.number(ino),
            offset,
            length,
            abandon_on_cancel=True,
            limiter=self._threads,
        )

    def translate(self, inode: Inode) -> pyfuse3.EntryAttributes:
        entry = pyfuse3.EntryAttributes()
        entry.st_ino = self.number(inode.ino)
        entry.generation = inode.generation
        entry.st_mode = pyfuse3.ModeT(inode.mode)
        entry.st_nlink = inode.nlink
        entry.st_uid, entry.st_gid, entry.st_rdev = inode.uid, inode.gid, inode.rdev
        entry.st_size = inode.size
        entry.st_blksize = transfer_bytes(inode)
        entry.st_blocks = -(-inode.stored // _SECTOR_BYTES)
        entry.st_atime_ns, entry.st_mtime_ns, entry.st_ctime_ns = (
            inode.atime_ns,
            inode.mtime_ns,
            inode.ctime_ns,
        )
        return entry
