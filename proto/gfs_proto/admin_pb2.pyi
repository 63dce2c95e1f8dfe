from gfs_proto import master_pb2 as _master_pb2
from gfs_proto import metadata_pb2 as _metadata_pb2
from google.protobuf.internal import containers as _containers
from google.protobuf import descriptor as _descriptor
from google.protobuf import message as _message
from collections.abc import Iterable as _Iterable, Mapping as _Mapping
from typing import ClassVar as _ClassVar, Optional as _Optional, Union as _Union

DESCRIPTOR: _descriptor.FileDescriptor

class GetStatus(_message.Message):
    __slots__ = ()
    def __init__(self) -> None: ...

class Status(_message.Message):
    __slots__ = ("cluster", "chunkservers", "masters", "replicas", "files", "bytes", "chunks", "under_replicated", "lost", "repairing", "repaired", "unclaimed", "sessions", "operations", "warnings", "counting", "problems")
    class Chunkserver(_message.Message):
        __slots__ = ("record", "up", "total_bytes", "available_bytes", "used_bytes", "replicas", "read_bytes", "written_bytes", "failure", "reported", "drained")
        RECORD_FIELD_NUMBER: _ClassVar[int]
        UP_FIELD_NUMBER: _ClassVar[int]
        TOTAL_BYTES_FIELD_NUMBER: _ClassVar[int]
        AVAILABLE_BYTES_FIELD_NUMBER: _ClassVar[int]
        USED_BYTES_FIELD_NUMBER: _ClassVar[int]
        REPLICAS_FIELD_NUMBER: _ClassVar[int]
        READ_BYTES_FIELD_NUMBER: _ClassVar[int]
        WRITTEN_BYTES_FIELD_NUMBER: _ClassVar[int]
        FAILURE_FIELD_NUMBER: _ClassVar[int]
        REPORTED_FIELD_NUMBER: _ClassVar[int]
        DRAINED_FIELD_NUMBER: _ClassVar[int]
        record: _metadata_pb2.ServerRecord
        up: bool
        total_bytes: int
        available_bytes: int
        used_bytes: int
        replicas: int
        read_bytes: int
        written_bytes: int
        failure: str
        reported: bool
        drained: bool
        def __init__(self, record: _Optional[_Union[_metadata_pb2.ServerRecord, _Mapping]] = ..., up: _Optional[bool] = ..., total_bytes: _Optional[int] = ..., available_bytes: _Optional[int] = ..., used_bytes: _Optional[int] = ..., replicas: _Optional[int] = ..., read_bytes: _Optional[int] = ..., written_bytes: _Optional[int] = ..., failure: _Optional[str] = ..., reported: _Optional[bool] = ..., drained: _Optional[bool] = ...) -> None: ...
    class Master(_message.Message):
        __slots__ = ("address", "role", "lag")
        ADDRESS_FIELD_NUMBER: _ClassVar[int]
        ROLE_FIELD_NUMBER: _ClassVar[int]
        LAG_FIELD_NUMBER: _ClassVar[int]
        address: str
        role: str
        lag: int
        def __init__(self, address: _Optional[str] = ..., role: _Optional[str] = ..., lag: _Optional[int] = ...) -> None: ...
    CLUSTER_FIELD_NUMBER: _ClassVar[int]
    CHUNKSERVERS_FIELD_NUMBER: _ClassVar[int]
    MASTERS_FIELD_NUMBER: _ClassVar[int]
    REPLICAS_FIELD_NUMBER: _ClassVar[int]
    FILES_FIELD_NUMBER: _ClassVar[int]
    BYTES_FIELD_NUMBER: _ClassVar[int]
    CHUNKS_FIELD_NUMBER: _ClassVar[int]
    UNDER_REPLICATED_FIELD_NUMBER: _ClassVar[int]
    LOST_FIELD_NUMBER: _ClassVar[int]
    REPAIRING_FIELD_NUMBER: _ClassVar[int]
    REPAIRED_FIELD_NUMBER: _ClassVar[int]
    UNCLAIMED_FIELD_NUMBER: _ClassVar[int]
    SESSIONS_FIELD_NUMBER: _ClassVar[int]
    OPERATIONS_FIELD_NUMBER: _ClassVar[int]
    WARNINGS_FIELD_NUMBER: _ClassVar[int]
    COUNTING_FIELD_NUMBER: _ClassVar[int]
    PROBLEMS_FIELD_NUMBER: _ClassVar[int]
    cluster: str
    chunkservers: _containers.RepeatedCompositeFieldContainer[Status.Chunkserver]
    masters: _containers.RepeatedCompositeFieldContainer[Status.Master]
    replicas: int
    files: int
    bytes: int
    chunks: int
    under_replicated: int
    lost: int
    repairing: int
    repaired: int
    unclaimed: int
    sessions: int
    operations: int
    warnings: _containers.RepeatedScalarFieldContainer[str]
    counting: bool
    problems: _containers.RepeatedScalarFieldContainer[str]
    def __init__(self, cluster: _Optional[str] = ..., chunkservers: _Optional[_Iterable[_Union[Status.Chunkserver, _Mapping]]] = ..., masters: _Optional[_Iterable[_Union[Status.Master, _Mapping]]] = ..., replicas: _Optional[int] = ..., files: _Optional[int] = ..., bytes: _Optional[int] = ..., chunks: _Optional[int] = ..., under_replicated: _Optional[int] = ..., lost: _Optional[int] = ..., repairing: _Optional[int] = ..., repaired: _Optional[int] = ..., unclaimed: _Optional[int] = ..., sessions: _Optional[int] = ..., operations: _Optional[int] = ..., warnings: _Optional[_Iterable[str]] = ..., counting: _Optional[bool] = ..., problems: _Optional[_Iterable[str]] = ...) -> None: ...

