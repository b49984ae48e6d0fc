"""An ONNX file, a cfg and weights in, a verdict out."""

from collections.abc import Iterable, Mapping, Sequence
from dataclasses import replace
from pathlib import Path
from typing import get_args

from dn2onnx import files, runtimes, writing
from dn2onnx.darknet.layers.heads import give_boxes
from dn2onnx.darknet.model import Model, load_model
from dn2onnx.darknet.names import ClassList, read_class_list
from dn2onnx.darknet.project import Project, find_class_list
from dn2onnx.errors import FileError, OptionError, noting_warnings, warn
from dn2onnx.images import find_pictures
from dn2onnx.metadata import Metadata, ModelFile, open_model
from dn2onnx.options import (
    Dialect,
    Options,
    PrecisionName,
    ReorgOrder,
    RunnerName,
    fraction,
    one_of,
    whole,
)
from dn2onnx.progress import Progress, no_progress
from dn2onnx.reorg_order import decide_reorg_order
from dn2onnx.targets import tensorrt
from dn2onnx.verification import Terms, Verification, Verifier, exchange, options_of
from dn2onnx.verification.own_darknet import Testimony, read_testimony


def verify(
    onnx: files.PathLike,
    cfg: files.PathLike,
    weights: files.PathLike,
    *,
    images: files.PathLike | Iterable[files.PathLike] | None = None,
    names: files.PathLike | None = None,
    tolerance: float | None = None,
    min_agreement: float | None = None,
    dialect: Dialect | None = None,
    reorg_order: ReorgOrder | None = None,
    ignore_key: str | Iterable[str] | None = None,
    runtime: RunnerName = "onnxruntime",
    provider: str = "cpu",
    precision: PrecisionName | None = None,
    outputs_only: bool = False,
    write_inputs: files.PathLike | None = None,
    read_outputs: files.PathLike | None = None,
    darknet_output: files.PathLike | None = None,
    overwrite: bool = False,
    seed: int = 0,
    progress: Progress = no_progress,
) -> Verification:
    """Judges an existing file, ours or another tool's. A mismatch is a result, not an error."""
    device, seed = runtimes.device(runtime, provider), whole("seed", seed, 0, 2**63)
    is_elsewhere = read_outputs is not None
    if is_elsewhere and (write_inputs or darknet_output or device != runtimes.Device()):
        raise OptionError(
            "--read-outputs runs nothing here; leave out --write-inputs, --darknet-output, "
            "--runtime and --provider"
        )
    with noting_warnings() as warned:
        file = open_model(Path(onnx))
        terms = _terms(file, precision, tolerance, min_agreement, outputs_only, is_elsewhere)
        given = {"dialect": dialect, "reorg_order": reorg_order, "ignore_key": ignore_key}
        options = _override_options(options_of(file), given)
        model = load_model(Path(cfg), Path(weights), options)
        pictures = find_pictures(images) if images else []
        overrides = file.metadata.overrides if file.metadata else None
        is_chosen = reorg_order not in (None, "auto") or "reorg_order" in (overrides or ())
        decision = None
        if model.network.ambiguous_reorgs and not is_chosen:
            settled = model.network.settle(options)
            decision = decide_reorg_order(model, settled, lambda: pictures, progress)
            if decision.is_certain:
                model = model.with_reorg_order(decision.order)
        if file.metadata:
            model = _as_converted(model, file.metadata, file.path)
        class_list = _find_class_list(file, model, names, is_needed=darknet_output is not None)
        testimony = None
        if darknet_output is not None:
            testimony = _testimony(
                Path(darknet_output), file, model, pictures, class_list, names is not None
            )
            pictures = list(dict.fromkeys(x.picture for x in testimony.pictures))

        verifier = Verifier(file, model, terms, None if is_elsewhere else device, progress)
        verifier.check_names(class_list, is_named=names is not None)
        commands, notes = [], decision.notes if decision else []
        if write_inputs is not None:
            guard = writing.Guard([file.path, Path(cfg), Path(weights), *pictures], overwrite)
            saved = exchange.write_inputs(Path(write_inputs), verifier.feeds(pictures, seed), guard)
            commands = tensorrt.test_commands(file, terms.precision, saved)
            if file.metadata:
                notes += tensorrt.explain_test_commands(file.metadata.options, terms.precision)
        if read_outputs is None:
            verifier.run(pictures, seed)
        else:
            verifier.read(Path(read_outputs), pictures, seed)
        if testimony:
            verifier.compare_with(testimony)
        report = verifier.report()
        return replace(report, notes=[*report.notes, *notes], warnings=warned, commands=commands)


def _terms(
    file: ModelFile,
    precision: PrecisionName | None,
    tolerance: float | None,
    min_agreement: float | None,
    outputs_only: bool,
    is_elsewhere: bool,
) -> Terms:
    if tolerance is not None and not 0 <= tolerance < float("inf"):
        raise OptionError(f"--tolerance must be a number from 0 up, not {tolerance}")
    own = options_of(file).precision
    one_of("precision", precision or own, PrecisionName)
    coarser: PrecisionName = max(own, precision or own, key=get_args(PrecisionName).index)
    reasons = {
        "a device shows only its outputs": is_elsewhere,
        "it is another tool's file": file.metadata is None,
        f"the file is not made for {coarser}": coarser != own,
        "--outputs-only": outputs_only,
    }
    return Terms(
        precision=coarser,
        tolerance=tolerance,
        min_agreement=None if min_agreement is None else fraction("min_agreement", min_agreement),
        outputs_only=next((reason for reason, holds in reasons.items() if holds), None),
    )


def _override_options(recorded: Options, given: Mapping[str, object]) -> Options:
    """Return the file's options, with those that the user gave in their place."""
    one_of("dialect", given["dialect"] or recorded.dialect, Dialect)
    checked = Options.parse(given)
    return replace(recorded, **{name: getattr(checked, name) for name in given if given[name]})


def _as_converted(model: Model, metadata: Metadata, onnx: Path) -> Model:
    """With the file's refreshed statistics. The layers show whether other weights matter."""
    if metadata.weights_sha256 != model.file.sha256:
        warn(f"{onnx} was made from other weights than {model.file.path}")
    if metadata.batchnorm_statistics is None:
        return model
    if not model.normalized or metadata.batchnorm_statistics.shape != model.statistics.shape:
        raise FileError(f"{onnx}: its refreshed statistics do not fit {model.network.cfg.path}")
    return model.with_statistics(metadata.batchnorm_statistics)


def _find_class_list(
    file: ModelFile, model: Model, names: files.PathLike | None, is_needed: bool
) -> ClassList | None:
    cfg, class_count = model.network.cfg.path, model.network.classes
    if names is not None:
        return read_class_list(Path(names), class_count)
    if is_needed or (file.metadata and file.metadata.names):
        return find_class_list(Project.scan_near(cfg), cfg, class_count)
    return None


def _testimony(
    path: Path,
    file: ModelFile,
    model: Model,
    pictures: Sequence[Path],
    class_list: ClassList | None,
    is_named: bool,
) -> Testimony:
    network = model.network
    if not give_boxes(network.heads):
        raise OptionError(
            f"--darknet-output compares detections, and {network.cfg.path} gives none"
        )
    names: Sequence[str] | None = file.metadata.names if file.metadata else None
    if class_list and (is_named or not names):
        names = class_list.names
    testimony = read_testimony(path, pictures, names)
    if network.states and len(testimony.pictures) > 1:
        raise OptionError(
            f"{path}: Darknet carries a recurrent network's state from each picture to the next, "
            "related or not; give what it printed for a single picture"
        )
    return testimony
