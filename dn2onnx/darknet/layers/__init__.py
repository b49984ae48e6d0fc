"""One frozen dataclass for each kind of layer: its keys, its shape rule and its stored arrays."""

from dn2onnx.darknet.layers import heads, pointwise, pooling, recurrent, routing, weighted
from dn2onnx.darknet.layers.base import KINDS, Layer

__all__ = ["KINDS", "Layer", "heads", "pointwise", "pooling", "recurrent", "routing", "weighted"]
