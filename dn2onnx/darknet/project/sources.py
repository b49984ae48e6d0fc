"""From whatever the user named to a cfg and its weights. docs/converting.md lists the rules."""

import filecmp
from dataclasses import dataclass
from pathlib import Path

from dn2onnx import files
from dn2onnx.darknet import paths
from dn2onnx.darknet.cfg import read_cfg
from dn2onnx.darknet.file_kinds import identify_file
from dn2onnx.darknet.project.checkpoints import Run, group_runs
from dn2onnx.darknet.project.directory import Project, format_candidates, list_files_in
from dn2onnx.darknet.project.pairing import Pairing, pair_run
from dn2onnx.darknet.weights import open_weights
from dn2onnx.errors import FileError
from dn2onnx.options import Options


@dataclass(frozen=True)
class Sources:
    """A model's files."""

    cfg: Path
    weights: Path
    project: Project | None = None  # None if the user named both files
    notes: tuple[str, ...] = ()  # what was chosen over what


def find_sources(first: Path, second: Path | None, options: Options) -> Sources:
    """Find the one model that the user's paths stand for.

    Args:
        first: A cfg, a checkpoint, a project's directory or its .data file.
        second: The weights, or after a directory or a .data file perhaps the cfg.
        options: Those that decide whether weights fit a cfg.

    Raises:
        FileError: If a file is missing, or several candidates remain, which it lists.
    """
    if not stands_for_weights(first) or (second and identify_file(first) == "weights"):
        if second:
            return Sources(first, second)
        read_cfg(first)  # an invalid cfg is the better explanation
        return _find_weights(first, Project.scan(paths.get_project_root(first.parent)))
    if second and identify_file(second) == "cfg":
        return _find_weights(second, _open_project(first))
    project, runs = _find_runs(second or first, _open_project(first))
    pairing = _select_model(_pair_runs(runs, project, options), first)
    weights, notes = pairing.run.select_checkpoint()
    if not second and identify_file(first) != "weights":
        notes += _describe_skipped(project, [pairing.run])
    return Sources(pairing.require_cfg(), weights, project, (*pairing.notes, *notes))


def find_checkpoints(source: Path, cfg: Path | None, data: Path, options: Options) -> list[Sources]:
    """Find each checkpoint that `source` is or holds, to be scored on `data`.

    Args:
        source: A checkpoint, a directory or a .data file.
        cfg: The cfg of all checkpoints, if the user named it.
        data: The data set, whose project stands in if the checkpoints have none.
        options: Those that decide whether weights fit a cfg.
    """
    project, runs = _find_runs(source, _open_project(source))
    runs = [run for run in runs if run.is_training] or runs
    notes = [] if identify_file(source) == "weights" else _describe_skipped(project, runs)
    is_data_file = identify_file(data) == "data"
    has_cfg = project.scope.contains(cfg) if cfg else bool(project.list_files("cfg"))
    if has_cfg:
        if is_data_file and (project.scope.contains(data) or not project.has_class_names):
            project = project.with_data_file(data)
    elif is_data_file or (files.is_folder(data) and not cfg):
        project = _open_project(data)
    elif cfg:
        project = Project.scan_near(cfg)
    pairings = [Pairing(run, [cfg]) for run in runs] if cfg else _pair_runs(runs, project, options)
    return [
        Sources(pairing.require_cfg(), weights, project, (*pairing.notes, *notes))
        for pairing in pairings
        for weights in pairing.run.labels
    ]


def stands_for_weights(path: Path) -> bool:
    """Return whether `path` is a checkpoint, or a directory or a .data file that leads to some."""
    return files.is_folder(path) or identify_file(path) in ("weights", "data")


def _open_project(source: Path) -> Project:
    """Return the project of a directory, a .data file or a checkpoint."""
    if files.is_folder(source):
        project = Project.scan(source)
        if (
            project.has_configuration
            or project.has_class_names
            or not list_files_in(source, "weights")
        ):
            return project
        return Project.scan_from_checkpoints(source)
    files.read_bytes(source, 1)  # a missing file is the better explanation
    if identify_file(source) == "weights":
        return Project.scan_from_checkpoints(source.parent)
    return Project.scan(paths.get_project_root(source.parent)).with_data_file(source)


def _find_runs(source: Path, project: Project) -> tuple[Project, list[Run]]:
    """Return the project that has the cfg, and the runs that `source` stands for."""
    cfgs = project.list_files("cfg")
    if not files.is_folder(source) and identify_file(source) != "data":
        open_weights(source)  # an invalid file is the better explanation
        runs = group_runs([source], cfgs)
    elif files.is_folder(source) and source != project.root:
        runs = group_runs(Project.scan(source).list_files("weights"), cfgs)
    else:
        runs = _prefer_backup(_list_project_runs(project), project)
    if not runs:
        raise FileError(f"{project.root}: found no .weights file in this directory")
    if project.named_data and not cfgs:  # it may lie where backup= leads
        project = Project.scan_from_checkpoints(runs[0].first.parent).with_data_file(
            project.named_data.path
        )
    return project, runs


