"""Layers that join, combine or rearrange the outputs of others."""

from functools import reduce
from operator import add

import numpy as np

from dn2onnx.darknet.layers.base import Shape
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
from dn2onnx.export.graph import Graph, Side, Value
from dn2onnx.export.layers.activations import activate
from dn2onnx.export.layers.dispatch import emit, needs_fixed_size


@emit.register
def route(layer: Route, g: Graph, params: Params, *inputs: Value) -> Value:
    parts = []
    for x, shape in zip(inputs, layer.inputs, strict=True):
        if layer.groups > 1:
            part = shape.channels // layer.groups
            x = x.slice(1, part * layer.group_id, part * (layer.group_id + 1))
        parts.append(x.reshape(0, -1, 1, 1) if layer.joins_flat else x)
    return g.concat(1, parts)


def _with_channels(x: Value, channels: int, wanted: int) -> Value:
    """The leading channels, or all of them and zeros."""
    if channels < wanted:
        return x.pad([0] * 4, [0, wanted - channels, 0, 0])
    return x.slice(1, 0, wanted) if channels > wanted else x


def _normalized(weights: Array, kind: str) -> Array:
    if kind == "none":
        return weights
    weights = weights.astype(np.float64)
    shares = weights.clip(0.001) if kind == "relu" else np.exp(weights - weights.max(axis=0))
    return np.asarray(shares / (shares.sum(axis=0) + 1e-4))


@emit.register
def shortcut(layer: Shortcut, g: Graph, params: Params, *inputs: Value) -> Value:
    own, terms = layer.input, []
    for x, shape in zip(inputs, layer.inputs, strict=True):
        if shape.plane == own.plane:
            terms.append(_with_channels(x, shape.channels, own.channels))
        else:
            needs_fixed_size(g)
            flat = _with_channels(x.reshape(0, shape.size, 1, 1), shape.size, own.size)
            terms.append(flat.reshape(0, *own))
    if "weights" in params:
        weights = _normalized(params["weights"], layer.normalization)[..., None, None]
        terms = [x * weight for x, weight in zip(terms, weights, strict=True)]
    return activate(layer.activation, reduce(add, terms))


@emit.register
def strided_shortcut(
    layer: StridedShortcut, g: Graph, params: Params, x: Value, source: Value
) -> Value:
    own, common, step = layer.input, layer.common, layer.own_step
    if common.plane != layer.inputs[1].plane:
        sides = g.plane(x, common)
        for axis, side in zip((2, 3), sides, strict=True):
            source = source.slice(axis, 0, side * layer.source_step, layer.source_step)
    source = _with_channels(source, layer.inputs[1].channels, own.channels) * layer.beta
    touched = np.zeros(Shape(own.channels) if common.plane == own.plane else own, bool)
    touched[: common.channels, : common.height * step : step, : common.width * step : step] = True
    if common.plane != own.plane:
        needs_fixed_size(g)
        # Each pixel takes its source pixel, or else the zero that is padded after the last.
        source = source.pad([0] * 4, [0, 0, 1, 1])
        for axis, side, count in zip((2, 3), own.plane, common.plane, strict=True):
            index, rest = np.divmod(np.arange(side), step)
            source = source.gather(axis, np.where(rest == 0, np.minimum(index, count), count))
    if layer.alpha != 1:
        x = x * np.where(touched, layer.alpha, 1.0)
    return activate(layer.activation, x + source)


@emit.register
def multiply(layer: Multiply, g: Graph, params: Params, source: Value, factor: Value) -> Value:
    return activate(layer.activation, source * factor)


def _declared_shape(layer: Reorg, g: Graph, x: Value) -> list[Side]:
    sides = g.plane(x, layer.input)
    moved = [side * layer.stride if layer.reverse else side // layer.stride for side in sides]
    return [0, layer.output.channels, *moved]


def _moved_in_two_steps(layer: Reorg, x: Value, blocks_per_row: Side) -> Value:
    """One Transpose for a block's columns, and one for its rows."""
    s = layer.stride
    if layer.reverse:
        x = x.reshape(0, s, -1, blocks_per_row).transpose(0, 2, 1, 3)
        return x.reshape(0, s, -1, blocks_per_row).transpose(0, 2, 3, 1)
    x = x.reshape(0, -1, blocks_per_row, s).transpose(0, 3, 1, 2)
    return x.reshape(0, -1, s, blocks_per_row).transpose(0, 2, 1, 3)


@emit.register
def reorg(layer: Reorg, g: Graph, params: Params, x: Value) -> Value:
    """Every variant moves blocks in a reinterpreted buffer, and only its width matters."""
    shape, s = _declared_shape(layer, g, x), layer.stride
    blocks_per_row = g.plane(x, layer.input)[1] if layer.legacy else shape[3]
    if g.traits.stops_at_rank_4:
        moved = _moved_in_two_steps(layer, x, blocks_per_row)
    elif layer.reverse:
        moved = x.reshape(0, s, s, -1, blocks_per_row).transpose(0, 3, 1, 4, 2)
    else:
        moved = x.reshape(0, -1, s, blocks_per_row, s).transpose(0, 2, 4, 1, 3)
    return moved.reshape(*shape)


@emit.register
def flatten(layer: Flatten, g: Graph, params: Params, x: Value) -> Value:
    shape, channels = _declared_shape(layer, g, x), layer.input.channels
    rows = x.reshape(0, -1, channels) if layer.reverse else x.reshape(0, channels, -1)
    return rows.transpose(0, 2, 1).reshape(*shape)


@emit.register
def extend(layer: Extend, g: Graph, params: Params, x: Value) -> Value:
    return x.reshape(0, -1, 1, 1).pad([0] * 4, [0, layer.extra, 0, 0])


@emit.register
def crop(layer: Crop, g: Graph, params: Params, x: Value) -> Value:
    for axis, side, kept in zip((2, 3), g.plane(x, layer.input), layer.output.plane, strict=True):
        start = (side - kept) // 2
        x = x.slice(axis, start, start + kept)
    return x * 2.0 - 1.0 if layer.adjust else x
