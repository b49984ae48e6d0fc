"""Every command on every runtime that dn2onnx can run."""

import json
import os
import shutil
import subprocess
import sys
from typing import get_args

import numpy as np
import pytest

import dn2onnx
from dn2onnx import FileError, OptionError, runtimes
from dn2onnx.options import RunnerName
from dn2onnx.outline import read_outline
from tests.support.editing import Edit, disown, leaky_slope
from tests.support.needs import need_module
from tests.support.paths import ROOT, SAMPLE, SHAPES_FILES
from tests.support.running import cli, dn2onnx_command, noise, table

# One row for each runtime: the module that it imports.
RUNNERS = {
    "onnxruntime": "onnxruntime",
    "openvino": "openvino",
    "opencv": "cv2",
}
EXPORTS = [
    {},
    {"head": "raw", "batchnorm": "keep"},
    {"head": "nms", "batch": 2},
    {"head": "nms", "input": "image"},
    {"input": "image", "interpolation": "opencv"},
    {"size": "dynamic", "batch": "dynamic"},
    {"target": "opencv"},
    {"precision": "fp16"},
]


@pytest.fixture(params=RUNNERS)
def runtime(request):
    need_module(RUNNERS[request.param])
    return request.param


def test_every_runtime_has_a_row():
    assert tuple(RUNNERS) == get_args(RunnerName)


@pytest.mark.parametrize("options", EXPORTS, ids=str)
def test_exports_verify_and_detect(runtime, out, options):
    dn2onnx.convert(*SHAPES_FILES, out, verify=False, **options)
    report = json.loads(cli("verify", out, *SHAPES_FILES, "--runtime", runtime, "--json").stdout)
    assert (report["passed"], report["runtime"]) == (True, runtime)
    assert [check["stage"] for check in report["checks"]].count("layer") == 16
    (record,) = json.loads(cli("detect", out, SAMPLE, "--runtime", runtime, "--json").stdout)
    rows = [(*found["box"], found["class_id"], found["score"]) for found in record["detections"]]
    np.testing.assert_allclose(rows, table(dn2onnx.Detector(out)(SAMPLE)), atol=0.05)


@pytest.mark.parametrize("runtime", list(RUNNERS)[1:], indirect=True)
def test_the_yolo_family_verifies(family, runtime, out):
    dn2onnx.convert(*family, out, size=(192, 128), runtime=runtime, verify=False)
    assert dn2onnx.verify(out, *family, runtime=runtime)
    out.unlink()


@pytest.mark.parametrize("is_ours", [True, False])
def test_a_fault_is_located(runtime, shapes, out, is_ours):
    with Edit(shutil.copy(shapes, out)) as edit:
        leaky_slope(edit)
    if not is_ours:
        disown(out)
    assert dn2onnx.verify(out, *SHAPES_FILES, runtime=runtime).first_failure.layer == 5


def test_eval_and_bench(runtime, shapes, scenes):
    scored = json.loads(cli("eval", shapes, scenes, "--runtime", runtime, "--json").stdout)
    assert scored["map50"] == pytest.approx(dn2onnx.evaluate(shapes, scenes).map50, abs=1e-3)
    options = ["--runtime", runtime, "--threads", 1, "--rounds", 2, "--json"]
    (timing,) = json.loads(cli("bench", shapes, *options).stdout)
    assert scored["runtime"] == timing["runtime"] == runtime and timing["median_ms"] > 0


def test_a_later_run_leaves_earlier_outputs_alone(runtime, shapes):
    runner = runtimes.load(runtimes.Program(shapes, read_outline(shapes)), runtimes.Device(runtime))
    first = runner.run({"images": noise(1, 3, 160, 160)})
    copies = [x.copy() for x in first]
    second = runner.run({"images": noise(1, 3, 160, 160, seed=1)})
    assert all(map(np.array_equal, first, copies, strict=True))
    assert not np.array_equal(first[0], second[0])