def _list_project_runs(project: Project) -> list[Run]:
    """Return its runs, and those in a backup= directory outside it unless it has its own."""
    cfgs = project.list_files("cfg")
    runs = group_runs(project.list_files("weights"), cfgs)
    if any(run.is_training for run in runs) and not project.named_data:
        return runs
    outside = [x for x in _find_backup_directories(project) if not project.scope.contains(x)]
    weights = [path for directory in outside for path in list_files_in(directory, "weights")]
    own_names = {run.name for run in runs}
    return [*runs, *(run for run in group_runs(weights, cfgs) if run.name not in own_names)]


def _find_backup_directories(project: Project) -> list[Path]:
    """Return where backup= leads, for each .data file that is not of a model inside the project."""
    owners = {project.get_owner(path) for path in project.list_files("weights")}
    directories = []
    for data in project.data_files:
        is_outermost = all(owner.is_relative_to(project.get_owner(data.path)) for owner in owners)
        if "backup" in data.entries and is_outermost:
            candidates = data.scope.list_candidates(
                paths.as_path(data.entries["backup"]), data.path
            )
            candidates.sort(key=lambda directory: not project.scope.contains(directory))
            directories += [x for x in dict.fromkeys(candidates) if list_files_in(x, "weights")][:1]
    return directories


def _prefer_backup(runs: list[Run], project: Project) -> list[Run]:
    directories = _find_backup_directories(project)
    backups = {x.resolve() for x in directories if project.named_data or project.scope.contains(x)}
    return [run for run in runs if run.first.parent.resolve() in backups] or runs


def _pair_runs(runs: list[Run], project: Project, options: Options) -> list[Pairing]:
    """Pair each run, without downloads that have no cfg, such as pretrained backbones."""
    pairings = [pair_run(run, project, options) for run in runs]
    return [x for x in pairings if x.run.is_training or x.is_matched] or pairings


def _select_model(pairings: list[Pairing], source: Path) -> Pairing:
    """Return the only model. A checkpoint that was copied out of its run is not another one."""
    models: list[Pairing] = []
    for pairing in sorted(pairings, key=lambda pairing: -len(pairing.run.labels)):
        same_cfg = (model for model in models if set(model.cfgs) <= set(pairing.cfgs))
        originals = (path for model in same_cfg for path in model.run.labels)
        with files.accessing(weights := pairing.run.first):
            if not any(filecmp.cmp(weights, path, shallow=False) for path in originals):
                models.append(pairing)
    if len(models) > 1:
        lines = [f"{cfg} {model.run.first}" for model in models for cfg in model.cfgs]
        lines += [str(model.run.first) for model in models if not model.cfgs]
        raise FileError(f"{source}: leads to several models; name one:{format_candidates(lines)}")
    return models[0]


def _find_weights(cfg: Path, project: Project) -> Sources:
    """Return the cfg with NAME.weights, or else its run, or else the only weights beside it."""
    if not project.named_data and (same_stem := cfg.with_suffix(".weights")).is_file():
        return Sources(cfg, same_stem)
    runs = _list_project_runs(project)
    directory = paths.make_absolute(cfg.parent)
    beside = [run for run in runs if paths.make_absolute(run.first.parent) == directory]
    renamed = [run for run in beside if run.name.startswith(f"{cfg.stem}_")]
    named = {run.first: run for run in runs if run.is_named_after(cfg) or run in renamed}
    candidates = [named[path] for path in project.select_nearest(list(named), cfg)]
    if not candidates and sum(len(run.labels) for run in beside) == 1:
        candidates = beside
    if not candidates:
        listed = format_candidates(run.first for run in runs)
        raise FileError(
            f"{cfg}: no weights in {project.root} have its name; name the weights file after the "
            f"cfg{listed and ':'}{listed}"
        )
    pairings = [Pairing(run, [cfg]) for run in _prefer_backup(candidates, project)]
    weights, notes = _select_model(pairings, cfg).run.select_checkpoint()
    return Sources(cfg, weights, project, tuple(notes))


def _describe_skipped(project: Project, used: list[Run]) -> list[str]:
    skipped = [run.first for run in _list_project_runs(project) if run not in used]
    more = f" and {len(skipped) - 1} more" if len(skipped) > 1 else ""
    return [f"passed over {skipped[0]}{more}"] if skipped else []
