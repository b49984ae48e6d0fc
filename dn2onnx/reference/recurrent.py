"""One time step of each recurrent layer. As in Darknet, a layer holds its state with its arrays."""

from collections.abc import Callable
from functools import singledispatch
from typing import NamedTuple

import numpy as np

from dn2onnx.darknet.layers import Layer
from dn2onnx.darknet.layers.recurrent import Gru, Lstm, Recurrent, Rnn
from dn2onnx.darknet.model import Model, state_key
from dn2onnx.darknet.weights import Array, Params
from dn2onnx.reference.activations import ACTIVATIONS, logistic
from dn2onnx.reference.network import forward, walk


class Step(NamedTuple):
    output: Array
    states: list[Array]


class NetworkStep(NamedTuple):
    outputs: list[Array]
    states: list[Array]  # for `Model.with_states`, before the next call


@forward.register
def recurrent(layer: Recurrent, params: Params, x: Array) -> Array:
    return advance(layer, params, x).output


def advance(layer: Layer, params: Params, *inputs: Array) -> Step:
    """As `forward`, but also with the layer's next states. One that `params` lacks is zero."""
    if not isinstance(layer, Recurrent):
        return Step(forward(layer, params, *inputs), [])
    (x,) = inputs
    states = [
        params.get(state_key(number), np.zeros((len(x), *shape), np.float32))
        for number, shape in enumerate(layer.states)
    ]
    return step(layer, params, x, *states)


def time_step(model: Model, x: Array, compute: Callable[..., Step] = advance) -> NetworkStep:
    """`compute` stands in for `advance`."""
    states = []

    def run(layer: Layer, inputs: list[Array]) -> Array:
        output, own = compute(layer, model.params[layer.index], *inputs)
        states.extend(own)
        return output

    return NetworkStep(walk(model.network, x, run), states)


@singledispatch
def step(layer: Recurrent, params: Params, x: Array, *states: Array) -> Step:
    raise NotImplementedError(type(layer).__name__)


def _parts(layer: Recurrent, params: Params) -> Callable[[str, Array], Array]:
    def run(name: str, x: Array) -> Array:
        part, own = layer.part(name, params)
        return forward(part, own, x.reshape(len(x), *part.input))

    return run


@step.register
def rnn(layer: Rnn, params: Params, x: Array, old: Array) -> Step:
    part = _parts(layer, params)
    state = old if layer.shortcut else np.zeros_like(old)
    state = state + part("input", x) + part("state", old)
    return Step(part("output", state), [state])


@step.register
def gru(layer: Gru, params: Params, x: Array, old: Array) -> Step:
    part = _parts(layer, params)
    z = logistic(part("input_z", x) + part("state_z", old))
    r = logistic(part("input_r", x) + part("state_r", old))
    h = ACTIVATIONS[layer.candidate_activation](part("input_h", x) + part("state_h", r * old))
    output = z * old + (1 - z) * h
    return Step(output, [output])


@step.register
def lstm(layer: Lstm, params: Params, x: Array, h: Array, c: Array) -> Step:
    part, squash = _parts(layer, params), ACTIVATIONS[layer.cell_activation]
    if layer.bottleneck:
        x = squash(part("bottleneck", np.concatenate([h, x], axis=1)))
        f, i, g, o = (part(f"input_{gate}", x) for gate in "figo")
    else:
        f, i, g, o = (part(f"state_{gate}", h) + part(f"input_{gate}", x) for gate in "figo")
    if layer.peephole:
        f, i = f + part("cell_f", c), i + part("cell_i", c)
    c = logistic(f) * c + logistic(i) * squash(g)
    if layer.peephole:
        o = o + part("cell_o", c)
    h = logistic(o) * squash(c)
    if layer.cell_limit:
        c = c.clip(-layer.cell_limit, layer.cell_limit)
    output = h.copy()
    if layer.shortcut:
        half = layer.output.channels // 2
        output[:, :half] += x[:, :half]
    return Step(output, [h, c])
