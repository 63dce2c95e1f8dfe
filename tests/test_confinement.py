"""The servers enforce credentials, whatever a client sends."""

import os
import random
import stat
import time
from errno import EACCES, EINVAL, ENOENT, EPERM, EROFS
from types import SimpleNamespace

import pytest
import trio
from google.protobuf.descriptor import FieldDescriptor

from cluster import Cluster
from gfs_proto import methods as m
from gfs_proto.access import NOBODY
from gfs_proto.attrs import ROOT
from gfs_proto.credentials import Credentials, write_private
from gfs_proto.errors import Fault, PeerError
from gfs_proto.identity import Role
from gfs_proto.limits import LIST_PAGE_BYTES
from gfs_proto.master_pb2 import Grant
from gfs_proto.metadata_pb2 import Lock
from processes import wait_for
from stubs import open_stub, refused

FILE = stat.S_IFREG | 0o666
LOCK = Lock(kind=Lock.EXCLUSIVE, end=1)


@pytest.fixture(scope="module")
def cluster(tmp_path_factory):
    with Cluster(tmp_path_factory.mktemp("c"), 1, ["--replicas", "1"]) as cluster:
        yield cluster
        logs = "".join(map(cluster.log, cluster.processes))
        for path in cluster.folder.glob("*.pem"):
            assert stat.S_IMODE(path.stat().st_mode) == 0o600
            assert Credentials.load(path, allow_expired=True).key_pem.decode().splitlines()[1] not in logs


@pytest.fixture
async def site(cluster):
    """An administrator's stub; a tenant's directory, and beside it another's with a secret file."""
    name = f"/{random.getrandbits(48):x}".encode()
    async with open_stub(cluster) as admin:

        async def issue(role="client", **terms):
            issued = await admin.call(m.ISSUE, role=role, **terms)
            write_private(path := cluster.folder / f"{issued.record.id}.pem", issued.pem)
            return path

        # One name is a prefix of the other, as a check by path would get wrong.
        home, other = await admin.make(ROOT, name[1:]), await admin.make(ROOT, name[1:] + b"2")
        secret, lease = await admin.create(other, b"secret", b"classified")
        yield SimpleNamespace(
            admin=admin, issue=issue, path=name, home=home, other=other, secret=secret, lease=lease
        )


async def test_no_inode_number_or_name_leads_out_of_a_subdir(cluster, site):
    async with open_stub(cluster, await site.issue(subdir=site.path)) as tenant:
        assert tenant.root == site.home
        own, _ = await tenant.create(site.home, b"own", b"mine")
        assert await tenant.read(await tenant.place(own)) == b"mine"
        by_inode = m.GET_ATTR, m.LIST, m.OPEN, m.SET_ATTR, m.SET_XATTR, m.MEASURE, m.LOCATE, m.GET_LEASE
        for ino in ROOT, site.other, site.secret:
            for method in *by_inode, m.RECOVER, m.CONFIGURE, m.CLAIM_LOCKS:
                for header in {}, {"checked": True}, {"deferred_ns": 1}:
                    await refused(EACCES, tenant.call(method, header, ino=ino))
            for method in m.SET_LOCK, m.TEST_LOCK:
                await refused(EACCES, tenant.call(method, ino=ino, lock=LOCK))
            await refused(EACCES, tenant.call(m.LINK, ino=ino, parent=site.home, name=b"x"))
            await refused(EACCES, tenant.call(m.SNAPSHOT, source=ino, parent=site.home, name=b"x"))
        located = await tenant.call(m.LOCATE_WHOLE, {"checked": True}, inos=[ROOT, site.secret, own, 1 << 60])
        assert [inode.ino for inode in located.inodes] == [own]
        assert [await tenant.read(place) for place in located.places] == [b"mine"]
        outside = {"parent": site.other, "name": b"secret"}
        for method in m.LOOKUP, m.MAKE, m.REMOVE, m.DELETE_SNAPSHOT:
            await refused(EACCES, tenant.call(method, **outside))
        await refused(EACCES, tenant.call(m.LINK, ino=own, **outside))
        await refused(EACCES, tenant.call(m.SNAPSHOT, source=own, **outside))
        await refused(EACCES, tenant.call(m.RENAME, new_parent=site.home, new_name=b"x", **outside))
        await refused(
            EACCES, tenant.call(m.RENAME, parent=site.home, name=b"own", new_parent=ROOT, new_name=b"x")
        )
        for name in b"..", b"../x", b".":
            await refused(EINVAL, tenant.call(m.LOOKUP, parent=site.home, name=name))


