"""Addresses as people type them, turned into one spelling: `HOST:PORT`, with IPv6 in brackets."""

import ipaddress
import os
import re
from typing import Final

from gfs_proto.errors import SetupError
from gfs_proto.limits import MASTER_PORT

URL_PREFIX: Final = "gfs://"

_ADDRESS: Final = re.compile(r"(?:\[(?P<ipv6>[^\]]*)\]|(?P<host>[^:\[\]]*))(?::(?P<port>[^:]*))?")
_HOST_NAME: Final = re.compile(r"(?:[a-z0-9_][a-z0-9_-]{0,62}\.)*[a-z0-9_][a-z0-9_-]{0,62}\.?")
_ZONE: Final = re.compile(r"[\w.-]*", re.ASCII)
_PORT: Final = re.compile(r"[0-9]{1,5}")


def parse_address(text: str, default_port: int) -> str:
    """Port 0 is allowed: to a listener it means any free port."""
    match = _ADDRESS.fullmatch(text.strip())
    if match is None or "/" in text:
        raise SetupError(f"{text!r} is not an address; write HOST:PORT, with IPv6 in brackets: [::1]:7100")
    port = str(default_port) if match["port"] is None else match["port"]
    if not _PORT.fullmatch(port) or int(port) > 65535:
        raise SetupError(f"{text!r} has no valid port; write HOST:PORT, with a port up to 65535")
    try:
        host = _host(match["host"]) if match["ipv6"] is None else _ipv6(match["ipv6"])
    except ValueError:
        raise SetupError(f"{text!r} has no valid host; write HOST:PORT, with a name or IP address") from None
    return f"{host}:{int(port)}"


def _host(text: str) -> str:
    if text.replace(".", "").isdigit():
        return str(ipaddress.IPv4Address(text))
    if not _HOST_NAME.fullmatch(text.lower()):
        raise ValueError(text)
    return text.lower()


def _ipv6(text: str) -> str:
    address = ipaddress.IPv6Address(text)
    if not _ZONE.fullmatch(address.scope_id or ""):
        raise ValueError(text)
    return f"[{address}]"


def parse_masters(text: str) -> list[str]:
    """`HOST:PORT[,HOST:PORT...]`, in the order given and without repeats."""
    masters = [parse_address(part, MASTER_PORT) for part in text.split(",") if part.strip()]
    if not masters:
        raise SetupError("no master is named; write HOST:PORT, or several with commas between")
    if any(port_of(master) == 0 for master in masters):
        raise SetupError(f"{text!r} names port 0; give the port that the master listens on")
    return list(dict.fromkeys(masters))


def split_masters(text: str) -> tuple[list[str], bytes]:
    """`MASTERS[:/SUBDIR]`. The path is `/` if none is given."""
    if text.lstrip().lower().startswith(URL_PREFIX):
        return parse_url(text)
    masters, _, subdir = text.partition(":/")
    if "/" in masters:
        raise SetupError(f"{text!r} lacks a colon before the path; write HOST:PORT:/SUBDIR")
    return parse_masters(masters), _path(subdir)


def parse_url(text: str) -> tuple[list[str], bytes]:
    """`gfs://MASTERS/path`. The path is taken literally, so `%`, `?` and `#` are part of a name."""
    url = text.lstrip()
    if not url.lower().startswith(URL_PREFIX):
        raise SetupError(f"{text!r} is not a gfs URL; write gfs://HOST:PORT/path")
    masters, _, path = url[len(URL_PREFIX) :].partition("/")
    return parse_masters(masters), _path(path)


def _path(text: str) -> bytes:
    try:
        path = os.fsencode(text)
    except UnicodeEncodeError:
        raise SetupError(f"{text!r} cannot be encoded as a file name; check the locale") from None
    if b"\0" in path:
        raise SetupError(f"{text!r} holds a NUL, which no file name can; remove it")
    return b"/" + path


def host_of(address: str) -> str:
    """The host of a parsed address, without brackets."""
    return address.rpartition(":")[0].strip("[]")


def port_of(address: str) -> int:
    return int(address.rpartition(":")[2])


def join_address(host: str, port: int) -> str:
    return f"[{host}]:{port}" if ":" in host else f"{host}:{port}"
