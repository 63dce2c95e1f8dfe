"""The `-o` options of mount.gfs, as mount(8) and fstab pass them."""

import math
import os
import re
from dataclasses import dataclass
from pathlib import Path

from gfs_proto.addresses import parse_address, port_of, split_masters
from gfs_proto.errors import SetupError

# Each switch and its opposite. The later one wins.
_OPPOSITES = {
    "rw": "ro",
    "nosuid": "suid",
    "nodev": "dev",
    "exec": "noexec",
    "async": "sync",
    "atime": "noatime",
}
_FOR_KERNEL = {*_OPPOSITES.values(), "dirsync", "allow_other"}
_SWITCHES = {*_FOR_KERNEL, "foreground", "insecure", "stale"}
_VALUES = {"credentials": "FILE", "timeout": "SECONDS", "metrics": "HOST:PORT", "log": "FILE"}
_LABELS = {"context", "fscontext", "defcontext", "rootcontext"}  # SELinux's, for the kernel
# Meant for mount(8) or systemd, always in force, or without effect on a FUSE mount.
_IGNORED = {
    *("defaults", "auto", "noauto", "nofail", "_netdev", "comment", "default_permissions"),
    *("user", "users", "nouser", "owner", "group", "silent", "loud", "nomand"),
    *("relatime", "norelatime", "strictatime", "nostrictatime", "diratime", "nodiratime"),
    *("lazytime", "nolazytime", "iversion", "noiversion", "acl", "user_xattr"),
}


@dataclass(frozen=True)
class MountOptions:
    masters: list[str]
    subdir: bytes
    mountpoint: str
    credentials: Path | None = None
    insecure: bool = False
    timeout: float = math.inf
    read_only: bool = False
    stale: bool = False
    metrics: str | None = None
    log: Path | None = None
    foreground: bool = False
    fuse: frozenset[str] = frozenset()  # for libfuse


def parse_options(source: str, mountpoint: str, text: str, *, sloppy: bool = False) -> MountOptions:
    """`sloppy` passes over unknown options, as `mount -s` asks."""
    masters, subdir = split_masters(source)
    switches, values = _split(text, sloppy)
    if "stale" in switches and "ro" not in switches:
        raise SetupError("a stale mount cannot take writes; use -o ro,stale")
    fuse = {"default_permissions", "subtype=gfs", f"fsname={_escape(source.strip())}"}
    fuse |= switches & _FOR_KERNEL
    fuse |= {name + "=" + _escape(f'"{values[name]}"') for name in _LABELS & values.keys()}
    if os.geteuid() == 0:
        fuse.add("allow_other")
    return MountOptions(
        masters=masters,
        subdir=subdir,
        mountpoint=mountpoint,
        credentials=_path(values.get("credentials")),
        insecure="insecure" in switches,
        timeout=_seconds(values.get("timeout", "inf")),
        read_only="ro" in switches,
        stale="stale" in switches,
        metrics=_address(values.get("metrics")),
        log=_path(values.get("log")),
        foreground="foreground" in switches,
        fuse=frozenset(fuse),
    )


def _split(text: str, sloppy: bool) -> tuple[set[str], dict[str, str]]:
    switches: set[str] = set()
    values: dict[str, str] = {}
    for option in re.findall(r'(?:"[^"]*"|[^,])+', text):
        name, equals, value = (part.strip() for part in option.partition("="))
        name, value = name.lower(), value.strip('"')
        if name in _VALUES or name in _LABELS:
            if not value or "\0" in value:
                raise SetupError(f"option {name} needs a value; write {name}={_VALUES.get(name, 'LABEL')}")
            values[name] = value
        elif name in _SWITCHES or name in _OPPOSITES:
            if equals:
                raise SetupError(f"option {name} takes no value; write just {name}, or leave it out")
            if name in _OPPOSITES:
                switches.discard(_OPPOSITES[name])
            else:
                switches.add(name)
        elif name == "remount":
            raise SetupError("a mount's options cannot be changed; unmount it, and mount it again")
        elif option.strip() and name not in _IGNORED and not name.startswith("x-") and not sloppy:
            raise SetupError(f"unknown option {option.strip()!r}; `mount.gfs --help` lists the options")
    return switches, values


def _escape(text: str) -> str:
    """pyfuse3 takes only ASCII and libfuse splits at commas, but libfuse reads octal escapes."""
    return re.sub(rb"[^\w.:/-]", lambda match: b"\\%03o" % match[0][0], os.fsencode(text)).decode()


def _path(text: str | None) -> Path | None:
    # Absolute, since the daemon leaves its working directory. No shell expands a ~ inside an option.
    return None if text is None else Path(os.path.expanduser(text)).absolute()


def _seconds(text: str) -> float:
    try:
        seconds = float(text.lower().removesuffix("s"))
    except ValueError:
        seconds = math.nan
    if not seconds > 0:
        raise SetupError(f"timeout {text!r} is not a number of seconds above 0; write, say, timeout=30")
    return seconds


def _address(text: str | None) -> str | None:
    if text is None:
        return None
    address = parse_address(text, default_port=0)
    if port_of(address) == 0:
        raise SetupError(f"metrics address {text!r} has no port; write, say, metrics=localhost:9100")
    return address
