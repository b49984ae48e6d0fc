"""Wide 3x3 convolutions by Winograd's method, in standard ops, for runtimes on a CPU.

A tile of 4x4 outputs takes 36 products for each pair of channels, where a convolution takes 144.
Tensors here are rows, [pixels, channels], so that cutting tiles moves whole rows.
"""

import math
from collections.abc import Sequence
from dataclasses import replace
from functools import cache, partial
from itertools import product
from typing import NamedTuple

import numpy as np

from dn2onnx.darknet.layers import Layer
from dn2onnx.darknet.layers.base import Shape
from dn2onnx.darknet.layers.routing import Route, Shortcut
from dn2onnx.darknet.layers.weighted import Convolution
from dn2onnx.darknet.model import Model
from dn2onnx.darknet.weights import Array
from dn2onnx.export.graph import Graph, Value
from dn2onnx.export.layers.weighted import affine
from dn2onnx.export.plans.base import Plan
from dn2onnx.metadata.tensors import ROWS
from dn2onnx.metadata.trace import LayerTrace

_POINTS = (0, 0.625, -0.625, 1.5, -1.5)  # these round less than the usual 0, ±1 and ±2
_EXACT_POINTS = (0, 1, -1)  # for tiles of 2, whose transforms then only add, subtract and halve
_DEPTH = 512  # channels in one product; deeper ones fall out of the cache


