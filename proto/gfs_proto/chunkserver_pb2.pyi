from gfs_proto import master_pb2 as _master_pb2
from gfs_proto import metadata_pb2 as _metadata_pb2
from google.protobuf.internal import containers as _containers
from google.protobuf import descriptor as _descriptor
from google.protobuf import message as _message
from collections.abc import Iterable as _Iterable, Mapping as _Mapping
from typing import ClassVar as _ClassVar, Optional as _Optional, Union as _Union

DESCRIPTOR: _descriptor.FileDescriptor

class Replica(_message.Message):
    __slots__ = ("handle", "version", "mark", "damaged")
    HANDLE_FIELD_NUMBER: _ClassVar[int]
    VERSION_FIELD_NUMBER: _ClassVar[int]
    MARK_FIELD_NUMBER: _ClassVar[int]
    DAMAGED_FIELD_NUMBER: _ClassVar[int]
    handle: int
    version: int
    mark: _metadata_pb2.Mark
    damaged: bool
    def __init__(self, handle: _Optional[int] = ..., version: _Optional[int] = ..., mark: _Optional[_Union[_metadata_pb2.Mark, _Mapping]] = ..., damaged: _Optional[bool] = ...) -> None: ...

class Read(_message.Message):
    __slots__ = ("handle", "version", "written", "serial", "boot", "offset", "length", "ticket", "writer", "blocks")
    HANDLE_FIELD_NUMBER: _ClassVar[int]
    VERSION_FIELD_NUMBER: _ClassVar[int]
    WRITTEN_FIELD_NUMBER: _ClassVar[int]
    SERIAL_FIELD_NUMBER: _ClassVar[int]
    BOOT_FIELD_NUMBER: _ClassVar[int]
    OFFSET_FIELD_NUMBER: _ClassVar[int]
    LENGTH_FIELD_NUMBER: _ClassVar[int]
    TICKET_FIELD_NUMBER: _ClassVar[int]
    WRITER_FIELD_NUMBER: _ClassVar[int]
    BLOCKS_FIELD_NUMBER: _ClassVar[int]
    handle: int
    version: int
    written: int
    serial: int
    boot: int
    offset: int
    length: int
    ticket: bytes
    writer: int
    blocks: bool
    def __init__(self, handle: _Optional[int] = ..., version: _Optional[int] = ..., written: _Optional[int] = ..., serial: _Optional[int] = ..., boot: _Optional[int] = ..., offset: _Optional[int] = ..., length: _Optional[int] = ..., ticket: _Optional[bytes] = ..., writer: _Optional[int] = ..., blocks: _Optional[bool] = ...) -> None: ...

class Data(_message.Message):
    __slots__ = ("crc", "receipt", "blocks")
    CRC_FIELD_NUMBER: _ClassVar[int]
    RECEIPT_FIELD_NUMBER: _ClassVar[int]
    BLOCKS_FIELD_NUMBER: _ClassVar[int]
    crc: int
    receipt: Receipt
    blocks: _containers.RepeatedScalarFieldContainer[int]
    def __init__(self, crc: _Optional[int] = ..., receipt: _Optional[_Union[Receipt, _Mapping]] = ..., blocks: _Optional[_Iterable[int]] = ...) -> None: ...

class Push(_message.Message):
    __slots__ = ("lease", "id", "crc")
    LEASE_FIELD_NUMBER: _ClassVar[int]
    ID_FIELD_NUMBER: _ClassVar[int]
    CRC_FIELD_NUMBER: _ClassVar[int]
    lease: _master_pb2.Lease
    id: int
    crc: int
    def __init__(self, lease: _Optional[_Union[_master_pb2.Lease, _Mapping]] = ..., id: _Optional[int] = ..., crc: _Optional[int] = ...) -> None: ...

class Pushed(_message.Message):
    __slots__ = ("culprit",)
    CULPRIT_FIELD_NUMBER: _ClassVar[int]
    culprit: int
    def __init__(self, culprit: _Optional[int] = ...) -> None: ...

