"""Scores one detector on one data set."""

from collections.abc import Iterable, Sequence
from dataclasses import asdict, dataclass, field, replace
from pathlib import Path
from statistics import fmean
from typing import Any, NamedTuple

import numpy as np

from dn2onnx import layouts
from dn2onnx.detection import misreadings, scoring
from dn2onnx.detection.detector import Detector
from dn2onnx.detection.matching import match
from dn2onnx.detection.mistakes import BadPicture, Confusion, Mistakes
from dn2onnx.detection.printed_counts import PrintedCounts
from dn2onnx.detection.scoring import NMS_LIMIT, SCORE_THRESHOLD, ClassScore, Counts, Curves, Tally
from dn2onnx.detection.truths import Labelled
from dn2onnx.errors import FileError, OptionError, warn
from dn2onnx.metadata import ModelFile
from dn2onnx.progress import Progress


class Exhibits(NamedTuple):
    """What a report shows besides the figures."""

    curves: Curves  # the mean precision of the labelled classes, and the F1 of all detections
    class_curves: dict[int, Curves]  # of the labelled classes
    worst: list[BadPicture]


@dataclass(frozen=True, kw_only=True)
class Evaluation(Counts):
    """Its own counts are those that Darknet prints. All ratios are from 0 to 1."""

    onnx: Path  # or the checkpoint that was converted to be scored
    cfg: Path | None = None  # that checkpoint's
    data: Path
    map50: float  # Darknet's figure: a class without truths counts as 0
    map50_labelled: float  # over the classes that have truths; gates rest on this one
    ap50_95: float  # COCO's figure, over those classes too
    score_threshold: float
    by_score: Counts  # a truth goes to the best detection that claims it
    average_iou: float  # Darknet's figure: a false alarm counts as 0
    best_threshold: float
    best_f1: float  # by score
    pictures: int
    classes: list[ClassScore] = field(repr=False)
    confusions: list[Confusion] = field(repr=False)  # the commonest first
    errors: list[str]  # pictures and checkpoints that could not be read, and were left out
    runtime: str
    provider_share: float
    notes: list[str]  # what else was guessed or left out
    exhibits: Exhibits = field(repr=False, compare=False)
    baseline: Evaluation | None = field(default=None, repr=False)

    def to_json(self) -> dict[str, Any]:
        record = asdict(replace(self, baseline=None))
        del record["exhibits"], record["baseline"]
        if self.baseline is None:
            return record
        change = self.map50_labelled - self.baseline.map50_labelled
        return record | {"baseline": self.baseline.to_json(), "change": change}


def include_baseline(results: Sequence[Evaluation]) -> list[Evaluation]:
    """Return the results of one ranking, followed by their shared baseline if they have one."""
    baseline = results[0].baseline
    return [*results, baseline] if baseline else list(results)


class Thresholds(NamedTuple):
    """The score and IoU thresholds of NMS with which models are scored."""

    score: float
    iou: float


def find_common_thresholds(exports: Iterable[ModelFile]) -> Thresholds:
    """Return the thresholds nearest to Darknet's that all of `exports` can be scored with.

    NMS in one graph fixes its thresholds, and a comparison is fair only if the others share them.
    """
    recorded = (export.metadata for export in exports if export.metadata)
    fixed = [metadata.options for metadata in recorded if metadata.layout == layouts.NMS.name]
    ious = {options.iou_threshold for options in fixed}
    return Thresholds(
        score=max([SCORE_THRESHOLD, *(options.score_threshold for options in fixed)]),
        iou=ious.pop() if len(ious) == 1 else NMS_LIMIT,
    )


