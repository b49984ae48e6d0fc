"""Darknet's resize, letterbox and crop, inside the graph."""

from typing import NamedTuple

import numpy as np

from dn2onnx.darknet.layers.base import Shape
from dn2onnx.export.ends.heads import Pair
from dn2onnx.export.ends.resizing import Bytes, Planes, Window
from dn2onnx.export.graph import Graph, Side, Value

_BORDER = 0.5  # the value around a letterboxed image


class Fitted(NamedTuple):
    tensor: Value  # what the first layer reads
    network_size: Pair
    fed_size: Pair  # boxes come out in these pixels
    zoom: Pair | None = None  # the network's size over the size that the picture has inside it


def fit(g: Graph, x: Value, network: Shape) -> Fitted:
    options = g.options
    if options.input == "tensor":
        height, width = g.plane(x, network)
        size = g.floats([width, height])
        return Fitted(_as_rgb(x, network), size, size)

    if g.traits.moves_bytes:
        width, height = options.picture_size or g.sides(x, 2, 1)
        picture: Planes = Bytes(x, width, height, network.channels)
    else:
        # TensorRT takes uint8 only into a Cast, and onnx2tf reads sides rightly only from NCHW.
        planes = x.cast(np.float32).transpose(0, 3, 1, 2)
        width, height = options.picture_size or g.sides(planes, 3, 2)
        picture = Planes(planes, width, height, network.channels)
    inner_w, inner_h = _inner_size(g, width, height, network)
    if options.resize == "crop":  # the whole scaled image is unbounded if the source is narrow
        columns = Window.select_center(g, inner_w, network.width)
        rows = Window.select_center(g, inner_h, network.height)
        is_opencv = options.interpolation == "opencv"
        y = (picture.sample_as_opencv if is_opencv else picture.sample_as_darknet)(columns, rows)
    elif options.interpolation == "opencv":
        y = picture.sample_as_opencv(Window.select_all(g, inner_w), Window.select_all(g, inner_h))
    else:
        y = picture.resized(inner_w, inner_h)
    if options.resize == "letterbox":
        spare_h, spare_w = network.height - inner_h, network.width - inner_w
        top, left = spare_h // 2, spare_w // 2
        y = y.pad([0, 0, top, left], [0, 0, spare_h - top, spare_w - left], 255 * _BORDER)
    y = y / 255.0
    size = g.floats([network.width, network.height])
    zoom = None if options.resize == "stretch" else size / g.floats([inner_w, inner_h])
    return Fitted(_as_rgb(y, network), size, g.floats([width, height]), zoom)


def measure_letterbox_zoom(tensor: Value, network_size: Pair) -> Value:
    """Return the size of a letterboxed tensor over that of its image, [N, 2]: x, then y.

    The border is the rows and the columns that hold nothing but its value.
    """
    g = tensor.graph
    deviation = g.op("Abs", tensor - _BORDER).reduce("Max", 1)
    counts = [
        g.op("Sign", deviation.reduce("Max", axis)).reshape(0, -1).reduce("Sum", 1)
        for axis in (2, 3)
    ]
    return network_size / g.op("Max", g.concat(1, counts), 1.0)


def _as_rgb(x: Value, network: Shape) -> Value:
    if x.graph.options.color_order == "rgb" or network.channels < 3:
        return x
    return x.gather(1, [2, 1, 0, *range(3, network.channels)])


def _inner_size(g: Graph, width: Side, height: Side, network: Shape) -> tuple[Side, Side]:
    if g.options.resize == "stretch":
        return network.width, network.height
    if g.options.resize == "crop":
        shorter = g.minimum(width, height)
        return width * network.width // shorter, height * network.width // shorter
    inner_w = g.minimum(width * network.height // height, network.width)
    inner_h = g.minimum(height * network.width // width, network.height)
    return g.maximum(inner_w, 1), g.maximum(inner_h, 1)
