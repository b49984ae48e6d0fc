"""The command that scores and ranks detectors: eval."""

from pathlib import Path
from typing import Annotated, NamedTuple

import typer

import dn2onnx
from dn2onnx import options
from dn2onnx.cli import terminal, views
from dn2onnx.cli.app import (
    BAD_INPUT,
    DIALECT,
    GATE_FAILED,
    REORG_ORDER,
    IgnoreKey,
    Json,
    Overwrite,
    Provider,
    RunSize,
    Runtime,
    choice,
    command,
    option,
)
from dn2onnx.darknet.file_kinds import identify_file
from dn2onnx.errors import OptionError
from dn2onnx.options import fraction


@command("eval")
def evaluate(
    paths: Annotated[
        list[Path],
        typer.Argument(
            metavar="MODEL... DATA",
            help="Exports, checkpoints or folders of checkpoints, and then a .data file, a list of "
            "pictures or a folder. A training folder alone stands for both.",
        ),
    ],
    score_threshold: Annotated[
        float | None, typer.Option(help="Count hits above this. By default, the file's.")
    ] = None,
    points: Annotated[int, typer.Option(help="Recall points: 11 or 101; 0 takes the area.")] = 0,
    report: Annotated[
        str | None,
        typer.Option(metavar="FILE.html", help="Write a page with curves and the worst pictures."),
    ] = None,
    overwrite: Overwrite = False,
    size: RunSize = None,
    runtime: Runtime = "onnxruntime",
    provider: Provider = "cpu",
    json: Json = False,
    min_map: Annotated[
        float | None, option("Gates", "Fail below this mAP of the labelled classes, from 0 to 1.")
    ] = None,
    compare: Annotated[
        Path | None, option("Gates", "A baseline to score beside it.", "MODEL")
    ] = None,
    max_drop: Annotated[
        float | None, option("Gates", "Fail further below the baseline than this, from 0 to 1.")
    ] = None,
    cfg: Annotated[Path | None, option("Checkpoints", "By default, found near them.")] = None,
    names: Annotated[Path | None, option("Checkpoints", "A .names or .data file.")] = None,
    dialect: Annotated[
        options.Dialect | None, choice(DIALECT, options.Dialect, "Checkpoints")
    ] = None,
    reorg_order: Annotated[
        options.ReorgOrder | None, choice(REORG_ORDER, options.ReorgOrder, "Checkpoints")
    ] = None,
    ignore_key: IgnoreKey = None,
    resize: Annotated[
        options.Resize | None, choice("How pictures are fitted", options.Resize, "Checkpoints")
    ] = None,
) -> None:
    """Score detectors as `darknet detector map` and COCO do, and rank them."""
    from dn2onnx.detection.evaluation import include_baseline  # deferred, since it loads NumPy

    floor = fraction("min_map", min_map or 0)
    if max_drop is not None and not compare:
        raise OptionError("--max-drop needs a baseline; add --compare ONNX")
    drop = fraction("max_drop", 1 if max_drop is None else max_drop)
    given = _sort_out(paths)
    with terminal.progress_bar() as progress:
        results = dn2onnx.rank(
            given.models,
            given.data,
            score_threshold=score_threshold,
            points=points,
            compare=compare,
            report=report,
            overwrite=overwrite,
            cfg=cfg or given.cfg,
            names=names,
            dialect=dialect,
            reorg_order=reorg_order,
            ignore_key=ignore_key,
            resize=resize,
            size=size,
            runtime=runtime,
            provider=provider,
            progress=progress,
        )
    baseline = results[0].baseline
    errors = list(dict.fromkeys(error for x in include_baseline(results) for error in x.errors))
    if baseline:
        floor = max(floor, baseline.map50_labelled - drop)
    if json:
        records = [
            x.to_json() | {"passed": x.map50_labelled >= floor and not errors} for x in results
        ]
        is_list = len(given.models) > 1 or _is_many(given.models[0])
        terminal.say_json(records if is_list else records[0])
    else:
        views.evaluations(results)
        if report:
            terminal.say(f"Wrote {report}")
    for message in errors:
        terminal.error(message)
    failing = [result for result in results if result.map50_labelled < floor]
    for result in failing:
        terminal.error(
            f"{result.onnx}: mAP {result.map50_labelled:.2%} is below the required {floor:.2%}"
        )
    if errors:
        raise typer.Exit(BAD_INPUT)
    if failing:
        raise typer.Exit(GATE_FAILED)


class _Given(NamedTuple):
    models: list[Path]
    data: Path | None
    cfg: Path | None


def _sort_out(paths: list[Path]) -> _Given:
    """The data comes last, or first in Darknet's own order: obj.data cfg weights."""
    cfgs = [path for path in paths if identify_file(path) == "cfg"]
    rest = [path for path in paths if path not in cfgs]
    if len(cfgs) > 1 or not rest:
        raise OptionError("name at most one cfg, with its weights and the labelled pictures")
    cfg = cfgs[0] if cfgs else None
    if len(rest) > 1 and identify_file(rest[0]) == "data" and not _is_many(rest[-1]):
        return _Given(rest[1:], rest[0], cfg)
    if len(rest) == 1 or rest[-1].suffix.lower() == ".onnx" or identify_file(rest[-1]) == "weights":
        return _Given(rest, None, cfg)
    return _Given(rest[:-1], rest[-1], cfg)


def _is_many(model: Path) -> bool:
    return identify_file(model) == "data" or model.is_dir()