class ListClients(_message.Message):
    __slots__ = ()
    def __init__(self) -> None: ...

class Clients(_message.Message):
    __slots__ = ("clients",)
    class Held(_message.Message):
        __slots__ = ("path", "ino", "lock")
        PATH_FIELD_NUMBER: _ClassVar[int]
        INO_FIELD_NUMBER: _ClassVar[int]
        LOCK_FIELD_NUMBER: _ClassVar[int]
        path: bytes
        ino: int
        lock: _metadata_pb2.Lock
        def __init__(self, path: _Optional[bytes] = ..., ino: _Optional[int] = ..., lock: _Optional[_Union[_metadata_pb2.Lock, _Mapping]] = ...) -> None: ...
    class Client(_message.Message):
        __slots__ = ("record", "connected", "locks")
        RECORD_FIELD_NUMBER: _ClassVar[int]
        CONNECTED_FIELD_NUMBER: _ClassVar[int]
        LOCKS_FIELD_NUMBER: _ClassVar[int]
        record: _metadata_pb2.SessionRecord
        connected: bool
        locks: _containers.RepeatedCompositeFieldContainer[Clients.Held]
        def __init__(self, record: _Optional[_Union[_metadata_pb2.SessionRecord, _Mapping]] = ..., connected: _Optional[bool] = ..., locks: _Optional[_Iterable[_Union[Clients.Held, _Mapping]]] = ...) -> None: ...
    CLIENTS_FIELD_NUMBER: _ClassVar[int]
    clients: _containers.RepeatedCompositeFieldContainer[Clients.Client]
    def __init__(self, clients: _Optional[_Iterable[_Union[Clients.Client, _Mapping]]] = ...) -> None: ...

class Evict(_message.Message):
    __slots__ = ("session",)
    SESSION_FIELD_NUMBER: _ClassVar[int]
    session: int
    def __init__(self, session: _Optional[int] = ...) -> None: ...

class Drain(_message.Message):
    __slots__ = ("server", "cancel")
    SERVER_FIELD_NUMBER: _ClassVar[int]
    CANCEL_FIELD_NUMBER: _ClassVar[int]
    server: str
    cancel: bool
    def __init__(self, server: _Optional[str] = ..., cancel: _Optional[bool] = ...) -> None: ...

class Issue(_message.Message):
    __slots__ = ("role", "subdir", "read_only", "squash_root", "days")
    ROLE_FIELD_NUMBER: _ClassVar[int]
    SUBDIR_FIELD_NUMBER: _ClassVar[int]
    READ_ONLY_FIELD_NUMBER: _ClassVar[int]
    SQUASH_ROOT_FIELD_NUMBER: _ClassVar[int]
    DAYS_FIELD_NUMBER: _ClassVar[int]
    role: str
    subdir: bytes
    read_only: bool
    squash_root: bool
    days: int
    def __init__(self, role: _Optional[str] = ..., subdir: _Optional[bytes] = ..., read_only: _Optional[bool] = ..., squash_root: _Optional[bool] = ..., days: _Optional[int] = ...) -> None: ...

