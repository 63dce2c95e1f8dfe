from gfs_proto import metadata_pb2 as _metadata_pb2
from google.protobuf.internal import containers as _containers
from google.protobuf import descriptor as _descriptor
from google.protobuf import message as _message
from collections.abc import Iterable as _Iterable, Mapping as _Mapping
from typing import ClassVar as _ClassVar, Optional as _Optional, Union as _Union

DESCRIPTOR: _descriptor.FileDescriptor

class Nothing(_message.Message):
    __slots__ = ()
    def __init__(self) -> None: ...

class Header(_message.Message):
    __slots__ = ("request", "floor", "uid", "gid", "groups", "checked", "deferred_ns")
    REQUEST_FIELD_NUMBER: _ClassVar[int]
    FLOOR_FIELD_NUMBER: _ClassVar[int]
    UID_FIELD_NUMBER: _ClassVar[int]
    GID_FIELD_NUMBER: _ClassVar[int]
    GROUPS_FIELD_NUMBER: _ClassVar[int]
    CHECKED_FIELD_NUMBER: _ClassVar[int]
    DEFERRED_NS_FIELD_NUMBER: _ClassVar[int]
    request: int
    floor: int
    uid: int
    gid: int
    groups: _containers.RepeatedScalarFieldContainer[int]
    checked: bool
    deferred_ns: int
    def __init__(self, request: _Optional[int] = ..., floor: _Optional[int] = ..., uid: _Optional[int] = ..., gid: _Optional[int] = ..., groups: _Optional[_Iterable[int]] = ..., checked: _Optional[bool] = ..., deferred_ns: _Optional[int] = ...) -> None: ...

class Result(_message.Message):
    __slots__ = ("inodes", "ino", "names", "more", "lease", "deferring", "places", "start", "end", "mappable", "conflict", "usage", "written", "spares", "custody")
    INODES_FIELD_NUMBER: _ClassVar[int]
    INO_FIELD_NUMBER: _ClassVar[int]
    NAMES_FIELD_NUMBER: _ClassVar[int]
    MORE_FIELD_NUMBER: _ClassVar[int]
    LEASE_FIELD_NUMBER: _ClassVar[int]
    DEFERRING_FIELD_NUMBER: _ClassVar[int]
    PLACES_FIELD_NUMBER: _ClassVar[int]
    START_FIELD_NUMBER: _ClassVar[int]
    END_FIELD_NUMBER: _ClassVar[int]
    MAPPABLE_FIELD_NUMBER: _ClassVar[int]
    CONFLICT_FIELD_NUMBER: _ClassVar[int]
    USAGE_FIELD_NUMBER: _ClassVar[int]
    WRITTEN_FIELD_NUMBER: _ClassVar[int]
    SPARES_FIELD_NUMBER: _ClassVar[int]
    CUSTODY_FIELD_NUMBER: _ClassVar[int]
    inodes: _containers.RepeatedCompositeFieldContainer[_metadata_pb2.Inode]
    ino: int
    names: _containers.RepeatedScalarFieldContainer[bytes]
    more: bool
    lease: Lease
    deferring: _containers.RepeatedScalarFieldContainer[int]
    places: _containers.RepeatedCompositeFieldContainer[Place]
    start: int
    end: int
    mappable: bool
    conflict: _metadata_pb2.Lock
    usage: Usage
    written: _metadata_pb2.Inode
    spares: _containers.RepeatedCompositeFieldContainer[Spare]
    custody: _metadata_pb2.Locks
    def __init__(self, inodes: _Optional[_Iterable[_Union[_metadata_pb2.Inode, _Mapping]]] = ..., ino: _Optional[int] = ..., names: _Optional[_Iterable[bytes]] = ..., more: _Optional[bool] = ..., lease: _Optional[_Union[Lease, _Mapping]] = ..., deferring: _Optional[_Iterable[int]] = ..., places: _Optional[_Iterable[_Union[Place, _Mapping]]] = ..., start: _Optional[int] = ..., end: _Optional[int] = ..., mappable: _Optional[bool] = ..., conflict: _Optional[_Union[_metadata_pb2.Lock, _Mapping]] = ..., usage: _Optional[_Union[Usage, _Mapping]] = ..., written: _Optional[_Union[_metadata_pb2.Inode, _Mapping]] = ..., spares: _Optional[_Iterable[_Union[Spare, _Mapping]]] = ..., custody: _Optional[_Union[_metadata_pb2.Locks, _Mapping]] = ...) -> None: ...

