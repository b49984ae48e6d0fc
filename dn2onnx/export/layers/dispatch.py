"""Finds the function for a layer, and names the layer in whatever goes wrong."""

from collections.abc import Iterator
from contextlib import contextmanager
from functools import singledispatch

from dn2onnx.darknet.layers import Layer
from dn2onnx.darknet.network import Network
from dn2onnx.darknet.weights import Params
from dn2onnx.errors import OptionError
from dn2onnx.export.graph import Graph, UnsupportedError, Value


@singledispatch
def emit(layer: Layer, g: Graph, params: Params, *inputs: Value) -> Value:
    """Adds one layer's nodes. Each kind of layer registers its own function."""
    raise NotImplementedError(type(layer).__name__)


def needs_fixed_size(g: Graph) -> None:
    if g.options.size == "dynamic":
        raise UnsupportedError("works at one input size only, so --size cannot be dynamic")


@contextmanager
def layer_scope(g: Graph, network: Network, layer: Layer) -> Iterator[None]:
    try:
        with g.scope(layer.name, f"cfg line {layer.line}"):
            yield
    except UnsupportedError as error:
        raise OptionError(f"{network.where(layer)} {error}") from None
