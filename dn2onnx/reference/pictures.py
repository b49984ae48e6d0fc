"""Fits a picture to a network as Darknet does, and maps boxes back."""

from typing import NamedTuple

import numpy as np

from dn2onnx.darknet.weights import Array
from dn2onnx.options import Size

BORDER = 0.5  # the grey around a letterboxed picture
PRECROP = "precrop"  # a fit after which `crop` sees the part that it would have seen without it


class Axis(NamedTuple):
    """For each pixel along one axis, its two neighbours in the picture and the second's weight."""

    first: Array
    second: Array
    weight: Array
    place: slice  # where those pixels go in the network's input


def size_of(pixels: Array) -> Size:
    return Size(width=pixels.shape[1], height=pixels.shape[0])


def to_tensor(pixels: Array, network: Size, resize: str, interpolation: str) -> Array:
    """uint8 [H, W, C] as float32 [C, height, width] from 0 to 1."""
    rows, columns = sample_axes(size_of(pixels), network, resize, interpolation)
    blend = _in_fixed_point if interpolation == "opencv" else _in_floats
    resized = blend(pixels, rows, columns)
    tensor = np.full((pixels.shape[2], network.height, network.width), BORDER, np.float32)
    tensor[:, rows.place, columns.place] = resized.transpose(2, 0, 1) / 255
    return tensor


def _in_floats(pixels: Array, rows: Axis, columns: Axis) -> Array:
    upper, lower = pixels[rows.first].astype(np.float32), pixels[rows.second].astype(np.float32)
    lines = upper + (lower - upper) * rows.weight[:, None, None]
    left, right = lines[:, columns.first], lines[:, columns.second]
    return np.asarray(left + (right - left) * columns.weight[:, None])


def _in_fixed_point(pixels: Array, rows: Axis, columns: Axis) -> Array:
    """As OpenCV resizes bytes: with weights of 11 bits, and cutting digits off where it does."""
    across: Array = np.rint(columns.weight * 2048).astype(np.int32)[:, None]
    down = np.rint(rows.weight * 2048).astype(np.int32)[:, None, None]

    def blended(lines: Array) -> Array:
        left, right = lines.take(columns.first, axis=1), lines.take(columns.second, axis=1)
        return np.asarray((left * (2048 - across) + right * across) >> 4)

    upper = (blended(pixels[rows.first]) * (2048 - down)) >> 16
    lower = (blended(pixels[rows.second]) * down) >> 16
    return np.asarray((upper + lower + 2) >> 2, np.float32)


def to_picture(boxes: Array, picture: Size, network: Size, resize: str) -> Array:
    """Boxes as fractions of the network's input, in fractions of the picture."""
    scale = np.divide(network, _scaled_size(picture, network, resize), dtype=np.float32)
    return np.concatenate([(boxes[:, :2] - 0.5) * scale + 0.5, boxes[:, 2:] * scale], axis=1)


def find_letterbox_zoom(tensor: Array) -> Array:
    """Return the scale of x, y, width and height from a tensor [C, H, W] to the image in it."""
    is_image = (tensor != BORDER).any(axis=0)
    width, height = (max(np.count_nonzero(is_image.any(axis=axis)), 1) for axis in (0, 1))
    return np.array([tensor.shape[2] / width, tensor.shape[1] / height] * 2, np.float32)


def sample_axes(picture: Size, network: Size, resize: str, interpolation: str) -> tuple[Axis, Axis]:
    """The rows and the columns."""
    scaled, crops = _scaled_size(picture, network, resize), resize in ("crop", PRECROP)
    return (
        _sample_axis(picture.height, scaled.height, network.height, crops, interpolation),
        _sample_axis(picture.width, scaled.width, network.width, crops, interpolation),
    )


def _scaled_size(picture: Size, network: Size, resize: str) -> Size:
    """The size to which the whole picture is scaled, before it is padded or cropped."""
    if resize == "stretch":
        return network
    if resize == "crop":
        return _with_shorter_side(picture, network.width)
    if resize == PRECROP:
        return _with_shorter_side(picture, min(network))
    if network.width / picture.width < network.height / picture.height:
        return Size(network.width, max(1, picture.height * network.width // picture.width))
    return Size(max(1, picture.width * network.height // picture.height), network.height)


def _with_shorter_side(picture: Size, side: int) -> Size:
    shorter = min(picture)
    return Size(side * picture.width // shorter, side * picture.height // shorter)


def _sample_axis(source: int, scaled: int, network: int, crops: bool, interpolation: str) -> Axis:
    if crops:  # the middle; an axis that is too short repeats its ends
        index = (np.arange(network) + int((scaled - network) / 2)).clip(0, scaled - 1)
    else:
        index = np.arange(scaled)
    if interpolation == "opencv":  # it aligns the pixels' centres, and Darknet the corner pixels
        position = ((index + 0.5) * (source / scaled) - 0.5).astype(np.float32)
    else:
        position = index.astype(np.float32) * np.float32((source - 1) / max(scaled - 1, 1))
    first = np.floor(position).astype(np.intp)
    margin = (network - len(index)) // 2
    return Axis(
        first=np.maximum(first, 0),
        second=np.minimum(first + 1, source - 1),
        weight=position - first.astype(np.float32),
        place=slice(margin, margin + len(index)),
    )
