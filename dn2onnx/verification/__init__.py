"""Holds an ONNX file to the NumPy reference. docs/verify.md explains the method."""

from dn2onnx.verification.judge import Terms
from dn2onnx.verification.report import Check, Verification
from dn2onnx.verification.run import Verifier, options_of

__all__ = ["Check", "Terms", "Verification", "Verifier", "options_of"]
