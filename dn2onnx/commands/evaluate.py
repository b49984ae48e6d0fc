"""Exports or checkpoints and labelled pictures in, scores and a ranking out."""

import tempfile
from collections.abc import Iterable, Iterator
from contextlib import contextmanager
from dataclasses import dataclass, replace
from functools import cache
from os import PathLike
from pathlib import Path
from typing import TypedDict, Unpack

from dn2onnx import files, reporting, writing
from dn2onnx.darknet import advice, project
from dn2onnx.darknet.file_kinds import identify_file
from dn2onnx.darknet.project import Project, Sources
from dn2onnx.detection.detector import Detector
from dn2onnx.detection.evaluation import Evaluation, find_common_thresholds, score
from dn2onnx.detection.pipeline import threads_for
from dn2onnx.detection.scoring import SCORE_THRESHOLD
from dn2onnx.detection.truths import DataSet
from dn2onnx.errors import FileError, OptionError, ParityError, WeightsError
from dn2onnx.metadata import open_model
from dn2onnx.options import (
    Dialect,
    Options,
    ReorgOrder,
    Resize,
    RunnerName,
    SizeLike,
    fraction,
    whole,
)
from dn2onnx.progress import Progress, no_progress


class EvalOptions(TypedDict, total=False):
    """The keywords of `rank`, for `evaluate` to pass on."""

    score_threshold: float | None
    points: int
    compare: files.PathLike | None
    report: files.PathLike | None
    overwrite: bool
    cfg: files.PathLike | None
    names: files.PathLike | None
    dialect: Dialect | None
    reorg_order: ReorgOrder | None
    ignore_key: str | Iterable[str] | None
    resize: Resize | None
    size: SizeLike | None
    runtime: RunnerName
    provider: str
    progress: Progress


def evaluate(
    onnx: files.PathLike, data: files.PathLike | None = None, **options: Unpack[EvalOptions]
) -> Evaluation:
    """Scores one export or checkpoint; of a folder of checkpoints, the best. See `rank`."""
    return rank(onnx, data, **options)[0]


def rank(
    models: files.PathLike | Iterable[files.PathLike],
    data: files.PathLike | None = None,
    *,
    score_threshold: float | None = None,
    points: int = 0,
    compare: files.PathLike | None = None,
    report: files.PathLike | None = None,
    overwrite: bool = False,
    cfg: files.PathLike | None = None,
    names: files.PathLike | None = None,
    dialect: Dialect | None = None,
    reorg_order: ReorgOrder | None = None,
    ignore_key: str | Iterable[str] | None = None,
    resize: Resize | None = None,
    size: SizeLike | None = None,
    runtime: RunnerName = "onnxruntime",
    provider: str = "cpu",
    progress: Progress = no_progress,
) -> list[Evaluation]:
    """Scores exports, checkpoints and folders of checkpoints, and returns the best first.

    `data` is a .data file, a list of pictures or a folder; a training folder brings its own.
    `compare` is one more export or checkpoint, which becomes each result's `baseline`. The
    keywords from `cfg` to `resize` say how checkpoints are converted.
    """
    points = 0 if points == 0 else whole("points", points, 2, 10_001)
    if (
        score_threshold is not None
        and fraction("score_threshold", score_threshold) < SCORE_THRESHOLD
    ):
        raise OptionError(f"--score-threshold must be at least {SCORE_THRESHOLD}, Darknet's lowest")
    given = [Path(models)] if isinstance(models, str | PathLike) else list(map(Path, models))
    if not given:
        raise OptionError("there is no model to score")
    baselines = [] if compare is None else [Path(compare)]
    if any(files.is_folder(path) or identify_file(path) == "data" for path in baselines):
        raise OptionError(f"--compare takes one export or checkpoint, and not {compare}")
    data_path = given[0] if data is None else Path(data)
    data_set = _open_own_data_set(data_path) if data is None else DataSet.open(data_path)
    conversion = {
        "dialect": dialect,
        "reorg_order": reorg_order,
        "ignore_key": ignore_key,
        "resize": resize,
    }
    has_checkpoints = any(map(project.stands_for_weights, [*given, *baselines]))
    if not has_checkpoints and (cfg or names or any(conversion.values())):
        raise OptionError(
            "--cfg, --names, --dialect, --reorg-order, --ignore-key and --resize are for "
            "checkpoints; an export has its own"
        )
    options = Options.parse(conversion | {"size": size})
    cfg_path = Path(cfg) if cfg else None
    entrants = [
        x
        for path in (*given, *baselines)
        for x in _list_entrants(path, cfg_path, data_path, options)
    ]
    if report is not None:
        reporting.claim(report, writing.Guard([*given, *baselines, data_path], overwrite))

    read_labels = cache(data_set.with_labels)
    thresholds = find_common_thresholds(open_model(x) for x in entrants if isinstance(x, Path))
    results: list[Evaluation] = []
    failures: list[WeightsError | ParityError] = []
    for index, entrant in enumerate(entrants):
        try:
            with _as_export(entrant, options, names, data_set, progress) as export:
                detector = Detector(
                    export.file,
                    score_threshold=score_threshold,
                    size=size,
                    runtime=runtime,
                    provider=provider,
                    threads=threads_for(len(data_set.pictures), runtime),
                )
                classes = _class_count(detector, export.name, results)
                labels = read_labels(classes, tuple(detector.metadata.names or ()))
                result = score(detector, export.name, labels, thresholds, points, progress)
            results.append(replace(result, cfg=export.cfg, notes=[*export.notes, *result.notes]))
        except (WeightsError, ParityError) as error:  # one that diverged must not cost the others
            if baselines and index == len(entrants) - 1:
                raise
            failures.append(error)
    baseline = results.pop() if baselines else None
    if not results:
        raise failures[0]
    results = [
        replace(x, errors=[*map(str, failures), *x.errors], baseline=baseline) for x in results
    ]
    results.sort(key=lambda result: (-result.map50_labelled, -result.ap50_95))
    if report is not None:
        reporting.write(results, Path(report))
    return results


