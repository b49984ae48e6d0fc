"""The nodes of each kind of layer. Importing a module registers its functions with `emit`."""

from dn2onnx.export.layers import pointwise, pooling, recurrent, routing, weighted, yolo
from dn2onnx.export.layers.dispatch import emit, layer_scope

__all__ = [
    "emit",
    "layer_scope",
    "pointwise",
    "pooling",
    "recurrent",
    "routing",
    "weighted",
    "yolo",
]
