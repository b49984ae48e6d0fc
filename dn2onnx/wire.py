"""Protobuf's wire format: a message is its fields in any order, each a tag and then its value.

Protobuf itself copies a model's weights several times over, and importing onnx takes half a
second. Reading and writing around the weights needs neither.
"""

from collections import defaultdict
from itertools import pairwise
from mmap import mmap

_VARINT, _DELIMITED = 0, 2
_FIXED_LENGTHS = {1: 8, 5: 4}


def field_header(number: int, length: int) -> bytes:
    """What precedes the bytes of a message or a string."""
    return _encode_varint(number << 3 | _DELIMITED) + _encode_varint(length)


def field(number: int, content: bytes) -> bytes:
    return field_header(number, len(content)) + content


def _encode_varint(value: int) -> bytes:
    encoded = bytearray()
    while value > 127:
        encoded.append(value & 127 | 128)
        value >>= 7
    return bytes([*encoded, value])


class Message:
    """Notes where each field lies, and reads only those asked for. Damage raises ValueError."""

    def __init__(self, data: mmap, start: int, end: int) -> None:
        self._data, self._position, self._end = data, start, end
        self._numbers: dict[int, int] = {}
        self._spans: dict[int, list[tuple[int, int]]] = defaultdict(list)
        self._fields: list[tuple[int, int]] = []  # each one's number, and where its tag starts
        while self._position < end:
            tag_start = self._position
            number, kind = divmod(self._read_varint(), 8)
            self._fields.append((number, tag_start))
            if kind == _VARINT:
                self._numbers[number] = self._read_varint()
            elif kind == _DELIMITED:
                self._spans[number].append(self._skip(self._read_varint()))
            elif kind in _FIXED_LENGTHS:
                self._skip(_FIXED_LENGTHS[kind])
            else:
                raise ValueError(f"unknown wire type {kind}")
            if number == 0:
                raise ValueError("no field has the number 0")

    def _read_varint(self) -> int:
        value = 0
        for shift in range(0, 70, 7):
            position, _ = self._skip(1)
            byte = self._data[position]
            value |= (byte & 127) << shift
            if byte < 128:
                return value
        raise ValueError("a number is too long")

    def _skip(self, length: int) -> tuple[int, int]:
        start = self._position
        self._position += length
        if self._position > self._end:
            raise ValueError("a field runs past the end")
        return start, self._position

    def number(self, field: int) -> int:
        """An int64; 0 if it is absent."""
        value = self._numbers.get(field, 0)
        return value - 2**64 if value >= 2**63 else value

    def span(self, field: int) -> tuple[int, int]:
        """Where its bytes start and end in the file; empty if it is absent."""
        spans = self._spans[field]
        return spans[-1] if spans else (0, 0)

    def encoded(self, without: int = 0) -> bytes:
        """A copy, perhaps without one of its fields."""
        bounds = pairwise([*self._fields, (0, self._end)])
        return b"".join(self._data[a:b] for (number, a), (_, b) in bounds if number != without)

    def texts(self, field: int) -> list[str]:
        return [self._data[start:end].decode(errors="replace") for start, end in self._spans[field]]

    def text(self, field: int) -> str:
        texts = self.texts(field)
        return texts[-1] if texts else ""

    def messages(self, field: int) -> list[Message]:
        return [Message(self._data, start, end) for start, end in self._spans[field]]

    def message(self, field: int) -> Message:
        """An empty one if it is absent."""
        messages = self.messages(field)
        return messages[-1] if messages else Message(self._data, 0, 0)
