"""How gRPC is set up. Import `grpc` from here: its core reads the environment once, as it loads."""

import os
from typing import Final

from gfs_proto import limits
from gfs_proto.frames import FRAME_BYTES_MAX

os.environ.setdefault("GRPC_VERBOSITY", "NONE")  # every failure reaches us as a status too
os.environ.setdefault("GRPC_DNS_RESOLVER", "native")  # names resolve as they do for other programs
# A dialled socket is then read by the thread that reports completions, which saves a hand-off for each frame.
os.environ.setdefault("GRPC_EXPERIMENTS", "-event_engine_client")

import grpc

__all__ = ["CHANNEL_OPTIONS", "SERVER_OPTIONS", "grpc"]

_SHARED: Final[list[tuple[str, int | str]]] = [
    ("grpc.max_receive_message_length", FRAME_BYTES_MAX),
    # gRPC's own threads answer pings, so a peer that only holds its GIL stays connected.
    ("grpc.keepalive_time_ms", int(limits.KEEPALIVE_IDLE_SECONDS * 1000)),
    ("grpc.keepalive_timeout_ms", int(limits.KEEPALIVE_ANSWER_SECONDS * 1000)),
    ("grpc.http2.ping_timeout_ms", int(limits.KEEPALIVE_ANSWER_SECONDS * 1000)),
    ("grpc.http2.max_pings_without_data", 0),
    ("grpc.http2.max_ping_strikes", 0),
    ("grpc.enable_channelz", 0),
]

CHANNEL_OPTIONS: Final = [
    *_SHARED,
    ("grpc.enable_http_proxy", 0),
    ("grpc.enable_retries", 0),
    ("grpc.use_local_subchannel_pool", 1),  # a new channel dials at once, whatever befell the last
]

SERVER_OPTIONS: Final = [
    *_SHARED,
    ("grpc.so_reuseport", 0),  # or two servers would share a port in silence
]
