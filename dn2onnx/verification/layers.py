"""Checks each layer on the file's own inputs to it, so that no error builds up with depth."""

from collections.abc import Iterable, Iterator, Mapping, Sequence
from dataclasses import replace
from typing import NamedTuple

import numpy as np

from dn2onnx import reference
from dn2onnx.darknet.layers import Layer
from dn2onnx.darknet.layers.weighted import Convolution
from dn2onnx.darknet.model import Model
from dn2onnx.darknet.weights import Array, Params
from dn2onnx.metadata.trace import LayerTrace, Rounded, Trace
from dn2onnx.precision import Standard
from dn2onnx.reference.activations import ACTIVATIONS
from dn2onnx.reference.recurrent import advance
from dn2onnx.verification import quantized
from dn2onnx.verification.findings import Finding, judged
from dn2onnx.verification.measures import CURVE_FLOOR, Gap, broken, tensor_gap
from dn2onnx.verification.nodes import Nodes
from dn2onnx.verification.report import Check

_STRAIGHT = ("linear", "leaky", "relu", "relu6", "relie", "ramp", "hardtan", "lhtan")


def layer_gap(layer: Layer, actual: Array, expected: Array, standard: Standard) -> Gap:
    is_curved = layer.activation not in _STRAIGHT or layer.states  # gates are logistic
    floor = CURVE_FLOOR if is_curved else 0.0
    return tensor_gap(actual, expected, floor, mean=standard.on_average)


def float_finding(
    layer: Layer,
    params: Params,
    inputs: list[Array],
    gap: Gap,
    standard: Standard,
    state: int | None = None,
) -> Finding:
    """For the layer's output, or for one of its next states."""

    def compute(params: Params, inputs: Iterable[Array]) -> Array:
        output, states = advance(layer, params, *inputs)
        return output if state is None else states[state]

    def spread(draw: int) -> float:
        rng = np.random.default_rng(draw)
        shaken = standard.shake_params(params, rng)
        y = compute(shaken, (standard.shake(x, rng) for x in inputs))
        return layer_gap(layer, y, compute(params, inputs), standard).error

    # One layer has less to amplify than a whole network.
    return judged(gap, replace(standard, ceiling=standard.ceiling / 2), spread)


class Held(NamedTuple):
    """A layer's output as the file holds it."""

    values: Array  # in the reference's form and units
    standard: Standard  # to which the next layer's input is known
    units: Array | None = None
    grid: Rounded | None = None

    @property
    def in_units(self) -> Array:
        return _divided(self.values, self.units)


def _divided(x: Array, units: Array | None) -> Array:
    return x if units is None else x / units[:, None, None]


def _multiplied(x: Array, units: Array | None) -> Array:
    return x if units is None else x * units[:, None, None]


def fits(trace: LayerTrace, layer: Layer) -> bool:
    """Whether the record could be of this layer. One from another cfg may not."""
    means = trace.weights.input_means if trace.weights else None
    return (
        len(trace.rounded_inputs) in (0, len(layer.sources))
        and (trace.units is None or len(trace.units) == layer.output.channels)
        and (means is None or len(means) == layer.input.channels)
        and (trace.weights is None or isinstance(layer, Convolution))
    )


