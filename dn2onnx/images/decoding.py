"""Turns files, Pillow images and arrays into upright 8-bit pixels."""

import io
import re
import struct
import threading
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray
from PIL import ExifTags, Image, UnidentifiedImageError

from dn2onnx import files, limits
from dn2onnx.errors import FileError, OptionError, warn
from dn2onnx.extras import import_extra

type Pixels = NDArray[Any]  # uint8 [height, width, channels]
type Picture = files.PathLike | Image.Image | Pixels

UPRIGHT = 1  # EXIF's orientation of a picture that needs no turning
HEIC_SUFFIXES = (".heic", ".heif", ".hif")
_TRANSPOSES = {
    2: Image.Transpose.FLIP_LEFT_RIGHT,
    3: Image.Transpose.ROTATE_180,
    4: Image.Transpose.FLIP_TOP_BOTTOM,
    5: Image.Transpose.TRANSPOSE,
    6: Image.Transpose.ROTATE_270,
    7: Image.Transpose.TRANSVERSE,
    8: Image.Transpose.ROTATE_90,
}
_EXIF_ERRORS = (SyntaxError, ValueError, TypeError, LookupError, ArithmeticError, struct.error)
# Pillow's lazy loading is not thread-safe. An image is unhashable, so its id picks a lock.
_IMAGE_LOCKS = [threading.Lock() for _ in range(61)]
_MODES = {1: "L", 2: "LA", 3: "RGB", 4: "RGBA"}
_TIFF_STARTS = (b"II*\0", b"MM\0*")
_RESCALE = "save it with 8 bits, scaled as the pictures were for training"
_JPEG_START, _JPEG_END, _EXIF_START = b"\xff\xd8", b"\xff\xd9", b"Exif\0\0"
# What a decoder would take for more of the picture, whichever restart marker it awaits.
_JPEG_FILLER = b"".join(bytes([*range(37, 101), 0xFF, marker]) for marker in range(0xD0, 0xD8))


class Photo(NamedTuple):
    pixels: Pixels
    orientation: int  # EXIF's number for how the stored pixels were turned to give these
    has_more_frames: bool = False  # which were not read


def read_picture(picture: Picture, channels: int = 3) -> Pixels:
    return decode(picture, channels).pixels


def decode(picture: Picture, channels: int) -> Photo:
    """An array is taken as RGB, RGBA or grey."""
    if channels not in _MODES:
        raise OptionError(f"no picture has the {channels} channels that this model takes")
    if isinstance(picture, np.ndarray):
        return Photo(_from_array(picture, channels), UPRIGHT)
    try:
        if isinstance(picture, Image.Image):
            with _IMAGE_LOCKS[id(picture) % len(_IMAGE_LOCKS)]:
                return _from_image(picture, channels)
        return _from_file(Path(picture), channels)
    except Image.DecompressionBombError:
        reason = f"larger than the limit of {limits.PICTURE_PIXELS:,} pixels"
    except (OSError, SyntaxError, ValueError, EOFError) as error:  # decoders raise all of these
        reason = getattr(error, "strerror", None) or str(error)
    raise FileError(f"{name_of(picture)}: {reason}")


def name_of(picture: Picture) -> str:
    """For messages."""
    return "the picture" if isinstance(picture, Image.Image | np.ndarray) else str(picture)


def to_image(pixels: Pixels) -> Image.Image:
    return Image.fromarray(pixels[..., 0] if pixels.shape[2] == 1 else pixels)


def _from_array(array: Pixels, channels: int) -> Pixels:
    pixels = np.atleast_3d(array)
    if pixels.dtype != np.uint8 or array.ndim not in (2, 3) or not pixels.size:
        raise FileError(f"a picture must be uint8 [H, W, C], not {pixels.dtype} {pixels.shape}")
    if pixels.shape[2] not in _MODES:
        raise FileError(f"a picture has its channels last, unlike {pixels.shape}")
    if pixels.shape[2] == channels:
        return pixels
    return _with_channels(to_image(pixels), channels)


def _from_file(path: Path, channels: int) -> Photo:
    if path.suffix.lower() in HEIC_SUFFIXES:
        _register_heic_decoder()
    try:
        image = _open_image(path)
    except UnidentifiedImageError:
        if files.read_bytes(path, 4) in _TIFF_STARTS:
            raise ValueError(f"a TIFF in float colour or another rare form; {_RESCALE}") from None
        raise ValueError("not a picture in a known format") from None
    with image:
        # A phone's MPO holds one photograph, and its depth or gain map.
        if has_more_frames := image.format != "MPO" and getattr(image, "is_animated", False):
            warn(f"{path}: has several frames or pages, and only the first was read")
        try:
            return _from_image(image, channels)._replace(has_more_frames=has_more_frames)
        except OSError:
            if image.format not in ("JPEG", "MPO"):
                raise
    return _from_unfinished_jpeg(path.read_bytes(), channels)


