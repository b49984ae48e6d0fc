"""Optional packages."""

from importlib import import_module
from typing import Any

from dn2onnx.errors import OptionError


def import_extra(module: str, extra: str, needed_by: str) -> Any:
    try:
        return import_module(module)
    except ImportError as error:
        raise OptionError(
            f"{needed_by} needs an optional package ({error}). In dn2onnx's folder, run: "
            f'pip install ".[{extra}]"'
        ) from None
