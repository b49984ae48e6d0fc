"""The forms that a file's outputs can take: their ports, and how to read them back."""

from collections.abc import Sequence
from pathlib import Path

from dn2onnx.layouts.base import BoxLayout, Frame, Layout, Source, of_picture
from dn2onnx.layouts.consumers import BOXES_CONFS, DEEPSTREAM, OPENCV, ULTRALYTICS
from dn2onnx.layouts.own import DECODED, NMS, RAW, NmsLayout, RawLayout
from dn2onnx.metadata import Metadata, damaged, too_new
from dn2onnx.outline import Port

__all__ = [
    "BOXES_CONFS",
    "BY_NAME",
    "DECODED",
    "DEEPSTREAM",
    "NMS",
    "OPENCV",
    "RAW",
    "ULTRALYTICS",
    "BoxLayout",
    "Frame",
    "Layout",
    "NmsLayout",
    "RawLayout",
    "Source",
    "check_ports",
    "of_export",
    "of_picture",
]

BY_NAME: dict[str, Layout] = {
    layout.name: layout
    for layout in (RAW, DECODED, NMS, DEEPSTREAM, ULTRALYTICS, OPENCV, BOXES_CONFS)
}


def of_export(metadata: Metadata, path: Path) -> Layout:
    if metadata.layout not in BY_NAME:
        raise too_new(path, f"the layout {metadata.layout!r}")
    if not metadata.heads and metadata.layout != RAW.name:
        raise damaged(path, "it has boxes but no heads")
    return BY_NAME[metadata.layout]


def check_ports(metadata: Metadata, outputs: Sequence[Port], path: Path) -> None:
    """Refuses a record that describes other outputs than the file has."""
    if not metadata.heads:
        return
    source = Source(metadata.options, metadata.heads, [head.input for head in metadata.heads])
    wanted = of_export(metadata, path).ports(source)
    pairs = zip(wanted, outputs, strict=False)
    if len(wanted) != len(outputs) or not all(port.takes(own.shape) for port, own in pairs):
        raise damaged(path, f"its heads do not give {', '.join(map(str, outputs))}")
