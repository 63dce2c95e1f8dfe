"""A read-only HTTP endpoint on the process's own event loop, so that pages read its state with no lock."""

import contextlib
import logging
import socket
from collections.abc import AsyncIterator, Callable, Mapping
from typing import NamedTuple

import h11
import trio

from gfs_proto import limits
from gfs_proto.addresses import host_of, join_address, port_of
from gfs_proto.errors import SetupError
from gfs_proto.scopes import open_background

log = logging.getLogger(__name__)

_HEADERS = [
    ("Cache-Control", "no-store"),
    ("Connection", "close"),
    ("Content-Security-Policy", "default-src 'self'; img-src data:; frame-ancestors 'none'"),
    ("X-Content-Type-Options", "nosniff"),
]


class Page(NamedTuple):
    content_type: str
    body: bytes


Pages = Mapping[str, Callable[[], Page]]


@contextlib.asynccontextmanager
async def serve_http(address: str, pages: Pages) -> AsyncIterator[None]:
    try:
        listeners = await trio.open_tcp_listeners(port_of(address), host=host_of(address))
    except OSError as error:
        cause = "the host name is unknown" if isinstance(error, socket.gaierror) else error.strerror
        raise SetupError(f"cannot serve HTTP on {address}: {cause}; choose another address") from None
    slots = trio.CapacityLimiter(limits.HTTP_CONNECTIONS_MAX)

    async def handle(stream: trio.SocketStream) -> None:
        if slots.available_tokens:
            with trio.move_on_after(limits.HTTP_SECONDS):
                async with slots:
                    with contextlib.suppress(trio.BrokenResourceError, h11.RemoteProtocolError):
                        await _converse(stream, pages)

    async with open_background() as nursery:
        await nursery.start(trio.serve_listeners, handle, listeners)
        log.info("HTTP is at http://%s/", join_address(*listeners[0].socket.getsockname()[:2]))
        yield


async def _converse(stream: trio.SocketStream, pages: Pages) -> None:
    connection = h11.Connection(h11.SERVER, limits.HTTP_REQUEST_BYTES_MAX)
    while (request := connection.next_event()) is h11.NEED_DATA:
        connection.receive_data(await stream.receive_some())
    if isinstance(request, h11.Request):
        code, page = _answer(request, pages)
        headers = [*_HEADERS, ("Content-Type", page.content_type), ("Content-Length", str(len(page.body)))]
        headers += [("Allow", "GET, HEAD")] * (code == 405)
        head = connection.send(h11.Response(status_code=code, headers=headers))
        await stream.send_all(head if request.method == b"HEAD" else head + page.body)


def _answer(request: h11.Request, pages: Pages) -> tuple[int, Page]:
    path = request.target.partition(b"?")[0].decode(errors="replace")
    if request.method not in (b"GET", b"HEAD"):
        return 405, Page("text/plain", b"This endpoint is read-only.\n")
    if path not in pages:
        return 404, Page("text/plain", f"No such page. There are: {' '.join(pages)}\n".encode())
    try:
        return 200, pages[path]()
    except Exception:
        log.exception("cannot make the page %s", path)
        return 500, Page("text/plain", b"Internal error; see the log.\n")
