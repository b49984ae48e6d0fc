"""What a user should hear about weights that fit their cfg, and may yet be meant otherwise."""

from collections.abc import Sequence

from dn2onnx.darknet.layers.heads import Head, Yolo, list_undecoded_reasons
from dn2onnx.darknet.network import Network
from dn2onnx.darknet.weights import WeightsFile
from dn2onnx.options import Options

_TINY_LENGTH = 35_434_956
_TINY_SHA256 = "dccea06f59b781ec1234ddf8d1e94b9519a97f4245748a7d4db75d5b7080a42c"
_TINY_SHIPPED_ANCHORS = ((10, 14), (23, 27), (37, 58))
_USUAL_BATCH = 64


def describe_ignored_parts(network: Network, options: Options) -> list[str]:
    """Return a note on the ignored cfg keys, and one on each head that is not decoded."""
    reasons = list_undecoded_reasons(network.whole.heads)
    notes = [f"did not decode the head at {reason}" for reason in reasons]
    if options.ignore_key:
        notes.append(f"ignored these cfg keys, as asked: {', '.join(options.ignore_key)}")
    return notes


def about_weights(network: Network, file: WeightsFile, asked: Options) -> list[str]:
    notes = []
    if file.length == _TINY_LENGTH and has_wrong_tiny_mask(network.heads, file.sha256):
        section = network.cfg.layers[network.heads[1].index]
        line = section.entries.get("mask", section).line
        notes.append(tiny_mask_advice(f"at {network.cfg.path}:{line}"))
    if file.is_from_pytorch_yolov3 and asked.resize == "auto" and network.resize == "letterbox":
        notes.append("the header is PyTorch-YOLOv3's, which pads images, so they are letterboxed")
    if asked.dialect == "auto" and _may_decode_otherwise(network, file):
        notes.append(
            f"the header counts {file.seen} as the pictures seen, too few for Darknet's training; "
            "if Scaled-YOLOv4 or PyTorch_YOLOv4 trained it, its boxes need --dialect pytorch-scaled"
        )
    return notes


def has_wrong_tiny_mask(heads: Sequence[Head], weights_sha256: str) -> bool:
    if weights_sha256 != _TINY_SHA256 or len(heads) != 2:
        return False
    return isinstance(heads[1], Yolo) and heads[1].anchors == _TINY_SHIPPED_ANCHORS


def tiny_mask_advice(where: str) -> str:
    return (
        f"these are the official YOLOv3-tiny weights, which were trained with another mask than "
        f"their cfg has. Darknet keeps to the cfg, and so does dn2onnx; write mask=1,2,3 {where}, "
        "and the mAP on 128 COCO photographs rises from 26.6 to 41.1"
    )


def _may_decode_otherwise(network: Network, file: WeightsFile) -> bool:
    """Those trainers never count pictures. Nor do some that decode as Darknet does."""
    by_exponential = any(isinstance(head, Yolo) and not head.new_coords for head in network.heads)
    return by_exponential and file.version == (0, 2, 5) and file.seen < _USUAL_BATCH
