"""Darknet's per-class NMS with outputs of a fixed shape, for any overlap measure.

ONNX's NonMaxSuppression knows only plain IoU, and its data-dependent shape stops TensorRT-RTX.
Here a Loop takes the best candidate left and removes those that it overlaps. That is exact, and
costs one short step for each detection where an overlap matrix would cost a million pairs.
"""

from typing import NamedTuple

import numpy as np

from dn2onnx.export.graph import Graph, Operand, Side, Value, describe


class Kept(NamedTuple):
    """[N, M, ...], best first, and zero after the first `total`."""

    corners: Value
    scores: Value
    classes: Value
    total: Value


def suppress(
    corners: Value,
    scores: Value,
    boxes: int | None,
    classes: int,
    exponent: float | None,
    zoom: Value | None,
) -> Kept:
    """`corners` are [N, boxes, 4] and `scores` [N, boxes, classes]; `boxes` is None if dynamic.

    Darknet measures distances in fractions of the image, to which `zoom` [N, 2] scales `corners`.
    """
    g, options = scores.graph, scores.graph.options
    room = options.nms_candidates
    if boxes is None:  # TopK fails on too short a list
        corners, scores = (x.pad([0, 0, 0], [0, room, 0]) for x in (corners, scores))
    ranked: Side = boxes or room
    if boxes is None or boxes > room or g.traits.shapes_follow_data:
        # The best pairs lie among the boxes with the best top score, which are far quicker to rank.
        top_scores = scores.reduce("Max", 2, keep=False)
        ranked, _, best = _top_passing(top_scores, g.minimum(ranked, room))
        corners, scores = _rows(corners, best, 4), _rows(scores, best, classes)

    all_pairs = ranked * classes
    count, scores, pairs = _top_passing(scores.reshape(0, all_pairs), g.minimum(room, all_pairs))
    box = pairs // classes
    labels, corners = pairs - box * classes, _rows(corners, box, 4)
    scores = g.op("Where", g.op("Greater", scores, options.score_threshold), scores, 0.0)

    rows = g.minimum(options.max_detections, count)
    scaled = corners if zoom is None else corners * g.concat(1, [zoom, zoom]).reshape(0, 1, 4)
    scores, total = _survivors(g, scaled, scores, labels, count, exponent)
    scores, order = _top(scores, rows)
    valid = g.op("Greater", scores, 0.0)
    corners = corners.reshape(-1, 4).gather(0, _in_batch(order, corners).reshape(-1))
    corners = g.op("Where", valid.reshape(-1, 1), corners, 0.0).with_shape(rows, 4)
    labels = g.op("GatherElements", labels, order, axis=1).cast(np.float32)
    labels = g.op("Where", valid, labels, 0.0)
    if spare := options.max_detections - rows:
        corners = corners.pad([0, 0, 0], [0, spare, 0])
        scores, labels = (x.pad([0, 0], [0, spare]) for x in (scores, labels))
    return Kept(corners, scores, labels.cast(np.int32), total.cast(np.int32))


def _top_passing(scores: Value, room: Side) -> tuple[Side, Value, Value]:
    """How many it takes, their scores and their places.

    Scores that do not pass are raised to the threshold, since ties take no time to rank.
    """
    g, threshold, count = scores.graph, scores.graph.options.score_threshold, room
    if g.traits.shapes_follow_data:
        passing = g.op("Greater", scores, threshold).cast(np.float32).reduce("Sum", 1, keep=False)
        count = g.minimum(g.maximum(passing.reduce("Max", 0).cast(np.int64), 1), room)
    best, places = _top(g.op("Max", scores, threshold), count)
    return count, best, places


def _top(x: Value, count: Side) -> list[Value]:
    return x.graph.node("TopK", [x, x.graph.vector([count])], [x.dtype, np.int64], axis=1)


def _rows(x: Value, index: Value, width: int) -> Value:
    """Rows [N, n] of a table [N, rows, width]."""
    return x.reshape(-1, width).gather(0, _in_batch(index, x))


