"""Loads hooks.c, and only then pyfuse3, whose calls into libfuse are bound for good when it is imported."""

import ctypes

from gfsfuse.mount.native import _hooks
from gfsfuse.mount.native._hooks import ffi, lib

ctypes.CDLL(_hooks.__file__, ctypes.RTLD_GLOBAL)

import pyfuse3  # noqa: E402

__all__ = ["ffi", "lib", "pyfuse3"]
