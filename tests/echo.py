"""A small service for tests of the RPC layer. Run as a program, it serves until its input closes."""

import ctypes
import sys
from contextlib import asynccontextmanager
from pathlib import Path

import pytest
import trio
from google.protobuf.wrappers_pb2 import StringValue as Text

from gfs_proto.credentials import Credentials, write_private
from gfs_proto.errors import PeerError
from gfs_proto.identity import Role
from gfs_proto.rpc import Handlers, Method
from gfs_proto.transport import open_network

ECHO = Method(0, Text, Text, Role.CLIENT | Role.MASTER)
HOLD = Method(1, Text, Text, Role.CLIENT)
CUSTOM = Method(2, Text, Text, Role.CLIENT)
FOR_ADMINS = Method(3, Text, Text, Role.ADMIN)


class Echo(Handlers):
    def __init__(self):
        super().__init__()
        self.peers = []
        self.seen = []
        self.held = []
        self.add(ECHO, self.echo)
        self.add(FOR_ADMINS, self.echo)
        self.add(HOLD, self.held.append)

    def echo(self, call):
        self.seen.append(call.request.value)
        call.reply(call.request, [call.payload])


async def dial(network, address, role=Role.MASTER, handlers=None):
    """With time enough for a busy machine."""
    return await network.connect(address, handlers or Handlers(), role, seconds=30)


async def echo(peer, value="hello"):
    return (await peer.call(ECHO, Text(value=value))).value


@asynccontextmanager
async def faults(fault, match=None):
    with pytest.raises(PeerError, match=match) as caught:
        yield
    assert caught.value.fault == fault


def issue(authority, path, role, **bounds):
    write_private(path, authority.issue(role, **bounds)[1])
    return Credentials.load(path)


def hold_the_gil(call):
    ctypes.PyDLL(None).usleep(int(float(call.request.value) * 1e6))
    call.reply(call.request)


async def serve(path):
    handlers = Echo()
    handlers.add(CUSTOM, hold_the_gil)
    async with open_network(Credentials.load(Path(path))) as network:
        print(await network.listen("127.0.0.1:0", handlers, handlers.peers.append), flush=True)
        await trio.lowlevel.wait_readable(sys.stdin)


if __name__ == "__main__":
    trio.run(serve, sys.argv[1])
