"""Tells a caller that is being stopped from one that merely got a signal."""

import signal
from pathlib import Path


def _mask(*numbers: int) -> int:
    return sum(1 << (number - 1) for number in numbers)


_HARMLESS_BY_DEFAULT = _mask(
    *(signal.SIGCHLD, signal.SIGCONT, signal.SIGURG, signal.SIGWINCH),
    *(signal.SIGSTOP, signal.SIGTSTP, signal.SIGTTIN, signal.SIGTTOU),
)


def wants_to_end(thread: int) -> bool:
    """Whether SIGINT, or a signal that will end its process, is pending for a thread."""
    try:
        lines = Path(f"/proc/{thread}/status").read_bytes().split(b"\n")
    except OSError:
        return True  # hidden from us, as in another PID namespace: better EINTR than an unkillable process
    fields = dict(line.split(b":", 1) for line in lines if line.startswith((b"Sig", b"Shd")))
    own, shared, blocked, ignored, caught = (
        int(fields[name], 16) for name in (b"SigPnd", b"ShdPnd", b"SigBlk", b"SigIgn", b"SigCgt")
    )
    pending = (own | shared) & ~blocked & ~ignored
    return bool(pending & (_mask(signal.SIGINT) | ~(caught | _HARMLESS_BY_DEFAULT)))
