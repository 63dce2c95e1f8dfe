"""The simulation finds nothing, replays exactly, and does find what is broken on purpose."""

import os
import re
import subprocess
import sys
from pathlib import Path

import pytest

from gfs_server.chunkserver import chunkserver, mutations
from gfs_server.storage.syncer import Syncer
from gfsfuse.client import writer
from gfsfuse.vfs.custody import Custody
from sim.simulation import Simulation, first_cause

SEEDS = 300
BATCH = 20
SEARCH_SEEDS_MAX = 300


@pytest.mark.parametrize("first", range(0, SEEDS, BATCH))
def test_every_promise_holds(first):
    for seed in range(first, first + BATCH):
        try:
            Simulation(seed).run()
        except Exception as error:
            error.add_note(f"to see it: python tests/simulate.py {seed} --trace")
            raise


def test_a_seed_replays_exactly_in_any_process():
    here = [f"{seed} {Simulation(seed).run()}" for seed in reversed(range(10))][::-1]
    command = [sys.executable, Path(__file__).with_name("simulate.py"), "0", "10", "--digest"]
    for hash_seed in "1", "2":
        there = subprocess.check_output(command, env=os.environ | {"PYTHONHASHSEED": hash_seed}, text=True)
        assert there.splitlines() == here


def _hand_back_no_locks(custody, message, hand_back=Custody._hand_back):
    message.ClearField("locks")
    hand_back(custody, message)


@pytest.mark.parametrize(
    ("owner", "name", "broken", "workload", "fault", "symptom"),
    [
        (writer, "settled_by", lambda *_: False, "Records", "lost_replies", "is there twice|is at"),
        (mutations, "is_current", lambda *_: True, "Records", "delays", "record|padding"),
        (chunkserver, "is_behind", lambda *_: False, "Cells", "chunkserver_rollback", "overtaken"),
        (mutations, "is_next", lambda *_: True, "Records", "refused_writes", "padding|differ"),
        (Syncer, "after_sync", lambda _, then: then(None), "Records", "blackout", "lost|no good replica"),
        (Custody, "_hand_back", _hand_back_no_locks, "Ranges", "delays", "conflicting|was free"),
    ],
    ids=["duplicate check", "version check", "version check on reads", "serial check", "sync", "custody"],
)
def test_the_removal_of_a_check_is_caught(monkeypatch, owner, name, broken, workload, fault, symptom):
    with monkeypatch.context() as patch:
        patch.setattr(owner, name, broken)
        for seed in range(SEARCH_SEEDS_MAX):
            try:
                Simulation(seed, [workload], [fault]).run()
            except Exception as error:
                if re.search(symptom, str(first_cause(error))):
                    break
        else:
            pytest.fail(f"{SEARCH_SEEDS_MAX} seeds passed without {name}")
    Simulation(seed, [workload], [fault]).run()
