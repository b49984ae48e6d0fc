"""The reference's resize to the last bit, in strips of rows that stay in the cache."""

import math

import numpy as np

from dn2onnx.darknet.weights import Array
from dn2onnx.options import Size
from dn2onnx.reference import pictures
from dn2onnx.reference.pictures import BORDER, sample_axes, size_of

_STRIP_PIXELS = 2**14
_WORD = 8  # bytes


def to_tensor(pixels: Array, network: Size, resize: str, interpolation: str) -> Array:
    channels = pixels.shape[2]
    if 2 * channels > _WORD:
        return pictures.to_tensor(pixels, network, resize, interpolation)
    rows, columns = sample_axes(size_of(pixels), network, resize, interpolation)
    tensor = np.full((channels, network.height, network.width), BORDER, np.float32)
    filled = tensor[:, rows.place, columns.place]
    blend = _in_fixed_point if interpolation == "opencv" else _in_floats
    # At an edge both neighbours are one pixel, and what follows it in memory must not count.
    across = np.where(columns.second > columns.first, columns.weight, 0)

    strip_height = 1 + _STRIP_PIXELS // network.width
    for start in range(0, filled.shape[1], strip_height):
        strip = slice(start, start + strip_height)
        upper, lower = (_pairs(pixels, x[strip], columns.first) for x in (rows.first, rows.second))
        resized = blend(upper, lower, rows.weight[strip, None], across)
        np.divide(resized, 255, out=filled[:, strip])
    return tensor


def _pairs(pixels: Array, rows: Array, columns: Array) -> Array:
    """The bytes of those pixels and of the next ones to the right: [2, channels, rows, columns].

    One word holds both, so that a lookup for each pair does the work of one for each byte.
    """
    _, width, channels = pixels.shape
    spare_rows = [0] * math.ceil(_WORD / (width * channels))  # for the last word to end in
    lines = np.ascontiguousarray(pixels[np.append(rows, spare_rows)])
    words: Array = np.ndarray((len(rows), width), np.uint64, lines, strides=lines.strides[:2])
    picked = np.ascontiguousarray(words[:, columns])[..., None].view(np.uint8)
    pairs = picked[..., : 2 * channels].transpose(2, 0, 1)
    return pairs.reshape(2, channels, len(rows), len(columns))


def _in_floats(upper: Array, lower: Array, down: Array, across: Array) -> Array:
    upper, lower = upper.astype(np.float32, order="C"), lower.astype(np.float32, order="C")
    left, right = _blend(upper, lower, down)
    return _blend(left, right, across)


def _blend(first: Array, second: Array, weight: Array) -> Array:
    """In place, in `second`."""
    second -= first
    second *= weight
    second += first
    return second


def _in_fixed_point(upper: Array, lower: Array, down: Array, across: Array) -> Array:
    down, across = (np.rint(weight * 2048).astype(np.int32) for weight in (down, across))

    def share(pairs: Array, weight: Array) -> Array:
        left, right = pairs.astype(np.int32, order="C")
        return np.asarray((((left * (2048 - across) + right * across) >> 4) * weight) >> 16)

    return np.asarray((share(upper, 2048 - down) + share(lower, down) + 2) >> 2, np.float32)
