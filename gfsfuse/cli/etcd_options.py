"""The options that say how to reach etcd, shared by the commands that do."""

import functools
import os
from collections.abc import Callable
from pathlib import Path
from typing import TYPE_CHECKING, Any

import click

from gfs_proto.addresses import parse_address
from gfs_proto.errors import SetupError

if TYPE_CHECKING:
    from gfs_server.master.standby.etcd import EtcdSettings

_PORT = 2379
_FILE = click.Path(dir_okay=False, path_type=Path)
_OPTIONS = [
    click.option(
        "--etcd", metavar="HOST:PORT,...", help="The etcd members through which a group of masters works."
    ),
    click.option("--etcd-ca", type=_FILE, help="The authority of etcd's certificates."),
    click.option("--etcd-cert", type=_FILE, help="A client certificate that etcd accepts."),
    click.option("--etcd-key", type=_FILE, help="That certificate's key."),
    click.option(
        "--etcd-prefix",
        default="/gfs/",
        show_default=True,
        metavar="KEY",
        help="Where the group's keys start. Each cluster on one etcd needs its own.",
    ),
]


def etcd_options(command: Callable[..., None]) -> Callable[..., None]:
    """Gives a command that has `insecure` one more argument: `etcd`, its `EtcdSettings` or None."""

    @functools.wraps(command)
    def wrapper(**given: Any) -> None:
        files = [given.pop(f"etcd_{name}") for name in ("ca", "cert", "key")]
        given["etcd"] = _settings(given["etcd"], given.pop("etcd_prefix"), files, given["insecure"])
        command(**given)

    decorated: Callable[..., None] = wrapper
    for option in reversed(_OPTIONS):
        decorated = option(decorated)
    return decorated


def _settings(text: str | None, prefix: str, files: list[Path], insecure: bool) -> EtcdSettings | None:
    if text is None:
        if any(files):
            raise SetupError("etcd's certificates are given, but not its members; add --etcd")
        return None
    from gfs_server.master.standby.etcd import EtcdSettings, Tls

    parts = [part.strip().lower().rstrip("/") for part in text.split(",") if part.strip()]
    if not parts:
        raise SetupError("--etcd names no member; write HOST:PORT, or several with commas between")
    if not all(files) and (any(files) or not insecure or any(part.startswith("https:") for part in parts)):
        raise SetupError("etcd is reached over TLS; give --etcd-ca, --etcd-cert and --etcd-key")
    members = [parse_address(part.removeprefix("https://").removeprefix("http://"), _PORT) for part in parts]
    start = os.fsencode(prefix.strip().rstrip("/")) + b"/"
    return EtcdSettings(list(dict.fromkeys(members)), start, Tls(*files) if all(files) else None)
