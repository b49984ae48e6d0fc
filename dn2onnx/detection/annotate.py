"""Saves detections as drawn pictures and as Darknet label files."""

import os
import re
from collections.abc import Collection, Iterable, Mapping, Sequence
from pathlib import Path, PurePath

from PIL import Image

from dn2onnx import files, images, writing
from dn2onnx.darknet import dataset
from dn2onnx.darknet.paths import make_absolute
from dn2onnx.darknet.weights import Array
from dn2onnx.detection.detector import Detection
from dn2onnx.errors import FileError, warn
from dn2onnx.reference.boxes import Found, from_corners, to_corners
from dn2onnx.writing import Guard

type Inputs = Mapping[Path, images.Clip | None]  # None for a single picture


def annotated(pixels: Array, detections: Sequence[Detection]) -> Image.Image:
    marks = [
        images.Mark(x.box, images.class_color(x.class_id), f"{x.name} {x.score:.0%}")
        for x in detections
    ]
    return images.draw(pixels, marks)


def label_text(found: Found) -> str:
    """Boxes are clipped to the picture, since Darknet's trainer skips those outside it."""
    boxes = from_corners(to_corners(found.boxes).clip(0, 1))
    lines = [
        f"{class_id} {x:.6f} {y:.6f} {width:.6f} {height:.6f}\n"
        for class_id, (x, y, width, height) in zip(found.classes, boxes, strict=True)
        if width > 0 and height > 0
    ]
    return "".join(lines)


def _mirrored(pictures: Iterable[Path], folder: Path) -> list[Path]:
    """Each picture's path in `folder`, with the subfolders that tell the pictures apart."""
    return [folder / path for path in strip_common_directory(list(map(make_absolute, pictures)))]


def strip_common_directory(paths: Sequence[PurePath]) -> list[PurePath]:
    """Return absolute paths from their common directory, or on several drives from the drive."""
    if len({path.anchor for path in paths}) > 1:
        return [PurePath(re.sub(r"\W+", "", x.drive), *x.parts[1:]) for x in paths]
    root = os.path.commonpath([path.parent for path in paths])
    return [path.relative_to(root) for path in paths]


def without_own_drawings(pictures: Sequence[Path], folder: Path) -> list[Path]:
    """When `folder` lies among the pictures, what an earlier run drew there is not an input."""
    drawn = writing.link_target(folder)

    def is_earlier_output(picture: Path) -> bool:
        if drawn not in writing.link_target(picture).parents:
            return False
        clip = images.as_clip(picture)
        return clip.is_drawing(picture) if clip else images.is_drawing(picture)

    others = [picture for picture in pictures if not is_earlier_output(picture)]
    return others or list(pictures)


def drawing_paths(inputs: Inputs, folder: Path, guard: Guard) -> dict[Path, Path]:
    drawings = {}
    for (source, clip), path in zip(inputs.items(), _mirrored(inputs, folder), strict=True):
        if clip:
            path = clip.drawing_path(path)
        elif path.suffix.lower() not in (".jpg", ".jpeg", ".png"):
            path = Path(f"{path}.png")
        if guard.is_input(path):
            what = "video" if clip else "picture"
            raise FileError(f"{path}: the drawing would replace a {what}; choose another folder")
        guard.claim(path, clip.is_drawing if clip else images.is_drawing)
        drawings[source] = path
    return drawings


def label_paths(inputs: Inputs, folder: Path, guard: Guard) -> dict[Path, Path]:
    """A clip's stands for those of its frames; see `frame_label_path`."""
    labels = {}
    for (source, clip), path in zip(inputs.items(), _mirrored(inputs, folder), strict=True):
        labels[source] = path.with_name(f"{path.stem}.txt")
        for claimed in _frame_labels(labels[source]) if clip else [labels[source]]:
            # The format has no room for a signature, and even an empty file says something.
            guard.claim(claimed, is_ours=lambda _: False, might_be="may hold your own labels")
    pictures = (source for source, clip in inputs.items() if clip is None)
    if clash := next((p for p in pictures if _rivals_other_labels(labels[p], p)), None):
        warn(
            f"{clash} has labels already, and {labels[clash]} will be a second label file. "
            "Darknet may train on it, and eval refuses two that disagree"
        )
    return labels


def frame_label_path(path: Path, number: int) -> Path:
    """In a folder of the clip's own, where no picture's labels can have that name."""
    return path.with_name(f"{path.stem}.frames") / f"{number:06d}.txt"


def _frame_labels(path: Path) -> list[Path]:
    """The first, and all others that are there already."""
    first = frame_label_path(path, 0)
    existing = (x for x in first.parent.glob("*.txt") if re.fullmatch("[0-9]{6,}", x.stem))
    return sorted({first, *existing})


def remove_stale_labels(path: Path, written: Collection[int]) -> None:
    """Remove the labels that an earlier video left for frames whose number is not in `written`."""
    for label_path in _frame_labels(path):
        if int(label_path.stem) not in written:
            with files.accessing(label_path):
                label_path.unlink(missing_ok=True)


def _rivals_other_labels(path: Path, picture: Path) -> bool:
    places = dataset.label_places(picture)
    others = [place for place in places if place != path.absolute()]
    return len(others) < len(places) and any(map(Path.is_file, others))