async def test_many_xattrs_do_not_swell_an_answer_about_many_files(site):
    inos = [(await site.admin.create(site.home, b"%d" % number, b"x"))[0] for number in range(30)]
    for ino in inos:
        await site.admin.call(m.SET_XATTR, ino=ino, name=b"user.x", value=bytes(60_000))
    for method, fields in (m.LIST, {"ino": site.home}), (m.LOCATE_WHOLE, {"inos": inos}):
        assert 0.9 < (await site.admin.call(method, **fields)).ByteSize() / LIST_PAGE_BYTES < 1.1


async def test_no_mount_path_leads_out_of_a_subdir(cluster, site):
    await site.admin.call(m.MAKE, parent=site.home, name=b"link", mode=stat.S_IFLNK, target=site.path + b"2")
    async with open_stub(cluster, await site.issue(subdir=site.path), session=False) as tenant:
        for path in b"/..", site.path + b"/..", site.path + b"2", b"/link":
            await refused(ENOENT, tenant.hello(path))
        with pytest.raises(PeerError, match="ended"):
            await tenant.call(m.HELLO, session=site.admin.session)


async def test_others_trash_snapshots_and_figures_are_hidden(cluster, site):
    admin = site.admin
    await admin.call(m.SNAPSHOT, source=site.secret, parent=site.other, name=b"copy")
    await admin.call(m.SNAPSHOT, source=site.secret, parent=site.home, name=b"gift")
    await admin.call(m.REMOVE, parent=site.other, name=b"secret")
    [entry] = (await admin.call(m.LIST_TRASH, path=site.path + b"2")).entries
    async with open_stub(cluster, await site.issue(subdir=site.path)) as tenant:
        assert not (await tenant.call(m.LIST_TRASH)).entries
        await refused(ENOENT, tenant.call(m.RESTORE, id=entry.id))
        await refused(EACCES, tenant.call(m.LOCATE, ino=site.secret))
        await tenant.call(m.PURGE, ids=[entry.id])
        assert (await admin.call(m.LIST_TRASH, path=site.path + b"2")).entries
        assert [(r.path, r.source) for r in (await tenant.call(m.LIST_SNAPSHOTS)).records] == [
            (b"/gift", b"")
        ]

        async with open_stub(cluster, await site.issue(days=30)) as expiring:
            for viewer, warned in (admin, True), (expiring, True), (tenant, False):
                warnings = (await viewer.call(m.GET_STATUS)).warnings
                assert any("expire in" in text for text in warnings) == warned
        status, usage = await tenant.call(m.GET_STATUS), (await tenant.call(m.MEASURE, ino=site.home)).usage
        assert (status.files, status.bytes, status.sessions, status.chunks) == (1, 10, 0, 0)
        assert (usage.used_files, usage.used_bytes, status.chunkservers[0].written_bytes) == (2, 10, 0)


async def test_a_chunk_handle_is_no_key(cluster, site):
    place = await site.admin.place(site.secret)
    async with (
        open_stub(cluster, await site.issue(subdir=site.path)) as tenant,
        open_stub(cluster, await site.issue(subdir=site.path + b"2")) as neighbour,
    ):
        own, lease = await tenant.create(site.home, b"own", b"mine")
        theirs = await neighbour.place(site.secret)
        for ticket in b"", (await tenant.place(own)).ticket, theirs.ticket:
            with pytest.raises(PeerError) as caught:
                await tenant.read(place, ticket)
            assert caught.value.fault == Fault.NO_TICKET
        await refused(EACCES, tenant.mutate(site.lease, b"defaced"))
        lease.grant = site.lease.grant
        await refused(EACCES, tenant.mutate(lease, b"defaced"))
        await refused(EACCES, tenant.chunkserver.call(m.PUSH, m.PUSH.request(lease=lease)))
        with pytest.raises(OSError, match="Stale"):
            await tenant.call(m.RECOVER, ino=own, handle=place.handle)
        assert await neighbour.read(theirs) == b"classified"


