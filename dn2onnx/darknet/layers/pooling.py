"""Layers that shrink or enlarge an image without weights."""

from dataclasses import dataclass

from dn2onnx import limits
from dn2onnx.darknet.layers.base import Blur, Layer, LayerReader, Shape, describe_window, windowed


@dataclass(frozen=True, kw_only=True)
class Pool(Layer):
    size: int
    strides: tuple[int, int]
    padding: int  # the total over both sides; the smaller half comes first

    @staticmethod
    def window(cfg: LayerReader) -> tuple[int, int]:
        size = cfg.integer("size", cfg.integer("stride", 1))
        padding = cfg.integer("padding", size - 1, low=0)
        if padding > 2 * (size - 1):
            cfg.fail(
                f"padding={padding} puts whole windows outside the image; "
                f"it is the total over both sides, and at most {2 * (size - 1)} here",
                "padding",
            )
        return size, padding

    @property
    def pooled(self) -> Shape:
        return windowed(self.input, self.input.channels, self.size, self.strides, self.padding)

    @property
    def output(self) -> Shape:
        return self.pooled

    @property
    def detail(self) -> str:
        return describe_window(self.size, self.strides)


@dataclass(frozen=True, kw_only=True)
class MaxPool(Pool):
    """With Darknet's uneven padding; antialiased, or across channels with `maxpool_depth`."""

    sections = ("maxpool", "max")
    kind = "max"

    blur: Blur | None
    zero_nonmax: bool

    @classmethod
    def read(cls, cfg: LayerReader) -> Layer:
        strides, blur = Blur.read(cfg)
        if cfg.flag("maxpool_depth", only="alexeyab"):
            if blur:
                cfg.fail("maxpool_depth cannot be antialiased", "antialiasing")
            channels = cfg.integer("out_channels", 1, high=cfg.input.channels)
            return DepthMaxPool(**cfg.place(), channels=channels)
        size, padding = cls.window(cfg)
        zero_nonmax = cfg.flag("maxpool_zero_nonmax", only="alexeyab")
        if zero_nonmax and (strides != (1, 1) or padding != size - 1):
            cfg.fail("maxpool_zero_nonmax needs an output as large as the input; use stride=1")
        return cls(
            **cfg.place(),
            size=size,
            strides=strides,
            padding=padding,
            blur=blur,
            zero_nonmax=zero_nonmax,
        )

    @property
    def output(self) -> Shape:
        return self.blur.shape(self.pooled) if self.blur else self.pooled


@dataclass(frozen=True, kw_only=True)
class DepthMaxPool(Layer):
    """Channel g is the largest of the input channels g, g + channels, g + 2 * channels, ..."""

    kind = "max_depth"

    channels: int

    @property
    def output(self) -> Shape:
        return Shape(self.channels, *self.input.plane)


@dataclass(frozen=True, kw_only=True)
class LocalAvgPool(Pool):
    """The mean of each window's pixels inside the image."""

    sections = ("local_avgpool", "local_avg")
    kind = "local_avg"
    lineage = "alexeyab"

    @classmethod
    def read(cls, cfg: LayerReader) -> Layer:
        size, padding = cls.window(cfg)
        return cls(**cfg.place(), size=size, strides=cfg.strides(), padding=padding)


@dataclass(frozen=True, kw_only=True)
class AvgPool(Layer):
    """The mean of each channel."""

    sections = ("avgpool", "avg")
    kind = "avg"

    @property
    def output(self) -> Shape:
        return Shape(self.input.channels)


@dataclass(frozen=True, kw_only=True)
class Upsample(Layer):
    """Nearest neighbour, scaled; a negative stride sums blocks."""

    sections = ("upsample",)
    kind = "upsample"

    stride: int
    scale: float

    @classmethod
    def read(cls, cfg: LayerReader) -> Layer:
        stride = cfg.integer("stride", 2, low=-limits.KERNEL)
        if stride == 0:
            cfg.fail("stride cannot be 0", "stride")
        if stride < 0 and any(side % stride for side in cfg.input.plane):
            cfg.fail_size(f"stride={stride} does not divide its input, {cfg.input}", "stride")
        return cls(**cfg.place(), stride=stride, scale=cfg.number("scale", 1.0))

    @property
    def output(self) -> Shape:
        (channels, height, width), factor = self.input, abs(self.stride)
        if self.stride > 0:
            return Shape(channels, height * factor, width * factor)
        return Shape(channels, height // factor, width // factor)

    @property
    def detail(self) -> str:
        return f"{self.stride}x"
