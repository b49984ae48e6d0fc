"""The numbers of an int8 export: a grid for each tensor, and rounded weights."""

from collections.abc import Mapping
from typing import NamedTuple

import numpy as np

from dn2onnx.darknet.layers import Layer
from dn2onnx.darknet.layers.base import INPUT
from dn2onnx.darknet.layers.pointwise import Identity
from dn2onnx.darknet.layers.pooling import MaxPool, Upsample
from dn2onnx.darknet.layers.routing import Reorg, Route
from dn2onnx.darknet.layers.weighted import Convolution
from dn2onnx.darknet.model import Model
from dn2onnx.darknet.weights import Array, Params
from dn2onnx.export.layers.weighted import fold
from dn2onnx.options import Traits

# x86 without VNNI adds pairs of byte products in 16 bits, and 2 * 255 * 64 just fits.
WEIGHT_STEPS = 64
_SMALL_FILTER = 300  # weights; in larger ones the rounding errors average out
_STEP_FACTORS = np.linspace(1, 1.25, 33, dtype=np.float32)
_QUANTILE = 0.9  # of the pictures' extremes: the rarest are not worth coarser steps for all
_SCALABLE = ("linear", "leaky", "relu", "relie")  # f(ax) = a f(x)
_FLAT_BELOW = {"relu": 0, "relu6": 0, "hard_mish": -2, "gelu": -4, "mish": -6, "swish": -7}


class Seen(NamedTuple):
    """One tensor on the calibration pictures; each is [pictures, channels]."""

    low: Array
    high: Array
    mean: Array


class Calibration(NamedTuple):
    outputs: Mapping[int, Seen]
    sums: Mapping[int, Seen]  # of each convolution, before its activation


class Grid(NamedTuple):
    step: float
    zero: int


class Kernel(NamedTuple):
    weights: Array  # int8
    steps: Array  # for each filter
    bias: Array
    input_means: Array  # by channel, for which the bias undoes the rounding


def is_plain_convolution(layer: Layer) -> bool:
    return isinstance(layer, Convolution) and not (layer.binary_weights or layer.blur)


def only_moves(layer: Layer) -> bool:
    """Whether each output value is one of a single input's, so that they can share a grid."""
    if isinstance(layer, MaxPool):
        return not (layer.blur or layer.zero_nonmax)
    if isinstance(layer, Upsample):
        return layer.stride > 0 and layer.scale == 1
    return isinstance(layer, Route | Reorg | Identity) and len(layer.sources) == 1


