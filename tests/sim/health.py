"""Once the faults are over, the cluster must mend itself, and keep nothing that no file needs."""

import trio

from gfs_proto import methods
from gfs_proto.admin_pb2 import Audit, AuditTables, GetStatus
from gfs_proto.attrs import ROOT
from gfs_proto.metadata_pb2 import Chunk
from gfs_server.master import chunks, keys
from gfs_server.storage.disk import DamageError

_HEALING_SECONDS = 60
_TRANSIENT_TABLES = {
    "sessions": keys.SESSION,
    "results": keys.RESULT,
    "writers": keys.WRITER,
    "locks": keys.LOCKS,
    "orphans": keys.ORPHAN,
    "hidden trees": keys.HIDDEN,
}


async def check(sim):
    for client in sim.clients:
        await sim.mount(client)
        await client.unmount()
    sim.note("healing")
    deadline = trio.current_time() + _HEALING_SECONDS
    while problem := _leftover(sim) or await _audit(sim) or _difference(sim):
        assert trio.current_time() < deadline, f"not healed: {problem}"
        await trio.sleep(0.25)


def _table(sim):
    return [Chunk.FromString(value) for _, value in sim.master.state.journal.rows(keys.CHUNK)]


def _leftover(sim):
    if not sim.master or len(sim.master.state.up) < len(sim.chunkservers):
        return "a server is missing"
    for what, table in _TRANSIENT_TABLES.items():
        if any(sim.master.state.journal.rows(table)):
            return f"{what} are left"
    table, ids = _table(sim), {server.folder.server_id for server in sim.chunkservers}
    for chunk in table:
        if chunk.doubtful or not len(chunk.members) == len(ids.intersection(chunk.members)) == chunks.goal(
            chunk
        ):
            return f"chunk {chunk.handle:x} is doubtful, or has the wrong members"
    for server in sim.chunkservers:
        ours = {chunk.handle for chunk in table if server.folder.server_id in chunk.members}
        if garbage := {handle for handle, _ in server.replicas.listing(0, 1 << 30)} - ours:
            return f"garbage is left on {server.host}: {min(garbage):x}"
    return None


async def _audit(sim):
    """As `gfs fsck` and `gfs status` do. This also brings rot to light that nobody has read."""
    problems, requests = (
        list((await sim.administer(methods.AUDIT_TABLES, AuditTables())).problems),
        [Audit(ino=ROOT)],
    )
    while requests:
        report = await sim.administer(methods.AUDIT, request := requests.pop())
        problems += report.problems
        requests += [Audit(ino=ino) for ino in report.directories]
        if report.more:
            requests.append(Audit(ino=request.ino, after=report.after, offset=report.offset))
    status = await sim.administer(methods.GET_STATUS, GetStatus())
    if status.lost or status.under_replicated or status.unclaimed:
        return "the status shows chunks that are lost, short of replicas or unclaimed"
    return problems and problems[0].text


def _difference(sim):
    stores = {server.folder.server_id: server.replicas for server in sim.chunkservers}
    for chunk in _table(sim):
        copies = set()
        for replicas in map(stores.get, chunk.members):
            state = replicas.state(chunk.handle)
            if (state.written, state.serial) != chunks.order(chunk.mark) if state else chunk.mark.serial:
                return f"a replica of chunk {chunk.handle:x} is not at its mark"
            try:
                copies.add(b"".join(replicas.read(chunk.handle, 0, chunk.mark.length)))
            except DamageError:
                return f"a replica of chunk {chunk.handle:x} is damaged"
        assert len(copies) == 1, f"the replicas of chunk {chunk.handle:x} differ"
    return None
