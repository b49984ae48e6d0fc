"""The tensors that a recurrent export takes after its input, and gives back after its outputs."""

from typing import Any, NamedTuple

from dn2onnx.darknet.layers.base import Shape
from dn2onnx.darknet.network import Network
from dn2onnx.metadata import heads
from dn2onnx.metadata.values import field, integer


class State(NamedTuple):
    layer: int
    shape: Shape  # at the network's own size
    growth: int  # of each side, for each `size_step` of a dynamic size


def state_name(number: int) -> str:
    return f"state{number}"


def next_state_name(number: int) -> str:
    return f"next_{state_name(number)}"


def of_network(network: Network, is_dynamic: bool) -> list[State]:
    other = network
    if is_dynamic and network.states:
        other = network.resized(network.size._replace(width=network.size.width + network.stride))
    pairs = zip(network.states, other.states, strict=True)
    return [State(index, own, wider.width - own.width) for (index, own), (_, wider) in pairs]


def from_record(record: Any) -> State:
    return State(
        layer=field(record, "layer", integer),
        shape=field(record, "shape", heads.shape),
        growth=field(record, "growth", integer),
    )
