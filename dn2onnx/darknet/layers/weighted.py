"""Layers that own trained arrays."""

from dataclasses import dataclass, replace
from typing import NamedTuple

from dn2onnx import limits
from dn2onnx.darknet import activations
from dn2onnx.darknet.layers.base import (
    INPUT,
    Blur,
    Layer,
    LayerReader,
    Shape,
    Stored,
    describe_window,
    windowed,
)


class Norm(NamedTuple):
    """Batch norm divides by sqrt(variance + inside) + outside."""

    inside: float
    outside: float

    @classmethod
    def of(cls, cfg: LayerReader) -> Norm:
        epsilon = cfg.rules.batchnorm_epsilon
        if cfg.rules.dialect == "pjreddie-cpu":
            return cls(0.0, 1e-6 if epsilon is None else epsilon)
        if epsilon is None:
            epsilon = 1e-4 if cfg.rules.is_pytorch else 1e-5
        return cls(epsilon, 0.0)

    @classmethod
    def read(cls, cfg: LayerReader, cbn: bool = False) -> Norm | None:
        if not (cbn or cfg.flag("batch_normalize")):
            return None
        if cfg.flag("dontloadscales"):
            cfg.fail("dontloadscales leaves batch norm untrained; delete the key", "dontloadscales")
        return cls.of(cfg)


@dataclass(frozen=True, kw_only=True)
class Affine(Layer):
    """A linear map, then batch norm or a bias, then an activation."""

    filters: int
    norm: Norm | None = None

    @property
    def bias(self) -> Stored:
        return Stored("bias", (self.filters,))

    @property
    def statistics(self) -> list[Stored]:
        names = ("scale", "mean", "variance") if self.norm else ()
        return [Stored(name, (self.filters,)) for name in names]


def _padding(cfg: LayerReader, size: int) -> int:
    return size // 2 if cfg.flag("pad") else cfg.integer("padding", 0, low=0)


def read_window(cfg: LayerReader, default_size: int) -> tuple[int, int, int]:
    """A convolution's size, padding and dilation."""
    size = cfg.integer("size", default_size)
    padding = _padding(cfg, size)
    dilation = cfg.integer("dilation", 1, only="alexeyab") if size > 1 else 1
    if dilation > 1 and (cfg.flag("xnor") or 2 * padding != size - 1):
        cfg.fail("Darknet dilates only with an odd size, pad=1 and no xnor", "dilation")
    return size, padding * dilation, dilation


