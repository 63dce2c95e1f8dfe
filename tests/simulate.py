"""Runs seeds of the simulation. See docs/simulation.md."""

import argparse
import sys
import time
import traceback

from sim.faults import PAUSE_SECONDS_MAX, WEIGHTS
from sim.simulation import WORKLOADS, Simulation, first_cause


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("first", type=int, help="the first seed")
    parser.add_argument("count", type=int, nargs="?", default=1)
    parser.add_argument("--trace", action="store_true", help="print every call, fault and log line")
    parser.add_argument("--digest", action="store_true", help="print a digest of each run that passes")
    parser.add_argument(
        "--workload", action="append", choices=WORKLOADS, help="in place of the seed's choice"
    )
    parser.add_argument("--fault", action="append", choices=[*WEIGHTS, *PAUSE_SECONDS_MAX], help="likewise")
    options = parser.parse_args()
    failed = 0
    for seed in range(options.first, options.first + options.count):
        simulation = Simulation(seed, options.workload, options.fault, print if options.trace else None)
        try:
            digest = simulation.run()
        except Exception as error:
            failed += 1
            cause = first_cause(error)
            if options.trace:
                traceback.print_exception(cause, file=sys.stdout)
            lines = str(cause).splitlines() or [""]
            print(
                f"{simulation}: {type(cause).__name__}: {' ... '.join(lines[:1] + lines[1:][-1:])}",
                flush=True,
            )
        else:
            if options.digest:
                print(seed, digest)
    print(f"{failed} of {options.count} seeds failed, in {time.process_time():.0f} s of CPU", file=sys.stderr)
    return bool(failed)


if __name__ == "__main__":
    sys.exit(main())
