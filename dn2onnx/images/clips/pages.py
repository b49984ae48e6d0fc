"""A TIFF with several pages, which count as frames without a time."""

from collections.abc import Iterator
from contextlib import contextmanager
from fractions import Fraction
from pathlib import Path

from PIL import ExifTags, Image, ImageSequence, TiffImagePlugin

from dn2onnx import writing
from dn2onnx.errors import FileError
from dn2onnx.images.clips.base import DECODER_ERRORS, AddFrame, Still
from dn2onnx.images.decoding import read_picture
from dn2onnx.images.drawing import SIGNATURE

_SUFFIXES = (".tif", ".tiff")
_THUMBNAIL_OR_MASK = 0b101  # bits of NewSubfileType


def has_several_pages(path: Path) -> bool:
    """Return whether `path` is a TIFF with more than one page, or with a corrupt later one."""
    if path.suffix.lower() not in _SUFFIXES:
        return False
    page_count = 0
    try:
        with Image.open(path) as image:
            for page_count, _ in enumerate(_seek_pages(image), start=1):
                if page_count > 1:
                    return True
    except DECODER_ERRORS:
        return page_count > 0
    return False


class TiffPages:
    """The `Clip` of a TIFF's pages, without thumbnails and masks."""

    def __init__(self, path: Path) -> None:
        self.path = path
        self.length = 0

    def stills(self) -> Iterator[Still]:
        number = 0
        try:
            with Image.open(self.path) as image:
                for page in _seek_pages(image):
                    yield Still(number, Fraction(0), Fraction(0), read_picture(page))
                    number += 1
        except (*DECODER_ERRORS, FileError) as error:
            raise FileError(f"{self.path}: page {number} cannot be read ({error})") from None

    def drawing_path(self, path: Path, /) -> Path:
        return path

    def is_drawing(self, path: Path) -> bool:
        try:
            with Image.open(path) as image:
                return image.getexif().get(ExifTags.Base.ImageDescription) == SIGNATURE
        except DECODER_ERRORS:
            return False

    @contextmanager
    def writer(self, path: Path) -> Iterator[AddFrame]:
        with writing.staged(path) as temporary_path, temporary_path.open("w+b") as file:

            def add_page(image: Image.Image, still: Still) -> None:
                file.seek(0)
                appender = TiffImagePlugin.AppendingTiffWriter(file)
                image.save(appender, "TIFF", description=SIGNATURE, compression="tiff_lzw")
                appender.newFrame()

            yield add_page


def _seek_pages(image: Image.Image) -> Iterator[Image.Image]:
    for page in ImageSequence.Iterator(image):
        if not page.getexif().get(ExifTags.Base.NewSubfileType, 0) & _THUMBNAIL_OR_MASK:
            yield page
