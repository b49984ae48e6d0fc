"""Darknet's activations."""

from collections.abc import Callable

import numpy as np

from dn2onnx.darknet.weights import Array


def logistic(x: Array) -> Array:
    return np.asarray(1 / (1 + np.exp(-x)))


def softmax(x: Array, axis: int) -> Array:
    e = np.exp(x - x.max(axis, keepdims=True))
    return np.asarray(e / e.sum(axis, keepdims=True))


def _leaky(x: Array, slope: float) -> Array:
    y = x * slope
    return np.asarray(np.maximum(x, y, out=y))


def _elu(x: Array, alpha: float) -> Array:
    return np.where(x >= 0, x, alpha * np.expm1(x))


def _mish(x: Array) -> Array:
    """As Darknet's GPU code says x tanh(ln(1 + e^x)), in half the time. Past 20 that is x."""
    e: Array = np.minimum(x, 20)
    q = np.exp(e, out=e) + 2
    q *= e
    q /= np.add(q, 2, out=e)
    q *= x
    return np.asarray(q)


def _stair(x: Array) -> Array:
    whole = np.floor(x)
    return np.asarray(np.floor(x / 2) + np.where(whole % 2 == 1, x - whole, 0))


def _shares(x: Array) -> Array:
    return np.asarray(x / (1e-4 + x.sum(axis=1, keepdims=True)))


ACTIVATIONS: dict[str, Callable[[Array], Array]] = {
    "linear": lambda x: x,
    "relu": lambda x: np.maximum(x, 0),
    "relu6": lambda x: x.clip(0, 6),
    "leaky": lambda x: _leaky(x, 0.1),
    "relie": lambda x: _leaky(x, 0.01),
    "ramp": lambda x: np.maximum(x, 0) + 0.1 * x,
    "logistic": logistic,
    "loggy": lambda x: 2 * logistic(x) - 1,
    "tanh": np.tanh,
    "elu": lambda x: _elu(x, 1),
    "selu": lambda x: 1.0507 * _elu(x, 1.6732),
    "hardtan": lambda x: x.clip(-1, 1),
    "lhtan": lambda x: np.select([x < 0, x > 1], [0.001 * x, 1 + 0.001 * (x - 1)], x),
    "plse": lambda x: np.select([x < -4, x > 4], [0.01 * (x + 4), 1 + 0.01 * (x - 4)], 0.5 + x / 8),
    "stair": _stair,
    "gelu": lambda x: 0.5 * x * (1 + np.tanh(0.797885 * x + 0.035677 * x * x * x)),
    "swish": lambda x: x * logistic(x),
    "mish": _mish,
    "hard_mish": lambda x: np.select([x > 0, x > -2], [x, x + x * x / 2], np.float32(0)),
    "normalize_channels": lambda x: _shares(np.maximum(x, 0)),
    "normalize_channels_softmax": lambda x: _shares(np.exp(x.astype(np.float64))).astype(x.dtype),
    "normalize_channels_softmax_maxval": lambda x: _shares(np.exp(x - x.max(1, keepdims=True))),
}
