"""How each result looks in a terminal."""

from collections.abc import Sequence
from typing import TYPE_CHECKING

from dn2onnx.cli.terminal import facts, notes, say, table

if TYPE_CHECKING:
    from dn2onnx.commands.bench import Timing
    from dn2onnx.commands.convert import Conversion
    from dn2onnx.commands.detect import Sightings
    from dn2onnx.commands.inspect import ExportSummary, NetworkSummary
    from dn2onnx.darknet.layers.heads import Head
    from dn2onnx.detection.detector import Detection
    from dn2onnx.detection.evaluation import Evaluation
    from dn2onnx.metadata import Metadata
    from dn2onnx.outline import Port
    from dn2onnx.verification import Verification


type Rows = list[tuple[str, object]]
_NAMES_SHOWN = 8
_VERDICT_COLORS = {"passed": "green", "inconclusive": "yellow", "failed": "red"}


def _ports(inputs: list[Port], outputs: list[Port], metadata: Metadata | None) -> Rows:
    rows: Rows = [("input", inputs[0])]
    if metadata:
        rows.append(("", _feeding(metadata)))
    rows += [("input", port) for port in inputs[1:]]
    rows += [("outputs", outputs[0]), *(("", port) for port in outputs[1:])]
    if metadata:
        rows += [("", line) for line in _boxes(metadata)]
    if metadata and metadata.states:
        rows.append(("state", "one call is one time step: feed zeros, and then each next_state"))
    if metadata and metadata.options.until is not None:
        rows.append(("", f"the network ends at layer {metadata.options.until}"))
    return rows


def _feeding(metadata: Metadata) -> str:
    options = metadata.options
    if metadata.size == (1, 1) and options.size != "dynamic":
        return f"a vector of {metadata.input_shape.channels} values"
    colors = options.color_order.upper() if metadata.input_shape.channels >= 3 else "grey"
    fitting = f"{options.resize} to {metadata.size}"
    if options.interpolation == "opencv":
        fitting += " by OpenCV's rule"
    if options.input == "image":
        fitting += " inside the graph"
    elif metadata.size_step:
        fitting += f", or to sides that differ by multiples of {metadata.size_step}"
    return f"{colors}, {metadata.value_range}, {fitting}"


def _boxes(metadata: Metadata) -> list[str]:
    from dn2onnx import layouts

    options, layout = metadata.options, layouts.BY_NAME.get(metadata.layout)
    if layout is None or layout is layouts.RAW:
        return []
    if not layout.is_suppressed:
        return [f"boxes are {layout.box_format}, before NMS"]
    return [
        f"boxes are {layout.box_format}, after NMS",
        f"NMS keeps scores above {options.score_threshold} at IoU {options.iou_threshold}, among "
        f"the best {options.nms_candidates} candidates",
    ]


def conversion(result: Conversion) -> None:
    metadata, options = result.metadata, result.metadata.options
    say(f"Wrote {result.output}")
    rows: Rows = [
        ("cfg", result.cfg),
        ("weights", result.weights),
        ("dialect", f"{options.dialect} ({result.dialect_reason})"),
        *([("names", _format_names(result))] if result.names else []),
        *_ports(result.inputs, result.outputs, metadata),
        *(("also wrote", path) for path in result.companions),
    ]
    if options.runtime:
        rows.append(("tuned for", options.runtime))
    if options.precision != "fp32":
        rows.append((options.precision, f"{result.reduced_share:.1%} of the multiply-adds"))
    facts(rows)
    notes(result.notes)
    if result.verification is None:
        say("Not verified.", "yellow")
    else:
        say(result.verification.summary, "green" if result.verification else "yellow")
    if result.config:
        say(f"\nFor {options.target}:\n\n{result.config}")


def _format_names(result: Conversion) -> str:
    if result.names is None or result.names == result.class_list:
        return str(result.class_list)
    return f"{result.class_list} (as {result.names.name} says)"


def verification(result: Verification, lists_checks: bool) -> None:
    from dn2onnx.cli import ci_reports

    if lists_checks or not result:
        table(ci_reports.HEADER, ci_reports.rows(result))
    say(result.summary, _VERDICT_COLORS[result.verdict])
    if result.commands:
        say("\nSaved the inputs. Run them on the device, and give its outputs to --read-outputs.")
        say("With TensorRT:\n\n" + "\n".join(result.commands))


def network(summary: NetworkSummary) -> None:
    from dn2onnx.metadata.states import state_name

    net, file = summary.network, summary.weights
    rows = [
        [
            layer.index,
            layer.line,
            net.cfg.layers[layer.index].name,
            layer.detail,
            "" if layer.activation == "linear" else layer.activation,
            layer.input,
            layer.output,
            f"{layer.parameters:,}" if layer.parameters else "",
            f"{layer.bflops:.3f}" if layer.multiply_adds else "",
        ]
        for layer in net.layers
    ]
    header = ["#>", "line>", "layer", "settings", "activation", "input>", "output>"]
    table([*header, "parameters>", "BFLOPs>"], rows)
    say(f"\n{len(net.layers)} layers, {net.parameters:,} parameters, {summary.bflops:.3f} BFLOPs")
    states: Rows = [
        (state_name(number), f"{shape}, of layer {index}")
        for number, (index, shape) in enumerate(net.states)
    ]
    if details := [*_anchors(net.heads), *states]:
        facts(details)
    if file:
        header_text = f"{file.version_text}, {file.header_bytes} bytes, {file.seen:,} pictures seen"
        facts(
            [
                ("weights", f"{file.path} {'cannot be used' if summary.problem else 'fits'}"),
                ("header", header_text),
                ("dialect", f"{net.rules.dialect} ({summary.dialect_reason})"),
            ]
        )
    notes(summary.notes)


