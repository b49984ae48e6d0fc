"""The output of a [yolo] head, for the rare layer that reads one."""

import numpy as np

from dn2onnx.darknet.layers.heads import Yolo
from dn2onnx.darknet.weights import Array, Params
from dn2onnx.export.graph import Graph, Value
from dn2onnx.export.layers.dispatch import emit


@emit.register
def yolo_output(head: Yolo, g: Graph, params: Params, x: Value) -> Value:
    """Positions are activated and stretched, scores are activated, and sizes pass unchanged."""
    entry = (np.arange(head.input.channels) % (head.classes + 5))[:, None, None]
    scale: Array = np.where(entry < 2, head.scale_xy, 1.0)
    is_size = np.isin(entry, (2, 3))
    activated = x if head.new_coords else g.op("Sigmoid", x)
    y: Value = activated * np.where(is_size, 0.0, scale) + x * np.where(is_size, 1.0, 0.0)
    shifted: Value = y - (scale - 1) / 2
    return shifted
