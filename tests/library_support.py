"""What the tests of the library and of the commands that take a path share."""

import contextlib
import os
import secrets

import trio

import gfsfuse
from gfs_proto import methods
from gfs_proto.admin_pb2 import AuditTables, ListClients
from gfs_proto.errors import Fault, PeerError

MIB = 1 << 20
ALICE, BOB = 4001, 4002


def connect(cluster, subdir="", **options):
    return gfsfuse.connect(
        cluster.master + (subdir and f":{subdir}"), credentials=cluster.credentials, **options
    )


def new_directory(fs):
    path = f"/{secrets.token_hex(4)}"
    fs.mkdir(path)
    fs.chmod(path, 0o777)
    return path


@contextlib.contextmanager
def as_user(uid):
    os.setegid(uid)
    os.seteuid(uid)
    try:
        yield
    finally:
        os.seteuid(0)
        os.setegid(0)


def ask(fs, method, request):
    """Outside the session's own retries, so it makes its own: a stall of seconds ends a connection."""

    async def call(client):
        with trio.fail_after(30):
            while True:
                try:
                    if peer := client.vfs.session.peer:
                        return await peer.call(method, request)
                except PeerError as error:
                    if error.fault != Fault.UNREACHABLE:
                        raise
                await trio.sleep(0.1)

    return fs.run(call)


def sessions(fs):
    return {client.record.label for client in ask(fs, methods.LIST_CLIENTS, ListClients()).clients}


def audit(fs):
    return [problem.text for problem in ask(fs, methods.AUDIT_TABLES, AuditTables()).problems]
