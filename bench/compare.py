"""Times gfsfuse and its peers side by side, and prints a Markdown table of medians. Run it as root.

It needs `gfs`, `mount.gfs`, `rsync` and the peers on PATH: Debian's moosefs-{master,chunkserver,client} and
glusterfs-{server,client}, and SeaweedFS's `weed`. Its Python needs the `dev` extra, for apsw. A rate marked !
came with a wrong result.
"""

import os
import signal
import statistics
import tempfile
from collections import defaultdict

import click
from testbed import SYSTEMS, Testbed
from work import JOBS, Job

_HANGS = {("seaweedfs", "appends")}  # appends from two of its mounts never return


def measure(system, jobs, scale, link):
    with tempfile.TemporaryDirectory(prefix="gfs-bench-") as folder, Testbed(folder, link) as bed:
        SYSTEMS[system](bed)
        bed.insist(
            "writer", "dd", "if=/dev/zero", f"of={bed.path('writer', 'first')}", "count=1", "conv=fsync"
        )
        job = Job(bed.path("writer"), bed.path("reader"), bed.folder, scale)
        for name in jobs:
            if (system, name) not in _HANGS:
                for row, amount, right in getattr(job, f"time_{name}")():
                    yield row, amount / job.seconds, right
                os.sync()


@click.command(help=__doc__)
@click.argument("systems", nargs=-1, type=click.Choice(list(SYSTEMS)))
@click.option("--rounds", default=3, show_default=True, type=click.IntRange(1))
@click.option("--scale", default=1.0, show_default=True, help="Multiplies sizes and counts.")
@click.option("--link", default="", help="Caps each machine's link, as in 1gbit.")
@click.option("--job", "jobs", multiple=True, default=JOBS, type=click.Choice(JOBS), help="Only these.")
def main(systems, rounds, scale, link, jobs):
    signal.signal(signal.SIGTERM, signal.default_int_handler)  # so that the servers and namespaces go too
    systems = systems or [name for name in SYSTEMS if name != "gfs-insecure"]
    rates, wrong = defaultdict(lambda: defaultdict(list)), set()
    for system in list(systems) * rounds:
        for row, rate, right in measure(system, jobs, scale, link):
            rates[row][system].append(rate)
            wrong |= set() if right else {(row, system)}
    click.echo(f"| Work | {' | '.join(systems)} | To the best peer |\n|---|{'--:|' * (len(systems) + 1)}")
    for row, runs in rates.items():
        medians = {system: statistics.median(values) for system, values in runs.items()}
        cells = [f"{'!' * ((row, s) in wrong)}{medians[s]:,.0f}" if s in medians else "" for s in systems]
        best = max((rate for system, rate in medians.items() if not system.startswith("gfs")), default=0)
        ratio = f"{medians[systems[0]] / best:.2f}" if best and (row, systems[0]) not in wrong else ""
        click.echo(f"| {row} | {' | '.join(cells)} | {ratio} |")


if __name__ == "__main__":
    main()
