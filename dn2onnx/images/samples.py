"""Seeded choices of pictures, and seeded stand-ins for them."""

import hashlib
import random
from collections.abc import Iterable, Iterator
from pathlib import Path

import numpy as np

from dn2onnx import files
from dn2onnx.darknet.weights import Array
from dn2onnx.errors import FileError
from dn2onnx.images import find_pictures
from dn2onnx.options import Size


def shuffled_pictures(folder: Path) -> list[Path]:
    if not files.is_folder(folder):
        raise FileError(f"{folder}: not a folder of pictures")
    return shuffle(find_pictures(folder))


def shuffle(paths: Iterable[Path]) -> list[Path]:
    """Return the paths in a seeded random order."""
    rng = random.Random(0)  # only random() is promised to stay the same across Pythons
    return sorted(paths, key=lambda _: rng.random())


def distinct(pictures: Iterable[Path]) -> Iterator[Path]:
    """Without the copies of earlier ones."""
    digests = set()
    for path in pictures:
        with files.accessing(path):
            digest = hashlib.sha256(path.read_bytes()).digest()
        if digest not in digests:
            digests.add(digest)
            yield path


def seeded_picture(rng: np.random.Generator, size: Size, channels: int) -> Array:
    """Grainy rectangles of all sizes. Pure noise averages out, and leaves deep layers idle."""
    width, height = size
    picture = np.empty((height, width, channels), np.float32)
    picture[:] = rng.uniform(40, 215, channels)
    for share in np.geomspace(0.8, 0.03, 40):
        h, w = np.ceil(share * rng.uniform(0.3, 1, 2) * (height, width)).astype(int)
        y, x = rng.integers(0, (height - h + 1, width - w + 1))
        picture[y : y + h, x : x + w] = rng.uniform(20, 235, channels)
    picture += 40 * rng.random(picture.shape, np.float32) - 20
    return picture.astype(np.uint8)
