"""A typed network, built from a cfg alone."""

import math
import re
from collections.abc import Sequence
from dataclasses import dataclass, field, replace
from functools import cached_property
from typing import cast

from dn2onnx import limits
from dn2onnx.darknet import pytorch, signs
from dn2onnx.darknet.cfg import Cfg
from dn2onnx.darknet.layers import KINDS, Layer
from dn2onnx.darknet.layers.base import INPUT, LayerReader, Shape, SizeError
from dn2onnx.darknet.layers.heads import Head, UndecodedHead, YoloV1
from dn2onnx.darknet.layers.pointwise import Loss, Softmax
from dn2onnx.darknet.layers.routing import Multiply, Reorg, Route, Shortcut
from dn2onnx.darknet.layers.weighted import Convolution
from dn2onnx.darknet.reader import Reader, Remarks, Rules, nearest
from dn2onnx.darknet.unknown_keys import check_keys
from dn2onnx.errors import CfgError, OptionError
from dn2onnx.options import Dialect, Interpolation, Options, Resize, Size

_ENLARGEMENT = 3 * 256  # a multiple of every total stride in use
_HEAD_NAME = re.compile("yolo|region|detect", re.IGNORECASE)  # other forks' too, such as [yolo4]
_USUAL_STRIDES = sorted(factor * 2**power for factor in (1, 3) for power in range(9))


