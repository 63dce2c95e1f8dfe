"""Work that keeps a mount's files open needs a process of its own.

A child inherits those files, and closing them waits for the cluster. So a master would never start.
"""

import contextlib
import multiprocessing.managers


class _Host(multiprocessing.managers.BaseManager):
    pass


@contextlib.contextmanager
def apart(kind, *arguments):
    """An instance of the class in another process, whose public methods can be called from this one."""
    _Host.register("make", kind)
    with _Host(ctx=multiprocessing.get_context("spawn")) as host:
        yield host.make(*arguments)