async def test_a_chunk_that_a_snapshot_gave_away_is_lost_to_its_first_writer(cluster, site):
    admin = site.admin
    async with open_stub(cluster, await site.issue(subdir=site.path)) as tenant:
        own, lease = await tenant.create(site.home, b"own", b"mine", release=False)
        copy = (await admin.call(m.SNAPSHOT, source=own, parent=site.other, name=b"copy")).ino
        await tenant.call(m.SET_ATTR, ino=own, attrs={"size": 0})
        await admin.write(copy, b"private", release=False)
        place = await admin.place(copy)
        assert place.handle == Grant.FromString(lease.grant).handle
        with pytest.raises(OSError, match="Stale"):
            await tenant.call(m.RECOVER, ino=own, handle=place.handle)
        mark = {"written": place.version, "serial": 99, "length": 99}
        progress = {"handle": place.handle, "version": place.version, "mark": mark}
        assert not (await tenant.call(m.REPORT, ino=copy, chunks=[progress])).HasField("written")
        assert await admin.read(await admin.place(copy)) == b"private"


async def test_a_tenant_claims_nothing_that_it_was_not_given(cluster, site):
    own, _ = await site.admin.create(site.home, b"own", b"mine")
    async with open_stub(cluster, await site.issue(subdir=site.path), resume=False) as tenant:
        await refused(EPERM, tenant.call(m.LINK, {"deferred_ns": 1}, ino=own, parent=site.home, name=b"x"))
        late = await tenant.call(m.LOCATE, {"deferred_ns": 1 << 61}, ino=own)
        assert int.from_bytes(late.places[0].ticket[:8]) < time.time_ns() + 3600 * 10**9

        await tenant.call(m.RESUME, open=[site.secret], mapped=[site.secret])
        made = await tenant.call(m.MAKE, parent=site.home, name=b"d", mode=stat.S_IFDIR, claim=True, spares=4)
        gone = await tenant.call(m.REMOVE, parent=site.home, name=b"own", claim=[site.secret])
        assert not (made.spares or made.deferring or gone.deferring)
        asked = m.INVALIDATE.served.count
        assert (await site.admin.call(m.OPEN, ino=site.secret, map=True)).mappable
        await tenant.call(m.REPORT, ino=site.secret)
        assert m.INVALIDATE.served.count == asked


async def test_read_only_credentials_change_nothing(cluster, site):
    entry, secret = {"parent": site.other, "name": b"secret"}, site.secret
    new = {"parent": site.other, "name": b"new"}
    async with open_stub(cluster, await site.issue(read_only=True)) as reader:
        for method, fields in [
            (m.MAKE, {"mode": FILE, **new}),
            (m.LINK, {"ino": secret, **new}),
            (m.SNAPSHOT, {"source": secret, **new}),
            (m.REMOVE, entry),
            (m.DELETE_SNAPSHOT, entry),
            (m.RENAME, {"new_parent": site.other, "new_name": b"new", **entry}),
            (m.OPEN, {"ino": secret, "access": os.W_OK}),
            *((method, {"ino": secret}) for method in (m.SET_ATTR, m.SET_XATTR, m.GET_LEASE, m.REPORT)),
            (m.CONFIGURE, {"ino": secret, "replicas": 1}),
            (m.RESTORE, {}),
            (m.PURGE, {}),
        ]:
            await refused(EROFS, reader.call(method, {"checked": True}, **fields))
        await refused(EACCES, reader.mutate(site.lease, b"defaced"))
        assert await reader.read(await reader.place(secret)) == b"classified"


