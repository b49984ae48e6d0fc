"""A data set as `eval` needs it: its pictures, and the boxes that are truly in them."""

import re
from dataclasses import dataclass, replace
from pathlib import Path

import numpy as np

from dn2onnx import files, images
from dn2onnx.darknet import dataset
from dn2onnx.darknet.data_file import DataFile
from dn2onnx.darknet.file_kinds import identify_file
from dn2onnx.darknet.paths import Scope
from dn2onnx.darknet.project import Project, find_validation_set
from dn2onnx.darknet.weights import Array
from dn2onnx.detection import misreadings
from dn2onnx.detection.class_mapping import LabelReader
from dn2onnx.errors import FileError, warn

_NO_BOXES = np.empty((0, 5), np.float32)
_TRAINING = ("train", "images/train")


@dataclass(frozen=True, kw_only=True)
class Labelled:
    source: Path
    pictures: list[Path]
    classes: int
    truths: dict[Path, Array | None]
    difficult: dict[Path, Array | None]
    notes: list[str]

    def truth_of(self, picture: Path) -> Array:
        truth = self.truths.get(picture)
        return _NO_BOXES if truth is None else truth


@dataclass(frozen=True)
class DataSet:
    source: Path
    pictures: list[Path]
    notes: list[str]
    scope: Scope
    class_list: Path | None = None  # the one that its .data file names
    twins: tuple[Path, ...] = ()  # in VOC, each picture's twin has the difficult boxes as labels

    @classmethod
    def open(cls, source: Path) -> DataSet:
        """`source` is a folder, a picture, a list of pictures, a .data file or a project."""
        if identify_file(source) == "data":
            return cls._open_data_file(DataFile.read(source))
        if not files.is_folder(source):
            return cls._open_images(source, Scope.around(source))
        project = Project.scan(source)
        if project.files_by_kind.get("weights") and (data_set := cls.open_validation_set(project)):
            note = f"{source} is a training directory, so only {data_set.source} was scored"
            return replace(data_set, notes=[note, *data_set.notes])
        return cls._open_images(source, project.scope)

    @classmethod
    def open_validation_set(cls, project: Project) -> DataSet | None:
        """Return the images that the project holds out from training, if it says which."""
        source = find_validation_set(project)
        if isinstance(source, DataFile):
            return cls._open_data_file(source)
        return cls._open_images(source, project.scope) if source else None

    @classmethod
    def _open_data_file(cls, data: DataFile) -> DataSet:
        data_set = cls._open_list(data.require("valid"), data.find("train"), data.scope)
        twins = []
        if "difficult" in data.entries:
            twins = dataset.read_list(data.require("difficult"), data.scope).pictures
        class_list = data.find(data.names_key)
        return replace(data_set, source=data.path, class_list=class_list, twins=tuple(twins))

    @classmethod
    def _open_images(cls, source: Path, scope: Scope) -> DataSet:
        if not files.is_folder(source) and source.suffix.lower() not in images.SUFFIXES:
            training_list = source.with_name(re.sub("valid|val|test", "train", source.name))
            has_training_list = training_list != source and training_list.is_file()
            return cls._open_list(source, training_list if has_training_list else None, scope)
        all_paths, notes = images.search(source)
        image_paths = [path for path in all_paths if not _is_unlabelled_drawing(path)]
        if annotated_count := len(all_paths) - len(image_paths):
            notes.append(f"left out {annotated_count} pictures that detect drew")
        if training := _training_folder(source):
            notes.append(f"scored {training} too, which flatters a model that trained on it")
        return cls(source, image_paths, notes, scope)

    @classmethod
    def _open_list(cls, path: Path, training_list: Path | None, scope: Scope) -> DataSet:
        listed, notes = dataset.read_list(path, scope)
        if training_list and (count := dataset.count_listed(listed, training_list, scope)):
            notes.append(
                f"{count:,} of the {len(listed):,} images are in the training list "
                f"{training_list}, which flatters every score"
            )
        return cls(path, listed, notes, scope)

    def with_labels(self, classes: int, model_names: tuple[str, ...]) -> Labelled:
        """Read the labels for a model with that many classes, in the order of its names."""
        reader = LabelReader(model_names, classes, self.class_list, self.source, self.scope)
        truths = self._read_truths(reader)
        notes = [*self.notes, *reader.notes]
        if bare := [picture for picture, truth in truths.items() if truth is None]:
            notes.append(f"{len(bare)} pictures have no label file and count as empty: {bare[0]}")
            warn(notes[-1])
        pairs = zip(self.pictures, self.twins, strict=False)
        return Labelled(
            source=self.source,
            pictures=self.pictures,
            classes=classes,
            truths=truths,
            difficult={picture: reader.read(twin) for picture, twin in pairs},
            notes=notes,
        )

    def _read_truths(self, reader: LabelReader) -> dict[Path, Array | None]:
        """For the pictures that are there; None for one without a label file."""
        present = [picture for picture in self.pictures if picture.is_file()]
        if not present:
            first = f" The first is {str(self.pictures[0])[:200]!r}." if self.pictures else ""
            raise FileError(f"{self.source}: names no picture that can be found and opened.{first}")
        truths = {picture: reader.read(picture) for picture in present}
        labelled = {picture: truth for picture, truth in truths.items() if truth is not None}
        if not labelled:
            raise FileError(
                f"{self.source}: found no picture with a label file, beside it or under labels/. "
                f"The first picture is {present[0]}."
            )
        if all(len(truth) == 0 for truth in labelled.values()):
            raise FileError(
                f"{self.source}: all label files are empty, so there is nothing to find"
            )
        misreadings.refuse_corners(labelled)
        return truths


def _training_folder(source: Path) -> Path | None:
    return next((source / name for name in _TRAINING if files.is_folder(source / name)), None)


def _is_unlabelled_drawing(picture: Path) -> bool:
    """Its objects would all count as false alarms."""
    return images.is_drawing(picture) and not any(map(Path.is_file, dataset.label_places(picture)))
