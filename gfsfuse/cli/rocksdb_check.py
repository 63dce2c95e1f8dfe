"""Stops a command that needs RocksDB on an installation that has only the client's dependencies."""

import importlib.util
import sysconfig

import click

from gfs_proto.errors import SetupError


def require_rocksdb() -> None:
    """Call it before importing a server module, and before creating any file."""
    if importlib.util.find_spec("rocksdict") is None:
        command, version = click.get_current_context().command_path, sysconfig.get_python_version()
        raise SetupError(
            f"`{command}` needs RocksDB, which requires Python 3.14 and is missing from this Python "
            f"{version}; in the gfsfuse source directory, run `sudo make install` and use "
            "/usr/local/bin/gfs, or `python3.14 -m venv DIR && DIR/bin/pip install .` and use DIR/bin/gfs"
        )
