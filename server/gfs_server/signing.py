"""Leases and read tickets, which the master signs and chunkservers check with a key that clients lack."""

import hashlib
import hmac
import struct

_TICKET = struct.Struct(">QQq")
_EXPIRY = struct.Struct(">q")


def _sign(key: bytes, purpose: bytes, data: bytes) -> bytes:
    return hashlib.blake2b(data, key=key, person=purpose, digest_size=16).digest()


def sign_grant(key: bytes, grant: bytes) -> bytes:
    return _sign(key, b"grant", grant)


def grant_is_signed(key: bytes, grant: bytes, signature: bytes) -> bool:
    return hmac.compare_digest(sign_grant(key, grant), signature)


def make_ticket(key: bytes, handle: int, credential: int, expires_ns: int) -> bytes:
    return _EXPIRY.pack(expires_ns) + _sign(key, b"ticket", _TICKET.pack(handle, credential, expires_ns))


def ticket_is_valid(key: bytes, ticket: bytes, handle: int, credential: int, now_ns: int) -> bool:
    expires_ns = int.from_bytes(ticket[: _EXPIRY.size], signed=True)
    return now_ns < expires_ns and hmac.compare_digest(
        ticket, make_ticket(key, handle, credential, expires_ns)
    )
