"""Time namespace changes that each wait for the master's log: python bench/metadata.py DIRECTORY"""

import json
import os
import statistics
import sys
import tempfile
import time
from concurrent.futures import ThreadPoolExecutor

SECONDS = 3.0
THREADS = 16


def make_directories(parent: str) -> list[float]:
    """Each mkdir's seconds. Every caller has its own parent, since the kernel locks that."""
    seconds: list[float] = []
    end = time.perf_counter() + SECONDS
    while (started := time.perf_counter()) < end:
        os.mkdir(f"{parent}/{len(seconds)}")
        seconds.append(time.perf_counter() - started)
    return seconds


def main(directory: str) -> None:
    with tempfile.TemporaryDirectory(dir=directory) as top, ThreadPoolExecutor(THREADS) as pool:
        alone, *parents = (tempfile.mkdtemp(dir=top) for _ in range(1 + THREADS))
        percentiles = statistics.quantiles(make_directories(alone), n=100)
        count = sum(map(len, pool.map(make_directories, parents)))
    figures = {
        "median_ms": round(percentiles[49] * 1000, 2),
        "p99_ms": round(percentiles[98] * 1000, 2),
        "per_second": round(count / SECONDS),
    }
    print(json.dumps(figures))


if __name__ == "__main__":
    main(sys.argv[1])
