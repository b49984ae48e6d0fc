"""How ONNX says what Darknet computes.

`layers/` writes each layer's nodes, `ends/` what comes before and after the network, and a plan
from `plans/` may write a layer in another way.
"""

from dn2onnx.export.model import Export, build_model, check
from dn2onnx.export.plans.base import Plan
from dn2onnx.export.writer import write

__all__ = ["Export", "Plan", "build_model", "check", "write"]
