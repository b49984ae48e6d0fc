"""Reads a recording: what real Darknet computed for one cfg, one set of weights and one input.

recordings/README.md describes the format. Needs only numpy.
"""

import json
import struct
from collections.abc import Iterator
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import numpy as np


def positions(size: int, count: int) -> np.ndarray:
    """The flat indices at which a tensor of `size` values was sampled `count` times."""
    if size <= count:
        return np.arange(size)
    return np.random.RandomState(size).randint(0, size, count)


def uniform(seed: int, count: int, low: float, high: float) -> np.ndarray:
    """RandomState's stream is frozen by NumPy, so these values never change."""
    values = np.random.RandomState(seed).random_sample(count).astype("<f4")
    values *= np.float32(high - low)
    values += np.float32(low)
    return values


def write_weights(path: Path, header: list[int], arrays: list[list[Any]]) -> None:
    """Writes a .weights file of seeded values, one (count, low, high) entry per array."""
    major, minor, _ = header
    wide = major * 10 + minor >= 2 and max(major, minor) < 1000
    with path.open("wb") as file:
        file.write(struct.pack("<3iQ" if wide else "<3iI", *header, 64000))
        for seed, (count, low, high) in enumerate(arrays, start=1):
            file.write(uniform(seed, count, low, high))


@dataclass(frozen=True)
class Recording:
    path: Path
    meta: dict[str, Any]
    data: Any

    @classmethod
    def load(cls, path: Path) -> Recording:
        data = np.load(path)
        return cls(path, json.loads(str(data["meta"])), data)

    @property
    def cfg(self) -> Path:
        return self.path.parent / self.meta["cfg"]

    def weights(self, scratch: Path) -> Path:
        """The trained weights beside the recording, or seeded ones written into `scratch`."""
        if "weights" in self.meta:
            return self.path.parent / self.meta["weights"]
        path = scratch / f"{self.cfg.stem}.weights"
        write_weights(path, self.meta["header"], self.meta["arrays"])
        return path

    def input(self) -> np.ndarray:
        """The float32 [1, C, H, W] tensor that Darknet was given."""
        shape = (1, *self.meta["input"])
        if "input" in self.data:
            return (self.data["input"].astype(np.float32) / np.float32(255)).reshape(shape)
        return uniform(0, int(np.prod(shape)), 0, 1).reshape(shape)

    def steps(self) -> list[np.ndarray]:
        """Each call's input, from a state of zeros. The last one's outputs were recorded."""
        shape, earlier = self.input().shape, range(1, self.meta["steps"])
        size = int(np.prod(shape))
        return [*(uniform(10_000 + n, size, 0, 1).reshape(shape) for n in earlier), self.input()]

    def error(self, layer: int, output: np.ndarray) -> float:
        """The largest difference from Darknet's output of `layer`, relative to its RMS."""
        about = self.meta["layers"][layer]
        if not about["samples"]:
            raise KeyError(f"layer {layer} was not sampled")
        if output.size != about["size"]:
            return float("inf")
        start = sum(other["samples"] for other in self.meta["layers"][:layer])
        expected = self.data["samples"][start : start + about["samples"]]
        actual = output.ravel()[positions(about["size"], about["samples"])]
        worst = float(np.abs(actual - expected).max()) / max(about["rms"], 1e-12)
        return worst if np.isfinite(worst) else float("inf")


def find(*roots: Path) -> Iterator[Recording]:
    for root in roots:
        for path in [root] if root.is_file() else sorted(root.rglob("*.npz")):
            yield Recording.load(path)
