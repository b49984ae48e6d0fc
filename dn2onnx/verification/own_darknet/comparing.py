"""Runs the file on Darknet's pictures, and if they differ, finds the options that would agree."""

from collections.abc import Callable
from dataclasses import replace

import numpy as np

from dn2onnx import layouts
from dn2onnx.darknet.model import Model
from dn2onnx.darknet.weights import Array
from dn2onnx.detection.detector import found_in
from dn2onnx.detection.nms import suppress
from dn2onnx.options import Options
from dn2onnx.progress import Progress
from dn2onnx.reference.boxes import Found
from dn2onnx.reference.pictures import size_of
from dn2onnx.verification.inputs import batch_of
from dn2onnx.verification.own_darknet.matching import Sheet
from dn2onnx.verification.own_darknet.readings import Reading, all_readings
from dn2onnx.verification.own_darknet.rehearsal import Rehearsal
from dn2onnx.verification.own_darknet.testimony import Testimony
from dn2onnx.verification.report import Check, undecided

_HALF_NOISE = 0.01  # what float16 may add to a score
_ENOUGH_PRINTED, _ENOUGH_HIDDEN = 10, 3  # detections, to tell a higher -thresh from a difference


class Comparison:
    def __init__(
        self, testimony: Testimony, model: Model, options: Options, progress: Progress
    ) -> None:
        self._testimony, self._options, self._progress = testimony, options, progress
        self._own = Reading(model, options.resize, options.interpolation)
        noise = _HALF_NOISE if options.precision == "fp16" else 0.0
        channels = model.network.input.channels
        self._sheets = [Sheet.of(testimony, x, channels, noise) for x in testimony.pictures]
        self._rehearsal = Rehearsal()
        self._differing: dict[Sheet, list[str]] = {}
        self.notes = list(testimony.notes)

    def check(self, layout: layouts.Layout, run: Callable[[Array], list[Array]]) -> Check:
        """`run` gives the file's outputs for a batch."""
        floor = self._options.score_threshold if layout.is_suppressed else 0.0
        if floor > self._testimony.threshold:
            self.notes.append(f"left out the scores below {floor}, which the file's NMS drops")
        if self._options.precision == "int8":
            self.notes.append("int8 is too coarse for Darknet's figures, so the reference stood in")
        kept = [self._detect(sheet, layout, run) for sheet in self._sheets]
        self._settle_threshold(kept)
        self._compare(kept, floor)

        name, count = f"detections in {self._testimony.printout.path}", len(self._sheets)
        if self._differing:
            sheet, (example, *_) = next(iter(self._differing.items()))
            extent = f"{len(self._differing)} of {count} pictures differ"
            note = f"{extent}; in {sheet.witnessed.picture.name}, {example}"
            return Check("darknet", name, np.inf, 0.0, note=note)
        compared = sum(np.count_nonzero(sheet.printed.scores > floor) for sheet in self._sheets)
        if not compared:
            return undecided("darknet", name, "Darknet found nothing to compare")
        self.notes.insert(0, f"compared Darknet's {compared} detections in {count} pictures")
        return Check("darknet", name, 0.0, 0.0)

    def remedy(self, overrides: list[str]) -> str | None:
        """The options of `convert` that agree on every picture, if the file's do not."""
        if not self._differing:
            return None
        rehearsal = self._rehearsal
        hardest_first = sorted(self._sheets, key=lambda x: -len(self._differing.get(x, ())))
        readings = all_readings(self._own.model, self._testimony.printout.dialect)
        for done, reading in enumerate(readings, start=1):
            if all(
                rehearsal.agrees(reading, sheet) or rehearsal.agrees_if_darkened(reading, sheet)
                for sheet in hardest_first
            ):
                return reading.flags(self._options, overrides)
            self._progress("trying other options", done, len(readings))
        self.notes.append(
            "no dialect, reorg order, resize or kind of NMS agrees with it either; check that it "
            "ran this cfg, these weights, these names and these pictures, at its usual threshold"
        )
        return None

    def _settle_threshold(self, kept: list[Found]) -> None:
        printout = self._testimony.printout
        lowest = min(printout.scores, default=0.0)
        pairs = zip(self._sheets, kept, strict=True)
        hidden = sum(sheet.count_unprinted(found, below=lowest) for sheet, found in pairs)
        if len(printout.scores) >= _ENOUGH_PRINTED and hidden >= _ENOUGH_HIDDEN:
            self._testimony = replace(self._testimony, threshold=lowest)
            self._sheets = [replace(sheet, testimony=self._testimony) for sheet in self._sheets]
        if self._testimony.threshold != printout.usual_threshold:
            self.notes.append(f"took Darknet's threshold to be its lowest score, {lowest:.2g}")

    def _compare(self, kept: list[Found], floor: float) -> None:
        own, rehearsal, darkened = self._own, self._rehearsal, 0
        for number, sheet in enumerate(self._sheets):
            if found := rehearsal.differences(own, sheet, kept[number], floor):
                if not rehearsal.agrees(own, sheet) and rehearsal.agrees_if_darkened(own, sheet):
                    darkened += 1
                else:
                    self._differing[sheet] = found
            self._progress("comparing with Darknet", number + 1, len(self._sheets))
        if darkened:
            self.notes.append(
                f"Darknet's resize blackens the last row in {darkened} of them, so there the "
                "reference stood in, with that fault"
            )

    def _detect(
        self, sheet: Sheet, layout: layouts.Layout, run: Callable[[Array], list[Array]]
    ) -> Found:
        options, network = self._options, self._own.model.network
        if options.precision == "int8":
            return self._rehearsal.detections(self._own, sheet)
        pixels = sheet.pixels()
        batch = batch_of([pixels], options, network.size)
        outputs = layouts.of_picture(run(batch), 0, len(batch))
        found = found_in(
            outputs,
            layout,
            network.heads,
            options,
            network.size,
            size_of(pixels),
            sheet.lowest_score,
        )
        if layout.is_suppressed:
            return found
        return suppress(found, options.iou_threshold, self._own.exponent)