class Quantization:
    """Holds for every choice of int8 layers, so that choices can be tried."""

    def __init__(self, model: Model, seen: Calibration, traits: Traits) -> None:
        self.model, self.symmetric = model, traits.symmetric_int8
        self.rounds_sums = not (traits.symmetric_int8 or traits.fuses_int8_activations)
        network = model.network
        self.candidates = [
            layer
            for layer in network.live
            if isinstance(layer, Convolution) and is_plain_convolution(layer)
            if layer.index not in network.outputs  # rounded logits would show as rounded boxes
        ]
        first_rounded = seen.sums if self.rounds_sums else seen.outputs
        self.units = {
            layer.index: self._units(layer, first_rounded[layer.index])
            for layer in self.candidates
            if self._has_uneven_channels(layer)
        }
        self.grids = {INPUT: self._grid(INPUT, seen.outputs[INPUT])}
        for layer in network.live:
            own = self._grid(layer.index, seen.outputs[layer.index])
            self.grids[layer.index] = self.grids[layer.sources[0]] if only_moves(layer) else own
        self.sum_grids = {x.index: self._sum_grid(x, seen.sums[x.index]) for x in self.candidates}
        self.kernels = {
            x.index: self._kernel(x, seen.outputs[x.sources[0]]) for x in self.candidates
        }

    def params(self, layer: Convolution) -> Params:
        """With batch norm folded, and for inputs and outputs that count in their `units`."""
        params = self.model.params[layer.index]
        factor, bias = fold(layer, params)
        own = self.units.get(layer.index, 1.0)
        weights = params["weights"] * (factor / own).astype(np.float32)[:, None, None, None]
        if (incoming := self.units.get(layer.sources[0])) is not None:
            weights *= _by_filter(layer, incoming)[..., None, None]
        return {"weights": weights, "bias": bias / own}

    def _has_uneven_channels(self, layer: Convolution) -> bool:
        """Depthwise layers never mix channels, whose ranges then drift far apart."""
        readers = self.model.network.readers[layer.index]
        return (
            layer.activation in _SCALABLE
            and all(map(is_plain_convolution, readers))
            and any(isinstance(x, Convolution) and x.groups > 1 for x in (layer, *readers))
        )

    def _units(self, layer: Convolution, seen: Seen) -> Array:
        """What each channel is divided by, and the next layer's weights multiplied by."""
        spans = np.maximum(seen.high, -seen.low).max(axis=0)
        spans = np.maximum(spans / max(spans.max(), 1e-30), 1 / 32)  # an idle channel may yet wake
        readers = self.model.network.readers[layer.index]
        depthwise = all(self.model.params[x.index]["weights"].shape[1] == 1 for x in readers)
        # Weights that mix channels share a grid too, so they take only part of the unevenness.
        return np.asarray(spans ** (1.0 if depthwise else 0.4), np.float32)

    def _sum_grid(self, layer: Convolution, seen: Seen) -> Grid:
        # Leaky shrinks the error of a clipped negative tenfold, so more of those may be clipped.
        low_quantile = 0.6 if layer.activation == "leaky" else _QUANTILE
        return self._grid(
            layer.index, seen, low_quantile, _FLAT_BELOW.get(layer.activation, -np.inf)
        )

    def _grid(
        self, index: int, seen: Seen, low_quantile: float = _QUANTILE, floor: float = -np.inf
    ) -> Grid:
        units = self.units.get(index, 1.0)
        low = -float(np.quantile(-(seen.low / units).min(axis=1), low_quantile))
        high = float(np.quantile((seen.high / units).max(axis=1), _QUANTILE))
        low, high = min(max(low, floor), 0), max(high, 1e-12)
        if self.symmetric:
            return Grid(max(-low, high) / 127, 0)
        step = (high - low) / 255
        return Grid(step, round(-low / step))

    def _kernel(self, layer: Convolution, incoming: Seen) -> Kernel:
        source, params = layer.sources[0], self.params(layer)
        exact, bias = params["weights"], params["bias"]
        steps = np.abs(exact).max(axis=(1, 2, 3)) / WEIGHT_STEPS
        # Runtimes hold the bias as an int32 count of both steps, even for a filter of zeros.
        least = np.abs(bias) / (self.grids[source].step * 2**30) + 1e-20
        steps = np.maximum(steps, least).astype(np.float32)
        if exact[0].size <= _SMALL_FILTER:
            steps = _best_steps(exact, steps, reads_colors=source == INPUT)
        rounded = np.rint(exact / steps[:, None, None, None])
        # Rounding errors times the mean input shift the whole output, which the bias can undo.
        errors = rounded.sum(axis=(2, 3)) * steps[:, None] - exact.sum(axis=(2, 3))
        mean = incoming.mean.mean(axis=0) / self.units.get(source, 1.0)
        shift = (errors * _by_filter(layer, mean)).sum(axis=1)
        return Kernel(rounded.astype(np.int8), steps, bias - shift, mean)


def _best_steps(weights: Array, finest: Array, reads_colors: bool) -> Array:
    """Neighbouring pixels are alike, as are colours, so errors harm least where they cancel."""
    choices = finest * _STEP_FACTORS[:, None]
    steps = choices[..., None, None, None]
    errors = np.rint(weights / steps) * steps - weights
    by_channel = errors.sum(axis=(3, 4))
    harm = np.square(errors).sum(axis=(2, 3, 4)) + 2 * np.square(by_channel).sum(axis=2)
    if reads_colors:
        harm += 2 * np.square(by_channel.sum(axis=2))
    return np.asarray(choices[harm.argmin(axis=0), np.arange(len(finest))])


def _by_filter(layer: Convolution, by_channel: Array) -> Array:
    """[filters, channels of a group]: the values of the input channels that each filter reads."""
    return by_channel.reshape(layer.groups, -1).repeat(layer.filters // layer.groups, axis=0)
