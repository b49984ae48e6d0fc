"""Follows an export through its graph, from its input to its outputs, one step at a time."""

from collections.abc import Iterable, Iterator, Mapping, Sequence

import numpy as np

from dn2onnx import layouts
from dn2onnx.darknet.model import Model
from dn2onnx.darknet.weights import Array
from dn2onnx.layouts import BoxLayout, Layout, RawLayout
from dn2onnx.metadata import ModelFile
from dn2onnx.metadata.trace import Trace
from dn2onnx.options import Options
from dn2onnx.precision import Standard
from dn2onnx.reference.boxes import from_corners, to_corners
from dn2onnx.reference.heads import Candidates
from dn2onnx.runtimes import Device, Feed
from dn2onnx.verification import crowds
from dn2onnx.verification.case import Case
from dn2onnx.verification.findings import Finding
from dn2onnx.verification.inputs import to_feed
from dn2onnx.verification.layers import Held, LayerJudge, layer_gap
from dn2onnx.verification.measures import Gap, tensor_gap
from dn2onnx.verification.nms import nms_gap
from dn2onnx.verification.nodes import Nodes
from dn2onnx.verification.outputs import head_gaps
from dn2onnx.verification.probe import Probe, Probed, Tail
from dn2onnx.verification.report import Check
from dn2onnx.verification.steps import Batch, made_up_states, with_states

_TIE = "last step, after layer"


def stages_inside(options: Options, layout: Layout | None) -> list[str]:
    """Those that need the graph. `layout` is None for a file that may be anything."""
    applies = {
        "input": options.input == "image",
        "layer": True,
        "decode": not isinstance(layout, RawLayout),
        "nms": layout is layouts.NMS,
        "tie": True,
    }
    return [stage for stage, holds in applies.items() if holds]


def lost_from(nodes: Nodes, trace: Trace, model: Model, layout: Layout) -> str | None:
    """Why the graph cannot be followed, if it cannot."""
    tensors, constants = set(trace.tensors()), set(trace.constants())
    if lost := (tensors - nodes.producers.keys()) | (constants - nodes.constants.keys()):
        count = len(tensors) + len(constants)
        return f"the graph has lost {len(lost)} of its {count} named tensors, such as {min(lost)}"
    heads = 0 if isinstance(layout, RawLayout) else len(model.network.heads)
    candidates = 2 if layout.is_suppressed else 0
    if (len(trace.head_inputs), len(trace.candidates)) != (heads, candidates):
        return "the file records other heads than the cfg has"
    return None