class Server(_message.Message):
    __slots__ = ("id", "address")
    ID_FIELD_NUMBER: _ClassVar[int]
    ADDRESS_FIELD_NUMBER: _ClassVar[int]
    id: int
    address: str
    def __init__(self, id: _Optional[int] = ..., address: _Optional[str] = ...) -> None: ...

class Place(_message.Message):
    __slots__ = ("start", "limit", "handle", "version", "mark", "length", "servers", "boot", "ticket")
    START_FIELD_NUMBER: _ClassVar[int]
    LIMIT_FIELD_NUMBER: _ClassVar[int]
    HANDLE_FIELD_NUMBER: _ClassVar[int]
    VERSION_FIELD_NUMBER: _ClassVar[int]
    MARK_FIELD_NUMBER: _ClassVar[int]
    LENGTH_FIELD_NUMBER: _ClassVar[int]
    SERVERS_FIELD_NUMBER: _ClassVar[int]
    BOOT_FIELD_NUMBER: _ClassVar[int]
    TICKET_FIELD_NUMBER: _ClassVar[int]
    start: int
    limit: int
    handle: int
    version: int
    mark: _metadata_pb2.Mark
    length: int
    servers: _containers.RepeatedCompositeFieldContainer[Server]
    boot: int
    ticket: bytes
    def __init__(self, start: _Optional[int] = ..., limit: _Optional[int] = ..., handle: _Optional[int] = ..., version: _Optional[int] = ..., mark: _Optional[_Union[_metadata_pb2.Mark, _Mapping]] = ..., length: _Optional[int] = ..., servers: _Optional[_Iterable[_Union[Server, _Mapping]]] = ..., boot: _Optional[int] = ..., ticket: _Optional[bytes] = ...) -> None: ...

class Grant(_message.Message):
    __slots__ = ("handle", "version", "serial", "members", "boot", "limit", "append_floor", "credential", "expires_ns")
    HANDLE_FIELD_NUMBER: _ClassVar[int]
    VERSION_FIELD_NUMBER: _ClassVar[int]
    SERIAL_FIELD_NUMBER: _ClassVar[int]
    MEMBERS_FIELD_NUMBER: _ClassVar[int]
    BOOT_FIELD_NUMBER: _ClassVar[int]
    LIMIT_FIELD_NUMBER: _ClassVar[int]
    APPEND_FLOOR_FIELD_NUMBER: _ClassVar[int]
    CREDENTIAL_FIELD_NUMBER: _ClassVar[int]
    EXPIRES_NS_FIELD_NUMBER: _ClassVar[int]
    handle: int
    version: int
    serial: int
    members: _containers.RepeatedCompositeFieldContainer[Server]
    boot: int
    limit: int
    append_floor: int
    credential: int
    expires_ns: int
    def __init__(self, handle: _Optional[int] = ..., version: _Optional[int] = ..., serial: _Optional[int] = ..., members: _Optional[_Iterable[_Union[Server, _Mapping]]] = ..., boot: _Optional[int] = ..., limit: _Optional[int] = ..., append_floor: _Optional[int] = ..., credential: _Optional[int] = ..., expires_ns: _Optional[int] = ...) -> None: ...

class Lease(_message.Message):
    __slots__ = ("start", "grant", "signature")
    START_FIELD_NUMBER: _ClassVar[int]
    GRANT_FIELD_NUMBER: _ClassVar[int]
    SIGNATURE_FIELD_NUMBER: _ClassVar[int]
    start: int
    grant: bytes
    signature: bytes
    def __init__(self, start: _Optional[int] = ..., grant: _Optional[bytes] = ..., signature: _Optional[bytes] = ...) -> None: ...

