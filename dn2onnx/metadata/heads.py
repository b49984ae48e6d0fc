"""The record of a detection head. These keys are the file format, whatever the classes hold."""

from typing import Any

from dn2onnx.darknet.layers.base import Shape
from dn2onnx.darknet.layers.heads import (
    AnchoredHead,
    GaussianYolo,
    Head,
    Region,
    UndecodedHead,
    Yolo,
    YoloV1,
)
from dn2onnx.darknet.tree import Tree
from dn2onnx.metadata import values
from dn2onnx.metadata.values import Reader, count, flag, integer, items, number, optional

type Keys = dict[str, Reader[Any]]


def shape(value: Any) -> Shape:
    return Shape(*items(count, 3)(value))


def _tree(value: Any) -> Tree:
    return Tree(values.field(value, "parents", values.parents))


_EVERY_HEAD: Keys = {
    "index": integer,
    "line": integer,
    "sources": items(integer, 1),
    "inputs": items(shape, 1),
    "activation": values.text,
    "classes": count,
    "nms_exponent": optional(number),
}
_ANCHORED: Keys = _EVERY_HEAD | {"anchors": items(items(number, 2)), "coords": count}
_KEYS: dict[type[Head], Keys] = {
    Yolo: _ANCHORED | {"scale_xy": number, "new_coords": flag},
    GaussianYolo: _ANCHORED | {"scale_xy": number, "shift": number},
    Region: _ANCHORED
    | {
        "class_function": values.one_of("softmax", "logistic", "linear"),
        "background": flag,
        "classfix": flag,
        "tree": optional(_tree),
    },
    YoloV1: _EVERY_HEAD | {"side": count, "count": count, "softmax": flag, "squared": flag},
    UndecodedHead: _EVERY_HEAD,
}
_SECTIONS = {kind: "undecoded" if kind is UndecodedHead else kind.sections[0] for kind in _KEYS}
_BY_SECTION = {section: kind for kind, section in _SECTIONS.items()}


def to_record(head: Head) -> dict[str, Any]:
    kind = type(head)
    record = {"section": _SECTIONS[kind]} | {key: getattr(head, key) for key in _KEYS[kind]}
    if isinstance(head, Region) and head.tree:
        return record | {"tree": {"parents": head.tree.parents}}
    return record


def from_record(record: Any) -> Head:
    kind = _BY_SECTION[values.field(record, "section", values.one_of(*_BY_SECTION))]
    head = kind(**{key: values.field(record, key, reader) for key, reader in _KEYS[kind].items()})
    if not _is_consistent(head):
        raise ValueError(f"{head.detail} do not fit a head's input of {head.input}")
    return head


def _is_consistent(head: Head) -> bool:
    if isinstance(head, UndecodedHead):
        return True
    if not isinstance(head, AnchoredHead):
        return head.input.size == head.input_for(head.classes)
    if isinstance(head, Region):
        tree_fits = head.tree is None or len(head.tree.parents) == head.classes
        entries_fit = tree_fits and head.coords >= 4
    else:
        entries_fit = head.coords == (8 if isinstance(head, GaussianYolo) else 4)
    return entries_fit and head.input.channels == head.input_for(head.classes)