class Mutate(_message.Message):
    __slots__ = ("lease", "pushes", "crc", "offsets", "lengths", "punch", "writer", "sequence")
    LEASE_FIELD_NUMBER: _ClassVar[int]
    PUSHES_FIELD_NUMBER: _ClassVar[int]
    CRC_FIELD_NUMBER: _ClassVar[int]
    OFFSETS_FIELD_NUMBER: _ClassVar[int]
    LENGTHS_FIELD_NUMBER: _ClassVar[int]
    PUNCH_FIELD_NUMBER: _ClassVar[int]
    WRITER_FIELD_NUMBER: _ClassVar[int]
    SEQUENCE_FIELD_NUMBER: _ClassVar[int]
    lease: _master_pb2.Lease
    pushes: _containers.RepeatedScalarFieldContainer[int]
    crc: int
    offsets: _containers.RepeatedScalarFieldContainer[int]
    lengths: _containers.RepeatedScalarFieldContainer[int]
    punch: bool
    writer: int
    sequence: int
    def __init__(self, lease: _Optional[_Union[_master_pb2.Lease, _Mapping]] = ..., pushes: _Optional[_Iterable[int]] = ..., crc: _Optional[int] = ..., offsets: _Optional[_Iterable[int]] = ..., lengths: _Optional[_Iterable[int]] = ..., punch: _Optional[bool] = ..., writer: _Optional[int] = ..., sequence: _Optional[int] = ...) -> None: ...

class Mutated(_message.Message):
    __slots__ = ("mark", "receipt", "culprit", "culprit_full")
    MARK_FIELD_NUMBER: _ClassVar[int]
    RECEIPT_FIELD_NUMBER: _ClassVar[int]
    CULPRIT_FIELD_NUMBER: _ClassVar[int]
    CULPRIT_FULL_FIELD_NUMBER: _ClassVar[int]
    mark: _metadata_pb2.Mark
    receipt: Receipt
    culprit: int
    culprit_full: bool
    def __init__(self, mark: _Optional[_Union[_metadata_pb2.Mark, _Mapping]] = ..., receipt: _Optional[_Union[Receipt, _Mapping]] = ..., culprit: _Optional[int] = ..., culprit_full: _Optional[bool] = ...) -> None: ...

class Receipt(_message.Message):
    __slots__ = ("writer", "sequence", "offset", "count")
    WRITER_FIELD_NUMBER: _ClassVar[int]
    SEQUENCE_FIELD_NUMBER: _ClassVar[int]
    OFFSET_FIELD_NUMBER: _ClassVar[int]
    COUNT_FIELD_NUMBER: _ClassVar[int]
    writer: int
    sequence: int
    offset: int
    count: int
    def __init__(self, writer: _Optional[int] = ..., sequence: _Optional[int] = ..., offset: _Optional[int] = ..., count: _Optional[int] = ...) -> None: ...

class Apply(_message.Message):
    __slots__ = ("handle", "version", "serial", "pushes", "crc", "offsets", "lengths", "punch", "receipt", "members")
    HANDLE_FIELD_NUMBER: _ClassVar[int]
    VERSION_FIELD_NUMBER: _ClassVar[int]
    SERIAL_FIELD_NUMBER: _ClassVar[int]
    PUSHES_FIELD_NUMBER: _ClassVar[int]
    CRC_FIELD_NUMBER: _ClassVar[int]
    OFFSETS_FIELD_NUMBER: _ClassVar[int]
    LENGTHS_FIELD_NUMBER: _ClassVar[int]
    PUNCH_FIELD_NUMBER: _ClassVar[int]
    RECEIPT_FIELD_NUMBER: _ClassVar[int]
    MEMBERS_FIELD_NUMBER: _ClassVar[int]
    handle: int
    version: int
    serial: int
    pushes: _containers.RepeatedScalarFieldContainer[int]
    crc: int
    offsets: _containers.RepeatedScalarFieldContainer[int]
    lengths: _containers.RepeatedScalarFieldContainer[int]
    punch: bool
    receipt: Receipt
    members: _containers.RepeatedScalarFieldContainer[int]
    def __init__(self, handle: _Optional[int] = ..., version: _Optional[int] = ..., serial: _Optional[int] = ..., pushes: _Optional[_Iterable[int]] = ..., crc: _Optional[int] = ..., offsets: _Optional[_Iterable[int]] = ..., lengths: _Optional[_Iterable[int]] = ..., punch: _Optional[bool] = ..., receipt: _Optional[_Union[Receipt, _Mapping]] = ..., members: _Optional[_Iterable[int]] = ...) -> None: ...

class Describe(_message.Message):
    __slots__ = ("handle",)
    HANDLE_FIELD_NUMBER: _ClassVar[int]
    handle: int
    def __init__(self, handle: _Optional[int] = ...) -> None: ...

class Description(_message.Message):
    __slots__ = ("replica", "blocks", "stamps", "receipts")
    REPLICA_FIELD_NUMBER: _ClassVar[int]
    BLOCKS_FIELD_NUMBER: _ClassVar[int]
    STAMPS_FIELD_NUMBER: _ClassVar[int]
    RECEIPTS_FIELD_NUMBER: _ClassVar[int]
    replica: Replica
    blocks: _containers.RepeatedScalarFieldContainer[int]
    stamps: _containers.RepeatedScalarFieldContainer[bytes]
    receipts: _containers.RepeatedCompositeFieldContainer[Receipt]
    def __init__(self, replica: _Optional[_Union[Replica, _Mapping]] = ..., blocks: _Optional[_Iterable[int]] = ..., stamps: _Optional[_Iterable[bytes]] = ..., receipts: _Optional[_Iterable[_Union[Receipt, _Mapping]]] = ...) -> None: ...

