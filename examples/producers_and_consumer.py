"""Many producers append to one file, and a consumer that may crash counts each event once (§2.7.2).

    python examples/producers_and_consumer.py MASTERS produce /events NAME COUNT    # several at once
    python examples/producers_and_consumer.py MASTERS consume /events TOTAL

Kill either kind at any time, and start it again.
"""

import json
import sys

import gfsfuse

BATCH = 100


def produce(fs: gfsfuse.Client, path: str, name: str, count: int) -> None:
    """A restarted producer sends everything again. The keys let readers drop what they have seen."""
    writer = gfsfuse.RecordWriter(fs, path)
    for first in range(0, count, BATCH):
        numbers = range(first, min(first + BATCH, count))
        events = [json.dumps({"producer": name, "number": number}).encode() for number in numbers]
        writer.append_many(events, keys=[f"{name}/{number}" for number in numbers])


def consume(fs: gfsfuse.Client, path: str, total: int) -> None:
    """The counts and the cursor are saved in one atomic step, so they always agree."""
    saved = f"{path}.consumer"
    state = json.loads(fs.read_bytes(saved)) if fs.exists(saved) else {"cursor": 0, "counts": {}}
    counts = state["counts"]
    fs.open(path, "ab").close()  # the producers may not have started yet
    reader = gfsfuse.RecordReader(fs, path, state["cursor"], follow=True)
    while sum(counts.values()) < total:
        producer = json.loads(next(reader).data)["producer"]
        counts[producer] = counts.get(producer, 0) + 1
        if not reader.pending:
            fs.write_bytes(f"{saved}.new", json.dumps({"cursor": reader.cursor, "counts": counts}).encode())
            fs.rename(f"{saved}.new", saved)
    print(json.dumps(counts, sort_keys=True))


if __name__ == "__main__":
    match sys.argv[1:]:
        case [masters, "produce", path, name, count]:
            with gfsfuse.connect(masters) as fs:
                produce(fs, path, name, int(count))
        case [masters, "consume", path, total]:
            with gfsfuse.connect(masters) as fs:
                consume(fs, path, int(total))
        case _:
            sys.exit(__doc__)
