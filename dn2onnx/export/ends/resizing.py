"""Darknet's bilinear resize and OpenCV's, inside the graph. Each gives floats [N, C, H, W]."""

from dataclasses import dataclass
from typing import NamedTuple

import numpy as np

from dn2onnx.export.graph import Graph, Side, Value

_LARGE_FROM = 8  # pixels of the picture for each of the result: below, picking rows saves nothing


class Window(NamedTuple):
    """The pixels to compute along one axis of the resized image."""

    length: Side  # of the whole axis
    indices: Value  # float32

    @classmethod
    def select_all(cls, g: Graph, length: Side) -> Window:
        """Return the window that spans an axis of `length` pixels."""
        return cls(length, _indices(g, length))

    @classmethod
    def select_center(cls, g: Graph, length: Side, count: int) -> Window:
        """Return the `count` central pixels of an axis; one that is too short repeats its ends."""
        start = g.maximum(length - count, 0) // 2 - g.maximum(count - length, 0) // 2
        indices = g.vector([start]) + np.arange(count)
        clamped = g.vector([g.minimum(g.maximum(indices, 0), length - 1)])
        return cls(length, clamped.cast(np.float32))


@dataclass
class Planes:
    """A picture in floats, [N, C, H, W]."""

    values: Value
    width: Side
    height: Side
    channels: int

    def rows(self, index: Value) -> Value:
        return self.values.gather(2, index)

    def resized(self, width: Side, height: Side) -> Value:
        g = self.values.graph
        return _bilinear(self.values, g.batch(self.values), self.channels, height, width)

    def sample_as_darknet(self, columns: Window, rows: Window) -> Value:
        """Return a window of what `resized` gives, without computing the rest."""
        g = self.values.graph
        down = _find_darknet_neighbors(g, self.height, rows)
        across = _find_darknet_neighbors(g, self.width, columns)
        upper, lower = self.rows(down.first), self.rows(down.second)
        lines = upper + (lower - upper) * down.weight.reshape(-1, 1)
        lines = lines.transpose(0, 1, 3, 2)  # gathering along the last axis is much slower
        left, right = lines.gather(2, across.first), lines.gather(2, across.second)
        return (left + (right - left) * across.weight.reshape(-1, 1)).transpose(0, 1, 3, 2)

    def sample_as_opencv(self, column_window: Window, row_window: Window) -> Value:
        """Its fixed-point arithmetic, which ONNX's Resize misses by a grey level.

        Runtimes differ in their integer ops, so all is in floats, and stays exact below 2^24.
        """
        g = self.values.graph
        rows = _find_opencv_neighbors(g, self.height, row_window)
        columns = _find_opencv_neighbors(g, self.width, column_window)
        across, down = columns.weight, rows.weight.reshape(-1, 1)

        def shifted(x: Value, bits: int) -> Value:
            return g.op("Floor", x * 2.0**-bits)

        def share(lines: Value, weight: Value) -> Value:
            left, right = lines.gather(3, columns.first), lines.gather(3, columns.second)
            blend = shifted(left * (2048.0 - across) + right * across, 4)
            high = shifted(blend, 7)  # the whole product would need 26 bits
            return shifted(high * weight + shifted((blend - high * 128.0) * weight, 7), 9)

        upper = share(self.rows(rows.first), 2048.0 - down)
        lower = share(self.rows(rows.second), down)
        return shifted(upper + lower + 2.0, 2)


class Bytes(Planes):
    """A picture as it came, [N, H, W, C]. Casting a whole frame may outlast the network."""

    def rows(self, index: Value) -> Value:
        return _as_planes(self.values.gather(1, index))

    def resized(self, width: Side, height: Side) -> Value:
        g = self.values.graph

        def whole() -> Value:
            planes = Planes(_as_planes(self.values), self.width, self.height, self.channels)
            return planes.resized(width, height)

        def by_rows() -> Value:
            return self._resized_by_rows(width, height)

        surplus = self.width * self.height - _LARGE_FROM * width * height
        if isinstance(surplus, int):
            return by_rows() if surplus > 0 else whole()
        return g.either(g.op("Greater", surplus, 0), by_rows, whole)

    def _resized_by_rows(self, width: Side, height: Side) -> Value:
        g = self.values.graph
        rows = _find_darknet_neighbors(g, self.height, Window.select_all(g, height))

        def lines(index: Value) -> Value:
            sides = g.batch(self.values), height, width, self.channels
            picked = self.values.gather(1, index).cast(np.float32)
            return _bilinear(picked, *sides).reshape(0, 0, -1)

        upper, lower = lines(rows.first), lines(rows.second)
        y = upper + (lower - upper) * rows.weight.reshape(-1, 1)
        return y.reshape(0, 0, -1, self.channels).transpose(0, 3, 1, 2)


def _as_planes(pixels: Value) -> Value:
    return pixels.transpose(0, 3, 1, 2).cast(np.float32)


def _bilinear(x: Value, *sides: Side) -> Value:
    sizes = x.graph.vector(sides)
    return x.resize(None, sizes, mode="linear", coordinate_transformation_mode="align_corners")


def _indices(g: Graph, count: Side) -> Value:
    return g.arange(count).cast(np.float32)


class _Neighbours(NamedTuple):
    """Along one axis, the two source pixels of each new one."""

    first: Value
    second: Value
    weight: Value  # the second's: up to 1 for Darknet, and up to 2048 for OpenCV


def _find_darknet_neighbors(g: Graph, source: Side, window: Window) -> _Neighbours:
    last, steps = g.floats([source - 1]), g.floats([g.maximum(window.length - 1, 1)])
    position = window.indices * (last / steps)
    before = g.op("Floor", position)
    first, second = (g.op("Min", x, last).cast(np.int64) for x in (before, before + 1.0))
    return _Neighbours(first, second, weight=position - before)


def _find_opencv_neighbors(g: Graph, source: Side, window: Window) -> _Neighbours:
    old, new = (g.vector([side]).cast(np.float32) for side in (source, window.length))
    position = ((window.indices * 2.0 + 1.0) * old - new) / (new * 2.0)
    before = g.op("Floor", position)
    return _Neighbours(
        first=g.op("Max", before, 0.0).cast(np.int64),
        second=g.op("Min", before + 1.0, old - 1.0).cast(np.int64),
        weight=g.op("Round", (position - before) * 2048.0),
    )
