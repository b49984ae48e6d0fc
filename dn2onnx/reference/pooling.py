"""Layers that shrink or enlarge an image without weights."""

from functools import reduce

import numpy as np

from dn2onnx.darknet.layers.pooling import (
    AvgPool,
    DepthMaxPool,
    LocalAvgPool,
    MaxPool,
    Pool,
    Upsample,
)
from dn2onnx.darknet.weights import Array, Params
from dn2onnx.reference.network import forward
from dn2onnx.reference.windows import blurred, padded, taps


def _pool(layer: Pool, x: Array, combine: np.ufunc, outside: float) -> Array:
    before = layer.padding // 2
    x = padded(x, before, layer.padding - before, outside)
    return reduce(combine, taps(x, layer.size, layer.strides, layer.pooled.plane))


@forward.register
def maxpool(layer: MaxPool, params: Params, x: Array) -> Array:
    y = _pool(layer, x, np.maximum, -np.inf)
    return blurred(np.where(y == x, y, 0) if layer.zero_nonmax else y, layer.blur)


@forward.register
def depth_maxpool(layer: DepthMaxPool, params: Params, x: Array) -> Array:
    return np.stack([x[:, g :: layer.channels].max(axis=1) for g in range(layer.channels)], axis=1)


@forward.register
def local_avgpool(layer: LocalAvgPool, params: Params, x: Array) -> Array:
    return _pool(layer, x, np.add, 0) / _pool(layer, np.ones_like(x[0, 0]), np.add, 0)


@forward.register
def avgpool(layer: AvgPool, params: Params, x: Array) -> Array:
    return np.asarray(x.mean(axis=(2, 3), keepdims=True))


@forward.register
def upsample(layer: Upsample, params: Params, x: Array) -> Array:
    s = abs(layer.stride)
    if layer.stride > 0:
        return (layer.scale * x).repeat(s, axis=2).repeat(s, axis=3)
    return layer.scale * reduce(np.add, taps(x, s, (s, s), layer.output.plane))