async def test_a_squashed_root_is_nobody(cluster, site):
    as_root = {"checked": True, "groups": [0]}
    await site.admin.call(m.SET_ATTR, ino=site.secret, attrs={"mode": 0o660})
    async with open_stub(cluster, await site.issue(squash_root=True)) as root:
        await refused(EACCES, root.call(m.LOCATE, as_root, ino=site.secret))
        assert not (await root.call(m.LOCATE_WHOLE, as_root, inos=[site.secret])).places
        await refused(EACCES, root.call(m.GET_LEASE, as_root, ino=site.secret, length=1))
        await refused(EACCES, root.call(m.SNAPSHOT, as_root, source=site.secret, parent=site.home, name=b"x"))
        await refused(
            EPERM, root.call(m.MAKE, as_root, parent=site.home, name=b"x", mode=stat.S_IFBLK, rdev=1)
        )
        made = (await root.call(m.MAKE, as_root, parent=site.home, name=b"x", mode=FILE)).inodes[-1]
        assert (made.uid, made.gid) == (NOBODY, NOBODY)
        for attrs in {"uid": 0}, {"gid": 0}:
            await refused(EPERM, root.call(m.SET_ATTR, as_root, ino=made.ino, attrs=attrs))


@pytest.mark.parametrize(
    ("role", "held"),
    [("client", Role.CLIENT), ("admin", Role.CLIENT | Role.ADMIN), ("chunkserver", Role.CHUNKSERVER)],
)
async def test_a_role_makes_only_its_own_calls(cluster, site, role, held):
    async with open_stub(cluster, await site.issue(role), session=False) as stub:
        forbidden = [method for method in m.TO_MASTER if not method.roles & held]
        assert {m.ISSUE, m.BACKUP} <= set(forbidden) or role == "admin"
        for method in forbidden:
            await refused(EACCES, stub.call(method))
        for method in [m.MUTATE] if role == "chunkserver" else [m.APPLY, m.DESCRIBE]:
            await refused(EACCES, stub.chunkserver.call(method, method.request()))
        for method in m.FENCE, m.CLONE, m.FORK, m.DELETE, m.INVENTORY, m.VERIFY:
            with pytest.raises(OSError, match="no method"):
                await stub.chunkserver.call(method, method.request())


async def _cut_off(stub, place, why, after_seconds=0):
    with trio.fail_after(after_seconds + 10), pytest.raises(PermissionError, match=why):
        while await stub.read(place):
            await trio.sleep(0.05)
    with pytest.raises(PermissionError, match=why):
        await stub.call(m.GET_STATUS)


async def test_revocation_reaches_connections_that_are_open(cluster, site):
    path = await site.issue()
    async with open_stub(cluster, path, session=False) as stub:
        place = await site.admin.place(site.secret)
        assert await stub.read(place) == b"classified"
        await site.admin.call(m.REVOKE, id=int(path.stem))
        await _cut_off(stub, place, "revoked")


async def test_so_does_expiry(cluster, site):
    place = await site.admin.place(site.secret)
    _, pem = Credentials.load(cluster.credentials).issue(Role.CLIENT, days=7 / 86400)
    write_private(path := cluster.folder / "brief.pem", pem)
    async with open_stub(cluster, path, session=False) as stub:
        await _cut_off(stub, place, "expired", after_seconds=7)


def _fill(message, rng, known):
    """Sets most fields, each to a value that means something or lies at the edge of its type."""
    for field in message.DESCRIPTOR.fields:
        if field.name in ("header", "lease", "pushes") or rng.random() < 0.25:
            continue
        if field.message_type:
            inner = getattr(message, field.name)
            _fill(inner.add() if field.is_repeated else inner, rng, known)
            continue
        edges = {
            FieldDescriptor.CPPTYPE_UINT64: [0, 1, 2**26, 2**62 - 1, 2**62, 2**63, 2**64 - 1],
            FieldDescriptor.CPPTYPE_UINT32: [0, 1, 2, 9, 2**16, 2**26 - 1, 2**26, 2**32 - 1],
            FieldDescriptor.CPPTYPE_INT64: [-(2**63), -1, 0, 2**62, 2**63 - 1],
            FieldDescriptor.CPPTYPE_DOUBLE: [float("nan"), -1.0, 0.001],
            FieldDescriptor.CPPTYPE_BOOL: [False, True],
            FieldDescriptor.CPPTYPE_ENUM: [0, 1, 2, 77],
            FieldDescriptor.CPPTYPE_STRING: ["", "a", "b", "user.a", "/", "\0", "x" * 5000],
        }[field.cpp_type]
        choices = known[field.name] if field.name in known and rng.random() < 0.9 else edges
        values = [rng.choice(choices) for _ in range(rng.randint(1, 2))]
        values = [value.encode() for value in values] if field.type == field.TYPE_BYTES else values
        getattr(message, field.name).extend(values) if field.is_repeated else setattr(
            message, field.name, values[0]
        )
    return message


