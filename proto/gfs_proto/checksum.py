"""The checksum that covers chunk data between a client and a store."""

from collections.abc import Iterable

from crc32c import crc32c

from gfs_proto.errors import Fault, PeerError
from gfs_proto.rpc import Buffer


def checksum(buffers: Iterable[Buffer]) -> int:
    crc = 0
    for buffer in buffers:
        crc = crc32c(buffer, crc, 0)  # keeps the GIL: a megabyte takes less time than getting it back
    return crc


def verify(data: Buffer, crc: int) -> None:
    if crc32c(data, 0, 0) != crc:
        raise PeerError(Fault.DAMAGED, "data was damaged on its way")
