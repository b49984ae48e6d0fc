"""A pass means right: each stage ends as passed, failed, inconclusive or not run, and says so."""

import json
import shutil
from xml.etree import ElementTree

import numpy as np
import onnx
import pytest

import dn2onnx
from dn2onnx import Dn2OnnxWarning, ParityError
from tests.support.editing import Edit, disown, rename, without_trace
from tests.support.needs import trained
from tests.support.networks import CONV, TWO_HEADS
from tests.support.paths import ROOT, SHAPES, SHAPES_FILES
from tests.support.running import cli

CHAOTIC = f"[net] width=48 height=48 channels=3 {CONV} {f'{CONV} xnor=1 {CONV} ' * 8}"
RELEASED = ROOT / "tests" / "formats" / "1"


def statuses(report):
    return {stage.name: stage.status for stage in report.stages}


def replace_in(path, old, new):
    assert old in path.read_text()
    path.write_text(path.read_text().replace(old, new))


def test_every_stage_that_applies_is_listed(out):
    report = dn2onnx.convert(*SHAPES_FILES, out, head="nms", input="image").verification
    stages = ["input", "layer", "source", "decode", "nms", "output", "tie"]
    assert statuses(report) == dict.fromkeys(stages, "passed")


def test_a_chaotic_network_is_written_but_inconclusive(make, tmp_path, out):
    sources, junit = make(CHAOTIC), tmp_path / "a.xml"
    result = cli("convert", *sources, "-o", out, "--precision", "fp16")
    assert result.exit_code == 0 and "inconclusive. Each layer matches" in result.stdout
    result = cli("verify", out, *sources, "--json", "--junit", junit)
    report = json.loads(result.stdout)
    assert (result.exit_code, report["passed"], report["verdict"]) == (1, False, "inconclusive")
    assert report["first_failure"]["tolerance"] == 0.1
    assert ElementTree.parse(junit).getroot().get("errors") == "1"


def test_a_chaotic_network_s_negated_output_fails(make, out, monkeypatch):
    sources = make(CHAOTIC)
    dn2onnx.convert(*sources, out, precision="fp16")
    with Edit(out) as edit:
        edit.graph.node[-1].output[0] = "right"
        edit.graph.node.append(onnx.helper.make_node("Neg", ["right"], ["output"]))
    report = dn2onnx.verify(out, *sources)
    assert (report.verdict, report.first_failure.stage) == ("failed", "tie")

    monkeypatch.setattr("dn2onnx.export.Plan.plain", lambda _, __, x: x.cast(np.float32) * -1.0)
    with pytest.raises(ParityError, match="last step"):
        dn2onnx.convert(*sources, out, precision="fp16")


def test_yolo_fastest_in_fp16_has_no_room_for_a_few_percent(out):
    sources = trained("yolo-fastest-1.1-coco")
    report = dn2onnx.convert(*sources, out, precision="fp16").verification
    assert report and {x.tolerance for x in report.checks if x.stage == "output"} == {0.01}
    with Edit(out) as edit:
        edit.constant("129_conv/Conv", 1, lambda weights: weights * 1.03)
    assert dn2onnx.verify(out, *sources).first_failure.layer == 129


def test_float32_layers_of_an_fp16_file_are_held_to_float32(make, out):
    sources = make(f"[net] width=16 height=16 channels=3 {CONV} xnor=1 {CONV}")
    dn2onnx.convert(*sources, out, precision="fp16")
    with Edit(out) as edit:
        edit.constant("000_conv/Conv", 1, lambda weights: weights * 1.002)
    for _ in range(2):
        assert dn2onnx.verify(out, *sources).first_failure.layer == 0
        without_trace(out)


@pytest.mark.parametrize("is_early", [False, True])
@pytest.mark.parametrize("head", ["raw", "decoded", "nms"])
@pytest.mark.parametrize(
    ("old", "new", "word"),
    [
        ("30,26", "31,26", "anchors"),
        ("channels=3", "channels=3\nletter_box=1", "resize"),
        ("mask=0,1", "mask=0,1\nnms_kind=diounms", "nms_kind"),
        ("mask=0,1", "mask=0,1\nscale_x_y=1.05", "scale_x_y"),
    ],
)
def test_a_cfg_that_means_something_else_now(make, out, head, old, new, word, is_early):
    sources = make(TWO_HEADS)
    dn2onnx.convert(*sources, out, head=head, verify=False)
    if is_early:
        without_trace(out)
    replace_in(sources[0], old, new)
    report = dn2onnx.verify(out, *sources)
    assert not report and report.first_failure.stage == "source" and word in report.summary


@pytest.mark.parametrize(
    "options", [{}, {"resize": "letterbox"}, {"nms_kind": "greedynms"}], ids=str
)
def test_comments_and_training_keys_change_nothing(make, out, options):
    sources = make(TWO_HEADS)
    dn2onnx.convert(*sources, out, head="raw", **options)
    replace_in(sources[0], "[net]", "# retrained\n\n[net]\nlearning_rate=0.01")
    replace_in(sources[0], "mask=2,3", "mask = 2, 3\nignore_thresh=.7\nnms_kind=diounms")
    assert dn2onnx.verify(out, *sources)


