"""Class names, from a list of them or from the .data file that names one."""

from pathlib import Path
from typing import NamedTuple

from dn2onnx import files
from dn2onnx.darknet.data_file import DataFile
from dn2onnx.darknet.file_kinds import identify_file
from dn2onnx.errors import FileError


class ClassList(NamedTuple):
    """Class names, and the files that they come from."""

    names: tuple[str, ...]
    path: Path
    source: Path  # the .data file that names `path`, or else `path`


def read_class_list(source: Path | DataFile, class_count: int | None = None) -> ClassList:
    """Read a list of class names.

    Args:
        source: The list, or a .data file that names it.
        class_count: The number of names that the model takes, if that is to be checked.

    Raises:
        FileError: If the list cannot be read, or has another length.
    """
    if isinstance(source, Path) and identify_file(source) == "data":
        source = DataFile.read(source)
    if isinstance(source, DataFile):
        path, source = source.require(source.names_key), source.path
    else:
        path = source
    names = files.read_lines(path)
    if class_count not in (None, len(names)):
        blank = f" (line {names.index('') + 1} is blank, and counts)" if "" in names else ""
        raise FileError(
            f"{path}: {len(names)} names{blank}, but the model has {class_count} classes"
        )
    return ClassList(tuple(names), path, source)
