"""The commands that read Darknet's files: demo, convert and inspect."""

from dataclasses import asdict
from pathlib import Path
from typing import Annotated

import typer

import dn2onnx
from dn2onnx import options
from dn2onnx.cli import terminal, views
from dn2onnx.cli.app import (
    BAD_INPUT,
    DIALECT,
    REORG_ORDER,
    IgnoreKey,
    Json,
    Overwrite,
    choice,
    command,
    option,
)
from dn2onnx.darknet.file_kinds import identify_file
from dn2onnx.errors import OptionError
from dn2onnx.options import Options


@command("demo")
def demo(
    output: Annotated[
        Path, typer.Option("--output", "-o", help="The folder for the model and the picture.")
    ] = Path("dn2onnx-demo"),
    overwrite: Overwrite = False,
    json: Json = False,
) -> None:
    """Convert, verify and run the bundled model. Needs no download."""
    from dn2onnx.commands.demo import demo

    result = demo(output, overwrite)
    if json:
        found = [asdict(detection) for detection in result.detections]
        conversion = result.conversion.to_json()
        terminal.say_json(
            {"conversion": conversion, "detections": found, "picture": result.picture}
        )
        return
    views.conversion(result.conversion)
    views.detections(f"\nFound these, and drew them in {result.picture}", result.detections)


@command("convert")
def convert(
    model: Annotated[
        list[Path],
        typer.Argument(
            metavar="MODEL...",
            help="A cfg and its weights, a training folder, or its .data file. What you leave out "
            "is found.",
        ),
    ],
    output: Annotated[
        str | None,
        typer.Option(
            "--output",
            "-o",
            metavar="PATH",
            help="A file, or a folder with a final slash. By default, the cfg's name with .onnx.",
        ),
    ] = None,
    overwrite: Overwrite = False,
    names: Annotated[
        Path | None, typer.Option(help="A .names or .data file. By default, found near the cfg.")
    ] = None,
    dialect: Annotated[options.Dialect, choice(DIALECT, options.Dialect)] = Options.dialect,
    reorg_order: Annotated[
        options.ReorgOrder, choice(REORG_ORDER, options.ReorgOrder)
    ] = Options.reorg_order,
    batchnorm_epsilon: Annotated[
        float | None, typer.Option(metavar="X", help="Overrides the dialect's epsilon.")
    ] = None,
    ignore_key: IgnoreKey = None,
    target: Annotated[
        options.TargetName, choice("Who will load the file", options.TargetName)
    ] = Options.target,
    runtime: Annotated[
        options.RuntimeName | None,
        choice("What to tune it for, if not the target's own", options.RuntimeName),
    ] = None,
    verify: Annotated[bool, typer.Option(help="Check the file before it takes its name.")] = True,
    json: Json = False,
    input: Annotated[
        options.Input, option("Input", "Float NCHW, or uint8 pictures resized in the graph.")
    ] = Options.input,
    size: Annotated[
        str | None, option("Input", "608, 608x352 or dynamic. By default, the cfg's.", "WxH")
    ] = None,
    batch: Annotated[
        str | None, option("Input", "A number or dynamic. By default, 1.", "N")
    ] = None,
    resize: Annotated[
        options.Resize, choice("How pictures are fitted", options.Resize, "Input")
    ] = Options.resize,
    interpolation: Annotated[
        options.Interpolation, choice("Whose bilinear rule", options.Interpolation, "Input")
    ] = Options.interpolation,
    color_order: Annotated[
        options.ColorOrder, option("Input", "bgr takes OpenCV's pictures as they are.")
    ] = Options.color_order,
    picture_size: Annotated[
        str | None, option("Input", "With --input image, take only this size.", "WxH")
    ] = None,
    head: Annotated[
        options.HeadName | None,
        option("Output", "Boxes and scores (the default), the raw heads, or detections after NMS."),
    ] = None,
    score_threshold: Annotated[
        float, option("Output", "NMS keeps scores above this.")
    ] = Options.score_threshold,
    iou_threshold: Annotated[
        float, option("Output", "NMS removes overlaps above this.")
    ] = Options.iou_threshold,
    nms_kind: Annotated[
        options.NmsKind, choice("How NMS measures overlap", options.NmsKind, "Output")
    ] = Options.nms_kind,
    max_detections: Annotated[
        int, option("Output", "The number of rows after NMS.")
    ] = Options.max_detections,
    until: Annotated[
        int | None, option("Output", "End the network at this layer's index.", "LAYER")
    ] = None,
    precision: Annotated[
        options.PrecisionName, option("Graph", "int8 needs --calibration.")
    ] = Options.precision,
    calibration: Annotated[
        Path | None, option("Graph", "Pictures like those it will see.", "FOLDER")
    ] = None,
    batchnorm: Annotated[
        options.BatchNorm, option("Graph", "Fold it into convolutions, or keep it as nodes.")
    ] = Options.batchnorm,
    refresh_batchnorm: Annotated[
        Path | None, option("Graph", "Re-estimate its statistics from these pictures.", "FOLDER")
    ] = None,
    opset: Annotated[int | None, option("Graph", "From 11. By default 13, and 12 for npu.")] = None,
) -> None:
    """Convert a Darknet model to ONNX, and check it against the reference."""
    arguments = dict(locals())  # each is a keyword of the function too
    del arguments["model"], arguments["json"]
    if len(model) == 3 and identify_file(model[0]) == "data":  # Darknet's own order
        data, *model = model
        arguments["names"] = names or data
    if len(model) > 2:
        raise OptionError(f"{model[2]} is one file too many; name the output with -o")
    cfg, weights = model[0], model[1] if len(model) == 2 else None
    with terminal.progress_bar() as progress:
        result = dn2onnx.convert(cfg, weights, **arguments, progress=progress)
    if json:
        terminal.say_json(result.to_json())
    else:
        views.conversion(result)


@command("inspect")
def inspect(
    path: Annotated[Path, typer.Argument(metavar="CFG|ONNX", help="A cfg or an ONNX file.")],
    weights: Annotated[
        Path | None, typer.Argument(metavar="WEIGHTS", help="Weights to hold to the cfg.")
    ] = None,
    dialect: Annotated[options.Dialect, choice(DIALECT, options.Dialect)] = Options.dialect,
    size: Annotated[str | None, typer.Option(metavar="WxH", help="In place of the cfg's.")] = None,
    ignore_key: IgnoreKey = None,
    json: Json = False,
) -> None:
    """List a cfg's layers, say whether weights fit it, or show what an export takes and gives."""
    summary = dn2onnx.inspect(path, weights, dialect=dialect, size=size, ignore_key=ignore_key)
    if json:
        terminal.say_json(summary.to_json())
    elif isinstance(summary, dn2onnx.NetworkSummary):
        views.network(summary)
    else:
        views.export(summary)
    if isinstance(summary, dn2onnx.NetworkSummary) and summary.problem:
        terminal.error(summary.problem)
        raise typer.Exit(BAD_INPUT)
