"""YOLO9000's class hierarchy."""

from dataclasses import dataclass
from functools import cached_property
from itertools import groupby
from pathlib import Path

from dn2onnx import files
from dn2onnx.errors import FileError


@dataclass(frozen=True)
class Tree:
    parents: tuple[int, ...]  # -1 for a root; a parent always comes before its children

    @cached_property
    def groups(self) -> tuple[range, ...]:
        """Each run of classes with one parent shares a softmax."""
        runs, start = [], 0
        for _, siblings in groupby(self.parents):
            end = start + len(list(siblings))
            runs.append(range(start, end))
            start = end
        return tuple(runs)

    @cached_property
    def children(self) -> dict[int, range]:
        """The group that decoding enters from a class: its last, but the first of the roots."""
        return {self.parents[group[0]]: group for group in self.groups} | {-1: self.groups[0]}


def read_tree(path: Path) -> Tree:
    parents: list[int] = []
    for index, line in enumerate(files.read_lines(path, errors="replace")):
        try:
            parents.append(int(line.split()[1]))
        except IndexError, ValueError:
            raise FileError(f"{path}:{index + 1}: expected a name and its parent's index") from None
        if not -1 <= parents[-1] < index:
            raise FileError(f"{path}:{index + 1}: the parent must be -1 or an earlier class")
    return Tree(tuple(parents))