class Spare(_message.Message):
    __slots__ = ("ino", "lease", "replicas")
    INO_FIELD_NUMBER: _ClassVar[int]
    LEASE_FIELD_NUMBER: _ClassVar[int]
    REPLICAS_FIELD_NUMBER: _ClassVar[int]
    ino: int
    lease: Lease
    replicas: int
    def __init__(self, ino: _Optional[int] = ..., lease: _Optional[_Union[Lease, _Mapping]] = ..., replicas: _Optional[int] = ...) -> None: ...

class Usage(_message.Message):
    __slots__ = ("bytes", "files", "quota_bytes", "quota_files", "total_bytes", "used_bytes", "free_bytes", "used_files", "free_files", "replicas", "keep_seconds")
    BYTES_FIELD_NUMBER: _ClassVar[int]
    FILES_FIELD_NUMBER: _ClassVar[int]
    QUOTA_BYTES_FIELD_NUMBER: _ClassVar[int]
    QUOTA_FILES_FIELD_NUMBER: _ClassVar[int]
    TOTAL_BYTES_FIELD_NUMBER: _ClassVar[int]
    USED_BYTES_FIELD_NUMBER: _ClassVar[int]
    FREE_BYTES_FIELD_NUMBER: _ClassVar[int]
    USED_FILES_FIELD_NUMBER: _ClassVar[int]
    FREE_FILES_FIELD_NUMBER: _ClassVar[int]
    REPLICAS_FIELD_NUMBER: _ClassVar[int]
    KEEP_SECONDS_FIELD_NUMBER: _ClassVar[int]
    bytes: int
    files: int
    quota_bytes: int
    quota_files: int
    total_bytes: int
    used_bytes: int
    free_bytes: int
    used_files: int
    free_files: int
    replicas: int
    keep_seconds: int
    def __init__(self, bytes: _Optional[int] = ..., files: _Optional[int] = ..., quota_bytes: _Optional[int] = ..., quota_files: _Optional[int] = ..., total_bytes: _Optional[int] = ..., used_bytes: _Optional[int] = ..., free_bytes: _Optional[int] = ..., used_files: _Optional[int] = ..., free_files: _Optional[int] = ..., replicas: _Optional[int] = ..., keep_seconds: _Optional[int] = ...) -> None: ...

class Hello(_message.Message):
    __slots__ = ("session", "fresh", "cluster", "label", "subdir", "stale")
    SESSION_FIELD_NUMBER: _ClassVar[int]
    FRESH_FIELD_NUMBER: _ClassVar[int]
    CLUSTER_FIELD_NUMBER: _ClassVar[int]
    LABEL_FIELD_NUMBER: _ClassVar[int]
    SUBDIR_FIELD_NUMBER: _ClassVar[int]
    STALE_FIELD_NUMBER: _ClassVar[int]
    session: int
    fresh: bool
    cluster: str
    label: str
    subdir: bytes
    stale: bool
    def __init__(self, session: _Optional[int] = ..., fresh: _Optional[bool] = ..., cluster: _Optional[str] = ..., label: _Optional[str] = ..., subdir: _Optional[bytes] = ..., stale: _Optional[bool] = ...) -> None: ...

class Welcome(_message.Message):
    __slots__ = ("cluster", "root", "read_only", "squash_root", "standby", "replicas", "host")
    CLUSTER_FIELD_NUMBER: _ClassVar[int]
    ROOT_FIELD_NUMBER: _ClassVar[int]
    READ_ONLY_FIELD_NUMBER: _ClassVar[int]
    SQUASH_ROOT_FIELD_NUMBER: _ClassVar[int]
    STANDBY_FIELD_NUMBER: _ClassVar[int]
    REPLICAS_FIELD_NUMBER: _ClassVar[int]
    HOST_FIELD_NUMBER: _ClassVar[int]
    cluster: str
    root: int
    read_only: bool
    squash_root: bool
    standby: bool
    replicas: int
    host: str
    def __init__(self, cluster: _Optional[str] = ..., root: _Optional[int] = ..., read_only: _Optional[bool] = ..., squash_root: _Optional[bool] = ..., standby: _Optional[bool] = ..., replicas: _Optional[int] = ..., host: _Optional[str] = ...) -> None: ...

