"""Puts batches through every stage that applies to a file, and gathers the checks."""

from collections import defaultdict
from collections.abc import Iterable
from dataclasses import dataclass, replace
from statistics import fmean

import numpy as np

from dn2onnx import layouts, precision
from dn2onnx.darknet.layers.heads import give_boxes
from dn2onnx.darknet.model import Model
from dn2onnx.darknet.weights import Array
from dn2onnx.errors import FileError, warn
from dn2onnx.layouts import Layout, RawLayout
from dn2onnx.metadata import ModelFile, trace
from dn2onnx.metadata.trace import Trace
from dn2onnx.options import Options, PrecisionName
from dn2onnx.precision import Standard
from dn2onnx.precision.int8 import ranges
from dn2onnx.runtimes import Device
from dn2onnx.verification import foreign, inputs, steps
from dn2onnx.verification.agreement import ENOUGH_OBJECTS
from dn2onnx.verification.case import Case
from dn2onnx.verification.early_formats import infer_trace
from dn2onnx.verification.inside import InsideJudge, lost_from, stages_inside
from dn2onnx.verification.layers import fits
from dn2onnx.verification.nodes import Nodes
from dn2onnx.verification.outputs import OutputJudge
from dn2onnx.verification.report import STAGES, Check, undecided
from dn2onnx.verification.steps import Batch

_MORE_OBJECTS = "give --images that have objects in them"


@dataclass(frozen=True, kw_only=True)
class Terms:
    """What a file is held to."""

    precision: PrecisionName  # in which it really runs
    tolerance: float | None = None
    min_agreement: float | None = None
    outputs_only: str | None = None  # why, if the graph is not to be followed
    needs_agreement: bool = False

    def standard(self, name: PrecisionName) -> Standard:
        usual = precision.get(name).standard
        if self.tolerance is None or name != self.precision:
            return usual
        return replace(usual, tolerance=self.tolerance, ceiling=0.0)