def _open_image(path: Path) -> Image.Image:
    try:
        return Image.open(path)
    except UnidentifiedImageError:
        if files.read_bytes(path, len(_JPEG_START)) != _JPEG_START:
            raise
    return _open_jpeg(path.read_bytes())


def _open_jpeg(data: bytes) -> Image.Image:
    """Open it with its EXIF hidden, since Pillow rejects a JPEG whose resolution is mistyped."""
    image = Image.open(io.BytesIO(data.replace(_EXIF_START, bytes(len(_EXIF_START)), 1)))
    if (start := data.find(_EXIF_START)) > 0:
        image.info["exif"] = data[start : start - 2 + int.from_bytes(data[start - 2 : start])]
    return image


def _register_heic_decoder() -> None:
    try:
        import_extra("pillow_heif", "heic", "HEIC").register_heif_opener()
    except OptionError as error:
        raise ValueError(error) from None  # this file's error, so that the other files still run


def _from_unfinished_jpeg(data: bytes, channels: int) -> Photo:
    """Only the end marker may be missing. If more is, what stands in its place shows."""
    plain, filled = (
        _from_image(_open_jpeg(data + ending), channels)
        for ending in (_JPEG_END, _JPEG_FILLER + _JPEG_END)
    )
    if not np.array_equal(plain.pixels, filled.pixels):
        raise ValueError("the file is cut short, and part of the picture is missing")
    return plain


def _from_image(image: Image.Image, channels: int) -> Photo:
    if image.width * image.height > limits.PICTURE_PIXELS:
        raise Image.DecompressionBombError
    bits = _stored_bits(image)
    orientation = _read_orientation(image)
    image.load()
    # Not exif_transpose, which rewrites all tags and fails on any of the wrong type.
    if orientation != UPRIGHT and _read_orientation(image) != UPRIGHT:  # a TIFF turns as it loads
        image = image.transpose(_TRANSPOSES[orientation])
    return Photo(_with_channels(_in_8_bits(image, bits), channels), orientation)


def _read_orientation(image: Image.Image) -> int:
    """Return EXIF's orientation. As in OpenCV, an unreadable one counts as upright."""
    try:
        value = image.getexif().get(ExifTags.Base.Orientation)
    except _EXIF_ERRORS:
        return UPRIGHT
    if value and isinstance(value, bytes | tuple):
        value = value[0]
    return next((orientation for orientation in _TRANSPOSES if orientation == value), UPRIGHT)


def _stored_bits(image: Image.Image) -> int:
    """For each value in the file. Pillow forgets that as it loads, and cuts colour to 8."""
    raw_modes = str([tile[3] for tile in getattr(image, "tile", None) or ()])
    if "I;12" in raw_modes:
        return 12
    if image.mode.startswith("I") or re.search(";16[BLN]", raw_modes):
        return 16
    return 8


def _in_8_bits(image: Image.Image, bits: int) -> Image.Image:
    """Cameras store 10 to 14 bits in 16 without saying so, and those would come out black."""
    if image.mode == "F":
        raise ValueError(f"its values are floats, whose range is unknown; {_RESCALE}")
    if bits == 8:
        return image
    values = np.asarray(image)
    if values.dtype == np.uint8:
        if np.atleast_3d(values)[..., :3].max() < 16:
            raise ValueError(
                f"it uses at most 12 of its 16 bits, so its range is unknown; {_RESCALE}"
            )
        return image
    low, high = int(values.min()), int(values.max())
    was_8_bits = not (values % 257).any()
    underfilled = bits == 16 and high < 2**14 and not was_8_bits
    if low < 0 or high >= 2**16 or underfilled:
        raise ValueError(
            f"its values run from {low} to {high} and do not fill 16 bits, so its range is "
            f"unknown; {_RESCALE}"
        )
    return Image.fromarray((values >> (bits - 8)).astype(np.uint8))


def _with_channels(image: Image.Image, channels: int) -> Pixels:
    if image.mode == "P":
        image = image.convert("RGBA")
    if image.mode != _MODES[channels]:
        image = image.convert(_MODES[channels])
    return np.atleast_3d(np.asarray(image))
