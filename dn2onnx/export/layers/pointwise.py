"""Layers that keep the number of values and have no weights."""

import numpy as np

from dn2onnx.darknet.layers.pointwise import Activation, InstanceSegmentation, L2Norm, Lrn, Softmax
from dn2onnx.darknet.weights import Params
from dn2onnx.export.graph import Graph, Value
from dn2onnx.export.layers.activations import activate
from dn2onnx.export.layers.dispatch import emit
from dn2onnx.export.layers.tree import sibling_softmax


@emit.register
def activation(layer: Activation, g: Graph, params: Params, x: Value) -> Value:
    return activate(layer.activation, x)


@emit.register
def softmax(layer: Softmax, g: Graph, params: Params, x: Value) -> Value:
    x = x / layer.temperature
    if layer.tree:
        y = sibling_softmax(layer.tree, x.reshape(0, -1, 1))
    else:
        y = g.op("Softmax", x.reshape(0, layer.groups, -1), axis=2)
    return y.reshape(0, -1, 1, 1)


@emit.register
def lrn(layer: Lrn, g: Graph, params: Params, x: Value) -> Value:
    """ONNX's LRN differs: Darknet subtracts one fixed channel from every window."""
    channels, half = layer.input.channels, layer.size // 2
    squares = x * x
    padded = squares.pad([0, (layer.size - 1) // 2, 0, 0], [0, half, 0, 0])
    sums = sum(padded.slice(1, start, start + channels) for start in range(layer.size))
    if half < channels:
        sums = sums - squares.slice(1, half, half + 1)
    return x * g.op("Pow", sums * layer.alpha + layer.kappa, -layer.beta)


@emit.register
def l2norm(layer: L2Norm, g: Graph, params: Params, x: Value) -> Value:
    return x / g.op("Max", x.reduce("L2", 1), float(np.finfo(np.float32).tiny))


@emit.register
def iseg(layer: InstanceSegmentation, g: Graph, params: Params, x: Value) -> Value:
    classes, ids = x.slices(1, layer.classes, layer.input.channels - layer.classes)
    return g.concat(1, [g.op("Sigmoid", classes), ids])
