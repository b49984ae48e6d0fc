"""Readers for the JSON values in a record. Each returns its value typed, or raises ValueError."""

import base64
from collections.abc import Callable
from typing import Any

import numpy as np

from dn2onnx.darknet.weights import Array

type Reader[T] = Callable[[Any], T]


class UnknownChoiceError(ValueError):
    """A well-formed value that a later release may have written."""


def _expect(holds: bool, what: str, value: object) -> None:
    if not holds:
        raise ValueError(f"expected {what}, not {repr(value)[:60]}")


def integer(value: Any) -> int:
    _expect(type(value) is int and abs(value) < 2**31, "a whole number", value)
    return int(value)


def count(value: Any) -> int:
    _expect(integer(value) > 0, "a number above 0", value)
    return int(value)


def number(value: Any) -> float:
    _expect(type(value) in (int, float) and abs(value) < 1e38, "a number", value)
    return float(value)


def flag(value: Any) -> bool:
    _expect(type(value) is bool, "true or false", value)
    return bool(value)


def text(value: Any) -> str:
    _expect(type(value) is str, "text", value)
    return str(value)


def floats(value: Any) -> Array:
    return np.frombuffer(base64.b64decode(text(value)), "<f4")


def encode_floats(array: Array) -> str:
    return base64.b64encode(array.astype("<f4").tobytes()).decode()


def mapping(value: Any) -> dict[str, Any]:
    _expect(type(value) is dict, "an object", value)
    return dict(value)


def parents(value: Any) -> tuple[int, ...]:
    """Of a tree's classes."""
    found = items(integer)(value)
    in_order = all(-1 <= parent < index for index, parent in enumerate(found))
    _expect(in_order, "each parent before its children", value)
    return found


def one_of(*choices: str) -> Reader[str]:
    def read(value: Any) -> str:
        if text(value) not in choices:
            raise UnknownChoiceError(repr(value[:60]))
        return str(value)

    return read


def optional[T](reader: Reader[T]) -> Reader[T | None]:
    return lambda value: None if value is None else reader(value)


def items[T](reader: Reader[T], length: int | None = None) -> Reader[tuple[T, ...]]:
    def read(value: Any) -> tuple[T, ...]:
        _expect(type(value) is list, "a list", value)
        _expect(length in (None, len(value)), f"{length} items", value)
        return tuple(map(reader, value))

    return read


def row(value: Any, *readers: Reader[Any]) -> list[Any]:
    """A list whose items each have a type of their own."""
    found = items(lambda item: item, len(readers))(value)
    return [reader(item) for reader, item in zip(readers, found, strict=True)]


def field[T](record: Any, key: str, reader: Reader[T]) -> T:
    if key not in mapping(record):
        raise ValueError(f"{key} is missing")
    try:
        return reader(record[key])
    except UnknownChoiceError as error:
        raise UnknownChoiceError(f"{key} {error}") from None
    except ValueError as error:
        raise ValueError(f"{key}: {error}") from None
