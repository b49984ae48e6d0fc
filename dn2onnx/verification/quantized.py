"""What int8 may do to a layer: round its weights, and round and clip its tensors."""

from dataclasses import replace
from typing import NamedTuple

import numpy as np

from dn2onnx.darknet.layers.weighted import Convolution
from dn2onnx.darknet.weights import Array, Params
from dn2onnx.metadata.trace import Rounded, Weights
from dn2onnx.reference.weighted import finish
from dn2onnx.verification.findings import Finding
from dn2onnx.verification.measures import Gap, broken, rms, unusable
from dn2onnx.verification.nodes import Nodes

_TENSOR_STEPS = 1.0  # rounding costs half a step, and a kernel in fixed point a little more
_WEIGHT_STEPS = 0.51
_FLOAT_NOISE = 1e-5  # of the terms of a float32 sum


class Kernel(NamedTuple):
    """A convolution's constants as the file has them, in floats."""

    weights: Array
    bias: Array
    steps: Array  # of each filter's weights


def stored_kernel(nodes: Nodes, names: Weights, layer: Convolution) -> Kernel | None:
    """None if they do not have the layer's shapes."""

    def read(name: str | None, *shape: int) -> Array:
        if not name:
            return np.ones(shape, np.float32)
        if name not in nodes.constants or tuple(nodes.constants[name].dims) != shape:
            raise LookupError(name)
        return nodes.values(name).astype(np.float32)

    filters, depth = layer.filters, layer.input.channels // layer.groups
    try:
        steps, counts = (
            read(names.steps, filters),
            read(names.counts, filters, depth, *[layer.size] * 2),
        )
        bias = read(names.bias, filters) * read(names.bias_steps, filters)
    except LookupError:
        return None
    counts *= steps[:, None, None, None]
    return Kernel(counts, bias, steps)


def folded(layer: Convolution, params: Params, input_units: Array | None) -> tuple[Array, Array]:
    """The weights and the bias that do what the reference does before the activation."""
    zero_and_one = np.tile([0.0, 1.0], (1, layer.filters, 1, 1))
    bias, one = finish(replace(layer, activation="linear"), params, zero_and_one)[0, :, 0].T
    weights = params["weights"] * (one - bias).astype(np.float32)[:, None, None, None]
    if input_units is not None:
        weights *= _by_filter(layer, input_units)[..., None, None]
    return weights, bias


def _by_filter(layer: Convolution, by_channel: Array) -> Array:
    group = np.arange(layer.filters) // (layer.filters // layer.groups)
    return np.asarray(by_channel.reshape(layer.groups, -1)[group])


def rounding_finding(
    nodes: Nodes, claim: Rounded, actual: Array, exact: Array, what: str
) -> Finding:
    if nodes.rounding(claim.tensor) != claim:
        return Finding(broken(f"{what}: it is not rounded as the file records"), _TENSOR_STEPS)
    if fault := unusable(actual, exact):
        return Finding(broken(f"{what}: {fault}"), _TENSOR_STEPS)
    difference = claim.clip(exact) - actual
    steps = max(float(difference.max()), -float(difference.min())) / max(claim.step, 1e-38)
    return Finding(Gap(steps, f"{what}, in steps"), _TENSOR_STEPS)


def kernel_findings(
    layer: Convolution,
    kernel: Kernel,
    exact: tuple[Array, Array],
    means: Array | None,
    x: Array,
    grid: Rounded | None,
) -> list[Finding]:
    """`x` is one input to the layer, on `grid`; `means` are the recorded ones of its channels."""
    weights, bias = exact
    if fault := unusable(kernel.weights, weights) or unusable(kernel.bias, bias):
        return [Finding(broken(f"weights: {fault}"), _WEIGHT_STEPS)]
    errors = kernel.weights - weights
    steps = np.abs(errors).max(axis=(1, 2, 3)) / np.maximum(kernel.steps, 1e-38)
    in_weights = Finding(Gap(float(steps.max()), "weights, in steps"), _WEIGHT_STEPS)

    # The bias may differ by just what undoes the mean effect of rounding the weights.
    errors = errors.sum(axis=(2, 3), dtype=np.float64)
    step = grid.step if grid else 0.0
    reach = step * max(grid.highest, -grid.lowest) if grid else float(np.abs(x).max())
    if means is None:
        # Unrecorded means are like this picture's, but for a few channels that may be anything.
        means = x.mean(axis=(0, 2, 3))
        leeway = 6 * rms(means) * np.linalg.norm(errors, axis=1)
        leeway += reach * np.sort(np.abs(errors), axis=1)[:, -3:].sum(axis=1)
    else:
        leeway = np.zeros(layer.filters)
    by_filter = _by_filter(layer, means)
    terms = np.abs(bias) + (np.abs(weights).sum(axis=(2, 3)) * np.abs(by_filter)).sum(axis=1)
    leeway += kernel.steps * step + _FLOAT_NOISE * terms + 1e-30
    difference = np.abs(kernel.bias - bias + (errors * by_filter).sum(axis=1))
    in_bias = Gap(float(np.max(difference / leeway)), "bias, in what rounding allows")
    return [in_weights, Finding(in_bias, 1.0)]