class LayerJudge:
    def __init__(self, nodes: Nodes, trace: Trace, single: Standard, half: Standard) -> None:
        """`single` is for layers in float32, and `half` for those in float16."""
        self._nodes, self._single, self._half = nodes, single, half
        self._traces = {layer.index: layer for layer in trace.layers}
        self._checked_kernels: set[int] = set()

    def check(
        self, model: Model, x: Array, taps: Mapping[str, Array], next_states: Sequence[Array]
    ) -> tuple[list[Check], list[Held]]:
        """Also returns the network's outputs. `model` holds the states that the file was fed."""
        checks, unchecked = [], iter(next_states)

        def step(layer: Layer, inputs: list[Held]) -> Held:
            findings: list[Finding] = []
            params = model.params[layer.index]
            held = self._follow(layer, params, inputs, taps, findings)
            if layer.states:
                findings += self._state_findings(layer, params, inputs[0], unchecked)
            if findings:
                own = (finding.at("layer", model.network, layer) for finding in findings)
                checks.append(max(own, key=lambda check: check.severity))
            return held

        return checks, reference.walk(model.network, Held(x, self._single), step)

    def _state_findings(
        self, layer: Layer, params: Params, x: Held, actual: Iterator[Array]
    ) -> Iterator[Finding]:
        standard = max(self._single, x.standard, key=lambda x: x.tolerance)
        for number, expected in enumerate(advance(layer, params, x.values).states):
            error, note = layer_gap(layer, next(actual)[None], expected, standard)
            gap = Gap(error, f"its next state: {note}" if note else "its next state")
            yield float_finding(layer, params, [x.values], gap, standard, state=number)

    def _follow(
        self,
        layer: Layer,
        params: Params,
        inputs: list[Held],
        taps: Mapping[str, Array],
        findings: list[Finding],
    ) -> Held:
        """Each tensor that the file has is checked, and then used in place of the reference's."""
        trace = self._traces.get(layer.index)
        if trace is None or not fits(trace, layer):
            if trace:
                findings.append(Finding(broken("the file has another kind of layer here"), 0.0))
            y = reference.forward(layer, params, *(x.values for x in inputs))
            return inputs[0]._replace(values=y, units=None)

        def rounded(claim: Rounded | None, exact: Array, what: str) -> Array:
            if claim is None:
                return exact
            actual = taps[claim.tensor]
            findings.append(quantized.rounding_finding(self._nodes, claim, actual, exact, what))
            return actual if np.isfinite(findings[-1].gap.error) else exact

        for number, (x, claim) in enumerate(zip(inputs, trace.rounded_inputs, strict=False)):
            if claim:
                values = _multiplied(rounded(claim, x.in_units, "input"), x.units)
                inputs[number] = x._replace(values=values, grid=claim)
        exact_inputs = [x.values for x in inputs]
        if trace.weights and isinstance(layer, Convolution):
            sums = self._sums(layer, params, trace, inputs[0], findings)
            y = ACTIVATIONS[layer.activation](rounded(trace.rounded_sums, sums, "sums"))
        else:
            y = _divided(reference.forward(layer, params, *exact_inputs), trace.units)

        own = self._half if trace.precision == "fp16" else self._single
        if trace.rounded_output:
            y = rounded(trace.rounded_output, y, "output")
        elif trace.tensor:
            # A runtime may hand on more digits than a float16 tensor shows.
            standard = max([own, *(x.standard for x in inputs)], key=lambda x: x.tolerance)
            actual = _from_rows(taps[trace.tensor], y) if trace.in_rows else taps[trace.tensor]
            gap = layer_gap(layer, actual, y, standard)
            findings.append(float_finding(layer, params, exact_inputs, gap, standard))
            y = actual if np.isfinite(gap.error) else y
        return Held(_multiplied(y, trace.units), own, trace.units, trace.rounded_output)

    def _sums(
        self,
        layer: Convolution,
        params: Params,
        trace: LayerTrace,
        x: Held,
        findings: list[Finding],
    ) -> Array:
        """From the file's own weights, which must be the rounded true ones."""
        assert trace.weights
        linear = replace(layer, activation="linear")
        kernel = quantized.stored_kernel(self._nodes, trace.weights, layer)
        if kernel is None:
            findings.append(Finding(broken("its weights have another shape"), 0.0))
            return _divided(reference.forward(linear, params, x.values), trace.units)
        if layer.index not in self._checked_kernels:
            self._checked_kernels.add(layer.index)
            if {trace.weights.steps, trace.weights.bias_steps} & self._nodes.steps_with_offset:
                findings.append(Finding(broken("its weights or its bias have a zero point"), 0.0))
            weights, bias = quantized.folded(layer, params, x.units)
            if trace.units is not None:
                weights, bias = weights / trace.units[:, None, None, None], bias / trace.units
            means = trace.weights.input_means
            findings += quantized.kernel_findings(
                layer, kernel, (weights, bias), means, x.in_units, x.grid
            )
        own = {"weights": kernel.weights, "bias": kernel.bias}
        return reference.forward(replace(linear, norm=None), own, x.in_units)


def _from_rows(rows: Array, expected: Array) -> Array:
    last_picture = rows[-expected[0, 0].size :]
    return last_picture.T.reshape(expected.shape) if last_picture.size == expected.size else rows
