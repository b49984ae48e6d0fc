"""The states of a recurrent export, for each sequence of frames that it is following."""

from collections.abc import Hashable, Iterator, Sequence
from contextlib import contextmanager

import numpy as np

from dn2onnx.darknet.layers.base import Shape
from dn2onnx.darknet.weights import Array


class Memory:
    def __init__(self, shapes: Sequence[Shape]) -> None:
        self._shapes = shapes
        self._by_sequence: dict[Hashable, list[Array]] = {}

    def recall(self, sequence: Hashable, batch: int) -> list[Array]:
        """Zeros for a sequence that starts, and for None, which stands for unrelated pictures."""
        kept = self._by_sequence.get(sequence)
        return kept or [np.zeros((batch, *shape), np.float32) for shape in self._shapes]

    def keep(self, sequence: Hashable, states: list[Array]) -> None:
        if sequence is not None:
            self._by_sequence[sequence] = states

    def clear(self) -> None:
        self._by_sequence.clear()

    @contextmanager
    def new_sequence(self) -> Iterator[Hashable]:
        sequence = object()
        try:
            yield sequence
        finally:
            self._by_sequence.pop(sequence, None)