class Resume(_message.Message):
    __slots__ = ("open", "mapped")
    OPEN_FIELD_NUMBER: _ClassVar[int]
    MAPPED_FIELD_NUMBER: _ClassVar[int]
    open: _containers.RepeatedScalarFieldContainer[int]
    mapped: _containers.RepeatedScalarFieldContainer[int]
    def __init__(self, open: _Optional[_Iterable[int]] = ..., mapped: _Optional[_Iterable[int]] = ...) -> None: ...

class KeepAlive(_message.Message):
    __slots__ = ()
    def __init__(self) -> None: ...

class Goodbye(_message.Message):
    __slots__ = ()
    def __init__(self) -> None: ...

class Forget(_message.Message):
    __slots__ = ("evicted", "closed", "undeferred")
    EVICTED_FIELD_NUMBER: _ClassVar[int]
    CLOSED_FIELD_NUMBER: _ClassVar[int]
    UNDEFERRED_FIELD_NUMBER: _ClassVar[int]
    evicted: _containers.RepeatedScalarFieldContainer[int]
    closed: _containers.RepeatedScalarFieldContainer[int]
    undeferred: _containers.RepeatedScalarFieldContainer[int]
    def __init__(self, evicted: _Optional[_Iterable[int]] = ..., closed: _Optional[_Iterable[int]] = ..., undeferred: _Optional[_Iterable[int]] = ...) -> None: ...

class Invalidate(_message.Message):
    __slots__ = ("changes", "recalls")
    class Change(_message.Message):
        __slots__ = ("ino", "names")
        INO_FIELD_NUMBER: _ClassVar[int]
        NAMES_FIELD_NUMBER: _ClassVar[int]
        ino: int
        names: _containers.RepeatedScalarFieldContainer[bytes]
        def __init__(self, ino: _Optional[int] = ..., names: _Optional[_Iterable[bytes]] = ...) -> None: ...
    CHANGES_FIELD_NUMBER: _ClassVar[int]
    RECALLS_FIELD_NUMBER: _ClassVar[int]
    changes: _containers.RepeatedCompositeFieldContainer[Invalidate.Change]
    recalls: _containers.RepeatedScalarFieldContainer[int]
    def __init__(self, changes: _Optional[_Iterable[_Union[Invalidate.Change, _Mapping]]] = ..., recalls: _Optional[_Iterable[int]] = ...) -> None: ...

class Invalidated(_message.Message):
    __slots__ = ("open", "mapped", "held")
    OPEN_FIELD_NUMBER: _ClassVar[int]
    MAPPED_FIELD_NUMBER: _ClassVar[int]
    HELD_FIELD_NUMBER: _ClassVar[int]
    open: _containers.RepeatedScalarFieldContainer[int]
    mapped: _containers.RepeatedScalarFieldContainer[int]
    held: _containers.RepeatedScalarFieldContainer[int]
    def __init__(self, open: _Optional[_Iterable[int]] = ..., mapped: _Optional[_Iterable[int]] = ..., held: _Optional[_Iterable[int]] = ...) -> None: ...

class Lookup(_message.Message):
    __slots__ = ("header", "parent", "name")
    HEADER_FIELD_NUMBER: _ClassVar[int]
    PARENT_FIELD_NUMBER: _ClassVar[int]
    NAME_FIELD_NUMBER: _ClassVar[int]
    header: Header
    parent: int
    name: bytes
    def __init__(self, header: _Optional[_Union[Header, _Mapping]] = ..., parent: _Optional[int] = ..., name: _Optional[bytes] = ...) -> None: ...

class GetAttr(_message.Message):
    __slots__ = ("header", "ino")
    HEADER_FIELD_NUMBER: _ClassVar[int]
    INO_FIELD_NUMBER: _ClassVar[int]
    header: Header
    ino: int
    def __init__(self, header: _Optional[_Union[Header, _Mapping]] = ..., ino: _Optional[int] = ...) -> None: ...

