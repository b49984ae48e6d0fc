"""Which of one picture's detections found a truth, by Darknet's rule and by COCO's."""

from typing import NamedTuple

import numpy as np

from dn2onnx.darknet.weights import Array
from dn2onnx.reference.boxes import Found, overlaps

MATCH_IOU = 0.5
COCO_IOUS = np.linspace(0.5, 0.95, 10)
NO_MATCH = -1


class Matches(NamedTuple):
    found: Found
    truth: Array  # [truths, 5]: class and box
    hits: Array  # for each detection, whether it has the best score of those that claim a truth
    claimed: Array  # and which truth that is
    coco_hits: Array  # [detections, COCO_IOUS]

    def above(self, threshold: float) -> Matches:
        """The worse detections decide nothing for the better ones."""
        kept = self.found.scores > threshold
        columns = (self.hits, self.claimed, self.coco_hits)
        return Matches(self.found.take(kept), self.truth, *(column[kept] for column in columns))

    @property
    def missed(self) -> Array:
        """For each truth, whether nothing hit it."""
        missed = np.ones(len(self.truth), bool)
        missed[self.claimed[self.hits]] = False
        return missed


def match(found: Found, truth: Array, difficult: Array | None = None) -> Matches:
    """A detection that matches only a `difficult` box counts neither way."""
    ious = overlaps_in_class(found, truth)
    claimed = best_truth(ious)
    if difficult is not None:
        is_excused = best_truth(overlaps_in_class(found, difficult)) != NO_MATCH
        counts = (claimed != NO_MATCH) | ~is_excused
        found, ious, claimed = found.take(counts), ious[counts], claimed[counts]
    return Matches(found, truth, first_claims(claimed), claimed, _coco_hits(ious))


def first_claims(claimed: Array) -> Array:
    _, first = np.unique(claimed, return_index=True)
    hits = np.zeros(len(claimed), bool)
    hits[first] = claimed[first] != NO_MATCH
    return hits


def overlaps_in_class(found: Found, truth: Array) -> Array:
    same_class = found.classes[:, None] == truth[:, 0]
    return np.where(same_class, overlaps(found.boxes, truth[:, 1:]), 0)


def best_truth(ious: Array) -> Array:
    """For each detection, the truth that it overlaps most, if that is enough."""
    if not ious.size:
        return np.full(len(ious), NO_MATCH)
    return np.where(ious.max(axis=1) > MATCH_IOU, ious.argmax(axis=1), NO_MATCH)


def _coco_hits(ious: Array) -> Array:
    """Unlike in Darknet, a detection whose best truth is taken may claim its next best."""
    levels = np.arange(len(COCO_IOUS))
    hits = np.zeros((len(ious), len(levels)), bool)
    is_free = np.ones((len(levels), ious.shape[1]), bool)
    for row in np.flatnonzero((ious >= COCO_IOUS[0]).any(axis=1)):
        offers = np.where(is_free, ious[row], 0)
        best = offers.argmax(axis=1)
        hits[row] = offers[levels, best] >= COCO_IOUS
        is_free[levels, best] &= ~hits[row]
    return hits
