"""A picture twice: with its truths, and with what was detected."""

import io

import numpy as np

from dn2onnx import images
from dn2onnx.detection.mistakes import BadPicture
from dn2onnx.reference.boxes import to_corners

RIGHT, MISSED, FALSE_ALARM = (94, 224, 148), (255, 196, 61), (255, 112, 112)
_SIDE = 640


def truths_and_detections(bad: BadPicture, names: list[str]) -> tuple[bytes, bytes]:
    """As JPEGs, with the mistakes on top."""
    image = images.to_image(images.read_picture(bad.path))
    scale = _SIDE / max(image.size)
    image = image.resize((max(1, round(image.width * scale)), max(1, round(image.height * scale))))
    pixels, sides = np.asarray(image), np.tile(image.size, 2)
    truth, found = bad.matches.truth, bad.matches.found

    boxes = (to_corners(truth[:, 1:]) * sides).tolist()
    truths = [
        images.Mark(tuple(box), MISSED if is_missed else RIGHT, names[int(class_id)])
        for box, class_id, is_missed in zip(boxes, truth[:, 0], bad.matches.missed, strict=True)
    ]
    boxes = (to_corners(found.boxes) * sides).tolist()
    rows = zip(boxes, found.classes, found.scores, bad.matches.hits, strict=True)
    detections = [
        images.Mark(tuple(box), RIGHT if is_hit else FALSE_ALARM, f"{names[class_id]} {score:.0%}")
        for box, class_id, score, is_hit in rows
    ]
    return _drawn(pixels, truths), _drawn(pixels, detections)


def _drawn(pixels: images.Pixels, marks: list[images.Mark]) -> bytes:
    buffer = io.BytesIO()
    mistakes_first = sorted(marks, key=lambda mark: mark.color == RIGHT)
    images.draw(pixels, mistakes_first).save(buffer, "JPEG", quality=80)
    return buffer.getvalue()
