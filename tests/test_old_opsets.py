"""Opsets 11 and 12 say what 13 says."""

import numpy as np
import onnx
import pytest

import dn2onnx
from tests.support.paths import ROOT, SAMPLE, SHAPES_FILES
from tests.support.recording import find
from tests.support.running import run_onnx, table


def test_every_recording_passes_at_opset_11(tmp_path, out):
    for recording in find(ROOT / "tests" / "recordings"):
        sources = recording.cfg, recording.weights(tmp_path)
        options = {"dialect": recording.meta["dialect"], "opset": 11}
        dn2onnx.convert(*sources, out, head="raw", verify=False, **options)
        onnx.checker.check_model(out, full_check=True)
        outputs = run_onnx(out, recording.input()).values()
        for layer, output in zip(recording.meta["outputs"], outputs, strict=True):
            assert recording.error(layer, output) < 1e-4, recording.path.name
        if "detections" in recording.data:
            assert dn2onnx.convert(*sources, out, head="nms", **options).verification


@pytest.mark.parametrize("opset", [11, 12])
@pytest.mark.parametrize(
    "options",
    [
        {"head": "nms", "input": "image", "batch": "dynamic"},
        {"head": "nms", "size": "dynamic", "batch": 2},
        {"input": "image", "resize": "crop"},
        {"input": "image", "interpolation": "opencv"},
        {"precision": "fp16", "batchnorm": "keep"},
        {"target": "deepstream"},
    ],
    ids=str,
)
def test_every_kind_of_export(tmp_path, out, options, opset):
    assert dn2onnx.convert(*SHAPES_FILES, out, opset=opset, **options).verification
    assert dn2onnx.inspect(out).opset == opset
    usual = dn2onnx.convert(*SHAPES_FILES, tmp_path / "usual.onnx", verify=False, **options).output
    old, new = (table(dn2onnx.Detector(path)(SAMPLE)) for path in (out, usual))
    np.testing.assert_allclose(old, new, atol=0.01)


def test_int8_is_refused_by_name(scenes, out):
    with pytest.raises(dn2onnx.OptionError, match=r"int8 .* needs --opset 13"):
        dn2onnx.convert(*SHAPES_FILES, out, opset=12, precision="int8", calibration=scenes)
