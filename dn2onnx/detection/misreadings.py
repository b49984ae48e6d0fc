"""Notices labels that are valid in Darknet's format, but were written in another."""

from collections import defaultdict
from collections.abc import Iterator, Mapping
from dataclasses import dataclass
from pathlib import Path

import numpy as np

from dn2onnx.darknet.weights import Array
from dn2onnx.detection.matching import MATCH_IOU
from dn2onnx.errors import FileError
from dn2onnx.reference.boxes import Found, from_corners, overlaps, to_corners

_WANTED = "Darknet's are `class x y width height`, with the centre as x and y"
_CORNERS = f"two corners; {_WANTED}"
_TOP_LEFT = f"a top left corner and a size; {_WANTED}"
_UNTURNED = (
    "boxes on the picture before its EXIF rotation; turn the labels too, or remove the picture's "
    "orientation tag"
)
# By EXIF orientation: whether the axes swap, and which of them then run backwards.
_TURNS = {
    2: (False, [0]),
    3: (False, [0, 1]),
    4: (False, [1]),
    5: (True, []),
    6: (True, [0]),
    7: (True, [0, 1]),
    8: (True, [1]),
}
_EDGE, _FAR_OUTSIDE = 1.01, 0.05  # in fractions of the picture
_LEAST_BOXES, _LEAST_SHARE, _ODDS = 3, 0.05, 3  # below which chance could be the cause


def refuse_corners(truths: Mapping[Path, Array]) -> None:
    """Needs no model: all boxes could be corners, and many leave the picture if they are not."""
    boxes = np.concatenate(list(truths.values()))[:, 1:]
    if not _could_be_corners(boxes):
        return
    corners = to_corners(boxes)
    outside = int(((corners < -_FAR_OUTSIDE) | (corners > 1 + _FAR_OUTSIDE)).any(axis=1).sum())
    if outside >= max(_LEAST_BOXES, len(boxes) / 4):
        picture = next(picture for picture, truth in truths.items() if len(truth))
        raise FileError(
            f"{picture}: its labels and all others look like {_CORNERS}. Read so, {outside} of "
            f"the {len(boxes)} boxes reach well outside their pictures"
        )


@dataclass
class _Evidence:
    truths: int = 0
    gained: int = 0  # truths that the model finds only if they are read the other way
    lost: int = 0  # and only if they are read Darknet's way
    example: Path | None = None


class Audit:
    """Tries each other reading of the labels against what the model finds."""

    def __init__(self) -> None:
        self._evidence: dict[str, _Evidence] = defaultdict(_Evidence)
        self._truths = 0

    def add(self, picture: Path, orientation: int, truth: Array, found: Found) -> None:
        classes, boxes = truth[:, 0], truth[:, 1:]
        self._truths += len(truth)
        readings = dict(_other_readings(boxes, orientation)) if len(truth) else {}
        if not readings:
            return
        best = found.take(np.flatnonzero(np.isin(found.classes, classes))[: len(truth)])
        same_class = classes[:, None] == best.classes

        def are_found(boxes: Array) -> Array:
            return np.asarray(((overlaps(boxes, best.boxes) > MATCH_IOU) & same_class).any(axis=1))

        as_given = are_found(boxes)
        for meaning, reread in readings.items():
            evidence, otherwise = self._evidence[meaning], are_found(reread)
            evidence.truths += len(truth)
            evidence.gained += int(np.count_nonzero(otherwise & ~as_given))
            evidence.lost += int(np.count_nonzero(as_given & ~otherwise))
            if evidence.gained and evidence.example is None:
                evidence.example = picture

    def refuse_misreadings(self) -> None:
        for meaning, evidence in self._evidence.items():
            enough = max(min(_LEAST_BOXES, self._truths), _LEAST_SHARE * evidence.truths)
            if evidence.gained >= enough and evidence.gained > _ODDS * evidence.lost:
                raise FileError(
                    f"{evidence.example}: its labels look like {meaning}. Of {evidence.truths} "
                    f"such boxes, the model finds {evidence.gained} only when they are read that "
                    f"way, and {evidence.lost} only as they stand"
                )


def _could_be_corners(boxes: Array) -> bool:
    return bool((boxes[:, :2] < boxes[:, 2:]).all() and (boxes <= _EDGE).all())


def _other_readings(boxes: Array, orientation: int) -> Iterator[tuple[str, Array]]:
    """What else one picture's numbers can mean, and the boxes that they then give."""
    position, size = boxes[:, :2], boxes[:, 2:]
    if _could_be_corners(boxes):
        yield _CORNERS, from_corners(boxes)
    if (position + size <= _EDGE).all():
        yield _TOP_LEFT, np.hstack([position + size / 2, size])
    if orientation in _TURNS:
        swaps, backwards = _TURNS[orientation]
        turned = boxes[:, [1, 0, 3, 2]] if swaps else boxes.copy()
        turned[:, backwards] = 1 - turned[:, backwards]
        yield _UNTURNED, turned
