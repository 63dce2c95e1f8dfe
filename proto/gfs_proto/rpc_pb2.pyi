from google.protobuf.internal import containers as _containers
from google.protobuf import descriptor as _descriptor
from google.protobuf import message as _message
from collections.abc import Iterable as _Iterable, Mapping as _Mapping
from typing import ClassVar as _ClassVar, Optional as _Optional, Union as _Union

DESCRIPTOR: _descriptor.FileDescriptor

class Frame(_message.Message):
    __slots__ = ("contents", "envelopes", "farewell", "server_id", "protocol_version")
    CONTENTS_FIELD_NUMBER: _ClassVar[int]
    ENVELOPES_FIELD_NUMBER: _ClassVar[int]
    FAREWELL_FIELD_NUMBER: _ClassVar[int]
    SERVER_ID_FIELD_NUMBER: _ClassVar[int]
    PROTOCOL_VERSION_FIELD_NUMBER: _ClassVar[int]
    contents: bytes
    envelopes: _containers.RepeatedCompositeFieldContainer[Envelope]
    farewell: str
    server_id: int
    protocol_version: int
    def __init__(self, contents: _Optional[bytes] = ..., envelopes: _Optional[_Iterable[_Union[Envelope, _Mapping]]] = ..., farewell: _Optional[str] = ..., server_id: _Optional[int] = ..., protocol_version: _Optional[int] = ...) -> None: ...

class Envelope(_message.Message):
    __slots__ = ("id", "method", "error", "body_bytes", "payload_bytes")
    ID_FIELD_NUMBER: _ClassVar[int]
    METHOD_FIELD_NUMBER: _ClassVar[int]
    ERROR_FIELD_NUMBER: _ClassVar[int]
    BODY_BYTES_FIELD_NUMBER: _ClassVar[int]
    PAYLOAD_BYTES_FIELD_NUMBER: _ClassVar[int]
    id: int
    method: int
    error: int
    body_bytes: int
    payload_bytes: int
    def __init__(self, id: _Optional[int] = ..., method: _Optional[int] = ..., error: _Optional[int] = ..., body_bytes: _Optional[int] = ..., payload_bytes: _Optional[int] = ...) -> None: ...