def test_a_resize_that_was_asked_for_in_a_released_file(tmp_path, out):
    sources = [shutil.copy(path, tmp_path) for path in SHAPES_FILES]
    dn2onnx.convert(*sources, out, resize="stretch", names=SHAPES / "shapes.names")
    without_trace(out)
    replace_in(tmp_path / "shapes.cfg", "[net]", "# a comment\n[net]")
    assert dn2onnx.verify(out, *sources)


def test_class_names(tmp_path, out):
    project = shutil.copytree(SHAPES, tmp_path / "project")
    sources, other = (project / "shapes.cfg", project / "shapes.weights"), tmp_path / "a.names"
    other.write_text("triangle\nsquare\ncircle\n")
    dn2onnx.convert(*sources, out, names=other)
    assert "class 0 is 'triangle', but 'circle'" in dn2onnx.verify(out, *sources).summary
    assert not dn2onnx.verify(out, *sources) and dn2onnx.verify(out, *sources, names=other)

    other.write_text("Kreis\nQuadrat\nDreieck\n")
    dn2onnx.convert(*sources, out, names=other)
    with pytest.warns(Dn2OnnxWarning, match="only the order"):
        assert dn2onnx.verify(out, *sources)

    dn2onnx.convert(*sources, out)
    replace_in(project / "shapes.names", "circle", "ring")
    assert not dn2onnx.verify(out, *sources)
    (project / "shapes.names").unlink()
    assert "names were not checked" in dn2onnx.verify(out, *sources).summary


@pytest.mark.parametrize("is_early", [False, True])
def test_our_file_with_other_names_inside(shapes, out, is_early):
    rename(shutil.copy(shapes, out))
    if is_early:
        without_trace(out)
    report = dn2onnx.verify(out, *SHAPES_FILES)
    assert report.verdict == "inconclusive" and "not run: layer, decode, tie" in report.summary
    assert statuses(report)["layer"] == "not run" and statuses(report)["output"] == "passed"
    report = dn2onnx.verify(out, *SHAPES_FILES, outputs_only=True)
    assert report and "not run: layer, decode, tie (--outputs-only)" in report.summary


def test_layers_are_found_by_the_record_and_not_by_name(shapes, out):
    names = rename(shutil.copy(shapes, out))
    with Edit(out) as edit:
        (trace,) = (x for x in edit.model.metadata_props if x.key == "dn2onnx.trace")
        for old, new in names.items():
            trace.value = trace.value.replace(f'"{old}"', f'"{new}"')
    assert set(statuses(dn2onnx.verify(out, *SHAPES_FILES)).values()) == {"passed"}


def test_outputs_without_objects_prove_nothing(out):
    dn2onnx.convert(*SHAPES_FILES, out, head="nms", score_threshold=1)
    report = dn2onnx.verify(out, *SHAPES_FILES, outputs_only=True)
    assert report.verdict == "inconclusive" and "give --images" in report.summary


def test_reports_have_the_warnings_and_the_stages_that_were_not_run(shapes, tmp_path, out):
    cfg, junit, markdown = (tmp_path / name for name in ("a.cfg", "a.xml", "a.md"))
    cfg.write_text(SHAPES_FILES[0].read_text() + "\ncolour=<b>\n")
    disown(shutil.copy(shapes, out))
    reports = ["--json", "--junit", junit, "--markdown", markdown]
    result = cli("verify", out, cfg, SHAPES_FILES[1], *reports)
    assert result.exit_code == 0 and "colour" in json.loads(result.stdout)["warnings"][0]
    for text in (junit.read_text(), markdown.read_text()):
        assert "colour" in text and "not run: layer, decode, tie" in text
    assert len(ElementTree.parse(junit).findall(".//skipped")) == 3


def test_a_run_that_ends_early_leaves_no_earlier_pass(shapes, tmp_path, monkeypatch):
    junit, markdown = tmp_path / "a.xml", tmp_path / "a.md"
    reports = ["--junit", junit, "--markdown", markdown]

    def shows_a_pass():
        errors = ElementTree.parse(junit).getroot().get("errors")
        return [errors == "0", "passed" in markdown.read_text()]

    cli("verify", shapes, *SHAPES_FILES, *reports)
    assert all(shows_a_pass())
    assert cli("verify", shapes, SHAPES_FILES[0], "gone", *reports).exit_code == 2
    assert not any(shows_a_pass()) and "gone" in markdown.read_text()

    cli("verify", shapes, *SHAPES_FILES, *reports)
    monkeypatch.setattr("dn2onnx.commands.verify.open_model", lambda _: 1 / 0)
    with pytest.raises(ZeroDivisionError):
        cli("verify", shapes, *SHAPES_FILES, *reports)
    assert not any(shows_a_pass())
