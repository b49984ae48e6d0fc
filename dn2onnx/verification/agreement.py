"""How many of the file's and the reference's detections the other has too, and how closely."""

from statistics import fmean

import numpy as np

from dn2onnx.darknet.weights import Array
from dn2onnx.detection.nms import suppress
from dn2onnx.options import Options
from dn2onnx.reference.boxes import Found, overlaps
from dn2onnx.reference.heads import Candidates
from dn2onnx.verification.case import Case
from dn2onnx.verification.nms import cutoff
from dn2onnx.verification.report import Check

ENOUGH_OBJECTS = 10
_AGREEING_IOU = 0.45
_SURE_MARGIN = 0.1  # above the threshold; a detection that barely crosses it may fairly be lost
_HIGHEST_THRESHOLD = 0.5  # outputs before NMS can be compared lower than the file would cut them
_NEAR_TIE = 0.2  # of a classifier's best score
_USUAL_LEEWAY, _FREE_MISSES = 0.1, 2  # two of a handful prove nothing
_BOX_LIMIT, _SCORE_LIMIT = 0.15, 0.1  # on average, in IoU and in score


class Agreement:
    def __init__(self, options: Options) -> None:
        self._options = options
        self._agreeing = self._total = 0
        self._box_gaps: list[float] = []
        self._score_gaps: list[float] = []
        self.objects = 0  # that the reference is sure of

    @property
    def share(self) -> float | None:
        return self._agreeing / self._total if self._total else None

    def check(self, least_share: float | None) -> Check | None:
        """None if too few were compared to tell."""
        if not self._total:
            return None
        usual = max(_USUAL_LEEWAY, _FREE_MISSES / self._total)
        allowed = usual if least_share is None else 1 - least_share
        missed = (self._total - self._agreeing) / self._total
        note = f"{self.share:.1%} of {self._total} agree with fp32"
        check = Check("agreement", "detections", missed, allowed, note=note)
        return None if check.passed and self.objects < ENOUGH_OBJECTS else check

    def closeness(self) -> list[Check]:
        """Of those that agree, for outputs that nothing else holds to the reference."""
        measures = (
            ("their boxes", self._box_gaps, _BOX_LIMIT, "the mean of 1 - IoU"),
            ("their scores", self._score_gaps, _SCORE_LIMIT, "the mean difference"),
        )
        return [
            Check("agreement", name, fmean(gaps), limit, note=note)
            for name, gaps, limit, note in measures
            if gaps
        ]

    def add_candidates(self, case: Case, actual: Candidates) -> None:
        threshold = min(self._options.score_threshold, _HIGHEST_THRESHOLD)
        expected = case.candidates
        actual = _with_runners_up(actual, expected)
        self._add(case, actual.above(threshold), expected.above(threshold), threshold)

    def add_kept(self, case: Case, kept: Found) -> None:
        pool = case.candidates.above(self._options.score_threshold)
        self._add(case, kept, pool, cutoff(pool, kept, self._options))

    def add_classes(self, actual: Array, expected: Array) -> None:
        """A classifier's one detection is its best class, which the other must put near the top."""

        def is_near_top(scores: Array, other: Array) -> bool:
            return bool(scores.max() - scores[other.argmax()] <= _NEAR_TIE * abs(scores.max()))

        self.objects += 1
        self._count(is_near_top(actual, expected) and is_near_top(expected, actual))
        best = expected.argmax()
        self._score_gaps.append(
            float(abs(actual[best] - expected[best]) / max(abs(expected[best]), 1))
        )

    def _add(self, case: Case, actual: Found, expected: Found, least_score: float) -> None:
        options, exponent = self._options, case.frame.heads[-1].nms_exponent
        sure_score = least_score + min(_SURE_MARGIN, (1 - least_score) / 2)

        def sure(found: Found) -> Found:
            has_area = found.boxes[:, 2:].min(axis=1) > 0  # YOLOv1's sides may be negative
            best = found.take((found.scores > sure_score) & has_area).take(
                slice(options.nms_candidates)
            )
            return suppress(best, options.iou_threshold, exponent)

        objects = sure(expected)
        self.objects += len(objects.scores)
        for own, other in ((sure(actual), expected), (objects, actual)):
            for class_id in np.unique(own.classes):
                self._match(
                    own.take(own.classes == class_id), other.take(other.classes == class_id)
                )

    def _match(self, own: Found, rivals: Found) -> None:
        """Both are of one class."""
        for box, score in zip(own.boxes, own.scores, strict=True):
            iou = overlaps(box[None], rivals.boxes)[0]
            agrees = bool((iou > _AGREEING_IOU).any())
            self._count(agrees)
            if agrees:
                self._box_gaps.append(1 - float(iou.max()))
                self._score_gaps.append(abs(float(score - rivals.scores[iou.argmax()])))

    def _count(self, agrees: bool) -> None:
        self._total += 1
        if agrees:
            self._agreeing += 1


def _with_runners_up(actual: Candidates, expected: Candidates) -> Candidates:
    """A layout with only each box's best class cannot be faulted for the classes below it."""
    is_left_out = np.isneginf(actual.scores)
    if not is_left_out.any():
        return actual
    best = actual.scores.max(axis=1, keepdims=True)
    return actual._replace(
        scores=np.where(is_left_out, np.minimum(expected.scores, best), actual.scores)
    )
