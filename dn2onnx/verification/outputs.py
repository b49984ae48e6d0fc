"""Checks the untouched file from end to end. Each kind of layout is compared in its own way."""

from collections.abc import Iterator, Sequence
from functools import partial, singledispatchmethod

import numpy as np

from dn2onnx.darknet.layers import Layer
from dn2onnx.darknet.layers.heads import Head, Region, give_boxes
from dn2onnx.darknet.weights import Array
from dn2onnx.layouts import BoxLayout, Layout, NmsLayout, RawLayout
from dn2onnx.metadata.states import next_state_name
from dn2onnx.options import Options
from dn2onnx.precision import Standard
from dn2onnx.reference.heads import Candidates
from dn2onnx.verification.agreement import Agreement
from dn2onnx.verification.case import Case
from dn2onnx.verification.findings import Finding, judged, judged_with_slack
from dn2onnx.verification.layers import layer_gap
from dn2onnx.verification.measures import Gap, broken, candidates_gap
from dn2onnx.verification.nms import fault_in_form, nms_gap
from dn2onnx.verification.report import Check

_THRESHOLD_LEEWAY = 0.01  # of the boxes, where a decoder's own threshold may tip

type Gaps = list[tuple[Layer, Gap]]


def head_gaps(
    heads: Sequence[Head], actual: Candidates, expected: Candidates, standard: Standard
) -> Gaps:
    gaps: Gaps = []
    start = 0
    for head in heads:
        # The last head takes any surplus rows, so that a wrong count shows.
        rows = slice(start, None if head is heads[-1] else start + head.boxes)
        has_threshold = isinstance(head, Region) and (head.tree or head.classfix)
        leeway = _THRESHOLD_LEEWAY if has_threshold else 0.0
        gaps.append(
            (head, candidates_gap(actual.take(rows), expected.take(rows), leeway, standard))
        )
        start += head.boxes
    return gaps


class OutputJudge:
    def __init__(self, options: Options, standard: Standard) -> None:
        self._options, self._standard = options, standard
        self.agreement = Agreement(options)
        self.best_score = 0.0  # the reference's, in any picture

    def check(self, layout: Layout, outputs: list[Array], case: Case, counts: bool) -> list[Check]:
        """`outputs` are one picture's. `counts` is false for a picture that has been seen."""
        checks = list(self._compare(layout, outputs, case))
        if not isinstance(layout, RawLayout):
            self.best_score = max(self.best_score, float(case.candidates.scores.max()))
        is_readable = all(np.isfinite(check.error) for check in checks)
        if self._standard.on_average and counts and is_readable:
            self._count_agreement(layout, outputs, case)
        return checks

    def check_states(self, states: list[Array], case: Case) -> Iterator[Check]:
        """`states` are one picture's."""
        network, standard = case.model.network, self._standard

        def gap(layer: Layer, number: int, actual: Array) -> Gap:
            return layer_gap(layer, actual, case.next_states[number][0], standard)

        def spread(layer: Layer, number: int, draw: int) -> float:
            return gap(layer, number, case.shaken(standard, draw).states[number][0]).error

        for number, (index, _) in enumerate(network.states):
            layer = network.layers[index]
            finding = judged(
                gap(layer, number, states[number]), standard, partial(spread, layer, number)
            )
            yield finding.at("output", network, layer, f"{next_state_name(number)}, of layer")

    @singledispatchmethod
    def _compare(self, layout: Layout, outputs: list[Array], case: Case) -> Iterator[Check]:
        raise NotImplementedError(layout.name)

    @_compare.register
    def _raw(self, layout: RawLayout, outputs: list[Array], case: Case) -> Iterator[Check]:
        def spread(draw: int) -> float:
            return _worst(self._tensor_gaps(case.shaken_tensors(self._standard, draw), case))

        for layer, gap in self._tensor_gaps(layout.read(outputs), case):
            finding = judged(gap, self._standard, spread)
            yield finding.at("output", case.model.network, layer, "output of layer")

    @_compare.register
    def _boxes(self, layout: BoxLayout, outputs: list[Array], case: Case) -> Iterator[Check]:
        for head, gap in self._head_gaps(layout.read(outputs, case.frame), case):
            finding = judged(gap, self._standard, partial(self._box_spread, case))
            yield finding.at("output", case.model.network, head, "output of layer")

    @_compare.register
    def _kept(self, layout: NmsLayout, outputs: list[Array], case: Case) -> Iterator[Check]:
        if self._standard.on_average:  # the detections themselves count towards the agreement
            fault = fault_in_form(outputs, self._options.max_detections)
            finding = Finding(broken(fault) if fault else Gap(0.0), self._standard.tolerance)
            yield finding.check("output", "form of the outputs")
            return
        gap_within = partial(nms_gap, outputs, case, case.candidates, self._options)
        finding = judged_with_slack(gap_within, self._standard, partial(self._box_spread, case))
        yield finding.check("output", "outputs after NMS")

    def _count_agreement(self, layout: Layout, outputs: list[Array], case: Case) -> None:
        network = case.model.network
        if isinstance(layout, NmsLayout):
            self.agreement.add_kept(case, layout.read(outputs, case.frame))
        elif isinstance(layout, BoxLayout):
            self.agreement.add_candidates(case, layout.read(outputs, case.frame))
        elif isinstance(layout, RawLayout) and give_boxes(network.heads):
            self.agreement.add_candidates(case, case.frame.decode(layout.read(outputs)))
        elif isinstance(layout, RawLayout) and network.is_classifier:
            self.agreement.add_classes(layout.read(outputs)[0].ravel(), case.tensors[0].ravel())

    def _tensor_gaps(self, tensors: list[Array], case: Case) -> Gaps:
        network = case.model.network
        layers = [network.layers[index] for index in network.outputs]
        return [
            (layer, layer_gap(layer, actual, expected, self._standard))
            for layer, actual, expected in zip(layers, tensors, case.tensors, strict=True)
        ]

    def _head_gaps(self, candidates: Candidates, case: Case) -> Gaps:
        return head_gaps(case.frame.heads, candidates, case.candidates, self._standard)

    def _box_spread(self, case: Case, draw: int) -> float:
        shaken = case.frame.decode(case.shaken_tensors(self._standard, draw))
        return _worst(self._head_gaps(shaken, case))


def _worst(gaps: Gaps) -> float:
    return max(gap.error for _, gap in gaps)
