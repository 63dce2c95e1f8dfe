from google.protobuf.internal import containers as _containers
from google.protobuf.internal import enum_type_wrapper as _enum_type_wrapper
from google.protobuf import descriptor as _descriptor
from google.protobuf import message as _message
from collections.abc import Iterable as _Iterable, Mapping as _Mapping
from typing import ClassVar as _ClassVar, Optional as _Optional, Union as _Union

DESCRIPTOR: _descriptor.FileDescriptor

class Xattr(_message.Message):
    __slots__ = ("name", "value")
    NAME_FIELD_NUMBER: _ClassVar[int]
    VALUE_FIELD_NUMBER: _ClassVar[int]
    name: bytes
    value: bytes
    def __init__(self, name: _Optional[bytes] = ..., value: _Optional[bytes] = ...) -> None: ...

class Inode(_message.Message):
    __slots__ = ("ino", "mode", "nlink", "uid", "gid", "rdev", "size", "stored", "atime_ns", "mtime_ns", "ctime_ns", "target", "xattrs", "stamp", "content", "generation", "touched_ns", "parent", "name", "links", "ancestors", "trashed", "replicas", "keep_seconds", "read_only", "doubtful")
    class LinksEntry(_message.Message):
        __slots__ = ("key", "value")
        KEY_FIELD_NUMBER: _ClassVar[int]
        VALUE_FIELD_NUMBER: _ClassVar[int]
        key: int
        value: int
        def __init__(self, key: _Optional[int] = ..., value: _Optional[int] = ...) -> None: ...
    INO_FIELD_NUMBER: _ClassVar[int]
    MODE_FIELD_NUMBER: _ClassVar[int]
    NLINK_FIELD_NUMBER: _ClassVar[int]
    UID_FIELD_NUMBER: _ClassVar[int]
    GID_FIELD_NUMBER: _ClassVar[int]
    RDEV_FIELD_NUMBER: _ClassVar[int]
    SIZE_FIELD_NUMBER: _ClassVar[int]
    STORED_FIELD_NUMBER: _ClassVar[int]
    ATIME_NS_FIELD_NUMBER: _ClassVar[int]
    MTIME_NS_FIELD_NUMBER: _ClassVar[int]
    CTIME_NS_FIELD_NUMBER: _ClassVar[int]
    TARGET_FIELD_NUMBER: _ClassVar[int]
    XATTRS_FIELD_NUMBER: _ClassVar[int]
    STAMP_FIELD_NUMBER: _ClassVar[int]
    CONTENT_FIELD_NUMBER: _ClassVar[int]
    GENERATION_FIELD_NUMBER: _ClassVar[int]
    TOUCHED_NS_FIELD_NUMBER: _ClassVar[int]
    PARENT_FIELD_NUMBER: _ClassVar[int]
    NAME_FIELD_NUMBER: _ClassVar[int]
    LINKS_FIELD_NUMBER: _ClassVar[int]
    ANCESTORS_FIELD_NUMBER: _ClassVar[int]
    TRASHED_FIELD_NUMBER: _ClassVar[int]
    REPLICAS_FIELD_NUMBER: _ClassVar[int]
    KEEP_SECONDS_FIELD_NUMBER: _ClassVar[int]
    READ_ONLY_FIELD_NUMBER: _ClassVar[int]
    DOUBTFUL_FIELD_NUMBER: _ClassVar[int]
    ino: int
    mode: int
    nlink: int
    uid: int
    gid: int
    rdev: int
    size: int
    stored: int
    atime_ns: int
    mtime_ns: int
    ctime_ns: int
    target: bytes
    xattrs: _containers.RepeatedCompositeFieldContainer[Xattr]
    stamp: int
    content: int
    generation: int
    touched_ns: int
    parent: int
    name: bytes
    links: _containers.ScalarMap[int, int]
    ancestors: _containers.RepeatedScalarFieldContainer[int]
    trashed: int
    replicas: int
    keep_seconds: int
    read_only: bool
    doubtful: _containers.RepeatedScalarFieldContainer[int]
    def __init__(self, ino: _Optional[int] = ..., mode: _Optional[int] = ..., nlink: _Optional[int] = ..., uid: _Optional[int] = ..., gid: _Optional[int] = ..., rdev: _Optional[int] = ..., size: _Optional[int] = ..., stored: _Optional[int] = ..., atime_ns: _Optional[int] = ..., mtime_ns: _Optional[int] = ..., ctime_ns: _Optional[int] = ..., target: _Optional[bytes] = ..., xattrs: _Optional[_Iterable[_Union[Xattr, _Mapping]]] = ..., stamp: _Optional[int] = ..., content: _Optional[int] = ..., generation: _Optional[int] = ..., touched_ns: _Optional[int] = ..., parent: _Optional[int] = ..., name: _Optional[bytes] = ..., links: _Optional[_Mapping[int, int]] = ..., ancestors: _Optional[_Iterable[int]] = ..., trashed: _Optional[int] = ..., replicas: _Optional[int] = ..., keep_seconds: _Optional[int] = ..., read_only: _Optional[bool] = ..., doubtful: _Optional[_Iterable[int]] = ...) -> None: ...

