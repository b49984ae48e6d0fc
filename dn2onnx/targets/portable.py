"""Any program that runs ONNX."""

from dn2onnx.targets.base import Target

TARGET = Target()
