"""How far one result is from another."""

import math
from typing import NamedTuple

import numpy as np

from dn2onnx.darknet.weights import Array
from dn2onnx.precision import Standard
from dn2onnx.reference.heads import Candidates

# Runtimes approximate the logistic function and tanh to about 1e-7 of 1, however small the value.
CURVE_FLOOR = 0.01


class Gap(NamedTuple):
    error: float
    note: str = ""


def broken(note: str) -> Gap:
    return Gap(math.inf, note)


def rms(x: Array) -> float:
    """Summed in double only where the squares leave float32's range, since that is far slower."""
    flat = x.ravel()
    total = float(np.einsum("i,i->", flat, flat)) if x.dtype == np.float32 else math.nan
    if not 1e-20 < total < 1e30:
        total = float(np.einsum("i,i->", flat, flat, dtype=np.float64))
    return math.sqrt(total / max(x.size, 1))


def unusable(actual: Array, expected: Array) -> str | None:
    if actual.shape != expected.shape:
        return f"its shape is {list(actual.shape)}, not {list(expected.shape)}"
    if not np.isfinite(expected).all():
        return "Darknet itself computes NaN or infinity here"
    return None if np.isfinite(actual).all() else "it has NaN or infinite values"


def tensor_gap(actual: Array, expected: Array, floor: float = 0.0, mean: bool = False) -> Gap:
    """The largest difference, relative to the value plus the tensor's RMS; or the RMS of all."""
    if fault := unusable(actual, expected):
        return broken(fault)
    difference, scale = actual - expected, rms(expected) + floor + 1e-30
    if mean:
        return Gap(rms(difference) / scale)
    np.abs(difference, out=difference)
    difference /= np.abs(expected) + np.float32(scale)
    return Gap(float(difference.max(initial=0)))


def box_errors(actual: Array, expected: Array) -> Array:
    """For each box, relative to the picture's side plus the box's."""
    with np.errstate(invalid="ignore"):
        return np.asarray(
            np.abs(actual - expected).max(-1) / (1 + np.abs(expected[..., 2:]).max(-1))
        )


def candidates_gap(
    actual: Candidates, expected: Candidates, leeway: float, standard: Standard
) -> Gap:
    """`leeway` is the share of the boxes whose scores may differ, for decoders with a threshold."""
    if fault := unusable(actual.boxes, expected.boxes):
        return broken(f"boxes: {fault}")
    scores, wanted = _comparable_scores(actual, expected)
    if fault := unusable(scores, wanted):
        return broken(f"scores: {fault}")
    if leeway:
        worst_first = np.argsort(-np.abs(scores - wanted).max(axis=1))
        judged = worst_first[int(leeway * len(scores)) :]
        scores, wanted = scores[judged], wanted[judged]
    errors = box_errors(actual.boxes, expected.boxes)
    box_error = float(errors.mean() if standard.on_average else errors.max())
    score_error = tensor_gap(scores, wanted, standard.score_floor, standard.on_average).error
    return max(Gap(box_error, "boxes"), Gap(score_error, "scores"))


def _comparable_scores(actual: Candidates, expected: Candidates) -> tuple[Array, Array]:
    scores, wanted = actual.scores, expected.scores
    if scores.shape == wanted.shape and np.isneginf(scores).any():
        # The layout holds only the best class, which must be the best and have the best's score.
        chosen = np.take_along_axis(wanted, scores.argmax(axis=1)[:, None], axis=1)
        scores = np.hstack([scores.max(axis=1, keepdims=True), chosen])
        wanted = wanted.max(axis=1, keepdims=True).repeat(2, axis=1)
    if actual.objectness is None or expected.objectness is None:
        return scores, wanted
    return np.hstack([scores, actual.objectness]), np.hstack([wanted, expected.objectness])
