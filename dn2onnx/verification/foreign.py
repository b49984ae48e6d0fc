"""Works out what another tool's ONNX file takes, what its outputs mean and where it goes wrong."""

from collections import defaultdict
from collections.abc import Iterator, Sequence
from dataclasses import replace
from itertools import permutations, product
from typing import NamedTuple

import numpy as np

from dn2onnx import layouts, reference
from dn2onnx.darknet.layers import Layer
from dn2onnx.darknet.layers.base import Shape
from dn2onnx.darknet.layers.heads import Head, give_boxes
from dn2onnx.darknet.weights import Array
from dn2onnx.errors import FileError
from dn2onnx.layouts import BoxLayout, Frame, Layout, RawLayout, Source
from dn2onnx.metadata import ModelFile
from dn2onnx.options import Options, Size
from dn2onnx.outline import Port
from dn2onnx.precision import Standard
from dn2onnx.reference.heads import Candidates
from dn2onnx.runtimes import Device, Feed
from dn2onnx.verification.case import Case
from dn2onnx.verification.layers import float_finding, layer_gap
from dn2onnx.verification.measures import box_errors, rms
from dn2onnx.verification.probe import all_tensors
from dn2onnx.verification.report import Check

_USUAL_CHANNELS = (1, 3, 4)
_SAMPLES = 4096  # of a tensor's values, to tell it from others of its shape


def is_channels_last(port: Port) -> bool:
    return port.shape[3] in _USUAL_CHANNELS and port.shape[1] not in _USUAL_CHANNELS


def infer_options(file: ModelFile) -> Options:
    ports = file.outline.inputs
    if len(ports) != 1 or len(ports[0].shape) != 4 or ports[0].dtype not in ("float32", "float16"):
        raise FileError(
            f"{file.path}: takes {', '.join(map(str, ports))}; another tool's file must take one "
            "float picture of rank 4"
        )
    port = ports[0]
    height, width = port.shape[1:3] if is_channels_last(port) else port.shape[2:]
    described = {
        "size": (width, height) if isinstance(width, int) and isinstance(height, int) else None,
        "batch": port.shape[0] if isinstance(port.shape[0], int) else "dynamic",
        "precision": "fp16" if port.dtype == "float16" else "fp32",
    }
    return Options.parse(described)


class _Guess(NamedTuple):
    distance: float  # from the reference
    layout: Layout


def guess_layout(file: ModelFile, outputs: list[Array], case: Case) -> Layout:
    """Of the layouts that the shapes allow, the one that comes closest to the reference."""
    network = case.model.network
    guesses = list(_raw_guesses(outputs, case))
    if give_boxes(network.heads):
        guesses += _box_guesses(outputs, case)
    if not guesses:
        raise FileError(
            f"{file.path}: its outputs ({', '.join(map(str, file.outline.outputs))}) are neither "
            f"the raw heads of {network.cfg.path} nor boxes in a known layout before NMS"
        )
    return min(guesses, key=lambda guess: np.nan_to_num(guess.distance, nan=np.inf)).layout


class _Pick(NamedTuple):
    """Which output holds one of the network's tensors, and with its axes in which order."""

    output: int
    order: str
    shape: Shape
    anchors: int

    def read(self, outputs: Sequence[Array]) -> Array:
        x, (channels, height, width) = outputs[self.output], self.shape
        if self.order == "HWC":
            return x.reshape(height, width, channels).transpose(2, 0, 1)
        if self.order == "AHWE":  # anchors, height, width, entries
            x = x.reshape(self.anchors, height, width, -1).transpose(0, 3, 1, 2)
        return x.reshape(self.shape)


class _RearrangedRaw(RawLayout):
    def __init__(self, picks: list[_Pick]) -> None:
        self._picks = picks

    def read(self, outputs: Sequence[Array]) -> list[Array]:
        return [pick.read(outputs) for pick in self._picks]


def _raw_guesses(outputs: list[Array], case: Case) -> Iterator[_Guess]:
    """One, if each of the network's tensors has an output of its size."""
    heads, picks, distances = case.frame.heads, [], []
    for number, expected in enumerate(case.tensors):
        shape, anchors = Shape(*expected.shape), heads[number].boxes_per_cell if heads else 1
        orders = ["CHW", "HWC", "AHWE"] if shape.channels % anchors == 0 else ["CHW", "HWC"]
        alike = [index for index, x in enumerate(outputs) if x.size == expected.size]
        if not alike:
            return
        choices = [_Pick(index, order, shape, anchors) for index, order in product(alike, orders)]
        errors = [rms(choice.read(outputs) - expected) for choice in choices]
        picks.append(choices[int(np.argmin(errors))])
        distances.append(min(errors) / (rms(expected) or 1))
    yield _Guess(float(np.mean(distances)), _RearrangedRaw(picks))


