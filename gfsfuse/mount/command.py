"""mount.gfs, the helper that mount(8) runs. It forks before trio or gRPC, which cannot fork, is loaded."""

import contextlib
import logging
import os
import signal
import stat
import sys
import syslog
from collections.abc import Callable

import click

from gfs_proto.errors import SetupError
from gfsfuse.mount.options import MountOptions, parse_options
from gfsfuse.mount.table import mounted_at

log = logging.getLogger(__name__)

# mount(8)'s exit codes
_MISUSED = 1
_FAILED = 32

_READY = b"\0"


@click.command(context_settings={"help_option_names": ["-h", "--help"]})
@click.argument("source", metavar="MASTERS[:/SUBDIR]")
@click.argument("mountpoint")
@click.option("-o", "options", multiple=True, metavar="OPTIONS", help="Options, separated by commas.")
@click.option("-s", "sloppy", is_flag=True, help="Pass over unknown options.")
@click.option("-f", "fake", is_flag=True, help="Check the arguments, but do not mount.")
@click.option("-v", "verbose", is_flag=True, help="Say what was mounted.")
@click.option("-n", is_flag=True, expose_value=False, help="Accepted for mount(8); has no effect.")
@click.option("-t", metavar="TYPE", expose_value=False, help="Accepted for mount(8); has no effect.")
@click.version_option(None, "-V", "--version", package_name="gfsfuse")
def _command(
    source: str, mountpoint: str, options: tuple[str, ...], sloppy: bool, fake: bool, verbose: bool
) -> None:
    """Mount a GFS cluster, and return once the mount works.

    MASTERS is HOST[:PORT], or several separated by commas. End the mount with `umount MOUNTPOINT`, or, if you
    are not root, `fusermount3 -u MOUNTPOINT`.

    \b
    OPTIONS:
      credentials=FILE   use this file, not GFS_CREDENTIALS or the default
      timeout=SECONDS    give EIO after this long with no master (default: wait)
      foreground         do not detach; log to standard error
      log=FILE           log here, not to syslog or standard error
      metrics=HOST:PORT  serve Prometheus metrics
      insecure           no TLS, for a cluster that runs with --insecure
      ro                 read-only
      stale              with ro: allow reads from a standby master, which may lag
      suid, dev          honour setuid bits and device nodes (root only)
      allow_other        serve all users (the default for root)

    The usual fstab options, such as noexec, _netdev, nofail and x-systemd.*, work too.
    """
    parsed = parse_options(source, resolve_mountpoint(mountpoint), ",".join(options), sloppy=sloppy)
    if not fake:
        check_device()
        if parsed.foreground:
            _serve(parsed, lambda: None)
            return
        _detach(parsed)
    if verbose:
        click.echo(f"mount.gfs: {source} {'would be' if fake else 'is'} mounted on {mountpoint}")


def main() -> int:
    try:
        _command.main(prog_name="mount.gfs", standalone_mode=False)
    except click.ClickException as error:
        return _complain(f"{error.format_message()} See `mount.gfs --help`.", _MISUSED)
    except click.Abort:
        return _complain("interrupted", 128 + signal.SIGINT)
    except (SetupError, OSError) as error:
        return _complain(str(error), _FAILED)
    return 0


def _complain(message: str, code: int) -> int:
    click.echo("mount.gfs: " + " ".join(message.splitlines()), err=True)
    return code


def resolve_mountpoint(mountpoint: str) -> str:
    path = os.path.abspath(mountpoint)
    # The table is asked first, because even resolving a mount whose daemon is stuck would hang.
    present = mounted_at(path) or mounted_at(path := os.path.realpath(mountpoint))
    if present and present.kind == "fuse.gfs":
        raise SetupError(f"{present.source} is already mounted on {path!r}; unmount it first")
    try:
        mode = os.stat(mountpoint).st_mode
    except FileNotFoundError:
        raise SetupError(f"mountpoint {mountpoint!r} does not exist; create it with mkdir") from None
    except OSError as error:
        raise SetupError(f"cannot use mountpoint {mountpoint!r}: {error.strerror}; choose another") from None
    if not stat.S_ISDIR(mode):
        raise SetupError(f"mountpoint {mountpoint!r} is not a directory; choose one that is")
    return path


