"""Made-up inputs for decoders and NMS. Most pictures leave nearly all scores near 0."""

from collections.abc import Iterator

import numpy as np

from dn2onnx.darknet.layers.heads import Head
from dn2onnx.darknet.weights import Array
from dn2onnx.options import Options
from dn2onnx.reference.heads import Candidates

_FEW = 300  # pairs of a box and a class
_FEW_ROUNDS = 1200  # such pairs in all, so that a network with few boxes gets more scenes


def logits(head: Head, rng: np.random.Generator) -> Array:
    return rng.normal(0, 1.5, head.input).astype(np.float32)


def scenes(
    boxes: int, classes: int, options: Options, rng: np.random.Generator
) -> Iterator[Candidates]:
    """Some leave NMS room, to show its thresholds. One fills its rows, and one its candidates."""
    few = min(_FEW, options.max_detections, boxes)
    for _ in range(min(_FEW_ROUNDS // few, 8)):
        yield _scene(boxes, classes, rng, pairs=few, objects=few // 8 + 1, rival_classes=2)
    many = 2 * options.nms_candidates
    yield _scene(boxes, classes, rng, pairs=many, objects=boxes, rival_classes=classes)
    yield _scene(boxes, classes, rng, pairs=many, objects=4, rival_classes=3)


def _scene(
    boxes: int, classes: int, rng: np.random.Generator, pairs: int, objects: int, rival_classes: int
) -> Candidates:
    """Boxes scatter around the objects, so that they overlap by all amounts."""
    centres, sizes = rng.random((objects, 2)), rng.uniform(0.05, 0.4, (objects, 2))
    around = rng.integers(objects, size=boxes)
    centres = centres[around] + sizes[around] * rng.normal(0, 0.15, (boxes, 2))
    sizes = sizes[around] * np.exp(rng.normal(0, 0.15, (boxes, 2)))
    scores = np.zeros((boxes, classes), np.float32)
    rivals = rng.permutation(classes)[:rival_classes]
    scores[rng.integers(boxes, size=pairs), rng.choice(rivals, pairs)] = rng.random(pairs)
    return Candidates(np.hstack([centres, sizes]).astype(np.float32), scores)
