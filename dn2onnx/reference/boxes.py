"""Box geometry, and Darknet's per-class non-maximum suppression."""

from typing import NamedTuple

import numpy as np

from dn2onnx.darknet.weights import Array


class Found(NamedTuple):
    """(box, class) pairs, best first."""

    boxes: Array  # [n, 4]: centre x, centre y, width and height, as fractions
    scores: Array
    classes: Array

    def take(self, index: Array | slice) -> Found:
        return Found(*(array[index] for array in self))


def to_corners(boxes: Array) -> Array:
    centre, half = boxes[..., :2], boxes[..., 2:] / 2
    return np.concatenate([centre - half, centre + half], axis=-1)


def from_corners(corners: Array) -> Array:
    low, high = corners[..., :2], corners[..., 2:]
    return np.concatenate([(low + high) / 2, high - low], axis=-1)


def overlaps(a: Array, b: Array, exponent: float | None = None) -> Array:
    """[len(a), len(b)] of IoU, less the relative distance of the centres to `exponent`."""
    # The axis of x and y comes first, so that NumPy's inner loops run along the boxes.
    a, b = a.T[:, :, None], np.ascontiguousarray(b.T)[:, None]
    a_centre, a_size, b_centre, b_size = a[:2], a[2:], b[:2], b[2:]
    with np.errstate(all="ignore"):
        a_low, a_high = a_centre - a_size / 2, a_centre + a_size / 2
        b_low, b_high = b_centre - b_size / 2, b_centre + b_size / 2
        width, height = np.maximum(np.minimum(a_high, b_high) - np.maximum(a_low, b_low), 0)
        shared = width * height
        union = a_size[0] * a_size[1] + b_size[0] * b_size[1] - shared
        iou = np.where(shared > 0, shared / union, 0)
        if exponent is None:
            return iou
        distance = np.square(a_centre - b_centre).sum(axis=0)
        diagonal = np.square(np.maximum(a_high, b_high) - np.minimum(a_low, b_low)).sum(axis=0)
        return np.asarray(iou - (distance / diagonal) ** exponent)


def above(boxes: Array, scores: Array, threshold: float) -> Found:
    flat = np.flatnonzero(scores > threshold)
    rows, classes = np.divmod(flat, scores.shape[1])
    found = Found(boxes[rows], scores[rows, classes], classes)
    return found.take(np.argsort(-found.scores, kind="stable"))


def suppress(found: Found, limit: float, exponent: float | None) -> Found:
    """Each box that survives removes the worse boxes of its class that overlap it."""
    alive = np.ones(len(found.boxes), bool)
    for index, (box, class_id) in enumerate(zip(found.boxes, found.classes, strict=True)):
        if alive[index]:
            worse = slice(index + 1, None)
            overlapping = overlaps(box[None], found.boxes[worse], exponent)[0] > limit
            alive[worse] &= ~(overlapping & (found.classes[worse] == class_id))
    return found.take(alive)
