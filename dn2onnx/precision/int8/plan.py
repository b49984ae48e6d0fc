"""int8 as QuantizeLinear and DequantizeLinear nodes, placed as each runtime fuses them.

TensorRT wants only a convolution's inputs quantized, symmetrically, and does the rest itself.
onnxruntime uses an integer kernel only for a node with both around it, so there the tensors
between convolutions stay in bytes too. OpenVINO takes those, and an activation before the rounding.
"""

from collections.abc import Collection
from dataclasses import dataclass, replace
from functools import partial

import numpy as np

from dn2onnx.darknet.layers import Layer
from dn2onnx.darknet.layers.base import INPUT
from dn2onnx.darknet.layers.pooling import MaxPool
from dn2onnx.darknet.layers.routing import Route, Shortcut
from dn2onnx.darknet.layers.weighted import Convolution
from dn2onnx.export import Plan
from dn2onnx.export.graph import Graph, Value
from dn2onnx.export.layers import emit
from dn2onnx.export.layers.activations import activate, usual_mish
from dn2onnx.export.layers.weighted import convolve
from dn2onnx.metadata.tensors import RESCALED
from dn2onnx.metadata.trace import LayerTrace, Rounded, Weights
from dn2onnx.precision.int8.quantize import Grid, Quantization, is_plain_convolution, only_moves

# onnxruntime has no integer kernel for these.
_SLOW_ACTIVATIONS = ("mish", "swish", "hard_mish", "gelu")


@dataclass
class _Written:
    """The steps of a layer in bytes, whose last gets its name only later."""

    rounded_inputs: list[Value | None]
    weights: Weights | None = None
    sums: Value | None = None


