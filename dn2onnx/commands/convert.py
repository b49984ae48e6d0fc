"""cfg and weights in, a checked ONNX file out."""

from __future__ import annotations  # or inspecting Conversion would fail on a name not yet imported

from collections.abc import Sequence
from dataclasses import asdict, dataclass, field, replace
from functools import cached_property
from pathlib import Path
from typing import TYPE_CHECKING, Any, Literal, Unpack, overload

from dn2onnx import files, replacing, runtimes, targets, writing
from dn2onnx.darknet import advice
from dn2onnx.darknet.file_kinds import identify_file
from dn2onnx.darknet.layers.heads import give_boxes, list_undecoded_reasons
from dn2onnx.darknet.model import Model, load_model
from dn2onnx.darknet.names import ClassList, read_class_list
from dn2onnx.darknet.network import Network
from dn2onnx.darknet.project import Project, Sources, find_class_list, find_sources
from dn2onnx.errors import CfgError, OptionError, ParityError, noting_warnings, warn
from dn2onnx.layouts import RAW, Layout
from dn2onnx.metadata import Metadata, open_model, states
from dn2onnx.options import ConvertOptions, Options, Traits
from dn2onnx.outline import Interface, Port
from dn2onnx.progress import Progress, no_progress
from dn2onnx.targets.earlier_export import read_earlier_export

if TYPE_CHECKING:
    from dn2onnx.export import Export, Plan
    from dn2onnx.precision.int8.pictures import Pictures
    from dn2onnx.verification import Verification

_DIALECTS_WITH_ONE_REORG = ("pjreddie", "pjreddie-cpu", "hankai")


@dataclass(frozen=True, kw_only=True)
class Conversion:
    output: Path
    cfg: Path
    weights: Path
    names: Path | None
    class_list: Path | None  # `names`, or the list that it names if it is a .data file
    dialect_reason: str
    metadata: Metadata = field(repr=False)
    inputs: list[Port]
    outputs: list[Port]
    reduced_share: float  # of the multiply-adds, the part that runs in fp16 or int8
    companions: list[Path]
    config: str
    verification: Verification | None
    notes: list[str]  # what was chosen, replaced or left out

    def to_json(self) -> dict[str, Any]:
        return {
            "output": self.output,
            "cfg": self.cfg,
            "weights": self.weights,
            "names": self.names,
            "dialect": self.metadata.options.dialect,
            "dialect_reason": self.dialect_reason,
            "options": asdict(self.metadata.options),
            "inputs": [port._asdict() for port in self.inputs],
            "outputs": [port._asdict() for port in self.outputs],
            "reduced_share": self.reduced_share,
            "companions": self.companions,
            "config": self.config,
            "notes": self.notes,
            "verification": None if self.verification is None else self.verification.to_json(),
        }


@dataclass(frozen=True, kw_only=True)
class VerifiedConversion(Conversion):
    verification: Verification


class _Keywords(ConvertOptions, total=False):
    """With those that are not recorded in the file."""

    names: files.PathLike | None
    calibration: files.PathLike | None
    refresh_batchnorm: files.PathLike | None
    overwrite: bool
    progress: Progress


@overload
def convert(
    cfg: files.PathLike,
    weights: files.PathLike | None = None,
    output: files.PathLike | None = None,
    *,
    verify: Literal[True] = True,
    **options: Unpack[_Keywords],
) -> VerifiedConversion: ...


@overload
def convert(
    cfg: files.PathLike,
    weights: files.PathLike | None = None,
    output: files.PathLike | None = None,
    *,
    verify: bool,
    **options: Unpack[_Keywords],
) -> Conversion: ...