class _RearrangedBoxes(BoxLayout):
    """A known layout, but with its outputs, its unit or its boxes' order changed."""

    def __init__(self, known: BoxLayout, picked: Sequence[int], unit: Size, order: Array) -> None:
        self.name, self.box_format = known.name, known.box_format
        self._known, self._picked, self._unit, self._order = known, picked, unit, order

    def ports(self, source: Source) -> list[Port]:
        return self._known.ports(source)

    def read(self, outputs: Sequence[Array], frame: Frame) -> Candidates:
        picked = [outputs[index] for index in self._picked]
        candidates = self._known.read(picked, replace(frame, fed_size=self._unit))
        return candidates._replace(objectness=None).take(self._order)


def _box_guesses(outputs: list[Array], case: Case) -> Iterator[_Guess]:
    units = (case.frame.fed_size, Size(1, 1))  # pixels or fractions
    orders = list(_box_orders(case.frame.heads))
    for (known, picked), unit, order in product(_known_shapes(outputs, case), units, orders):
        layout = _RearrangedBoxes(known, picked, unit, order)
        boxes = layout.read(outputs, case.frame).boxes
        yield _Guess(float(box_errors(boxes, case.candidates.boxes).mean()), layout)


def _known_shapes(outputs: list[Array], case: Case) -> Iterator[tuple[BoxLayout, Sequence[int]]]:
    """The layouts whose shapes are among the outputs, and which outputs those are."""
    source = Source(Options(), case.frame.heads, tensors=[])
    for layout in layouts.BY_NAME.values():
        if isinstance(layout, BoxLayout) and layout is not layouts.OPENCV:
            wanted = [port.shape[1:] for port in layout.ports(source)]
            for picked in permutations(range(len(outputs)), len(wanted)):
                if [outputs[index].shape for index in picked] == wanted:
                    yield layout, picked
    # OpenCV's rows may be cut into outputs in any way.
    width = 5 + source.classes
    if all(x.shape[-1:] == (width,) for x in outputs):
        if sum(x.size for x in outputs) == case.model.network.boxes * width:
            yield layouts.OPENCV, range(len(outputs))


def _box_orders(heads: Sequence[Head]) -> Iterator[Array]:
    """Where the file has each of the reference's boxes: by cell or by anchor, heads either way."""
    for in_file, by_anchor in product((heads, list(reversed(heads))), (False, True)):
        places, start = {}, 0
        for head in in_file:
            rows = np.arange(start, start + head.boxes)
            if by_anchor:
                rows = rows.reshape(head.boxes_per_cell, -1).T.ravel()
            places[head.index] = rows
            start += head.boxes
        yield np.concatenate([places[head.index] for head in heads])


def locate(
    file: ModelFile, device: Device, feed: Feed, case: Case, standard: Standard
) -> list[Check]:
    """Checks each layer against the closest tensor of the right shape inside the file."""
    try:
        tensors = all_tensors(file, device, feed)
    except FileError:
        return []  # the runtime cannot show them all, and the outputs have failed already
    by_shape = defaultdict(list)
    for x in tensors:
        by_shape[x.shape].append(x)

    checks = []

    def step(layer: Layer, inputs: list[Array]) -> Array:
        params = case.model.params[layer.index]
        expected = reference.forward(layer, params, *inputs)
        if (actual := _closest(by_shape[expected.shape], expected)) is None:
            return expected
        gap = layer_gap(layer, actual, expected, standard)
        finding = float_finding(layer, params, inputs, gap, standard)
        checks.append(finding.at("layer", case.model.network, layer))
        return actual if np.isfinite(gap.error) else expected

    reference.walk(case.model.network, case.tensor, step)
    return checks


def _closest(alike: list[Array], expected: Array) -> Array | None:
    odd_step = 2 * (expected.size // (2 * _SAMPLES)) + 1  # so that it meets every column
    sample = expected.ravel()[::odd_step]
    return min(alike, key=lambda x: rms(x.ravel()[::odd_step] - sample), default=None)
