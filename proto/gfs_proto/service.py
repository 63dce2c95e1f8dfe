"""What every long-running process does alike: logging, signals, and reporting to systemd."""

import logging
import os
import re
import signal
import socket
from collections.abc import AsyncIterator, Awaitable, Callable, Iterator

import trio

from gfs_proto.errors import SetupError

log = logging.getLogger(__name__)

LOG_FORMAT = "%(asctime)s %(levelname)s %(name)s: %(message)s"

Main = Callable[[Callable[[], None]], Awaitable[None]]


def run_service(main: Main) -> None:
    """Runs `main(ready)` until it returns, or until SIGTERM, SIGINT or SIGHUP cancels it.

    A lone error, or a `SetupError` among several, is raised bare, however deep in nurseries it arose.
    """
    logging.basicConfig(level=logging.INFO, format=LOG_FORMAT)
    try:
        trio.run(_supervise, main)
    except BaseExceptionGroup as group:
        errors = list(leaves(group))
        mistakes = [error for error in errors if isinstance(error, SetupError)]
        if not mistakes and len(errors) > 1:
            raise
        error = (mistakes or errors)[0]
        raise error from error.__cause__


def leaves(error: BaseException) -> Iterator[BaseException]:
    """The error itself, or every error within a group."""
    if isinstance(error, BaseExceptionGroup):
        for inner in error.exceptions:
            yield from leaves(inner)
    else:
        yield error


async def _supervise(main: Main) -> None:
    stopping = [signal.SIGTERM, signal.SIGINT]
    if signal.getsignal(signal.SIGHUP) != signal.SIG_IGN:  # as under nohup
        stopping.append(signal.SIGHUP)
    work = trio.CancelScope()
    with trio.open_signal_receiver(*stopping) as signals:
        async with trio.open_nursery() as nursery:
            nursery.start_soon(_stop_on_signal, signals, work)
            nursery.start_soon(_feed_watchdog)
            with work:
                await main(lambda: _notify("READY=1"))
            nursery.cancel_scope.cancel()


async def _stop_on_signal(signals: AsyncIterator[int], work: trio.CancelScope) -> None:
    # Later signals change nothing: Ctrl-C and a supervisor's SIGTERM often both arrive during the last flush.
    async for number in signals:
        if not work.cancel_called:
            log.info("Stopping on %s", signal.Signals(number).name)
            _notify("STOPPING=1")
            work.cancel()


async def _feed_watchdog() -> None:
    """From the event loop, so that a stuck loop starves it."""
    microseconds = int(os.environ.get("WATCHDOG_USEC", "0"))
    ours = os.environ.get("WATCHDOG_PID", str(os.getpid())) == str(os.getpid())
    while microseconds and ours:
        _notify("WATCHDOG=1")
        await trio.sleep(microseconds / 1e6 / 3)


def _notify(state: str) -> None:
    """One datagram of the sd_notify(3) protocol."""
    address = os.environ.get("NOTIFY_SOCKET")
    if not address:
        return
    with socket.socket(socket.AF_UNIX, socket.SOCK_DGRAM) as sender:
        try:
            sender.sendto(state.encode(), socket.MSG_DONTWAIT, re.sub("^@", "\0", address))
        except OSError as error:
            log.warning("Cannot tell systemd %s: %s", state, error)
