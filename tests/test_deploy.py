"""Pictures in, detections out, and dynamic shapes."""

import subprocess
import sys

import numpy as np
import pytest
from PIL import Image

import dn2onnx
from dn2onnx import OptionError, images
from dn2onnx.reference import boxes
from tests.support.editing import Edit
from tests.support.needs import need, trained
from tests.support.networks import TWO_HEADS
from tests.support.paths import SAMPLE, SHAPES_FILES
from tests.support.running import noise, run_onnx, table

each_target = pytest.mark.parametrize("target", ["portable", "onnxruntime"])
TUNINGS = [
    {},
    {"target": "onnxruntime", "head": "nms"},
    {"target": "onnxruntime", "picture_size": (1500, 1001), "opset": 11},
    {"target": "onnxruntime", "interpolation": "opencv"},
]


@pytest.mark.parametrize("head", ["raw", "decoded", "nms"])
@pytest.mark.parametrize("name", ["shapes", "yolo-fastest-1.1-coco"])
def test_one_dynamic_export_equals_static_ones(tmp_path, out, name, head):
    sources = SHAPES_FILES if name == "shapes" else trained(name)
    options = {"head": head, "score_threshold": 0.01}
    assert dn2onnx.convert(
        *sources, out, size="dynamic", target="onnxruntime", **options
    ).verification
    dynamic = dn2onnx.convert(
        *sources, tmp_path / "d.onnx", size="dynamic", batch="dynamic", **options
    )
    picture = images.read_picture(SAMPLE)
    for width, height in ((224, 96), (128, 288)):
        dn2onnx.convert(*sources, out, size=(width, height), verify=False, **options)
        crops = [picture[at : at + height, 3 * at : 3 * at + width] for at in (0, 30, 60)]
        x = np.stack(crops).transpose(0, 3, 1, 2).astype(np.float32) / 255
        together = run_onnx(dynamic.output, x)
        assert head != "nms" or together["count"].any()
        for index in range(3):
            for key, alone in run_onnx(out, x[index : index + 1]).items():
                np.testing.assert_allclose(together[key][index], alone[0], rtol=1e-4, atol=1e-3)


def test_weights_that_fix_the_size_refuse_a_dynamic_one(make, out):
    with pytest.raises(OptionError, match=r"\[connected\] has weights for one input size"):
        dn2onnx.convert(*make("[net] width=4 height=4 channels=3 [connected]"), out, size="dynamic")


@pytest.mark.parametrize("resize", ["stretch", "letterbox", "crop"])
@pytest.mark.parametrize("tuning", TUNINGS, ids=str)
def test_pictures_of_any_size(make, tmp_path, out, resize, tuning):
    sources, options = make(TWO_HEADS), {"batch": "dynamic", "color_order": "bgr", **tuning}
    dn2onnx.convert(*sources, out, input="image", resize=resize, **options)
    rng = np.random.default_rng(0)
    for width, height in ((1, 1), (64, 32), (300, 2), (3, 200), (33, 17), (1500, 1001)):
        picture = Image.fromarray(rng.integers(0, 256, (height, width, 3), np.uint8))
        picture.save(tmp_path / f"{width}.bmp")
    assert dn2onnx.verify(out, *sources, images=tmp_path).passed


@pytest.mark.parametrize("limit", [1, 100, 1000])
@pytest.mark.parametrize(
    ("kind", "exponent"), [("default", None), ("greedynms", 0.6), ("diounms", 0.9)]
)
@each_target
def test_nms_in_a_batch_is_darknet_s(make, tmp_path, out, kind, exponent, limit, target):
    sources = make(f"{TWO_HEADS} nms_kind={kind} beta_nms=.9")
    options = {"max_detections": limit, "score_threshold": 0.3, "target": target}
    dn2onnx.convert(*sources, out, head="nms", batch=3, **options)
    x = noise(3, 3, 32, 64) * np.float32([1, 0, 3])[:, None, None, None]
    x[1] = noise(3, 32, 64, seed=1)
    kept = run_onnx(out, x)
    decoded = run_onnx(dn2onnx.convert(*sources, tmp_path / "d.onnx", batch=3).output, x)
    assert kept["classes"].dtype == kept["count"].dtype == np.int32
    for index, count in enumerate(kept["count"]):
        fractions = boxes.from_corners(decoded["boxes"][index] / (64, 32, 64, 32))
        expected = boxes.suppress(
            boxes.above(fractions, decoded["scores"][index], 0.3), 0.45, exponent
        )
        np.testing.assert_array_equal(kept["scores"][index, :count], expected.scores[:limit])
        np.testing.assert_array_equal(kept["classes"][index, :count], expected.classes[:limit])
        assert count and not kept["boxes"][index, count:].any()