def convert(
    cfg: files.PathLike,
    weights: files.PathLike | None = None,
    output: files.PathLike | None = None,
    *,
    names: files.PathLike | None = None,
    calibration: files.PathLike | None = None,
    refresh_batchnorm: files.PathLike | None = None,
    verify: bool = True,
    overwrite: bool = False,
    progress: Progress = no_progress,
    **options: Unpack[ConvertOptions],
) -> Conversion:
    """Writes `output` only if all goes well. Each option of the command is a keyword.

    In place of the cfg, a training folder or its .data file stands for all the model's files.
    Raises `ParityError` if the file does not match the reference, and another `Dn2OnnxError` for
    bad input.
    """
    _refuse_darknet_s_order(Path(cfg), output)
    checked = targets.with_defaults(options)
    return convert_sources(
        find_sources(Path(cfg), None if weights is None else Path(weights), checked),
        checked,
        output,
        names=names,
        calibration=calibration,
        refresh_batchnorm=refresh_batchnorm,
        verify=verify,
        overwrite=overwrite,
        progress=progress,
    )


def convert_sources(
    sources: Sources,
    options: Options,
    output: files.PathLike | None,
    *,
    names: files.PathLike | None = None,
    calibration: files.PathLike | None = None,
    refresh_batchnorm: files.PathLike | None = None,
    images: Sequence[Path] = (),
    verify: bool = True,
    overwrite: bool = False,
    progress: Progress = no_progress,
) -> Conversion:
    """Do what `convert` does, once the files are found and the options are checked.

    `images` are like the model's training images, and may decide its reorg order.
    """
    with noting_warnings() as warned:
        source = _load(sources, None if names is None else Path(names), options)
    directories = [Path(x) for x in (calibration, refresh_batchnorm) if x is not None]
    source = _settle_reorg_order(source, images, directories, progress)
    path = _output_path(output, source)
    guard = writing.Guard(source.files, overwrite)
    guard.claim(path, replacing.may_replace_export)
    earlier = read_earlier_export(path)
    deployment = source.target.deployment(_describe_export(source, path))
    sidecars = replacing.claim_sidecars(deployment.companions, earlier.sidecar_texts, guard)
    for message in deployment.warnings:
        warn(message)

    with replacing.removing_unused_weights(path), writing.staged(path) as scratch:
        pictures = _calibration_pictures(calibration, source.options, verify)
        if refresh_batchnorm is not None:
            source = _refresh(source, Path(refresh_batchnorm), progress)
        plan = _plan(source, pictures.calibrating, scratch.parent, progress)
        # The hash is computed while onnx loads, which is why each step imports it late.
        metadata = _describe(source, source.model.file.sha256)
        built = _build_and_write(source, plan, metadata, scratch)
        verification = None
        if verify:
            verification = _verify(source, built, scratch, path, pictures.held_out, progress)
            verification.warnings[:0] = warned
        elif pictures.calibrating:
            _warn_of_clipping(source, built)
        data_files = [file.name for file in scratch.parent.iterdir() if file != scratch]
        for sidecar_path, text in sidecars.items():
            writing.write_text(sidecar_path, text)

    real_path = writing.link_target(path) if path.is_symlink() else path
    result = Conversion(
        output=path,
        cfg=source.model.network.cfg.path,
        weights=source.model.file.path,
        names=source.class_list.source if source.class_list else None,
        class_list=source.class_list.path if source.class_list else None,
        dialect_reason=source.model.dialect_reason,
        metadata=metadata,
        inputs=source.interface.inputs,
        outputs=source.interface.outputs,
        reduced_share=plan.reduced_share,
        companions=[*map(real_path.with_name, data_files), *deployment.companions],
        config=deployment.config,
        verification=verification,
        notes=[*source.notes, *earlier.describe_replacement(metadata), *deployment.notes],
    )
    return result if verification is None else VerifiedConversion(**vars(result))


