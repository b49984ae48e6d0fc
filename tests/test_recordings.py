"""Darknet checks the reference, on every layer, and the exports."""

import subprocess
import sys

import numpy as np
import pytest

import dn2onnx
from dn2onnx import reference
from dn2onnx.darknet.layers.heads import Head
from dn2onnx.darknet.layers.pointwise import Loss
from dn2onnx.darknet.model import load_model
from dn2onnx.options import Options
from dn2onnx.reference import boxes
from dn2onnx.reference.heads import decode
from tests.support.needs import case
from tests.support.paths import ROOT
from tests.support.recording import find
from tests.support.running import run_onnx

RECORDINGS = list(find(ROOT / "tests" / "recordings"))
each_recording = pytest.mark.parametrize("recording", RECORDINGS, ids=lambda r: r.path.stem)


def rows(found):
    return np.column_stack([found.boxes, found.classes, found.scores])


def test_all_recordings_are_present():
    assert len(RECORDINGS) == 208


@each_recording
@np.errstate(over="ignore")
def test_reference(recording, tmp_path):
    model = load_model(
        recording.cfg, recording.weights(tmp_path), Options(dialect=recording.meta["dialect"])
    )
    network, values = model.network, {-1: recording.input()}
    for layer in network.layers:
        if not isinstance(layer, Head | Loss):
            about = recording.meta["layers"][layer.index]
            inputs = [values[source] for source in layer.sources]
            values[layer.index] = y = reference.forward(layer, model.params[layer.index], *inputs)
            assert y.dtype == np.float32 and y.shape[1:] == layer.output
            assert not about["samples"] or recording.error(layer.index, y) < 1e-5

    if "candidates" in recording.data:
        tensors = [values[index][0] for index in network.outputs]
        found, scores, _ = decode(network.heads, tensors, network.size)
        expected = recording.data["candidates"]
        best = rows(boxes.above(found, scores, -np.inf))[: len(expected)]
        np.testing.assert_allclose(best, expected, atol=1e-5, rtol=1e-5)
    if "detections" in recording.data:
        kept = boxes.above(found, scores, recording.meta["threshold"])
        kept = boxes.suppress(kept, 0.45, network.heads[-1].nms_exponent)
        np.testing.assert_allclose(rows(kept), recording.data["detections"], atol=1e-5, rtol=1e-5)


@each_recording
def test_export(recording, tmp_path, out):
    sources, dialect = (recording.cfg, recording.weights(tmp_path)), recording.meta["dialect"]
    dn2onnx.convert(*sources, out, dialect=dialect, head="raw", batchnorm="keep")
    outputs = run_onnx(out, recording.input()).values()
    for layer, output in zip(recording.meta["outputs"], outputs, strict=True):
        assert recording.error(layer, output) < 1e-4
    head = "nms" if "detections" in recording.data else "decoded"
    assert dn2onnx.convert(*sources, out, dialect=dialect, head=head).verification


def test_trained_models_with_nms_and_from_pictures():
    command = [sys.executable, "-B", case("check.py"), "--nms", "layers", "trained"]
    result = subprocess.run(command, capture_output=True, text=True, check=False)
    assert result.stdout == "220 of 220 recordings match Darknet\n"
    assert not result.stderr
