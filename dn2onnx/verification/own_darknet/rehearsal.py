"""Runs the reference on Darknet's pictures, to excuse a difference or to try another reading."""

from collections.abc import Hashable
from dataclasses import replace
from functools import partial

import numpy as np

from dn2onnx import reference
from dn2onnx.darknet.weights import Array
from dn2onnx.detection.nms import suppress
from dn2onnx.reference import heads, pictures
from dn2onnx.reference.boxes import Found
from dn2onnx.reference.heads import Candidates
from dn2onnx.verification.own_darknet.matching import DARKNET_IOU, MOST_JPEG_NOISE, Sheet
from dn2onnx.verification.own_darknet.readings import Reading

# This changes one byte in ten by 1. stb_image and libjpeg differ less, but in patterns.
_GRAIN, _DRAWS, _SAFETY = 0.3, 3, 1.5


class Rehearsal:
    def __init__(self) -> None:
        self._found: dict[Hashable, Found] = {}

    def detections(self, reading: Reading, sheet: Sheet) -> Found:
        return suppress(self._before_nms(reading, sheet), DARKNET_IOU, reading.exponent)

    def differences(
        self, reading: Reading, sheet: Sheet, kept: Found, floor: float = 0.0
    ) -> list[str]:
        """Between `kept` and the sheet, without those that close calls or JPEG decoders explain."""
        before_nms = partial(self._before_nms, reading, sheet)

        def within(noise: float) -> list[str]:
            return sheet.with_noise(noise).differences(kept, before_nms, reading.exponent, floor)

        found = within(0.0)
        if found and sheet.witnessed.is_jpeg and not within(MOST_JPEG_NOISE):
            return within(_decoder_noise(reading, sheet))
        return found

    def agrees(self, reading: Reading, sheet: Sheet) -> bool:
        return not self.differences(reading, sheet, self.detections(reading, sheet))

    def agrees_if_darkened(self, reading: Reading, sheet: Sheet) -> bool:
        is_affected = _darkened_row(reading, sheet.pixels()) is not None
        return is_affected and self.agrees(reading._replace(darkens=True), sheet)

    def _before_nms(self, reading: Reading, sheet: Sheet) -> Found:
        """Most readings differ only in NMS or in name, and share a run."""
        model, network = reading.model, reading.model.network
        decoders = tuple(replace(head, nms_exponent=None) for head in network.heads)
        fitting = reading.resize, reading.interpolation, reading.darkens
        key = network.live, decoders, model.is_refreshed, fitting, sheet.witnessed.picture
        if key not in self._found:
            self._found[key] = _run(reading, sheet.pixels()).above(sheet.lowest_score)
        return self._found[key]


def _run(reading: Reading, pixels: Array) -> Candidates:
    network, resize = reading.model.network, reading.resize
    x = pictures.to_tensor(pixels, network.size, resize, reading.interpolation)
    if reading.darkens:
        x[_darkened_row(reading, pixels)] = 0
    tensors = [y[0] for y in reference.run(reading.model, x[None])]
    found = heads.decode(network.heads, tensors, network.size)
    with np.errstate(all="ignore"):
        boxes = pictures.to_picture(found.boxes, pictures.size_of(pixels), network.size, resize)
    return found._replace(boxes=boxes)


def _decoder_noise(reading: Reading, sheet: Sheet) -> float:
    """How far this network's scores move with the last bit of this picture."""
    pixels, rng = sheet.pixels(), np.random.default_rng(0)
    scores = _run(reading, pixels).scores
    changes = []
    for _ in range(_DRAWS):
        grainy = np.rint(rng.normal(pixels, _GRAIN)).clip(0, 255).astype(np.uint8)
        change = np.abs(_run(reading, grainy).scores - scores)
        changes.append(change[scores > sheet.lowest_score].max(initial=0))
    return _SAFETY * float(max(changes))


def _darkened_row(reading: Reading, pixels: Array) -> tuple[slice, int, slice] | None:
    """Darknet's last row has no second term, so it is black if rounding falls just short of it."""
    picture, network = pictures.size_of(pixels), reading.model.network.size
    rows, columns = pictures.sample_axes(picture, network, reading.resize, "darknet")
    falls_short = rows.second[-1] == picture.height - 1 and rows.weight[-1] > 0.99
    if reading.interpolation == "darknet" and falls_short:
        return slice(None), rows.place.stop - 1, columns.place
    return None
