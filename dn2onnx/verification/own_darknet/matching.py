"""Pairs one picture's detections with those that Darknet printed."""

from collections.abc import Callable
from dataclasses import dataclass, replace

import numpy as np

from dn2onnx.darknet.weights import Array
from dn2onnx.detection.nms import suppress
from dn2onnx.images import read_picture
from dn2onnx.reference.boxes import Found, from_corners, overlaps, to_corners
from dn2onnx.reference.pictures import size_of
from dn2onnx.verification.own_darknet.testimony import Testimony, Witnessed

DARKNET_IOU = 0.45
# In a score. A box may move by twice that share of its longer side.
_LOSSLESS_NOISE, _JPEG_NOISE, MOST_JPEG_NOISE = 0.002, 0.01, 0.03
_HALF_A_PERCENT = 0.005
_LEAST_SIDE = 0.1  # of the picture; smaller boxes move as far as one of this size
_TRIALS = 24


@dataclass(frozen=True, kw_only=True, eq=False)
class Sheet:
    """What Darknet printed for one picture, and how closely another result must agree."""

    testimony: Testimony
    witnessed: Witnessed
    channels: int
    printed: Found  # in fractions of the picture; a box that was not printed is NaN
    pixel: Array  # what boxes were rounded to, if anything
    decoder_noise: float
    file_noise: float  # what the file's own precision may add

    @classmethod
    def of(
        cls, testimony: Testimony, witnessed: Witnessed, channels: int, file_noise: float
    ) -> Sheet:
        path, rows = witnessed
        boxes, pixel = (
            np.array([row.box or [np.nan] * 4 for row in rows]).reshape(-1, 4),
            np.zeros(4),
        )
        if testimony.printout.is_rounded:
            pixel = 1 / np.tile(size_of(read_picture(path, channels)), 2)
            boxes *= pixel
        scores, classes = [row.score for row in rows], [row.class_id for row in rows]
        return cls(
            testimony=testimony,
            witnessed=witnessed,
            channels=channels,
            printed=Found(boxes, np.array(scores), np.array(classes, int)),
            pixel=pixel,
            decoder_noise=_JPEG_NOISE if witnessed.is_jpeg else _LOSSLESS_NOISE,
            file_noise=file_noise,
        )

    def pixels(self) -> Array:
        return read_picture(self.witnessed.picture, self.channels)

    def with_noise(self, noise: float) -> Sheet:
        return replace(
            self, decoder_noise=float(np.clip(noise, self.decoder_noise, MOST_JPEG_NOISE))
        )

    @property
    def lowest_score(self) -> float:
        """Of a detection that could matter."""
        threshold = self.testimony.threshold
        return max(threshold - self.with_noise(MOST_JPEG_NOISE)._slack, threshold / 2)

    @property
    def _noise(self) -> float:
        return self.decoder_noise + self.file_noise

    @property
    def _slack(self) -> float:
        return self._noise + _HALF_A_PERCENT if self.testimony.printout.is_rounded else self._noise

    def differences(
        self, kept: Found, before_nms: Callable[[], Found], exponent: float | None, floor: float
    ) -> list[str]:
        """`kept` lacks those below `floor`. `before_nms` is asked only to excuse a difference."""
        if not self._differences(kept, kept.take(slice(0)), floor):
            return []
        return self._differences(kept, self._close_calls(before_nms(), exponent), floor)

    def _close_calls(self, candidates: Found, exponent: float | None) -> Found:
        """The candidates that NMS keeps or drops as noise has it."""
        rng, count = np.random.default_rng(0), len(candidates.scores)
        times_kept = np.zeros(count, int)
        for _ in range(_TRIALS):
            order = np.argsort(-candidates.scores - rng.uniform(-self._noise, self._noise, count))
            limit = DARKNET_IOU + rng.uniform(-self._noise, self._noise)
            # NMS goes by the order alone, so each one's number can ride along as its score.
            kept = suppress(candidates.take(order)._replace(scores=order), limit, exponent)
            times_kept[kept.scores] += 1
        return candidates.take((times_kept > 0) & (times_kept < _TRIALS))

    def _differences(self, kept: Found, close_calls: Found, floor: float) -> list[str]:
        kept, close_calls = self._as_printed(kept), self._as_printed(close_calls)
        possible = Found(*map(np.concatenate, zip(kept, close_calls, strict=True)))
        due = self.printed
        if floor > self.lowest_score:
            due = due.take(due.scores > floor + self._slack)
        pairs = _pair(self._alike(due, possible))
        missing = [row for row in range(len(due.scores)) if row not in pairs]

        # A close call may be absent only if Darknet kept a box that suppresses it.
        sure = kept.take(kept.scores > self.testimony.threshold + self._slack)
        theirs = possible.take(np.array(list(pairs.values()), int))
        has_rival = overlaps(sure.boxes, theirs.boxes) > DARKNET_IOU - self._noise
        has_rival &= sure.classes[:, None] == theirs.classes
        is_excused = self._alike(sure, close_calls).any(axis=1) & has_rival.any(axis=1)
        sure = sure.take(np.flatnonzero(~is_excused))
        pairs = _pair(self._alike(self.printed, sure).T)
        extra = [row for row in range(len(sure.scores)) if row not in pairs]
        return [
            *(f"Darknet has {self._told(due, n)}, {self._nearest(due, n, kept)}" for n in missing),
            *(f"only the file has {self._told(sure, n)}" for n in extra),
        ]

    def count_unprinted(self, kept: Found, below: float) -> int:
        """How many detections a -thresh of `below` would have hidden."""
        low, high = self.testimony.threshold + self._slack, below - self._slack
        return int(np.count_nonzero((kept.scores > low) & (kept.scores < high)))

    def _as_printed(self, found: Found) -> Found:
        if names := self.testimony.names:
            own = [names[class_id] for class_id in found.classes]
            found = found._replace(classes=np.array(list(map(names.index, own)), int))
            if self.testimony.printout.hides_classes:
                found = found.take(np.array([not x.startswith("dont_show") for x in own], bool))
        if self.testimony.printout.clips_boxes:
            found = found._replace(boxes=from_corners(to_corners(found.boxes).clip(0, 1)))
        return found

    def _alike(self, a: Found, b: Found) -> Array:
        """[len(a), len(b)]. A box that `a` lacks fits any."""
        side = np.maximum(b.boxes[:, 2:].max(axis=1, keepdims=True), _LEAST_SIDE)
        is_far = np.abs(a.boxes[:, None] - b.boxes) > 2 * self._noise * side + self.pixel
        is_near = np.abs(a.scores[:, None] - b.scores) <= self._slack
        is_near &= np.isfinite(b.boxes).all(axis=1) & ~is_far.any(axis=2)
        return np.asarray(is_near & (a.classes[:, None] == b.classes))

    def _told(self, found: Found, row: int) -> str:
        names, class_id = self.testimony.names, found.classes[row]
        name = names[class_id] if names and 0 <= class_id < len(names) else f"class {class_id}"
        return f"{name} at {found.scores[row]:.1%}"

    def _nearest(self, found: Found, row: int, kept: Found) -> str:
        box, score, class_id = (column[row] for column in found)
        rivals = kept.take(kept.classes == class_id)
        if not len(rivals.scores):
            return "and the file has none"
        apart = np.nansum(np.abs(rivals.boxes - box), axis=1) + np.abs(rivals.scores - score)
        nearest = rivals.scores[apart.argmin()]
        if abs(nearest - score) <= self._slack:
            return "which the file lacks or puts elsewhere"
        return f"and the file's nearest has {nearest:.1%}"


def _pair(alike: Array) -> dict[int, int]:
    """Gives as many rows as can be a column of their own."""
    owners: dict[int, int] = {}

    def claim(row: int, tried: set[int]) -> bool:
        free_first = sorted(np.flatnonzero(alike[row]).tolist(), key=owners.__contains__)
        for column in free_first:
            if column not in tried:
                tried.add(column)
                if column not in owners or claim(owners[column], tried):
                    owners[column] = row
                    return True
        return False

    for row in range(len(alike)):
        claim(row, set())
    return {row: column for column, row in owners.items()}
