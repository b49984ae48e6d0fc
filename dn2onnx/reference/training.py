"""Batch norm's training side: batch statistics, and the rolling update."""

from collections.abc import Iterable

import numpy as np

from dn2onnx.darknet.layers import Layer
from dn2onnx.darknet.layers.weighted import Affine
from dn2onnx.darknet.model import Model
from dn2onnx.darknet.weights import Array, Params
from dn2onnx.reference.network import forward, walk
from dn2onnx.reference.weighted import finish, linear

KEPT = 0.99  # of the rolling statistics, at each step


def train_layer(layer: Layer, params: Params, *inputs: Array) -> tuple[Array, Params]:
    """Return a layer's output in training mode, and `params` with the batch's own statistics."""
    if not (isinstance(layer, Affine) and layer.norm):
        return forward(layer, params, *inputs), params
    y = linear(layer, params, *inputs)
    count = y.size // layer.filters
    mean = y.mean(axis=(2, 3)).mean(axis=0)
    variance = np.square(y - mean[:, None, None]).sum(axis=(2, 3)).sum(axis=0) / (count - 1)
    params = params | {"mean": mean, "variance": variance}
    return finish(layer, params, y), params


def train_forward(model: Model, x: Array) -> tuple[list[Array], Array]:
    """The outputs with each batch norm on the batch's own statistics, and those statistics.

    They are laid out as `Model.statistics`; a layer that does not run keeps its stored ones.
    """
    used = {layer.index: model.params[layer.index] for layer in model.normalized}

    def step(layer: Layer, inputs: list[Array]) -> Array:
        y, params = train_layer(layer, model.params[layer.index], *inputs)
        if layer.index in used:
            used[layer.index] = params
        return y

    outputs = walk(model.network, x, step)
    by_name = [np.concatenate([p[name] for p in used.values()]) for name in ("mean", "variance")]
    return outputs, np.stack(by_name)


def roll(rolling: Array, batch: Array) -> Array:
    return KEPT * rolling + (1 - KEPT) * batch


def estimate_statistics(model: Model, batches: Iterable[Array]) -> Array:
    """Rolling statistics from these batches alone.

    Darknet needs hundreds of steps to forget where it started. Starting from zero, and dividing
    by the weight that the batches have gained, leaves no trace of it after even one.
    """
    rolling, gained = np.zeros(model.statistics.shape), np.zeros(1)
    for x in batches:
        _, statistics = train_forward(model, x)
        rolling = roll(rolling, statistics)
        gained = roll(gained, np.ones(1))
    return (rolling / gained).astype(np.float32)
