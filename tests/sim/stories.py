"""Tests that are told step by step on the simulated cluster."""

import pytest
import trio

from sim.simulation import Simulation


def story(tell):
    @pytest.mark.parametrize("seed", range(3))
    def test(seed):
        async def told(sim):
            with trio.fail_after(100):
                await tell(sim, *(client.mount for client in sim.clients[:2]))

        Simulation(seed, fault_names=["nothing"]).run(told)

    return test
