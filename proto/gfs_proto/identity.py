"""Who is at the other end of a connection, and what its certificate allows."""

import enum
import errno
import math
from collections.abc import Container
from dataclasses import dataclass
from typing import Final

from gfs_proto.errors import refusal


class Role(enum.Flag):
    MASTER = enum.auto()
    CHUNKSERVER = enum.auto()
    CLIENT = enum.auto()
    ADMIN = enum.auto()


ALL_ROLES: Final = Role.MASTER | Role.CHUNKSERVER | Role.CLIENT | Role.ADMIN

# The roles behind each name that `gfs credentials issue --role` takes.
ISSUED_ROLES: Final = {
    "admin": Role.ADMIN | Role.CLIENT,
    "chunkserver": Role.CHUNKSERVER,
    "client": Role.CLIENT,
}


@dataclass(frozen=True)
class Identity:
    id: int  # the certificate's serial, 63 bits
    role: Role
    subdir: bytes = b""
    read_only: bool = False
    squash_root: bool = False
    expires: float = math.inf  # seconds since the epoch

    @property
    def confined(self) -> bool:
        return bool(self.subdir) or self.read_only or self.squash_root

    def require_valid(self, revoked: Container[int], now_ns: int) -> None:
        """For every call, since a connection may outlive the certificate that opened it."""
        if self.id in revoked:
            raise refusal(errno.EACCES, "these credentials have been revoked; ask for new ones")
        if now_ns > self.expires * 1e9:
            raise refusal(errno.EACCES, "these credentials have expired; ask for new ones")


INSECURE: Final = Identity(0, ALL_ROLES)


def role_names(role: Role) -> list[str]:
    return [str(member.name).lower() for member in role]
