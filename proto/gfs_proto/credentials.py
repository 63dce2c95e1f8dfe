"""The one PEM file that lets a process into a cluster.

It holds, in order: the holder's key and certificate, the authority's certificate, and, in the first master's
file only, the authority's key. `cryptography` is slow to import, so it is loaded at first use.
"""

import errno
import os
import re
import stat
import tempfile
import time
from dataclasses import dataclass, field
from pathlib import Path
from typing import Final

from gfs_proto import limits
from gfs_proto.errors import SetupError
from gfs_proto.identity import ALL_ROLES, Identity, Role

_PEM_BLOCK: Final = re.compile(rb"-----BEGIN ([A-Z ]+)-----\n[^-]+-----END \1-----")
_KEY, _CERTIFICATE = b"PRIVATE KEY", b"CERTIFICATE"
_LAYOUTS: Final = ([_KEY, _CERTIFICATE, _CERTIFICATE], [_KEY, _CERTIFICATE, _CERTIFICATE, _KEY])
_GET_ONE: Final = "get a file from `gfs credentials issue` on a master"


def default_path() -> Path:
    if named := os.environ.get("GFS_CREDENTIALS"):
        return Path(named)
    if os.geteuid() == 0:
        return Path("/etc/gfs/credentials.pem")
    config = Path(os.environ.get("XDG_CONFIG_HOME", ""))
    return (config if config.is_absolute() else Path.home() / ".config") / "gfs" / "credentials.pem"


@dataclass(frozen=True)
class Credentials:
    path: Path
    identity: Identity
    cluster: bytes  # SHA-256 of the authority's public key
    key_pem: bytes = field(repr=False)
    certificate_pem: bytes = field(repr=False)
    authority_pem: bytes = field(repr=False)
    authority_key_pem: bytes = field(default=b"", repr=False)

    @classmethod
    def load(cls, path: Path | None = None, *, allow_expired: bool = False) -> Credentials:
        from gfs_proto import certificates

        path = path or default_path()
        text = b"\n".join(line.strip() for line in _read_private(path).splitlines())  # as after pasting
        blocks = list(_PEM_BLOCK.finditer(text))
        pems = [block[0] + b"\n" for block in blocks]
        try:
            if [block[1] for block in blocks] not in _LAYOUTS:
                raise ValueError("not a key and two certificates")
            identity, cluster = certificates.verify(*pems)
        except ValueError:
            raise SetupError(f"{path} is damaged or is not a gfs credentials file; {_GET_ONE}") from None
        credentials = cls(path, identity, cluster, *pems)
        if identity.expires <= time.time() and not allow_expired:
            day = time.strftime("%Y-%m-%d", time.gmtime(identity.expires))
            remedy = "run `gfs credentials renew`" if credentials.can_issue else _GET_ONE
            raise SetupError(f"the credentials in {path} expired on {day}; {remedy}")
        return credentials

    @classmethod
    def create_authority(cls, path: Path) -> Credentials:
        """Starts a new cluster's file. If one is there already, or another process wins, loads that."""
        from gfs_proto import certificates

        if not os.path.lexists(path):
            authority_key, authority = certificates.new_authority()
            key = certificates.new_key()
            certificate = certificates.sign(
                authority_key, authority, key, Identity(0, ALL_ROLES), limits.CREDENTIALS_DAYS
            )
            _publish(path, key + certificate + authority + authority_key, replace=False)
        return cls.load(path)

    @property
    def can_issue(self) -> bool:
        return bool(self.authority_key_pem)

    def issue(
        self,
        role: Role | Identity,
        subdir: bytes = b"",
        read_only: bool = False,
        squash_root: bool = False,
        days: float = limits.CREDENTIALS_DAYS,
    ) -> tuple[Identity, bytes]:
        """A new identity, and its file. An `Identity` may stand for the role and limits; its id is unused."""
        from gfs_proto import certificates

        wanted = Identity(0, role, subdir, read_only, squash_root) if isinstance(role, Role) else role
        key = certificates.new_key()
        certificate = self._sign(key, wanted, days, serial=None)
        return certificates.identity_of(certificate), key + certificate + self.authority_pem

    def renew(self, days: float = limits.CREDENTIALS_DAYS) -> Credentials:
        """Rewrites the authority's own file with a later expiry. Its keys and id stay the same."""
        certificate = self._sign(self.key_pem, self.identity, days, serial=self.identity.id)
        pem = self.key_pem + certificate + self.authority_pem + self.authority_key_pem
        _publish(self.path.resolve(), pem, replace=True)
        return self.load(self.path)

    def _sign(self, key: bytes, identity: Identity, days: float, serial: int | None) -> bytes:
        from gfs_proto import certificates

        if not self.can_issue:
            raise SetupError(f"{self.path} lacks the cluster's authority; use the first master's credentials")
        if not 0 < days <= limits.AUTHORITY_DAYS:
            raise SetupError(f"credentials cannot last {days} days; give 1 to {limits.AUTHORITY_DAYS}")
        if len(identity.subdir) > limits.PATH_BYTES_MAX:
            raise SetupError(f"the subdirectory is over {limits.PATH_BYTES_MAX} bytes; give a shorter path")
        return certificates.sign(self.authority_key_pem, self.authority_pem, key, identity, days, serial)


def write_private(path: Path, pem: bytes) -> None:
    """Creates `path` whole, synced and readable by its owner alone. It never overwrites."""
    if not _publish(path, pem, replace=False):
        raise SetupError(f"{path} exists already; remove it or choose another name")


def _read_private(path: Path) -> bytes:
    try:
        # Without O_NONBLOCK, a FIFO given by mistake would hang the open.
        with open(path, "rb", opener=lambda name, flags: os.open(name, flags | os.O_NONBLOCK)) as file:
            mode = os.fstat(file.fileno()).st_mode
            if not stat.S_ISREG(mode):
                raise OSError(errno.EINVAL, "Not a regular file")
            if mode & (stat.S_IRWXO | stat.S_IRWXG):
                raise SetupError(f"{path} is open to other users; run chmod 600 on it")
            return file.read(limits.CREDENTIALS_BYTES_MAX)
    except FileNotFoundError:
        raise SetupError(f"no credentials at {path}; {_GET_ONE}, or name one in GFS_CREDENTIALS") from None
    except OSError as error:
        raise SetupError(f"cannot read {path}: {error.strerror}; name another in GFS_CREDENTIALS") from None


def _publish(path: Path, pem: bytes, replace: bool) -> bool:
    """False if `path` exists and may not be replaced."""
    try:
        made = [folder for folder in path.parents if not folder.exists()]
        path.parent.mkdir(mode=0o700, parents=True, exist_ok=True)
        with tempfile.TemporaryDirectory(dir=path.parent, prefix=".gfs-") as scratch:
            draft = Path(scratch, "draft")
            with open(draft, "xb", opener=lambda name, flags: os.open(name, flags, 0o600)) as file:
                file.write(pem)
                if replace and os.geteuid() == 0:  # a service's file stays its own when root renews it
                    os.fchown(file.fileno(), path.stat().st_uid, path.stat().st_gid)
                file.flush()
                os.fsync(file.fileno())
            try:
                (os.replace if replace else os.link)(draft, path)
            except FileExistsError:
                return False
        for entry in (path, *made):
            _sync_folder(entry.parent)
    except OSError as error:
        raise SetupError(f"cannot write {path}: {error.strerror}; choose another place") from None
    return True


def _sync_folder(path: Path) -> None:
    descriptor = os.open(path, os.O_RDONLY | os.O_DIRECTORY)
    try:
        os.fsync(descriptor)
    finally:
        os.close(descriptor)
