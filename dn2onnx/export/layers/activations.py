"""Darknet's activations, in ops that TensorRT 8.2 has."""

from collections.abc import Callable

import numpy as np

from dn2onnx.export.graph import Graph, UnsupportedError, Value


def activate(name: str, x: Value) -> Value:
    try:
        return ACTIVATIONS[name](x.graph, x)
    except UnsupportedError as error:
        raise UnsupportedError(f"activation={name} {error}") from None


def usual_mish(x: Value) -> Value:
    """The form that runtimes recognise, and may fuse into a convolution."""
    return x * x.graph.op("Tanh", x.graph.op("Softplus", x))


def _mish(g: Graph, x: Value) -> Value:
    if g.traits.fuses_mish or x.dtype == np.float16:
        return usual_mish(x)
    # tanh(ln(1 + e)) = 1 - 2 / (e(e + 2) + 2), which holds at 0 and at infinity. No constant is
    # divided by a tensor, since OpenCV 4.5 would divide the other way round.
    e = g.op("Exp", x)
    return x - x / (e * (e + 2.0) + 2.0) * 2.0


def _relu6(g: Graph, x: Value) -> Value:
    """Runtimes fuse this Clip into the convolution."""
    return _clip(g, x, 0.0, 6.0) if g.traits.lacks_clip else g.op("Clip", x, 0.0, 6.0)


def _clip(g: Graph, x: Value, low: float, high: float) -> Value:
    """OpenCV 4.5 takes any Clip for relu6. In fp16, these sums would round small values away."""
    if x.dtype == np.float16:
        return g.op("Clip", x, low, high)
    return high - g.op("Relu", (high - low) - g.op("Relu", x - low))


def _hard_mish(g: Graph, x: Value) -> Value:
    return x * g.op("HardSigmoid", x, alpha=0.5, beta=1.0)


def _stair(g: Graph, x: Value) -> Value:
    steps = g.op("Floor", x * 0.5)
    return steps + g.op("Relu", x - steps * 2.0 - 1.0)


def _gelu(g: Graph, x: Value) -> Value:
    # Tanh is flat beyond 10, where the cube would soon overflow fp16.
    inner = g.op("Clip", x, -10.0, 10.0) if x.dtype == np.float16 else x
    return x * (g.op("Tanh", inner * (inner * inner * 0.035677 + 0.797885)) * 0.5 + 0.5)


def _shares(x: Value, epsilon: Value | float = 1e-4) -> Value:
    return x / (x.reduce("Sum", 1) + epsilon)


def _softmax_shares(g: Graph, x: Value, centred: bool) -> Value:
    top = x.reduce("Max", 1)
    # Subtracting the largest value avoids overflow, but must not change the epsilon's weight.
    epsilon = 1e-4 if centred else g.op("Exp", float(np.log(1e-4)) - top)
    return _shares(g.op("Exp", x - top), epsilon)


ACTIVATIONS: dict[str, Callable[[Graph, Value], Value]] = {
    "linear": lambda g, x: x,
    "relu": lambda g, x: g.op("Relu", x),
    "relu6": _relu6,
    "leaky": lambda g, x: g.op("LeakyRelu", x, alpha=0.1),
    "relie": lambda g, x: g.op("LeakyRelu", x, alpha=0.01),
    "ramp": lambda g, x: g.op("LeakyRelu", x, alpha=1 / 11) * 1.1,
    "logistic": lambda g, x: g.op("Sigmoid", x),
    "loggy": lambda g, x: g.op("Tanh", x * 0.5),
    "tanh": lambda g, x: g.op("Tanh", x),
    "elu": lambda g, x: g.op("Elu", x, alpha=1.0),
    "selu": lambda g, x: g.op("Selu", x, alpha=1.6732, gamma=1.0507),
    "hardtan": lambda g, x: _clip(g, x, -1.0, 1.0),
    "lhtan": lambda g, x: _clip(g, x, 0.0, 1.0) * 0.999 + x * 0.001,
    "plse": lambda g, x: _clip(g, x, -4.0, 4.0) * 0.115 + x * 0.01 + 0.5,
    "stair": _stair,
    "gelu": _gelu,
    "swish": lambda g, x: x * g.op("Sigmoid", x),
    "mish": _mish,
    "hard_mish": _hard_mish,
    "normalize_channels": lambda g, x: _shares(g.op("Relu", x)),
    "normalize_channels_softmax": lambda g, x: _softmax_shares(g, x, centred=False),
    "normalize_channels_softmax_maxval": lambda g, x: _softmax_shares(g, x, centred=True),
}
