"""The nodes of each layout's outputs. `dn2onnx.layouts` declares their names and shapes."""

from collections.abc import Callable
from functools import cached_property

import numpy as np

from dn2onnx.darknet.network import Network
from dn2onnx.export.ends import nms
from dn2onnx.export.ends.heads import Decoded, decode, spread
from dn2onnx.export.ends.pictures import Fitted, measure_letterbox_zoom
from dn2onnx.export.graph import Graph, Value
from dn2onnx.export.layers import layer_scope
from dn2onnx.metadata.tensors import CANDIDATE_BOXES, CANDIDATE_SCORES, LETTERBOX_ZOOM
from dn2onnx.outline import Port


class Results:
    """The network's outputs, and everything that a layout may want of them, made on demand."""

    def __init__(
        self, g: Graph, network: Network, tensors: list[Value], fitted: Fitted, ports: list[Port]
    ) -> None:
        self.g, self.network, self.tensors, self.ports = g, network, tensors, ports
        self._fitted = fitted
        self.nms_inputs: list[Value] = []

    @cached_property
    def by_head(self) -> list[Decoded]:
        decoded = []
        for head, x in zip(self.network.heads, self.tensors, strict=True):
            with layer_scope(self.g, self.network, head):
                decoded.append(decode(head, self.g, x, self._fitted.network_size))
        return decoded

    def _joined(self, parts: list[Value], width: int) -> Value:
        return self.g.concat(1, [part.reshape(0, -1, width) for part in parts])

    def scores(self) -> Value:
        return self._joined([head.scores for head in self.by_head], self.network.classes)

    def centres_and_sizes(self) -> list[Value]:
        """As fractions of what was fed in."""
        centres = self._joined([head.centres for head in self.by_head], 2)
        sizes = self._joined([head.sizes for head in self.by_head], 2)
        zoom = self._fitted.zoom
        return [centres, sizes] if zoom is None else [(centres - 0.5) * zoom + 0.5, sizes * zoom]

    def corners(self) -> Value:
        centres, sizes = self.centres_and_sizes()
        half = sizes * 0.5
        return self.g.concat(2, [centres - half, centres + half])

    def measure_zoom(self) -> Value | None:
        """Return the scale from `corners` to fractions of the image, if the caller letterboxes."""
        if (self.g.options.input, self.g.options.resize) != ("tensor", "letterbox"):
            return None
        zoom = measure_letterbox_zoom(self._fitted.tensor, self._fitted.network_size)
        return self.g.name(zoom, LETTERBOX_ZOOM)

    def in_pixels(self, boxes: Value, rows: int | None = None) -> Value:
        """`rows` is how many there are, if not all of the network's."""
        size = self._fitted.fed_size
        if isinstance(size, Value):
            return boxes * self.g.concat(0, [size, size])
        return boxes * spread(np.tile(size, 2), rows or self.network.boxes, 4)


def _raw(r: Results) -> list[Value]:
    pairs = zip(r.tensors, r.ports, strict=True)
    return [x.reshape(0, -1) if len(port.shape) == 2 else x for x, port in pairs]


def _decoded(r: Results) -> list[Value]:
    return [r.in_pixels(r.corners()), r.scores()]


def _nms(r: Results) -> list[Value]:
    corners = r.g.name(r.corners(), CANDIDATE_BOXES)
    scores = r.g.name(r.scores(), CANDIDATE_SCORES)
    r.nms_inputs = [corners, scores]
    boxes = None if r.g.options.size == "dynamic" else r.network.boxes
    exponent = r.network.heads[-1].nms_exponent
    with r.g.scope("nms"):
        zoom = None if exponent is None else r.measure_zoom()
        kept = nms.suppress(corners, scores, boxes, r.network.classes, exponent, zoom)
    in_pixels = r.in_pixels(kept.corners, r.g.options.max_detections)
    return [in_pixels, kept.scores, kept.classes, kept.total]


def _deepstream(r: Results) -> list[Value]:
    scores = r.scores()
    best_score = scores.reduce("Max", 2)
    best_class = r.g.op("ArgMax", scores, axis=2).cast(np.float32)
    return [r.g.concat(2, [r.in_pixels(r.corners()), best_score, best_class])]


def _ultralytics(r: Results) -> list[Value]:
    boxes = r.in_pixels(r.g.concat(2, r.centres_and_sizes()))
    return [r.g.concat(2, [boxes, r.scores()]).transpose(0, 2, 1)]


def _boxes_confs(r: Results) -> list[Value]:
    return [r.corners().reshape(0, -1, 1, 4), r.scores()]


def _opencv(r: Results) -> list[Value]:
    batch = [] if r.g.options.batch == 1 else [0]
    return [
        r.g.concat(3, parts).reshape(*batch, head.boxes, 5 + head.classes)
        for head, parts in zip(r.network.heads, r.by_head, strict=True)
    ]


WRITERS: dict[str, Callable[[Results], list[Value]]] = {
    "raw": _raw,
    "decoded": _decoded,
    "nms": _nms,
    "deepstream": _deepstream,
    "ultralytics": _ultralytics,
    "boxes-confs": _boxes_confs,
    "opencv": _opencv,
}