async def test_malformed_requests_are_refused_and_never_crash_a_handler(cluster, site):
    rng = random.Random(int(os.environ.get("GFS_SEED", "1")))
    ending = m.HELLO, m.GOODBYE, m.REGISTER, m.HEARTBEAT, m.CONFIRM, m.BACKUP, m.AUDIT_TABLES
    to_master = [method for method in m.TO_MASTER if method not in ending]
    async with open_stub(cluster) as stub:
        for number in range(30):
            directory = await stub.make(site.home, b"%d" % number)
            ino, lease = await stub.create(directory, b"a", b"data", release=False)
            grant, places = Grant.FromString(lease.grant), [directory, ino]
            known = {"ino": places, "source": [ino], "parent": [directory], "new_parent": [directory]}
            known |= {"handle": [grant.handle], "version": [grant.version], "boot": [grant.boot], "crc": [0]}
            known |= {"mode": [FILE, stat.S_IFDIR], "name": ["a", "b", "user.a"], "role": ["client"]}
            known |= {"written": [grant.version], "serial": [1]}
            for method in rng.choices([m.READ, m.PUSH, m.MUTATE, m.MUTATE], k=20) + rng.choices(
                to_master, k=40
            ):
                request = _fill(method.request(), rng, known)
                try:
                    if method in to_master:
                        header = {"deferred_ns": rng.choice([0] * 20 + [-1, 1, 2**62 - 1, 2**63 - 1])}
                        await stub.call(method, header, **{f.name: v for f, v in request.ListFields()})
                    else:
                        if method is not m.READ:
                            request.lease.CopyFrom(lease)
                        await stub.chunkserver.call(method, request)
                except OSError:
                    pass
                except PeerError as error:
                    assert error.fault not in (Fault.INTERNAL, Fault.UNREACHABLE), (method, request, error)
    assert await site.admin.read(await site.admin.place(site.secret)) == b"classified"


def test_a_tenants_mount_from_issue_to_revocation(cluster):
    def attempt_read():
        try:
            (tenant / "private").stat()
        except OSError as error:
            return error.errno == EACCES
        return False

    whole, path = cluster.mount("whole"), cluster.folder / "tenant.pem"
    (whole / "team/inner").mkdir(parents=True)
    (whole / "team/inner").chmod(0o1777)
    (whole / "team/inner/private").write_text("root's")
    (whole / "team/inner/private").chmod(0o600)
    issued = cluster.json(
        "credentials", "issue", path, "--role", "Client", "--subdir", "team/", "--squash-root"
    )
    tenant = cluster.mount("tenant", f"credentials={path}", subdir="/team/inner")
    (tenant / "new").write_text("hello")
    assert ((whole / "team/inner/new").stat().st_uid, (tenant / "new").read_text()) == (NOBODY, "hello")
    for forbidden in (
        (tenant / "private").read_text,
        (tenant / "private").unlink,
        lambda: os.chown(tenant, 1, 1),
    ):
        with pytest.raises(PermissionError):
            forbidden()

    refusal = cluster.gfs("clients", check=False, env={"GFS_CREDENTIALS": str(path)})
    assert (refusal.returncode, refusal.stderr) == (1, "Error: ListClients needs admin credentials\n")
    cluster.gfs("credentials", "revoke", issued["id"].upper())
    wait_for(attempt_read, 10)
    assert issued | {"state": "revoked"} in cluster.json("credentials", "list")
    assert issued["subdir"] == "/team"
