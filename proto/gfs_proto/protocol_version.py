"""The version of the wire protocol. Both ends send theirs as a connection opens, and they must be equal."""

from typing import Final

# Increment it when a process of the previous release would misread a message or lack a method, and give the
# upgrade order in CHANGELOG.md. The way in which versions are exchanged must never change.
PROTOCOL_VERSION: Final = 1
DEFAULT_PROTOCOL_VERSION: Final = 1  # of a peer that sends none


def describe_version_mismatch(server_version: object, client_version: object) -> str:
    return (
        f"the server uses protocol version {server_version} and the client uses protocol version "
        f"{client_version}; upgrade gfsfuse on the side with the lower version"
    )
