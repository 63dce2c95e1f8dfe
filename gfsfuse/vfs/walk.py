"""What a depth-first walk of a tree is likely to come to next, going by the listings seen so far.

These are guesses, for fetching ahead. They may be out of date, and may go round in a circle.
"""

import stat
from collections.abc import Iterator, Sequence

from gfsfuse.vfs.nodes import Node

_STEPS_MAX = 16  # up to an ancestor's sibling, or past directories with no files


def link(directory: Node, entries: Sequence[Node], first_page: bool) -> None:
    file = subdirectory = 0
    for node in reversed(entries):
        mode = node.attr.mode
        if stat.S_ISREG(mode):
            node.following, file = file, node.ino
        elif stat.S_ISDIR(mode):
            node.following, subdirectory = subdirectory, node.ino
    if first_page:
        directory.first_file, directory.first_subdirectory = file, subdirectory


def next_directory(nodes: dict[int, Node], directory: Node) -> Node | None:
    if directory.first_subdirectory:
        return nodes.get(directory.first_subdirectory)
    above: Node | None = directory
    for _ in range(_STEPS_MAX):
        if above is None or above.following:
            break
        above = nodes.get(above.attr.parent)
    return nodes.get(above.following) if above else None


def next_file(nodes: dict[int, Node], file: Node) -> Node | None:
    if file.following:
        return nodes.get(file.following)
    directory = nodes.get(min(file.attr.links, default=0))
    for _ in range(_STEPS_MAX):
        directory = directory and next_directory(nodes, directory)
        if directory is None or directory.first_file:
            break
    return nodes.get(directory.first_file) if directory else None


def directories_after(nodes: dict[int, Node], directory: Node) -> Iterator[Node]:
    while following := next_directory(nodes, directory):
        yield (directory := following)