class Judge:
    def __init__(
        self, file: ModelFile, model: Model, options: Options, terms: Terms, device: Device | None
    ) -> None:
        """`device` is None if the outputs come from elsewhere."""
        self._file, self._model, self._options = file, model, options
        self._terms, self._device = terms, device
        self._standard = terms.standard(terms.precision)
        self._outputs = OutputJudge(options, self._standard)
        self.agreement = self._outputs.agreement
        self._repeats: dict[tuple[str, str], list[Check]] = defaultdict(list)
        self.not_run: dict[str, str] = {}
        self.layout: Layout | None = None  # another tool's is guessed from its first outputs
        self._inside: InsideJudge | None = None
        self._last_cases: list[Case] = []
        if file.metadata:
            self.layout = layouts.of_export(file.metadata, file.path)
            self._refuse_other_heads(self.layout)
        if device and not terms.outputs_only:
            self._inside = self._look_inside(device)

    def add(self, checks: Iterable[Check]) -> None:
        for check in checks:
            self._repeats[check.stage, check.name].append(check)

    def check_outputs(self, batch: Batch, outputs: list[Array]) -> None:
        slots = len(batch.values)
        if fault := self._missing(outputs, slots):
            self.add([Check("output", "outputs", np.inf, self._standard.tolerance, note=fault)])
            return
        earlier = self._last_cases if batch.follows else []
        cases = steps.cases_of(batch, self._model, self._options, earlier)
        self._last_cases = cases if batch.states else []
        feed, checks = inputs.to_feed(self._file, batch), []
        with np.errstate(all="ignore"):  # NaN and infinity are findings
            for slot, case in enumerate(cases):
                own, states = self._file.split(layouts.of_picture(outputs, slot, slots))
                self.layout = self.layout or foreign.guess_layout(self._file, own, case)
                is_repeat = cases.index(case) < slot or not batch.pictures
                checks += self._outputs.check(self.layout, own, case, counts=not is_repeat)
                checks += self._outputs.check_states(states, case)
            if self._device and not (self._inside or self._is_judged_by_detections):
                if any(check.verdict == "failed" for check in checks):
                    checks += foreign.locate(
                        self._file, self._device, feed, cases[-1], self._standard
                    )
        self.add(checks)

    def check_inside(self, batches: Iterable[Batch]) -> None:
        if self._inside and not self.has_unreadable_outputs:
            with np.errstate(all="ignore"):
                self.add(self._inside.follow(batches, self._model))

    def conclude(self) -> list[Check]:
        """Each check over all pictures, in the order of the graph."""
        if self._terms.outputs_only:
            self._skip_inside(self._terms.outputs_only)
            self._demand_telling_outputs()
        if self._standard.on_average and self.has_detections:
            self._conclude_agreement()
        checks = [self._merged(own) for own in self._repeats.values()]
        if self._is_judged_by_detections:
            self.not_run["output"] = "int8 outputs alone are judged by their detections"
            checks = [x for x in checks if x.stage != "output" or np.isinf(x.error)]
        return sorted(checks, key=lambda check: STAGES.index(check.stage))

    @property
    def has_detections(self) -> bool:
        return give_boxes(self._model.network.heads) or self._model.network.is_classifier

    @property
    def has_unreadable_outputs(self) -> bool:
        return ("output", "outputs") in self._repeats

    @property
    def _is_judged_by_detections(self) -> bool:
        return bool(self._terms.outputs_only) and self._standard.on_average and self.has_detections

    def _look_inside(self, device: Device) -> InsideJudge | None:
        file, model, terms = self._file, self._model, self._terms
        assert file.metadata and self.layout, "another tool's file is judged by its outputs"
        nodes = Nodes(file)
        own = trace.read(file.outline.props, file.path) or infer_trace(nodes, file.metadata, model)
        if reason := lost_from(nodes, own, model, self.layout):
            reason += "; verify the file as convert wrote it, or add --outputs-only"
            self._skip_inside(reason)
            self.add([undecided("layer", "layers", reason)])
            return None
        if terms.precision == "int8":
            self._check_ranges(own)
        single = terms.standard("fp32")
        half = terms.standard("fp16") if terms.precision == "fp16" else single
        return InsideJudge(file, nodes, own, device, self.layout, self._options, single, half)

    def _skip_inside(self, reason: str) -> None:
        stages = stages_inside(self._options, self.layout)
        if self._options.precision == "int8":
            stages.append("range")
        self.not_run |= dict.fromkeys(stages, reason)

    def _check_ranges(self, own: Trace) -> None:
        network = self._model.network
        live = {layer.index: layer for layer in network.live}
        usable = [x for x in own.layers if x.index in live and fits(x, live[x.index])]
        clipping = ranges.measure_clipping(self._model, usable)
        problem, allowed = clipping.explain(), max(ranges.LIMIT, self._terms.tolerance or 0)
        self.add([Check("range", "calibration", clipping.share, allowed, note=problem or "")])
        if problem and clipping.share <= allowed:
            warn(problem)

    def _demand_telling_outputs(self) -> None:
        """Outputs that are right to be empty would be just as empty if they were wrong."""
        if self.layout is None or isinstance(self.layout, RawLayout) or self._standard.on_average:
            return
        least = self._standard.tolerance
        if self.layout.is_suppressed:
            least += self._options.score_threshold
        if self._outputs.best_score <= least and self._terms.tolerance is None:
            reason = f"no score in these pictures is above {least:.2g}; {_MORE_OBJECTS}"
            self.add([undecided("output", "scores", reason)])

    def _conclude_agreement(self) -> None:
        terms, agreement = self._terms, self.agreement
        if check := agreement.check(terms.min_agreement):
            self.add([check, *(agreement.closeness() if self._is_judged_by_detections else ())])
            return
        reason = (
            f"it takes {ENOUGH_OBJECTS} clear objects, and the pictures have {agreement.objects}"
        )
        if not terms.needs_agreement:
            reason += f"; {_MORE_OBJECTS}"
        self.not_run["agreement"] = reason
        if terms.needs_agreement or terms.min_agreement or self._is_judged_by_detections:
            self.add([undecided("agreement", "detections", reason)])

    def _merged(self, repeats: list[Check]) -> Check:
        """The worst, but int8 clips the odd picture by design, so its outputs take the mean."""
        worst = max(repeats, key=lambda check: check.severity)
        if self._standard.on_average and worst.stage == "output":
            return replace(worst, error=fmean(check.error for check in repeats))
        return worst

    def _refuse_other_heads(self, layout: Layout) -> None:
        network = self._model.network
        if not give_boxes(network.heads) and not isinstance(layout, RawLayout):
            raise FileError(
                f"{self._file.path}: outputs boxes, but {network.cfg.path} has no heads, or heads "
                "with different numbers of classes; is it the right cfg?"
            )

    def _missing(self, outputs: list[Array], batch: int) -> str | None:
        if self._file.metadata and self.layout:
            wanted = self.layout.interface(self._options, self._model.network).outputs
            if len(outputs) != len(wanted):
                return f"it has {len(outputs)} of the {len(wanted)} outputs that it should have"
            for port, x in zip(wanted, outputs, strict=True):
                if not port.takes(x.shape):
                    return f"its {port.name} has the shape {list(x.shape)}, and should be {port}"
        if batch > 1 and any(x.shape[:1] != (batch,) for x in outputs):
            return f"an output lacks the batch of {batch}"
        return None
