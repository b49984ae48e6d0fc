"""Runs a network layer by layer."""

from collections.abc import Callable
from functools import singledispatch

import numpy as np

from dn2onnx.darknet.layers import Layer
from dn2onnx.darknet.layers.base import INPUT
from dn2onnx.darknet.model import Model
from dn2onnx.darknet.network import Network
from dn2onnx.darknet.weights import Array, Params


@singledispatch
def forward(layer: Layer, params: Params, *inputs: Array) -> Array:
    """One layer's output. Each kind of layer registers its own function."""
    raise NotImplementedError(type(layer).__name__)


def walk[T](network: Network, x: T, step: Callable[[Layer, list[T]], T]) -> list[T]:
    """Calls `step` on each live layer, holding only the tensors that are still needed."""
    values = {INPUT: x}
    last_reader = {source: layer for layer in network.live for source in layer.sources}
    for layer in network.live:
        with np.errstate(all="ignore"):  # as in C, overflow gives infinity and 0/0 gives NaN
            values[layer.index] = step(layer, [values[source] for source in layer.sources])
        for source in set(layer.sources).difference(network.outputs):
            if last_reader[source] is layer:
                del values[source]
    return [values[index] for index in network.outputs]


def run(model: Model, x: Array) -> list[Array]:
    """The tensors that enter the heads, or else the network's one output."""
    return walk(model.network, x, lambda layer, xs: forward(layer, model.params[layer.index], *xs))
