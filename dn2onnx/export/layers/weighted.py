"""Layers that own trained arrays. Batch norm folds into their weights unless it is kept."""

from collections.abc import Callable
from functools import partial

import numpy as np

from dn2onnx.darknet.layers.base import Blur
from dn2onnx.darknet.layers.weighted import (
    Affine,
    BatchNorm,
    Connected,
    Convolution,
    Deconvolution,
    Implicit,
    Local,
)
from dn2onnx.darknet.weights import Array, Params
from dn2onnx.export.graph import Graph, Value
from dn2onnx.export.layers.activations import activate
from dn2onnx.export.layers.dispatch import emit


def fold(layer: Affine, params: Params) -> tuple[Array, Array]:
    """The factor and the bias that stand for batch norm, computed in double as the forks do."""
    if layer.norm is None:
        return np.ones(layer.filters), params["bias"]
    variance = params["variance"].astype(np.float64)
    epsilon = np.float32(layer.norm.inside)  # its rounding matters if the variance cancels it
    factor = params["scale"] / (np.sqrt(variance + epsilon) + layer.norm.outside)
    return factor, params["bias"] - params["mean"] * factor


def _normalize(layer: Affine, g: Graph, params: Params, x: Value) -> Value:
    assert layer.norm
    inside, outside = layer.norm
    variance = params["variance"].astype(np.float64)
    # ONNX has only sqrt(v + e), and (sqrt(v) + d)^2 = (v + 2d sqrt(v)) + d^2.
    arrays = params | {"variance": variance + 2 * outside * np.sqrt(variance + np.float32(inside))}
    arrays.setdefault("bias", np.zeros(layer.filters))
    names = ("scale", "bias", "mean", "variance")
    constants = [g.constant(arrays[name], np.float32, name) for name in names]
    # Small variances vanish in fp16.
    y = g.op("BatchNormalization", x.cast(np.float32), *constants, epsilon=inside + outside**2)
    return y.cast(x.dtype)


def affine(
    layer: Affine,
    g: Graph,
    params: Params,
    x: Value,
    apply: Callable[[Value, Value, Value | None], Value],
    filter_axis: int = 0,
) -> Value:
    """`apply(x, weights, bias)`, with batch norm in or after it, and then the activation."""
    stored = params["weights"]
    kept = layer.norm is not None and g.options.batchnorm == "keep"
    factor, bias = (np.ones(layer.filters), None) if kept else fold(layer, params)
    later_axes = [1] * (stored.ndim - 1 - filter_axis)
    factor = factor.astype(np.float32).reshape(-1, *later_axes)
    binary = isinstance(layer, Convolution) and layer.binary_weights

    def compute() -> Array:
        if binary:
            size = np.abs(stored).mean(axis=(1, 2, 3), keepdims=True) * factor
            return np.asarray(np.where(stored > 0, size, -size))
        return np.asarray(stored * factor) if layer.norm and not kept else stored

    # Layers that share their arrays share a constant too, if they hold them in the same form.
    form = id(stored), binary, x.dtype
    weights = g.once(form, lambda: g.weight("weights", x.dtype, stored.shape, compute))
    y = apply(x, weights, None if bias is None else g.constant(bias, x.dtype, "bias"))
    return activate(layer.activation, _normalize(layer, g, params, y) if kept else y)


def blur(g: Graph, x: Value, kind: Blur | None, channels: int) -> Value:
    if kind is None:
        return x
    taps = np.array([0.5, 0.5] if kind.size == 2 else [0.25, 0.5, 0.25])
    return g.op(
        "Conv",
        x,
        np.tile(np.outer(taps, taps), (channels, 1, 1, 1)),
        kernel_shape=[kind.size] * 2,
        strides=kind.strides,
        pads=[kind.padding] * 4,
        group=channels,
    )


def convolve(layer: Convolution, x: Value, weights: Value, bias: Value | None) -> Value:
    return x.graph.op(
        "Conv",
        *filter(None, (x, weights, bias)),
        kernel_shape=[layer.size] * 2,
        strides=layer.strides,
        pads=[0 if layer.border else layer.padding] * 4,
        dilations=[layer.dilation] * 2,
        group=layer.groups,
    )


@emit.register
def convolution(layer: Convolution, g: Graph, params: Params, x: Value) -> Value:
    if layer.binary_input:
        x = g.op("Sign", g.op("Relu", x)) * 2.0 - 1.0  # its sign, with -1 for 0
    if layer.border:
        pads = [0, 0, layer.padding, layer.padding]
        x = x.pad(pads, pads, layer.border)
    y = affine(layer, g, params, x, partial(convolve, layer))
    return blur(g, y, layer.blur, layer.filters)


@emit.register
def deconvolution(layer: Deconvolution, g: Graph, params: Params, x: Value) -> Value:
    def apply(x: Value, weights: Value, bias: Value | None) -> Value:
        return g.op(
            "ConvTranspose",
            *filter(None, (x, weights, bias)),
            kernel_shape=[layer.size] * 2,
            strides=[layer.stride] * 2,
            pads=[layer.padding] * 4,
        )

    return affine(layer, g, params, x, apply, filter_axis=1)


@emit.register
def connected(layer: Connected, g: Graph, params: Params, x: Value) -> Value:
    def apply(x: Value, weights: Value, bias: Value | None) -> Value:
        y = g.op("Gemm", *filter(None, (x, weights, bias)), transB=1)
        return y.reshape(0, layer.filters, 1, 1)

    return affine(layer, g, params, x.reshape(0, layer.input.size), apply)


@emit.register
def batchnorm(layer: BatchNorm, g: Graph, params: Params, x: Value) -> Value:
    return _normalize(layer, g, params, x)


@emit.register
def local(layer: Local, g: Graph, params: Params, x: Value) -> Value:
    p, stored = layer.padding, params["weights"]
    width = layer.input.width + 2 * p
    rows, columns, dy, dx = np.indices((*layer.output.plane, layer.size, layer.size))
    windows = (rows * layer.stride + dy) * width + columns * layer.stride + dx
    pixels = x.pad([0, 0, p, p], [0, 0, p, p]).reshape(0, 0, -1)
    patches = pixels.gather(2, windows.reshape(-1, layer.size**2)).transpose(2, 1, 3, 0)
    weights = g.weight("weights", x.dtype, stored.shape, lambda: stored)
    y = g.op("MatMul", weights, patches.reshape(0, stored.shape[2], -1)).transpose(2, 1, 0)
    return activate(layer.activation, y.reshape(0, *layer.output) + params["bias"])


@emit.register
def implicit(layer: Implicit, g: Graph, params: Params, x: Value) -> Value:
    values = g.constant(params["weights"][None], x.dtype, "weights")
    return g.op("Expand", values, g.vector([g.batch(x), *layer.output]))