def score(
    detector: Detector,
    model: Path,
    labelled: Labelled,
    thresholds: Thresholds,
    points: int,
    progress: Progress,
) -> Evaluation:
    """Counts at the detector's score threshold, which it then lowers. `model` is for messages."""
    threshold = max(detector.score_threshold, thresholds.score)
    notes = [*labelled.notes, *_apply_thresholds(detector, model, thresholds)]
    tally, mistakes, audit = Tally(labelled.classes), Mistakes(), misreadings.Audit()
    printed, errors = PrintedCounts(labelled.classes, threshold), []
    multi_frame = []
    for done, outcome in enumerate(detector.stream(labelled.pictures), start=1):
        if isinstance(outcome.failure, OptionError):  # it overflowed NMS
            raise OptionError(f"{model} cannot be scored. {outcome.error}")
        if outcome.found is None or outcome.photo is None:
            errors.append(str(outcome.error))
        else:
            if outcome.photo.has_more_frames:
                multi_frame.append(outcome.path)
            truth = labelled.truth_of(outcome.path)
            matches = match(outcome.found, truth, labelled.difficult.get(outcome.path))
            tally.add(matches)
            mistakes.add(outcome.path, matches.above(threshold))
            printed.add(outcome.found, outcome.candidates or outcome.found, truth)
            audit.add(outcome.path, outcome.photo.orientation, truth, outcome.found)
        progress(f"scoring {model.name}", done, len(labelled.pictures))
    if not tally.truths.any():
        raise FileError(errors[0])  # no picture with a box could be read
    audit.refuse_misreadings()
    if multi_frame:
        notes.append(
            f"scored only the first frame or page of {len(multi_frame)} files: {multi_frame[0]}"
        )

    name_of, everything = detector.metadata.name_of, tally.ranked()
    by_class = tally.by_class(everything)
    classes = [
        ClassScore(
            class_id=index,
            name=name_of(index),
            ap50=ranked.ap50(points),
            ap50_95=ranked.ap50_95(),
            truths=ranked.truths,
            detections=len(ranked.verdicts),
            by_score=ranked.counts(threshold),
            **vars(printed.of_class(index, ranked.truths)),
        )
        for index, ranked in enumerate(by_class)
    ]
    best_threshold = everything.best_threshold(detector.score_threshold) or threshold
    return Evaluation(
        onnx=model,
        data=labelled.source,
        map50=fmean(x.ap50 for x in classes),
        map50_labelled=fmean(x.ap50 for x in classes if x.truths),
        ap50_95=fmean(x.ap50_95 for x in classes if x.truths),
        score_threshold=threshold,
        **vars(printed.of_all(everything.truths)),
        by_score=everything.counts(threshold),
        average_iou=printed.average_iou,
        best_threshold=best_threshold,
        best_f1=everything.counts(best_threshold).f1,
        pictures=tally.pictures,
        classes=classes,
        confusions=[
            Confusion(name_of(true_class), name_of(detected), count)
            for (true_class, detected), count in mistakes.confused.most_common()
        ],
        errors=errors,
        runtime=detector.runtime,
        provider_share=detector.placement.share,
        notes=[*notes, *detector.placement.notes],
        exhibits=_exhibits(everything, by_class, mistakes),
    )


def _exhibits(
    everything: scoring.Ranked, by_class: list[scoring.Ranked], mistakes: Mistakes
) -> Exhibits:
    curves = {index: ranked.curves() for index, ranked in enumerate(by_class) if ranked.truths}
    mean_precision = np.mean([curve.precision for curve in curves.values()], axis=0)
    return Exhibits(everything.curves()._replace(precision=mean_precision), curves, mistakes.worst)


def _apply_thresholds(detector: Detector, onnx: Path, thresholds: Thresholds) -> list[str]:
    """Set the detector's thresholds, and return how the scoring then differs from Darknet's."""
    notes = []
    if detector.metadata.states:
        notes.append(
            f"{onnx} is recurrent, and each picture started it from zero; Darknet carries the "
            "state through its list"
        )
    if not detector.layout.keeps_all_classes:
        notes.append(f"{onnx} gives each box only its best class; Darknet scores all")
    detector.score_threshold = thresholds.score
    if not detector.layout.is_suppressed:
        detector.iou_threshold = thresholds.iou
        if thresholds != (SCORE_THRESHOLD, NMS_LIMIT):
            notes.append(
                f"all models were scored from {thresholds.score} with NMS at {thresholds.iou}, "
                "as the NMS in one of the graphs requires"
            )
        return notes
    lowest = detector.metadata.options.score_threshold
    if lowest > SCORE_THRESHOLD:
        notes.append(
            f"{onnx} drops scores up to {lowest} in the graph, which lowers its mAP; Darknet "
            f"scores from {SCORE_THRESHOLD}"
        )
        warn(notes[-1])
    if detector.iou_threshold != NMS_LIMIT:
        notes.append(f"{onnx} applies NMS at {detector.iou_threshold}; Darknet at {NMS_LIMIT}")
    return notes