@each_target
def test_nms_with_nothing_to_find(out, target):
    dn2onnx.convert(*SHAPES_FILES, out, head="nms", target=target)
    kept = run_onnx(out, np.zeros((1, 3, 160, 160), np.float32))
    assert not any(values.any() for values in kept.values())


@pytest.mark.parametrize("pictures", [None, SAMPLE])
@pytest.mark.parametrize("branch", [0, 1])
def test_both_ways_of_resizing_are_verified(out, branch, pictures):
    dn2onnx.convert(*SHAPES_FILES, out, input="image", target="onnxruntime", verify=False)
    with Edit(out) as edit:
        nodes = edit.node("input/If").attribute[branch].g.node
        resize = next(node for node in nodes if node.op_type == "Resize")
        resize.attribute[0].s = b"half_pixel"
    assert dn2onnx.verify(out, *SHAPES_FILES, images=pictures).first_failure.stage == "input"


@pytest.mark.parametrize(
    "options",
    [{}, {"batch": 2, "opset": 11}, {"size": "dynamic", "target": "onnxruntime"}],
    ids=str,
)
def test_nms_measures_distance_in_the_letterboxed_image(make, tmp_path, out, options):
    sources = make(TWO_HEADS.replace("[net]", "[net] letter_box=1") + " nms_kind=greedynms")
    plain = dn2onnx.convert(*sources, tmp_path / "plain.onnx", iou_threshold=0.1).output
    dn2onnx.convert(*sources, out, head="nms", iou_threshold=0.1, **options)
    pixels = [np.asarray(Image.open(SAMPLE).resize(size)) for size in ((300, 40), (40, 100))]
    for actual, expected in zip(*(dn2onnx.Detector(x)(pixels) for x in (out, plain)), strict=True):
        np.testing.assert_allclose(table(actual), table(expected), rtol=1e-3, atol=1e-2)


def test_verify_detects_nms_that_ignores_the_letterbox(make, out):
    sources = make(TWO_HEADS.replace("[net]", "[net] letter_box=1") + " nms_kind=greedynms")
    dn2onnx.convert(*sources, out, head="nms")
    with Edit(out) as edit:
        (node,) = (node for node in edit.model.graph.node if node.op_type == "Abs")
        node.op_type = "Exp"  # so that the border counts as part of the image
    assert dn2onnx.verify(out, *sources).verdict == "failed"


PRINT_PEAK_KILOBYTES = """
import pathlib, re, sys, numpy, dn2onnx
for shape in (1, 2000, 3), (2000, 1, 3):
    dn2onnx.Detector(sys.argv[1])(numpy.zeros(shape, "uint8"))
print(re.search(r"VmHWM:\\s*(\\d+)", pathlib.Path("/proc/self/status").read_text())[1])
"""


@pytest.mark.parametrize(
    "options", [{}, {"target": "onnxruntime"}, {"interpolation": "opencv"}], ids=str
)
def test_crop_of_a_narrow_image_takes_little_memory(out, options):
    need(sys.platform == "linux", "Linux")
    dn2onnx.convert(*SHAPES_FILES, out, input="image", resize="crop", **options)
    command = [sys.executable, "-c", PRINT_PEAK_KILOBYTES, out]
    assert int(subprocess.run(command, capture_output=True, check=True).stdout) < 400_000