@dataclass(frozen=True, kw_only=True)
class _Source:
    """The model, with all that was left open settled."""

    model: Model
    options: Options
    layout: Layout
    project: Project
    class_list: ClassList | None
    overrides: list[str]
    notes: tuple[str, ...] = ()

    @property
    def files(self) -> list[Path]:
        names = [self.class_list.source, self.class_list.path] if self.class_list else []
        return [self.model.network.cfg.path, self.model.file.path, *names]

    @cached_property
    def interface(self) -> Interface:
        return self.layout.interface(self.options, self.model.network)

    @property
    def target(self) -> targets.Target:
        return targets.get(self.options.target)

    @property
    def traits(self) -> Traits:
        runtime = self.options.runtime
        return runtimes.get(runtime).traits if runtime else self.target.traits


def _refuse_darknet_s_order(first: Path, output: files.PathLike | None) -> None:
    if identify_file(first) == "data" and output is not None and Path(output).suffix == ".weights":
        raise OptionError(
            f"{output} is given as the output; call convert(cfg, weights, names={str(first)!r})"
        )


def _load(found: Sources, names: Path | None, options: Options) -> _Source:
    model = load_model(found.cfg, found.weights, options)
    network, layout = model.network, targets.layout_for(options, model.network)
    targets.check(options, network)
    _refuse_impossible(options, network, layout)

    project = found.project or Project.scan_near(found.cfg)
    class_list = read_class_list(names, network.classes) if names else None
    if names and identify_file(names) == "data":
        project = project.with_data_file(names)
    if class_list is None and (network.heads or network.is_classifier):
        class_list = find_class_list(project, found.cfg, network.classes)
    notes = [
        *found.notes,
        *advice.describe_ignored_parts(network, options),
        *advice.about_weights(network, model.file, options),
    ]
    if network.heads and class_list is None:
        notes.append("found no class names, so the classes go by number; give them with --names")
    settled = network.settle(options)
    is_overridden = {
        "resize": settled.resize != network.resize,
        "interpolation": settled.interpolation != network.interpolation,
        "reorg_order": options.reorg_order != "auto" or options.dialect in _DIALECTS_WITH_ONE_REORG,
        # verify sees only the lists near the cfg.
        "names": names is not None or (class_list is not None and found.project is not None),
    }
    return _Source(
        model=model,
        options=settled,
        overrides=[name for name, holds in is_overridden.items() if holds],
        layout=layout,
        project=project,
        class_list=class_list,
        notes=tuple(notes),
    )


def _settle_reorg_order(
    source: _Source, images: Sequence[Path], directories: list[Path], progress: Progress
) -> _Source:
    """Return `source` in the order that its files show or, failing that, that images show."""
    if "reorg_order" in source.overrides or not source.model.network.ambiguous_reorgs:
        return source
    from dn2onnx.reorg_order import decide_reorg_order, find_sample_images

    decision = decide_reorg_order(
        source.model,
        source.options,
        lambda: images or find_sample_images(directories, source.project),
        progress,
    )
    return replace(
        source,
        model=source.model.with_reorg_order(decision.order),
        options=replace(source.options, reorg_order=decision.order),
        notes=(*source.notes, *decision.notes),
    )


def _refuse_impossible(options: Options, network: Network, layout: Layout) -> None:
    if options.head == "nms" and not network.heads:
        cut = f" at layer {options.until}" if network.gives_features else ""
        raise OptionError(f"--head nms needs a detector, and {network.cfg.path} has no head{cut}")
    if layout is not RAW and (reasons := list_undecoded_reasons(network.heads)):
        raise CfgError(f"{reasons[0]}; --head raw exports the head's input")
    if layout is not RAW and not give_boxes(network.heads):
        raise OptionError(
            f"{network.where(network.heads[-1])} the heads have different numbers of classes, so "
            "their scores cannot be joined; use --head raw"
        )
    if options.size != "dynamic":
        return
    try:
        enlarged = network.enlarged
    except CfgError as error:
        raise OptionError(f"--size cannot be dynamic: at another size, {error}") from None
    for layer, larger in zip(network.layers, enlarged.layers, strict=True):
        if layer.stored != larger.stored:
            raise OptionError(
                f"{network.where(layer)} has weights for one input size only, so --size cannot "
                "be dynamic"
            )


