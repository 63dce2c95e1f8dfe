"""A chunkserver as a process, on a real folder and network."""

from collections.abc import Callable, Sequence
from contextlib import AsyncExitStack
from pathlib import Path

import trio

from gfs_proto.credentials import Credentials
from gfs_proto.transport import open_network
from gfs_proto.world import World
from gfs_server.chunkserver.chunkserver import Chunkserver
from gfs_server.chunkserver.replicas import open_replicas
from gfs_server.chunkserver.reporting import Settings, serve
from gfs_server.storage.folder import open_folder

_MACHINE = Path("/proc/sys/kernel/random/boot_id")  # shared by containers on one machine, as its fate is


async def run_chunkserver(
    directory: Path,
    masters: Sequence[str],
    listen: str,
    rack: str,
    insecure: bool,
    ready: Callable[[], None],
    *,
    http: str | None = None,
) -> None:
    credentials = None if insecure else Credentials.load()
    settings = Settings(masters, listen, rack, (await trio.Path(_MACHINE).read_text()).strip())
    with open_folder(directory, "chunkserver") as folder, open_replicas(folder.path, prime=True) as replicas:
        async with open_network(credentials) as network, AsyncExitStack() as stack:
            joined: set[Chunkserver] = set()
            network.set_serving(False)
            if http:
                from gfs_server.web.chunkserver import serve_metrics  # slow to import

                await stack.enter_async_context(serve_metrics(http, replicas, joined))

            def registered(server: Chunkserver) -> None:
                joined.add(server)
                network.set_serving(True)
                ready()

            await serve(World(network), folder, replicas, settings, registered)
