"""--target npu: a plain graph, and a file from which the manual's decoder finds the same boxes."""

import json

import numpy as np
import onnx
import pytest

import dn2onnx
from dn2onnx import OptionError, feeding, images
from tests.support.docs import blocks
from tests.support.networks import TWO_HEADS
from tests.support.paths import ROOT, SAMPLE, SHAPES_FILES
from tests.support.recording import find
from tests.support.running import cli, run_onnx, table

REFUSED = """
    activation-normalize_channels activation-normalize_channels_softmax
    activation-normalize_channels_softmax_maxval activation-selu activation-stair
    activation-stair-large conv-xnor detection detection-softmax gaussian-yolo implicit l2norm local
    local-no-pad lrn maxpool-depth region-background region-tree shortcut-smaller-source
    softmax-tree
""".split()


@pytest.fixture(scope="module")
def decode():
    (code,) = (code for kind, code in blocks(ROOT / "docs" / "edge.md") if kind == "python")
    names = {}
    exec(code, names)
    return names["decode"]


def host_file(export):
    return json.loads(export.with_suffix(".json").read_text(encoding="utf-8"))


def shapes_in(path):
    graph = onnx.shape_inference.infer_shapes(onnx.load(path), strict_mode=True).graph
    return [value.type.tensor_type.shape.dim for value in (*graph.value_info, *graph.output)]


def test_every_recording_passes_or_is_refused_by_name(decode, tmp_path):
    refused = set()
    for recording in find(ROOT / "tests" / "recordings"):
        sources, out = (recording.cfg, recording.weights(tmp_path)), tmp_path / recording.path.name
        options = {"dialect": recording.meta["dialect"], "target": "npu", "verify": False}
        try:
            dn2onnx.convert(*sources, out.with_suffix(".onnx"), **options)
        except OptionError as error:
            assert f"{recording.cfg}:" in str(error) and "--target npu" in str(error)
            refused.add(recording.cfg.stem)
            continue
        out = out.with_suffix(".onnx")
        assert all(len(shape) <= 4 and all(x.dim_value for x in shape) for shape in shapes_in(out))
        outputs = list(run_onnx(out, recording.input()).values())
        for layer, output in zip(recording.meta["outputs"], outputs, strict=True):
            assert recording.error(layer, output) < 1e-4, recording.path.name
        if "detections" in recording.data:
            spec = host_file(out)
            spec["nms"]["score_threshold"], size = (
                recording.meta["threshold"],
                spec["input"]["size"],
            )
            rows = decode(outputs, spec, size) / (*size, *size, 1, 1)
            low, high = rows[:, :2], rows[:, 2:4]
            actual = np.column_stack([(low + high) / 2, high - low, rows[:, 5], rows[:, 4]])
            np.testing.assert_allclose(actual, recording.data["detections"], atol=1e-4, rtol=1e-4)
    assert sorted(refused) == REFUSED


@pytest.mark.parametrize("resize", ["stretch", "letterbox"])
@pytest.mark.parametrize("rows", [360, 130])
def test_the_decoder_finds_what_detect_finds(decode, out, resize, rows):
    metadata = dn2onnx.convert(*SHAPES_FILES, out, target="npu", resize=resize).metadata
    pixels = images.read_picture(SAMPLE)[:rows, :301]
    outputs = run_onnx(out, feeding.as_fed(pixels, metadata.options, metadata.size)[None])
    found = decode(outputs.values(), host_file(out), (301, rows))
    expected = table(dn2onnx.Detector(out)(pixels))
    assert len(found) and host_file(out)["names"] == ["circle", "square", "triangle"]
    np.testing.assert_allclose(found[:, [0, 1, 2, 3, 5, 4]], expected, atol=1e-3)


def test_the_command_line_gets_the_target_s_defaults(out):
    result = json.loads(
        cli("convert", *SHAPES_FILES, "-o", out, "--target", "npu", "--json").stdout
    )
    assert (result["options"]["head"], result["options"]["opset"]) == ("raw", 12)
    assert result["companions"] == [str(out.with_suffix(".json"))]


def test_an_activation_is_refused_by_its_name(make, out):
    with pytest.raises(OptionError, match=r"net.cfg:\d+: \[convolutional\] activation=selu needs"):
        dn2onnx.convert(*make(TWO_HEADS.replace("leaky", "selu")), out, target="npu")


def test_inspect_shows_the_anchors(make, out):
    cfg, weights = make(TWO_HEADS)
    dn2onnx.convert(cfg, weights, out, target="npu")
    for path in (cfg, out):
        assert "20x14 30x26, in pixels" in cli("inspect", path).stdout
    assert dn2onnx.inspect(cfg).to_json()["heads"][1]["anchors"] == ((6, 8), (12, 9))