def test_what_a_runtime_lacks_is_our_error(runtime, shapes, out):
    with pytest.raises(OptionError, match="'nosuch'"):
        dn2onnx.Detector(shapes, runtime=runtime, provider="nosuch")
    with Edit(shutil.copy(shapes, out)) as edit:
        edit.node("000_conv/LeakyRelu").op_type = "NoSuchOp"
    with pytest.raises(FileError, match=f"out.onnx: {runtime} cannot"):
        dn2onnx.Detector(out, runtime=runtime)(SAMPLE)


def test_weights_in_a_second_file(runtime):
    folder = ROOT / "tests" / "formats" / "1"
    path, sources = folder / "external.onnx", (folder / "net.cfg", folder / "net.weights")
    best = dn2onnx.Detector(path, runtime=runtime)(SAMPLE)[0]
    assert best.score == pytest.approx(dn2onnx.Detector(path)(SAMPLE)[0].score, abs=1e-5)
    if runtime != "onnxruntime":
        with pytest.raises(OptionError, match=r"second file.*use --runtime onnxruntime"):
            dn2onnx.verify(path, *sources, runtime=runtime)


@pytest.mark.skipif(sys.platform != "linux", reason="needs a name of any bytes")
def test_a_name_that_is_not_utf_8(runtime, shapes, tmp_path):
    path = shutil.copy(shapes, tmp_path / os.fsdecode(b"mod\xe8le.onnx"))
    assert len(dn2onnx.Detector(path, runtime=runtime)(SAMPLE)) == 5


@pytest.mark.parametrize("name", list(RUNNERS)[1:])
def test_a_missing_extra_names_its_install_command(monkeypatch, shapes, out, name):
    monkeypatch.setitem(sys.modules, RUNNERS[name], None)
    result = cli("detect", shapes, SAMPLE, "--runtime", name)
    assert result.exit_code == 2 and f'pip install ".[{name}]"' in result.stderr
    assert dn2onnx.convert(*SHAPES_FILES, out, runtime=name).metadata.options.runtime == name


def test_a_runtime_that_is_only_tuned_for_is_not_run(shapes):
    with pytest.raises(OptionError, match="one of onnxruntime, openvino, opencv, not 'tensorrt'"):
        dn2onnx.Detector(shapes, runtime="tensorrt")


def test_openvino_leaves_float32_only_on_request(shapes):
    need_module("openvino")
    assert not dn2onnx.verify(shapes, *SHAPES_FILES, runtime="openvino").notes
    try:
        report = dn2onnx.verify(shapes, *SHAPES_FILES, runtime="openvino", provider="cpu:bf16")
    except OptionError as error:  # on a CPU without bf16
        assert "computes in f32, and not in bf16" in str(error)
    else:
        assert not report and "OpenVINO computed in bf16" in report.summary


def test_openvino_s_telemetry_never_loads(shapes):
    need_module("openvino")
    python, *command = dn2onnx_command("detect", shapes, SAMPLE, "--runtime", "openvino")
    run = subprocess.run([python, "-X", "importtime", *command], capture_output=True, check=True)
    assert b"openvino.tools.ovc" in run.stderr and b"openvino_telemetry." not in run.stderr


@pytest.mark.parametrize("command", ["convert", "detect"])
def test_onnxruntime_telemetry_writes_nothing(shapes, tmp_path, out, command):
    (home := tmp_path / "home").mkdir()
    arguments = [*SHAPES_FILES, "-o", out] if command == "convert" else [shapes, SAMPLE]
    environment = {
        key: os.environ[key] for key in ("SYSTEMROOT", "PYTHONPATH") if key in os.environ
    }
    environment |= {"HOME": str(home), "XDG_CACHE_HOME": str(home)}
    subprocess.run(dn2onnx_command(command, *arguments), env=environment, check=True)
    assert list(home.iterdir()) == []


def test_user_telemetry_setting_is_kept(shapes, monkeypatch):
    dn2onnx.Detector(shapes)  # onnxruntime reads the variable once, so telemetry stays off
    monkeypatch.setenv("ORT_DISABLE_TELEMETRY", "0")
    dn2onnx.Detector(shapes)
    assert os.environ["ORT_DISABLE_TELEMETRY"] == "0"
