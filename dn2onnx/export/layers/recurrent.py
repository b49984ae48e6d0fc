"""One time step of each recurrent layer, from the nodes of its parts.

ONNX's own RNN, GRU and LSTM have no place for Darknet's activations inside the parts, and none
convolves.
"""

from collections.abc import Callable

from dn2onnx.darknet.layers.recurrent import Crnn, Gru, Lstm, Recurrent, Rnn
from dn2onnx.darknet.weights import Params
from dn2onnx.export.graph import Graph, Value
from dn2onnx.export.layers.activations import activate
from dn2onnx.export.layers.dispatch import emit, needs_fixed_size


def _parts(layer: Recurrent, g: Graph, params: Params) -> Callable[[str, Value], Value]:
    def write(name: str, x: Value) -> Value:
        part, own = layer.part(name, params)
        with g.inner_scope(name):
            return emit(part, g, own, x)

    return write


@emit.register
def rnn(layer: Rnn, g: Graph, params: Params, x: Value) -> Value:
    part, (old,) = _parts(layer, g, params), g.states[layer.index]
    if isinstance(layer, Crnn) and layer.swaps_sides:
        needs_fixed_size(g)
        x = x.reshape(0, layer.input.channels, *layer.output.plane)
    state = part("input", x) + part("state", old)
    if layer.shortcut:
        state = state + old
    g.states[layer.index] = [state]
    return part("output", state)


@emit.register
def gru(layer: Gru, g: Graph, params: Params, x: Value) -> Value:
    part, (old,) = _parts(layer, g, params), g.states[layer.index]
    keep, reset = (
        g.op("Sigmoid", part(f"input_{gate}", x) + part(f"state_{gate}", old)) for gate in "zr"
    )
    sums = part("input_h", x) + part("state_h", reset * old)
    candidate = activate(layer.candidate_activation, sums)
    state = candidate + keep * (old - candidate)
    g.states[layer.index] = [state]
    return state


@emit.register
def lstm(layer: Lstm, g: Graph, params: Params, x: Value) -> Value:
    part, (old, cell) = _parts(layer, g, params), g.states[layer.index]
    if layer.bottleneck:
        x = activate(layer.cell_activation, part("bottleneck", g.concat(1, [old, x])))

    def sums(gate: str) -> Value:
        y = part(f"input_{gate}", x)
        return y if layer.bottleneck else y + part(f"state_{gate}", old)

    def opening(gate: str, cell: Value) -> Value:
        y = sums(gate)
        return g.op("Sigmoid", y + part(f"cell_{gate}", cell) if layer.peephole else y)

    candidate = activate(layer.cell_activation, sums("g"))
    cell = opening("f", cell) * cell + opening("i", cell) * candidate
    kept_cell = _clamped(cell, layer.cell_limit) if layer.cell_limit else cell
    state = opening("o", cell) * activate(layer.cell_activation, cell)
    g.states[layer.index] = [state, kept_cell]
    if not layer.shortcut:
        return state
    half = layer.output.channels // 2
    first, second = state.slices(1, half, half)
    return g.concat(1, [first + x.slice(1, 0, half), second])


def _clamped(x: Value, limit: float) -> Value:
    """Not a Clip, which OpenCV 4.5 takes for relu6. Values inside the limit keep every bit."""
    return x - x.graph.op("Relu", x - limit) + x.graph.op("Relu", -limit - x)
