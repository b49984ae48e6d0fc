"""fp16: each layer runs in it unless its numbers might not fit."""

from collections import defaultdict
from functools import partial

import numpy as np

from dn2onnx import reference
from dn2onnx.darknet.layers import Layer
from dn2onnx.darknet.layers.base import INPUT
from dn2onnx.darknet.layers.pointwise import L2Norm, Lrn, Softmax
from dn2onnx.darknet.layers.weighted import Affine, Convolution
from dn2onnx.darknet.model import Model
from dn2onnx.darknet.weights import Array, Params
from dn2onnx.export import Plan
from dn2onnx.export.graph import Graph, Value
from dn2onnx.export.layers.weighted import fold
from dn2onnx.images.samples import seeded_picture
from dn2onnx.precision.base import Job, Precision
from dn2onnx.precision.standard import Standard
from dn2onnx.reference.pictures import to_tensor
from dn2onnx.reference.weighted import finish, linear

# fp16 ends at 65,504, and starts to lose digits below 6e-5. Other pictures get 32 times the room.
_LARGEST, _SMALLEST = 2**11, 2**-9


class Half(Plan):
    def write(self, layer: Layer, g: Graph, *inputs: Value) -> Value:
        dtype = np.float16 if layer.index in self.reduced else np.float32
        cast = [g.once((x, dtype), partial(x.cast, dtype)) for x in inputs]
        return super().write(layer, g, *cast)


def _plan(job: Job) -> Plan:
    model, peaks = job.model, _measure_peaks(job.model)
    reduced = {
        layer.index
        for layer in model.network.live
        if all(_fits(peaks[index]) for index in (layer.index, *layer.sources))
        and _suits(layer, model.params[layer.index])
    }
    return Half(model, reduced)


def _measure_peaks(model: Model) -> dict[int, float]:
    """The largest magnitude in each layer, before or after any step of it."""
    network, peaks = model.network, defaultdict(float, {INPUT: 1.0})

    def note(layer: Layer, y: Array) -> None:
        peaks[layer.index] = np.max([peaks[layer.index], y.max(), -y.min()])

    def step(layer: Layer, inputs: list[Array]) -> Array:
        params = model.params[layer.index]
        if isinstance(layer, Affine):
            sums = linear(layer, params, *inputs)
            note(layer, sums)
            y = finish(layer, params, sums)
        else:
            y = reference.forward(layer, params, *inputs)
        note(layer, y)
        return y

    picture = seeded_picture(np.random.default_rng(0), network.size, network.input.channels)
    # Full contrast drives the first layers harder than a photograph does.
    stark = np.where(picture > 127, 255, 0).astype(np.uint8)
    for pixels in (picture, stark):
        reference.walk(network, to_tensor(pixels, network.size, "stretch", "darknet")[None], step)
    return peaks


def _fits(magnitude: float) -> bool:
    return _SMALLEST < magnitude < _LARGEST


def _suits(layer: Layer, params: Params) -> bool:
    sums_squares_or_exponentials = isinstance(layer, Lrn | L2Norm | Softmax)
    if sums_squares_or_exponentials or layer.activation.startswith("normalize"):
        return False
    if layer.states:
        return False  # its rounding would build up for as long as a video lasts
    if isinstance(layer, Convolution) and layer.binary_input:
        return False  # a tiny value must keep its sign
    if "weights" not in params:
        return True
    largest = max(params["weights"].max(), -params["weights"].min())
    if not isinstance(layer, Affine):
        return _fits(largest)
    factor, bias = fold(layer, params)
    largest_folded = largest * np.abs(factor).max()
    return _fits(largest) and _fits(largest_folded) and np.abs(bias).max() < _LARGEST


PRECISION = Precision(
    plan=_plan, standard=Standard(tolerance=1e-2, ceiling=0.1, rounding=5e-4, score_floor=0.1)
)
