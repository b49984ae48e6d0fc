"""Layers that join, combine or rearrange the outputs of others."""

from dataclasses import dataclass

from dn2onnx import limits
from dn2onnx.darknet import activations
from dn2onnx.darknet.layers.base import Layer, LayerReader, Shape, Stored

PYTORCH_ROUTES = ("route_lhalf", "route2", "route3")
_TAKE_FLAT_INPUT = ("connected", "conn", "softmax", "soft")


def _mismatch(layer: Layer, other: int) -> str:
    first, second = (f"layer {layer.sources[i]} is {layer.inputs[i]}" for i in (0, other))
    return f"{first} but {second}"


@dataclass(frozen=True, kw_only=True)
class Route(Layer):
    """Joins channels; `groups` takes a part of each source, `[route_lhalf]` the first half."""

    sections = ("route", *PYTORCH_ROUTES)
    kind = "route"

    groups: int
    group_id: int
    joins_flat: bool

    @classmethod
    def read(cls, cfg: LayerReader) -> Layer:
        place = cfg.place(cfg.references("layers"), flat=True)
        groups = cfg.count("groups", 1, only="alexeyab")
        group_id = cfg.integer("group_id", 0, 0, limits.CHANNELS, only="alexeyab")
        if cfg.section.name in PYTORCH_ROUTES:
            cfg.require("alexeyab", "this section")
            groups, group_id = (2 if cfg.section.name == "route_lhalf" else 1), 0
        if group_id >= groups:
            cfg.fail(f"group_id={group_id} must be below groups={groups}", "group_id")
        planes = [shape.plane for shape in place["inputs"]]
        odd = next((i for i, plane in enumerate(planes) if plane != planes[0]), None)
        flat = odd is not None or any(cfg.earlier[source].is_flat for source in place["sources"])
        layer = cls(**place, groups=groups, group_id=group_id, joins_flat=flat)
        if odd is not None and cfg.next_section not in _TAKE_FLAT_INPUT:
            cfg.fail_size(f"cannot join unequal sizes: {_mismatch(layer, odd)}", "layers")
        for shape in layer.inputs:
            if shape.channels % groups:
                cfg.fail(f"groups={groups} does not divide the channels of {shape}", "groups")
        return layer

    @property
    def output(self) -> Shape:
        if self.joins_flat:
            return Shape(sum(shape.size for shape in self.inputs) // self.groups)
        channels = sum(shape.channels for shape in self.inputs)
        return Shape(channels // self.groups, *self.input.plane)

    @property
    def is_flat(self) -> bool:
        return self.joins_flat

    @property
    def detail(self) -> str:
        part = f" part {self.group_id + 1}/{self.groups}" if self.groups > 1 else ""
        return " ".join(map(str, self.sources)) + part


@dataclass(frozen=True, kw_only=True)
class Shortcut(Layer):
    """Adds sources of any shape, plainly, with `alpha` and `beta`, or with trained weights."""

    sections = ("shortcut",)
    kind = "shortcut"

    weights_type: str
    normalization: str

    @classmethod
    def read(cls, cfg: LayerReader) -> Layer:
        others = cfg.references("from")
        others = cfg.only("alexeyab", "from", others, default=others[:1])
        place = cfg.place([cfg.previous, *others])
        activation = cfg.activation("linear", activations.FORKS_SHORTCUT)
        alpha, beta = (cfg.number(key, 1.0, only="pjreddie") for key in ("alpha", "beta"))
        types = ("none", "per_feature", "per_layer", "per_channel")
        weights_type = cfg.choice("weights_type", types, only="alexeyab")
        normalizations = ("none", "relu", "avg_relu", "softmax")
        normalization = cfg.choice("weights_normalization", normalizations, only="alexeyab")
        own, other = place["inputs"][:2]
        if cfg.is_fork or (own.plane == other.plane and alpha == beta == 1):
            return cls(
                **place,
                activation=activation,
                weights_type=weights_type,
                normalization=normalization.removeprefix("avg_"),
            )
        layer = StridedShortcut(**place, activation=activation, alpha=alpha, beta=beta)
        across = (own.width // other.width, other.width // own.width)
        down = (own.height // other.height, other.height // own.height)
        if across != down:
            cfg.fail_size(f"cannot add sizes in unequal ratios: {_mismatch(layer, 1)}", "from")
        return layer

    @property
    def is_uneven(self) -> bool:
        """Whether it adds flat buffers of different image sizes, as the forks do since 2020."""
        return any(shape.plane != self.input.plane for shape in self.inputs)

    @property
    def stored(self) -> list[Stored]:
        if self.weights_type == "none":
            return []
        each = self.input.channels if self.weights_type == "per_channel" else 1
        return [Stored("weights", (len(self.sources), each))]

    @property
    def detail(self) -> str:
        return " ".join(map(str, self.sources[1:]))


@dataclass(frozen=True, kw_only=True)
class StridedShortcut(Layer):
    """pjreddie's rule: a larger source is subsampled, and a smaller one is scattered."""

    kind = "shortcut"

    alpha: float
    beta: float

    @property
    def source_step(self) -> int:
        return max(1, self.inputs[1].width // self.input.width)

    @property
    def own_step(self) -> int:
        return max(1, self.input.width // self.inputs[1].width)

    @property
    def common(self) -> Shape:
        own, other = self.inputs
        return Shape(*(min(sides) for sides in zip(own, other, strict=True)))

    @property
    def detail(self) -> str:
        return str(self.sources[1])


@dataclass(frozen=True, kw_only=True)
class Multiply(Layer):
    """Multiplies a source by the previous output: by channel, by pixel or by element."""

    sections = ("scale_channels", "sam")
    kind = "multiply"
    lineage = "alexeyab"

    @classmethod
    def read(cls, cfg: LayerReader) -> Layer:
        sources = [cfg.references("from")[0], cfg.previous]
        layer = cls(**cfg.place(sources), activation=cfg.activation("linear"))
        needed = layer.input
        if cfg.section.name == "scale_channels":
            needed = Shape(1, *needed.plane) if cfg.flag("scale_wh") else Shape(needed.channels)
        if layer.inputs[1] != needed:
            cfg.fail_size(f"{_mismatch(layer, 1)}, where {needed} would fit", "from")
        return layer

    @property
    def detail(self) -> str:
        return str(self.sources[0])


@dataclass(frozen=True, kw_only=True)
class Reorg(Layer):
    """Trades pixels for channels, in YOLOv2's order or reorg3d's; `reverse`, `flatten`, `extra`."""

    sections = ("reorg", "reorg3d", "reorg_old")
    kind = "reorg"

    stride: int
    reverse: bool
    legacy: bool

    @classmethod
    def read(cls, cfg: LayerReader) -> Layer:
        stride, reverse = cfg.integer("stride", 1), cfg.flag("reverse")
        if cfg.section.name == "reorg":
            legacy = cfg.rules.reorg_order == "darknet"
        else:
            cfg.require("alexeyab", "this section")
            legacy = cfg.section.name == "reorg_old"
        flatten = cfg.flag("flatten", only="pjreddie")
        extra = cfg.integer("extra", 0, 0, limits.CHANNELS, only="pjreddie")
        if flatten and extra:
            cfg.fail("flatten and extra cannot be combined", "extra")
        if extra:
            return Extend(**cfg.place(), extra=extra)
        divisor = 1
        if legacy:
            divisor = stride**2
        elif reverse:
            divisor = stride**4
        if cfg.input.channels % divisor:
            cfg.fail(f"stride={stride} needs a multiple of {divisor} channels, not {cfg.input}")
        kind = Flatten if flatten else cls
        layer = kind(**cfg.place(), stride=stride, reverse=reverse, legacy=legacy)
        if layer.output.size != layer.input.size:
            cfg.fail_size(
                f"stride={stride} is uneven: {layer.input} does not fit into {layer.output}"
            )
        return layer

    @property
    def output(self) -> Shape:
        (channels, height, width), s = self.input, self.stride
        if self.reverse:
            return Shape(channels // s**2, height * s, width * s)
        return Shape(channels * s**2, height // s, width // s)

    @property
    def detail(self) -> str:
        return f"{'x' if self.reverse else '/'}{self.stride}"


@dataclass(frozen=True, kw_only=True)
class Flatten(Reorg):
    """Reorders the buffer between channels first and last, and keeps the declared shape."""

    kind = "flatten"


@dataclass(frozen=True, kw_only=True)
class Extend(Layer):
    """The flat input, followed by zeros."""

    kind = "extend"

    extra: int

    @property
    def output(self) -> Shape:
        return Shape(self.input.size + self.extra)

    @property
    def is_flat(self) -> bool:
        return True


@dataclass(frozen=True, kw_only=True)
class Crop(Layer):
    """The centre of the image, mapped to 2x - 1 unless `noadjust`."""

    sections = ("crop",)
    kind = "crop"

    height: int
    width: int
    adjust: bool

    @classmethod
    def read(cls, cfg: LayerReader) -> Layer:
        height, width = (cfg.count(key, 1) for key in ("crop_height", "crop_width"))
        if height > cfg.input.height or width > cfg.input.width:
            cfg.fail(f"cannot cut {width}x{height} out of {cfg.input}")
        return cls(**cfg.place(), height=height, width=width, adjust=not cfg.flag("noadjust"))

    @property
    def corner(self) -> tuple[int, int]:
        return (self.input.height - self.height) // 2, (self.input.width - self.width) // 2

    @property
    def output(self) -> Shape:
        return Shape(self.input.channels, self.height, self.width)
