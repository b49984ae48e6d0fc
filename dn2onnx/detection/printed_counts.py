"""The hits and false alarms that `darknet detector map` prints.

It takes detections in the order in which its NMS left them, and not by score as its own AP does.
So one far below the threshold may take a truth, and turn the good one into a false alarm.
"""

import numpy as np

from dn2onnx.darknet.weights import Array
from dn2onnx.detection.matching import NO_MATCH, best_truth, first_claims, overlaps_in_class
from dn2onnx.detection.scoring import Counts
from dn2onnx.reference.boxes import Found


class PrintedCounts:
    def __init__(self, classes: int, threshold: float) -> None:
        self._classes, self._threshold = classes, threshold
        self._hits, self._detections = np.zeros(classes, int), np.zeros(classes, int)
        self._summed_iou = 0.0

    def add(self, found: Found, candidates: Found, truth: Array) -> None:
        """`candidates` is what entered NMS."""
        ious = overlaps_in_class(found, truth)
        claimed, passes = best_truth(ious), found.scores > self._threshold
        claims = np.flatnonzero(claimed != NO_MATCH)
        claims = claims[_order_after_nms(found.boxes[claims], candidates, self._classes)]
        hits = claims[first_claims(claimed[claims]) & passes[claims]]
        self._hits += np.bincount(found.classes[hits], minlength=self._classes)
        self._detections += np.bincount(found.classes[passes], minlength=self._classes)
        self._summed_iou += float(ious[hits, claimed[hits]].sum())

    def of_class(self, index: int, truths: int) -> Counts:
        return Counts.of(int(self._hits[index]), int(self._detections[index]), truths)

    def of_all(self, truths: int) -> Counts:
        return Counts.of(int(self._hits.sum()), int(self._detections.sum()), truths)

    @property
    def average_iou(self) -> float:
        return self._summed_iou / max(int(self._detections.sum()), 1)


def _order_after_nms(boxes: Array, candidates: Found, classes: int) -> Array:
    """NMS sorts all boxes by each class's score in turn, so the last class has the last word."""
    nearby = candidates.take(np.isin(candidates.boxes[:, 0], boxes[:, 0]))
    rows, pairs = np.nonzero((boxes[:, None] == nearby.boxes).all(axis=2))
    scores = np.zeros((classes, len(boxes)), np.float32)
    scores[nearby.classes[pairs], rows] = nearby.scores[pairs]
    return np.lexsort(-scores)
