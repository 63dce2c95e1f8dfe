"""The three kinds of error, kept apart.

An `OSError` is a refusal that the caller can act on; its errno crosses the wire unchanged. A `PeerError` is
a peer's fault: retry, or pass the peer over. Anything else is our own bug, and is logged loudly.
"""

import enum
import os


class SetupError(Exception):
    """A mistake in how a process was started. The text is one line: the cause and the next step."""


class Fault(enum.IntEnum):
    """Why a peer could not serve a call. The values lie above every errno, and share its wire field."""

    UNREACHABLE = 1000  # no connection, or no answer in time: the call may or may not have run
    NOT_LEADER = 1001  # ask another master
    EXPIRED = 1002  # the master has ended this session
    NO_LEASE = 1003  # nothing was done: the lease has lapsed, or a newer version has fenced it
    BROKEN = 1004  # a mutation may have reached only some replicas
    STALE = 1005  # the replica is absent, or behind what the caller knows to be committed
    AHEAD = 1006  # the replica holds mutations that it cannot vouch for
    DAMAGED = 1007  # a checksum failed
    BUSY = 1008  # nothing was done: a bounded queue is full, or too few servers are reachable
    NO_TICKET = 1009  # the ticket is missing, expired or another client's
    INTERNAL = 1010  # the peer hit a bug or a failed disk


class PeerError(Exception):
    def __init__(self, fault: Fault, detail: str = "") -> None:
        super().__init__(detail or fault.name.lower().replace("_", " "))
        self.fault = fault


def refusal(code: int, detail: str = "") -> OSError:
    """The `OSError` subclass that belongs to an errno."""
    return OSError(code, detail or os.strerror(code))


def to_wire(error: OSError | PeerError) -> tuple[int, str]:
    if isinstance(error, PeerError):
        return error.fault, str(error)
    return error.errno or Fault.INTERNAL, error.strerror or ""


def from_wire(code: int, detail: str) -> OSError | PeerError:
    if code < Fault.UNREACHABLE:
        return refusal(code, detail)
    return PeerError(Fault(min(code, Fault.INTERNAL)), detail)
