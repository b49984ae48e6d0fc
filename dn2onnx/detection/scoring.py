"""Counts and average precision, as `darknet detector map` and COCO's evaluation compute them."""

from dataclasses import dataclass
from statistics import fmean
from typing import NamedTuple

import numpy as np

from dn2onnx.darknet.weights import Array
from dn2onnx.detection.matching import COCO_IOUS, Matches

SCORE_THRESHOLD, NMS_LIMIT = 0.005, 0.45
CURVE_STEPS = np.linspace(0, 1, 101)  # COCO's recall levels, down to their rounding
_VERDICT = np.dtype(
    [("score", "f4"), ("class", "i4"), ("hit", "?"), ("coco_hits", "?", len(COCO_IOUS))]
)


@dataclass(frozen=True, kw_only=True)
class Counts:
    """Of the detections above the score threshold. A ratio of nothing is 0."""

    hits: int
    false_alarms: int
    misses: int
    precision: float
    recall: float
    f1: float

    @staticmethod
    def of(hits: int, detections: int, truths: int) -> Counts:
        return Counts(
            hits=hits,
            false_alarms=detections - hits,
            misses=truths - hits,
            precision=hits / max(detections, 1),
            recall=hits / max(truths, 1),
            f1=2 * hits / max(detections + truths, 1),
        )


@dataclass(frozen=True, kw_only=True)
class ClassScore(Counts):
    """Its own counts are those that Darknet prints."""

    by_score: Counts  # a truth goes to the best detection that claims it
    class_id: int
    name: str
    ap50: float
    ap50_95: float
    truths: int
    detections: int  # down to the lowest score that counts for AP


class Curves(NamedTuple):
    precision: Array  # with CURVE_STEPS as the recall
    f1: Array  # with CURVE_STEPS as the score threshold


class Ranked(NamedTuple):
    """Verdicts on detections, from the best score down, and how many truths they could find."""

    verdicts: Array
    truths: int

    def counts(self, threshold: float) -> Counts:
        passing = self.verdicts["hit"][self.verdicts["score"] > threshold]
        return Counts.of(int(np.count_nonzero(passing)), len(passing), self.truths)

    def ap50(self, points: int) -> float:
        return average_precision(self.verdicts["hit"], self.truths, points)

    def ap50_95(self) -> float:
        by_level = self.verdicts["coco_hits"].T
        return fmean(precision_at(CURVE_STEPS, hits, self.truths).mean() for hits in by_level)

    def curves(self) -> Curves:
        passing = np.searchsorted(-self.verdicts["score"], -CURVE_STEPS)
        f1 = np.append(0, self._f1_so_far())[passing]
        return Curves(precision_at(CURVE_STEPS, self.verdicts["hit"], self.truths), f1)

    def best_threshold(self, floor: float) -> float | None:
        """The one with the highest F1, if anything was hit. No score is below `floor`."""
        if not self.verdicts["hit"].any():
            return None
        scores = self.verdicts["score"]
        following = np.append(scores[1:], np.float32(floor))
        can_cut_here = following < scores
        last = int(np.where(can_cut_here, self._f1_so_far(), 0).argmax())
        return _shortest_between(following[last], scores[last])

    def _f1_so_far(self) -> Array:
        taken = np.arange(1, len(self.verdicts) + 1)
        return np.asarray(2 * np.cumsum(self.verdicts["hit"]) / (taken + self.truths))


class Tally:
    """Each detection's score, class and verdicts, over the pictures so far."""

    def __init__(self, classes: int) -> None:
        self._verdicts = bytearray()
        self.truths = np.zeros(classes, int)  # by class
        self.pictures = 0

    def add(self, matches: Matches) -> None:
        self.pictures += 1
        self.truths += np.bincount(matches.truth[:, 0].astype(int), minlength=len(self.truths))
        verdicts = np.empty(len(matches.hits), _VERDICT)
        verdicts["score"], verdicts["class"] = matches.found.scores, matches.found.classes
        verdicts["hit"], verdicts["coco_hits"] = matches.hits, matches.coco_hits
        self._verdicts += verdicts.tobytes()

    def ranked(self) -> Ranked:
        verdicts = np.frombuffer(self._verdicts, _VERDICT)
        order = np.argsort(-verdicts["score"], kind="stable")
        return Ranked(verdicts[order], int(self.truths.sum()))

    def by_class(self, everything: Ranked) -> list[Ranked]:
        classes = everything.verdicts["class"]
        order = np.argsort(classes, kind="stable")
        starts = np.searchsorted(classes[order], np.arange(1, len(self.truths)))
        groups = np.split(everything.verdicts[order], starts)
        return list(map(Ranked, groups, self.truths.tolist(), strict=True))


def average_precision(hits: Array, truths: int, points: int = 0) -> float:
    """`hits` says, from the best score down, whether each detection found a new truth."""
    if not truths:
        return 0.0
    if not points:
        return float(_precision_at_each_hit(hits).sum() / truths)
    return float(precision_at(np.arange(points) / (points - 1), hits, truths).mean())


def precision_at(recalls: Array, hits: Array, truths: int) -> Array:
    """0 for a recall that is never reached."""
    precision = _precision_at_each_hit(hits)
    reached = np.searchsorted(np.arange(1, len(precision) + 1) / max(truths, 1), recalls)
    return np.asarray(np.append(precision, 0)[reached])


def _precision_at_each_hit(hits: Array) -> Array:
    """Interpolated: the best that it is there or at any higher recall."""
    taken = np.flatnonzero(hits) + 1
    precision = np.arange(1, len(taken) + 1) / taken
    return np.flip(np.maximum.accumulate(np.flip(precision)))


def _shortest_between(low: np.float32, high: np.float32) -> float:
    """A threshold that is easy to type, and that keeps `high` but not `low`."""
    middle = (float(low) + float(high)) / 2
    candidates = (round(middle, digits) for digits in range(2, 9))
    return next((x for x in candidates if low < np.float32(x) < high), float(low))
