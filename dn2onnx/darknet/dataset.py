"""Darknet's data sets: lists of pictures, and the label file of each."""

from collections import defaultdict
from collections.abc import Sequence
from pathlib import Path
from typing import NamedTuple

import numpy as np

from dn2onnx import files
from dn2onnx.darknet import paths, signatures
from dn2onnx.darknet.weights import Array
from dn2onnx.errors import FileError

_PICTURE_FOLDERS = ("images", "JPEGImages")
_LABEL_PRECISION = 1e-4  # copies of one label file may have been rounded differently
_WANTED = "give a folder, a .data file or a list of pictures, with labels in Darknet's .txt files"


class PictureList(NamedTuple):
    pictures: list[Path]
    notes: list[str]  # which of another machine's folders were found where


def read_list(path: Path, scope: paths.Scope) -> PictureList:
    start = files.read_bytes(path, signatures.SAMPLE_BYTES)
    if what := signatures.other_data_set(start) or signatures.other_format(start):
        raise FileError(f"{path}: not a list of pictures but {what}; {_WANTED}")
    listed = list(map(paths.as_path, _read_entries(path)))
    directories = _locate_directories(listed, path, scope)
    pictures = [directories[picture.parent] / picture.name for picture in listed]
    moved = [x for x in directories if directories[x] not in scope.list_as_written(x, path)]
    _refuse_merged_folders(dict(zip(listed, pictures, strict=True)), set(moved), path)
    if not moved:
        return PictureList(pictures, [])
    others = f", and {len(moved) - 1} more folders likewise" if len(moved) > 1 else ""
    note = f"{path} names {moved[0]}, which was taken to be {directories[moved[0]]}{others}"
    return PictureList(pictures, [note])


def count_listed(images: Sequence[Path], path: Path, scope: paths.Scope) -> int:
    """Return how many of `images` the list at `path` names."""
    names = {image.name for image in images}
    entries = [x for x in _read_entries(path) if x.replace("\\", "/").rpartition("/")[2] in names]
    listed = list(map(paths.as_path, entries))
    directories = _locate_directories(listed, path, scope)
    located = {paths.make_absolute(directories[x.parent] / x.name) for x in listed}
    return sum(paths.make_absolute(image) in located for image in images)


def _read_entries(path: Path) -> list[str]:
    return [line.strip('"') for line in files.read_lines(path, errors="surrogateescape") if line]


def _locate_directories(listed: list[Path], source: Path, scope: paths.Scope) -> dict[Path, Path]:
    names = defaultdict(list)
    for image in listed:
        names[image.parent].append(image.name)
    return {x: scope.find_directory(x, names[x], source) for x in names}


def _refuse_merged_folders(found: dict[Path, Path], moved: set[Path], source: Path) -> None:
    """train/images/0.jpg and val/images/0.jpg cannot both be the images/0.jpg that is here."""
    first_named: dict[Path, Path] = {}
    for listed, picture in found.items():
        other = first_named.setdefault(picture, listed)
        if other != listed and (listed.parent in moved or other.parent in moved):
            raise FileError(
                f"{source}: both {other} and {listed} lead to {picture}; write the paths as they "
                "are on this machine"
            )


def label_places(picture: Path) -> list[Path]:
    """Beside the picture, and at the same place under labels/ as it has under images/."""
    beside = picture.absolute().parent / f"{picture.stem}.txt"
    parts = beside.parts
    moved = [
        Path(*parts[:index], "labels", *parts[index + 1 :])
        for index in reversed(range(len(parts) - 1))
        if parts[index] in _PICTURE_FOLDERS
    ]
    return [beside, *moved]


def find_label_files(image: Path) -> list[Path]:
    """Return those of the image's possible label files that exist."""
    return list(filter(files.exists, label_places(image)))


def read_ground_truth(image: Path, label_files: Sequence[Path], classes: int) -> Array:
    """Return the labels that all of an image's label files agree on."""
    first, *others = label_files
    labels = read_labels(first, classes)
    for other in others:
        if not _are_alike(labels, read_labels(other, classes)):
            raise FileError(
                f"{image}: has two label files that disagree, {first} and {other}; move away "
                "the one that is not the truth"
            )
    return labels


def _are_alike(a: Array, b: Array) -> bool:
    """In any order."""
    if len(a) != len(b):
        return False
    return np.allclose(sorted(a.tolist()), sorted(b.tolist()), atol=_LABEL_PRECISION)


def read_labels(path: Path, classes: int) -> Array:
    """[n, 5]: class, centre x, centre y, width and height."""
    rows = []
    for number, line in enumerate(files.read_lines(path), start=1):
        if not line:
            continue
        where = f"{path}:{number}:"
        try:
            label, x, y, width, height = row = [float(word) for word in line.split()]
        except ValueError:
            raise FileError(
                f"{where} expected `class x y width height`, five numbers with spaces between "
                f"and points for decimals, not {line[:60]!r}"
            ) from None
        if not (label.is_integer() and 0 <= label < classes):
            raise FileError(f"{where} class {label:g} is not one of the classes 0 to {classes - 1}")
        # Labelling tools let a box overhang its picture a little.
        if not (
            all(-0.5 <= v <= 1.5 for v in (x, y)) and all(0 <= v <= 2 for v in (width, height))
        ):
            raise FileError(f"{where} the box must be in fractions of the picture, not in pixels")
        rows.append(row)
    return np.array(rows, np.float32).reshape(-1, 5)
