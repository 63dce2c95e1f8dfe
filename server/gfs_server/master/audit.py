"""`gfs fsck`: checks the live tables against each other, and every replica against its checksums."""

import stat
from collections import Counter

import trio

from gfs_proto import limits, methods
from gfs_proto.admin_pb2 import Audit, Audited, AuditTables
from gfs_proto.chunkserver_pb2 import Verify
from gfs_proto.metadata_pb2 import Chunk, Extent, Inode, Trashed
from gfs_proto.rpc import Call
from gfs_server.master import chunks, keys, procedure, tree
from gfs_server.master.state import State
from gfs_server.master.txn import Txn

_CALL_BYTES = limits.GIB  # verified for one call, so that it ends well within its deadline
_PROBLEMS_MAX = 1000
_ROUNDS = 3  # a table that changes under the check is checked again


async def audit(state: State, call: Call[Audit, Audited]) -> Audited:
    """Check a slice of one file, of the files in one directory, or of those in the trash."""
    await state.gathered.wait()
    request, txn = call.request, Txn(state)
    report, found = Audited(after=request.after), list[tuple[bytes, int]]()
    is_directory = request.ino != 0 and stat.S_ISDIR(txn.inode(request.ino).mode)
    entries = _entries(txn, request, is_directory)
    for number, (cursor, name, ino) in enumerate(entries):
        child = txn.find(ino)
        if child is None or (is_directory and request.ino != child.parent and request.ino not in child.links):
            report.problems.add(name=name, text="the entry and its inode disagree")
        elif not stat.S_ISDIR(child.mode):
            report.offset = _collect(txn, report, name, child, 0 if number else request.offset, found)
            if report.offset:
                break
            report.files += 1
        elif is_directory:
            report.directory_names.append(name)
            report.directories.append(ino)
        report.after = cursor
        if report.bytes >= _CALL_BYTES:
            break
    report.more = bool(entries) and (
        bool(report.offset) or report.after != entries[-1][0] or len(entries) == limits.SLICE_ITEMS
    )
    slots = trio.Semaphore(limits.CLONES_PER_SERVER_MAX)

    async def check(name: bytes, handle: int) -> None:
        async with slots:
            for text in await _verify(state, handle):
                report.problems.add(name=name, text=f"chunk {handle:x}: {text}")

    async with trio.open_nursery() as nursery:
        for name, handle in found:
            nursery.start_soon(check, name, handle)
    return report


def _entries(txn: Txn, request: Audit, is_directory: bool) -> list[tuple[bytes, bytes, int]]:
    """Each is what to go on after, a name and an inode number."""
    if is_directory:
        listed = tree.entries(txn, request.ino, request.after, limits.SLICE_ITEMS)
        return [(name, name, ino) for name, ino in listed]
    if request.ino:
        return [(b"", b"", request.ino)]
    rows = txn.state.journal.scan(
        keys.TRASH + request.after + b"\0", keys.past(keys.TRASH), limits.SLICE_ITEMS
    )
    removed = [(key.removeprefix(keys.TRASH), Trashed.FromString(value)) for key, value in rows]
    return [(cursor, entry.path, entry.ino) for cursor, entry in removed]


def _collect(
    txn: Txn, report: Audited, name: bytes, inode: Inode, offset: int, found: list[tuple[bytes, int]]
) -> int:
    """Note a file's chunks for checking. Returns where to go on from, or 0 at its end."""
    if inode.nlink != sum(inode.links.values()):
        report.problems.add(name=name, text="the link count is wrong")
    end, extents = 0, chunks.extents_from(txn, inode.ino, offset, limits.SLICE_ITEMS)
    for extent in extents:
        if report.bytes >= _CALL_BYTES and extent.start:
            return extent.start
        if extent.start < end:
            report.problems.add(name=name, text=f"extents overlap at {extent.start}")
        _note(txn, report, name, inode, extent, found)
        end = extent.limit
    return extents[-1].start + 1 if len(extents) == limits.SLICE_ITEMS else 0


def _note(
    txn: Txn, report: Audited, name: bytes, inode: Inode, extent: Extent, found: list[tuple[bytes, int]]
) -> None:
    chunk = txn.state.chunk(extent.handle)
    if chunk is None:
        report.problems.add(name=name, text=f"chunk {extent.handle:x} is not in the chunk table")
        return
    length = chunks.length_in_file(extent, chunk)
    if length and extent.start + length > min(inode.size, extent.limit):
        report.problems.add(name=name, text=f"chunk {extent.handle:x} reaches past its place")
    found.append((name, chunk.handle))
    report.chunks += 1
    report.bytes += chunk.mark.stored


