"""The options that shape an export, as users give them and as they are once checked."""

import re
from collections.abc import Callable, Iterable, Mapping
from dataclasses import dataclass
from functools import partial
from numbers import Integral, Real
from typing import Any, Literal, NamedTuple, TypedDict, get_args

from dn2onnx import limits
from dn2onnx.errors import OptionError

HeadName = Literal["decoded", "raw", "nms"]
Input = Literal["tensor", "image"]
Resize = Literal["auto", "stretch", "letterbox", "crop"]
Interpolation = Literal["auto", "darknet", "opencv"]
NmsKind = Literal["auto", "iou", "greedynms", "diounms"]
ColorOrder = Literal["rgb", "bgr"]
BatchNorm = Literal["fold", "keep"]
Dialect = Literal["auto", "alexeyab", "hankai", "pjreddie", "pjreddie-cpu", "pytorch-scaled"]
ReorgOrder = Literal["auto", "darknet", "space-to-depth"]
REORG_ORDERS: tuple[ReorgOrder, ...] = ("darknet", "space-to-depth")
Dynamic = Literal["dynamic"]

# Each name below is a module in the package of its kind.
PrecisionName = Literal["fp32", "fp16", "int8"]
RunnerName = Literal["onnxruntime", "openvino", "opencv"]  # the runtimes that dn2onnx can run
RuntimeName = Literal[RunnerName, "tensorrt"]  # and those that a file can be tuned for
TargetName = Literal[
    "portable",
    "onnxruntime",
    "openvino",
    "tensorrt",
    "deepstream",
    "frigate",
    "ultralytics",
    "opencv",
    "boxes-confs",
    "triton",
    "npu",
]

OLDEST_OPSET, USUAL_OPSET, NEWEST_OPSET = 11, 13, 28


class Size(NamedTuple):
    width: int
    height: int

    def __str__(self) -> str:
        return f"{self.width}x{self.height}"


type SizeLike = int | tuple[int, int] | str  # 608, (608, 352), "608x352" or, to convert, "dynamic"


class ConvertOptions(TypedDict, total=False):
    """The keywords of `convert`; None stands for the default."""

    head: HeadName | None
    input: Input | None
    resize: Resize | None
    interpolation: Interpolation | None
    color_order: ColorOrder | None
    size: SizeLike | None
    picture_size: SizeLike | None
    batch: int | Dynamic | None
    batchnorm: BatchNorm | None
    dialect: Dialect | None
    reorg_order: ReorgOrder | None
    batchnorm_epsilon: float | None
    ignore_key: str | Iterable[str] | None
    precision: PrecisionName | None
    target: TargetName | None
    runtime: RuntimeName | None
    opset: int | None
    score_threshold: float | None
    iou_threshold: float | None
    nms_kind: NmsKind | None
    max_detections: int | None
    until: int | None


@dataclass(frozen=True, kw_only=True)
class Options:
    head: HeadName = "decoded"
    input: Input = "tensor"
    resize: Resize = "auto"
    interpolation: Interpolation = "auto"
    color_order: ColorOrder = "rgb"
    size: Size | Dynamic | None = None
    picture_size: Size | None = None
    batch: int | Dynamic = 1
    batchnorm: BatchNorm = "fold"
    dialect: Dialect = "auto"
    reorg_order: ReorgOrder = "auto"
    batchnorm_epsilon: float | None = None  # None is the dialect's
    ignore_key: tuple[str, ...] = ()  # cfg keys that the user's Darknet did not read
    precision: PrecisionName = "fp32"
    target: TargetName = "portable"
    runtime: RuntimeName | None = None  # None is tuned for no runtime in particular
    opset: int = USUAL_OPSET
    score_threshold: float = 0.25
    iou_threshold: float = 0.45
    nms_kind: NmsKind = "auto"
    max_detections: int = 1000
    until: int | None = None  # the index of the layer that ends the network

    @classmethod
    def parse(cls, given: Mapping[str, object]) -> Options:
        """Checks values as users write them; None stands for the default."""
        if unknown := given.keys() - _PARSERS.keys():
            raise OptionError(f"unknown option {min(unknown)!r}; there are {', '.join(_PARSERS)}")
        chosen = {name: value for name, value in given.items() if value is not None}
        options = cls(**{name: _PARSERS[name](name, value) for name, value in chosen.items()})
        if options.input == "image" and options.size == "dynamic":
            raise OptionError(
                "--input image resizes every picture to one network size, so --size cannot be "
                "dynamic; pictures of any size already work"
            )
        if options.picture_size and options.input != "image":
            raise OptionError("--picture-size needs --input image; otherwise use --size")
        return options

    @property
    def fixed_size(self) -> Size | None:
        return None if self.size == "dynamic" else self.size

    @property
    def batch_axis(self) -> int | str:
        """The batch as a declared shape gives it."""
        return "batch" if self.batch == "dynamic" else self.batch

    @property
    def nms_candidates(self) -> int:
        """How many of the best (box, class) pairs enter NMS. Part of the file format."""
        return 1024 if self.max_detections <= 300 else limits.DETECTIONS


