"""Decodes heads into boxes. Inside, a head's tensors are [N, cells, anchors, entries]."""

from collections.abc import Sequence
from functools import singledispatch
from typing import NamedTuple

import numpy as np

from dn2onnx.darknet.layers.heads import AnchoredHead, GaussianYolo, Head, Region, Yolo, YoloV1
from dn2onnx.darknet.weights import Array
from dn2onnx.export.graph import Graph, Side, Value
from dn2onnx.export.layers import tree
from dn2onnx.export.layers.activations import activate

type Pair = Value | Array  # float32 [2]: horizontal, vertical


class Decoded(NamedTuple):
    """Boxes are fractions of the input."""

    centres: Value
    sizes: Value
    objectness: Value
    scores: Value


@singledispatch
def decode(head: Head, g: Graph, x: Value, network_size: Pair) -> Decoded:
    raise NotImplementedError(type(head).__name__)


def _entries(head: AnchoredHead, x: Value, *lengths: int) -> list[Value]:
    rows = x.transpose(0, 2, 3, 1).reshape(0, -1, len(head.anchors), sum(lengths))
    return rows.slices(3, *lengths)


def spread(values: Pair, *shape: int) -> Pair:
    """A constant as one number, or else in full. OpenCV 4.6 silently misplaces any other."""
    if isinstance(values, Value):
        return values
    if (values == values.flat[0]).all():
        return np.asarray(values.flat[0])
    return np.broadcast_to(values, shape)


def _by_box(head: Head, values: Pair) -> Pair:
    return spread(values, head.grid.height * head.grid.width, head.boxes_per_cell, 2)


def _centres(head: Head, offsets: Value, grid: Sequence[Side], scale: float = 1.0) -> Value:
    g = offsets.graph
    height, width = grid
    if isinstance(height, int) and isinstance(width, int):
        rows, columns = np.divmod(np.arange(height * width), width)
        cells: Pair = np.stack([columns, rows], axis=1)[:, None]
    else:
        index = g.arange(height * width).reshape(-1, 1, 1)
        row = index // width
        cells = g.concat(2, [index - row * width, row]).cast(np.float32)
    in_cells: Value = offsets * scale + _by_box(head, cells - (scale - 1) / 2)
    return in_cells / _by_box(head, g.floats([width, height]))


@decode.register
def yolo(head: Yolo, g: Graph, x: Value, network_size: Pair) -> Decoded:
    xy, wh, objectness, classes = _entries(head, x, 2, 2, 1, head.classes)
    anchors = np.array(head.anchors)
    if head.new_coords:
        sizes = wh * wh * _by_box(head, 4 * anchors / network_size)
    else:
        xy, objectness, classes = (g.op("Sigmoid", part) for part in (xy, objectness, classes))
        sizes = g.op("Exp", wh) * _by_box(head, anchors / network_size)
    centres = _centres(head, xy, g.plane(x, head.input), head.scale_xy)
    return Decoded(centres, sizes, objectness, classes * objectness)


@decode.register
def gaussian_yolo(head: GaussianYolo, g: Graph, x: Value, network_size: Pair) -> Decoded:
    *box, objectness, classes = _entries(head, x, *[1] * 8, 1, head.classes)
    xy, wh, uncertainty = (g.concat(3, part) for part in (box[:4:2], box[4::2], box[1::2]))
    sizes = g.op("Exp", wh) * _by_box(head, np.array(head.anchors) / network_size)
    centres = _centres(head, g.op("Sigmoid", xy), g.plane(x, head.input), head.scale_xy)
    if head.shift:
        centres = centres + sizes * head.shift
    objectness = g.op("Sigmoid", objectness)
    confidence = objectness * (1.0 - g.op("Sigmoid", uncertainty).reduce("Mean", 3))
    return Decoded(centres, sizes, objectness, g.op("Sigmoid", classes) * confidence)


@decode.register
def region(head: Region, g: Graph, x: Value, network_size: Pair) -> Decoded:
    masks = [head.coords - 4] if head.coords > 4 else []
    xy, wh, *_, logit, classes = _entries(head, x, 2, 2, *masks, 1, head.classes)
    objectness = g.op("Sigmoid", logit)
    if head.background:
        objectness = objectness * 0.0 + 1.0
    if head.classfix:
        objectness = g.op("Where", g.op("Less", logit, 0.0), 0.0, objectness)
    if head.tree:
        by_class = classes.reshape(0, -1, head.classes).transpose(0, 2, 1)
        chosen = tree.choose_class(head.tree, tree.sibling_softmax(head.tree, by_class))
        classes = chosen.transpose(0, 2, 1).reshape(0, -1, len(head.anchors), head.classes)
    elif head.class_function != "softmax":
        classes = activate(head.class_function, classes)
    elif head.background:
        shares = g.op("Softmax", g.concat(3, [logit, classes]), axis=3)
        classes = shares.slice(3, 1, head.classes + 1)
    else:
        classes = g.op("Softmax", classes, axis=3)
    height, width = grid = g.plane(x, head.input)
    sizes = g.op("Exp", wh) * _by_box(head, np.array(head.anchors) / g.floats([width, height]))
    centres = _centres(head, g.op("Sigmoid", xy), grid)
    return Decoded(centres, sizes, objectness, classes * objectness)


@decode.register
def yolo_v1(head: YoloV1, g: Graph, x: Value, network_size: Pair) -> Decoded:
    cells = head.side**2
    lengths = (cells * head.classes, head.boxes, 4 * head.boxes)
    classes, confidences, boxes = x.reshape(0, sum(lengths)).slices(1, *lengths)
    classes = classes.reshape(0, cells, 1, head.classes)
    if head.softmax:
        classes = g.op("Softmax", classes, axis=3)
    classes = g.concat(2, [classes] * head.count)  # OpenCV 4.6 broadcasts only one operand
    confidences = confidences.reshape(0, cells, head.count, 1)
    xy, wh = boxes.reshape(0, cells, head.count, 4).slices(3, 2, 2)
    sizes = wh * wh if head.squared else wh
    return Decoded(_centres(head, xy, head.grid), sizes, confidences, classes * confidences)