class List(_message.Message):
    __slots__ = ("header", "ino", "after", "claim")
    HEADER_FIELD_NUMBER: _ClassVar[int]
    INO_FIELD_NUMBER: _ClassVar[int]
    AFTER_FIELD_NUMBER: _ClassVar[int]
    CLAIM_FIELD_NUMBER: _ClassVar[int]
    header: Header
    ino: int
    after: bytes
    claim: bool
    def __init__(self, header: _Optional[_Union[Header, _Mapping]] = ..., ino: _Optional[int] = ..., after: _Optional[bytes] = ..., claim: _Optional[bool] = ...) -> None: ...

class Open(_message.Message):
    __slots__ = ("header", "ino", "access", "map")
    HEADER_FIELD_NUMBER: _ClassVar[int]
    INO_FIELD_NUMBER: _ClassVar[int]
    ACCESS_FIELD_NUMBER: _ClassVar[int]
    MAP_FIELD_NUMBER: _ClassVar[int]
    header: Header
    ino: int
    access: int
    map: bool
    def __init__(self, header: _Optional[_Union[Header, _Mapping]] = ..., ino: _Optional[int] = ..., access: _Optional[int] = ..., map: _Optional[bool] = ...) -> None: ...

class Attrs(_message.Message):
    __slots__ = ("mode", "uid", "gid", "atime_ns", "mtime_ns", "size", "grow_only")
    MODE_FIELD_NUMBER: _ClassVar[int]
    UID_FIELD_NUMBER: _ClassVar[int]
    GID_FIELD_NUMBER: _ClassVar[int]
    ATIME_NS_FIELD_NUMBER: _ClassVar[int]
    MTIME_NS_FIELD_NUMBER: _ClassVar[int]
    SIZE_FIELD_NUMBER: _ClassVar[int]
    GROW_ONLY_FIELD_NUMBER: _ClassVar[int]
    mode: int
    uid: int
    gid: int
    atime_ns: int
    mtime_ns: int
    size: int
    grow_only: bool
    def __init__(self, mode: _Optional[int] = ..., uid: _Optional[int] = ..., gid: _Optional[int] = ..., atime_ns: _Optional[int] = ..., mtime_ns: _Optional[int] = ..., size: _Optional[int] = ..., grow_only: _Optional[bool] = ...) -> None: ...

class SetAttr(_message.Message):
    __slots__ = ("header", "ino", "attrs", "opened", "lease")
    HEADER_FIELD_NUMBER: _ClassVar[int]
    INO_FIELD_NUMBER: _ClassVar[int]
    ATTRS_FIELD_NUMBER: _ClassVar[int]
    OPENED_FIELD_NUMBER: _ClassVar[int]
    LEASE_FIELD_NUMBER: _ClassVar[int]
    header: Header
    ino: int
    attrs: Attrs
    opened: bool
    lease: bool
    def __init__(self, header: _Optional[_Union[Header, _Mapping]] = ..., ino: _Optional[int] = ..., attrs: _Optional[_Union[Attrs, _Mapping]] = ..., opened: _Optional[bool] = ..., lease: _Optional[bool] = ...) -> None: ...

class Make(_message.Message):
    __slots__ = ("header", "parent", "name", "mode", "umask", "rdev", "target", "open", "append", "claim", "spares", "spare", "attrs", "attrs_ns")
    HEADER_FIELD_NUMBER: _ClassVar[int]
    PARENT_FIELD_NUMBER: _ClassVar[int]
    NAME_FIELD_NUMBER: _ClassVar[int]
    MODE_FIELD_NUMBER: _ClassVar[int]
    UMASK_FIELD_NUMBER: _ClassVar[int]
    RDEV_FIELD_NUMBER: _ClassVar[int]
    TARGET_FIELD_NUMBER: _ClassVar[int]
    OPEN_FIELD_NUMBER: _ClassVar[int]
    APPEND_FIELD_NUMBER: _ClassVar[int]
    CLAIM_FIELD_NUMBER: _ClassVar[int]
    SPARES_FIELD_NUMBER: _ClassVar[int]
    SPARE_FIELD_NUMBER: _ClassVar[int]
    ATTRS_FIELD_NUMBER: _ClassVar[int]
    ATTRS_NS_FIELD_NUMBER: _ClassVar[int]
    header: Header
    parent: int
    name: bytes
    mode: int
    umask: int
    rdev: int
    target: bytes
    open: bool
    append: bool
    claim: bool
    spares: int
    spare: int
    attrs: Attrs
    attrs_ns: int
    def __init__(self, header: _Optional[_Union[Header, _Mapping]] = ..., parent: _Optional[int] = ..., name: _Optional[bytes] = ..., mode: _Optional[int] = ..., umask: _Optional[int] = ..., rdev: _Optional[int] = ..., target: _Optional[bytes] = ..., open: _Optional[bool] = ..., append: _Optional[bool] = ..., claim: _Optional[bool] = ..., spares: _Optional[int] = ..., spare: _Optional[int] = ..., attrs: _Optional[_Union[Attrs, _Mapping]] = ..., attrs_ns: _Optional[int] = ...) -> None: ...

