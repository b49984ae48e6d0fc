"""Where a detector goes wrong: the classes that it confuses, and its worst pictures."""

from collections import Counter
from dataclasses import dataclass
from pathlib import Path
from typing import NamedTuple

import numpy as np

from dn2onnx.detection.matching import MATCH_IOU, Matches
from dn2onnx.reference.boxes import overlaps

_WORST_KEPT = 12


@dataclass(frozen=True)
class Confusion:
    truth: str
    detected: str
    count: int  # of truths that were missed, and detected as the other class


class BadPicture(NamedTuple):
    path: Path
    matches: Matches
    misses: int
    false_alarms: int


class Mistakes:
    def __init__(self) -> None:
        self.confused: Counter[tuple[int, int]] = Counter()  # by true and detected class
        self.worst: list[BadPicture] = []  # those with the most mistakes first

    def add(self, picture: Path, matches: Matches) -> None:
        """`matches` holds only what is above the score threshold."""
        missed, alarms = matches.truth[matches.missed], matches.found.take(~matches.hits)
        if len(missed) or len(alarms.boxes):
            self.worst.append(BadPicture(picture, matches, len(missed), len(alarms.boxes)))
            self.worst.sort(key=lambda bad: -(bad.misses + bad.false_alarms))
            del self.worst[_WORST_KEPT:]
        if len(missed) and len(alarms.boxes):
            classes = missed[:, 0].astype(int)
            in_its_place = overlaps(missed[:, 1:], alarms.boxes) > MATCH_IOU
            in_its_place &= classes[:, None] != alarms.classes
            for row in np.flatnonzero(in_its_place.any(axis=1)):
                surest = in_its_place[row].argmax()
                self.confused[int(classes[row]), int(alarms.classes[surest])] += 1
