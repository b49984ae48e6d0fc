"""What Darknet computes, in NumPy alone. It shares facts with the exporter, never arithmetic.

Tensors are float32 [batch, channels, height, width]; a flat one is [batch, values, 1, 1].
"""

from dn2onnx.reference import heads, pointwise, pooling, recurrent, routing, weighted
from dn2onnx.reference.network import forward, run, walk
from dn2onnx.reference.recurrent import time_step

__all__ = [
    "forward",
    "heads",
    "pointwise",
    "pooling",
    "recurrent",
    "routing",
    "run",
    "time_step",
    "walk",
    "weighted",
]
