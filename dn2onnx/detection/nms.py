"""The reference's NMS, a block of boxes at a time, since a NumPy call for each box is slow."""

import numpy as np

from dn2onnx.reference.boxes import Found, overlaps

_BLOCK = 96


def suppress(found: Found, limit: float, exponent: float | None) -> Found:
    by_class = np.argsort(found.classes, kind="stable")
    boxes, _, classes = found.take(by_class)
    alive = np.ones(len(boxes), bool)
    for start in range(0, len(boxes), _BLOCK):
        end = min(start + _BLOCK, len(boxes))
        # The block's boxes can remove those that follow them, up to the end of its last class.
        reach = np.searchsorted(classes, classes[end - 1], "right")
        rivals = start + np.flatnonzero(alive[start:reach])
        block = rivals[rivals < end]
        removes = overlaps(boxes[block], boxes[rivals], exponent) > limit
        removes &= (classes[block, None] == classes[rivals]) & (block[:, None] < rivals)
        removed = np.zeros(len(rivals), bool)
        for row in np.flatnonzero(removes.any(axis=1)):
            if not removed[row]:
                removed |= removes[row]
        alive[rivals[removed]] = False
    return found.take(np.sort(by_class[alive]))
