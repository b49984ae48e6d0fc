"""The options of convert, and the files that it writes."""

import hashlib
import json
import shutil
import subprocess
import sys

import numpy as np
import onnx
import pytest

import dn2onnx
from dn2onnx import FileError, OptionError, ParityError
from dn2onnx.export import writer
from dn2onnx.export.layers import activations
from tests.support.editing import ops, props
from tests.support.needs import need
from tests.support.networks import CONV, TWO_HEADS
from tests.support.paths import SAMPLE, SHAPES, SHAPES_FILES
from tests.support.running import cli


def test_default_export(shapes):
    onnx.checker.check_model(shapes, full_check=True)
    model, summary = onnx.load(shapes), dn2onnx.inspect(shapes)
    assert (model.ir_version, summary.opset) == (7, 13)
    assert list(map(str, summary.inputs + summary.outputs)) == [
        "images float32 [1, 3, 160, 160]",
        "boxes float32 [1, 50, 4]",
        "scores float32 [1, 50, 3]",
    ]
    conv, leaky = model.graph.node[:2]
    assert (conv.name, conv.doc_string) == ("000_conv/Conv", "cfg line 8")
    assert (leaky.op_type, leaky.attribute[0].f) == ("LeakyRelu", np.float32(0.1))
    assert "BatchNormalization" not in summary.ops


def test_metadata(shapes):
    found = props(shapes)
    assert all(key.startswith("dn2onnx.") for key in found)
    assert json.loads(found["dn2onnx.names"]) == ["circle", "square", "triangle"]
    for source in SHAPES_FILES:
        digest = hashlib.sha256(source.read_bytes()).hexdigest()
        assert found[f"dn2onnx.{source.suffix[1:]}_sha256"] == digest
    plain = [
        found[f"dn2onnx.{key}"] for key in ("format_version", "color_order", "resize", "dialect")
    ]
    assert plain == ["6", "RGB", "letterbox", "pjreddie"]


def test_same_inputs_give_the_same_bytes_anywhere(shapes, tmp_path):
    shutil.copytree(SHAPES, tmp_path / "elsewhere")
    command = [sys.executable, "-m", "dn2onnx", "convert", "elsewhere/shapes.cfg", "--no-verify"]
    subprocess.run(command, cwd=tmp_path, check=True)
    assert (tmp_path / "shapes.onnx").read_bytes() == shapes.read_bytes()


@pytest.mark.parametrize(("dialect", "epsilon"), [("alexeyab", 1e-5), ("pjreddie-cpu", 1e-12)])
def test_kept_batchnorm(out, dialect, epsilon):
    dn2onnx.convert(*SHAPES_FILES, out, batchnorm="keep", dialect=dialect)
    kept = [node for node in onnx.load(out).graph.node if node.op_type == "BatchNormalization"]
    assert [node.attribute[0].f for node in kept] == [np.float32(epsilon)] * 9


@pytest.mark.parametrize(
    ("size", "plane"), [("96x64", (64, 96)), (96, (96, 96)), ((64, 32), (32, 64))]
)
def test_size_and_batch(out, size, plane):
    result = dn2onnx.convert(*map(str, SHAPES_FILES), str(out), size=size, batch=5, head="raw")
    assert result.inputs[0].shape == (5, 3, *plane)
    assert result.outputs[0].shape == (5, 16, plane[0] // 32, plane[1] // 32)


def test_a_classifier_has_one_flat_output(make, out):
    sources = make(f"[net] width=8 height=8 channels=3 {CONV} [avgpool] [softmax] [cost]")
    assert list(map(str, dn2onnx.convert(*sources, out).outputs)) == ["output float32 [1, 8]"]
    with pytest.raises(OptionError, match="needs a detector"):
        dn2onnx.convert(*sources, out, head="nms")


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"head": "boxes"}, "--head must be one of decoded, raw, nms"),
        ({"opset": 10}, "from 11"),
        ({"batch": 0}, "--batch"),
        ({"batch": 10**6}, "limit of 1,024"),
        ({"size": "big"}, "--size"),
        ({"size": (1, 2, 3)}, "WIDTHxHEIGHT"),
        ({"score_threshold": 25}, "from 0 to 1"),
        ({"iou_threshold": float("nan")}, "from 0 to 1"),
        ({"precision": "int8"}, "--calibration"),
        ({"input": "image", "size": "dynamic"}, "cannot be dynamic"),
        ({"picture_size": 64}, "needs --input image"),
        ({"haed": "raw"}, "unknown option 'haed'"),
    ],
)
def test_bad_options(out, options, message):
    with pytest.raises(OptionError, match=message):
        dn2onnx.convert(*SHAPES_FILES, out, **options)


