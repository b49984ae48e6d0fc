"""Layers whose input is decoded into boxes."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import ClassVar

from dn2onnx import limits
from dn2onnx.darknet.layers.base import Layer, LayerReader, Plane
from dn2onnx.darknet.tree import Tree

type Anchors = tuple[tuple[float, float], ...]
TREE_THRESHOLD = 0.5  # Darknet's -hier


@dataclass(frozen=True, kw_only=True)
class Head(Layer):
    strict_keys = False

    classes: int
    nms_exponent: float | None = None  # of the centre distance that NMS subtracts from IoU

    @property
    def boxes_per_cell(self) -> int:
        raise NotImplementedError

    @property
    def grid(self) -> Plane:
        return self.input.plane

    @property
    def boxes(self) -> int:
        return self.grid.height * self.grid.width * self.boxes_per_cell

    def input_for(self, classes: int) -> int:
        """The filters, or the outputs, that the layer before it needs for so many classes."""
        raise NotImplementedError

    @property
    def unreadable(self) -> str | None:
        return "a head whose output differs between Darknets; route around it"

    @property
    def detail(self) -> str:
        return f"{self.boxes_per_cell} boxes, {self.classes} classes"

    def checked(self, cfg: LayerReader, found: int) -> Layer:
        needed = self.input_for(self.classes)
        if found == needed:
            return self
        step = self.input_for(1) - self.input_for(0)
        fitting, rest = divmod(found - self.input_for(0), step)
        key = "output" if isinstance(self, YoloV1) else "filters"
        alternative = f", or classes={fitting} here" if fitting > 0 and not rest else ""
        cfg.fail(
            f"{self.detail} need an input {needed} deep, not {found}; set {key}={needed} in the "
            f"layer before{alternative}",
            "classes",
        )


@dataclass(frozen=True, kw_only=True)
class UndecodedHead(Head):
    """A head that only another fork can decode. Its input can still be exported."""

    kind = "undecoded"

    reason: str = ""  # with the cfg's path and line, so an export does not record it

    @classmethod
    def from_section(cls, cfg: LayerReader, reason: str) -> Layer:
        """Return the head for the section that `cfg` reads, which `reason` says is undecodable."""
        return cls(**cfg.place(flat=True), classes=cfg.count("classes", 20), reason=reason)

    @property
    def boxes_per_cell(self) -> int:
        return 1  # unknown

    def input_for(self, classes: int) -> int:
        return self.input.channels

    @property
    def detail(self) -> str:
        return "not decoded"


def list_undecoded_reasons(heads: Sequence[Head]) -> list[str]:
    """Return why each undecodable head among `heads` cannot be decoded."""
    return [head.reason for head in heads if isinstance(head, UndecodedHead)]


def give_boxes(heads: Sequence[Head]) -> bool:
    """Whether there are any, all decodable and with one class count, as Darknet assumes."""
    return len({head.classes for head in heads}) == 1 and not list_undecoded_reasons(heads)


@dataclass(frozen=True, kw_only=True)
class AnchoredHead(Head):
    anchors: Anchors
    coords: int = 4  # the entries before objectness

    @staticmethod
    def read_anchors(cfg: LayerReader, mask: list[int]) -> Anchors:
        count = cfg.integer("num", 1)
        values = cfg.numbers("anchors", expected=2 * count)
        if outside := [slot for slot in mask if not 0 <= slot < count]:
            listed = len(values) // 2
            advice = f"; num={listed} would fit" if 0 < outside[0] < listed else ""
            cfg.fail(
                f"mask names anchor {outside[0]}, but num={count} allows 0 to {count - 1}{advice}",
                "mask",
            )
        slots = mask or range(count)
        if len(values) < 2 * max(slots) + 2:
            cfg.warn(f"lists {len(values)} anchor values; Darknet fills in 0.5", "anchors")
        values += [0.5] * 2 * count
        return tuple((values[2 * slot], values[2 * slot + 1]) for slot in slots)

    @property
    def boxes_per_cell(self) -> int:
        return len(self.anchors)

    def input_for(self, classes: int) -> int:
        return len(self.anchors) * (self.coords + 1 + classes)


def _masked_anchors(cfg: LayerReader) -> Anchors:
    return AnchoredHead.read_anchors(cfg, [int(slot) for slot in cfg.numbers("mask", whole=True)])


def _nms_exponent(cfg: LayerReader, reads_kind: bool = True) -> float | None:
    kind = cfg.rules.nms_kind
    if kind == "auto" and reads_kind and not cfg.rules.follows_opencv:
        kinds = ("default", "greedynms", "diounms", "cornersnms")
        kind = cfg.choice("nms_kind", kinds, "alexeyab")
    if kind == "greedynms":
        return 0.6
    if kind != "diounms":
        return None
    if (exponent := cfg.number("beta_nms", 0.6)) <= 0:
        cfg.fail("beta_nms must be above 0", "beta_nms")
    return exponent


@dataclass(frozen=True, kw_only=True)
class Yolo(AnchoredHead):
    """YOLOv3 to v7, with `scale_x_y`, `new_coords` and `nms_kind`."""

    sections = ("yolo",)
    kind = "yolo"

    scale_xy: float
    new_coords: bool

    @classmethod
    def read(cls, cfg: LayerReader) -> Layer:
        return cls(
            **cfg.place(),
            classes=cfg.count("classes", 20),
            anchors=_masked_anchors(cfg),
            nms_exponent=_nms_exponent(cfg),
            scale_xy=cfg.number("scale_x_y", 1.0, only="alexeyab"),
            new_coords=cfg.flag("new_coords", only="alexeyab"),
        ).checked(cfg, cfg.input.channels)

    @property
    def unreadable(self) -> None:
        return None


@dataclass(frozen=True, kw_only=True)
class GaussianYolo(AnchoredHead):
    """Gaussian YOLOv3, whose uncertainty lowers the score."""

    sections = ("Gaussian_yolo",)
    kind = "gaussian"
    lineage = "alexeyab"
    SHIFTS: ClassVar[dict[str, float]] = {"center": 0.0, "left_top": 0.5, "right_bottom": -0.5}

    scale_xy: float
    shift: float  # from the predicted point to the centre, in box sizes

    @classmethod
    def read(cls, cfg: LayerReader) -> Layer:
        return cls(
            **cfg.place(),
            classes=cfg.count("classes", 20),
            anchors=_masked_anchors(cfg),
            coords=8,
            nms_exponent=_nms_exponent(cfg),
            scale_xy=cfg.number("scale_x_y", 1.0),
            shift=cls.SHIFTS[cfg.choice("yolo_point", list(cls.SHIFTS))],
        ).checked(cfg, cfg.input.channels)


@dataclass(frozen=True, kw_only=True)
class Region(AnchoredHead):
    """YOLOv2, and YOLO9000 with a `tree`."""

    sections = ("region",)
    kind = "region"

    class_function: str  # softmax, logistic or linear
    background: bool  # objectness is one more class, and counts as 1
    classfix: bool  # objectness below 0.5 counts as 0
    tree: Tree | None

    @classmethod
    def read(cls, cfg: LayerReader) -> Layer:
        classes, coords = cfg.count("classes", 20), cfg.integer("coords", 4, low=4)
        if coords > 4:
            cfg.require("pjreddie", "coords above 4", "coords")
        tree, background = cfg.tree(classes), cfg.flag("background", only="pjreddie")
        if tree and background:
            cfg.fail("Darknet misreads the classes of a tree with background=1", "background")
        otherwise = "linear" if cfg.is_fork else "logistic"
        return cls(
            **cfg.place(),
            classes=classes,
            anchors=cls.read_anchors(cfg, []),
            coords=coords,
            nms_exponent=_nms_exponent(cfg, reads_kind=False),
            class_function="softmax" if cfg.flag("softmax") or tree else otherwise,
            background=background,
            classfix=cfg.is_fork and cfg.integer("classfix", 0, -limits.KERNEL) == -1,
            tree=tree,
        ).checked(cfg, cfg.input.channels)


@dataclass(frozen=True, kw_only=True)
class YoloV1(Head):
    """YOLOv1."""

    sections = ("detection",)
    kind = "detection"

    side: int
    count: int
    softmax: bool
    squared: bool

    @classmethod
    def read(cls, cfg: LayerReader) -> Layer:
        if cfg.integer("coords", 1) != 4:
            cfg.fail("Darknet's decoder works only with coords=4", "coords")
        return cls(
            **cfg.place(flat=True),
            classes=cfg.count("classes", 1),
            nms_exponent=_nms_exponent(cfg, reads_kind=False),
            side=cfg.integer("side", 7),
            count=cfg.integer("num", 1),
            softmax=cfg.flag("softmax"),
            squared=cfg.flag("sqrt"),
        ).checked(cfg, cfg.input.size)

    @property
    def boxes_per_cell(self) -> int:
        return self.count

    @property
    def grid(self) -> Plane:
        return Plane(self.side, self.side)

    def input_for(self, classes: int) -> int:
        return self.side**2 * (classes + 5 * self.count)
