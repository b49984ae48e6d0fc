"""What dn2onnx raises. Anything else that escapes is a bug and keeps its traceback."""

import warnings
from collections.abc import Iterator
from contextlib import contextmanager
from contextvars import ContextVar

_WARNED: ContextVar[list[str] | None] = ContextVar("warned", default=None)


class Dn2OnnxError(Exception):
    """The base of every error that a user can mend."""


class CfgError(Dn2OnnxError):
    """A cfg that cannot be converted."""


class WeightsError(Dn2OnnxError):
    """A weights file that is damaged or does not fit its cfg."""


class OptionError(Dn2OnnxError):
    """An option that is invalid, or that does not suit the model or another option."""


class FileError(Dn2OnnxError):
    """Any other file that cannot be read or written: names, labels, pictures, ONNX."""


class ParityError(Dn2OnnxError):
    """An ONNX file does not compute what Darknet computes."""


class Dn2OnnxWarning(UserWarning):
    """Something in the input was odd, but its meaning was clear."""


def warn(message: str) -> None:
    if (warned := _WARNED.get()) is not None and message not in warned:
        warned.append(message)
    warnings.warn(message, Dn2OnnxWarning, stacklevel=2)


@contextmanager
def noting_warnings() -> Iterator[list[str]]:
    """They are still raised. Unlike `catch_warnings`, this leaves other threads alone."""
    warned: list[str] = []
    token = _WARNED.set(warned)
    try:
        yield warned
    finally:
        _WARNED.reset(token)
