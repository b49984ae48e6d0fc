"""Holds a file's detections to those that the user's own Darknet printed."""

from dn2onnx.verification.own_darknet.comparing import Comparison
from dn2onnx.verification.own_darknet.testimony import Testimony, read_testimony

__all__ = ["Comparison", "Testimony", "read_testimony"]
