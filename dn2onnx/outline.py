"""All that an ONNX file says besides its weights, whoever wrote it."""

import math
import mmap
import re
from collections import Counter
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from dataclasses import dataclass
from pathlib import Path
from typing import NamedTuple

from dn2onnx import files, wire
from dn2onnx.errors import FileError
from dn2onnx.wire import Message

# Field numbers and element types, from onnx.proto.
_MODEL_PRODUCER, _MODEL_VERSION, _MODEL_GRAPH, _MODEL_OPSETS, _MODEL_PROPS = 2, 3, 7, 8, 14
_OPSET_DOMAIN, _OPSET_VERSION = 1, 2
_ENTRY_KEY, _ENTRY_VALUE = 1, 2
_GRAPH_NODES, _GRAPH_INITIALIZERS, _GRAPH_INPUTS, _GRAPH_OUTPUTS = 1, 5, 11, 12
_NODE_OUTPUTS, _NODE_OP = 2, 4
_TENSOR_NAME, _TENSOR_RAW_DATA, _TENSOR_EXTERNAL_DATA = 8, 9, 13
_LIES_OUTSIDE = b"\x70\x01"  # a tensor's data_location: EXTERNAL
_LARGE = 4096  # shape inference reads small constants, and only from the model itself
_VALUE_NAME, _VALUE_TYPE = 1, 2
_TYPE_TENSOR, _TYPE_ELEMENT, _TYPE_SHAPE = 1, 1, 2
_SHAPE_SIDES, _SIDE_LENGTH, _SIDE_NAME = 1, 1, 2
_ELEMENT_TYPES = {
    1: "float32",
    2: "uint8",
    3: "int8",
    4: "uint16",
    5: "int16",
    6: "int32",
    7: "int64",
    9: "bool",
    10: "float16",
    11: "float64",
    12: "uint32",
    13: "uint64",
}


type Side = int | str  # a length, or the name of one that is not fixed


class Port(NamedTuple):
    """An input or an output."""

    name: str
    dtype: str
    shape: tuple[Side, ...]

    def takes(self, shape: Sequence[Side]) -> bool:
        """Whether `shape` could be its own."""
        pairs = zip(self.shape, shape, strict=False)
        agrees = all(a == b or isinstance(a, str) or isinstance(b, str) for a, b in pairs)
        return agrees and len(shape) == len(self.shape)

    def __str__(self) -> str:
        return f"{self.name} {self.dtype} [{', '.join(map(str, self.shape))}]"


class Interface(NamedTuple):
    """What an export takes and gives."""

    input: Port
    results: list[Port]
    layout: str
    states: list[Port]
    next_states: list[Port]

    @property
    def inputs(self) -> list[Port]:
        return [self.input, *self.states]

    @property
    def outputs(self) -> list[Port]:
        return [*self.results, *self.next_states]


@dataclass(frozen=True, kw_only=True)
class Outline:
    producer: str  # with its version
    opset: int
    props: dict[str, str]
    inputs: list[Port]
    outputs: list[Port]
    ops: Counter[str]  # how many nodes there are of each
    tensors: set[str]  # the names of all that the nodes compute
    data_files: set[str]  # the files beside it that hold its weights, if it does not


def read_outline(path: Path) -> Outline:
    with _reading(path) as model:
        return _outline(model)


def is_export(path: Path) -> bool:
    """Whether dn2onnx is the file's producer. Its name follows the IR version, at the start."""
    return re.match(rb"(?s)\x08.\x12\x07dn2onnx", files.read_bytes(path, 16)) is not None


def more_outputs(names: Sequence[str], more_graph: bytes = b"") -> bytes:
    """Appended to a model, this exposes some tensors inside it, since protobuf merges fields."""
    values = (wire.field(_VALUE_NAME, name.encode()) for name in names)
    outputs = b"".join(wire.field(_GRAPH_OUTPUTS, value) for value in values)
    return wire.field(_MODEL_GRAPH, more_graph + outputs)