async def _verify(state: State, handle: int) -> list[str]:
    problems: list[str] = []
    for _ in range(_ROUNDS):
        if (chunk := state.chunk(handle)) is None:
            return []
        members = state.sound(chunk.members)
        answers = await procedure.ask_all(
            members, methods.VERIFY, Verify(handle=handle), limits.CLONE_SECONDS
        )
        problems, sums = [], dict[tuple[int, int], int]()
        for server, answer in answers.items():
            order = chunks.order(answer.replica.mark)
            if answer.replica.damaged or order < chunks.order(chunk.mark):
                problems.append(
                    f"{'damaged' if answer.replica.damaged else 'stale'} on {server.record.address}"
                )
                state.suspect.setdefault(handle, {})[server.id] = None
                state.want_repair(handle, len(members) - 1)
            elif answer.HasField("crc") and sums.setdefault(order, answer.crc) != answer.crc:
                problems.append(f"the replica on {server.record.address} differs from another")
        if len(sums) > 1 and not chunk.leased:
            problems.append("its replicas have not come equally far")
        if len(answers) < chunks.goal(chunk):
            problems.append(f"{len(answers)} of {chunks.goal(chunk)} replicas can be reached")
        if not problems or state.chunk(handle) == chunk or any("damaged" in text for text in problems):
            break
    return problems


async def audit_tables(state: State, _: Call[AuditTables, Audited]) -> Audited:
    """A problem counts only if every round finds it, since a round is not one instant."""
    problems = await _table_problems(state)
    for _round in range(_ROUNDS - 1):
        if problems:
            problems &= await _table_problems(state)
    return Audited(problems=[Audited.Problem(text=text) for text in sorted(problems)[:_PROBLEMS_MAX]])


async def _table_problems(state: State) -> set[str]:
    problems: set[str] = set()
    counts: Counter[tuple[str, int]] = Counter()  # each is counted up from one side and down from the other
    journal = state.journal

    def count_extent(key: bytes, value: bytes) -> None:
        extent = Extent.FromString(value)
        counts["the reference count of chunk", extent.handle] += 1
        counts["the stored size of inode", keys.first(key)] += extent.stored

    def count_chunk(key: bytes, value: bytes) -> None:
        counts["the reference count of chunk", keys.first(key)] -= sum(Chunk.FromString(value).wants)

    def count_trash(_: bytes, value: bytes) -> None:
        counts["the trash count of inode", Trashed.FromString(value).ino] += 1

    def count_entry(key: bytes, value: bytes) -> None:
        txn = Txn(state)
        inode = txn.find(int.from_bytes(value)) or Inode()
        below = txn.totals(inode.ino)
        counts["the names of inode", int.from_bytes(value)] += 1
        counts["the byte total of directory", keys.first(key)] += inode.stored + below.bytes
        counts["the file total of directory", keys.first(key)] += 1 + below.files

    def count_inode(_: bytes, value: bytes) -> None:
        inode = Inode.FromString(value)
        ino, names = inode.ino, sum(inode.links.values()) + bool(inode.parent)
        totals = Txn(state).totals(ino)
        for what, number in (
            ("the names of inode", names),
            ("the stored size of inode", inode.stored),
            ("the trash count of inode", inode.trashed),
            ("the byte total of directory", totals.bytes),
            ("the file total of directory", totals.files),
        ):
            counts[what, ino] -= number
            if not counts[what, ino]:
                del counts[what, ino]
        listed = (journal.get(keys.one(table, ino)) is not None for table in (keys.ORPHAN, keys.HIDDEN))
        if not (names or inode.trashed or ino == 1 or any(listed)):
            problems.add(f"nothing refers to inode {ino}")

    for table, count in (
        (keys.EXTENT, count_extent),
        (keys.CHUNK, count_chunk),
        (keys.TRASH, count_trash),
        (keys.ENTRY, count_entry),
        (keys.INODE, count_inode),
    ):
        for page in journal.pages(table):
            for key, value in page:
                count(key, value)
            await trio.lowlevel.checkpoint()
    return problems | {f"{what} {number} is wrong" for (what, number), off in counts.items() if off}
