"""The verify command."""

from pathlib import Path
from typing import Annotated

import typer

import dn2onnx
from dn2onnx import options, writing
from dn2onnx.cli import terminal, views
from dn2onnx.cli.app import (
    DIALECT,
    GATE_FAILED,
    REORG_ORDER,
    Cfg,
    IgnoreKey,
    Json,
    Onnx,
    Overwrite,
    Provider,
    Runtime,
    choice,
    command,
    option,
)
from dn2onnx.errors import Dn2OnnxError


@command("verify")
def verify(
    onnx: Onnx,
    cfg: Cfg,
    weights: Annotated[Path, typer.Argument(metavar="WEIGHTS", help="The Darknet weights.")],
    images: Annotated[
        list[Path] | None,
        typer.Option(help="A picture or a folder, in place of seeded inputs. Can be repeated."),
    ] = None,
    seed: Annotated[int, typer.Option(help="Of the seeded inputs.")] = 0,
    names: Annotated[
        Path | None, typer.Option(help="A .names or .data file. By default, found beside the cfg.")
    ] = None,
    dialect: Annotated[
        options.Dialect | None, choice(f"{DIALECT}, if not the file's", options.Dialect)
    ] = None,
    reorg_order: Annotated[
        options.ReorgOrder | None, choice(f"{REORG_ORDER}, if not the file's", options.ReorgOrder)
    ] = None,
    ignore_key: IgnoreKey = None,
    runtime: Runtime = "onnxruntime",
    provider: Provider = "cpu",
    overwrite: Overwrite = False,
    tolerance: Annotated[
        float | None, option("Limits", "The largest relative error. By default, by precision.")
    ] = None,
    min_agreement: Annotated[
        float | None, option("Limits", "For int8, the share of detections that must agree.")
    ] = None,
    precision: Annotated[
        options.PrecisionName | None,
        option("Limits", "What the device computes in, if that is coarser than the file."),
    ] = None,
    outputs_only: Annotated[
        bool,
        typer.Option(
            "--outputs-only",
            help="Do not look inside, as for a file that another tool has rewritten.",
            rich_help_panel="Limits",
        ),
    ] = False,
    write_inputs: Annotated[
        Path | None, option("Elsewhere", "Save the inputs, for a device to run.", "DIR")
    ] = None,
    read_outputs: Annotated[
        Path | None, option("Elsewhere", "Judge what the device made of them.", "DIR")
    ] = None,
    darknet_output: Annotated[
        Path | None, option("Elsewhere", "Also compare with what your Darknet printed.", "FILE")
    ] = None,
    layers: Annotated[
        bool,
        typer.Option(
            "--layers", help="List every check, also on a pass.", rich_help_panel="Reports"
        ),
    ] = False,
    junit: Annotated[str | None, option("Reports", "Write JUnit XML here.", "FILE")] = None,
    markdown: Annotated[
        str | None, option("Reports", "Write a Markdown summary here.", "FILE")
    ] = None,
    json: Json = False,
) -> None:
    """Check an ONNX file, ours or another tool's, against the cfg and the weights."""
    arguments = dict(locals())  # all but these are keywords of the function too
    for name in ("layers", "junit", "markdown", "json"):
        del arguments[name]
    from dn2onnx.cli import ci_reports

    inputs = filter(None, (onnx, cfg, weights, names, darknet_output, *(images or ())))
    reports = ci_reports.Reports(onnx, writing.Guard(inputs, overwrite))
    reports.claim(junit, ci_reports.junit)
    reports.claim(markdown, ci_reports.markdown)
    try:
        with terminal.progress_bar() as progress:
            result = dn2onnx.verify(**arguments, progress=progress)
    except Dn2OnnxError as error:
        reports.write_error(str(error))
        raise
    reports.write(result)
    if json:
        terminal.say_json(result.to_json())
    else:
        views.verification(result, lists_checks=layers)
    if not result:
        raise typer.Exit(GATE_FAILED)
