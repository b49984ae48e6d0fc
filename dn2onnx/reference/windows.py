"""Sliding windows, for convolutions and pools."""

from collections.abc import Iterator

import numpy as np

from dn2onnx.darknet.layers.base import Blur, Shape
from dn2onnx.darknet.weights import Array


def taps(x: Array, size: int, strides: tuple[int, int], plane: tuple[int, int]) -> Iterator[Array]:
    """For each tap of a sliding window, row by row, its value at all `plane` positions."""
    (stride_y, stride_x), (height, width) = strides, plane
    for y in range(size):
        for column in range(size):
            yield x[..., y::stride_y, column::stride_x][..., :height, :width]


def padded(x: Array, before: int, after: int, value: float = 0.0) -> Array:
    if not before + after:
        return x
    *outer, height, width = x.shape
    y = np.full((*outer, before + height + after, before + width + after), value, x.dtype)
    y[..., before : before + height, before : before + width] = x
    return y


def blurred(x: Array, blur: Blur | None) -> Array:
    if blur is None:
        return x
    weights = [1 / 4] * 4 if blur.size == 2 else [w / 16 for w in (1, 2, 1, 2, 4, 2, 1, 2, 1)]
    plane = blur.shape(Shape(*x.shape[1:])).plane
    values = taps(padded(x, blur.padding, blur.padding), blur.size, blur.strides, plane)
    return np.asarray(sum(weight * tap for weight, tap in zip(weights, values, strict=True)))
