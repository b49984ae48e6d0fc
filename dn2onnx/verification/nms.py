"""Judges the outputs of NMS, where rounding may tip a close call either way."""

from collections.abc import Sequence

import numpy as np

from dn2onnx.darknet.weights import Array
from dn2onnx.layouts import NMS
from dn2onnx.options import Options
from dn2onnx.reference.boxes import Found, overlaps
from dn2onnx.reference.heads import Candidates
from dn2onnx.verification.case import Case
from dn2onnx.verification.measures import Gap, box_errors, broken


def cutoff(pool: Found, kept: Found, options: Options) -> float:
    """The score below which nothing is due: the threshold, or where the graph's room ends."""
    scores = [options.score_threshold]
    if len(pool.scores) > options.nms_candidates:
        scores.append(pool.scores[options.nms_candidates])
    if len(kept.scores) >= options.max_detections:
        scores.append(kept.scores[options.max_detections - 1])
    return max(scores)


def nms_gap(
    outputs: Sequence[Array], case: Case, candidates: Candidates, options: Options, slack: float
) -> Gap:
    """Checks what defines greedy NMS, so that any order of near ties passes and nothing else."""
    if fault := fault_in_form(outputs, options.max_detections):
        return broken(fault)
    kept = NMS.read(outputs, case.frame)
    if fault := _broken_rule(kept, candidates, options, case, slack):
        return broken(fault)

    def distance_to_a_candidate(box: Array, score: float, class_id: int) -> float:
        score_errors = abs(score - candidates.scores[:, class_id])
        return float(np.fmax(box_errors(box, candidates.boxes), score_errors).min())

    return Gap(max(map(distance_to_a_candidate, *kept, strict=True), default=0.0))


def fault_in_form(outputs: Sequence[Array], rows: int) -> str | None:
    if [x.shape for x in outputs] != [(rows, 4), (rows,), (rows,), ()]:
        return f"its shapes are {[list(x.shape) for x in outputs]}"
    *padded, count = outputs
    if not 0 <= count <= rows or any(x[int(count) :].any() for x in padded):
        return "the rows after `count` are not zero"
    if not all(np.isfinite(x).all() for x in padded):
        return "it has NaN or infinite values"
    return None


def _broken_rule(
    kept: Found, candidates: Candidates, options: Options, case: Case, slack: float
) -> str | None:
    if (np.diff(kept.scores) > 0).any() or (kept.scores < options.score_threshold - slack).any():
        return "the scores are out of order or below the threshold"
    if not np.isin(kept.classes, np.arange(candidates.scores.shape[1])).all():
        return "a class is out of range"

    def compute_overlaps(a: Array, b: Array) -> Array:
        return overlaps(a * case.image_zoom, b * case.image_zoom, case.frame.heads[-1].nms_exponent)

    margin = min(30 * slack, 0.2)  # a small box's overlap moves much more than its corners
    clashes = compute_overlaps(kept.boxes, kept.boxes) > options.iou_threshold + margin
    if np.triu(clashes & (kept.classes[:, None] == kept.classes), 1).any():
        return "it keeps boxes that should suppress each other"

    pool = candidates.above(options.score_threshold)
    due = pool.take(pool.scores > cutoff(pool, kept, options) + slack)
    is_suppressed = compute_overlaps(due.boxes, kept.boxes) > options.iou_threshold - margin
    is_itself = box_errors(kept.boxes, due.boxes[:, None]) <= slack
    is_rival = (due.classes[:, None] == kept.classes) & (due.scores[:, None] - slack <= kept.scores)
    if not ((is_suppressed | is_itself) & is_rival).any(axis=1).all():
        return "it drops a box that nothing suppresses"
    return None