class Link(_message.Message):
    __slots__ = ("header", "ino", "parent", "name")
    HEADER_FIELD_NUMBER: _ClassVar[int]
    INO_FIELD_NUMBER: _ClassVar[int]
    PARENT_FIELD_NUMBER: _ClassVar[int]
    NAME_FIELD_NUMBER: _ClassVar[int]
    header: Header
    ino: int
    parent: int
    name: bytes
    def __init__(self, header: _Optional[_Union[Header, _Mapping]] = ..., ino: _Optional[int] = ..., parent: _Optional[int] = ..., name: _Optional[bytes] = ...) -> None: ...

class Remove(_message.Message):
    __slots__ = ("header", "parent", "name", "directory", "claim", "more")
    HEADER_FIELD_NUMBER: _ClassVar[int]
    PARENT_FIELD_NUMBER: _ClassVar[int]
    NAME_FIELD_NUMBER: _ClassVar[int]
    DIRECTORY_FIELD_NUMBER: _ClassVar[int]
    CLAIM_FIELD_NUMBER: _ClassVar[int]
    MORE_FIELD_NUMBER: _ClassVar[int]
    header: Header
    parent: int
    name: bytes
    directory: bool
    claim: _containers.RepeatedScalarFieldContainer[int]
    more: _containers.RepeatedScalarFieldContainer[bytes]
    def __init__(self, header: _Optional[_Union[Header, _Mapping]] = ..., parent: _Optional[int] = ..., name: _Optional[bytes] = ..., directory: _Optional[bool] = ..., claim: _Optional[_Iterable[int]] = ..., more: _Optional[_Iterable[bytes]] = ...) -> None: ...

class Rename(_message.Message):
    __slots__ = ("header", "parent", "name", "new_parent", "new_name", "flags")
    HEADER_FIELD_NUMBER: _ClassVar[int]
    PARENT_FIELD_NUMBER: _ClassVar[int]
    NAME_FIELD_NUMBER: _ClassVar[int]
    NEW_PARENT_FIELD_NUMBER: _ClassVar[int]
    NEW_NAME_FIELD_NUMBER: _ClassVar[int]
    FLAGS_FIELD_NUMBER: _ClassVar[int]
    header: Header
    parent: int
    name: bytes
    new_parent: int
    new_name: bytes
    flags: int
    def __init__(self, header: _Optional[_Union[Header, _Mapping]] = ..., parent: _Optional[int] = ..., name: _Optional[bytes] = ..., new_parent: _Optional[int] = ..., new_name: _Optional[bytes] = ..., flags: _Optional[int] = ...) -> None: ...

class SetXattr(_message.Message):
    __slots__ = ("header", "ino", "name", "value", "flags")
    HEADER_FIELD_NUMBER: _ClassVar[int]
    INO_FIELD_NUMBER: _ClassVar[int]
    NAME_FIELD_NUMBER: _ClassVar[int]
    VALUE_FIELD_NUMBER: _ClassVar[int]
    FLAGS_FIELD_NUMBER: _ClassVar[int]
    header: Header
    ino: int
    name: bytes
    value: bytes
    flags: int
    def __init__(self, header: _Optional[_Union[Header, _Mapping]] = ..., ino: _Optional[int] = ..., name: _Optional[bytes] = ..., value: _Optional[bytes] = ..., flags: _Optional[int] = ...) -> None: ...

