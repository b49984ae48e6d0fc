"""eval's page: whole in one file, with users' text as text."""

import base64
import io
import shutil
import sys
from html.parser import HTMLParser
from xml.etree import ElementTree

import numpy as np
import pytest
from PIL import Image

import dn2onnx
from dn2onnx.reporting.pictures import FALSE_ALARM, MISSED
from tests.support.paths import SHAPES_FILES
from tests.support.running import cli


class Page(HTMLParser):
    def __init__(self, path):
        super().__init__()
        self.tags, self.texts = [], []
        self.feed(path.read_text(encoding="utf-8"))

    def handle_starttag(self, tag, attributes):
        self.tags.append((tag, dict(attributes)))

    def handle_data(self, data):
        self.texts.append(data)

    def images(self, kind):
        sources = [attributes["src"].split(",") for tag, attributes in self.tags if tag == "img"]
        return [base64.b64decode(data) for header, data in sources if kind in header]

    def has_row(self, *cells):
        return "\0".join(cells) in "\0".join(self.texts)


@pytest.fixture
def report(tmp_path):
    return tmp_path / "report.html"


@pytest.fixture
def mislabelled(labelled):
    """The triangle is labelled as a square."""
    labels = labelled / "sample.txt"
    labels.write_text(labels.read_text().replace("2 ", "1 ", 1))
    return labelled


def shows(jpeg, color):
    pixels = np.asarray(Image.open(io.BytesIO(jpeg)), int)
    return (np.abs(pixels - color).max(axis=2) < 25).sum() > 500


def test_the_page_has_curves_counts_confusions_and_pictures(shapes, mislabelled, report):
    assert cli("eval", shapes, mislabelled, "--report", report).exit_code == 0
    page = Page(report)
    assert page.has_row("square", "3", "2", "0", "1", "100.00", "66.67", "80.00")
    assert page.has_row("square", "triangle", "1")
    assert [ElementTree.fromstring(x).tag[-3:] for x in page.images("svg")] == ["svg", "svg"]
    truths, detections = page.images("jpeg")
    assert shows(truths, MISSED) and shows(detections, FALSE_ALARM)
    assert not shows(truths, FALSE_ALARM)
    for tag, attributes in page.tags:
        assert tag not in ("script", "link") and attributes.get("src", "data:").startswith("data:")


def test_several_models_are_ranked_on_the_page(shapes, labelled, out, report):
    dn2onnx.convert(*SHAPES_FILES, out, size=32, verify=False)
    dn2onnx.rank([out, shapes], labelled, report=report)
    page = Page(report)
    assert page.has_row("1", str(shapes), "100.00") and page.has_row("2", str(out))
    assert len(page.images("svg")) == 4


def test_names_and_paths_stay_text(mislabelled, tmp_path, out, report):
    names = ["</td><script>alert(1)</script>", r"$\frac{$ &amp; _b_", "三角"]
    (tmp_path / "a.names").write_text("\n".join(names), encoding="utf-8")
    dn2onnx.convert(*SHAPES_FILES, out, names=tmp_path / "a.names", verify=False)
    folder = shutil.move(mislabelled, tmp_path / "a &lt; b")
    dn2onnx.evaluate(out, folder, report=report)
    page = Page(report)
    assert set(page.texts) >= {*names, str(folder / "sample.png")}
    assert "script" not in dict(page.tags)


def test_a_report_replaces_only_a_report(shapes, labelled, report):
    report.write_text("<!doctype html><p>My own page")
    assert cli("eval", shapes, labelled, "--report", report).exit_code == 2
    assert report.read_text().endswith("My own page")
    assert cli("eval", shapes, labelled, "--report", report, "--overwrite").exit_code == 0
    assert cli("eval", shapes, labelled, "--report", report).exit_code == 0
    for source in (labelled / "sample.png", labelled / "sample.txt"):
        assert cli("eval", shapes, labelled, "--report", source, "--overwrite").exit_code == 2


def test_the_missing_extra_is_named_before_any_scoring(shapes, labelled, report, monkeypatch):
    monkeypatch.setitem(sys.modules, "matplotlib.figure", None)
    with pytest.raises(dn2onnx.OptionError, match=r'pip install ".\[report\]"'):
        dn2onnx.evaluate(shapes, labelled, report=report, progress=pytest.fail)


def test_comparison_report_is_about_the_model_and_not_its_baseline(shapes, scenes, tmp_path, out):
    dn2onnx.convert(*SHAPES_FILES, out, size=64)
    report = tmp_path / "report.html"
    assert cli("eval", out, scenes, "--compare", shapes, "--report", report).exit_code == 0
    html = report.read_text()
    assert "<title>out.onnx on" in html and "<h2>Classes of out.onnx" in html
    assert "<h2>Compared with shapes.onnx" in html
    result = dn2onnx.evaluate(out, scenes, compare=shapes)
    assert result.onnx == out and result.baseline.map50 > result.map50
    assert str(result.exhibits.worst[0].path) in html
