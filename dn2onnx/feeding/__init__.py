"""Turns pictures into what an export takes, and maps boxes back."""

from pathlib import Path

import numpy as np

from dn2onnx.darknet.network import Network
from dn2onnx.darknet.weights import Array
from dn2onnx.feeding.resize import to_tensor
from dn2onnx.images import read_picture
from dn2onnx.options import Options, Size
from dn2onnx.reference.pictures import PRECROP, size_of, to_picture


def read_tensor(picture: Path, network: Network, options: Options) -> Array:
    pixels = read_picture(picture, network.input.channels)
    return to_tensor(pixels, network.size, options.resize, options.interpolation)


def as_fed(pixels: Array, options: Options, size: Size) -> Array:
    """One picture's share of the input. `size` is the network's."""
    if options.color_order == "bgr" and pixels.shape[2] >= 3:
        pixels = pixels[..., [2, 1, 0, *range(3, pixels.shape[2])]]
    if options.input == "tensor":
        return to_tensor(pixels, size, options.resize, options.interpolation)
    return fit_fixed_picture(pixels, options)


def fit_fixed_picture(pixels: Array, options: Options) -> Array:
    """A picture of another size is first fitted to the one size that the graph takes."""
    if options.picture_size is None or options.picture_size == size_of(pixels):
        return pixels
    tensor = to_tensor(pixels, options.picture_size, _first_fit(options), options.interpolation)
    return np.asarray(np.rint(tensor.transpose(1, 2, 0) * 255), np.uint8)


def undo_feeding(boxes: Array, picture: Size, options: Options, size: Size) -> Array:
    """Boxes as fractions of what `as_fed` made of a picture, in fractions of that picture."""
    if options.input == "tensor":
        return to_picture(boxes, picture, size, options.resize)
    if options.picture_size is None or options.picture_size == picture:
        return boxes
    return to_picture(boxes, picture, options.picture_size, _first_fit(options))


def _first_fit(options: Options) -> str:
    return PRECROP if options.resize == "crop" else options.resize
