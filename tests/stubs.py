"""A client that sends the protocol's messages as they are given, with none of the real client's manners."""

import contextlib
import errno
import itertools
import secrets
import stat

import pytest
import trio

from gfs_proto import methods
from gfs_proto.checksum import checksum
from gfs_proto.credentials import Credentials
from gfs_proto.identity import Role
from gfs_proto.master_pb2 import Grant, Header, Invalidated
from gfs_proto.rpc import Handlers
from gfs_proto.scopes import open_background
from gfs_proto.transport import open_network


class Stub:
    def __init__(self, master, chunkserver):
        self.master, self.chunkserver = master, chunkserver
        self.session = secrets.randbits(63) | 1
        self.root = 0
        self._requests = itertools.count(1)

    async def hello(self, subdir=b"/"):
        self.root = (await self.call(methods.HELLO, session=self.session, fresh=True, subdir=subdir)).root

    async def call(self, method, header=(), **fields):
        if "header" in method.request.DESCRIPTOR.fields_by_name:
            fields["header"] = Header(request=next(self._requests), **dict(header))
        return await self.master.call(method, method.request(**fields))

    async def make(self, parent, name, mode=stat.S_IFDIR | 0o777):
        return (await self.call(methods.MAKE, parent=parent, name=name, mode=mode)).ino

    async def write(self, ino, data, release=True):
        """Returns the lease that it used."""
        lease = (await self.call(methods.GET_LEASE, ino=ino, offset=0, length=len(data))).lease
        mark, grant = (await self.mutate(lease, data)).mark, Grant.FromString(lease.grant)
        progress = {"handle": grant.handle, "version": grant.version, "mark": mark, "release": release}
        await self.call(methods.REPORT, ino=ino, chunks=[progress])
        return lease

    async def create(self, parent, name, data, release=True):
        ino = await self.make(parent, name, stat.S_IFREG | 0o666)
        return ino, await self.write(ino, data, release)

    async def mutate(self, lease, data):
        request = methods.MUTATE.request(lease=lease, offsets=[0], lengths=[len(data)], crc=checksum([data]))
        return await self.chunkserver.call(methods.MUTATE, request, [data])

    async def place(self, ino):
        return (await self.call(methods.LOCATE, ino=ino)).places[0]

    async def read(self, place, ticket=None):
        request = methods.READ.request(
            handle=place.handle,
            version=place.version,
            written=place.mark.written,
            serial=place.mark.serial,
            length=place.length,
            ticket=place.ticket if ticket is None else ticket,
        )
        pending = self.chunkserver.start(methods.READ, request)
        await pending.wait()
        return bytes(pending.payload)


@contextlib.asynccontextmanager
async def open_stub(cluster, credentials=None, session=True, resume=True):
    """For a cluster with one chunkserver."""

    async def keep_alive():
        with contextlib.suppress(Exception):  # a test may have had it cut off
            while True:
                await trio.sleep(1)
                await stub.call(methods.KEEP_ALIVE)

    handlers = Handlers()
    handlers.add(methods.INVALIDATE, lambda call: call.reply(Invalidated()))
    async with open_network(Credentials.load(credentials or cluster.credentials)) as network:
        master = await network.connect(cluster.master, handlers, Role.MASTER, 20)
        stub = Stub(master, await network.connect(cluster.addresses["s1"], Handlers(), Role.CHUNKSERVER, 20))
        if not session:
            yield stub
            return
        await stub.hello()
        if resume:
            await stub.call(methods.RESUME)
        try:
            async with open_background() as nursery:
                nursery.start_soon(keep_alive)
                yield stub
        finally:
            with contextlib.suppress(Exception):
                await stub.call(methods.GOODBYE)


async def refused(code, call):
    with pytest.raises(OSError) as caught:
        await call
    assert errno.errorcode[caught.value.errno] == errno.errorcode[code], caught.value
