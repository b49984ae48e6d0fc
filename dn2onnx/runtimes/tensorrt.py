"""TensorRT. Files are tuned for it, but dn2onnx does not run them there."""

from dn2onnx.options import Traits
from dn2onnx.runtimes.base import Runtime

RUNTIME = Runtime(traits=Traits(symmetric_int8=True, fuses_mish=True), newest_opset=24)
