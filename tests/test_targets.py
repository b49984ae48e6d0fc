"""What each consumer is given, and what it is tuned for."""

from typing import get_args

import numpy as np
import onnx
import pytest

import dn2onnx
from dn2onnx import OptionError
from dn2onnx.options import TargetName
from tests.support.editing import ops
from tests.support.networks import CONV, TWO_HEADS
from tests.support.paths import SAMPLE, SHAPES_FILES
from tests.support.running import noise, run_onnx, table

DECODED = "images [1, 3, 32, 64]; boxes [1, 320, 4]; scores [1, 320, 3]"
# One row for each target: its default runtime, and its ports for TWO_HEADS.
TARGETS = {
    "portable": (None, DECODED),
    "onnxruntime": ("onnxruntime", DECODED),
    "openvino": ("openvino", DECODED),
    "tensorrt": ("tensorrt", DECODED),
    "deepstream": ("tensorrt", "input [1, 3, 32, 64]; output [1, 320, 6]"),
    "frigate": (None, "images [1, 3, 32, 64]; output0 [1, 7, 320]"),
    "ultralytics": (None, "images [1, 3, 32, 64]; output0 [1, 7, 320]"),
    "opencv": ("opencv", "images [1, 3, 32, 64]; yolo_4 [64, 8]; yolo_10 [256, 8]"),
    "boxes-confs": (None, "input [1, 3, 32, 64]; boxes [1, 320, 1, 4]; confs [1, 320, 3]"),
    "triton": (None, DECODED.replace("[1,", "[batch,")),
    "npu": (None, "images [1, 3, 32, 64]; head0 [1, 16, 4, 8]; head1 [1, 16, 8, 16]"),
}


@pytest.mark.parametrize("target", get_args(TargetName))
def test_every_target_has_its_ports_and_detects_the_same(make, shapes, out, target):
    result = dn2onnx.convert(*make(TWO_HEADS), out, target=target)
    ports = "; ".join(map(str, result.inputs + result.outputs)).replace(" float32", "")
    assert (result.metadata.options.runtime, ports) == TARGETS[target]
    path = dn2onnx.convert(*SHAPES_FILES, out.parent / "other" / "a.onnx", target=target).output
    actual, expected = (table(dn2onnx.Detector(model)(SAMPLE)) for model in (path, shapes))
    np.testing.assert_allclose(actual, expected, atol=0.01)


@pytest.mark.parametrize("target", ["triton", "frigate", "boxes-confs"])
def test_int8_can_be_tuned_for_tensorrt_under_any_layout(scenes, out, target):
    options = {"precision": "int8", "calibration": scenes, "runtime": "tensorrt"}
    result = dn2onnx.convert(*SHAPES_FILES, out, target=target, **options)
    types = {tensor.data_type for tensor in onnx.load(result.output).graph.initializer}
    assert onnx.TensorProto.INT8 in types
    assert types.isdisjoint([onnx.TensorProto.UINT8, onnx.TensorProto.INT32])
    if target == "triton":
        config = result.companions[0].read_text()
        assert 'name: "tensorrt"' in config and 'value: "FP32"' in config


@pytest.mark.parametrize(
    ("runtime", "is_usual"),
    [(None, False), ("openvino", False), ("opencv", True), ("tensorrt", True)],
)
def test_the_runtime_chooses_the_form_of_mish(make, out, runtime, is_usual):
    dn2onnx.convert(
        *make(TWO_HEADS.replace("leaky", "mish")), out, target="frigate", runtime=runtime
    )
    assert ("Softplus" in ops(out)) == is_usual


def test_options_that_a_runtime_cannot_load(out):
    with pytest.raises(OptionError, match="--runtime tensorrt needs --opset 24 or lower"):
        dn2onnx.convert(*SHAPES_FILES, out, runtime="tensorrt", opset=25)


def test_layouts_hold_the_decoded_values(shapes, out):
    x = noise(1, 3, 160, 160)
    corners, scores = (values[0] for values in run_onnx(shapes, x).values())
    centred = np.hstack([(corners[:, :2] + corners[:, 2:]) / 2, corners[:, 2:] - corners[:, :2]])
    for target, expected in {
        "deepstream": np.column_stack([corners, scores.max(1), scores.argmax(1)])[None],
        "frigate": np.hstack([centred, scores]).T[None],
        "opencv": np.column_stack([centred / 160, scores.sum(1), scores]),
        "boxes-confs": corners[None, :, None] / 160,
    }.items():
        dn2onnx.convert(*SHAPES_FILES, out, target=target)
        np.testing.assert_allclose(next(iter(run_onnx(out, x).values())), expected, atol=1e-4)


@pytest.mark.parametrize(
    ("target", "options", "reason"),
    [
        ("deepstream", {"head": "nms"}, "its own NMS"),
        ("deepstream", {"runtime": "onnxruntime"}, "runs only on tensorrt"),
        ("deepstream", {"size": "dynamic"}, "fixed input size"),
        ("frigate", {"batch": 2}, "one frame"),
        ("frigate", {"size": 32}, "longer axis"),
        ("ultralytics", {"input": "image"}, "float tensor"),
        ("ultralytics", {"batch": "dynamic"}, "add --size dynamic"),
        ("opencv", {"precision": "fp16"}, "plain float32"),
        ("boxes-confs", {"color_order": "bgr"}, "RGB"),
        ("tensorrt", {"opset": 25}, "24 or lower"),
        ("npu", {"head": "nms"}, "decoding to the host"),
        ("npu", {"input": "image"}, "resizing to the host"),
        ("npu", {"batch": "dynamic"}, "fixed shape"),
        ("npu", {"precision": "fp16"}, "rounding to the toolchain"),
        ("npu", {"runtime": "onnxruntime"}, "leave out --runtime"),
    ],
)
def test_options_that_a_target_cannot_load(out, target, options, reason):
    with pytest.raises(OptionError, match=f"--target {target} .*{reason}"):
        dn2onnx.convert(*SHAPES_FILES, out, target=target, **options)


def test_detector_targets_refuse_a_classifier(make, out):
    with pytest.raises(OptionError, match="is for detectors"):
        dn2onnx.convert(*make(f"[net] width=4 height=4 channels=3 {CONV}"), out, target="frigate")
