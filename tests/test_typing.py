"""What a type checker and an editor make of the Python API."""

import inspect
import re
import subprocess
import sys
from dataclasses import fields

import dn2onnx
from dn2onnx.cli import converting
from dn2onnx.options import Options
from tests.support.docs import PAGES, blocks
from tests.support.needs import need_module
from tests.support.paths import ROOT

MISTAKES = """import dn2onnx
dn2onnx.convert("a.cfg", head="nms", size=(320, 160), batch="dynamic", overwrite=True)
dn2onnx.convert("a.cfg", haed="nms")  # wrong
dn2onnx.convert("a.cfg", head="nsm")  # wrong
dn2onnx.convert("a.cfg", target="triton", runtime="tensorrt", verify=len("") > 0)
dn2onnx.convert("a.cfg", verify=False).verification.summary  # wrong
dn2onnx.Detector("a.onnx", runtime="tensorrt")  # wrong
dn2onnx.verify("a.onnx", "a.cfg", "a.weights", dialect="alexey")  # wrong
dn2onnx.evalute("a.onnx", "pictures")  # wrong
"""


def test_the_manual_passes_mypy_and_mistakes_do_not(tmp_path):
    need_module("mypy")
    need_module("cv2")
    (tmp_path / "mistakes.py").write_text(MISTAKES)
    for page in PAGES:
        snippets = [code for language, code in blocks(page) if language == "python"]
        (tmp_path / f"page_{page.stem}.py").write_text("\n".join(snippets), encoding="utf-8")
    command = [sys.executable, "-m", "mypy", "--strict", *tmp_path.glob("*.py")]
    output = subprocess.run(command, cwd=ROOT, capture_output=True, text=True, check=False).stdout
    wrong = [n for n, line in enumerate(MISTAKES.split("\n"), start=1) if line.endswith("wrong")]
    errors = set(re.findall(r"(\w+)\.py:(\d+): error", output))
    assert errors == {("mistakes", str(number)) for number in wrong}, output


def test_every_option_is_a_typed_keyword_a_flag_and_recorded(shapes):
    names = {field.name for field in fields(Options)}
    assert dn2onnx.ConvertOptions.__annotations__.keys() == names
    assert inspect.signature(converting.convert).parameters.keys() > names
    assert dn2onnx.inspect(shapes).to_json()["metadata"]["options"].keys() == names


def test_every_public_name_loads():
    assert all(getattr(dn2onnx, name) for name in dn2onnx.__all__)
    assert set(dir(dn2onnx)) >= set(dn2onnx.__all__)