def _is_dense(layer: Layer, size: int) -> bool:
    return (
        isinstance(layer, Convolution)
        and (layer.size, layer.padding, layer.strides) == (size, size // 2, (1, 1))
        and layer.groups == layer.dilation == 1
        and not (layer.binary_weights or layer.blur)
    )


def _is_wide(layer: Layer, largest_tile: int) -> bool:
    """The transforms cost by the channel, and the products save by the pair of channels."""
    (channels, height, width), filters = layer.input, layer.output.channels
    least_width, least_work = (30, 1e7) if largest_tile > 2 else (60, 4e7)
    return (
        min(height, width) >= 13
        and channels * filters >= least_width * (channels + filters)
        and channels * filters * height * width >= least_work
    )


def _is_worth_tiling(layer: Layer, largest_tile: int) -> bool:
    needs_channels_together = layer.activation.startswith("normalize")
    return _is_dense(layer, 3) and _is_wide(layer, largest_tile) and not needs_channels_together


def _can_follow(layer: Layer, in_rows: set[int]) -> bool:
    """Whether the layer can take rows and give rows, if those layers give them."""
    from_rows = [source in in_rows for source in layer.sources]
    if isinstance(layer, Shortcut):
        is_plain_sum = not layer.stored and len(set(layer.inputs)) == 1
        return is_plain_sum and any(from_rows)
    joins = isinstance(layer, Route) and not layer.joins_flat and layer.groups == 1
    return (joins or _is_dense(layer, 1)) and all(from_rows)


class Winograd(Plan):
    """Layers between the wide convolutions stay in rows too, where that is as simple."""

    def __init__(self, model: Model, batch: int, tile_sides: Sequence[int]) -> None:
        super().__init__(model)
        self._batch, self._tile_sides = batch, tile_sides
        live = model.network.live
        tiled = {layer.index for layer in live if _is_worth_tiling(layer, max(tile_sides))}
        with_followers = set(tiled)
        for layer in live:
            if _can_follow(layer, with_followers):
                with_followers.add(layer.index)

        def work(indices: set[int]) -> int:
            return sum(layer.multiply_adds for layer in live if layer.index in indices)

        # Following saves changes of layout, but a 1x1 convolution runs a little slower in rows.
        self._in_rows = with_followers if work(with_followers) < 1.3 * work(tiled) else tiled

    def name(self, layer: Layer) -> str:
        return layer.name + ROWS if layer.index in self._in_rows else layer.name

    def trace(self, layer: Layer, y: Value) -> LayerTrace:
        return replace(super().trace(layer, y), in_rows=layer.index in self._in_rows)

    def plain(self, index: int, x: Value) -> Value:
        if index not in self._in_rows:
            return x
        channels, height, width = self.model.network.shape_of(index)
        image = partial(x.reshape, -1, height, width, channels)
        return x.graph.once((x, "image"), lambda: image().transpose(0, 3, 1, 2))

    def _rows(self, index: int, x: Value) -> Value:
        if index in self._in_rows:
            return x
        channels = self.model.network.shape_of(index).channels
        return x.graph.once((x, ROWS), lambda: x.transpose(0, 2, 3, 1).reshape(-1, channels))

    def write(self, layer: Layer, g: Graph, *inputs: Value) -> Value:
        arrange = self._rows if layer.index in self._in_rows else self.plain
        inputs = tuple(map(arrange, layer.sources, inputs, strict=True))
        if layer.index not in self._in_rows or not isinstance(layer, Convolution):
            return super().write(layer, g, *inputs)
        params = self.model.params[layer.index]
        if layer.size == 1:
            return affine(layer, g, params, inputs[0], partial(_by_pixel, layer))
        tiling = _best_tiling(layer.input, self._batch, self._tile_sides)
        goes_left = _tiles_go_left(layer, tiling)
        # [parts, taps, filters, depth], with the last two swapped for a product's right side.
        kernels = params["weights"].reshape(layer.filters, _parts(layer), -1, 9)
        kernels = kernels.transpose((1, 3, 2, 0) if goes_left else (1, 3, 0, 2))
        apply, filter_axis = partial(_by_tile, layer, tiling), 3 if goes_left else 2
        # onnxruntime fuses the activation with the last product, so it comes before pixels move.
        y = affine(layer, g, params | {"weights": kernels}, inputs[0], apply, filter_axis)
        tile, place = tiling.pixels()
        if goes_left:
            return y.reshape(-1, layer.filters).gather(0, place * tiling.tiles + tile)
        y = y.reshape(-1, tiling.tiles).transpose(1, 0).reshape(-1, layer.filters)
        return y.gather(0, tile * tiling.tall * tiling.wide + place)


class _Tiling(NamedTuple):
    """The picture is cut into bands, laid end to end with one column of padding between them."""

    shape: Shape
    batch: int
    tall: int
    wide: int

    @property
    def bands(self) -> int:
        return math.ceil(self.shape.height / self.tall)

    @property
    def tiles(self) -> int:
        columns = self.batch * self.bands * (self.shape.width + 1) - 1
        return math.ceil(columns / self.wide)

    def sources(self) -> Array:
        """The row of each [place in a tile, tile]; padding reads one more row, of zeros."""
        _, height, width = self.shape
        dy, dx, tile = np.indices((self.tall + 2, self.wide + 2, self.tiles), sparse=True)
        band, x = np.divmod(tile * self.wide + dx - 1, width + 1)
        picture, band = np.divmod(band, self.bands)
        y = band * self.tall + dy - 1
        inside = (y >= 0) & (y < height) & (x < width) & (picture < self.batch)
        rows = np.where(inside, (picture * height + y) * width + x, self.batch * height * width)
        return rows.reshape(-1, self.tiles)

    def pixels(self) -> tuple[Array, Array]:
        """Each pixel's tile, and its place among that tile's outputs."""
        picture, y, x = np.indices((self.batch, *self.shape.plane)).reshape(3, -1)
        band, dy = np.divmod(y, self.tall)
        tile, dx = np.divmod((picture * self.bands + band) * (self.shape.width + 1) + x, self.wide)
        return tile, dy * self.wide + dx


def _best_tiling(shape: Shape, batch: int, tile_sides: Sequence[int]) -> _Tiling:
    def cost(tiling: _Tiling) -> int:
        # Products run 16 tiles at a time, and reading the weights costs as much as one such step.
        return (tiling.tall + 2) * (tiling.wide + 2) * (math.ceil(tiling.tiles / 16) + 1)

    return min((_Tiling(shape, batch, *sides) for sides in product(tile_sides, repeat=2)), key=cost)


def _tiles_go_left(layer: Convolution, tiling: _Tiling) -> bool:
    """onnxruntime reads a product's left side in place and copies its right: the smaller one."""
    return 2 * tiling.tiles >= layer.filters


def _parts(layer: Convolution) -> int:
    """Into how many products its input channels are divided."""
    channels = layer.input.channels
    fewest = math.ceil(channels / _DEPTH)
    return next((n for n in range(fewest, 2 * fewest) if channels % n == 0), 1)


def _by_pixel(layer: Convolution, x: Value, weights: Value, bias: Value | None) -> Value:
    return x.graph.op("Gemm", x, weights.reshape(layer.filters, -1), bias, transB=1)


class _Transforms(NamedTuple):
    """Along one axis."""

    to_points: Array
    kernel_to_points: Array
    from_points: Array


@cache
def _transforms(outputs: int) -> _Transforms:
    """Toom-Cook, transposed."""
    points = _EXACT_POINTS if outputs == 2 else _POINTS[: outputs + 1]

    def values_at_points(terms: int) -> Array:
        return np.vstack([np.vander(points, terms, increasing=True), np.eye(terms)[-1]])

    inverse = np.linalg.inv(values_at_points(outputs + 2))
    return _Transforms(inverse.T, values_at_points(3), values_at_points(outputs).T)


def _by_tile(
    layer: Convolution, tiling: _Tiling, x: Value, weights: Value, bias: Value | None
) -> Value:
    """[outputs of a tile, tiles * filters], or filters * tiles if the tiles go right."""
    g, channels, filters = x.graph, layer.input.channels, layer.filters
    down, across = _transforms(tiling.tall), _transforms(tiling.wide)
    _, kernel_to_points, from_points = map(np.kron, down, across, strict=True)
    sources = tiling.sources()
    points, tiles = sources.shape
    parts = _parts(layer)
    depth = channels // parts

    # A runtime computes this once as it loads, so the file keeps the weights' small form.
    # It is a single node, because each step's result stays in memory.
    kernels = g.op("Conv", weights, kernel_to_points[..., None, None])

    x = g.concat(0, [x, g.constant(np.zeros((1, channels)), x.dtype)]).reshape(-1, depth)
    x = x.gather(0, sources * parts + np.arange(parts)[:, None, None])
    x = x.reshape(parts, tiling.tall + 2, -1)
    x = g.op("MatMul", down.to_points, x).reshape(parts * (tiling.tall + 2), tiling.wide + 2, -1)
    x = g.op("MatMul", across.to_points, x).reshape(parts, points, tiles, depth)
    assert bias  # batch norm is folded
    if _tiles_go_left(layer, tiling):
        y = g.op("MatMul", x, kernels)
        bias = g.op("Expand", bias, [tiles, filters])
    else:
        y = g.op("MatMul", kernels, x.transpose(0, 1, 3, 2))
        bias = g.op("Expand", bias.reshape(-1, 1), [filters, tiles])
    y = y.reshape(points * parts, -1)
    return g.op("Gemm", np.tile(from_points, parts), y, bias.reshape(-1))
