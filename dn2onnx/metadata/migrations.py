"""Brings a record from each earlier format version to the next.

These speak of targets and layouts as they were then, so they never change.
"""

from collections.abc import Callable
from typing import Any

from dn2onnx.metadata import values

type Record = dict[str, Any]

_VERSION_1_LAYOUTS = {
    "deepstream": "deepstream",
    "frigate": "ultralytics",
    "ultralytics": "ultralytics",
    "opencv": "opencv",
    "boxes-confs": "boxes-confs",
}
_VERSION_1_RUNTIMES = {
    "onnxruntime": "onnxruntime",
    "tensorrt": "tensorrt",
    "deepstream": "tensorrt",
    "opencv": "opencv",
}


def _from_version_1(record: Record) -> Record:
    """Its layout and its runtime followed from the target."""
    options = values.field(record, "options", values.mapping)
    target = values.field(options, "target", values.text)
    head = values.field(options, "head", values.text)
    return record | {
        "layout": _VERSION_1_LAYOUTS.get(target, head) if record.get("heads") else "raw",
        "options": options | {"runtime": _VERSION_1_RUNTIMES.get(target)},
    }


def _from_version_2(record: Record) -> Record:
    """It had only Darknet's own interpolation and NMS, and did not say what the user chose."""
    options = values.field(record, "options", values.mapping)
    return record | {
        "options": options | {"interpolation": "darknet", "nms_kind": "auto"},
        "overrides": None,
    }


def _from_version_3(record: Record) -> Record:
    """It always held the whole network."""
    return record | {"options": values.field(record, "options", values.mapping) | {"until": None}}


def _from_version_4(record: Record) -> Record:
    """It had no recurrent layers."""
    return record | {"states": []}


def _from_version_5(record: Record) -> Record:
    """It had only Darknet's reorg order and the dialect's epsilon, and read every cfg key."""
    defaults: Record = {"reorg_order": "darknet", "batchnorm_epsilon": None, "ignore_key": []}
    return record | {"options": values.field(record, "options", values.mapping) | defaults}


FROM_VERSION: dict[int, Callable[[Record], Record]] = {
    1: _from_version_1,
    2: _from_version_2,
    3: _from_version_3,
    4: _from_version_4,
    5: _from_version_5,
}