class Int8(Plan):
    def __init__(self, numbers: Quantization, chosen: Collection[Layer]) -> None:
        super().__init__(numbers.model, [layer.index for layer in chosen])
        self._numbers = numbers
        self._count_type = np.dtype(np.int8 if numbers.symmetric else np.uint8)
        self._readers = numbers.model.network.readers
        self._in_bytes = self.reduced if numbers.symmetric else self._with_carriers()
        self._on_grid: dict[Value, Grid] = {}
        self._written: dict[int, _Written] = {}

    def _with_carriers(self) -> set[int]:
        """The chosen layers, and those that only pass values from some of them to others."""
        live, fed, needed = self.model.network.live, set(self.reduced), set(self.reduced)
        for layer in live:
            if _carries(layer) and fed.issuperset(layer.sources):
                fed.add(layer.index)
        for layer in reversed(live):
            if layer.index in fed and any(x.index in needed for x in self._readers[layer.index]):
                needed.add(layer.index)
        return needed

    def _activates_after_pooling(self, layer: Layer) -> bool:
        """The order does not matter to a rising function, and a pool leaves it less to do.

        In floats, it keeps onnxruntime from rounding before the pool, whose bytes it pools slowly.
        """
        readers = self._readers[layer.index]
        is_leaky = is_plain_convolution(layer) and layer.activation == "leaky"
        if not (self._numbers.rounds_sums and is_leaky and len(readers) == 1):
            return False
        (pool,) = readers
        if not (isinstance(pool, MaxPool) and only_moves(pool)):
            return False
        return self._passes_bytes_on(pool)

    def name(self, layer: Layer) -> str | None:
        if self._activates_after_pooling(layer):
            return None
        return layer.name + RESCALED if layer.index in self._numbers.units else layer.name

    def write(self, layer: Layer, g: Graph, *inputs: Value) -> Value:
        numbers = self._numbers
        if layer.index not in self._in_bytes:
            return self._in_floats(layer, g, *inputs)

        given, inputs = inputs, tuple(map(self._on_grid_of, layer.sources, inputs, strict=True))
        pairs = zip(inputs, given, strict=True)
        self._written[layer.index] = _Written([None if new is old else new for new, old in pairs])
        if isinstance(layer, Convolution):
            y = self._convolution(layer, g, *inputs)
        else:
            y = super().write(layer, g, *inputs)
            if source := self._awaiting_activation(layer):
                y = activate(source.activation, self._round(y, numbers.sum_grids[source.index]))
        if y in self._on_grid or numbers.symmetric or not self._passes_bytes_on(layer):
            return y
        return self._round(y, numbers.grids[layer.index])

    def _in_floats(self, layer: Layer, g: Graph, *inputs: Value) -> Value:
        numbers = self._numbers
        if self._activates_after_pooling(layer):
            layer = replace(layer, activation="linear")
        is_rescaled = any(index in numbers.units for index in (layer.index, *layer.sources))
        if is_rescaled and isinstance(layer, Convolution):
            return emit(replace(layer, norm=None), g, numbers.params(layer), *inputs)
        y = super().write(layer, g, *inputs)
        source = self._awaiting_activation(layer)
        return activate(source.activation, y) if source else y

    def _awaiting_activation(self, pool: Layer) -> Layer | None:
        """Its source, if that has left its activation to it."""
        if pool.sources[0] == INPUT:
            return None
        source = self.model.network.layers[pool.sources[0]]
        return source if self._activates_after_pooling(source) else None

    def _passes_bytes_on(self, layer: Layer) -> bool:
        return any(reader.index in self._in_bytes for reader in self._readers[layer.index])

    def trace(self, layer: Layer, y: Value) -> LayerTrace:
        trace = replace(super().trace(layer, y), units=self._numbers.units.get(layer.index))
        is_pending = self._activates_after_pooling(layer)
        if is_pending:
            trace = replace(trace, tensor=None)
        if (written := self._written.get(layer.index)) is None:
            return trace
        trace = replace(
            trace,
            precision="int8",
            rounded_inputs=tuple(map(self._rounded, written.rounded_inputs)),
            weights=written.weights,
            rounded_sums=self._rounded(written.sums),
        )
        return trace if is_pending else replace(trace, rounded_output=self._rounded(y))

    def _rounded(self, x: Value | None) -> Rounded | None:
        if x is None or x not in self._on_grid:
            return None
        step, zero = self._on_grid[x]
        counts = np.iinfo(self._count_type)
        return Rounded(x.name, float(np.float32(step)), counts.min - zero, counts.max - zero)

    def _on_grid_of(self, source: int, x: Value) -> Value:
        if x in self._on_grid:
            return x
        return x.graph.once((x, "int8"), partial(self._round, x, self._numbers.grids[source]))

    def _round(self, x: Value, grid: Grid) -> Value:
        return self._from_counts(self._to_counts(x, grid), grid)

    def _to_counts(self, x: Value, grid: Grid) -> Value:
        g = x.graph
        return g.op("QuantizeLinear", x, *self._constants(g, grid), dtype=self._count_type)

    def _from_counts(self, counts: Value, grid: Grid) -> Value:
        g = counts.graph
        y = g.op("DequantizeLinear", counts, *self._constants(g, grid), dtype=np.float32)
        self._on_grid[y] = grid
        return y

    def _constants(self, g: Graph, grid: Grid) -> tuple[Value, Value]:
        return g.constant(grid.step, np.float32), g.constant(grid.zero, self._count_type)

    def _looked_up(self, layer: Convolution, sums: Value) -> Value:
        """From a table of the 256 results, which the runtime works out as it loads."""
        g, grid, own = sums.graph, self._on_grid[sums], self._numbers.grids[layer.index]
        each_sum = g.constant((np.arange(256) - grid.zero) * np.float32(grid.step), np.float32)
        table = self._to_counts(activate(layer.activation, each_sum), own)
        # onnxruntime has its bytes with the channels last, so both transposes cancel its own.
        counts = self._to_counts(sums, grid).transpose(0, 2, 3, 1).reshape(0, 0, -1)
        # A Gather from the one table would be slower than the floats.
        tables = g.op("Expand", table, g.vector([*g.sides(counts, 0, 1), 256]))
        y = g.op("GatherElements", tables, counts.cast(np.int32), axis=2)
        return self._from_counts(y.reshape(0, 0, -1, layer.filters).transpose(0, 3, 1, 2), own)

    def _convolution(self, layer: Convolution, g: Graph, x: Value) -> Value:
        numbers, written = self._numbers, self._written[layer.index]
        kernel = numbers.kernels[layer.index]
        counts = g.constant(kernel.weights, np.int8, "weights")
        steps = g.constant(kernel.steps, np.float32, "steps")
        if g.traits.int8_channels_in_fours and layer.input.channels == 3 and layer.groups == 1:
            grid = self._on_grid[x]
            x = self._from_counts(_with_fourth_channel(self._to_counts(x, grid)), grid)
            weights = _dequantized(_with_fourth_channel(counts), steps, layer.filters)
        else:
            weights = _dequantized(counts, steps, layer.filters)
        if not numbers.rounds_sums:
            bias = g.constant(kernel.bias, np.float32, "bias")
            written.weights = Weights(counts.name, steps.name, bias.name, None, kernel.input_means)
            sums = convolve(layer, x, weights, bias)
            if layer.activation == "mish":
                return usual_mish(sums)
            return activate(layer.activation, sums)

        both_steps = kernel.steps * np.float32(numbers.grids[layer.sources[0]].step)
        bias = g.constant(np.rint(kernel.bias / both_steps), np.int32, "bias")
        bias_steps = g.constant(both_steps, np.float32, "steps")
        names = counts.name, steps.name, bias.name, bias_steps.name
        written.weights = Weights(*names, kernel.input_means)
        sums = convolve(layer, x, weights, _dequantized(bias, bias_steps, layer.filters))
        y = written.sums = self._round(sums, numbers.sum_grids[layer.index])
        if self._activates_after_pooling(layer):
            return y
        is_slow = layer.activation in _SLOW_ACTIVATIONS and g.traits.looks_up_int8_activations
        if is_slow and self._passes_bytes_on(layer):
            return self._looked_up(layer, y)
        return activate(layer.activation, y)


def _carries(layer: Layer) -> bool:
    """Whether it only moves, joins or adds values, which bytes can do."""
    adds = isinstance(layer, Shortcut) and not layer.stored and layer.activation == "linear"
    return only_moves(layer) or adds or isinstance(layer, Route)


def _dequantized(counts: Value, steps: Value, filters: int) -> Value:
    g = counts.graph
    zeros = g.constant(np.zeros(filters), counts.dtype)
    return g.op("DequantizeLinear", counts, steps, zeros, dtype=np.float32, axis=0)


def _with_fourth_channel(counts: Value) -> Value:
    return counts.graph.op("Pad", counts, [0, 0, 0, 0, 0, 1, 0, 0])