class Mark(_message.Message):
    __slots__ = ("written", "serial", "length", "stored")
    WRITTEN_FIELD_NUMBER: _ClassVar[int]
    SERIAL_FIELD_NUMBER: _ClassVar[int]
    LENGTH_FIELD_NUMBER: _ClassVar[int]
    STORED_FIELD_NUMBER: _ClassVar[int]
    written: int
    serial: int
    length: int
    stored: int
    def __init__(self, written: _Optional[int] = ..., serial: _Optional[int] = ..., length: _Optional[int] = ..., stored: _Optional[int] = ...) -> None: ...

class Extent(_message.Message):
    __slots__ = ("start", "limit", "handle", "cut", "stored", "replicas")
    START_FIELD_NUMBER: _ClassVar[int]
    LIMIT_FIELD_NUMBER: _ClassVar[int]
    HANDLE_FIELD_NUMBER: _ClassVar[int]
    CUT_FIELD_NUMBER: _ClassVar[int]
    STORED_FIELD_NUMBER: _ClassVar[int]
    REPLICAS_FIELD_NUMBER: _ClassVar[int]
    start: int
    limit: int
    handle: int
    cut: int
    stored: int
    replicas: int
    def __init__(self, start: _Optional[int] = ..., limit: _Optional[int] = ..., handle: _Optional[int] = ..., cut: _Optional[int] = ..., stored: _Optional[int] = ..., replicas: _Optional[int] = ...) -> None: ...

class Chunk(_message.Message):
    __slots__ = ("handle", "version", "mark", "members", "wants", "ino", "start", "leased", "boot", "appending", "writers", "doubtful")
    HANDLE_FIELD_NUMBER: _ClassVar[int]
    VERSION_FIELD_NUMBER: _ClassVar[int]
    MARK_FIELD_NUMBER: _ClassVar[int]
    MEMBERS_FIELD_NUMBER: _ClassVar[int]
    WANTS_FIELD_NUMBER: _ClassVar[int]
    INO_FIELD_NUMBER: _ClassVar[int]
    START_FIELD_NUMBER: _ClassVar[int]
    LEASED_FIELD_NUMBER: _ClassVar[int]
    BOOT_FIELD_NUMBER: _ClassVar[int]
    APPENDING_FIELD_NUMBER: _ClassVar[int]
    WRITERS_FIELD_NUMBER: _ClassVar[int]
    DOUBTFUL_FIELD_NUMBER: _ClassVar[int]
    handle: int
    version: int
    mark: Mark
    members: _containers.RepeatedScalarFieldContainer[int]
    wants: _containers.RepeatedScalarFieldContainer[int]
    ino: int
    start: int
    leased: bool
    boot: int
    appending: bool
    writers: _containers.RepeatedScalarFieldContainer[int]
    doubtful: bool
    def __init__(self, handle: _Optional[int] = ..., version: _Optional[int] = ..., mark: _Optional[_Union[Mark, _Mapping]] = ..., members: _Optional[_Iterable[int]] = ..., wants: _Optional[_Iterable[int]] = ..., ino: _Optional[int] = ..., start: _Optional[int] = ..., leased: _Optional[bool] = ..., boot: _Optional[int] = ..., appending: _Optional[bool] = ..., writers: _Optional[_Iterable[int]] = ..., doubtful: _Optional[bool] = ...) -> None: ...

