"""The commands that no other file runs, and what all of them have in common."""

import json
import re
import shlex
import subprocess
import sys

import pytest

import dn2onnx
from dn2onnx import images
from tests.support.paths import ROOT, SAMPLE, SHAPES_FILES
from tests.support.running import cli


def test_the_readme_s_main_command(tmp_path, monkeypatch):
    line = re.search(r"dn2onnx demo.*", (ROOT / "README.md").read_text(encoding="utf-8"))[0]
    monkeypatch.chdir(tmp_path)
    result = cli(*shlex.split(line, comments=True)[1:])
    assert result.exit_code == 0 and "matches the reference" in result.stdout
    drawn = images.read_picture(tmp_path / "dn2onnx-demo" / "shapes.png")
    assert (drawn != images.read_picture(SAMPLE)).any()
    assert len(json.loads(cli("demo", "--json").stdout)["detections"]) == 5


@pytest.mark.parametrize(
    "arguments", [["--help"], ["convert", "--help"], ["inspect", *SHAPES_FILES]]
)
def test_quick_commands_never_import_onnx(arguments):
    command = [sys.executable, "-X", "importtime", "-m", "dn2onnx", *arguments]
    imported = subprocess.run(command, capture_output=True, text=True, check=True).stderr
    assert "| dn2onnx" in imported and not re.search(r"\| +onnx", imported)


def test_inspect_gives_darknet_s_figures():
    result = cli("inspect", ROOT / "models" / "yolov2.cfg")
    assert "32 layers, 50,983,561 parameters, 29.464 BFLOPs" in result.stdout
    assert re.search(r"27 +\d+ +reorg +/2 +26x26x64 +13x13x256", result.stdout)


def test_inspect_as_json(shapes):
    weights = json.loads(cli("inspect", *SHAPES_FILES, "--json").stdout)["weights"]
    assert (weights["fits"], weights["header_bytes"]) == (True, 20)
    export = json.loads(cli("inspect", shapes, "--json").stdout)
    assert export["inputs"] == [{"name": "images", "dtype": "float32", "shape": [1, 3, 160, 160]}]
    assert export["metadata"]["names"] == ["circle", "square", "triangle"]


def test_bench_reports_medians_and_ratios(shapes, out):
    dn2onnx.convert(*SHAPES_FILES, out, input="image", batch="dynamic", verify=False)
    arguments = ["bench", shapes, out, "--rounds", 3, "--batch", 2, "--size", "64x48"]
    first, second = json.loads(cli(*arguments, "--json").stdout)
    assert (first["speedup"], second["input_shape"]) == (1, [2, 48, 64, 3])
    assert second["speedup"] == pytest.approx(first["median_ms"] / second["median_ms"])
    assert "1.00x" in cli(*arguments).stdout


@pytest.mark.parametrize(
    "arguments",
    [
        ["convert", "gone.cfg"],
        ["inspect", "gone.onnx"],
        ["verify", "gone.onnx", *SHAPES_FILES],
        ["detect", "gone.onnx", SAMPLE],
        ["eval", "gone.onnx", SAMPLE.parent],
        ["bench", "gone.onnx"],
    ],
    ids=lambda arguments: arguments[0],
)
def test_a_missing_file_is_one_line_and_status_2(arguments):
    result = cli(*arguments)
    assert (result.exit_code, result.stdout) == (2, "")
    assert re.fullmatch(r"error: gone\.\w+: No such file or directory\n", result.stderr)
