"""Toolchains that quantise by themselves and leave decoding to the host: RKNN, Hailo, OAK."""

import json
from collections.abc import Iterator
from typing import Any

from dn2onnx.darknet.layers.heads import Head, Region, Yolo, list_undecoded_reasons
from dn2onnx.darknet.network import Network
from dn2onnx.metadata import Metadata
from dn2onnx.options import Options, Size, Traits
from dn2onnx.outline import Port
from dn2onnx.reference.pictures import BORDER
from dn2onnx.targets.base import Deployment, Target, Written, needs_fixed_size, needs_no_state

_COMMON_OPS = """
    Add AveragePool BatchNormalization Clip Concat Conv ConvTranspose Div Elu Gemm GlobalAveragePool
    HardSigmoid Identity LeakyRelu MaxPool Mul Pad Relu Reshape Resize Sigmoid Slice Softmax
    Softplus Split Sub Tanh Transpose
""".split()
_HOST_FILE_VERSION = 1


class Npu(Target):
    head = "raw"
    opset = 12  # the newest that RKNN 1.x takes
    traits = Traits(fuses_mish=True, stops_at_rank_4=True, only_ops=frozenset(_COMMON_OPS))

    def objections(self, options: Options, network: Network) -> Iterator[str]:
        yield from needs_no_state(network)
        yield from needs_fixed_size(options)
        if options.batch == "dynamic":
            yield "needs a fixed shape; leave out --batch dynamic"
        if options.head != "raw":
            yield f"leaves decoding to the host; leave out --head {options.head}"
        if options.input != "tensor":
            yield "leaves resizing to the host; leave out --input image"
        if options.color_order != "rgb":
            yield "leaves the order of colours to the toolchain; leave out --color-order bgr"
        if options.precision != "fp32":
            yield f"leaves rounding to the toolchain; leave out --precision {options.precision}"
        if options.runtime:
            yield f"is tuned for the toolchain; leave out --runtime {options.runtime}"
        for reason in list_undecoded_reasons(network.heads):
            yield f"has no formula for the head at {reason}"
        for head in network.heads:
            if not _has_formula(head):
                yield (
                    f"has no formula for {network.where(head)} as it is set; convert with --head "
                    f"raw --opset {self.opset}, and decode by the file's metadata"
                )

    def deployment(self, export: Written) -> Deployment:
        path = export.path.with_name(f"{export.path.name.removesuffix('.onnx')}.json")
        metadata = export.metadata
        pairs = zip(metadata.heads, export.outputs, strict=False)
        record = {
            "version": _HOST_FILE_VERSION,
            "input": _input(export.inputs[0], metadata),
            "heads": [_head(head, port, metadata.size) for head, port in pairs],
            "nms": _nms(metadata) if metadata.heads else None,
            "names": export.names if metadata.heads else metadata.names,
        }
        return Deployment(
            companions={path: json.dumps(record, indent=2) + "\n"},
            config="Have the toolchain divide pixels by 255: mean 0, standard deviation 255.",
        )


def _has_formula(head: Head) -> bool:
    if isinstance(head, Region):
        return head.coords == 4 and not (head.tree or head.background or head.classfix)
    return isinstance(head, Yolo)


def _input(port: Port, metadata: Metadata) -> dict[str, Any]:
    return {
        "name": port.name,
        "shape": port.shape,
        "size": metadata.size,
        "color_order": "RGB" if metadata.input_shape.channels >= 3 else "grey",
        "scale": 1 / 255,
        "resize": metadata.options.resize,
        "interpolation": metadata.options.interpolation,
        "border": BORDER,
    }


def _head(head: Head, port: Port, size: Size) -> dict[str, Any]:
    stride = size.width / head.grid.width, size.height / head.grid.height
    if isinstance(head, Yolo):
        anchors, scale_xy = list(head.anchors), head.scale_xy
        # With new_coords, the layer before the head has applied the logistic function.
        function = classes = "linear" if head.new_coords else "logistic"
        sizes = "twice_squared" if head.new_coords else "exp"
    else:
        assert isinstance(head, Region)
        anchors = [(width * stride[0], height * stride[1]) for width, height in head.anchors]
        scale_xy, function, classes, sizes = 1.0, "logistic", head.class_function, "exp"
    return {
        "output": port.name,
        "shape": port.shape,
        "stride": stride,
        "anchors": anchors,
        "scale_xy": scale_xy,
        "formula": {"centre": function, "size": sizes, "objectness": function, "classes": classes},
    }


def _nms(metadata: Metadata) -> dict[str, Any]:
    return {
        "score_threshold": metadata.options.score_threshold,
        "iou_threshold": metadata.options.iou_threshold,
        "distance_exponent": metadata.heads[-1].nms_exponent,
    }


TARGET = Npu()