class Lock(_message.Message):
    __slots__ = ("session", "owner", "pid", "start", "end", "kind", "flock", "custody")
    class Kind(int, metaclass=_enum_type_wrapper.EnumTypeWrapper):
        __slots__ = ()
        NONE: _ClassVar[Lock.Kind]
        SHARED: _ClassVar[Lock.Kind]
        EXCLUSIVE: _ClassVar[Lock.Kind]
    NONE: Lock.Kind
    SHARED: Lock.Kind
    EXCLUSIVE: Lock.Kind
    SESSION_FIELD_NUMBER: _ClassVar[int]
    OWNER_FIELD_NUMBER: _ClassVar[int]
    PID_FIELD_NUMBER: _ClassVar[int]
    START_FIELD_NUMBER: _ClassVar[int]
    END_FIELD_NUMBER: _ClassVar[int]
    KIND_FIELD_NUMBER: _ClassVar[int]
    FLOCK_FIELD_NUMBER: _ClassVar[int]
    CUSTODY_FIELD_NUMBER: _ClassVar[int]
    session: int
    owner: int
    pid: int
    start: int
    end: int
    kind: Lock.Kind
    flock: bool
    custody: bool
    def __init__(self, session: _Optional[int] = ..., owner: _Optional[int] = ..., pid: _Optional[int] = ..., start: _Optional[int] = ..., end: _Optional[int] = ..., kind: _Optional[_Union[Lock.Kind, str]] = ..., flock: _Optional[bool] = ..., custody: _Optional[bool] = ...) -> None: ...

class Locks(_message.Message):
    __slots__ = ("locks",)
    LOCKS_FIELD_NUMBER: _ClassVar[int]
    locks: _containers.RepeatedCompositeFieldContainer[Lock]
    def __init__(self, locks: _Optional[_Iterable[_Union[Lock, _Mapping]]] = ...) -> None: ...

class SessionRecord(_message.Message):
    __slots__ = ("id", "credential", "label", "address", "started_ns")
    ID_FIELD_NUMBER: _ClassVar[int]
    CREDENTIAL_FIELD_NUMBER: _ClassVar[int]
    LABEL_FIELD_NUMBER: _ClassVar[int]
    ADDRESS_FIELD_NUMBER: _ClassVar[int]
    STARTED_NS_FIELD_NUMBER: _ClassVar[int]
    id: int
    credential: int
    label: str
    address: str
    started_ns: int
    def __init__(self, id: _Optional[int] = ..., credential: _Optional[int] = ..., label: _Optional[str] = ..., address: _Optional[str] = ..., started_ns: _Optional[int] = ...) -> None: ...

class ServerRecord(_message.Message):
    __slots__ = ("id", "address", "rack", "draining", "machine")
    ID_FIELD_NUMBER: _ClassVar[int]
    ADDRESS_FIELD_NUMBER: _ClassVar[int]
    RACK_FIELD_NUMBER: _ClassVar[int]
    DRAINING_FIELD_NUMBER: _ClassVar[int]
    MACHINE_FIELD_NUMBER: _ClassVar[int]
    id: int
    address: str
    rack: str
    draining: bool
    machine: str
    def __init__(self, id: _Optional[int] = ..., address: _Optional[str] = ..., rack: _Optional[str] = ..., draining: _Optional[bool] = ..., machine: _Optional[str] = ...) -> None: ...

