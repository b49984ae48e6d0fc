"""Layers that keep the number of values and have no weights."""

import numpy as np

from dn2onnx.darknet.layers.pointwise import Activation, InstanceSegmentation, L2Norm, Lrn, Softmax
from dn2onnx.darknet.weights import Array, Params
from dn2onnx.reference import activations
from dn2onnx.reference.network import forward
from dn2onnx.reference.tree import sibling_softmax


@forward.register
def activation(layer: Activation, params: Params, x: Array) -> Array:
    return activations.ACTIVATIONS[layer.activation](x)


@forward.register
def softmax(layer: Softmax, params: Params, x: Array) -> Array:
    x = x.reshape(len(x), -1) / layer.temperature
    if layer.tree:
        y = sibling_softmax(layer.tree, x)
    else:
        y = activations.softmax(x.reshape(len(x), layer.groups, -1), axis=2)
    return y.reshape(-1, *layer.output)


@forward.register
def lrn(layer: Lrn, params: Params, x: Array) -> Array:
    squares, half, channels = layer.alpha * x * x, layer.size // 2, layer.input.channels
    norms = np.empty_like(x)
    # The running sum starts one channel short: it never adds channel `half`, yet subtracts it.
    norms[:, 0] = layer.kappa + squares[:, :half].sum(axis=1)
    for c in range(1, channels):
        norms[:, c] = norms[:, c - 1]
        leaving, entering = c - (layer.size - 1) // 2 - 1, c + half
        if leaving >= 0:
            norms[:, c] -= squares[:, leaving]
        if entering < channels:
            norms[:, c] += squares[:, entering]
    return np.asarray(x * norms**-layer.beta)


@forward.register
def l2norm(layer: L2Norm, params: Params, x: Array) -> Array:
    length = np.sqrt((x * x).sum(axis=1, keepdims=True))
    return np.asarray(x / np.where(length == 0, 1, length))


@forward.register
def iseg(layer: InstanceSegmentation, params: Params, x: Array) -> Array:
    classes, ids = np.split(x, [layer.classes], axis=1)
    return np.concatenate([activations.logistic(classes), ids], axis=1)
