"""Tells a project's files apart: by name, or under an unusual extension by contents."""

from pathlib import Path
from typing import Literal

from dn2onnx import files
from dn2onnx.darknet import signatures
from dn2onnx.errors import FileError

type FileKind = Literal["cfg", "weights", "data", "names", "image list"]

_ENDINGS: dict[FileKind, tuple[str, ...]] = {
    "cfg": (".cfg", ".cfg.txt"),  # browsers add .txt to a download
    "weights": (".weights",),
    "data": (".data", ".data.txt"),
    "names": (".names", ".names.txt", ".names.list", "classes.txt", "_darknet.labels"),
    "image list": ("valid.txt", "val.txt", "test.txt"),
}
_PYTHON_CFGS = ("setup.cfg", "pyvenv.cfg")


def identify_by_name(name: str) -> FileKind | None:
    """Return the kind that a file's name implies, if any."""
    name = name.lower()
    if name.endswith(".backup") and name.count(".") == 1:  # pjreddie's latest checkpoint
        return "weights"
    if name in _PYTHON_CFGS:
        return None
    return next((kind for kind, endings in _ENDINGS.items() if name.endswith(endings)), None)


def identify_by_contents(path: Path) -> FileKind | None:
    """Return whether a regular file holds a cfg, weights or a .data file's entries."""
    try:
        start = files.read_bytes(path, signatures.SAMPLE_BYTES) if path.is_file() else b""
    except FileError:
        return None
    if signatures.is_weights(start):
        return "weights"
    if signatures.is_data_file(start):
        return "data"
    return "cfg" if signatures.is_cfg(start) else None


def identify_file(path: Path) -> FileKind | None:
    """Return the kind of a file that the user named; None for a directory or any other file."""
    return None if path.is_dir() else identify_by_name(path.name) or identify_by_contents(path)