@dataclass(frozen=True, kw_only=True)
class Convolution(Affine):
    """Grouped, dilated, shared, antialiased, binary and xnor too."""

    sections = ("convolutional", "conv")
    kind = "conv"

    size: int
    padding: int  # on each side, with the dilation multiplied in
    dilation: int
    groups: int
    strides: tuple[int, int] = (1, 1)
    blur: Blur | None = None
    flipped: bool = False
    binary_weights: bool = False
    binary_input: bool = False
    border: float = 0.0  # what the padding holds
    owner: int | None = None  # the layer whose arrays it shares

    @classmethod
    def read(cls, cfg: LayerReader) -> Layer:
        size, padding, dilation = read_window(cfg, default_size=1)
        xnor = cfg.flag("xnor")
        if cfg.flag("coordconv", only="alexeyab"):
            cfg.fail(
                "coordconv has no defined result: Darknet ignores it on the CPU and races on the "
                "GPU; delete the key to get the CPU's",
                "coordconv",
            )
        if cfg.flag("numload", only="pjreddie"):
            cfg.fail("numload leaves filters untrained; delete the key", "numload")
        strides, blur = Blur.read(cfg)
        uses_bits = xnor and cfg.is_fork and strides[0] == strides[1]
        layer = cls(
            **cfg.place(),
            filters=cfg.count("filters", 1),
            norm=Norm.read(cfg, cbn=cfg.flag("cbn", only="alexeyab")),
            activation=cfg.activation("logistic", activations.FORKS_CONVOLUTION),
            size=size,
            strides=strides,
            padding=padding,
            dilation=dilation,
            groups=1 if xnor and cfg.is_fork else cfg.count("groups", 1),
            blur=blur,
            flipped=cfg.flag("flipped"),
            binary_weights=xnor or cfg.flag("binary"),
            binary_input=xnor,
            border=-1.0 if uses_bits and padding else 0.0,
        ).with_whole_groups(cfg)
        shares = cfg.only("alexeyab", "share_index", cfg.text("share_index"), None)
        return layer._sharing(cfg) if shares else layer

    def with_whole_groups(self, cfg: LayerReader) -> Convolution:
        if self.input.channels % self.groups or self.filters % self.groups:
            cfg.fail(
                f"groups={self.groups} must divide both the {self.input.channels} input channels "
                f"and the {self.filters} filters; Darknet's result is otherwise meaningless",
                "groups",
            )
        return self

    def _sharing(self, cfg: LayerReader) -> Convolution:
        owner = cfg.earlier[cfg.references("share_index", weights_only=True)[0]]
        if not isinstance(owner, Convolution) or owner.kernel.shape != self.kernel.shape:
            cfg.fail(
                f"layer {owner.index} is not a convolution of the same size, channels and filters",
                "share_index",
            )
        index = owner.index if owner.owner is None else owner.owner
        return replace(self, owner=index, norm=owner.norm)

    @property
    def kernel(self) -> Stored:
        shape = (self.filters, self.input.channels // self.groups, self.size, self.size)
        return Stored("weights", shape, self.flipped)

    @property
    def unblurred(self) -> Shape:
        padding = 2 * self.padding // self.dilation
        return windowed(self.input, self.filters, self.size, self.strides, padding)

    @property
    def output(self) -> Shape:
        return self.blur.shape(self.unblurred) if self.blur else self.unblurred

    @property
    def stored(self) -> list[Stored]:
        return [self.bias, *self.statistics, self.kernel] if self.owner is None else []

    @property
    def multiply_adds(self) -> int:
        return self.kernel.size * self.unblurred.size // self.filters

    @property
    def detail(self) -> str:
        window = describe_window(self.size, self.blur.strides if self.blur else self.strides)
        groups = f"/{self.groups}" if self.groups > 1 else ""
        dilation = f" d{self.dilation}" if self.dilation > 1 else ""
        return f"{self.filters}{groups} {window}{dilation}"


@dataclass(frozen=True, kw_only=True)
class Deconvolution(Affine):
    """A transposed convolution."""

    sections = ("deconvolutional", "deconv")
    kind = "deconv"
    lineage = "pjreddie"

    size: int
    stride: int
    padding: int

    @classmethod
    def read(cls, cfg: LayerReader) -> Layer:
        size = cfg.integer("size", 1)
        return cls(
            **cfg.place(),
            filters=cfg.count("filters", 1),
            norm=Norm.read(cfg),
            activation=cfg.activation("logistic"),
            size=size,
            stride=cfg.integer("stride", 1),
            padding=_padding(cfg, size),
        )

    @property
    def output(self) -> Shape:
        margin = self.size - 2 * self.padding
        return Shape(
            self.filters, *((side - 1) * self.stride + margin for side in self.input.plane)
        )

    @property
    def stored(self) -> list[Stored]:
        shape = (self.input.channels, self.filters, self.size, self.size)
        return [self.bias, *self.statistics, Stored("weights", shape)]

    @property
    def multiply_adds(self) -> int:
        return self.input.size * self.filters * self.size**2

    @property
    def detail(self) -> str:
        return f"{self.filters} {describe_window(self.size, (self.stride, self.stride))}"


@dataclass(frozen=True, kw_only=True)
class Connected(Affine):
    """Fully connected; also from the transposed files of 2015."""

    sections = ("connected", "conn")
    kind = "connected"

    @classmethod
    def read(cls, cfg: LayerReader) -> Layer:
        return cls(
            **cfg.place(flat=True),
            filters=cfg.count("output", 1),
            norm=Norm.read(cfg),
            activation=cfg.activation("logistic"),
        )

    @property
    def output(self) -> Shape:
        return Shape(self.filters)

    @property
    def stored(self) -> list[Stored]:
        return [self.bias, Stored("weights", (self.filters, self.input.size)), *self.statistics]

    @property
    def multiply_adds(self) -> int:
        return self.filters * self.input.size

    @property
    def detail(self) -> str:
        return str(self.filters)


@dataclass(frozen=True, kw_only=True)
class Local(Layer):
    """A convolution with its own weights at each position."""

    sections = ("local",)
    kind = "local"

    filters: int
    size: int
    stride: int
    padding: int

    @classmethod
    def read(cls, cfg: LayerReader) -> Layer:
        size, padding = cfg.integer("size", 1), cfg.integer("pad", 0, low=0)
        if padding and 2 * padding != size - 1:
            cfg.fail("pad counts pixels here, and must be 0 or (size - 1) / 2", "pad")
        return cls(
            **cfg.place(),
            filters=cfg.count("filters", 1),
            activation=cfg.activation("logistic"),
            size=size,
            stride=cfg.integer("stride", 1),
            padding=padding,
        )

    @property
    def output(self) -> Shape:
        return windowed(self.input, self.filters, self.size, [self.stride] * 2, 2 * self.padding)

    @property
    def stored(self) -> list[Stored]:
        positions = self.output.height * self.output.width
        shape = (positions, self.filters, self.input.channels * self.size**2)
        return [Stored("bias", self.output), Stored("weights", shape)]

    @property
    def multiply_adds(self) -> int:
        return self.stored[1].size

    @property
    def detail(self) -> str:
        return f"{self.filters} {describe_window(self.size, (self.stride, self.stride))}"


@dataclass(frozen=True, kw_only=True)
class BatchNorm(Affine):
    """Batch norm alone, stored with or without a bias."""

    sections = ("batchnorm",)
    kind = "batchnorm"

    has_bias: bool

    @classmethod
    def read(cls, cfg: LayerReader) -> Layer:
        has_bias = cfg.is_fork and cfg.rules.batchnorm_bias
        return cls(**cfg.place(), filters=cfg.input.channels, norm=Norm.of(cfg), has_bias=has_bias)

    @property
    def stored(self) -> list[Stored]:
        return [self.bias, *self.statistics] if self.has_bias else self.statistics


@dataclass(frozen=True, kw_only=True)
class Implicit(Layer):
    """A trained constant."""

    sections = ("implicit",)
    kind = "implicit"
    lineage = "alexeyab"

    shape: Shape

    @classmethod
    def read(cls, cfg: LayerReader) -> Layer:
        shape = Shape(cfg.count("filters", 128), cfg.integer("atoms", 1, high=limits.SIDE))
        # It reads the network's input only for the batch size.
        return cls(**cfg.place([INPUT]), shape=shape)

    @property
    def output(self) -> Shape:
        return self.shape

    @property
    def stored(self) -> list[Stored]:
        return [Stored("weights", self.shape)]
