"""Finds which of a project's images were held out from training."""

from pathlib import Path

from dn2onnx import files
from dn2onnx.darknet.data_file import DataFile
from dn2onnx.darknet.project.directory import Project, format_candidates
from dn2onnx.errors import FileError

_SPLITS = ("valid", "val", "test")


def find_validation_set(project: Project) -> DataFile | Path | None:
    """Return the project's .data file or, if it has none, a list or a directory named for a split.

    Raises:
        FileError: If there are several, or the .data file names no list that exists.
    """
    data_files = [data for data in project.data_files if data.is_in_use] or project.data_files
    own = project.select_nearest([data.path for data in data_files], project.root / "*")
    by_list = {data.find("valid"): data for data in data_files if data.path in own or not own}
    if list(by_list) == [None]:
        try:
            by_list[None].require("valid")
        except FileError as error:
            listed = format_candidates(path for split in _find_splits(project) for path in split)
            raise FileError(
                f"{error}; name the validation set last{listed and ':'}{listed}"
            ) from None
    candidates: list[DataFile | Path] = [*by_list.values()]
    candidates = candidates or [*next(filter(None, _find_splits(project)), ())]
    if len(candidates) > 1:
        listed = format_candidates(x.path if isinstance(x, DataFile) else x for x in candidates)
        raise FileError(f"{project.root}: has several validation sets; name one:{listed}")
    return candidates[0] if candidates else None


def _find_splits(project: Project) -> list[list[Path]]:
    """Return for each split its lists, or else its directories as Roboflow exports them."""
    parents = [project.root, *(path.parent.parent for path in project.list_files("names"))]
    parents = list(filter(project.scope.contains, dict.fromkeys(parents)))
    lists = project.list_files("image list")
    return [
        [path for path in lists if path.stem.split("_")[-1] == split]
        or [parent / split for parent in parents if files.is_folder(parent / split)]
        for split in _SPLITS
    ]