def _anchors(heads: Sequence[Head]) -> Rows:
    from dn2onnx.darknet.layers.heads import AnchoredHead, Region

    rows: Rows = []
    for head in heads:
        if isinstance(head, AnchoredHead):
            sizes = " ".join(f"{width:g}x{height:g}" for width, height in head.anchors)
            unit = "cells" if isinstance(head, Region) else "pixels"
            rows.append((f"anchors of layer {head.index}", f"{sizes}, in {unit}"))
    return rows


def export(summary: ExportSummary) -> None:
    metadata = summary.metadata
    say(f"{summary.onnx}: {summary.producer or 'unknown producer'}, opset {summary.opset}")
    rows = _ports(summary.inputs, summary.outputs, metadata)
    if metadata:
        options, names = metadata.options, metadata.names or []
        if names:
            more = ", ..." if len(names) > _NAMES_SHOWN else ""
            rows.append((f"{len(names)} classes", ", ".join(names[:_NAMES_SHOWN]) + more))
        rows += _anchors(metadata.heads)
        made_for: list[str] = [options.target, options.precision, options.dialect]
        if options.runtime:
            made_for.append(f"tuned for {options.runtime}")
        if options.reorg_order != "darknet":
            made_for.append(f"reorg order {options.reorg_order}")
        if options.batchnorm_epsilon is not None:
            made_for.append(f"batch-norm epsilon {options.batchnorm_epsilon}")
        if metadata.batchnorm_statistics is not None:
            made_for.append("refreshed statistics")
        rows += [
            ("made for", ", ".join(made_for)),
            ("cfg", f"sha256 {metadata.cfg_sha256}"),
            ("weights", f"sha256 {metadata.weights_sha256}"),
        ]
    facts([*rows, ("nodes", ", ".join(f"{count} {op}" for op, count in summary.ops.items()))])


def detections(picture: object, found: Sequence[Detection]) -> None:
    if not found:
        say(f"{picture}: nothing found")
        return
    say(str(picture))
    rows = []
    for detection in found:
        corners = [f"{value:.0f}" for value in detection.box or ()]
        rows.append([detection.name, f"{detection.score:.3f}", *corners])
    titles = ["x1>", "y1>", "x2>", "y2>"] if found[0].box else []
    table(["class", "score>", *titles], rows, indent="  ")


def sightings(video: object, seen: Sightings) -> None:
    say(f"{video}: {seen.frames} frames{'' if seen.by_class else ', nothing found'}")
    commonest = sorted(seen.by_class.values(), key=lambda x: -x.frames)
    if rows := [[x.name, x.frames, x.most_at_once, f"{x.best_score:.3f}"] for x in commonest]:
        table(["class", "in frames>", "most at once>", "best score>"], rows, indent="  ")


def evaluations(results: Sequence[Evaluation]) -> None:
    """One model by class, alone or beside a baseline; or several, ranked."""
    from dn2onnx.detection.evaluation import include_baseline
    from dn2onnx.reporting import tables

    best, baseline = results[0], results[0].baseline
    if len(results) > 1:
        table(*tables.ranking(results))
    else:
        table(*(tables.comparison(best, baseline) if baseline else tables.by_class(best)))
    say()
    for result in include_baseline([best]):
        say(_headline(result))
        rows: Rows = [("cfg", result.cfg)] if result.cfg else []
        rows.append((f"above {result.score_threshold}", tables.in_words(result.by_score)))
        if printed := tables.darknet_s_count(result):
            rows.append(("Darknet prints", printed))
        rows.append(("best threshold", f"{result.best_threshold}, with F1 {result.best_f1:.2%}"))
        facts(rows)
    notes(list(dict.fromkeys(note for x in include_baseline(results) for note in x.notes)))


def _headline(result: Evaluation) -> str:
    headline = f"{result.onnx}: mAP@0.5 {result.map50_labelled:.2%} on {result.pictures} pictures"
    labelled = len([score for score in result.classes if score.truths])
    if labelled == len(result.classes):
        return headline
    return (
        f"{headline}, over the {labelled} of {len(result.classes)} classes that have truths; "
        f"Darknet counts the others as 0, and gives {result.map50:.2%}"
    )


def timings(results: Sequence[Timing]) -> None:
    rows = [
        [
            timing.onnx,
            "x".join(map(str, timing.input_shape)),
            f"{timing.median_ms:.2f}",
            "{:.2f} to {:.2f}".format(*timing.quartiles_ms),
            f"{timing.speedup:.2f}x",
        ]
        for timing in results
    ]
    table(["file", "input>", "median ms>", "quartiles>", "speed-up>"], rows)
    notes([f"{timing.onnx}: {note}" for timing in results for note in timing.notes])