@dataclass(frozen=True, kw_only=True)
class _Export:
    file: Path
    name: Path  # what the user knows it by
    cfg: Path | None = None
    notes: tuple[str, ...] = ()


def _open_own_data_set(model: Path) -> DataSet:
    if identify_file(model) == "data":
        return DataSet.open(model)
    if files.is_folder(model) and (data_set := DataSet.open_validation_set(Project.scan(model))):
        return data_set
    raise OptionError(
        f"{model}: brings no validation set; name the labelled pictures last, as a .data file, a "
        "list or a folder"
    )


def _list_entrants(
    model: Path, cfg: Path | None, data: Path, options: Options
) -> Iterable[Path | Sources]:
    if project.stands_for_weights(model):
        return project.find_checkpoints(model, cfg, data, options)
    return [model]


@contextmanager
def _as_export(
    entrant: Path | Sources,
    options: Options,
    names: files.PathLike | None,
    data_set: DataSet,
    progress: Progress,
) -> Iterator[_Export]:
    """A checkpoint is converted and verified as `convert` would, into a file that does not stay."""
    if isinstance(entrant, Path):
        yield _Export(file=entrant, name=entrant, notes=_advice_on_export(entrant))
        return
    from dn2onnx.commands.convert import convert_sources

    with writing.scratch_folder(Path(tempfile.gettempdir()), private=True) as directory:
        output = directory / f"{entrant.weights.stem}.onnx"
        result = convert_sources(
            entrant, options, output, names=names, images=data_set.pictures, progress=progress
        )
        notes = list(result.notes)
        if options.dialect == "auto":
            dialect = result.metadata.options.dialect
            notes.append(f"the dialect is {dialect} ({result.dialect_reason})")
        yield _Export(file=output, name=entrant.weights, cfg=entrant.cfg, notes=tuple(notes))


def _advice_on_export(path: Path) -> tuple[str, ...]:
    metadata = open_model(path).metadata
    if metadata and advice.has_wrong_tiny_mask(metadata.heads, metadata.weights_sha256):
        return (advice.tiny_mask_advice("in the cfg's second [yolo] and convert again"),)
    return ()


def _class_count(detector: Detector, model: Path, earlier: list[Evaluation]) -> int:
    if not detector.metadata.heads:
        raise FileError(f"{model}: has no detection head, so there are no boxes to score")
    classes = detector.metadata.heads[-1].classes
    if earlier and len(earlier[0].classes) != classes:
        raise OptionError(f"{earlier[0].onnx} and {model} have different numbers of classes")
    return classes