class Issued(_message.Message):
    __slots__ = ("record", "pem")
    RECORD_FIELD_NUMBER: _ClassVar[int]
    PEM_FIELD_NUMBER: _ClassVar[int]
    record: _metadata_pb2.CredentialRecord
    pem: bytes
    def __init__(self, record: _Optional[_Union[_metadata_pb2.CredentialRecord, _Mapping]] = ..., pem: _Optional[bytes] = ...) -> None: ...

class ListCredentials(_message.Message):
    __slots__ = ()
    def __init__(self) -> None: ...

class CredentialList(_message.Message):
    __slots__ = ("records",)
    RECORDS_FIELD_NUMBER: _ClassVar[int]
    records: _containers.RepeatedCompositeFieldContainer[_metadata_pb2.CredentialRecord]
    def __init__(self, records: _Optional[_Iterable[_Union[_metadata_pb2.CredentialRecord, _Mapping]]] = ...) -> None: ...

class Revoke(_message.Message):
    __slots__ = ("id",)
    ID_FIELD_NUMBER: _ClassVar[int]
    id: int
    def __init__(self, id: _Optional[int] = ...) -> None: ...

class Confirm(_message.Message):
    __slots__ = ()
    def __init__(self) -> None: ...

class Audit(_message.Message):
    __slots__ = ("header", "ino", "after", "offset")
    HEADER_FIELD_NUMBER: _ClassVar[int]
    INO_FIELD_NUMBER: _ClassVar[int]
    AFTER_FIELD_NUMBER: _ClassVar[int]
    OFFSET_FIELD_NUMBER: _ClassVar[int]
    header: _master_pb2.Header
    ino: int
    after: bytes
    offset: int
    def __init__(self, header: _Optional[_Union[_master_pb2.Header, _Mapping]] = ..., ino: _Optional[int] = ..., after: _Optional[bytes] = ..., offset: _Optional[int] = ...) -> None: ...

class Audited(_message.Message):
    __slots__ = ("problems", "directory_names", "directories", "files", "chunks", "bytes", "more", "after", "offset")
    class Problem(_message.Message):
        __slots__ = ("name", "text")
        NAME_FIELD_NUMBER: _ClassVar[int]
        TEXT_FIELD_NUMBER: _ClassVar[int]
        name: bytes
        text: str
        def __init__(self, name: _Optional[bytes] = ..., text: _Optional[str] = ...) -> None: ...
    PROBLEMS_FIELD_NUMBER: _ClassVar[int]
    DIRECTORY_NAMES_FIELD_NUMBER: _ClassVar[int]
    DIRECTORIES_FIELD_NUMBER: _ClassVar[int]
    FILES_FIELD_NUMBER: _ClassVar[int]
    CHUNKS_FIELD_NUMBER: _ClassVar[int]
    BYTES_FIELD_NUMBER: _ClassVar[int]
    MORE_FIELD_NUMBER: _ClassVar[int]
    AFTER_FIELD_NUMBER: _ClassVar[int]
    OFFSET_FIELD_NUMBER: _ClassVar[int]
    problems: _containers.RepeatedCompositeFieldContainer[Audited.Problem]
    directory_names: _containers.RepeatedScalarFieldContainer[bytes]
    directories: _containers.RepeatedScalarFieldContainer[int]
    files: int
    chunks: int
    bytes: int
    more: bool
    after: bytes
    offset: int
    def __init__(self, problems: _Optional[_Iterable[_Union[Audited.Problem, _Mapping]]] = ..., directory_names: _Optional[_Iterable[bytes]] = ..., directories: _Optional[_Iterable[int]] = ..., files: _Optional[int] = ..., chunks: _Optional[int] = ..., bytes: _Optional[int] = ..., more: _Optional[bool] = ..., after: _Optional[bytes] = ..., offset: _Optional[int] = ...) -> None: ...

class AuditTables(_message.Message):
    __slots__ = ()
    def __init__(self) -> None: ...

class Configure(_message.Message):
    __slots__ = ("header", "ino", "replicas", "quota_bytes", "quota_files", "keep_seconds")
    HEADER_FIELD_NUMBER: _ClassVar[int]
    INO_FIELD_NUMBER: _ClassVar[int]
    REPLICAS_FIELD_NUMBER: _ClassVar[int]
    QUOTA_BYTES_FIELD_NUMBER: _ClassVar[int]
    QUOTA_FILES_FIELD_NUMBER: _ClassVar[int]
    KEEP_SECONDS_FIELD_NUMBER: _ClassVar[int]
    header: _master_pb2.Header
    ino: int
    replicas: int
    quota_bytes: int
    quota_files: int
    keep_seconds: int
    def __init__(self, header: _Optional[_Union[_master_pb2.Header, _Mapping]] = ..., ino: _Optional[int] = ..., replicas: _Optional[int] = ..., quota_bytes: _Optional[int] = ..., quota_files: _Optional[int] = ..., keep_seconds: _Optional[int] = ...) -> None: ...

