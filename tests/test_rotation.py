import random

import pytest
import trio

from gfs_proto import limits
from gfs_proto.errors import PeerError
from gfs_proto.rotation import Rotation
from gfs_proto.rpc import Handlers
from sim.network import Fabric


async def tries(masters, silent, seconds):
    """When each master was dialled. None listens, so those that are not silent refuse."""
    fabric, found = Fabric(random.Random(1)), {master: [] for master in masters}
    for host in silent:
        fabric.cut("client", host)
    async with fabric.open("client") as network:
        rotation = Rotation(network, [f"{master}:1" for master in masters])
        with trio.move_on_after(seconds):
            for address in rotation:
                found[address[0]].append(trio.current_time())
                with pytest.raises(PeerError):
                    await rotation.connect(address, Handlers())
                await trio.sleep(0.1)
    return found


async def test_a_silent_master_sits_out_and_is_tried_again(autojump_clock):
    found = await tries("abc", silent="a", seconds=2.5 * limits.CONNECT_SECONDS)
    assert len(found["a"]) == 2
    assert min(len(found["b"]), len(found["c"])) > 5


@pytest.mark.parametrize("masters", ["a", "ab"])
async def test_when_all_are_silent_they_take_turns_without_a_gap(autojump_clock, masters):
    found = await tries(masters, silent=masters, seconds=4 * limits.CONNECT_SECONDS)
    assert [len(times) for times in found.values()] == [4 // len(masters)] * len(masters)
