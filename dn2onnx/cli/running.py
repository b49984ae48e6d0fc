"""The commands that run exports: detect and bench."""

from dataclasses import asdict
from pathlib import Path
from typing import Annotated

import typer

import dn2onnx
from dn2onnx.cli import terminal, views
from dn2onnx.cli.app import (
    BAD_INPUT,
    Json,
    Onnx,
    Overwrite,
    Provider,
    RunSize,
    Runtime,
    command,
)


@command("detect")
def detect(
    onnx: Onnx,
    pictures: Annotated[
        list[Path], typer.Argument(metavar="PICTURE...", help="Or videos, or folders.")
    ],
    draw: Annotated[
        Path | None,
        typer.Option(
            "--draw",
            "--output",
            "-o",
            metavar="FOLDER",
            help="Save drawn pictures and videos here.",
        ),
    ] = None,
    labels: Annotated[
        Path | None, typer.Option(metavar="FOLDER", help="Save Darknet label files here.")
    ] = None,
    overwrite: Overwrite = False,
    score_threshold: Annotated[float | None, typer.Option(help="By default, the file's.")] = None,
    iou_threshold: Annotated[float | None, typer.Option(help="By default, the file's.")] = None,
    top: Annotated[int, typer.Option(help="How many classes a classifier lists.")] = 5,
    size: RunSize = None,
    runtime: Runtime = "onnxruntime",
    provider: Provider = "cpu",
    json: Json = False,
) -> None:
    """Find objects in pictures and videos, or classify them."""
    from dn2onnx.commands.detect import DetectRun, Sightings
    from dn2onnx.detection.detector import Detector
    from dn2onnx.detection.pipeline import threads_for

    def open_detector(count: int) -> Detector:
        return Detector(
            onnx,
            score_threshold=score_threshold,
            iou_threshold=iou_threshold,
            top=top,
            size=size,
            runtime=runtime,
            provider=provider,
            threads=threads_for(count, runtime),
        )

    run = DetectRun(onnx, pictures, open_detector, draw=draw, labels=labels, overwrite=overwrite)
    failed = False
    with terminal.progress_bar() as progress, terminal.json_list(json) as say_record:
        for source in run.sources(progress):
            sightings = Sightings()
            for result in source:
                say_record(result.to_json())
                if result.error:
                    terminal.error(result.error)
                    failed = True
                elif result.frame is not None:
                    sightings.add(result.detections)
                elif not json:
                    views.detections(result.picture, result.detections)
            if sightings.frames and not json:
                views.sightings(result.picture, sightings)
    terminal.notes(run.notes, err=True)
    if failed:
        raise typer.Exit(BAD_INPUT)


@command("bench")
def bench(
    onnx: Annotated[
        list[Path], typer.Argument(metavar="ONNX...", help="The first is the baseline.")
    ],
    rounds: Annotated[int, typer.Option(help="How often each file runs.")] = 30,
    size: RunSize = None,
    batch: Annotated[int, typer.Option(help="The batch, if it is dynamic.")] = 1,
    threads: Annotated[int, typer.Option(help="0 leaves it to the runtime.")] = 0,
    runtime: Runtime = "onnxruntime",
    provider: Provider = "cpu",
    json: Json = False,
) -> None:
    """Time ONNX files in turns, and report medians and ratios."""
    with terminal.progress_bar() as progress:
        results = dn2onnx.bench(
            *onnx,
            rounds=rounds,
            size=size,
            batch=batch,
            runtime=runtime,
            provider=provider,
            threads=threads,
            progress=progress,
        )
    if json:
        terminal.say_json([asdict(timing) for timing in results])
    else:
        views.timings(results)