class InsideJudge:
    def __init__(
        self,
        file: ModelFile,
        nodes: Nodes,
        trace: Trace,
        device: Device,
        layout: Layout,
        options: Options,
        single: Standard,
        half: Standard,
    ) -> None:
        """Pre-processing and decoding are held to `single` in every precision."""
        self._file, self._nodes, self._trace, self._device = file, nodes, trace, device
        self._layout, self._options, self._single = layout, options, single
        self._layers = LayerJudge(nodes, trace, single, half)

    def follow(self, batches: Iterable[Batch], model: Model) -> Iterator[Check]:
        """Judges each batch by its last picture. A recurrent file is fed its own states."""
        probe = Probe(self._file, self._nodes, self._trace, self._device)
        rng = np.random.default_rng(0)
        carried: list[Array] = []
        shapes_seen = set()
        for bare in batches:
            batch = with_states(bare, carried, model.network, self._options)
            case, feed = Case(model, batch.values[-1], self._options), to_feed(self._file, batch)
            probed = probe.run(feed)
            yield from self._check(case, batch, probed)
            carried = [np.stack([state] * len(batch.values)) for state in probed.next_states]
            del probed  # before the next run makes another
            if batch.values.shape not in shapes_seen:
                shapes_seen.add(batch.values.shape)
                yield from self._check_made_up(case, batch, probe, rng)

    def _check(self, case: Case, batch: Batch, probed: Probed) -> Iterator[Check]:
        x = case.tensor
        if self._trace.input:
            actual = probed.taps[self._trace.input]
            gap = tensor_gap(actual, case.tensor, floor=0.5)
            allowed = max(self._single.tolerance, case.resize_error)
            yield Finding(gap, allowed).check("input", "pre-processing")
            x = actual if np.isfinite(gap.error) else x
        model = case.model.with_states([state[-1:] for state in batch.states])
        checks, last = self._layers.check(model, x, probed.taps, probed.next_states)
        yield from checks
        yield from self._tie(case, last, probed)

    def _check_made_up(
        self, case: Case, batch: Batch, probe: Probe, rng: np.random.Generator
    ) -> Iterator[Check]:
        """With states, logits and crowds that no picture may give."""
        feed, slots = to_feed(self._file, batch), len(batch.values)
        if batch.states:
            batch = batch._replace(states=made_up_states(case.model.network, slots, rng))
            checks = self._check(case, batch, probe.run(to_feed(self._file, batch)))
            yield from (check for check in checks if check.stage == "layer")
        if self._trace.head_inputs:
            yield from self._check_decoders(case, feed, slots, rng)
        if self._trace.candidates:
            yield from self._check_nms(case, feed, slots, rng)

    def _tie(self, case: Case, last: list[Held], probed: Probed) -> Iterator[Check]:
        """The outputs must follow from the last layers of the same run, however far those stray."""
        network, layout, taps = case.model.network, self._layout, probed.taps
        if isinstance(layout, RawLayout):
            tensors = layout.read(probed.outputs)
        else:
            tensors = [taps[name][0] for name in self._trace.head_inputs]
        is_usable = True
        for index, actual, held in zip(network.outputs, tensors, last, strict=True):
            layer = network.layers[index]
            gap = layer_gap(layer, actual, held.values[0], held.standard)
            is_usable = is_usable and bool(np.isfinite(gap.error))
            yield Finding(gap, held.standard.tolerance).at("tie", network, layer, _TIE)
        if isinstance(layout, RawLayout) or not is_usable:
            return

        before_nms = [taps[name][0] for name in self._trace.candidates]
        decoded = self._decoded(before_nms or probed.outputs, case)
        gaps = head_gaps(case.frame.heads, decoded, case.frame.decode(tensors), self._single)
        for head, gap in gaps:
            yield Finding(gap, self._single.tolerance).at("tie", network, head, _TIE)
        if before_nms and all(np.isfinite(gap.error) for _, gap in gaps):
            gap = self._nms_gap(probed.outputs, case, decoded)
            yield Finding(gap, self._single.tolerance).check("tie", "last step, NMS")

    def _check_decoders(
        self, case: Case, feed: Feed, batch: int, rng: np.random.Generator
    ) -> Iterator[Check]:
        heads, names = case.frame.heads, self._trace.head_inputs
        by_name = dict(zip(names, heads, strict=True))  # two heads may read one tensor
        made_up = [{x: crowds.logits(by_name[x], rng) for x in by_name} for _ in _ends_of(batch)]
        inputs = _batched(made_up, batch)
        outputs = self._tail(inputs, self._trace.candidates).run({**feed, **inputs})
        for slot, own in zip(_ends_of(batch), made_up, strict=True):
            actual = self._decoded(layouts.of_picture(outputs, slot, batch), case)
            expected = case.frame.decode([own[name] for name in names])
            for head, gap in head_gaps(heads, actual, expected, self._single):
                finding = Finding(gap, self._single.tolerance)
                yield finding.at("decode", case.model.network, head, "decoding of layer")

    def _check_nms(
        self, case: Case, feed: Feed, batch: int, rng: np.random.Generator
    ) -> Iterator[Check]:
        network, (corners, scores) = case.model.network, self._trace.candidates
        streams = [
            crowds.scenes(network.boxes, network.classes, self._options, rng)
            for _ in _ends_of(batch)
        ]
        tail = None
        for scenes in zip(*streams, strict=True):
            inputs = _batched(
                [{corners: to_corners(x.boxes), scores: x.scores} for x in scenes], batch
            )
            tail = tail or self._tail(inputs, ends=())
            outputs = tail.run({**feed, **inputs})
            for slot, scene in zip(_ends_of(batch), scenes, strict=True):
                gap = self._nms_gap(layouts.of_picture(outputs, slot, batch), case, scene)
                yield Finding(gap, self._single.tolerance).check("nms", "NMS")

    def _tail(self, inputs: Feed, ends: Sequence[str]) -> Tail:
        shapes = {name: x.shape for name, x in inputs.items()}
        return Tail(self._file, self._nodes, shapes, ends, self._device)

    def _decoded(self, outputs: Sequence[Array], case: Case) -> Candidates:
        """From the file's outputs, or from what enters its NMS."""
        if isinstance(self._layout, BoxLayout):
            return self._layout.read(outputs, case.frame)
        corners, scores = map(np.atleast_2d, outputs)
        is_readable = corners.shape[-1] == 4  # any other shape is for the caller to report
        return Candidates(from_corners(corners) if is_readable else corners, scores)

    def _nms_gap(self, outputs: Sequence[Array], case: Case, candidates: Candidates) -> Gap:
        return nms_gap(outputs, case, candidates, self._options, self._single.tolerance)


def _ends_of(batch: int) -> list[int]:
    return sorted({0, batch - 1})


def _batched(pictures: Sequence[Mapping[str, Array]], batch: int) -> dict[str, Array]:
    """The last slot gets the last picture, and all others the first."""
    slots = [pictures[0]] * (batch - 1) + [pictures[-1]]
    return {name: np.stack([slot[name] for slot in slots]) for name in pictures[0]}
