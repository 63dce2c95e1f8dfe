"""Identities as X.509 certificates. Keys and certificates come and go as PEM.

A certificate's alternative names carry all that it grants: one URI with the roles and limits, and for each
server role a fixed DNS name. Callers ask TLS for that name, so no certificate depends on a host's address,
and no client can pose as a server.
"""

import hashlib
import secrets
from datetime import UTC, datetime, timedelta
from typing import Final
from urllib.parse import parse_qs, urlencode, urlsplit

from cryptography import x509
from cryptography.exceptions import InvalidSignature, UnsupportedAlgorithm
from cryptography.hazmat.primitives import hashes
from cryptography.hazmat.primitives.asymmetric import ec
from cryptography.hazmat.primitives.serialization import (
    Encoding,
    NoEncryption,
    PrivateFormat,
    PublicFormat,
    load_pem_private_key,
)
from cryptography.x509.oid import ExtendedKeyUsageOID, NameOID

from gfs_proto import limits
from gfs_proto.identity import Identity, Role, role_names

SERVER_NAMES: Final = {Role.MASTER: "master.gfs.invalid", Role.CHUNKSERVER: "chunkserver.gfs.invalid"}

_GRANT_URI: Final = "gfs://identity/"
_GRANT_FIELDS: Final = {"role", "subdir", "read_only", "squash_root"}


def new_key() -> bytes:
    key = ec.generate_private_key(ec.SECP256R1())
    return key.private_bytes(Encoding.PEM, PrivateFormat.PKCS8, NoEncryption())


def new_authority() -> tuple[bytes, bytes]:
    """A key and its self-signed certificate."""
    key_pem = new_key()
    key = _load_key(key_pem)
    name = _name(f"gfs cluster {secrets.token_hex(8)}")
    draft = _draft(name, name, key, _new_serial(), limits.AUTHORITY_DAYS)
    draft = draft.add_extension(x509.BasicConstraints(ca=True, path_length=0), critical=True)
    return key_pem, draft.sign(key, hashes.SHA256()).public_bytes(Encoding.PEM)


def sign(
    authority_key: bytes,
    authority: bytes,
    key: bytes,
    identity: Identity,
    days: float,
    serial: int | None = None,
) -> bytes:
    serial = serial or _new_serial()
    servers = [x509.DNSName(name) for role, name in SERVER_NAMES.items() if role in identity.role]
    names = [*servers, x509.UniformResourceIdentifier(_grant(identity))]
    uses = [ExtendedKeyUsageOID.CLIENT_AUTH, *([ExtendedKeyUsageOID.SERVER_AUTH] if servers else [])]
    issuer = x509.load_pem_x509_certificate(authority).subject
    draft = (
        _draft(_name(f"gfs identity {serial}"), issuer, _load_key(key), serial, days)
        .add_extension(x509.BasicConstraints(ca=False, path_length=None), critical=True)
        .add_extension(x509.ExtendedKeyUsage(uses), critical=False)
        .add_extension(x509.SubjectAlternativeName(names), critical=False)
    )
    return draft.sign(_load_key(authority_key), hashes.SHA256()).public_bytes(Encoding.PEM)


def identity_of(certificate: bytes) -> Identity:
    """Reads a certificate that is trusted already. Raises `ValueError` unless all of it is understood."""
    parsed = x509.load_pem_x509_certificate(certificate)
    try:
        names = parsed.extensions.get_extension_for_class(x509.SubjectAlternativeName).value
        (uri,) = names.get_values_for_type(x509.UniformResourceIdentifier)
        grant = parse_qs(urlsplit(uri).query, encoding="latin-1")
        role = Role(sum({Role[name.upper()].value for name in grant["role"]}))
    except (x509.ExtensionNotFound, KeyError) as error:
        raise ValueError("the certificate names no known role") from error
    if not uri.startswith(_GRANT_URI) or not grant.keys() <= _GRANT_FIELDS:
        raise ValueError("the certificate holds a limit that this version cannot enforce")
    return Identity(
        id=parsed.serial_number,
        role=role,
        subdir=grant.get("subdir", [""])[0].encode("latin-1"),
        read_only="read_only" in grant,
        squash_root="squash_root" in grant,
        expires=parsed.not_valid_after_utc.timestamp(),
    )


def verify(
    key: bytes, certificate: bytes, authority: bytes, authority_key: bytes = b""
) -> tuple[Identity, bytes]:
    """The identity and cluster of a file's parts. Raises `ValueError` unless they belong together."""
    try:
        holder, issuer = map(x509.load_pem_x509_certificate, (certificate, authority))
        holder.verify_directly_issued_by(issuer)
        issuer.verify_directly_issued_by(issuer)
        if _load_key(key).public_key() != holder.public_key():
            raise ValueError("the key is not the certificate's")
        if authority_key and _load_key(authority_key).public_key() != issuer.public_key():
            raise ValueError("the key is not the authority's")
    except (InvalidSignature, UnsupportedAlgorithm, TypeError, x509.InvalidVersion) as error:
        raise ValueError("the authority did not sign the certificate") from error
    public = issuer.public_key().public_bytes(Encoding.DER, PublicFormat.SubjectPublicKeyInfo)
    return identity_of(certificate), hashlib.sha256(public).digest()


def _grant(identity: Identity) -> str:
    bounds = {"subdir": identity.subdir, "read_only": identity.read_only, "squash_root": identity.squash_root}
    fields = {"role": role_names(identity.role)} | {name: [value] for name, value in bounds.items() if value}
    return f"{_GRANT_URI}?{urlencode(fields, doseq=True)}"


def _draft(
    subject: x509.Name, issuer: x509.Name, key: ec.EllipticCurvePrivateKey, serial: int, days: float
) -> x509.CertificateBuilder:
    now = datetime.now(UTC)
    return (
        x509.CertificateBuilder()
        .subject_name(subject)
        .issuer_name(issuer)
        .public_key(key.public_key())
        .serial_number(serial)
        .not_valid_before(now - timedelta(seconds=limits.CLOCK_SKEW_SECONDS))
        .not_valid_after(now + timedelta(days=days))
    )


def _name(text: str) -> x509.Name:
    return x509.Name([x509.NameAttribute(NameOID.COMMON_NAME, text)])


def _new_serial() -> int:
    return secrets.randbelow((1 << 63) - 1) + 1


def _load_key(pem: bytes) -> ec.EllipticCurvePrivateKey:
    key = load_pem_private_key(pem, password=None)
    if not isinstance(key, ec.EllipticCurvePrivateKey):
        raise ValueError("not an elliptic-curve key")
    return key
