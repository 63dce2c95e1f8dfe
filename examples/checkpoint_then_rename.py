"""One writer makes a long file, checkpoints as it goes, and renames the file when it is whole (§2.7.2).

    python examples/checkpoint_then_rename.py MASTERS /squares COUNT

Readers see all of /squares or none of it. Kill the writer and start it again: it goes on from its checkpoint.
"""

import json
import sys

import gfsfuse

LINES_PER_CHECKPOINT = 1000


def write_squares(fs: gfsfuse.Client, path: str, count: int) -> None:
    draft = f"{path}.draft"
    with fs.open(draft, "r+b" if fs.exists(draft) else "xb") as file:
        done = size = 0
        if "user.checkpoint" in fs.listxattr(draft):
            done, size = json.loads(fs.getxattr(draft, "user.checkpoint"))
        print(f"starting at line {done}", flush=True)
        file.truncate(size)  # what came after the checkpoint may be incomplete
        file.seek(size)
        while done < count:
            numbers = range(done, done := min(done + LINES_PER_CHECKPOINT, count))
            file.writelines(b"%d\n" % (number * number) for number in numbers)
            fs.fsync(file)  # first the data, then the checkpoint that vouches for it
            fs.setxattr(draft, "user.checkpoint", json.dumps([done, file.tell()]).encode())
    fs.rename(draft, path)


if __name__ == "__main__":
    match sys.argv[1:]:
        case [masters, path, count]:
            with gfsfuse.connect(masters) as fs:
                write_squares(fs, path, int(count))
        case _:
            sys.exit(__doc__)
