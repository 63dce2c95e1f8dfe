"""Times the library, fsspec and `gfs cp` against a mount of the same cluster.

MOUNTPOINT must show the root of the cluster at MASTERS. The files are left in its trash.
"""

import os
import random
import shutil
import statistics
import subprocess
import tempfile
import time
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import click
import fsspec

import gfsfuse

MIB = 1 << 20
RECORD = bytes(1024)
WRITERS = 16
SECONDS = 3.0


def seconds_of(action, *arguments):
    started = time.perf_counter()
    action(*arguments)
    return time.perf_counter() - started


def repeat(action, *arguments):
    """The seconds of each call."""
    end, seconds = time.perf_counter() + SECONDS, []
    while time.perf_counter() < end:
        seconds.append(seconds_of(action, *arguments))
    return seconds


def time_appends(masters, folder):
    with gfsfuse.connect(masters) as fs, ThreadPoolExecutor(WRITERS) as pool:
        for batch in 100, 1000:
            path, started = f"/{folder.name}/log{batch}", time.perf_counter()
            writers = [pool.submit(repeat, fs.append_many, path, [RECORD] * batch) for _ in range(WRITERS)]
            count = batch * sum(len(writer.result()) for writer in writers)
            rate = count / (time.perf_counter() - started)
            assert fs.stat(path).st_size == count * len(RECORD)
            click.echo(f"{WRITERS} threads, batches of {batch} 1 KiB records: {rate:,.0f} records/s")
        seconds = repeat(fs.append, f"/{folder.name}/lone", RECORD)
        click.echo(f"a lone append by the library: {statistics.median(seconds) * 1000:.2f} ms")
    seconds = repeat(os.setxattr, folder / "lone", "user.gfs.append", RECORD)
    click.echo(f"a lone append by xattr: {statistics.median(seconds) * 1000:.2f} ms")


def time_copies(masters, folder, source, amount, unit):
    """Each way reads what another wrote, so that no cache serves it."""
    system, back = fsspec.filesystem("gfs", masters=masters), source.with_name("back")
    url, inside = f"gfs://{masters}/{folder.name}/{source.name}", f"/{folder.name}/{source.name}"

    def run(*command):
        subprocess.run(command, check=True, capture_output=True)

    steps = {
        "cp in": lambda: run("cp", "-r", source, folder / f"{source.name}1"),
        "gfs cp in": lambda: run("gfs", "cp", source, f"{url}2"),
        "fsspec in": lambda: system.put(str(source), f"{inside}3", recursive=True),
        "cp out": lambda: run("cp", "-r", folder / f"{source.name}3", back / "1"),
        "gfs cp out": lambda: run("gfs", "cp", f"{url}1", back / "2"),
        "fsspec out": lambda: system.get(f"{inside}2", str(back / "3"), recursive=True),
    }
    back.mkdir()
    rates = [f"{name} {amount / seconds_of(step):,.0f}" for name, step in steps.items()]
    for copy in back.iterdir():
        run("diff", "-rq", source, copy)
    shutil.rmtree(back)
    click.echo(f"{source.name}, {unit}: {', '.join(rates)}")


@click.command(help=__doc__)
@click.argument("masters")
@click.argument("mountpoint", type=click.Path(exists=True, file_okay=False))
@click.option("--mebibytes", default=1024, show_default=True, help="Of the large file.")
@click.option("--files", default=2000, show_default=True, help="In the tree.")
def main(masters, mountpoint, mebibytes, files):
    rng = random.Random(1)
    with (
        tempfile.TemporaryDirectory(dir=mountpoint) as folder,
        tempfile.TemporaryDirectory(dir="/dev/shm") as local,
    ):
        time_appends(masters, Path(folder))
        with open(Path(local, "file"), "wb") as file:
            file.writelines(rng.randbytes(MIB) for _ in range(mebibytes))
        time_copies(masters, Path(folder), Path(local, "file"), mebibytes, "MiB/s")
        for number in range(files):
            path = Path(local, "tree", str(number // 25), str(number))
            path.parent.mkdir(parents=True, exist_ok=True)
            path.write_bytes(rng.randbytes(rng.randrange(16_384)))
        time_copies(masters, Path(folder), Path(local, "tree"), files, "files/s")


if __name__ == "__main__":
    main()