def _in_batch(index: Value, table: Value) -> Value:
    """Each picture's rows by their place in the whole batch."""
    g = table.graph
    if g.options.batch == 1:
        return index
    batch, rows = g.sides(table, 0, 1)
    first: Value = g.arange(batch).reshape(-1, 1) * rows
    return index + first


class _Boxes(NamedTuple):
    """Each is [N, count]. Converters guess at the layout of a higher rank, and get it wrong."""

    left: Value
    top: Value
    right: Value
    bottom: Value
    area: Value
    label: Value


def _survivors(
    g: Graph, corners: Value, scores: Value, labels: Value, count: Side, exponent: float | None
) -> list[Value]:
    """`scores` with 0 for the candidates that NMS removes, and how many it keeps."""
    left, top, right, bottom = (x.reshape(-1, count) for x in corners.slices(2, 1, 1, 1, 1))
    area = (right - left) * (bottom - top)
    zeros: Value = scores * 0.0
    boxes = _Boxes(left, top, right, bottom, area, labels.cast(np.float32))
    start = [*boxes, scores, zeros, zeros.slice(1, 0, 1)]  # pnnx drops unused outputs at the end

    places = np.arange(count) if isinstance(count, int) else g.arange(count)

    # The boxes pass through as state, since converters lose what a loop reads from outside.
    with g.subgraph("suppress") as body:
        step, going = g.fresh("step", np.int64), g.fresh("going", bool)
        *columns, waiting, kept, total = state = [g.fresh("state", np.float32) for _ in start]
        index = g.op("ArgMax", waiting, axis=1)
        boxes = _Boxes(*columns)
        best = _Boxes(*(g.op("GatherElements", x, index, axis=1) for x in boxes))
        overlaps = g.op("Greater", _overlap(g, boxes, best, exponent), g.options.iou_threshold)
        is_best = g.op("Equal", index, places)
        is_duplicate = g.op("And", overlaps, g.op("Equal", boxes.label, best.label))
        now_waiting = g.op("Where", g.op("Or", is_best, is_duplicate), 0.0, waiting)
        now_kept = kept + is_best.cast(np.float32) * waiting  # a Where takes longer
        goes_on = g.op("Greater", now_waiting.reduce("Max", 0, 1, keep=False), 0.0)
        now_total = total + g.op("Sign", g.op("GatherElements", waiting, index, axis=1))
        next_state = [*(g.op("Identity", x) for x in boxes), now_waiting, now_kept, now_total]

    width = count if isinstance(count, int) else "candidates"
    shapes = [[g.options.batch_axis, 1 if x is total else width] for x in state]
    body.input.extend(
        [describe(step, []), describe(going, []), *map(describe, state, shapes, strict=True)]
    )
    body.output.extend([describe(goes_on, []), *map(describe, next_state, shapes, strict=True)])
    operands: list[Operand] = [g.options.max_detections, g.constant(True, bool), *start]
    *_, kept, total = g.node("Loop", operands, [np.float32] * len(start), body=body)
    return [kept.with_shape(count), total.with_shape()]  # shapes are not inferred through a loop


def _overlap(g: Graph, boxes: _Boxes, best: _Boxes, exponent: float | None) -> Value:
    width = g.op("Min", boxes.right, best.right) - g.op("Max", boxes.left, best.left)
    height = g.op("Min", boxes.bottom, best.bottom) - g.op("Max", boxes.top, best.top)
    shared = g.op("Relu", width) * g.op("Relu", height)
    iou: Value = shared / (boxes.area + best.area - shared)
    if exponent is None:
        return iou
    across = (boxes.left + boxes.right - (best.left + best.right)) * 0.5
    down = (boxes.top + boxes.bottom - (best.top + best.bottom)) * 0.5
    width = g.op("Max", boxes.right, best.right) - g.op("Min", boxes.left, best.left)
    height = g.op("Max", boxes.bottom, best.bottom) - g.op("Min", boxes.top, best.top)
    distance = (across * across + down * down) / (width * width + height * height)
    return iou - g.op("Pow", distance, exponent)