class Trashed(_message.Message):
    __slots__ = ("ino", "path", "deleted_ns", "expires_ns", "owner", "deleter", "size", "mode", "ancestors", "id", "parent_mtime_ns")
    INO_FIELD_NUMBER: _ClassVar[int]
    PATH_FIELD_NUMBER: _ClassVar[int]
    DELETED_NS_FIELD_NUMBER: _ClassVar[int]
    EXPIRES_NS_FIELD_NUMBER: _ClassVar[int]
    OWNER_FIELD_NUMBER: _ClassVar[int]
    DELETER_FIELD_NUMBER: _ClassVar[int]
    SIZE_FIELD_NUMBER: _ClassVar[int]
    MODE_FIELD_NUMBER: _ClassVar[int]
    ANCESTORS_FIELD_NUMBER: _ClassVar[int]
    ID_FIELD_NUMBER: _ClassVar[int]
    PARENT_MTIME_NS_FIELD_NUMBER: _ClassVar[int]
    ino: int
    path: bytes
    deleted_ns: int
    expires_ns: int
    owner: int
    deleter: int
    size: int
    mode: int
    ancestors: _containers.RepeatedScalarFieldContainer[int]
    id: int
    parent_mtime_ns: int
    def __init__(self, ino: _Optional[int] = ..., path: _Optional[bytes] = ..., deleted_ns: _Optional[int] = ..., expires_ns: _Optional[int] = ..., owner: _Optional[int] = ..., deleter: _Optional[int] = ..., size: _Optional[int] = ..., mode: _Optional[int] = ..., ancestors: _Optional[_Iterable[int]] = ..., id: _Optional[int] = ..., parent_mtime_ns: _Optional[int] = ...) -> None: ...

class SnapshotRecord(_message.Message):
    __slots__ = ("ino", "source", "path", "made_ns", "read_only", "maker")
    INO_FIELD_NUMBER: _ClassVar[int]
    SOURCE_FIELD_NUMBER: _ClassVar[int]
    PATH_FIELD_NUMBER: _ClassVar[int]
    MADE_NS_FIELD_NUMBER: _ClassVar[int]
    READ_ONLY_FIELD_NUMBER: _ClassVar[int]
    MAKER_FIELD_NUMBER: _ClassVar[int]
    ino: int
    source: bytes
    path: bytes
    made_ns: int
    read_only: bool
    maker: int
    def __init__(self, ino: _Optional[int] = ..., source: _Optional[bytes] = ..., path: _Optional[bytes] = ..., made_ns: _Optional[int] = ..., read_only: _Optional[bool] = ..., maker: _Optional[int] = ...) -> None: ...

class CredentialRecord(_message.Message):
    __slots__ = ("id", "role", "subdir", "read_only", "squash_root", "expires_seconds", "revoked")
    ID_FIELD_NUMBER: _ClassVar[int]
    ROLE_FIELD_NUMBER: _ClassVar[int]
    SUBDIR_FIELD_NUMBER: _ClassVar[int]
    READ_ONLY_FIELD_NUMBER: _ClassVar[int]
    SQUASH_ROOT_FIELD_NUMBER: _ClassVar[int]
    EXPIRES_SECONDS_FIELD_NUMBER: _ClassVar[int]
    REVOKED_FIELD_NUMBER: _ClassVar[int]
    id: int
    role: str
    subdir: bytes
    read_only: bool
    squash_root: bool
    expires_seconds: int
    revoked: bool
    def __init__(self, id: _Optional[int] = ..., role: _Optional[str] = ..., subdir: _Optional[bytes] = ..., read_only: _Optional[bool] = ..., squash_root: _Optional[bool] = ..., expires_seconds: _Optional[int] = ..., revoked: _Optional[bool] = ...) -> None: ...

class Batch(_message.Message):
    __slots__ = ("keys", "values", "deleted")
    KEYS_FIELD_NUMBER: _ClassVar[int]
    VALUES_FIELD_NUMBER: _ClassVar[int]
    DELETED_FIELD_NUMBER: _ClassVar[int]
    keys: _containers.RepeatedScalarFieldContainer[bytes]
    values: _containers.RepeatedScalarFieldContainer[bytes]
    deleted: _containers.RepeatedScalarFieldContainer[bytes]
    def __init__(self, keys: _Optional[_Iterable[bytes]] = ..., values: _Optional[_Iterable[bytes]] = ..., deleted: _Optional[_Iterable[bytes]] = ...) -> None: ...
