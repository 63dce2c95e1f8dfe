"""Requests too long for one transaction. They work in slices, and their result is logged like any other."""

import logging
from collections.abc import Awaitable, Callable

from gfs_proto.errors import Fault, PeerError
from gfs_server.master.gate import Gate, Wait
from gfs_server.master.operation import Op, remember
from gfs_server.master.txn import Txn

log = logging.getLogger(__name__)


def start(op: Op, work: Callable[[], Awaitable[None]]) -> Wait:
    """Raise this. The request is answered once `work`, whose last slice calls `conclude`, has returned."""
    gate = op.session.jobs[op.request] = Gate()

    async def run() -> None:
        outcome: OSError | PeerError | None = None
        try:
            await work()
        except (OSError, PeerError) as error:
            outcome = error
        except Exception:
            log.exception("a long request failed")
            outcome = PeerError(Fault.INTERNAL, "internal error; see the master's log")
        del op.session.jobs[op.request]
        gate.open(outcome)

    op.state.nursery.start_soon(run)
    return Wait(gate)


def conclude(txn: Txn, op: Op) -> None:
    if op.session.ended:
        raise PeerError(Fault.EXPIRED)
    remember(txn, op.session, op.request, op.result)
