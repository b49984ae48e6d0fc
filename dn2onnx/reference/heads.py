"""Decodes heads into boxes."""

from collections.abc import Sequence
from functools import singledispatch
from typing import NamedTuple

import numpy as np

from dn2onnx.darknet.layers.heads import AnchoredHead, GaussianYolo, Head, Region, Yolo, YoloV1
from dn2onnx.darknet.weights import Array, Params
from dn2onnx.options import Size
from dn2onnx.reference import tree
from dn2onnx.reference.activations import ACTIVATIONS, logistic, softmax
from dn2onnx.reference.boxes import Found, above
from dn2onnx.reference.network import forward


class Candidates(NamedTuple):
    """One picture's boxes before NMS: head by head, then cell by cell, then by anchor."""

    boxes: Array  # [B, 4]: centre x, centre y, width and height, as fractions
    scores: Array  # [B, classes]
    objectness: Array | None = None  # [B, 1]

    def above(self, threshold: float) -> Found:
        return above(self.boxes, self.scores, threshold)

    def take(self, rows: Array | slice) -> Candidates:
        objectness = None if self.objectness is None else self.objectness[rows]
        return Candidates(self.boxes[rows], self.scores[rows], objectness)


def decode(heads: Sequence[Head], tensors: Sequence[Array], size: Size) -> Candidates:
    """`tensors` are one picture's inputs to the heads, in a network of `size` pixels."""
    with np.errstate(all="ignore"):
        parts = [decode_head(head, x, size) for head, x in zip(heads, tensors, strict=True)]
    boxes, scores, objectness = zip(*parts, strict=True)
    classes = max(head.classes for head in heads)
    return Candidates(
        boxes=np.concatenate(boxes, dtype=np.float32),
        scores=np.concatenate([_widened(own, classes) for own in scores], dtype=np.float32),
        objectness=np.concatenate(objectness, dtype=np.float32),
    )


def _widened(scores: Array, classes: int) -> Array:
    """A head with fewer classes than another scores 0 for the rest."""
    missing = classes - scores.shape[1]
    return np.pad(scores, [(0, 0), (0, missing)]) if missing else scores


@singledispatch
def decode_head(head: Head, x: Array, size: Size) -> tuple[Array, ...]:
    """Boxes, scores and objectness, each with one row for a box."""
    raise NotImplementedError(type(head).__name__)


def _entries(head: AnchoredHead, x: Array) -> Array:
    """[anchors * entries, H, W] as [H, W, anchors, entries]."""
    return x.reshape(len(head.anchors), -1, *x.shape[1:]).transpose(2, 3, 0, 1)


def _centres(offsets: Array) -> Array:
    height, width = offsets.shape[:2]
    rows, columns = np.mgrid[:height, :width]
    return np.asarray((np.stack([columns, rows], -1)[:, :, None] + offsets) / (width, height))


def _rows(centres: Array, sizes: Array, classes: Array, objectness: Array) -> tuple[Array, ...]:
    arrays = np.concatenate([centres, sizes], axis=-1), classes * objectness, objectness
    return tuple(x.reshape(-1, x.shape[-1]) for x in arrays)


def _stretched(xy: Array, scale: float) -> Array:
    return scale * xy - (scale - 1) / 2


@forward.register
def yolo_output(head: Yolo, params: Params, x: Array) -> Array:
    entries = x.reshape(len(x), len(head.anchors), -1, *x.shape[2:])
    y = entries.copy() if head.new_coords else logistic(entries)
    y[:, :, :2] = _stretched(y[:, :, :2], head.scale_xy)
    y[:, :, 2:4] = entries[:, :, 2:4]
    return y.reshape(x.shape)


@decode_head.register
def yolo(head: Yolo, x: Array, size: Size) -> tuple[Array, ...]:
    y = _entries(head, yolo_output(head, {}, x[None])[0])
    factors = 4 * y[..., 2:4] ** 2 if head.new_coords else np.exp(y[..., 2:4])
    return _rows(_centres(y[..., :2]), factors * head.anchors / size, y[..., 5:], y[..., 4:5])


@decode_head.register
def gaussian_yolo(head: GaussianYolo, x: Array, size: Size) -> tuple[Array, ...]:
    raw = _entries(head, x)
    y = logistic(raw)
    sizes = np.exp(raw[..., 4:8:2]) * head.anchors / size
    centres = _centres(_stretched(y[..., 0:4:2], head.scale_xy)) + head.shift * sizes
    certainty = 1 - y[..., 1:8:2].mean(axis=-1, keepdims=True)
    return _rows(centres, sizes, y[..., 9:] * certainty, y[..., 8:9])


@decode_head.register
def region(head: Region, x: Array, size: Size) -> tuple[Array, ...]:
    y = _entries(head, x)
    objectness, classes = logistic(y[..., head.coords, None]), y[..., head.coords + 1 :]
    if head.background:
        objectness = np.ones_like(objectness)
    if head.classfix:
        objectness[objectness < 0.5] = 0
    if head.tree:
        paths = tree.path_probabilities(head.tree, tree.sibling_softmax(head.tree, classes))
        classes = np.zeros_like(paths)
        for box in np.ndindex(paths.shape[:-1]):
            classes[box][tree.descend(head.tree, paths[box])] = 1
    elif head.class_function != "softmax":
        classes = ACTIVATIONS[head.class_function](classes)
    elif head.background:
        classes = softmax(y[..., head.coords :], -1)[..., 1:]
    else:
        classes = softmax(classes, -1)
    sizes = np.exp(y[..., 2:4]) * head.anchors / (x.shape[2], x.shape[1])
    return _rows(_centres(logistic(y[..., :2])), sizes, classes, objectness)


@decode_head.register
def yolo_v1(head: YoloV1, x: Array, size: Size) -> tuple[Array, ...]:
    ends = np.cumsum([head.classes, head.count]) * head.side**2
    flat_classes, confidences, flat_boxes = np.split(x.ravel(), ends)
    classes = flat_classes.reshape(*head.grid, 1, head.classes)
    boxes = flat_boxes.reshape(*head.grid, head.count, 4)
    return _rows(
        _centres(boxes[..., :2]),
        boxes[..., 2:] ** 2 if head.squared else boxes[..., 2:],
        softmax(classes, -1) if head.softmax else classes,
        confidences.reshape(*head.grid, head.count, 1),
    )
