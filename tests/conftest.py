import random
import signal

import pytest
import trio

import mounts
from gfs_proto import limits

# A suite that is started in the background inherits an ignored SIGINT, and would pass that on to the commands
# whose Ctrl-C it tests.
signal.signal(signal.SIGINT, signal.default_int_handler)


@pytest.fixture(autouse=True)
def seeded_scheduler(monkeypatch):
    """Trio shuffles its tasks, so a story on a fake clock would otherwise differ from run to run."""
    monkeypatch.setattr(trio._core._run, "_r", random.Random(0))


@pytest.fixture
def long_linger(monkeypatch):
    """For tests of a connection's last frame, which a stalled process would not get out in time."""
    monkeypatch.setattr(limits, "LINGER_SECONDS", 30)


@pytest.fixture(scope="module")
def cluster():
    """A module that needs another kind defines its own."""
    with mounts.two_mounts() as cluster:
        yield cluster
        mounts.assert_undamaged(cluster)


@pytest.fixture
def both(cluster):
    return mounts.new_directory(cluster)
