"""The master's tables: a letter, then big-endian numbers, so that keys sort as their numbers do."""

import struct

_ONE = struct.Struct(">cQ")
_TWO = struct.Struct(">cQQ")

INDEX = b"!index"  # of the last log entry applied
GROUP = b"!group"  # present while the folder follows a log in etcd
CLUSTER = b"!cluster"
SIGNING_KEY = b"!key"
LAST_ID = b"!id"
LAST_INO = b"!ino"
CHUNK_COUNT = b"!chunks"

CREDENTIAL = b"a"  # id -> CredentialRecord
CHUNK = b"c"  # handle -> Chunk
ENTRY = b"e"  # directory, name -> inode number
HIDDEN = b"h"  # root of a tree with no name: a snapshot being made or deleted
INODE = b"i"  # inode number -> Inode
SESSION = b"j"  # id -> SessionRecord
LOCKS = b"k"  # inode number -> Locks
MEMBER = b"m"  # server, handle
NEEDY = b"n"  # handle of a chunk that is doubtful, or has too few or too many members
ORPHAN = b"o"  # inode number that has no name, and lives while it is open
RESULT = b"q"  # session, request -> Result
ERA = b"r"  # first id -> last id that this line of masters gave out
SNAPSHOT = b"s"  # inode number -> SnapshotRecord
TRASH = b"t"  # id, which rises with time -> Trashed
TOTALS = b"u"  # directory -> bytes, files and their quotas
SERVER = b"v"  # id -> ServerRecord
WRITER = b"w"  # session, handle
EXTENT = b"x"  # inode number, start -> Extent
EXPIRY = b"y"  # time, trash id

one = _ONE.pack
two = _TWO.pack


def entry(directory: int, name: bytes) -> bytes:
    return _ONE.pack(ENTRY, directory) + name


def first(key: bytes) -> int:
    return int.from_bytes(key[1:9])


def second(key: bytes) -> int:
    return int.from_bytes(key[9:17])


def name(key: bytes) -> bytes:
    return key[9:]


def past(prefix: bytes) -> bytes:
    """The least key above all that start with `prefix`."""
    return (int.from_bytes(prefix) + 1).to_bytes(len(prefix))
