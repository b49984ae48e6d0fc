"""Holds what an export says of itself to what the cfg and the names mean today.

No output shows these things, and yet `detect` and every other consumer act on them.
"""

from collections.abc import Iterator
from dataclasses import replace
from typing import Any

from dn2onnx.darknet.layers.heads import Head
from dn2onnx.darknet.names import ClassList
from dn2onnx.darknet.network import Network
from dn2onnx.errors import warn
from dn2onnx.metadata import Metadata
from dn2onnx.metadata.heads import to_record
from dn2onnx.verification.findings import Finding
from dn2onnx.verification.measures import Gap, broken
from dn2onnx.verification.report import Check, undecided

_NOT_MEANING = ("index", "line", "sources", "inputs")  # the layers and the outputs show these
_CFG_KEYS = {"nms_exponent": "nms_kind", "scale_xy": "scale_x_y", "shift": "yolo_point"}


def check_source(metadata: Metadata, network: Network) -> Iterator[Check]:
    yield _check_fitting(metadata, network)
    if len(metadata.heads) != len(network.heads):
        yield _same("heads", _difference("number", len(metadata.heads), len(network.heads)))
    for recorded, head in zip(metadata.heads, network.heads, strict=False):
        difference = _head_difference(recorded, head, is_last=head is network.heads[-1])
        yield _finding(difference).at("source", network, head, "settings of layer")
    if network.class_tree or metadata.class_tree:
        is_same = network.class_tree == metadata.class_tree
        yield _same("class tree", None if is_same else "the classes have other parents")


def check_names(metadata: Metadata, class_list: ClassList, is_named: bool) -> Check:
    """A list that was only found beside the cfg may not be the one that the user chose."""
    recorded, listed, names_file = metadata.names, class_list.names, class_list.source
    if recorded is None:
        return _same("class names", f"the file has none, but {names_file} has")
    pairs = enumerate(zip(recorded, listed, strict=False))
    differing = [index for index, (old, new) in pairs if old != new]
    moved = [index for index in differing if recorded[index] in listed]
    if not differing:
        return _same("class names", None)
    index = (moved or differing)[0]
    difference = f"class {index} is {recorded[index]!r}, but {listed[index]!r} in {names_file}"
    may_be_chosen = metadata.overrides is None or "names" in metadata.overrides
    if is_named or not may_be_chosen:
        return _same("class names", difference)
    if moved:
        return _same("class names", f"{difference}; if that is another model's, give --names")
    warn(f"{difference}; only the order of the names was checked")
    return _same("class names", None)


def _check_fitting(metadata: Metadata, network: Network) -> Check:
    name, options = "fitting of pictures", metadata.options
    for option, meant in (("resize", network.resize), ("interpolation", network.interpolation)):
        difference = _difference(option, getattr(options, option), meant)
        if difference is None or option in (metadata.overrides or ()):
            continue
        if metadata.overrides is not None or options.dialect != network.rules.dialect:
            return _same(name, difference)
        # An early format does not say whether the user chose it, but the cfg may.
        if_toggled = replace(network, letterbox=not network.letterbox).resize
        if metadata.cfg_sha256 != network.cfg.sha256() and if_toggled == options.resize:
            reason = f"{difference}, and the cfg has changed since; convert the model again"
            return undecided("source", name, reason)
    return _same(name, None)


def _head_difference(recorded: Head, head: Head, is_last: bool) -> str | None:
    old, new = to_record(recorded), to_record(head)
    ignored = _NOT_MEANING if is_last else (*_NOT_MEANING, "nms_exponent")
    differing = (key for key in new if key not in ignored and old.get(key) != new[key])
    if (key := next(differing, None)) is None:
        return None
    if key == "tree":
        return "the class trees differ"
    return _difference(_CFG_KEYS.get(key, key), _shown(key, old[key]), _shown(key, new[key]))


def _shown(key: str, value: Any) -> str:
    if key == "nms_exponent":
        return "plain IoU" if value is None else f"IoU - distance^{value}"
    if key == "anchors":
        return " ".join(f"{width},{height}" for width, height in value)
    return str(value)


def _difference(what: str, recorded: object, meant: object) -> str | None:
    if recorded == meant:
        return None
    return f"{what}: the file has {recorded}, but the cfg means {meant}"


def _finding(difference: str | None) -> Finding:
    return Finding(broken(difference) if difference else Gap(0.0), 0.0)


def _same(name: str, difference: str | None) -> Check:
    return _finding(difference).check("source", name)