def check_device() -> None:
    try:
        os.close(os.open("/dev/fuse", os.O_RDWR))
    except PermissionError:
        raise SetupError("no permission to open /dev/fuse; mount as root, or give it mode 666") from None
    except OSError as error:
        raise SetupError(
            f"cannot open /dev/fuse: {error.strerror}; run `modprobe fuse`, or give the container that device"
        ) from None


def _serve(options: MountOptions, mounted: Callable[[], None]) -> None:
    from gfsfuse.mount.daemon import run_daemon

    run_daemon(options, mounted)


def _detach(options: MountOptions) -> None:
    """Returns once a daemon has reported a working mount."""
    for descriptor in range(3):  # or the pipe could land on a standard stream that our caller closed
        with contextlib.suppress(OSError):
            os.fstat(descriptor)
            continue
        os.open(os.devnull, os.O_RDWR)
    listening, telling = os.pipe()
    daemon = os.fork()
    if daemon == 0:
        os._exit(_be_daemon(options, telling))
    os.close(telling)
    signal.signal(signal.SIGTERM, signal.default_int_handler)  # as systemd ends a helper that takes too long
    try:
        with open(listening, "rb") as pipe:
            report = pipe.read()
    except KeyboardInterrupt:
        os.kill(daemon, signal.SIGTERM)
        raise
    if report != _READY:
        raise SetupError(os.fsdecode(report) or "the daemon ended early; try -o foreground to see why")


def _be_daemon(options: MountOptions, telling: int) -> int:
    """Reports once on `telling`: that the mount works, or why not."""
    with open(telling, "wb", buffering=0) as pipe:

        def report(message: bytes) -> None:
            if not pipe.closed:
                with pipe, contextlib.suppress(BrokenPipeError):
                    pipe.write(message)

        try:
            _leave_caller(keep=telling)
            if options.log is None:
                syslog.openlog("mount.gfs", syslog.LOG_PID, syslog.LOG_DAEMON)
                logging.basicConfig(level=logging.INFO, format="%(message)s", handlers=[_Syslog()])
            _serve(options, lambda: report(_READY))
        except (SetupError, OSError) as error:
            log.error("%s", error)
            report(os.fsencode(str(error)))
            return _FAILED
        except BaseException as error:
            log.exception("The mount failed")
            report(os.fsencode(f"the daemon failed with {error!r}; try -o foreground to see more"))
            return _FAILED
    return 0


def _leave_caller(keep: int) -> None:
    """Holds on to nothing of the caller's: terminal, pipes, directory, or line to systemd."""
    os.setsid()
    if credentials := os.environ.get("GFS_CREDENTIALS"):
        os.environ["GFS_CREDENTIALS"] = os.path.abspath(os.path.expanduser(credentials))
    os.environ.pop("NOTIFY_SOCKET", None)
    os.chdir("/")
    nowhere = os.open(os.devnull, os.O_RDWR)
    for descriptor in range(3):
        os.dup2(nowhere, descriptor)
    os.closerange(3, keep)
    os.closerange(keep + 1, os.sysconf("SC_OPEN_MAX"))


class _Syslog(logging.Handler):
    """Through libc, which finds the system's logger whenever it starts; at boot that may be after us."""

    def emit(self, record: logging.LogRecord) -> None:
        priority = {logging.INFO: syslog.LOG_INFO, logging.WARNING: syslog.LOG_WARNING}
        for line in self.format(record).splitlines():
            text = line.replace("\0", "").encode(errors="backslashreplace").decode()
            syslog.syslog(priority.get(record.levelno, syslog.LOG_ERR), text)


if __name__ == "__main__":
    sys.exit(main())
