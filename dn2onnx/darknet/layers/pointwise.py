"""Layers that keep the number of values and have no weights."""

from dataclasses import dataclass
from typing import ClassVar

from dn2onnx.darknet.layers.base import INPUT, Layer, LayerReader, Shape
from dn2onnx.darknet.tree import Tree


@dataclass(frozen=True, kw_only=True)
class Activation(Layer):
    """An activation alone."""

    sections: ClassVar[tuple[str, ...]] = ("activation", "logistic")
    kind = "activation"

    keeps_flat: bool

    @classmethod
    def read(cls, cfg: LayerReader) -> Layer:
        name = "linear"
        if cfg.section.name == "activation":
            name = cfg.activation("linear")
        elif cfg.section.name == "logistic":
            cfg.require("pjreddie", "this section")
            name = "logistic"
        flat = cfg.previous != INPUT and cfg.earlier[-1].is_flat
        return cls(**cfg.place(flat=True), activation=name, keeps_flat=flat)

    @property
    def is_flat(self) -> bool:
        return self.keeps_flat


@dataclass(frozen=True, kw_only=True)
class Identity(Activation):
    """Passes its input on."""

    sections = ("dropout", "empty", "silence")
    kind = "identity"
    strict_keys = False


@dataclass(frozen=True, kw_only=True)
class Loss(Layer):
    """Serves training only, and is left out."""

    sections = ("cost", "contrastive")
    kind = "loss"
    strict_keys = False

    @classmethod
    def read(cls, cfg: LayerReader) -> Layer:
        return cls(index=len(cfg.earlier), line=cfg.section.line, sources=(), inputs=(cfg.input,))

    @property
    def unreadable(self) -> str:
        return "which outputs nothing at inference"


@dataclass(frozen=True, kw_only=True)
class Softmax(Layer):
    """Over the whole input, equal `groups` of it, or the sibling groups of a `tree`."""

    sections = ("softmax", "soft")
    kind = "softmax"

    groups: int
    temperature: float
    tree: Tree | None

    @classmethod
    def read(cls, cfg: LayerReader) -> Layer:
        groups, temperature = cfg.count("groups", 1), cfg.number("temperature", 1.0)
        if cfg.input.size % groups:
            cfg.fail(f"groups={groups} does not divide its {cfg.input.size} inputs", "groups")
        if temperature < 1e-6:
            cfg.fail("temperature must be above 0", "temperature")
        is_plain = cfg.input.plane == (1, 1) and groups == 1 and temperature == 1
        if cfg.flag("spatial") and not is_plain:
            cfg.fail(
                "spatial has no defined result: Darknet ignores it on the CPU and races on the "
                "GPU; delete the key to get the CPU's",
                "spatial",
            )
        tree = cfg.tree(cfg.input.size)
        return cls(**cfg.place(flat=True), groups=groups, temperature=temperature, tree=tree)

    @property
    def output(self) -> Shape:
        return Shape(self.input.size)

    @property
    def is_flat(self) -> bool:
        return True


@dataclass(frozen=True, kw_only=True)
class Lrn(Layer):
    """Local response normalisation, with Darknet's running sum."""

    sections = ("normalization", "lrn")
    kind = "lrn"

    size: int
    alpha: float
    beta: float
    kappa: float

    @classmethod
    def read(cls, cfg: LayerReader) -> Layer:
        size = cfg.integer("size", 5)
        if size // 2 > cfg.input.channels:
            cfg.fail(f"size={size} reaches past its {cfg.input.channels} channels", "size")
        return cls(
            **cfg.place(),
            size=size,
            alpha=cfg.number("alpha", 0.0001),
            beta=cfg.number("beta", 0.75),
            kappa=cfg.number("kappa", 1.0),
        )


@dataclass(frozen=True, kw_only=True)
class L2Norm(Layer):
    """Scales each pixel's channels to length 1."""

    sections = ("l2norm",)
    kind = "l2norm"
    lineage = "pjreddie"


@dataclass(frozen=True, kw_only=True)
class InstanceSegmentation(Layer):
    """The logistic function on the class channels."""

    sections = ("iseg",)
    kind = "iseg"
    lineage = "pjreddie"

    classes: int

    @classmethod
    def read(cls, cfg: LayerReader) -> Layer:
        classes, ids = cfg.count("classes", 20), cfg.count("ids", 32)
        if cfg.input.channels != classes + ids:
            cfg.fail(f"needs classes + ids = {classes + ids} channels, not {cfg.input}")
        return cls(**cfg.place(), classes=classes)
