"""What a precision's module provides, and what it is given."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from pathlib import Path

from dn2onnx.darknet.model import Model
from dn2onnx.export import Plan
from dn2onnx.options import Options, Traits
from dn2onnx.precision.standard import Standard
from dn2onnx.progress import Progress


@dataclass(frozen=True, kw_only=True)
class Job:
    model: Model
    options: Options
    traits: Traits
    pictures: Sequence[Path]  # to calibrate on
    scratch: Path  # a folder that may hold trials for a while
    progress: Progress


@dataclass(frozen=True, kw_only=True)
class Precision:
    plan: Callable[[Job], Plan]  # raises OptionError for options that do not suit it
    standard: Standard
    needs_calibration: bool = False
