"""The companion files and the printed lines of each target."""

import ast
import configparser
import json
import re
import shlex
import sys
from pathlib import Path

import onnx
import pytest

import dn2onnx
from dn2onnx import Dn2OnnxWarning
from dn2onnx.targets.base import command_line
from tests.support.networks import TWO_HEADS
from tests.support.paths import SHAPES_FILES
from tests.support.running import cli


@pytest.fixture
def odd_names(tmp_path):
    (tmp_path / "odd").write_text('50 km/h\n\nit\'s "a";b\\\n')
    return tmp_path / "odd"


def test_ultralytics_metadata_is_python_literals(out, odd_names):
    dn2onnx.convert(*SHAPES_FILES, out, target="ultralytics", names=odd_names, size=(96, 64))
    props = {prop.key: prop.value for prop in onnx.load(out).metadata_props}
    assert ast.literal_eval(props["names"]) == {0: "50 km/h", 1: "class 1", 2: 'it\'s "a";b\\'}
    assert [props[key] for key in ("task", "imgsz", "stride")] == ["detect", "[64, 96]", "32"]


def test_labels_never_replace_another_model_s(tmp_path, out, odd_names):
    result = cli("convert", *SHAPES_FILES, "-o", out, "--target", "deepstream")
    assert (
        "num-detected-classes=3\n" in result.stdout and "maintain-aspect-ratio=1" in result.stdout
    )
    with pytest.warns(Dn2OnnxWarning, match="splits a label"):
        other = dn2onnx.convert(
            *SHAPES_FILES, tmp_path / "b.onnx", target="deepstream", names=odd_names
        )
    assert (tmp_path / "labels.txt").read_text() == "circle\nsquare\ntriangle\n"
    assert other.companions == [tmp_path / "b.labels.txt"] and "b.labels.txt" in other.config


@pytest.mark.parametrize(
    ("options", "engine"),
    [
        ({}, "{out}_b1_gpu0_fp32.engine"),
        ({"precision": "fp16", "batch": 4}, "{out}_b4_gpu0_fp16.engine"),
        ({"precision": "int8"}, "model_b1_gpu0_int8.engine"),
    ],
)
def test_deepstream_finds_the_engine_that_it_saved(scenes, out, monkeypatch, options, engine):
    monkeypatch.chdir(out.parent)
    is_int8, engine = options.get("precision") == "int8", engine.format(out=out)
    Path(engine).touch()
    options = options | {"calibration": scenes if is_int8 else None, "verify": False}
    result = dn2onnx.convert(*SHAPES_FILES, out, target="deepstream", **options)
    config = configparser.ConfigParser(interpolation=None)
    config.read_string(result.config)
    settings = config["property"]
    assert (settings["gie-unique-id"], settings["model-engine-file"]) == ("1", engine)
    assert ("engine-create-func-name" in settings) == is_int8
    assert result.notes[-1].startswith(f"delete {engine}")


def test_frigate_config(tmp_path, odd_names):
    out = tmp_path / 'a: "b" #.onnx'
    result = dn2onnx.convert(*SHAPES_FILES, out, target="frigate", names=odd_names)
    settings = dict(re.findall(r"(?m)^ +(\w+): (.+)$", result.config))
    assert json.loads(settings["path"]) == str(out) and settings["width"] == "160"
    assert json.loads(settings["track"]) == ["50 km/h", "class 1", 'it\'s "a";b\\']
    assert settings["type"] == "onnx"
    assert result.companions[0].read_text().startswith("0 50 km/h\n1 class 1\n")


def test_frigate_refuses_a_grey_model(make, out):
    with pytest.raises(dn2onnx.OptionError, match="feeds three channels"):
        dn2onnx.convert(*make(TWO_HEADS.replace("channels=3", "channels=1")), out, target="frigate")


@pytest.mark.parametrize(
    ("precision", "flags"), [("fp32", ["--noTF32"]), ("fp16", ["--noTF32", "--stronglyTyped"])]
)
def test_trtexec_keeps_the_file_s_types(tmp_path, precision, flags):
    out = tmp_path / "it's a.onnx"
    result = dn2onnx.convert(*SHAPES_FILES, out, target="tensorrt", precision=precision)
    engine = f"--saveEngine={out.with_suffix('.engine')}"
    assert shlex.split(result.config) == ["trtexec", f"--onnx={out}", *flags, engine]


def test_commands_suit_the_shell_of_windows(monkeypatch):
    monkeypatch.setattr(sys, "platform", "win32")
    words = ["trtexec", r"--onnx=C:\nets\a.onnx", r"--saveEngine=D:\R&D\it's a.engine"]
    assert command_line(words) == f'{words[0]} {words[1]} "{words[2]}"'


def test_triton_repository(tmp_path):
    folder = tmp_path / "repository" / "shapes"
    result = dn2onnx.convert(*SHAPES_FILES, folder, target="triton", head="nms", input="image")
    assert result.output == folder / "1" / "model.onnx"
    config = (folder / "config.pbtxt").read_text()
    assert 'name: "shapes"\n' in config and "max_batch_size: 8" in config
    assert 'name: "images" data_type: TYPE_UINT8 dims: [-1, -1, 3]' in config
    assert 'name: "count" data_type: TYPE_INT32 dims: [1] reshape { shape: [] }' in config
    assert "dynamic_batching {}" in config
    assert 'name: "classes" data_type: TYPE_INT32 dims: [1000] }' in config
    assert (folder / "labels.txt").read_text() == "circle\nsquare\ntriangle\n"
    dn2onnx.convert(*SHAPES_FILES, folder, target="triton", batch=2)
    assert sorted(path.name for path in folder.iterdir()) == ["1", "config.pbtxt", "labels.txt"]
    assert "dims: [2, 50, 4]" in (folder / "config.pbtxt").read_text()
    assert "dynamic_batching" not in (folder / "config.pbtxt").read_text()


def test_triton_is_never_pointed_at_folders_that_are_no_models(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    result = dn2onnx.convert(*SHAPES_FILES, target="triton", verify=False)
    assert result.output == Path("model_repository", "shapes", "1", "model.onnx")
    assert shlex.split(result.config)[1:] == [f"--model-repository={tmp_path / 'model_repository'}"]
    result = dn2onnx.convert(*SHAPES_FILES, "here", target="triton", verify=False)
    assert result.config.endswith("--model-control-mode=explicit --load-model=here")


@pytest.mark.parametrize("head", ["decoded", "raw", "nms"])
def test_triton_labels_no_output_of_a_detector(tmp_path, head):
    dn2onnx.convert(*SHAPES_FILES, tmp_path, target="triton", head=head, verify=False)
    assert "label_filename" not in (tmp_path / "config.pbtxt").read_text()


def test_triton_labels_the_output_of_a_classifier(make, tmp_path, odd_names):
    sources = make("[net] width=4 height=4 channels=3 [connected] output=3 [softmax]")
    dn2onnx.convert(*sources, tmp_path / "model", target="triton", names=odd_names)
    assert 'label_filename: "labels.txt"' in (tmp_path / "model" / "config.pbtxt").read_text()


def test_triton_keeps_the_types_of_an_fp16_file(tmp_path):
    options = {"target": "triton", "runtime": "tensorrt", "precision": "fp16", "verify": False}
    dn2onnx.convert(*SHAPES_FILES, tmp_path, **options)
    assert 'key: "precision_mode" value: "FP32"' in (tmp_path / "config.pbtxt").read_text()