def test_heads_with_different_classes_convert_raw_only(make, out):
    text = TWO_HEADS.replace("filters=16", "filters=12", 1).replace("classes=3", "classes=1", 1)
    with pytest.raises(OptionError, match="use --head raw"):
        dn2onnx.convert(*make(text), out)
    assert dn2onnx.convert(*make(text), out, head="raw").verification


def test_outputs_that_would_destroy_something(make, tmp_path):
    cfg, weights = make(TWO_HEADS)
    (tmp_path / "link.onnx").symlink_to(weights)
    for output in (cfg, tmp_path / "link.onnx"):
        with pytest.raises(FileError, match="also an input"):
            dn2onnx.convert(cfg, weights, output)
    with pytest.raises(FileError, match="is not a file"):
        dn2onnx.convert(cfg, weights, tmp_path)


def test_a_wrong_export_never_takes_its_name(monkeypatch, tmp_path, out):
    monkeypatch.setitem(activations.ACTIVATIONS, "leaky", activations.ACTIVATIONS["relie"])
    out.write_text("earlier")
    with pytest.raises(ParityError, match=r"shapes.cfg:8: layer 0"):
        dn2onnx.convert(*SHAPES_FILES, out, overwrite=True)
    assert cli("convert", *SHAPES_FILES, "-o", tmp_path / "new" / "a.onnx").exit_code == 1
    assert out.read_text() == "earlier" and list(tmp_path.iterdir()) == [out]


def test_external_data_past_the_protobuf_limit(monkeypatch, shapes, tmp_path):
    monkeypatch.setattr(writer, "PROTOBUF_LIMIT", 100_000)
    result = dn2onnx.convert(*SHAPES_FILES, tmp_path / "new folder" / "big.onnx")
    out, (data,) = result.output, result.companions
    assert out.stat().st_size < 50_000 < data.stat().st_size
    onnx.checker.check_model(out, full_check=True)
    assert dn2onnx.verify(out, *SHAPES_FILES)
    assert dn2onnx.Detector(out)(SAMPLE) == dn2onnx.Detector(shapes)(SAMPLE)


def test_shared_weights_are_stored_once(make, out):
    dn2onnx.convert(*make(f"[net] width=8 height=8 channels=8 {CONV} {CONV} share_index=0"), out)
    assert ops(out).count("Conv") == 2
    assert sum(len(tensor.dims) == 4 for tensor in onnx.load(out).graph.initializer) == 1


@pytest.mark.parametrize(
    ("layers", "message"),
    [
        ("[upsample] stride=1024", "limit of 536,870,912 values"),
        ("[connected] output=1000000 [connected] output=1000000", "parameters"),
        ("[connected] output=1000000", "too short"),
    ],
)
def test_limits_hold_under_a_memory_cap(make, layers, message):
    need(sys.platform == "linux", "Linux")
    cfg, weights = make(f"[net] width=32 height=32 channels=3 {CONV}")
    cfg.write_text(cfg.read_text() + layers.replace(" ", "\n"))
    script = 'ulimit -v 1000000; OPENBLAS_NUM_THREADS=1 exec "$@"'
    command = ["sh", "-c", script, "-", sys.executable, "-m", "dn2onnx", "convert", cfg, weights]
    result = subprocess.run(command, capture_output=True, text=True, check=False)
    assert result.returncode == 2 and message in result.stderr
