"""Draws boxes on pictures, and saves them so that they can be told from the user's own."""

import colorsys
from collections.abc import Iterable
from functools import cache
from pathlib import Path
from typing import NamedTuple

import numpy as np
from PIL import Image, ImageDraw, ImageFont, PngImagePlugin

from dn2onnx import files, writing
from dn2onnx.errors import FileError
from dn2onnx.images.decoding import Pixels, to_image

SIGNATURE = "Drawn by dn2onnx"
_SIGNED_WITHIN = 128  # bytes: the comment follows the format's own first header
# Pillow's own font has no accents; these come with Linux, Windows and macOS.
_FONTS = ("NotoSansCJK-Regular.ttc", "msyh.ttc", "Arial Unicode.ttf", "DejaVuSans.ttf", "arial.ttf")


@cache
def _font(size: int) -> ImageFont.FreeTypeFont | ImageFont.ImageFont:
    for name in _FONTS:
        try:
            return ImageFont.truetype(name, size)
        except OSError:
            continue
    return ImageFont.load_default(size)


class Mark(NamedTuple):
    box: tuple[float, ...] | None  # x1, y1, x2, y2; labels without one form a list
    color: tuple[int, ...]
    label: str


def draw(pixels: Pixels, marks: Iterable[Mark]) -> Image.Image:
    """The first mark ends up on top."""
    image = to_image(pixels).convert("RGB")
    canvas, text_size = ImageDraw.Draw(image), max(12, round(max(image.size) / 45))
    font, margin = _font(text_size), max(2, text_size // 6)
    height = round(text_size * 1.2) + 2 * margin
    labels, taken = [], np.zeros((image.height, image.width), bool)
    for rank, mark in enumerate(marks):
        color, text = mark.color, " ".join(mark.label.split())
        x, y = 0, rank * height
        if mark.box:
            x, top, right, bottom = _inside(image, mark.box)
            canvas.rectangle((x, top, right, bottom), outline=color, width=margin)
            y = max(0, top - height)
        width = round(canvas.textlength(text, font)) + 2 * margin
        x = max(0, min(x, image.width - width))
        # A label slides down its box's edge, a little, to keep clear of the better ones.
        for lower in range(y, min(y + 3 * height, image.height - height), margin):
            if not taken[lower : lower + height, x : x + width].any():
                y = lower
                break
        taken[y : y + height, x : x + width] = True
        labels.append((x, y, width, color, text))
    for x, y, width, color, text in reversed(labels):
        canvas.rectangle((x, y, x + width, y + height), fill=color)
        canvas.text((x + margin, y + margin), text, fill="black", font=font)
    return image


def class_color(class_id: int) -> tuple[int, ...]:
    hue = class_id * 0.618034 % 1  # the golden angle keeps neighbouring classes apart
    return tuple(round(255 * part) for part in colorsys.hsv_to_rgb(hue, 0.55, 1))


def _inside(image: Image.Image, box: tuple[float, ...]) -> list[int]:
    """Whole pixels in the picture, the lower corner first, whatever the network gave."""
    corners = np.nan_to_num(np.reshape(box, (2, 2))).clip(0, np.subtract(image.size, 1))
    return [round(value) for value in np.sort(corners, axis=0).ravel().tolist()]


def save(image: Image.Image, path: Path) -> None:
    """As a PNG if the name says so, and otherwise as a JPEG."""
    with writing.staged(path) as scratch:
        if path.suffix.lower() == ".png":
            texts = PngImagePlugin.PngInfo()
            texts.add_text("Comment", SIGNATURE)
            image.save(scratch, "PNG", compress_level=3, pnginfo=texts)
        else:
            image.save(scratch, "JPEG", quality=92, comment=SIGNATURE)


def is_drawing(path: Path) -> bool:
    """Whether `save` wrote the file. One that cannot be read is not known to be ours."""
    try:
        return SIGNATURE.encode() in files.read_bytes(path, _SIGNED_WITHIN)
    except FileError:
        return False