class Measure(_message.Message):
    __slots__ = ("header", "ino")
    HEADER_FIELD_NUMBER: _ClassVar[int]
    INO_FIELD_NUMBER: _ClassVar[int]
    header: Header
    ino: int
    def __init__(self, header: _Optional[_Union[Header, _Mapping]] = ..., ino: _Optional[int] = ...) -> None: ...

class SetLock(_message.Message):
    __slots__ = ("header", "ino", "lock")
    HEADER_FIELD_NUMBER: _ClassVar[int]
    INO_FIELD_NUMBER: _ClassVar[int]
    LOCK_FIELD_NUMBER: _ClassVar[int]
    header: Header
    ino: int
    lock: _metadata_pb2.Lock
    def __init__(self, header: _Optional[_Union[Header, _Mapping]] = ..., ino: _Optional[int] = ..., lock: _Optional[_Union[_metadata_pb2.Lock, _Mapping]] = ...) -> None: ...

class TestLock(_message.Message):
    __slots__ = ("header", "ino", "lock", "wait_seconds")
    HEADER_FIELD_NUMBER: _ClassVar[int]
    INO_FIELD_NUMBER: _ClassVar[int]
    LOCK_FIELD_NUMBER: _ClassVar[int]
    WAIT_SECONDS_FIELD_NUMBER: _ClassVar[int]
    header: Header
    ino: int
    lock: _metadata_pb2.Lock
    wait_seconds: float
    def __init__(self, header: _Optional[_Union[Header, _Mapping]] = ..., ino: _Optional[int] = ..., lock: _Optional[_Union[_metadata_pb2.Lock, _Mapping]] = ..., wait_seconds: _Optional[float] = ...) -> None: ...

class ClaimLocks(_message.Message):
    __slots__ = ("header", "ino")
    HEADER_FIELD_NUMBER: _ClassVar[int]
    INO_FIELD_NUMBER: _ClassVar[int]
    header: Header
    ino: int
    def __init__(self, header: _Optional[_Union[Header, _Mapping]] = ..., ino: _Optional[int] = ...) -> None: ...

class ReturnLocks(_message.Message):
    __slots__ = ("header", "ino", "locks")
    HEADER_FIELD_NUMBER: _ClassVar[int]
    INO_FIELD_NUMBER: _ClassVar[int]
    LOCKS_FIELD_NUMBER: _ClassVar[int]
    header: Header
    ino: int
    locks: _metadata_pb2.Locks
    def __init__(self, header: _Optional[_Union[Header, _Mapping]] = ..., ino: _Optional[int] = ..., locks: _Optional[_Union[_metadata_pb2.Locks, _Mapping]] = ...) -> None: ...

class RecallLocks(_message.Message):
    __slots__ = ("ino",)
    INO_FIELD_NUMBER: _ClassVar[int]
    ino: int
    def __init__(self, ino: _Optional[int] = ...) -> None: ...

class Locate(_message.Message):
    __slots__ = ("header", "ino", "offset")
    HEADER_FIELD_NUMBER: _ClassVar[int]
    INO_FIELD_NUMBER: _ClassVar[int]
    OFFSET_FIELD_NUMBER: _ClassVar[int]
    header: Header
    ino: int
    offset: int
    def __init__(self, header: _Optional[_Union[Header, _Mapping]] = ..., ino: _Optional[int] = ..., offset: _Optional[int] = ...) -> None: ...

class LocateWhole(_message.Message):
    __slots__ = ("header", "inos")
    HEADER_FIELD_NUMBER: _ClassVar[int]
    INOS_FIELD_NUMBER: _ClassVar[int]
    header: Header
    inos: _containers.RepeatedScalarFieldContainer[int]
    def __init__(self, header: _Optional[_Union[Header, _Mapping]] = ..., inos: _Optional[_Iterable[int]] = ...) -> None: ...

