"""verify against what the user's own Darknet printed."""

import json
import os
import re
import shutil
import subprocess

import numpy as np
import pytest
from PIL import Image

import dn2onnx
from dn2onnx import FileError, OptionError
from tests.support.editing import disown
from tests.support.needs import case, need, trained
from tests.support.networks import CONV
from tests.support.paths import SAMPLE, SHAPES, SHAPES_FILES
from tests.support.running import cli

PROGRAMS = [
    ("alexeyab.json", "", "--resize letterbox", "--dialect alexeyab --resize stretch"),
    ("alexeyab.json", "--head nms", "--nms-kind iou", "--dialect alexeyab --nms-kind auto"),
    ("alexeyab.txt", "--precision fp16", "--dialect hankai", "--dialect alexeyab"),
    ("hankai.json", "--dialect hankai", "", "--dialect hankai"),
    ("pjreddie.txt", "", "--resize stretch", "--dialect pjreddie --resize letterbox"),
]


@pytest.mark.parametrize(("name", "right", "wrong", "remedy"), PROGRAMS)
def test_what_real_programs_printed(out, name, right, wrong, remedy):
    sources = trained("yolo-fastest-1.1-coco")
    if name == "pjreddie.txt":
        sources = case("official/*/*.cfg"), case("official/*/*.weights")

    def report(options):
        cli("convert", *sources, "-o", out, "--no-verify", *options.split())
        printed = ["--darknet-output", case(f"programs/{name}"), "--images", case("photos")]
        return json.loads(cli("verify", out, *sources, *printed, "--outputs-only", "--json").stdout)

    assert report(right)["passed"]
    failed = report(wrong)
    assert (failed["verdict"], failed["remedy"]) == ("failed", remedy)
    assert report(f"{wrong} {remedy}")["passed"]


def debian_s_darknet(folder, sources, names):
    """What it prints for the folder's numbered pictures."""
    need(shutil.which("darknet"), "Debian's darknet package")
    (folder / "a.data").write_text(f"names={names}\n")
    printed = subprocess.run(
        ["darknet", "detector", "test", "a.data", *sources, "-out", "drawn"],
        input="".join(f"{path.name}\n" for path in sorted(folder.glob("[0-9].*"))),
        cwd=folder,
        env=os.environ | {"QT_QPA_PLATFORM": "offscreen"},
        capture_output=True,
        text=True,
        check=False,
    )
    (folder / "log.txt").write_text(printed.stderr + printed.stdout)
    return folder / "log.txt"


def test_the_row_that_darknet_blackens_is_allowed_for(tmp_path, out):
    sources = trained("yolo-lite-coco")
    for number, photo in enumerate(sorted(case("photos/images").iterdir())[:6]):
        Image.open(photo).resize((455, 455)).save(tmp_path / f"{number}.png")
    log = debian_s_darknet(tmp_path, sources, case("photos/coco.names"))
    dn2onnx.convert(*sources, out, dialect="pjreddie-cpu")
    report = dn2onnx.verify(out, *sources, darknet_output=log)
    assert report and "blackens the last row" in report.summary


def test_debian_s_darknet_live(scenes, tmp_path, out):
    sizes = [(320, 240), (200, 333), (160, 160)] * 3
    for number, (size, scene) in enumerate(zip(sizes, sorted(scenes.glob("*.png")), strict=False)):
        Image.open(scene).resize(size).save(tmp_path / f"{number}.{'jpg' if number < 3 else 'png'}")
    log = debian_s_darknet(tmp_path, SHAPES_FILES, SHAPES / "shapes.names")
    dn2onnx.convert(*SHAPES_FILES, out)
    report = dn2onnx.verify(out, *SHAPES_FILES, darknet_output=log)
    assert report and "in 9 pictures" in report.summary
    dn2onnx.convert(*SHAPES_FILES, out, resize="stretch")
    assert "--resize letterbox" in dn2onnx.verify(out, *SHAPES_FILES, darknet_output=log).remedy


@pytest.fixture
def rows(shapes):
    """The sample's detections, as AlexeyAB's -ext_output has them."""
    found = dn2onnx.Detector(shapes)(SAMPLE)
    return [[x.name, 100 * x.score, *x.box[:2], *np.subtract(x.box[2:], x.box[:2])] for x in found]


