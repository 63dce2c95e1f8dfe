"""One file in memory, mounted through the libfuse extension: `python tiny_filesystem.py MOUNTPOINT`.

It writes to standard output what the extension tells it, one JSON list a line.
"""

import contextlib
import errno
import fcntl
import json
import os
import stat
import sys

import trio

from gfs_proto.service import run_service
from gfsfuse.mount import libfuse
from gfsfuse.mount.libfuse import handler, pyfuse3

FILE = 2


def tell(*event):
    print(json.dumps(event), flush=True)


def attributes(inode):
    entry = pyfuse3.EntryAttributes()
    entry.st_ino = inode
    entry.st_mode = stat.S_IFREG | 0o666 if inode == FILE else stat.S_IFDIR | 0o777
    entry.st_size = 1 << 20
    entry.entry_timeout = entry.attr_timeout = 0
    return entry


class Tiny(pyfuse3.Operations):
    def __init__(self):
        self.is_stalled = False
        self.gate = trio.Event()

    async def take_dirty_pages(self):
        with contextlib.suppress(FileNotFoundError):
            await trio.to_thread.run_sync(pyfuse3.invalidate_inode, FILE)

    def stalled(self):
        return self.is_stalled

    @handler
    async def lookup(self, parent, name, ctx):
        match name:
            case b"bug":
                raise KeyError("a deliberate bug")
            case b"wrong-type":
                await trio.sleep(0)
                return "not attributes"
            case b"grouped":
                async with trio.open_nursery():
                    raise OSError(errno.EDQUOT, "refused")
            case b"wait":
                tell("waiting")
                await self.gate.wait()
            case b"open-gate":
                self.gate.set()
                self.gate = trio.Event()
            case b"stall":
                self.is_stalled = True
            case b"absent":
                raise OSError(errno.ENOENT, "absent")
        return attributes(FILE)

    @handler
    async def getattr(self, inode, ctx):
        return attributes(inode)

    @handler
    async def getxattr(self, inode, name, ctx):
        raise OSError(errno.ENODATA, "absent")

    @handler
    async def setxattr(self, inode, name, value, ctx):
        tell("setxattr", libfuse.xattr_flags())

    @handler
    async def mkdir(self, parent, name, mode, ctx):
        tell("mkdir", stat.S_IMODE(mode), ctx.umask)
        return attributes(FILE + 1)

    @handler
    async def opendir(self, inode, ctx):
        return 1

    @handler
    async def releasedir(self, fh):
        pass

    @handler
    async def open(self, inode, flags, ctx):
        return pyfuse3.FileInfo(fh=7, direct_io=flags & os.O_ACCMODE == os.O_WRONLY)

    @handler
    async def read(self, fh, offset, size):
        return bytes(size)

    @handler
    async def write(self, fh, offset, data):
        tell("write", len(data), libfuse.write_flags() & (os.O_APPEND | os.O_ACCMODE))
        return len(data)

    @handler
    async def flush(self, fh):
        tell("flush", libfuse.lock_owner())

    @handler
    async def release(self, fh):
        tell("release", libfuse.lock_owner())

    @handler
    async def getlk(self, fh, owner, kind, start, end):
        return (fcntl.F_WRLCK, 5, end, 1) if start < 100 else None

    @handler
    async def setlk(self, fh, owner, kind, start, end, pid, wait, flock):
        tell("setlk", owner, kind, start, end, pid, wait, flock)
        if wait:
            await self.gate.wait()

    @handler
    async def ioctl(self, fh, command, data, uid):
        if command >> 8 & 0xFF != ord("G"):
            raise OSError(errno.ENOTTY, "unknown")
        length = int.from_bytes(data[8:12], sys.byteorder)
        tell("ioctl", command, len(data), data[16 : 16 + length].decode(), uid)
        return (4242).to_bytes(8, sys.byteorder)

    @handler
    async def fallocate(self, fh, mode, offset, length):
        tell("fallocate", fh, mode, offset, length)

    @handler
    async def lseek(self, fh, offset, whence):
        return offset + whence

    @handler
    async def copy_file_range(self, fh_in, offset_in, fh_out, offset_out, length):
        tell("copy_file_range", offset_in, offset_out, length)
        return length - 1


async def main(ready):
    def announce():
        ready()
        tell("ready")

    await libfuse.serve(Tiny(), sys.argv[1], {"default_permissions", *sys.argv[2:]}, announce)


if __name__ == "__main__":
    run_service(main)