class GetLease(_message.Message):
    __slots__ = ("header", "ino", "offset", "length", "existing", "full_handle", "full_version")
    HEADER_FIELD_NUMBER: _ClassVar[int]
    INO_FIELD_NUMBER: _ClassVar[int]
    OFFSET_FIELD_NUMBER: _ClassVar[int]
    LENGTH_FIELD_NUMBER: _ClassVar[int]
    EXISTING_FIELD_NUMBER: _ClassVar[int]
    FULL_HANDLE_FIELD_NUMBER: _ClassVar[int]
    FULL_VERSION_FIELD_NUMBER: _ClassVar[int]
    header: Header
    ino: int
    offset: int
    length: int
    existing: bool
    full_handle: int
    full_version: int
    def __init__(self, header: _Optional[_Union[Header, _Mapping]] = ..., ino: _Optional[int] = ..., offset: _Optional[int] = ..., length: _Optional[int] = ..., existing: _Optional[bool] = ..., full_handle: _Optional[int] = ..., full_version: _Optional[int] = ...) -> None: ...

class Recover(_message.Message):
    __slots__ = ("header", "ino", "start", "handle", "version", "culprit", "culprit_full", "durable", "members")
    HEADER_FIELD_NUMBER: _ClassVar[int]
    INO_FIELD_NUMBER: _ClassVar[int]
    START_FIELD_NUMBER: _ClassVar[int]
    HANDLE_FIELD_NUMBER: _ClassVar[int]
    VERSION_FIELD_NUMBER: _ClassVar[int]
    CULPRIT_FIELD_NUMBER: _ClassVar[int]
    CULPRIT_FULL_FIELD_NUMBER: _ClassVar[int]
    DURABLE_FIELD_NUMBER: _ClassVar[int]
    MEMBERS_FIELD_NUMBER: _ClassVar[int]
    header: Header
    ino: int
    start: int
    handle: int
    version: int
    culprit: int
    culprit_full: bool
    durable: bool
    members: _containers.RepeatedScalarFieldContainer[int]
    def __init__(self, header: _Optional[_Union[Header, _Mapping]] = ..., ino: _Optional[int] = ..., start: _Optional[int] = ..., handle: _Optional[int] = ..., version: _Optional[int] = ..., culprit: _Optional[int] = ..., culprit_full: _Optional[bool] = ..., durable: _Optional[bool] = ..., members: _Optional[_Iterable[int]] = ...) -> None: ...

class Report(_message.Message):
    __slots__ = ("header", "ino", "chunks", "written_ns", "defer")
    class Progress(_message.Message):
        __slots__ = ("handle", "version", "mark", "release", "unsure")
        HANDLE_FIELD_NUMBER: _ClassVar[int]
        VERSION_FIELD_NUMBER: _ClassVar[int]
        MARK_FIELD_NUMBER: _ClassVar[int]
        RELEASE_FIELD_NUMBER: _ClassVar[int]
        UNSURE_FIELD_NUMBER: _ClassVar[int]
        handle: int
        version: int
        mark: _metadata_pb2.Mark
        release: bool
        unsure: bool
        def __init__(self, handle: _Optional[int] = ..., version: _Optional[int] = ..., mark: _Optional[_Union[_metadata_pb2.Mark, _Mapping]] = ..., release: _Optional[bool] = ..., unsure: _Optional[bool] = ...) -> None: ...
    HEADER_FIELD_NUMBER: _ClassVar[int]
    INO_FIELD_NUMBER: _ClassVar[int]
    CHUNKS_FIELD_NUMBER: _ClassVar[int]
    WRITTEN_NS_FIELD_NUMBER: _ClassVar[int]
    DEFER_FIELD_NUMBER: _ClassVar[int]
    header: Header
    ino: int
    chunks: _containers.RepeatedCompositeFieldContainer[Report.Progress]
    written_ns: int
    defer: bool
    def __init__(self, header: _Optional[_Union[Header, _Mapping]] = ..., ino: _Optional[int] = ..., chunks: _Optional[_Iterable[_Union[Report.Progress, _Mapping]]] = ..., written_ns: _Optional[int] = ..., defer: _Optional[bool] = ...) -> None: ...
