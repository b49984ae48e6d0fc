"""Converts Darknet models to ONNX, and proves that the result computes what Darknet computes."""

from importlib import import_module
from typing import TYPE_CHECKING, Any

from dn2onnx.errors import (
    CfgError,
    Dn2OnnxError,
    Dn2OnnxWarning,
    FileError,
    OptionError,
    ParityError,
    WeightsError,
)

if TYPE_CHECKING:
    from dn2onnx.commands.bench import Timing, bench
    from dn2onnx.commands.convert import Conversion, convert
    from dn2onnx.commands.evaluate import evaluate, rank
    from dn2onnx.commands.inspect import ExportSummary, NetworkSummary, inspect
    from dn2onnx.commands.verify import verify
    from dn2onnx.detection.detector import Detection, Detector, VideoFrame
    from dn2onnx.detection.evaluation import Evaluation
    from dn2onnx.options import ConvertOptions
    from dn2onnx.verification import Verification

__version__ = "0.2.0"
__all__ = [
    "CfgError",
    "Conversion",
    "ConvertOptions",
    "Detection",
    "Detector",
    "Dn2OnnxError",
    "Dn2OnnxWarning",
    "Evaluation",
    "ExportSummary",
    "FileError",
    "NetworkSummary",
    "OptionError",
    "ParityError",
    "Timing",
    "Verification",
    "VideoFrame",
    "WeightsError",
    "bench",
    "convert",
    "evaluate",
    "inspect",
    "rank",
    "verify",
]

# onnx takes half a second to import, so each of these loads on first use.
_HOMES = {
    "commands.bench": ("Timing", "bench"),
    "commands.convert": ("Conversion", "convert"),
    "commands.evaluate": ("evaluate", "rank"),
    "commands.inspect": ("ExportSummary", "NetworkSummary", "inspect"),
    "commands.verify": ("verify",),
    "detection.detector": ("Detection", "Detector", "VideoFrame"),
    "detection.evaluation": ("Evaluation",),
    "options": ("ConvertOptions",),
    "verification": ("Verification",),
}

if not TYPE_CHECKING:

    def __getattr__(name: str) -> Any:
        for module, names in _HOMES.items():
            if name in names:
                return getattr(import_module(f"{__name__}.{module}"), name)
        raise AttributeError(f"module {__name__!r} has no attribute {name!r}")

    def __dir__() -> list[str]:
        return [*__all__, "__version__"]
