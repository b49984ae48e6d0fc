"""What videos and animations have in common."""

from collections.abc import Callable, Iterator
from contextlib import AbstractContextManager
from fractions import Fraction
from pathlib import Path
from typing import NamedTuple, Protocol

from PIL import Image

from dn2onnx.images.decoding import Pixels

# What Pillow's decoders raise for a corrupt file.
DECODER_ERRORS = (
    OSError,
    SyntaxError,
    ValueError,
    TypeError,
    LookupError,
    EOFError,
    Image.DecompressionBombError,
)


class Still(NamedTuple):
    number: int  # from 0
    start: Fraction  # in seconds after the first
    duration: Fraction
    pixels: Pixels  # upright


type AddFrame = Callable[[Image.Image, Still], None]  # a drawing, to be shown when that still was


class Clip(Protocol):
    path: Path

    @property
    def length(self) -> int:
        """About how many frames it has; 0 if that is unknown. Known once it is being read."""

    def stills(self) -> Iterator[Still]:
        """Raises `FileError` after the last good one, if the file is damaged."""

    def drawing_path(self, namesake: Path, /) -> Path:
        """`namesake`, if a drawing can be written in that format."""

    def is_drawing(self, path: Path) -> bool:
        """Whether `writer` wrote the file."""

    def writer(self, path: Path) -> AbstractContextManager[AddFrame]:
        """For a clip of the same timing. It is opened once this one is being read."""