def _output_path(output: files.PathLike | None, source: _Source) -> Path:
    default = f"{source.model.network.cfg.path.stem}.onnx"
    if output is None:
        return source.target.model_path(source.target.folder / default, None)
    return source.target.model_path(
        Path(output), default if writing.names_a_folder(output) else None
    )


def _calibration_pictures(
    folder: files.PathLike | None, options: Options, verify: bool
) -> Pictures:
    from dn2onnx import precision
    from dn2onnx.precision.int8.pictures import Pictures, divide

    if precision.get(options.precision).needs_calibration != (folder is not None):
        raise OptionError("--precision int8 and --calibration FOLDER need each other")
    return Pictures([], []) if folder is None else divide(Path(folder), verify)


def _refresh(source: _Source, folder: Path, progress: Progress) -> _Source:
    from dn2onnx.refreshing import refresh

    model, count = refresh(source.model, source.options, folder, progress)
    note = f"replaced batch norm's trained statistics by those of {count} pictures"
    return replace(source, model=model, notes=(*source.notes, note))


def _plan(source: _Source, pictures: list[Path], scratch: Path, progress: Progress) -> Plan:
    from dn2onnx import precision

    job = precision.Job(
        model=source.model,
        options=source.options,
        traits=source.traits,
        pictures=pictures,
        scratch=scratch,
        progress=progress,
    )
    return precision.get(source.options.precision).plan(job)


def _describe(source: _Source, weights_sha256: str) -> Metadata:
    model, network = source.model, source.model.network
    return Metadata(
        options=source.options,
        layout=source.layout.name,
        box_format=source.layout.box_format,
        names=list(source.class_list.names) if source.class_list else None,
        input_shape=network.input,
        size_step=network.stride if source.options.size == "dynamic" else None,
        heads=list(network.heads),
        class_tree=network.class_tree,
        states=states.of_network(network, is_dynamic=source.options.size == "dynamic"),
        overrides=source.overrides,
        cfg_sha256=network.cfg.sha256(),
        weights_sha256=weights_sha256,
        batchnorm_statistics=model.statistics if model.is_refreshed else None,
    )


def _describe_export(source: _Source, path: Path) -> targets.Written:
    """Return what a target needs for its sidecar files, which do not depend on the weights."""
    return targets.Written(
        path=path,
        metadata=_describe(source, weights_sha256=""),
        inputs=source.interface.inputs,
        outputs=source.interface.outputs,
    )


def _build_and_write(source: _Source, plan: Plan, metadata: Metadata, path: Path) -> Export:
    from dn2onnx import export

    built = export.build_model(plan, source.options, source.interface, source.traits)
    export.write(built, metadata.to_props() | source.target.props(metadata), path)
    return built


def _verify(
    source: _Source,
    built: Export,
    scratch: Path,
    path: Path,
    held_out: list[Path],
    progress: Progress,
) -> Verification:
    """Judges the file at `scratch`, and speaks of it by the `path` that it will have."""
    from dn2onnx import export
    from dn2onnx.verification import Terms, Verifier

    export.check(built)
    terms = Terms(precision=source.options.precision, needs_agreement=True)
    with noting_warnings() as warned:
        verifier = Verifier(open_model(scratch), source.model, terms, runtimes.Device(), progress)
    if held_out:
        verifier.run_until_sure(held_out)
    else:
        verifier.run([])
    report = replace(verifier.report(), onnx=path, warnings=warned)
    if not (report or report.holds_step_by_step):
        advice = ""
        if held_out:
            advice = " Calibrate on more pictures with objects in them, or use --precision fp16."
        raise ParityError(f"{report.summary}\nNothing was written.{advice}")
    return report


def _warn_of_clipping(source: _Source, built: Export) -> None:
    from dn2onnx.precision.int8.ranges import measure_clipping

    if problem := measure_clipping(source.model, built.trace.layers).explain():
        warn(problem)
