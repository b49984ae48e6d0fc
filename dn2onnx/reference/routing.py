"""Layers that join, combine or rearrange, on flat buffers and by Darknet's index formulas."""

import numpy as np

from dn2onnx.darknet.layers.routing import (
    Crop,
    Extend,
    Flatten,
    Multiply,
    Reorg,
    Route,
    Shortcut,
    StridedShortcut,
)
from dn2onnx.darknet.weights import Array, Params
from dn2onnx.reference.activations import ACTIVATIONS
from dn2onnx.reference.network import forward


@forward.register
def route(layer: Route, params: Params, *inputs: Array) -> Array:
    parts = [x.reshape(len(x), layer.groups, -1)[:, layer.group_id] for x in inputs]
    return np.concatenate(parts, axis=1).reshape(-1, *layer.output)


@forward.register
def shortcut(layer: Shortcut, params: Params, *inputs: Array) -> Array:
    weights = params.get("weights")
    if weights is not None and layer.normalization != "none":
        if layer.normalization == "relu":
            weights = np.maximum(weights, 0.001)
        else:
            weights = np.exp(weights - weights.max(axis=0))
        weights = weights / (1e-4 + weights.sum(axis=0))
    y = np.zeros((len(inputs[0]), layer.output.size), np.float32)
    for index, x in enumerate(inputs):
        x = x.reshape(len(x), -1)[:, : layer.output.size]
        if weights is not None:
            by_value = weights[index].repeat(layer.output.size // weights.shape[1])
            x = x * by_value[: x.shape[1]]
        y[:, : x.shape[1]] += x
    return ACTIVATIONS[layer.activation](y.reshape(-1, *layer.output))


@forward.register
def strided_shortcut(layer: StridedShortcut, params: Params, x: Array, source: Array) -> Array:
    def touched(values: Array, step: int) -> Array:
        channels, height, width = layer.common
        return values[:, :channels, : height * step : step, : width * step : step]

    y = x.copy()
    part = touched(y, layer.own_step)
    part[...] = layer.alpha * part + layer.beta * touched(source, layer.source_step)
    return ACTIVATIONS[layer.activation](y)


@forward.register
def multiply(layer: Multiply, params: Params, source: Array, factor: Array) -> Array:
    return ACTIVATIONS[layer.activation](source * factor)


@forward.register
def reorg(layer: Reorg, params: Params, x: Array) -> Array:
    # Darknet loops over the input's shape in [reorg] and over the output's in [reorg3d].
    channels, height, width = layer.input if layer.legacy else layer.output
    s, fewer = layer.stride, channels // layer.stride**2
    k, j, i = np.ogrid[:channels, :height, :width]
    offset, channel = np.divmod(k, fewer)
    column, row = i * s + offset % s, j * s + offset // s
    spread = column + width * s * (row + height * s * channel)
    flat = x.reshape(len(x), -1)
    y = np.empty_like(flat)
    if layer.reverse:
        y[:, spread.ravel()] = flat
    else:
        y[:] = flat[:, spread.ravel()]
    return y.reshape(-1, *layer.output)


@forward.register
def flatten(layer: Flatten, params: Params, x: Array) -> Array:
    channels = layer.input.channels
    rows = x.reshape(len(x), -1, channels) if layer.reverse else x.reshape(len(x), channels, -1)
    return rows.swapaxes(1, 2).reshape(-1, *layer.output)


@forward.register
def extend(layer: Extend, params: Params, x: Array) -> Array:
    return np.pad(x.reshape(len(x), -1), [(0, 0), (0, layer.extra)])[..., None, None]


@forward.register
def crop(layer: Crop, params: Params, x: Array) -> Array:
    top, left = layer.corner
    y = x[..., top : top + layer.height, left : left + layer.width]
    return 2 * y - 1 if layer.adjust else y
