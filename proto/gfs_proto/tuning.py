"""Process-wide settings for a daemon. A library must leave these to its application."""

import ctypes
import gc
import sys
from typing import Final

from gfs_proto.limits import MIB

# From <malloc.h>
_M_TRIM_THRESHOLD: Final = -1
_M_TOP_PAD: Final = -2
_M_MMAP_THRESHOLD: Final = -3
_M_ARENA_MAX: Final = -8


def tune_process() -> None:
    """Call once, after the imports and before any thread starts."""
    # By default glibc hands each large buffer back to the kernel, and pays a page fault for every 4 KiB of
    # the next one. With one arena, what gRPC's threads free is there for the trio thread to use again.
    mallopt = ctypes.CDLL(None).mallopt
    mallopt(_M_MMAP_THRESHOLD, 32 * MIB)
    mallopt(_M_TRIM_THRESHOLD, 128 * MIB)
    mallopt(_M_TOP_PAD, 16 * MIB)
    mallopt(_M_ARENA_MAX, 1)
    # Nearly all garbage dies by reference count, so the collector need not walk the modules, nor run often.
    gc.freeze()
    gc.set_threshold(20_000, 20, 20)
    # A call gives up the GIL several times, and each time may wait this long behind a busy worker thread.
    sys.setswitchinterval(0.0005)
