"""What all layers have in common."""

import math
from collections.abc import Sequence
from dataclasses import dataclass
from typing import ClassVar, NamedTuple, NoReturn, TypedDict

from dn2onnx import limits
from dn2onnx.darknet.reader import Lineage, Reader
from dn2onnx.errors import CfgError

INPUT = -1  # the source index of the network's input
KINDS: dict[str, type[Layer]] = {}


class Plane(NamedTuple):
    height: int
    width: int


class Shape(NamedTuple):
    channels: int
    height: int = 1
    width: int = 1

    @property
    def size(self) -> int:
        return self.channels * self.height * self.width

    @property
    def plane(self) -> Plane:
        return Plane(self.height, self.width)

    def __str__(self) -> str:
        return f"{self.width}x{self.height}x{self.channels}"


class Stored(NamedTuple):
    """One array in the weights file."""

    name: str
    shape: tuple[int, ...]
    transposed: bool = False  # the file has the first axis last

    @property
    def size(self) -> int:
        return math.prod(self.shape)


class SizeError(CfgError):
    """Shapes that disagree, and that another input size may reconcile."""


class Place(TypedDict):
    index: int
    line: int
    sources: tuple[int, ...]
    inputs: tuple[Shape, ...]


@dataclass(frozen=True, kw_only=True)
class Layer:
    """A layer reads `sources`, and any `states` that its last call left."""

    sections: ClassVar[tuple[str, ...]]  # its names in a cfg
    kind: ClassVar[str]  # its short name in tables and in ONNX node names
    lineage: ClassVar[Lineage | None] = None  # set if only one lineage has it
    strict_keys: ClassVar[bool] = True

    index: int
    line: int
    sources: tuple[int, ...]
    inputs: tuple[Shape, ...]
    activation: str = "linear"

    def __init_subclass__(cls) -> None:
        KINDS.update(dict.fromkeys(vars(cls).get("sections", ()), cls))

    @classmethod
    def read(cls, cfg: LayerReader) -> Layer:
        return cls(**cfg.place())

    @property
    def name(self) -> str:
        return f"{self.index:03d}_{self.kind}"

    @property
    def input(self) -> Shape:
        return self.inputs[0]

    @property
    def output(self) -> Shape:
        return self.input

    @property
    def is_flat(self) -> bool:
        """Whether Darknet gives the output no image shape."""
        return False

    @property
    def unreadable(self) -> str | None:
        """Why no later layer may read the output, if none may."""
        return None

    @property
    def stored(self) -> list[Stored]:
        """Its arrays, in the order of the weights file."""
        return []

    @property
    def states(self) -> tuple[Shape, ...]:
        """What it keeps from one call to the next."""
        return ()

    @property
    def parameters(self) -> int:
        return sum(array.size for array in self.stored)

    @property
    def multiply_adds(self) -> int:
        return 0

    @property
    def bflops(self) -> float:
        """Billions of operations, as Darknet counts them."""
        return 2e-9 * self.multiply_adds

    @property
    def detail(self) -> str:
        """Its main settings, for the layer table."""
        return ""


@dataclass(frozen=True)
class LayerReader(Reader):
    """Reads a section that follows the `earlier` layers."""

    network_input: Shape
    earlier: Sequence[Layer]
    next_section: str

    def shape_of(self, source: int) -> Shape:
        return self.network_input if source == INPUT else self.earlier[source].output

    @property
    def previous(self) -> int:
        return len(self.earlier) - 1

    @property
    def input(self) -> Shape:
        return self.shape_of(self.previous)

    def place(self, sources: Sequence[int] | None = None, flat: bool = False) -> Place:
        """Where the layer sits. `flat` says that it takes input without an image shape."""
        sources = [self.previous] if sources is None else sources
        for layer in (self.earlier[source] for source in sources if source != INPUT):
            if layer.unreadable:
                self.fail(f"reads layer {layer.index} (line {layer.line}), {layer.unreadable}")
            if layer.is_flat and not flat:
                self.fail(f"needs an image, but layer {layer.index} outputs a flat list")
        return Place(
            index=len(self.earlier),
            line=self.section.line,
            sources=tuple(sources),
            inputs=tuple(map(self.shape_of, sources)),
        )

    def references(self, key: str, weights_only: bool = False) -> list[int]:
        """The earlier layers that `key` names."""
        text, index = self.text(key), len(self.earlier)
        if text is None or not text.strip(", \t"):
            self.fail(f"needs {key}=", key)
        if text.endswith(",") and not self.rules.is_hankai:
            self.fail(
                f"{key}={text[:60]} ends in a comma, which adds layer 0 in pjreddie's and "
                "AlexeyAB's Darknet and nothing in hank-ai's; delete it, or add the 0",
                key,
            )
        sources = []
        for value in map(int, self.numbers(key, whole=True)):
            source = index + value if value < 0 else value
            if not 0 <= source < index:
                what = "the layer itself" if value == index else f"layer {source}"
                valid = f": 0 to {index - 1}, or -1 to -{index}" if index else ""
                self.fail(
                    f"{key}={value} is {what}, but layer {index} can only read earlier "
                    f"layers{valid}",
                    key,
                )
            is_antialiased = getattr(self.earlier[source], "blur", None) is not None
            if is_antialiased and not weights_only:
                self.fail(
                    f"{key}={value} names an antialiased layer, whose buffer Darknet has partly "
                    "overwritten by then; name another",
                    key,
                )
            sources.append(source)
        return sources

    def strides(self) -> tuple[int, int]:
        """Vertical and horizontal; a value below 1 stands for `stride`."""
        stride = self.integer("stride", 1)
        y = self.integer("stride_y", stride, -limits.KERNEL, only="alexeyab")
        x = self.integer("stride_x", stride, -limits.KERNEL, only="alexeyab")
        return (y if y > 0 else stride), (x if x > 0 else stride)

    def fail_size(self, message: str, key: str = "") -> NoReturn:
        raise SizeError(f"{self.where(key)} {message}")


class Blur(NamedTuple):
    """Antialiasing: the layer runs at stride 1, and this fixed filter applies the strides."""

    size: int  # 2 is a box filter; 3 is [1, 2, 1] with a pixel of padding
    strides: tuple[int, int]

    @classmethod
    def read(cls, cfg: LayerReader) -> tuple[tuple[int, int], Blur | None]:
        """The strides that are left to the layer itself, and the blur."""
        kind = cfg.integer("antialiasing", 0, -limits.KERNEL, only="alexeyab")
        if not kind:
            return cfg.strides(), None
        return (1, 1), cls(2 if kind == 2 else 3, cfg.strides())

    @property
    def padding(self) -> int:
        return self.size - 2

    def shape(self, shape: Shape) -> Shape:
        return windowed(shape, shape.channels, self.size, self.strides, 2 * self.padding)


def windowed(shape: Shape, channels: int, size: int, strides: Sequence[int], padding: int) -> Shape:
    """The output of a sliding window; `padding` is the total over both sides."""
    stride_y, stride_x = strides
    height = (shape.height + padding - size) // stride_y + 1
    width = (shape.width + padding - size) // stride_x + 1
    return Shape(channels, height, width)


def describe_window(size: int, strides: tuple[int, int]) -> str:
    y, x = strides
    return f"{size}x{size}/{x}" + (f"x{y}" if x != y else "")
