"""Animated GIF, PNG, WebP and AVIF, which Pillow reads."""

from collections.abc import Iterator
from contextlib import contextmanager
from fractions import Fraction
from pathlib import Path

from PIL import GifImagePlugin, Image, ImageSequence

from dn2onnx import writing
from dn2onnx.errors import FileError
from dn2onnx.images.clips.base import DECODER_ERRORS, AddFrame, Still
from dn2onnx.images.decoding import read_picture
from dn2onnx.images.drawing import SIGNATURE, is_drawing

_SUFFIXES = (".gif", ".png", ".apng", ".webp", ".avif")
_USUAL_MILLISECONDS = 100  # for a frame that states no duration, as in browsers
_GIF_END = b";"


def is_animated(path: Path) -> bool:
    if path.suffix.lower() not in _SUFFIXES:
        return False
    try:
        with Image.open(path) as image:
            return image.format != "MPO" and getattr(image, "is_animated", False)
    except DECODER_ERRORS:
        return False


class Animation:
    def __init__(self, path: Path) -> None:
        self.path = path
        self.length = 0

    def stills(self) -> Iterator[Still]:
        number, start = 0, Fraction(0)
        try:
            with Image.open(self.path) as image:
                self.length = getattr(image, "n_frames", 0)
                for frame in ImageSequence.Iterator(image):
                    pixels = read_picture(frame)
                    duration = Fraction(frame.info.get("duration") or _USUAL_MILLISECONDS) / 1000
                    yield Still(number, start, duration, pixels)
                    number, start = number + 1, start + duration
        except (*DECODER_ERRORS, FileError) as error:
            raise FileError(f"{self.path}: frame {number} cannot be read ({error})") from None

    def drawing_path(self, namesake: Path) -> Path:
        return namesake if namesake.suffix.lower() == ".gif" else Path(f"{namesake}.gif")

    def is_drawing(self, path: Path) -> bool:
        return is_drawing(path)

    @contextmanager
    def writer(self, path: Path) -> Iterator[AddFrame]:
        """Block by block, since `Image.save` would keep all frames, and merge equal ones."""
        with writing.staged(path) as scratch, scratch.open("wb") as file:

            def add(image: Image.Image, still: Still) -> None:
                if file.tell() == 0:
                    blank, info = Image.new("1", image.size), {"loop": 0, "comment": SIGNATURE}
                    file.writelines(GifImagePlugin.getheader(blank.convert("P"), [0] * 6, info)[0])
                indexed = image.quantize(method=Image.Quantize.FASTOCTREE)
                # A GIF counts in hundredths, and its rounding must not add up.
                end = round(100 * (still.start + still.duration))
                duration = 10 * (end - round(100 * still.start))
                file.writelines(
                    GifImagePlugin.getdata(indexed, duration=duration, include_color_table=True)
                )

            yield add
            file.write(_GIF_END)
