"""Divides a folder's pictures between calibrating an export and judging it."""

from itertools import islice
from pathlib import Path
from typing import NamedTuple

from dn2onnx.errors import FileError, warn
from dn2onnx.images.samples import distinct, shuffled_pictures

_LEAST, _MOST_CALIBRATING = 16, 128
_LEAST_HELD_OUT, _MOST_HELD_OUT = 6, 64


class Pictures(NamedTuple):
    calibrating: list[Path]
    held_out: list[Path]


def divide(folder: Path, will_verify: bool) -> Pictures:
    """A quarter is held out, also without verifying, so that the file is the same."""
    pictures = list(islice(distinct(shuffled_pictures(folder)), _MOST_CALIBRATING + _MOST_HELD_OUT))
    if len(pictures) < _LEAST:
        problem = (
            f"{folder}: int8 needs {_LEAST} different pictures, to calibrate on some and judge on "
            f"others, and this has {len(pictures)}"
        )
        if will_verify:
            raise FileError(problem)
        warn(problem)
        return Pictures(pictures, [])
    count = min(len(pictures) - max(len(pictures) // 4, _LEAST_HELD_OUT), _MOST_CALIBRATING)
    return Pictures(pictures[:count], pictures[count:])
