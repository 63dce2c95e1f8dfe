"""A master as a process, on a real folder and network."""

import contextlib
import ipaddress
import logging
import os
from collections.abc import Awaitable, Callable
from pathlib import Path
from typing import TYPE_CHECKING

import trio

from gfs_proto.addresses import host_of, join_address, port_of
from gfs_proto.credentials import Credentials, default_path
from gfs_proto.errors import SetupError
from gfs_proto.identity import Role
from gfs_proto.pump import open_pump
from gfs_proto.scopes import open_background
from gfs_proto.transport import open_network_on
from gfs_proto.world import World
from gfs_server.master.copies import Copies
from gfs_server.master.home import Home, open_home
from gfs_server.master.journal import LocalLog
from gfs_server.master.master import Front, lead
from gfs_server.master.standby.log import group_of
from gfs_server.master.standby.member import Member
from gfs_server.master.state import Settings
from gfs_server.storage.disk import DiskError

if TYPE_CHECKING:
    from gfs_server.master.standby.etcd import EtcdSettings

log = logging.getLogger(__name__)

_WILDCARDS = "0.0.0.0", "::"


def _credentials(first_start: bool) -> Credentials:
    credentials = Credentials.create_authority(default_path()) if first_start else Credentials.load()
    if Role.MASTER not in credentials.identity.role:
        raise SetupError(
            f"{default_path()} is not a master's; copy the file that the first master made, "
            "or for a new cluster, name a new file in GFS_CREDENTIALS"
        )
    return credentials


async def run_master(
    directory: Path,
    listen: str,
    replicas: int,
    insecure: bool,
    ready: Callable[[], None],
    *,
    etcd: EtcdSettings | None = None,
    advertise: str = "",
    http: str | None = None,
) -> None:
    settings = Settings(replicas, root_owner=(os.geteuid(), os.getegid()))
    with open_home(directory) as home:
        if etcd is None and group_of(home.disk):
            raise SetupError(
                f"{directory} belongs to a group of masters; give --etcd, or see `gfs metadata detach --help`"
            )
        credentials = None if insecure else _credentials(first_start=not home.folder.cluster)
        try:
            async with (
                open_pump() as pump,
                open_network_on(pump, credentials) as network,
                open_background() as nursery,
            ):
                world, serving = World(network), trio.Event()
                network.set_serving(False)

                async def open_to_calls(front: Front) -> None:
                    front.address = await network.listen(listen, front.handlers, front.accepted)
                    if http:
                        from gfs_server.web.master import Monitor  # slow to import

                        monitor = Monitor(front.status, lambda: front.master is not None)
                        await nursery.start(monitor.serve, http)

                def up_to_date() -> None:
                    if not serving.is_set():
                        serving.set()
                        home.mark()
                        network.set_serving(True)
                        ready()

                if etcd is None:
                    await _lead_alone(world, home, settings, credentials, open_to_calls, up_to_date)
                else:
                    from gfs_server.master.standby.etcd import open_etcd  # a single master never loads it

                    async with open_etcd(pump, etcd) as store:
                        member = Member(world, home, store, settings, credentials)
                        await open_to_calls(member.front)
                        try:
                            address = advertise or await _reachable(member.front.address, etcd)
                            await member.run(address, up_to_date)
                        finally:
                            await member.resign()
        except DiskError as error:
            remedy = "give it an empty folder" if etcd else "restore a backup"
            raise SetupError(f"the master's store failed ({error}); check its disk, or {remedy}") from None


async def _lead_alone(
    world: World,
    home: Home,
    settings: Settings,
    credentials: Credentials | None,
    open_to_calls: Callable[[Front], Awaitable[None]],
    ready: Callable[[], None],
) -> None:
    with contextlib.closing(Copies(home)) as copies:
        async with lead(world, home.disk, LocalLog(), settings, credentials) as master:
            front = Front(copies)
            front.serve(master)
            try:
                await open_to_calls(front)
                log.info("leading cluster %s on %s", master.state.cluster, front.address)
                ready()
                await trio.sleep_forever()
            finally:
                front.serve(None)  # the listener outlives the master's tasks


async def _reachable(address: str, etcd: EtcdSettings) -> str:
    """In place of a wildcard, the address from which this machine reaches etcd."""
    if host_of(address) not in _WILDCARDS:
        return address
    family = trio.socket.AF_INET6 if ":" in host_of(address) else trio.socket.AF_INET
    hosts = []
    for member in etcd.members:
        with contextlib.suppress(OSError), trio.socket.socket(family, trio.socket.SOCK_DGRAM) as route:
            await route.connect((host_of(member), port_of(member)))  # sends nothing
            hosts.append(route.getsockname()[0])
    if not hosts:
        raise SetupError(f"cannot tell how other masters reach {address}; give --advertise")
    return join_address(min(hosts, key=lambda host: ipaddress.ip_address(host).is_loopback), port_of(address))
