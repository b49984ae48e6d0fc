"""The record's keys and their types. They are the file format, whatever the classes hold.

A reader ignores keys that it does not know. A key that a reader needs, or a new meaning for an
old one, takes a new version and a migration.
"""

import json
from collections.abc import Mapping
from dataclasses import dataclass
from pathlib import Path
from typing import Any, get_args

from dn2onnx.darknet.layers.base import Shape
from dn2onnx.darknet.layers.heads import Head
from dn2onnx.darknet.weights import Array
from dn2onnx.errors import FileError
from dn2onnx.metadata import heads, migrations, states, values
from dn2onnx.metadata.states import State
from dn2onnx.metadata.values import Reader, count, field, items, number, one_of, optional, text
from dn2onnx.options import ColorOrder, Input, Options, PrecisionName, Resize, Size

FORMAT_VERSION = 6
PREFIX = "dn2onnx."
_JSON_KEYS = (
    "options",
    "names",
    "input_shape",
    "size_step",
    "heads",
    "class_tree",
    "overrides",
    "states",
)


@dataclass(frozen=True, kw_only=True)
class Metadata:
    options: Options  # with the dialect and the resize resolved
    layout: str
    box_format: str
    names: list[str] | None
    input_shape: Shape  # the network's
    size_step: int | None  # with a dynamic size, sides may differ from those by multiples of it
    heads: list[Head]  # enough to decode raw outputs
    class_tree: list[int] | None  # each class's parent, for a hierarchical classifier
    states: list[State]  # in the order of their inputs
    overrides: list[str] | None  # what the user chose against Darknet's files; None if unknown
    cfg_sha256: str
    weights_sha256: str
    batchnorm_statistics: Array | None  # as `Model.statistics`, if they were re-estimated

    @property
    def size(self) -> Size:
        return Size(self.input_shape.width, self.input_shape.height)

    @property
    def value_range(self) -> str:
        return "0 to 255" if self.options.input == "image" else "0 to 1"

    @property
    def gives_features(self) -> bool:
        return self.options.until is not None and not self.heads

    def state_shapes(self, size: Size) -> list[Shape]:
        """For one picture. `size` matters only if the network's is dynamic."""
        step = self.size_step or 1
        down = (size.height - self.size.height) // step
        across = (size.width - self.size.width) // step
        return [
            Shape(channels, height + growth * down, width + growth * across)
            for _, (channels, height, width), growth in self.states
        ]

    def name_of(self, index: int) -> str:
        name = self.names[index] if self.names else ""
        return name or f"class {index}"

    def to_json(self) -> dict[str, Any]:
        return {
            "options": {key: getattr(self.options, key) for key in _OPTIONS},
            "layout": self.layout,
            "names": self.names,
            "input_shape": self.input_shape,
            "size_step": self.size_step,
            "heads": [heads.to_record(head) for head in self.heads],
            "class_tree": self.class_tree,
            "states": [state._asdict() for state in self.states],
            "overrides": self.overrides,
            "cfg_sha256": self.cfg_sha256,
            "weights_sha256": self.weights_sha256,
            "batchnorm_statistics": _encode_statistics(self.batchnorm_statistics),
            # These repeat the above, for programs that read a single key.
            "color_order": self.options.color_order.upper(),
            "range": self.value_range,
            "resize": self.options.resize,
            "box_format": self.box_format,
            "dialect": self.options.dialect,
        }

    def to_props(self) -> dict[str, str]:
        record = self.to_json()
        encoded = {key: json.dumps(record[key], ensure_ascii=False) for key in _JSON_KEYS}
        texts = {"format_version": str(FORMAT_VERSION), **record, **encoded}
        return {PREFIX + key: value for key, value in texts.items()}


def _encode_statistics(statistics: Array | None) -> str:
    return "" if statistics is None else values.encode_floats(statistics)


def _statistics(encoded: str) -> Array | None:
    return values.floats(encoded).reshape(2, -1) if encoded else None


def _size(value: Any) -> Size:
    return Size(*items(count, 2)(value))


def _layer_index(value: Any) -> int:
    if values.integer(value) < 0:
        raise ValueError(f"expected a layer's index, not {value}")
    return int(value)


def _or_dynamic(reader: Reader[Any]) -> Reader[Any]:
    return lambda value: value if value == "dynamic" else reader(value)


# Those read as any text only say how the file was made, so a later release may add values.
_OPTIONS: dict[str, Reader[Any]] = {
    "head": text,
    "input": one_of(*get_args(Input)),
    "resize": one_of(*(name for name in get_args(Resize) if name != "auto")),
    "interpolation": one_of("darknet", "opencv"),
    "color_order": one_of(*get_args(ColorOrder)),
    "size": _or_dynamic(optional(_size)),
    "picture_size": optional(_size),
    "batch": _or_dynamic(count),
    "batchnorm": text,
    "dialect": text,
    "reorg_order": one_of("darknet", "space-to-depth"),
    "batchnorm_epsilon": optional(number),
    "ignore_key": items(text),
    "precision": one_of(*get_args(PrecisionName)),
    "target": text,
    "runtime": optional(text),
    "opset": count,
    "score_threshold": number,
    "iou_threshold": number,
    "nms_kind": text,
    "max_detections": count,
    "until": optional(_layer_index),
}


def damaged(path: Path, reason: str) -> FileError:
    return FileError(f"{path}: damaged metadata ({reason}); convert the model again")


def too_new(path: Path, what: str) -> FileError:
    return FileError(f"{path}: has {what}, which this release does not know; upgrade dn2onnx")


def read(props: Mapping[str, str], path: Path) -> Metadata | None:
    """None for a file that another tool wrote."""
    texts = {key.removeprefix(PREFIX): props[key] for key in props if key.startswith(PREFIX)}
    if "format_version" not in texts:
        return None
    try:
        version = field(texts, "format_version", lambda value: count(json.loads(value)))
        if version > FORMAT_VERSION:
            raise too_new(path, f"format version {version}")
        record = texts | {key: field(texts, key, json.loads) for key in _JSON_KEYS if key in texts}
        for earlier in range(version, FORMAT_VERSION):
            record = migrations.FROM_VERSION[earlier](record)
        return _metadata(record)
    except values.UnknownChoiceError as error:
        raise too_new(path, str(error)) from None
    except ValueError as error:
        raise damaged(path, str(error)) from None


def _options(record: Any) -> Options:
    return Options(**{key: field(record, key, reader) for key, reader in _OPTIONS.items()})


def _metadata(record: migrations.Record) -> Metadata:
    names = field(record, "names", optional(items(text)))
    class_tree = field(record, "class_tree", optional(values.parents))
    overrides = field(record, "overrides", optional(items(text)))
    metadata = Metadata(
        options=field(record, "options", _options),
        layout=field(record, "layout", text),
        box_format=field(record, "box_format", text),
        names=None if names is None else list(names),
        input_shape=field(record, "input_shape", heads.shape),
        size_step=field(record, "size_step", optional(count)),
        heads=list(field(record, "heads", items(heads.from_record))),
        class_tree=None if class_tree is None else list(class_tree),
        states=list(field(record, "states", items(states.from_record))),
        overrides=None if overrides is None else list(overrides),
        cfg_sha256=field(record, "cfg_sha256", text),
        weights_sha256=field(record, "weights_sha256", text),
        batchnorm_statistics=field(record, "batchnorm_statistics", _statistics),
    )
    if names and metadata.heads and len(names) != metadata.heads[-1].classes:
        raise ValueError(f"{len(names)} names for {metadata.heads[-1].classes} classes")
    return metadata
