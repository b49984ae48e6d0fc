"""How much an int8 export's ranges cut off on a picture like those that it was trained on."""

import math
from collections.abc import Sequence
from dataclasses import replace
from typing import NamedTuple

import numpy as np

from dn2onnx import reference
from dn2onnx.darknet.layers import Layer
from dn2onnx.darknet.layers.weighted import Convolution
from dn2onnx.darknet.model import Model
from dn2onnx.darknet.weights import Array
from dn2onnx.images.samples import seeded_picture
from dn2onnx.metadata.trace import LayerTrace, Rounded
from dn2onnx.reference.activations import ACTIVATIONS

# From the first, COCO models lose about a point of mAP, and from the second two or many more.
_NOTICEABLE, LIMIT = 0.1, 0.5
_SATURATION = 0.4  # of random colours; a photograph's channels mostly move together
_SPREADS = 2  # standard deviations from the mean brightness, to the darkest and brightest parts


class Clipping(NamedTuple):
    layer: Layer  # the one that loses most
    share: float  # the change in the network's outputs, over their variation

    def explain(self) -> str | None:
        """None if it does no harm."""
        if self.share <= _NOTICEABLE:
            return None
        return (
            f"int8's ranges clip an ordinary picture, most at layer {self.layer.index}, and change "
            f"the outputs by {self.share:.0%}; calibrate on pictures as bright and as varied as "
            "those that trained the model"
        )


def trained_brightness(model: Model) -> tuple[float, float]:
    """The darkest and the brightest, from the first batch norm. Without one, 0 and 1."""
    first = model.network.layers[0]
    if not (isinstance(first, Convolution) and first.norm) or first.binary_weights:
        return 0.0, 1.0
    params = model.params[0]
    gains = params["weights"].sum(axis=(1, 2, 3), dtype=np.float64)  # on an even grey
    if not gains.any():
        return 0.0, 1.0
    mean = float(gains @ params["mean"] / (gains @ gains))
    # Edges add to every filter's variance, so the one that sees least of them is nearest.
    spread = 1 / float(np.max(np.abs(gains) / np.sqrt(params["variance"].clip(1e-30))))
    if not 0 < mean < 1:
        return 0.0, 1.0  # these statistics do not come from pictures
    return max(mean - _SPREADS * spread, 0.0), min(mean + _SPREADS * spread, 1.0)


def _stand_in(model: Model) -> Array:
    network = model.network
    pixels = seeded_picture(np.random.default_rng(0), network.size, network.input.channels)
    x = pixels.transpose(2, 0, 1).astype(np.float32)
    grey = x.mean(axis=0)
    x = grey + (x - grey) * _SATURATION
    darkest, brightest = trained_brightness(model)
    return np.asarray(np.interp(x[None], (x.min(), x.max()), (darkest, brightest)), np.float32)


def measure_clipping(model: Model, traces: Sequence[LayerTrace]) -> Clipping:
    """Runs the reference twice, once with every tensor clipped to its range."""
    by_index = {trace.index: trace for trace in traces}
    losses = {model.network.live[0]: 0.0}

    def clipped(layer: Layer, x: Array, rounded: Rounded | None, maker: int) -> Array:
        if rounded is None:
            return x
        units = by_index[maker].units if maker in by_index else None
        scale = 1.0 if units is None else units[:, None, None]
        y = np.asarray(rounded.clip(x / scale) * scale)
        losses[layer] = max(losses.get(layer, 0.0), _norm([y - x]) / _norm([x]))
        return y

    def step(layer: Layer, inputs: list[Array]) -> Array:
        params, trace = model.params[layer.index], by_index.get(layer.index)
        if trace is None:
            return reference.forward(layer, params, *inputs)
        if trace.rounded_inputs:
            operands = zip(inputs, trace.rounded_inputs, layer.sources, strict=True)
            inputs = [clipped(layer, x, rounded, source) for x, rounded, source in operands]
        if trace.rounded_sums:
            sums = reference.forward(replace(layer, activation="linear"), params, *inputs)
            y = ACTIVATIONS[layer.activation](clipped(layer, sums, trace.rounded_sums, layer.index))
        else:
            y = reference.forward(layer, params, *inputs)
        return clipped(layer, y, trace.rounded_output, layer.index)

    x = _stand_in(model)
    exact, cut = reference.run(model, x), reference.walk(model.network, x, step)
    change = _norm([a - b for a, b in zip(cut, exact, strict=True)])
    return Clipping(
        max(losses, key=losses.__getitem__), change / _norm(list(map(_variation, exact)))
    )


def _variation(y: Array) -> Array:
    """Most of a head's size is each channel's bias, which no picture changes."""
    return y if y[0, 0].size == 1 else np.asarray(y - y.mean(axis=(2, 3), keepdims=True))


def _norm(tensors: list[Array]) -> float:
    return math.hypot(*(float(np.linalg.norm(x)) for x in tensors)) + 1e-30
