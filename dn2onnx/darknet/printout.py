"""The detections that Darknet's programs print, as text or as JSON."""

import json
import re
from dataclasses import dataclass
from pathlib import Path
from typing import NamedTuple

from dn2onnx import files
from dn2onnx.errors import FileError

_NUMBER = r"\s*(-?\d+(?:\.\d+)?)\s*"
_PICTURE = re.compile(r"(?:Enter Image Path: *)*(.+): Predicted in [\d.]+ (milli-)?seconds")
_ROW = re.compile(
    rf"(.*):{_NUMBER}%\s*(?:\(left_x:{_NUMBER}top_y:{_NUMBER}width:{_NUMBER}height:{_NUMBER}\))?"
)
# AlexeyAB escapes nothing, and a run that is stopped leaves the list open, so it is seldom JSON.
_JSON_PART = re.compile(
    r'"filename":\s*"([^"]*)"|"class_id":\s*(\d+),\s*"name":\s*"(.*?)",\s*"relative_coordinates":'
    rf'\s*{{\s*"center_x":{_NUMBER},\s*"center_y":{_NUMBER},\s*"width":{_NUMBER},'
    rf'\s*"height":{_NUMBER}}},\s*"confidence":{_NUMBER}}}'
)
_FORMS = (
    "what `darknet detector test` printed, the file of its -out, or the output.json of hank-ai's "
    "darknet_06_images_to_json"
)


class Row(NamedTuple):
    name: str
    class_id: int | None
    score: float
    box: tuple[float, ...] | None  # centre x, centre y, width and height


class Picture(NamedTuple):
    path: str  # on the machine where Darknet ran
    rows: list[Row]


@dataclass(frozen=True, kw_only=True)
class Printout:
    path: Path
    pictures: list[Picture]
    dialect: str  # whose program prints this form
    is_rounded: bool = False  # to whole percentages, and to boxes in whole pixels

    @property
    def scores(self) -> list[float]:
        return [row.score for picture in self.pictures for row in picture.rows]

    @property
    def usual_threshold(self) -> float:
        return 0.5 if self.dialect == "pjreddie" else 0.25

    @property
    def hides_classes(self) -> bool:
        """Those whose name starts with dont_show."""
        return self.dialect == "alexeyab"

    @property
    def clips_boxes(self) -> bool:
        return self.dialect == "hankai"


def read_printout(path: Path) -> Printout:
    lines = files.read_lines(path, errors="surrogateescape")
    text = "\n".join(lines)
    if text.startswith("{") and '"file"' in text:
        printout = _hankai_json(path, text)
    elif '"frame_id"' in text:
        printout = _alexeyab_json(path, text)
    else:
        printout = _text(path, lines)
    if not printout.pictures:
        raise FileError(f"{path}: names no picture; give {_FORMS}")
    return printout


def _text(path: Path, lines: list[str]) -> Printout:
    pictures: list[Picture] = []
    dialect = "pjreddie"
    for number, line in enumerate(lines, start=1):
        if match := _PICTURE.match(line):
            pictures.append(Picture(match[1], []))
            if match[2]:
                dialect = "alexeyab"
        elif pictures and (match := _ROW.fullmatch(line)):
            name, percent, *sides = match.groups()
            box = None if sides[0] is None else _centred(*map(float, sides))
            pictures[-1].rows.append(Row(name.strip(), None, float(percent) / 100, box))
        elif pictures and "%" in line:
            raise FileError(f"{path}:{number}: cannot read {line[:60]!r}; give {_FORMS}")
    return Printout(path=path, pictures=pictures, dialect=dialect, is_rounded=True)


def _centred(left: float, top: float, width: float, height: float) -> tuple[float, ...]:
    return left + width / 2, top + height / 2, width, height


def _alexeyab_json(path: Path, text: str) -> Printout:
    pictures: list[Picture] = []
    for match in _JSON_PART.finditer(text):
        filename, class_id, name, *box, score = match.groups()
        if filename is not None:
            pictures.append(Picture(filename, []))
        elif pictures:
            pictures[-1].rows.append(Row(name, int(class_id), float(score), tuple(map(float, box))))
    is_whole = re.search(r"\]\s*}\s*,?\s*\]?\Z", text)
    if not is_whole or sum(len(x.rows) for x in pictures) != text.count('"class_id"'):
        raise FileError(f"{path}: is cut short, or is not {_FORMS}")
    return Printout(path=path, pictures=pictures, dialect="alexeyab")


def _hankai_json(path: Path, text: str) -> Printout:
    pictures = []
    try:
        for entry in json.loads(text)["file"]:
            rows = []
            for found in entry.get("predictions", ()):
                point, size = found["original_point"], found["original_size"]
                box = tuple(map(float, (point["x"], point["y"], size["width"], size["height"])))
                rows += [
                    Row(str(x["name"]), int(x["class"]), float(x["probability"]), box)
                    for x in found["all_probabilities"]
                ]
            pictures.append(Picture(str(entry["filename"]), rows))
    except ValueError, LookupError, TypeError, AttributeError:
        raise FileError(f"{path}: is cut short, or is not {_FORMS}") from None
    return Printout(path=path, pictures=pictures, dialect="hankai")