@dataclass(frozen=True)
class Network:
    cfg: Cfg = field(repr=False)
    rules: Rules
    input: Shape
    layers: tuple[Layer, ...] = field(repr=False)
    letterbox: bool
    remarks: Remarks = field(repr=False)
    cut_from: Network | None = field(default=None, repr=False)

    @property
    def whole(self) -> Network:
        """What was trained: it describes the weights file, and how pictures are fitted."""
        return self.cut_from or self

    @property
    def size(self) -> Size:
        return Size(self.input.width, self.input.height)

    @property
    def gives_features(self) -> bool:
        """Whether it was cut at a layer whose output is neither boxes nor classes."""
        if self.cut_from is None or isinstance(self.layers[-1], Head):
            return False
        return bool(self.cut_from.heads) or self.layers[-1].index < self.cut_from.outputs[0]

    @cached_property
    def heads(self) -> tuple[Head, ...]:
        if self.gives_features:
            return ()
        return tuple(layer for layer in self.layers if isinstance(layer, Head))

    @cached_property
    def outputs(self) -> tuple[int, ...]:
        """The layers that feed the heads, or else the last that computes anything."""
        if self.heads:
            return tuple(head.sources[0] for head in self.heads)
        return (max(layer.index for layer in self.layers if not isinstance(layer, Loss)),)

    @cached_property
    def live(self) -> tuple[Layer, ...]:
        """The layers that the outputs depend on."""
        needed = set(self.outputs)
        for layer in reversed(self.layers):
            if layer.index in needed:
                needed.update(layer.sources)
        return tuple(layer for layer in self.layers if layer.index in needed)

    @property
    def ambiguous_reorgs(self) -> list[Reorg]:
        """The live [reorg] layers, whose order depends on the program that trained them."""
        reorgs = (layer for layer in self.live if type(layer) is Reorg and layer.stride > 1)
        return [layer for layer in reorgs if self.cfg.layers[layer.index].name == "reorg"]

    @cached_property
    def readers(self) -> dict[int, list[Layer]]:
        """The live layers and heads that read each layer."""
        readers: dict[int, list[Layer]] = {index: [] for index in range(INPUT, len(self.layers))}
        for layer in (*self.live, *self.heads):
            for source in layer.sources:
                readers[source].append(layer)
        return readers

    @cached_property
    def states(self) -> list[tuple[int, Shape]]:
        """What is carried from one call to the next: each tensor's layer and shape."""
        return [(layer.index, shape) for layer in self.live for shape in layer.states]

    @property
    def classes(self) -> int:
        """How many names the model takes."""
        return self.heads[-1].classes if self.heads else self.shape_of(self.outputs[0]).channels

    @property
    def boxes(self) -> int:
        return sum(head.boxes for head in self.heads)

    @property
    def is_classifier(self) -> bool:
        if self.heads or self.gives_features:
            return False
        return self.shape_of(self.outputs[0]).plane == (1, 1)

    @property
    def class_tree(self) -> list[int] | None:
        """Each class's parent, in a hierarchical classifier."""
        last = self.live[-1] if self.live else None
        return list(last.tree.parents) if isinstance(last, Softmax) and last.tree else None

    @cached_property
    def parameters(self) -> int:
        return sum(layer.parameters for layer in self.layers)

    @property
    def max_output_size(self) -> int:
        """The number of values in the largest layer output, for one image."""
        return max(layer.output.size for layer in self.layers)

    @property
    def resize(self) -> Resize:
        """How this dialect's commands fit a picture to the input."""
        is_yolov1 = any(isinstance(head, YoloV1) for head in self.whole.heads)
        if self.rules.is_hankai or is_yolov1 or signs.is_singleshotpose(self.cfg):
            return "stretch"
        trainer_pads = self.rules.is_pytorch or self.rules.pads_to_square
        if self.letterbox or self.rules.lineage == "pjreddie" or trainer_pads:
            return "letterbox"
        return "stretch" if self.whole.heads else "crop"

    @property
    def interpolation(self) -> Interpolation:
        return "opencv" if self.rules.follows_opencv else "darknet"

    def settle(self, options: Options) -> Options:
        """Return `options` with each `auto` but that of `nms_kind` resolved for this network."""
        settled = replace(
            options,
            dialect=cast(Dialect, self.rules.dialect),
            reorg_order=self.rules.reorg_order,
            batchnorm_epsilon=self.rules.batchnorm_epsilon,
        )
        if options.resize == "auto":
            settled = replace(settled, resize=self.resize)
        if options.interpolation == "auto":
            settled = replace(settled, interpolation=self.interpolation)
        if self.is_classifier:
            settled = replace(settled, until=None)  # at most a loss was cut off
        return settled

    def shape_of(self, index: int) -> Shape:
        return self.input if index == INPUT else self.layers[index].output

    def where(self, layer: Layer) -> str:
        return f"{self.cfg.path}:{layer.line}: [{self.cfg.layers[layer.index].name}]"

    def resized(self, size: Size) -> Network:
        return self if size == self.size else build_network(self.cfg, self.rules, size)

    @cached_property
    def enlarged(self) -> Network:
        """The same network on a larger input, to show what depends on the size."""
        size = Size(self.input.width + _ENLARGEMENT, self.input.height + _ENLARGEMENT)
        return _build(self.cfg, self.rules, size, limited=False)

    @property
    def stride(self) -> int:
        """Sizes that differ by a multiple of this give every layer a whole number of pixels."""
        pairs = zip(self.enlarged.layers, self.layers, strict=True)
        growth = {new.output.width - old.output.width for new, old in pairs}
        return math.lcm(*(_ENLARGEMENT // math.gcd(_ENLARGEMENT, pixels) for pixels in growth))


def build_network(cfg: Cfg, rules: Rules, size: Size | None = None) -> Network:
    if rules.until is not None and rules.until >= len(cfg.layers):
        raise OptionError(
            f"--until must be one of the layers of {cfg.path}, 0 to {len(cfg.layers) - 1}, not "
            f"{rules.until}; `dn2onnx inspect` lists them"
        )
    try:
        return _build(cfg, rules, size)
    except SizeError as error:
        works = _nearest_size(cfg, rules, size)
        advice = f"; the nearest input size that works is {works}" if works else ""
        raise CfgError(f"{error}{advice}") from None


def _nearest_size(cfg: Cfg, rules: Rules, size: Size | None) -> Size | None:
    _, height, width = _read_input(Reader(cfg.path, cfg.net, rules, Remarks()), size)
    for step in _USUAL_STRIDES:
        rounded = Size(_nearest_multiple(width, step), _nearest_multiple(height, step))
        try:
            return _build(cfg, rules, rounded).size
        except CfgError:
            continue
    return None


def _nearest_multiple(side: int, step: int) -> int:
    return max(step, (side + step // 2) // step * step)


def _read_input(net: Reader, size: Size | None) -> Shape:
    if size is None:
        size = Size(
            net.integer("width", 0, 0, limits.SIDE), net.integer("height", 0, 0, limits.SIDE)
        )
    shape = Shape(net.integer("channels", 0, 0, limits.CHANNELS), size.height, size.width)
    if not shape.size:
        shape = Shape(net.integer("inputs", 0, 0, limits.CHANNELS))
    if not shape.size:
        net.fail("needs width, height and channels")
    if shape.size > limits.TENSOR_VALUES:
        net.fail(f"an input of {shape} is past the limit of {limits.TENSOR_VALUES:,} values")
    return shape


def _build(cfg: Cfg, rules: Rules, size: Size | None, limited: bool = True) -> Network:
    # At the cfg's own size, since what follows the cut may work at no other.
    whole = None if rules.until is None else _build(cfg, rules._replace(until=None), None)
    remarks = Remarks()
    net = Reader(cfg.path, cfg.net, rules, remarks)
    check_keys(cfg, net, strict=False)
    shape = _read_input(net, size)
    layers: list[Layer] = []
    parameters = 0
    following = [section.name for section in cfg.layers[1:]] + [""]
    for section, next_name in zip(cfg.layers, following, strict=True):
        reader = LayerReader(cfg.path, section, rules, remarks, shape, layers, next_name)
        layer = _read_layer(cfg, reader)
        parameters += layer.parameters
        largest = max([layer.output, *layer.states], key=lambda shape: shape.size)
        if limited and largest.size > limits.TENSOR_VALUES:
            reader.fail(f"{largest} is past the limit of {limits.TENSOR_VALUES:,} values")
        if limited and parameters > limits.PARAMETERS:
            reader.fail(f"takes the network past the limit of {limits.PARAMETERS:,} parameters")
        layers.append(layer)
        if layer.index == rules.until:
            break
    if all(isinstance(layer, Loss) for layer in layers):
        net.fail("is followed by no layer that computes anything")
    if net.is_fork:
        _apply_bin_output(cfg, rules, layers, whole.layers if whole else layers)
    return Network(cfg, rules, shape, tuple(layers), net.flag("letter_box"), remarks, whole)


def _read_layer(cfg: Cfg, reader: LayerReader) -> Layer:
    name = reader.section.name
    if name == "history":
        reader.fail(
            "gathers the frames of one call, and keeps none for the next. At inference a call has "
            "one frame, so Darknet leaves zeros where the model was trained on earlier ones"
        )
    if name == "region" and signs.is_singleshotpose(cfg):
        reason = f"{reader.where()} predicts singleshotpose's keypoints, and not boxes"
        return UndecodedHead.from_section(reader, reason)
    try:
        return _read_known_layer(cfg, reader)
    except CfgError as error:
        if not (reader.rules.allows_undecoded_heads and _HEAD_NAME.search(name)):
            raise
        return UndecodedHead.from_section(reader, str(error))


def _read_known_layer(cfg: Cfg, reader: LayerReader) -> Layer:
    name = reader.section.name
    if name not in KINDS:
        reader.fail(
            f"is no layer of pjreddie's or AlexeyAB's Darknet; the nearest name is "
            f"[{nearest(name, KINDS)}]. Another fork's model needs its exporter"
        )
    kind = KINDS[name]
    reader.require(kind.lineage, "this section")
    check_keys(cfg, reader, kind.strict_keys)
    layer = kind.read(reader)
    if layer.stored and reader.flag("dontload"):
        reader.fail("dontload leaves the layer's weights random; delete the key", "dontload")
    if min(layer.output) < 1:
        reader.fail_size(f"leaves nothing of its input, {layer.input}")
    return pytorch.as_trained(layer, reader) if reader.rules.is_pytorch else layer


def _apply_bin_output(cfg: Cfg, rules: Rules, layers: list[Layer], whole: Sequence[Layer]) -> None:
    """AlexeyAB drops an xnor layer's activation on request, unless another layer joins it."""
    joins = (layer for layer in whole if isinstance(layer, Route | Shortcut | Multiply))
    joined = {source for layer in joins for source in layer.sources}
    for index, layer in enumerate(layers):
        if isinstance(layer, Convolution) and layer.binary_input and index not in joined:
            reader = Reader(cfg.path, cfg.layers[index], rules, Remarks())
            if reader.flag("bin_output"):
                layers[index] = replace(layer, activation="linear")