def without_weights(path: Path) -> bytes:
    """The model, with the file itself as the external data of its large tensors."""
    # ONNX holds the name as UTF-8, which a file's name need not be.
    name = path.resolve().name
    location = name.encode(errors="replace")
    smallest = _LARGE if location.decode() == name else math.inf

    def pointing(tensor: Message) -> bytes:
        start, end = tensor.span(_TENSOR_RAW_DATA)
        if end - start < smallest:
            return tensor.encoded()
        place = {b"location": location, b"offset": b"%d" % start, b"length": b"%d" % (end - start)}
        entries = (
            wire.field(_ENTRY_KEY, k) + wire.field(_ENTRY_VALUE, v) for k, v in place.items()
        )
        fields = (wire.field(_TENSOR_EXTERNAL_DATA, entry) for entry in entries)
        return b"".join([tensor.encoded(without=_TENSOR_RAW_DATA), *fields, _LIES_OUTSIDE])

    with _reading(path) as model:
        graph = model.message(_MODEL_GRAPH)
        tensors = (
            wire.field(_GRAPH_INITIALIZERS, pointing(x))
            for x in graph.messages(_GRAPH_INITIALIZERS)
        )
        lighter = b"".join([graph.encoded(without=_GRAPH_INITIALIZERS), *tensors])
        return model.encoded(without=_MODEL_GRAPH) + wire.field(_MODEL_GRAPH, lighter)


@contextmanager
def _reading(path: Path) -> Iterator[Message]:
    try:
        with (
            files.accessing(path),
            path.open("rb") as file,
            mmap.mmap(file.fileno(), 0, access=mmap.ACCESS_READ) as data,
        ):
            yield Message(data, 0, len(data))
    except ValueError:
        raise FileError(
            f"{path}: cannot load it: not an ONNX model, or one that was cut short"
        ) from None


def _outline(model: Message) -> Outline:
    graph = model.message(_MODEL_GRAPH)
    outputs = [_port(value) for value in graph.messages(_GRAPH_OUTPUTS)]
    nodes, initializers = graph.messages(_GRAPH_NODES), graph.messages(_GRAPH_INITIALIZERS)
    inputs = [_port(value) for value in graph.messages(_GRAPH_INPUTS)]
    constants = {tensor.text(_TENSOR_NAME) for tensor in initializers}
    inputs = [port for port in inputs if port.name not in constants]
    if not inputs or not outputs:
        raise ValueError("it takes or gives nothing")
    places = [_entries(tensor, _TENSOR_EXTERNAL_DATA) for tensor in initializers]
    opsets = [
        opset.number(_OPSET_VERSION)
        for opset in model.messages(_MODEL_OPSETS)
        if opset.text(_OPSET_DOMAIN) in ("", "ai.onnx")
    ]
    return Outline(
        producer=f"{model.text(_MODEL_PRODUCER)} {model.text(_MODEL_VERSION)}".strip(),
        opset=max(opsets, default=0),
        props=_entries(model, _MODEL_PROPS),
        inputs=inputs,
        outputs=outputs,
        ops=Counter(node.text(_NODE_OP) for node in nodes),
        tensors={name for node in nodes for name in node.texts(_NODE_OUTPUTS)},
        data_files={place["location"] for place in places if "location" in place},
    )


def _entries(message: Message, field: int) -> dict[str, str]:
    return {entry.text(_ENTRY_KEY): entry.text(_ENTRY_VALUE) for entry in message.messages(field)}


def _port(value: Message) -> Port:
    tensor = value.message(_VALUE_TYPE).message(_TYPE_TENSOR)
    dtype = _ELEMENT_TYPES.get(tensor.number(_TYPE_ELEMENT), "?")
    sides = tensor.message(_TYPE_SHAPE).messages(_SHAPE_SIDES)
    return Port(value.text(_VALUE_NAME), dtype, tuple(map(_side, sides)))


def _side(side: Message) -> Side:
    length = side.number(_SIDE_LENGTH)
    if length > 0:
        return length
    return side.text(_SIDE_NAME) or "?"