class Fence(_message.Message):
    __slots__ = ("handle", "version")
    HANDLE_FIELD_NUMBER: _ClassVar[int]
    VERSION_FIELD_NUMBER: _ClassVar[int]
    handle: int
    version: int
    def __init__(self, handle: _Optional[int] = ..., version: _Optional[int] = ...) -> None: ...

class Clone(_message.Message):
    __slots__ = ("handle", "version", "mark", "sources")
    HANDLE_FIELD_NUMBER: _ClassVar[int]
    VERSION_FIELD_NUMBER: _ClassVar[int]
    MARK_FIELD_NUMBER: _ClassVar[int]
    SOURCES_FIELD_NUMBER: _ClassVar[int]
    handle: int
    version: int
    mark: _metadata_pb2.Mark
    sources: _containers.RepeatedCompositeFieldContainer[_master_pb2.Server]
    def __init__(self, handle: _Optional[int] = ..., version: _Optional[int] = ..., mark: _Optional[_Union[_metadata_pb2.Mark, _Mapping]] = ..., sources: _Optional[_Iterable[_Union[_master_pb2.Server, _Mapping]]] = ...) -> None: ...

class Fork(_message.Message):
    __slots__ = ("handle", "mark", "length", "new_handle", "new_version")
    HANDLE_FIELD_NUMBER: _ClassVar[int]
    MARK_FIELD_NUMBER: _ClassVar[int]
    LENGTH_FIELD_NUMBER: _ClassVar[int]
    NEW_HANDLE_FIELD_NUMBER: _ClassVar[int]
    NEW_VERSION_FIELD_NUMBER: _ClassVar[int]
    handle: int
    mark: _metadata_pb2.Mark
    length: int
    new_handle: int
    new_version: int
    def __init__(self, handle: _Optional[int] = ..., mark: _Optional[_Union[_metadata_pb2.Mark, _Mapping]] = ..., length: _Optional[int] = ..., new_handle: _Optional[int] = ..., new_version: _Optional[int] = ...) -> None: ...

class Delete(_message.Message):
    __slots__ = ("handles", "versions")
    HANDLES_FIELD_NUMBER: _ClassVar[int]
    VERSIONS_FIELD_NUMBER: _ClassVar[int]
    handles: _containers.RepeatedScalarFieldContainer[int]
    versions: _containers.RepeatedScalarFieldContainer[int]
    def __init__(self, handles: _Optional[_Iterable[int]] = ..., versions: _Optional[_Iterable[int]] = ...) -> None: ...

class Inventory(_message.Message):
    __slots__ = ("after",)
    AFTER_FIELD_NUMBER: _ClassVar[int]
    after: int
    def __init__(self, after: _Optional[int] = ...) -> None: ...

class Holdings(_message.Message):
    __slots__ = ("handles", "versions", "writtens", "serials", "damaged", "more")
    HANDLES_FIELD_NUMBER: _ClassVar[int]
    VERSIONS_FIELD_NUMBER: _ClassVar[int]
    WRITTENS_FIELD_NUMBER: _ClassVar[int]
    SERIALS_FIELD_NUMBER: _ClassVar[int]
    DAMAGED_FIELD_NUMBER: _ClassVar[int]
    MORE_FIELD_NUMBER: _ClassVar[int]
    handles: _containers.RepeatedScalarFieldContainer[int]
    versions: _containers.RepeatedScalarFieldContainer[int]
    writtens: _containers.RepeatedScalarFieldContainer[int]
    serials: _containers.RepeatedScalarFieldContainer[int]
    damaged: _containers.RepeatedScalarFieldContainer[int]
    more: bool
    def __init__(self, handles: _Optional[_Iterable[int]] = ..., versions: _Optional[_Iterable[int]] = ..., writtens: _Optional[_Iterable[int]] = ..., serials: _Optional[_Iterable[int]] = ..., damaged: _Optional[_Iterable[int]] = ..., more: _Optional[bool] = ...) -> None: ...

class Verify(_message.Message):
    __slots__ = ("handle",)
    HANDLE_FIELD_NUMBER: _ClassVar[int]
    handle: int
    def __init__(self, handle: _Optional[int] = ...) -> None: ...