@dataclass(frozen=True, kw_only=True)
class Traits:
    """How a graph is tuned. A runtime states these, and the exporter never learns its name."""

    symmetric_int8: bool = False  # only at the inputs of convolutions, with the bias in float
    fuses_int8_activations: bool = False  # into the convolution, whose sums then stay exact
    looks_up_int8_activations: bool = False  # faster than it computes them in floats
    int8_channels_in_fours: bool = False  # its fast kernel takes no other number
    tile_sides: tuple[int, ...] = ()  # for wide convolutions, if Winograd's method is faster
    moves_bytes: bool = False  # a picture may be cut down before it is cast to floats
    shapes_follow_data: bool = False  # NMS may hold just the candidates that pass
    fuses_mish: bool = False  # it recognises Softplus, Tanh and Mul
    lacks_clip: bool = False
    stops_at_rank_4: bool = False
    only_ops: frozenset[str] | None = None  # a layer that needs any other is refused


def _flag(name: str) -> str:
    return "--" + name.replace("_", "-")


def one_of(name: str, value: object, choices: Any) -> str:
    """`choices` is a Literal."""
    names = get_args(choices)
    if value not in names:
        raise OptionError(f"{_flag(name)} must be one of {', '.join(names)}, not {value!r}")
    return str(value)


def whole(name: str, value: object, low: int, high: int) -> int:
    is_written_whole = isinstance(value, str) and re.fullmatch(r"\s*[0-9]{1,18}\s*", value)
    if isinstance(value, Integral) or is_written_whole:
        number: int = int(value)  # type: ignore[call-overload]
        if low <= number <= high:
            return number
    raise OptionError(
        f"{_flag(name)} must be a whole number from {low} to the limit of {high:,}, not {value!r}"
    )


def fraction(name: str, value: object) -> float:
    if isinstance(value, Real) and 0 <= float(value) <= 1:
        return float(value)
    raise OptionError(f"{_flag(name)} must be a number from 0 to 1, not {value!r}")


def parse_size(name: str, value: object) -> Size:
    sides = value if isinstance(value, tuple | list) else re.split("[xX×,]", str(value))
    if len(sides) not in (1, 2):
        raise OptionError(f"{_flag(name)} must be one side or WIDTHxHEIGHT, not {value!r}")
    return Size(whole(name, sides[0], 1, limits.SIDE), whole(name, sides[-1], 1, limits.SIDE))


def _parse_keys(name: str, value: object) -> tuple[str, ...]:
    keys = list(value) if isinstance(value, Iterable) and not isinstance(value, str) else [value]
    if not all(isinstance(key, str) and re.fullmatch(r"[^=\s]+", key) for key in keys):
        raise OptionError(f"{_flag(name)} takes the name of a cfg key, not {value!r}")
    return tuple(sorted(set(map(str, keys))))


type _Parser = Callable[[str, object], Any]


def _or_dynamic(parser: _Parser) -> _Parser:
    def parse(name: str, value: object) -> Any:
        is_dynamic = isinstance(value, str) and value == "dynamic"
        return value if is_dynamic else parser(name, value)

    return parse


_PARSERS: dict[str, _Parser] = {
    "head": partial(one_of, choices=HeadName),
    "input": partial(one_of, choices=Input),
    "resize": partial(one_of, choices=Resize),
    "interpolation": partial(one_of, choices=Interpolation),
    "color_order": partial(one_of, choices=ColorOrder),
    "size": _or_dynamic(parse_size),
    "picture_size": parse_size,
    "batch": _or_dynamic(partial(whole, low=1, high=limits.BATCH)),
    "batchnorm": partial(one_of, choices=BatchNorm),
    "dialect": partial(one_of, choices=Dialect),
    "reorg_order": partial(one_of, choices=ReorgOrder),
    "batchnorm_epsilon": fraction,
    "ignore_key": _parse_keys,
    "precision": partial(one_of, choices=PrecisionName),
    "target": partial(one_of, choices=TargetName),
    "runtime": partial(one_of, choices=RuntimeName),
    "opset": partial(whole, low=OLDEST_OPSET, high=NEWEST_OPSET),
    "score_threshold": fraction,
    "iou_threshold": fraction,
    "nms_kind": partial(one_of, choices=NmsKind),
    "max_detections": partial(whole, low=1, high=limits.DETECTIONS),
    "until": partial(whole, low=0, high=limits.LAYERS),
}
