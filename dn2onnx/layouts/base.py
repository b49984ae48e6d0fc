"""What every layout does, and what it is told."""

from abc import ABC, abstractmethod
from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np

from dn2onnx.darknet.layers.base import Shape
from dn2onnx.darknet.layers.heads import Head
from dn2onnx.darknet.network import Network
from dn2onnx.darknet.weights import Array
from dn2onnx.metadata.states import next_state_name, state_name
from dn2onnx.options import Options, Size
from dn2onnx.outline import Interface, Port, Side
from dn2onnx.reference.boxes import Found
from dn2onnx.reference.heads import Candidates, decode
from dn2onnx.reference.pictures import to_picture

CORNERS, CENTRES = "x1, y1, x2, y2", "centre x, centre y, width, height"


@dataclass(frozen=True)
class Source:
    """What a network gives, for a layout to declare its ports by."""

    options: Options
    heads: Sequence[Head]
    tensors: Sequence[tuple[Side, ...]]  # one picture's shape at each of the network's outputs

    @property
    def boxes(self) -> Side:
        return "boxes" if self.options.size == "dynamic" else sum(x.boxes for x in self.heads)

    @property
    def classes(self) -> int:
        return self.heads[-1].classes

    def port(self, name: str, *sides: Side, dtype: str = "float32") -> Port:
        """With the batch in front."""
        return Port(name, dtype, (self.options.batch_axis, *sides))


@dataclass(frozen=True)
class Frame:
    """The geometry of one picture's run, for a layout to read its outputs by."""

    heads: Sequence[Head]
    network_size: Size
    fed_size: Size  # boxes in pixels are in these
    resize_in_graph: str | None = None

    @classmethod
    def of(cls, heads: Sequence[Head], options: Options, network: Size, picture: Size) -> Frame:
        """`picture` is the size that a graph which takes pictures was given."""
        if options.input == "tensor":
            return cls(heads, network, fed_size=network)
        return cls(heads, network, fed_size=picture, resize_in_graph=options.resize)

    def fractions(self, boxes: Array) -> Array:
        return np.asarray(boxes / np.tile(self.fed_size, 2).astype(np.float32))

    def decode(self, tensors: Sequence[Array]) -> Candidates:
        """The heads' inputs as boxes, in fractions of what was fed in."""
        candidates = decode(self.heads, tensors, self.network_size)
        if self.resize_in_graph is None:
            return candidates
        boxes = to_picture(candidates.boxes, self.fed_size, self.network_size, self.resize_in_graph)
        return candidates._replace(boxes=boxes)


class Layout(ABC):
    """All reading is of one picture's outputs, and gives boxes in fractions of what was fed in."""

    name: str  # in the metadata, and in the exporter's table of writers
    box_format: str
    input_name = "images"
    is_suppressed = False  # NMS has been applied
    keeps_all_classes = True  # and not just each box's best

    def interface(self, options: Options, network: Network) -> Interface:
        source = Source(options, network.heads, _output_shapes(options, network))
        states = list(enumerate(_state_shapes(options, network)))
        return Interface(
            input=_input_port(self.input_name, source, network),
            results=self.ports(source),
            layout=self.name,
            states=[source.port(state_name(number), *shape) for number, shape in states],
            next_states=[source.port(next_state_name(number), *shape) for number, shape in states],
        )

    @abstractmethod
    def ports(self, source: Source) -> list[Port]:
        """The outputs, in order."""

    @abstractmethod
    def passing(self, outputs: Sequence[Array], frame: Frame, threshold: float) -> Found:
        """The (box, class) pairs that score above `threshold`."""


class BoxLayout(Layout):
    """Every box with its scores, before NMS."""

    @abstractmethod
    def read(self, outputs: Sequence[Array], frame: Frame) -> Candidates: ...

    def passing(self, outputs: Sequence[Array], frame: Frame, threshold: float) -> Found:
        return self.read(outputs, frame).above(threshold)


def _input_port(name: str, source: Source, network: Network) -> Port:
    options, channels = source.options, network.input.channels
    if options.input == "image":
        width, height = options.picture_size or ("width", "height")
        return source.port(name, height, width, channels, dtype="uint8")
    if options.size == "dynamic":
        return source.port(name, channels, "height", "width")
    return source.port(name, *network.input)


def _output_shapes(options: Options, network: Network) -> list[tuple[Side, ...]]:
    other = network.enlarged if options.size == "dynamic" else network
    return [
        _declared(network.shape_of(index), other.shape_of(index), str(number))
        for number, index in enumerate(network.outputs)
    ]


def _state_shapes(options: Options, network: Network) -> list[tuple[Side, ...]]:
    other = network.enlarged if options.size == "dynamic" else network
    pairs = zip(network.states, other.states, strict=True)
    return [_declared(own, larger, f"_at_{index}") for (index, own), (_, larger) in pairs]


def _declared(own: Shape, enlarged: Shape, suffix: str) -> tuple[Side, ...]:
    """A side that follows a dynamic input's gets a name."""
    sides = zip(own._fields, own, enlarged, strict=True)
    return tuple(a if a == b else axis + suffix for axis, a, b in sides)


def of_picture(outputs: Sequence[Array], index: int, batch: int) -> list[Array]:
    """One picture's part of each output. Some layouts have no axis for a batch of one."""

    def part(output: Array) -> Array:
        lacks_batch_axis = batch == 1 and output.shape[:1] != (1,)
        return output if lacks_batch_axis else np.asarray(output[index])

    return [part(output) for output in outputs]
