"""`flock` and `fcntl` locks. They are logged, so they outlive a master, and end with their session.

A session may take *custody* of the locks of a file that no other has locked, and then keeps them itself.
That is logged as one more lock, which is in the way of every other session until it has been handed back.
"""

import errno
from collections.abc import Awaitable, Callable

import trio

from gfs_proto import limits, methods
from gfs_proto.errors import refusal
from gfs_proto.locks import WHOLE_FILE, attempt, conflict
from gfs_proto.master_pb2 import ClaimLocks, RecallLocks, ReturnLocks, SetLock, TestLock
from gfs_proto.metadata_pb2 import Lock, Locks
from gfs_server.master import keys
from gfs_server.master.coherence import Session
from gfs_server.master.gate import Gate, Wait
from gfs_server.master.operation import Op
from gfs_server.master.state import State
from gfs_server.master.txn import Txn


def held_on(txn: Txn, ino: int) -> list[Lock]:
    return list(Locks.FromString(txn.get(keys.one(keys.LOCKS, ino)) or b"").locks)


def _store(txn: Txn, ino: int, locks: list[Lock], session: Session) -> None:
    txn.put(keys.one(keys.LOCKS, ino), Locks(locks=locks).SerializeToString() or None)

    def changed() -> None:
        session.locked.pop(ino, None)
        if any(lock.session == session.record.id for lock in locks):
            session.locked[ino] = None
        if waiting := txn.state.lock_waits.pop(ino, None):
            txn.state.journal.when_durable(waiting.open)

    txn.effects.append(changed)


def _split(txn: Txn, ino: int) -> tuple[list[Lock], Lock | None]:
    """The file's ordinary locks, and the one that stands for custody."""
    held = held_on(txn, ino)
    return (held[:-1], held[-1]) if held and held[-1].custody else (held, None)


def _checked(op: Op, lock: Lock) -> Lock:
    if lock.start >= lock.end or lock.kind not in Lock.Kind.values() or lock.custody:
        raise refusal(errno.EINVAL)
    lock.session = op.session.record.id
    return lock


def set_lock(op: Op, request: SetLock) -> None:
    lock, (before, custody) = _checked(op, request.lock), _split(op, request.ino)
    if lock.kind:
        op.reach(request.ino)
    if custody and custody.session != lock.session and lock.kind:
        op.result.conflict.CopyFrom(custody)
        return
    other, after = attempt(before, lock)
    if other:
        op.result.conflict.CopyFrom(other)
    if after != before:
        _store(op, request.ino, [*after, custody] if custody else after, op.session)


def test_lock(op: Op, request: TestLock) -> None:
    state, ino = op.state, request.ino
    lock, (held, custody) = _checked(op, request.lock), _split(op, ino)
    op.reach(ino)
    other = custody if custody and custody.session != lock.session else conflict(held, lock)
    if other and other.custody and not op.attempts:
        raise _after(state, lambda: take_back(state, ino, limits.LOCK_WAIT_SECONDS))
    if other and request.wait_seconds > 0 and not op.attempts:
        changed = state.lock_waits.setdefault(ino, Gate())
        raise _after(state, lambda: _wait(state, ino, changed, request.wait_seconds))
    if other:
        op.result.conflict.CopyFrom(other)


def _after(state: State, wait: Callable[[], Awaitable[None]]) -> Wait:
    gate = Gate()

    async def run() -> None:
        await wait()
        gate.open()

    state.nursery.start_soon(run)
    return Wait(gate)


async def _wait(state: State, ino: int, changed: Gate, seconds: float) -> None:
    with trio.move_on_after(min(seconds, limits.LOCK_WAIT_SECONDS)):
        await changed.wait()
    if not changed.is_open and state.lock_waits.get(ino) is changed:
        del state.lock_waits[ino]  # or waiters that gave up would pile up behind it
        changed.open()


async def take_back(state: State, ino: int, seconds: float) -> None:
    """Ask for the file's locks if a session has custody of them, and wait up to so long."""
    deadline = trio.current_time() + seconds
    while (custody := _split(Txn(state), ino)[1]) and (left := deadline - trio.current_time()) > 0:
        if (session := state.sessions.get(custody.session)) and session.peer:  # else it hands back unasked
            session.peer.start(methods.RECALL_LOCKS, RecallLocks(ino=ino))
        await _wait(state, ino, state.lock_waits.setdefault(ino, Gate()), left)


def claim_locks(op: Op, request: ClaimLocks) -> None:
    op.reach(request.ino)
    held, ours = held_on(op, request.ino), op.session.record.id
    if request.ino in op.state.lock_waits or any(lock.session != ours or lock.custody for lock in held):
        return
    op.result.custody.CopyFrom(Locks(locks=held))
    custody = Lock(session=ours, kind=Lock.EXCLUSIVE, end=WHOLE_FILE, custody=True)
    _store(op, request.ino, [*held, custody], op.session)


def return_locks(op: Op, request: ReturnLocks) -> None:
    held, custody = _split(op, request.ino)
    if custody is None or custody.session != op.session.record.id:
        raise refusal(errno.EINVAL, "this session has no custody of that file's locks")
    if len(request.locks.locks) > limits.LOCKS_PER_FILE_MAX:
        raise refusal(errno.ENOLCK)
    if request.HasField("locks"):
        held = [_checked(op, lock) for lock in request.locks.locks if lock.kind]
    _store(op, request.ino, held, op.session)


def release_all(txn: Txn, session: Session) -> None:
    for ino in list(session.locked):
        _store(txn, ino, [lock for lock in held_on(txn, ino) if lock.session != session.record.id], session)
