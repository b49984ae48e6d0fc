"""Layers that own trained arrays. Batch norm stays unfolded."""

import math
from functools import singledispatch

import numpy as np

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
from dn2onnx.reference.activations import ACTIVATIONS
from dn2onnx.reference.network import forward
from dn2onnx.reference.windows import blurred, padded, taps

_COLUMN_VALUES = 2**21  # how much of the unrolled input is held at once
_LEAST_COLUMNS = 512  # narrower products are slow


@forward.register
def affine(layer: Affine, params: Params, x: Array) -> Array:
    return finish(layer, params, linear(layer, params, x))


@singledispatch
def linear(layer: Affine, params: Params, x: Array) -> Array:
    """What the layer computes before batch norm, as a new array."""
    raise NotImplementedError(type(layer).__name__)


def finish(layer: Affine, params: Params, y: Array) -> Array:
    """Batch norm and bias, in place, then the activation and any blur."""
    channel = (slice(None), None, None)
    if layer.norm:
        divisor = np.sqrt(params["variance"] + layer.norm.inside) + layer.norm.outside
        y -= params["mean"][channel]
        y *= (params["scale"] / divisor)[channel]
    if "bias" in params:
        y += params["bias"][channel]
    y = ACTIVATIONS[layer.activation](y)
    return blurred(y, layer.blur) if isinstance(layer, Convolution) else y


def _signs(x: Array) -> Array:
    return np.where(x > 0, np.float32(1), np.float32(-1))


@linear.register
def convolution(layer: Convolution, params: Params, x: Array) -> Array:
    weights: Array = params["weights"].reshape(layer.filters, -1)
    if layer.binary_weights:
        weights = _signs(weights) * np.abs(weights).mean(axis=1, keepdims=True)
    if layer.binary_input:
        x = _signs(x)
    x = padded(x, layer.padding, layer.padding, layer.border)
    weights = weights.reshape(layer.groups, layer.filters // layer.groups, -1)
    _, height, width = layer.unblurred
    y = np.empty((len(x), *weights.shape[:2], height * width), np.float32)
    if layer.size == 1 and layer.strides == (1, 1):
        np.matmul(weights, x.reshape(len(x), layer.groups, -1, height * width), out=y)
        return y.reshape(len(x), *layer.unblurred)

    span = (layer.size - 1) * layer.dilation + 1
    windows = np.lib.stride_tricks.sliding_window_view(x, (span, span), axis=(2, 3))
    d, (stride_y, stride_x) = layer.dilation, layer.strides
    windows = windows[:, :, ::stride_y, ::stride_x, ::d, ::d].transpose(0, 1, 4, 5, 2, 3)
    values_in_row = x.shape[1] * layer.size**2 * width
    step = max(_COLUMN_VALUES // values_in_row, math.ceil(_LEAST_COLUMNS / width))
    for picture, result in zip(windows, y, strict=True):
        for row in range(0, height, step):
            columns = picture[..., row : row + step, :].reshape(layer.groups, weights.shape[2], -1)
            np.matmul(weights, columns, out=result[..., row * width : (row + step) * width])
    return y.reshape(len(x), *layer.unblurred)


@linear.register
def deconvolution(layer: Deconvolution, params: Params, x: Array) -> Array:
    _, height, width = layer.output
    p, strides = layer.padding, (layer.stride, layer.stride)
    y = np.zeros((len(x), layer.filters, height + 2 * p, width + 2 * p), np.float32)
    kernels = params["weights"].reshape(layer.input.channels, layer.filters, -1).T
    for kernel, tap in zip(kernels, taps(y, layer.size, strides, layer.input.plane), strict=True):
        tap += (np.ascontiguousarray(kernel) @ x.reshape(*x.shape[:2], -1)).reshape(tap.shape)
    return y[..., p : p + height, p : p + width]


@linear.register
def connected(layer: Connected, params: Params, x: Array) -> Array:
    return np.asarray(x.reshape(len(x), -1) @ params["weights"].T)[..., None, None]


@linear.register
def batchnorm(layer: BatchNorm, params: Params, x: Array) -> Array:
    return x.copy()


@forward.register
def local(layer: Local, params: Params, x: Array) -> Array:
    x = padded(x, layer.padding, layer.padding)
    values = taps(x, layer.size, (layer.stride, layer.stride), layer.output.plane)
    columns = np.stack(list(values), axis=2).reshape(len(x), x.shape[1] * layer.size**2, -1)
    y = (params["weights"] @ np.ascontiguousarray(columns.T)).T.reshape(len(x), *layer.output)
    return ACTIVATIONS[layer.activation](y + params["bias"])


@forward.register
def implicit(layer: Implicit, params: Params, x: Array) -> Array:
    return np.broadcast_to(params["weights"], (len(x), *layer.output))
