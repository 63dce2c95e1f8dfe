from google.protobuf.internal import containers as _containers
from google.protobuf import descriptor as _descriptor
from google.protobuf import message as _message
from collections.abc import Iterable as _Iterable, Mapping as _Mapping
from typing import ClassVar as _ClassVar, Optional as _Optional, Union as _Union

DESCRIPTOR: _descriptor.FileDescriptor

class Rows(_message.Message):
    __slots__ = ("keys", "values", "deleted")
    KEYS_FIELD_NUMBER: _ClassVar[int]
    VALUES_FIELD_NUMBER: _ClassVar[int]
    DELETED_FIELD_NUMBER: _ClassVar[int]
    keys: _containers.RepeatedScalarFieldContainer[bytes]
    values: _containers.RepeatedScalarFieldContainer[bytes]
    deleted: _containers.RepeatedScalarFieldContainer[bytes]
    def __init__(self, keys: _Optional[_Iterable[bytes]] = ..., values: _Optional[_Iterable[bytes]] = ..., deleted: _Optional[_Iterable[bytes]] = ...) -> None: ...

class Backup(_message.Message):
    __slots__ = ()
    def __init__(self) -> None: ...

class Copy(_message.Message):
    __slots__ = ("group",)
    GROUP_FIELD_NUMBER: _ClassVar[int]
    group: int
    def __init__(self, group: _Optional[int] = ...) -> None: ...

class Page(_message.Message):
    __slots__ = ("rows", "more")
    ROWS_FIELD_NUMBER: _ClassVar[int]
    MORE_FIELD_NUMBER: _ClassVar[int]
    rows: Rows
    more: bool
    def __init__(self, rows: _Optional[_Union[Rows, _Mapping]] = ..., more: _Optional[bool] = ...) -> None: ...

class Position(_message.Message):
    __slots__ = ("index", "last_id")
    INDEX_FIELD_NUMBER: _ClassVar[int]
    LAST_ID_FIELD_NUMBER: _ClassVar[int]
    index: int
    last_id: int
    def __init__(self, index: _Optional[int] = ..., last_id: _Optional[int] = ...) -> None: ...

class Head(_message.Message):
    __slots__ = ("format", "group", "authority", "origin", "used", "holder", "address", "beat", "end", "floor", "written_bytes", "trimmed_bytes")
    FORMAT_FIELD_NUMBER: _ClassVar[int]
    GROUP_FIELD_NUMBER: _ClassVar[int]
    AUTHORITY_FIELD_NUMBER: _ClassVar[int]
    ORIGIN_FIELD_NUMBER: _ClassVar[int]
    USED_FIELD_NUMBER: _ClassVar[int]
    HOLDER_FIELD_NUMBER: _ClassVar[int]
    ADDRESS_FIELD_NUMBER: _ClassVar[int]
    BEAT_FIELD_NUMBER: _ClassVar[int]
    END_FIELD_NUMBER: _ClassVar[int]
    FLOOR_FIELD_NUMBER: _ClassVar[int]
    WRITTEN_BYTES_FIELD_NUMBER: _ClassVar[int]
    TRIMMED_BYTES_FIELD_NUMBER: _ClassVar[int]
    format: int
    group: int
    authority: bytes
    origin: Position
    used: bool
    holder: int
    address: str
    beat: int
    end: Position
    floor: int
    written_bytes: int
    trimmed_bytes: int
    def __init__(self, format: _Optional[int] = ..., group: _Optional[int] = ..., authority: _Optional[bytes] = ..., origin: _Optional[_Union[Position, _Mapping]] = ..., used: _Optional[bool] = ..., holder: _Optional[int] = ..., address: _Optional[str] = ..., beat: _Optional[int] = ..., end: _Optional[_Union[Position, _Mapping]] = ..., floor: _Optional[int] = ..., written_bytes: _Optional[int] = ..., trimmed_bytes: _Optional[int] = ...) -> None: ...

class Part(_message.Message):
    __slots__ = ("after_id", "offset_bytes", "data", "more")
    AFTER_ID_FIELD_NUMBER: _ClassVar[int]
    OFFSET_BYTES_FIELD_NUMBER: _ClassVar[int]
    DATA_FIELD_NUMBER: _ClassVar[int]
    MORE_FIELD_NUMBER: _ClassVar[int]
    after_id: int
    offset_bytes: int
    data: bytes
    more: bool
    def __init__(self, after_id: _Optional[int] = ..., offset_bytes: _Optional[int] = ..., data: _Optional[bytes] = ..., more: _Optional[bool] = ...) -> None: ...

class Presence(_message.Message):
    __slots__ = ("group", "index", "lag", "beat")
    GROUP_FIELD_NUMBER: _ClassVar[int]
    INDEX_FIELD_NUMBER: _ClassVar[int]
    LAG_FIELD_NUMBER: _ClassVar[int]
    BEAT_FIELD_NUMBER: _ClassVar[int]
    group: int
    index: int
    lag: int
    beat: int
    def __init__(self, group: _Optional[int] = ..., index: _Optional[int] = ..., lag: _Optional[int] = ..., beat: _Optional[int] = ...) -> None: ...
