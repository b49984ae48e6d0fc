"""The number formats of an export: one module for each, with its plan and its standard."""

from importlib import import_module

from dn2onnx.options import PrecisionName
from dn2onnx.precision.base import Job, Precision
from dn2onnx.precision.standard import Standard

__all__ = ["Job", "Precision", "Standard", "get"]


def get(name: PrecisionName) -> Precision:
    precision: Precision = import_module(f"{__name__}.{name}").PRECISION
    return precision