class Verified(_message.Message):
    __slots__ = ("replica", "crc")
    REPLICA_FIELD_NUMBER: _ClassVar[int]
    CRC_FIELD_NUMBER: _ClassVar[int]
    replica: Replica
    crc: int
    def __init__(self, replica: _Optional[_Union[Replica, _Mapping]] = ..., crc: _Optional[int] = ...) -> None: ...

class Register(_message.Message):
    __slots__ = ("server", "cluster", "boot", "highest", "heartbeat")
    SERVER_FIELD_NUMBER: _ClassVar[int]
    CLUSTER_FIELD_NUMBER: _ClassVar[int]
    BOOT_FIELD_NUMBER: _ClassVar[int]
    HIGHEST_FIELD_NUMBER: _ClassVar[int]
    HEARTBEAT_FIELD_NUMBER: _ClassVar[int]
    server: _metadata_pb2.ServerRecord
    cluster: str
    boot: int
    highest: int
    heartbeat: Heartbeat
    def __init__(self, server: _Optional[_Union[_metadata_pb2.ServerRecord, _Mapping]] = ..., cluster: _Optional[str] = ..., boot: _Optional[int] = ..., highest: _Optional[int] = ..., heartbeat: _Optional[_Union[Heartbeat, _Mapping]] = ...) -> None: ...

class Registered(_message.Message):
    __slots__ = ("cluster", "key", "orders")
    CLUSTER_FIELD_NUMBER: _ClassVar[int]
    KEY_FIELD_NUMBER: _ClassVar[int]
    ORDERS_FIELD_NUMBER: _ClassVar[int]
    cluster: str
    key: bytes
    orders: Orders
    def __init__(self, cluster: _Optional[str] = ..., key: _Optional[bytes] = ..., orders: _Optional[_Union[Orders, _Mapping]] = ...) -> None: ...

class Heartbeat(_message.Message):
    __slots__ = ("total_bytes", "available_bytes", "used_bytes", "freeing_bytes", "replicas", "read_bytes", "written_bytes", "damaged", "lease_handles", "lease_versions", "failure", "expires_seconds")
    TOTAL_BYTES_FIELD_NUMBER: _ClassVar[int]
    AVAILABLE_BYTES_FIELD_NUMBER: _ClassVar[int]
    USED_BYTES_FIELD_NUMBER: _ClassVar[int]
    FREEING_BYTES_FIELD_NUMBER: _ClassVar[int]
    REPLICAS_FIELD_NUMBER: _ClassVar[int]
    READ_BYTES_FIELD_NUMBER: _ClassVar[int]
    WRITTEN_BYTES_FIELD_NUMBER: _ClassVar[int]
    DAMAGED_FIELD_NUMBER: _ClassVar[int]
    LEASE_HANDLES_FIELD_NUMBER: _ClassVar[int]
    LEASE_VERSIONS_FIELD_NUMBER: _ClassVar[int]
    FAILURE_FIELD_NUMBER: _ClassVar[int]
    EXPIRES_SECONDS_FIELD_NUMBER: _ClassVar[int]
    total_bytes: int
    available_bytes: int
    used_bytes: int
    freeing_bytes: int
    replicas: int
    read_bytes: int
    written_bytes: int
    damaged: _containers.RepeatedScalarFieldContainer[int]
    lease_handles: _containers.RepeatedScalarFieldContainer[int]
    lease_versions: _containers.RepeatedScalarFieldContainer[int]
    failure: str
    expires_seconds: int
    def __init__(self, total_bytes: _Optional[int] = ..., available_bytes: _Optional[int] = ..., used_bytes: _Optional[int] = ..., freeing_bytes: _Optional[int] = ..., replicas: _Optional[int] = ..., read_bytes: _Optional[int] = ..., written_bytes: _Optional[int] = ..., damaged: _Optional[_Iterable[int]] = ..., lease_handles: _Optional[_Iterable[int]] = ..., lease_versions: _Optional[_Iterable[int]] = ..., failure: _Optional[str] = ..., expires_seconds: _Optional[int] = ...) -> None: ...

class Orders(_message.Message):
    __slots__ = ("now_ns", "highest", "renewed", "revoked")
    NOW_NS_FIELD_NUMBER: _ClassVar[int]
    HIGHEST_FIELD_NUMBER: _ClassVar[int]
    RENEWED_FIELD_NUMBER: _ClassVar[int]
    REVOKED_FIELD_NUMBER: _ClassVar[int]
    now_ns: int
    highest: int
    renewed: _containers.RepeatedScalarFieldContainer[int]
    revoked: _containers.RepeatedScalarFieldContainer[int]
    def __init__(self, now_ns: _Optional[int] = ..., highest: _Optional[int] = ..., renewed: _Optional[_Iterable[int]] = ..., revoked: _Optional[_Iterable[int]] = ...) -> None: ...