class Snapshot(_message.Message):
    __slots__ = ("header", "source", "parent", "name", "read_only")
    HEADER_FIELD_NUMBER: _ClassVar[int]
    SOURCE_FIELD_NUMBER: _ClassVar[int]
    PARENT_FIELD_NUMBER: _ClassVar[int]
    NAME_FIELD_NUMBER: _ClassVar[int]
    READ_ONLY_FIELD_NUMBER: _ClassVar[int]
    header: _master_pb2.Header
    source: int
    parent: int
    name: bytes
    read_only: bool
    def __init__(self, header: _Optional[_Union[_master_pb2.Header, _Mapping]] = ..., source: _Optional[int] = ..., parent: _Optional[int] = ..., name: _Optional[bytes] = ..., read_only: _Optional[bool] = ...) -> None: ...

class DeleteSnapshot(_message.Message):
    __slots__ = ("header", "parent", "name")
    HEADER_FIELD_NUMBER: _ClassVar[int]
    PARENT_FIELD_NUMBER: _ClassVar[int]
    NAME_FIELD_NUMBER: _ClassVar[int]
    header: _master_pb2.Header
    parent: int
    name: bytes
    def __init__(self, header: _Optional[_Union[_master_pb2.Header, _Mapping]] = ..., parent: _Optional[int] = ..., name: _Optional[bytes] = ...) -> None: ...

class ListSnapshots(_message.Message):
    __slots__ = ("header", "after")
    HEADER_FIELD_NUMBER: _ClassVar[int]
    AFTER_FIELD_NUMBER: _ClassVar[int]
    header: _master_pb2.Header
    after: int
    def __init__(self, header: _Optional[_Union[_master_pb2.Header, _Mapping]] = ..., after: _Optional[int] = ...) -> None: ...

class SnapshotList(_message.Message):
    __slots__ = ("records", "after")
    RECORDS_FIELD_NUMBER: _ClassVar[int]
    AFTER_FIELD_NUMBER: _ClassVar[int]
    records: _containers.RepeatedCompositeFieldContainer[_metadata_pb2.SnapshotRecord]
    after: int
    def __init__(self, records: _Optional[_Iterable[_Union[_metadata_pb2.SnapshotRecord, _Mapping]]] = ..., after: _Optional[int] = ...) -> None: ...

class ListTrash(_message.Message):
    __slots__ = ("header", "path", "after")
    HEADER_FIELD_NUMBER: _ClassVar[int]
    PATH_FIELD_NUMBER: _ClassVar[int]
    AFTER_FIELD_NUMBER: _ClassVar[int]
    header: _master_pb2.Header
    path: bytes
    after: int
    def __init__(self, header: _Optional[_Union[_master_pb2.Header, _Mapping]] = ..., path: _Optional[bytes] = ..., after: _Optional[int] = ...) -> None: ...

class TrashList(_message.Message):
    __slots__ = ("entries", "after")
    ENTRIES_FIELD_NUMBER: _ClassVar[int]
    AFTER_FIELD_NUMBER: _ClassVar[int]
    entries: _containers.RepeatedCompositeFieldContainer[_metadata_pb2.Trashed]
    after: int
    def __init__(self, entries: _Optional[_Iterable[_Union[_metadata_pb2.Trashed, _Mapping]]] = ..., after: _Optional[int] = ...) -> None: ...

class Restore(_message.Message):
    __slots__ = ("header", "id")
    HEADER_FIELD_NUMBER: _ClassVar[int]
    ID_FIELD_NUMBER: _ClassVar[int]
    header: _master_pb2.Header
    id: int
    def __init__(self, header: _Optional[_Union[_master_pb2.Header, _Mapping]] = ..., id: _Optional[int] = ...) -> None: ...

class Purge(_message.Message):
    __slots__ = ("header", "ids")
    HEADER_FIELD_NUMBER: _ClassVar[int]
    IDS_FIELD_NUMBER: _ClassVar[int]
    header: _master_pb2.Header
    ids: _containers.RepeatedScalarFieldContainer[int]
    def __init__(self, header: _Optional[_Union[_master_pb2.Header, _Mapping]] = ..., ids: _Optional[_Iterable[int]] = ...) -> None: ...
