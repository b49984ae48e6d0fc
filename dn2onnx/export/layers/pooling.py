"""Layers that shrink or enlarge an image without weights."""

import numpy as np

from dn2onnx.darknet.layers.pooling import (
    AvgPool,
    DepthMaxPool,
    LocalAvgPool,
    MaxPool,
    Pool,
    Upsample,
)
from dn2onnx.darknet.weights import Params
from dn2onnx.export.graph import Graph, Value
from dn2onnx.export.layers.dispatch import emit
from dn2onnx.export.layers.weighted import blur


def _pool(op: str, layer: Pool, g: Graph, x: Value) -> Value:
    before = layer.padding // 2
    after = [layer.padding - before] * 2
    if g.options.size != "dynamic":
        # Padding that no window reaches is left out, because some runtimes dislike uneven pads.
        sides = zip(layer.input.plane, layer.pooled.plane, layer.strides, strict=True)
        overhangs = [(out - 1) * stride + layer.size - before - side for side, out, stride in sides]
        after = [max(before, overhang) for overhang in overhangs]
    pads = [before, before, *after]
    return g.op(op, x, kernel_shape=[layer.size] * 2, strides=layer.strides, pads=pads)


@emit.register
def maxpool(layer: MaxPool, g: Graph, params: Params, x: Value) -> Value:
    y = _pool("MaxPool", layer, g, x)
    if layer.zero_nonmax:
        y = g.op("Where", g.op("Equal", y, x), y, 0.0)
    return blur(g, y, layer.blur, layer.input.channels)


@emit.register
def depth_maxpool(layer: DepthMaxPool, g: Graph, params: Params, x: Value) -> Value:
    first = np.arange(layer.channels)[:, None]
    members = first + np.arange(0, layer.input.channels, layer.channels)
    members = np.where(members < layer.input.channels, members, first)
    return x.gather(1, members).reduce("Max", 2, keep=False)


@emit.register
def local_avgpool(layer: LocalAvgPool, g: Graph, params: Params, x: Value) -> Value:
    return _pool("AveragePool", layer, g, x)


@emit.register
def avgpool(layer: AvgPool, g: Graph, params: Params, x: Value) -> Value:
    return g.op("GlobalAveragePool", x)


@emit.register
def upsample(layer: Upsample, g: Graph, params: Params, x: Value) -> Value:
    s = abs(layer.stride)
    if layer.stride < 0:
        return g.op("AveragePool", x, kernel_shape=[s, s], strides=[s, s]) * (layer.scale * s * s)
    scaled: Value = x * layer.scale
    return scaled.resize(
        scales=g.constant([1, 1, s, s], np.float32),
        sizes=None,
        mode="nearest",
        nearest_mode="floor",
        coordinate_transformation_mode="asymmetric",
    )
