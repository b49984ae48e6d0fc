"""A program that calls onnxruntime's CPU provider."""

from dn2onnx.targets.base import Target


class OnnxRuntime(Target):
    runtime = "onnxruntime"


TARGET = OnnxRuntime()
