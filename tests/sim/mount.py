"""A client as workloads use it: by path, with every error and every pause held to account."""

import contextlib
import errno
import os
import stat

import trio

from gfs_proto.access import Caller
from gfs_proto.errors import refusal
from gfs_proto.master_pb2 import Attrs, Make, Rename

ROOT = Caller(0, 0, (), True)
_READ_BYTES = 1 << 16


def split(path):
    directory, _, name = path.rpartition("/")
    return directory, name.encode()


class Mount:
    def __init__(self, sim, host, vfs):
        self.sim, self.host, self.vfs = sim, host, vfs
        self.dead = False
        self.attempts = {}

    @property
    def session(self):
        return self.vfs.session.id

    def interrupt(self):
        for scope in self.attempts:
            scope.cancel()

    def die(self):
        self.dead = True
        self.interrupt()

    async def attempt(self, work, *arguments):
        """Run `work(mount, *arguments)`. False if it was cut short in a way that the faults excuse."""
        sim, session = self.sim, self.session
        with trio.CancelScope() as scope:
            self.attempts[scope] = None
            try:
                await work(self, *arguments)
                return True
            except OSError as error:
                self.note(f"failed: {error}")
                expired = error.errno in (errno.EIO, errno.ESTALE) and self.session != session
                if not (self.dead or expired or (error.errno == errno.ENOSPC and sim.disks_filled)):
                    raise
            except RuntimeError:  # from the closed nursery of a process that is dead anyway
                if not self.dead:
                    raise
            finally:
                del self.attempts[scope]
                assert self.session == session or self.host in sim.cut_off, f"{self.host} lost its session"
        return False

    def note(self, text):
        self.sim.note(f"{self.host} {text}")

    async def _timed(self, call):
        began = trio.current_time()
        result = await call
        seconds = trio.current_time() - began
        assert seconds <= self.sim.pause_seconds_max, f"a call on {self.host} paused for {seconds:.1f} s"
        return result

    async def find(self, path):
        node = self.vfs.root
        for name in filter(None, path.split("/")):
            if node := await self._timed(self.vfs.names.lookup(node, name.encode(), ROOT)):
                continue
            return None
        return node

    async def node(self, path):
        if node := await self.find(path):
            return node
        raise refusal(errno.ENOENT, f"no {path}")

    async def stat(self, node):
        return await self._timed(self.vfs.attributes.stat(node))

    async def list(self, node):
        entries, more = [], True
        while more:
            after = entries[-1][0] if entries else b""
            page, more = await self._timed(self.vfs.names.listing(node, after, ROOT))
            entries += page
        return [(name.decode(), child) for name, child in entries]

    async def call(self, method, message):
        return await self._timed(self.vfs.session.call(method, message, ROOT))

    async def mkdir(self, path):
        directory, name = split(path)
        request = Make(name=name, mode=stat.S_IFDIR | 0o755)
        await self._timed(self.vfs.names.make(await self.node(directory), request, ROOT))

    async def remove(self, path, directory=False):
        parent, name = split(path)
        await self.find(path)  # as the kernel does
        await self._timed(self.vfs.names.remove(await self.node(parent), name, directory, ROOT))

    async def link(self, old, new):
        parent, name = split(new)
        await self._timed(self.vfs.names.link(await self.node(old), await self.node(parent), name, ROOT))

    async def rename(self, old, new, flags=0):
        (parent, name), (new_parent, new_name) = split(old), split(new)
        request = Rename(name=name, new_name=new_name, flags=flags)
        parents = await self.node(parent), await self.node(new_parent)
        await self._timed(self.vfs.names.rename(*parents, request, ROOT))

    async def change(self, node, **attrs):
        await self._timed(self.vfs.attributes.change(node, Attrs(**attrs), ROOT))

    @contextlib.asynccontextmanager
    async def open(self, path, flags=os.O_RDONLY):
        """Leaving the block releases the file, and does not flush it."""
        files = self.vfs.files
        if flags & os.O_CREAT:
            directory, name = split(path)
            await self.find(path)
            opening = files.create(await self.node(directory), Make(name=name, mode=0o644), flags, ROOT)
        else:
            opening = files.open(await self.node(path), flags, ROOT)
        handle = await self._timed(opening)
        try:
            yield handle
        finally:
            files.release(handle)

    async def create(self, path, data=b""):
        async with self.open(path, os.O_CREAT | os.O_WRONLY) as handle:
            await self.write(handle, 0, data)
            await self.flush(handle)

    async def read(self, handle, offset=0, length=_READ_BYTES):
        return bytes(await self._timed(self.vfs.files.read(handle, offset, length)))

    async def read_all(self, path):
        data, step = b"", self.sim.rng.choice([5120, _READ_BYTES])
        async with self.open(path) as handle:
            while True:
                data += (part := await self.read(handle, len(data), step))
                if len(part) < step:
                    return data

    async def write(self, handle, offset, data):
        await self._timed(self.vfs.files.write(handle, offset, data))

    async def append(self, handle, records):
        return await self._timed(self.vfs.files.append_to(handle, records))

    async def punch(self, handle, offset, length):
        await self._timed(self.vfs.files.punch(handle, offset, length))

    async def flush(self, handle):
        await self._timed(self.vfs.files.flush(handle, fsync=True))