def as_text(rows, picture="data/sample.png"):
    row = "{}: {:.0f}%\t(left_x: {:4.0f}   top_y: {:4.0f}   width: {:4.0f}   height: {:4.0f})\n"
    lines = "".join(row.format(*x) for x in rows)
    return f"Enter Image Path: {picture}: Predicted in 7.1 milli-seconds.\n{lines}"


def as_json(rows, picture="data/sample.png"):
    width, height = Image.open(SAMPLE).size
    objects = ", \n".join(
        f'  {{"class_id":0, "name":"{name}", "relative_coordinates":'
        f'{{"center_x":{(x + w / 2) / width:f}, '
        f'"center_y":{(y + h / 2) / height:f}, "width":{w / width:f}, "height":{h / height:f}}}, '
        f'"confidence":{percent / 100:f}}}'
        for name, percent, x, y, w, h in rows
    )
    return (
        f'[\n{{\n "frame_id":1, \n "filename":"{picture}", \n "objects": [ \n{objects}\n ] \n}}\n]'
    )


@pytest.fixture
def against(shapes, tmp_path):
    def against(text, model=shapes, images=SAMPLE):
        (tmp_path / "printed").write_bytes(text.encode())
        return dn2onnx.verify(
            model, *SHAPES_FILES, images=images, darknet_output=tmp_path / "printed"
        )

    return against


@pytest.mark.parametrize("form", [as_text, as_json])
def test_each_kind_of_difference(against, rows, form):
    (name, percent, x, y, w, h), *others = rows
    assert against(form(rows))
    assert not any(against(form([*rows[:n], *rows[n + 1 :]])) for n in range(len(rows)))
    for changed, words in [
        (others, "only the file has"),
        ([*rows, rows[0]], "which the file lacks"),
        ([[name, percent - 2, x, y, w, h], *others], "the file's nearest has"),
        ([[name, percent, x + 3, y, w, h], *others], "puts elsewhere"),
    ]:
        report = against(form(changed))
        assert not report and words in report.summary and report.remedy is None


@pytest.mark.parametrize("form", [as_text, as_json])
def test_as_windows_saves_it(against, rows, form):
    text = form(rows, picture=r"C:\new folder\u\sample.png").removesuffix("\n]")
    assert against("\ufeff" + text.replace("\n", "\r\n"))


def test_another_tool_s_file(against, shapes, rows, out):
    disown(shutil.copy(shapes, out))
    assert against(as_text(rows), model=out)


def test_a_higher_threshold_shows_in_enough_rows(out, tmp_path):
    sources, printed = trained("yolo-fastest-1.1-coco"), tmp_path / "printed.txt"
    dn2onnx.convert(*sources, out, verify=False)
    lines = case("programs/alexeyab.txt").read_text().splitlines(keepends=True)

    def without(pattern):
        printed.write_text("".join(line for line in lines if not re.search(pattern, line)))
        return dn2onnx.verify(out, *sources, darknet_output=printed, images=case("photos"))

    report = without(r": [234]\d%")
    assert report and "took Darknet's threshold to be its lowest score, 0.5" in report.summary
    assert not without("bear: 79%")


def test_nothing_to_compare_is_no_pass(against, tmp_path):
    Image.new("RGB", (99, 99), "grey").save(tmp_path / "empty.png")
    assert against(as_text([], "empty.png"), images=None).verdict == "inconclusive"


def test_what_cannot_be_read_is_named(against, rows, tmp_path):
    for folder in ("a", "b"):
        (tmp_path / folder).mkdir()
        shutil.copy(SAMPLE, tmp_path / folder)
    assert against(as_text(rows, "/far/b/sample.png"), images=tmp_path)
    for text, message in [
        (as_text(rows), "may be"),
        (as_text(rows, "other.png"), "cannot find its pictures"),
        (as_text([["dog", 50, 1, 1, 1, 1]], "a/sample.png"), "--names"),
        (as_text([]) + "circle\tc=97.3%\tx=1\n", "cannot read"),
        (as_json(rows)[:-40], "cut short"),
        ('{"file": [{"predictions": 3', "cut short"),
        ("Segmentation fault", "names no picture"),
    ]:
        with pytest.raises(FileError, match=message):
            against(text, images=tmp_path)


def test_a_network_without_boxes(make, out):
    sources = make(f"[net] width=8 height=8 channels=3 {CONV} [avgpool]")
    with pytest.raises(OptionError, match="compares detections"):
        dn2onnx.verify(dn2onnx.convert(*sources, out).output, *sources, darknet_output="a.txt")
