"""The manual's commands and Python snippets run, and its links lead somewhere."""

import re
import shlex
import shutil
import subprocess
from pathlib import Path

import pytest

from tests.support.docs import FENCE, PAGES, blocks
from tests.support.editing import Edit
from tests.support.needs import need, need_module
from tests.support.networks import TRACKER
from tests.support.paths import ROOT, SAMPLE, SHAPES
from tests.support.projects import put, tutorial
from tests.support.running import cli
from tests.support.videos import film

every_page = pytest.mark.parametrize("page", PAGES, ids=lambda page: page.name)


def prose(page):
    return FENCE.sub("", page.read_text(encoding="utf-8"))


def run_commands(code):
    """Runs every one. What a console block shows of its result, the command must print."""
    if code.startswith("$"):
        commands = re.findall(r"^\$ dn2onnx (.*)\n((?:(?!\$ ).*\n)*)", code, re.MULTILINE)
    else:
        commands = [(line, "") for line in re.findall(r"^dn2onnx (.*)", code, re.MULTILINE)]
    for line, shown in commands:
        if "--runtime openvino" in line:
            need_module("openvino")
        line, _, saved_to = line.partition(" > ")
        result = cli(*shlex.split(line, comments=True))
        if saved_to:
            Path(saved_to).write_text(result.stdout, encoding="utf-8")
        status = 0
        if shown.startswith("error:"):
            status = 2
        elif "does not match" in shown:
            status = 1
        assert result.exit_code == status, f"dn2onnx {line}\n{result.output}"
        printed = without_figures(result.output)
        assert [row for row in without_figures(shown) if row not in [*printed, "..."]] == []


def without_figures(text):
    """Their last digits vary between machines."""
    return [re.sub(r"\s+", " ", re.sub(r"\d[\d.e+-]*", "0", row)) for row in text.splitlines()]


@every_page
def test_examples_run(page, shapes, scenes, make, tmp_path, monkeypatch):
    for stem in ("shapes", "yolov2"):
        for suffix in (".cfg", ".weights", ".names"):
            shutil.copy(SHAPES / f"shapes{suffix}", tmp_path / f"{stem}{suffix}")
    for stem in ("plain", "tuned", "int8", "edited"):
        shutil.copy(shapes, tmp_path / f"{stem}.onnx")
    with Edit(tmp_path / "edited.onnx") as edit:
        edit.attribute("003_conv/LeakyRelu", "alpha").f = 0.11
    coco = (SHAPES / "shapes.cfg").read_text().replace("classes=3", "classes=80")
    (tmp_path / "coco.cfg").write_text("filters=170".join(coco.rsplit("filters=16", 1)))
    for name in ("sample.png", "dog.jpg"):
        shutil.copy(SAMPLE, tmp_path / name)
    (tmp_path / "pictures").mkdir()
    for file in scenes.glob("00[01]?.*"):
        shutil.copy(file, tmp_path / "pictures")
    put(tmp_path / "my-project", tutorial(scenes))
    film(tmp_path / "clip.mp4")
    if page.stem == "recurrent":
        make(TRACKER, "tracker")
        make("[net] inputs=256 [lstm] output=8 [connected] output=256 [softmax]", "characters")
    monkeypatch.chdir(tmp_path)

    names = {}
    for language, code in blocks(page):
        if language in ("sh", "console"):
            run_commands(code)
        elif language == "python":
            if "import cv2" in code:
                need_module("cv2")
            exec(compile(code, page.name, "exec"), names)
            for name in re.findall(r"^def (test_\w+)\(\)", code, re.MULTILINE):
                names[name]()


@every_page
def test_links_resolve(page):
    def resolves(link):
        file, _, anchor = link.partition("#")
        target = page.parent / file if file else page
        if not (anchor and target.exists()):
            return target.exists()
        headings = re.findall(r"^#+ (.*)", prose(target).lower(), re.MULTILINE)
        return anchor in (re.sub(r"[^\w -]", "", text).replace(" ", "-") for text in headings)

    links = re.findall(r"\]\((?!\w+:)([^)\s]+)\)", prose(page))
    assert [link for link in links if not resolves(link)] == []


def test_the_github_job_passes_actionlint():
    need(shutil.which("actionlint"), "actionlint")
    (job,) = (code for language, code in blocks(ROOT / "docs" / "verify.md") if language == "yaml")
    subprocess.run(["actionlint", "-"], input=job, text=True, check=True)


def test_opencv_migration_runs(tmp_path, monkeypatch):
    need_module("cv2")
    monkeypatch.chdir(tmp_path)
    cli("convert", SHAPES, "-o", "opencv.onnx", "--target", "opencv")
    (diff,) = (code for language, code in blocks(ROOT / "docs" / "deploy.md") if language == "diff")
    names = {}
    exec("\n".join(["import cv2", *re.findall(r"(?m)^\+(.*)", diff)]), names)
    assert list(names["output_names"]) == ["detection_out"]
