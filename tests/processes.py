"""Addresses for real processes, and waiting on them."""

import contextlib
import itertools
import os
import signal
import socket
import time
from pathlib import Path

# A loopback host of this process's own, so that parallel tests cannot take each other's ports.
HOST = f"127.{1 + os.getpid() // 62500 % 250}.{os.getpid() // 250 % 250}.{1 + os.getpid() % 250}"
_ports = itertools.count(20_000)  # below those that the kernel picks, so that none is taken before its use


def wait_for(condition, seconds=20, what=""):
    deadline = time.monotonic() + seconds
    while not (value := condition()):
        assert time.monotonic() < deadline, f"waited {seconds} s for {what or condition}"
        time.sleep(0.02)
    return value


def mostly(story, tries=5):
    """For what holds unless a process stalls at the wrong moment. It finds what is broken, not rare races."""
    for number in range(tries - 1):
        with contextlib.suppress(AssertionError):
            return story(number)
    return story(tries - 1)


def free_address():
    """Never the same one twice."""
    for port in itertools.islice(_ports, 100):
        with contextlib.suppress(OSError), socket.create_server((HOST, port)):
            return f"{HOST}:{port}"
    raise AssertionError(f"cannot listen on {HOST}")


def listens(address):
    host, _, port = address.rpartition(":")
    with socket.socket() as probe:
        return probe.connect_ex((host, int(port))) == 0


def send_signal(process, number):
    """After SIGSTOP, waits for every thread to stop: on a busy machine they go on answering for a while."""
    process.send_signal(number)
    if number == signal.SIGSTOP:
        os.waitid(os.P_PID, process.pid, os.WSTOPPED | os.WEXITED | os.WNOWAIT)


def signal_is_pending(process):
    return "ShdPnd:\t" + "0" * 16 not in Path(f"/proc/{process.pid}/status").read_text()
