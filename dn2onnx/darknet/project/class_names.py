"""Finds a model's class names in its project."""

from collections.abc import Sequence
from pathlib import Path

from dn2onnx.darknet.data_file import DataFile
from dn2onnx.darknet.names import ClassList, read_class_list
from dn2onnx.darknet.paths import make_absolute
from dn2onnx.darknet.project.directory import Project
from dn2onnx.errors import FileError, warn

type _Sources = Sequence[Path | DataFile]


def find_class_list(project: Project, cfg: Path, class_count: int) -> ClassList | None:
    """Return the list of `class_count` names from the first group of sources that has one.

    If that group has several different lists, or there is none, warn and return None.
    """
    problems = []
    for sources in _group_sources(project, make_absolute(cfg), class_count):
        fitting = {}
        for source in sources:
            try:
                class_list = read_class_list(source, class_count)
                fitting[class_list.source] = class_list
            except FileError as error:
                problems.append(str(error))
        nearest = [fitting[path] for path in project.select_nearest(list(fitting), cfg)]
        if len({class_list.names for class_list in nearest}) > 1:
            problems = [f"{' and '.join(str(x.source) for x in nearest)} fit equally well"]
            break
        if nearest:
            return nearest[0]
        data_paths = [source.path for source in sources if isinstance(source, DataFile)]
        if project.select_nearest(data_paths, cfg):
            break  # an unrelated list must not replace the missing one that a .data file names
    if problems:
        warn(f"{problems[0]}; leaving the names out. Choose a file with --names")
    return None


def _group_sources(project: Project, cfg: Path, class_count: int) -> list[_Sources]:
    data_files = [data for data in project.data_files if data.names_key in data.entries]
    if project.named_data and data_files:
        return [data_files]
    lists = project.list_files("names")
    count = str(class_count)
    suitable = [data for data in data_files if data.entries.get("classes", count) == count]
    return [
        [data for data in suitable if make_absolute(data.path) == cfg.with_suffix(".data")],
        [path for path in lists if make_absolute(path) == cfg.with_suffix(".names")],
        [data for data in suitable if data.is_in_use],
        suitable,
        lists,
    ]
