"""Training folders as they are left behind: from the folder to an export and to a ranked table."""

import json
import shutil
import struct

import pytest

import dn2onnx
from dn2onnx import FileError, OptionError, WeightsError
from tests.support.needs import case
from tests.support.projects import (
    CFG,
    LAYOUTS,
    NAMES,
    OTHER_ANCHORS,
    TRAINED,
    blurred,
    clone,
    darkmark,
    listed,
    pictures,
    put,
    tutorial,
)
from tests.support.running import cli


@pytest.fixture
def project(scenes, tmp_path, monkeypatch):
    """The tutorial's folder, beside an empty working directory."""
    (tmp_path / "work").mkdir()
    monkeypatch.chdir(tmp_path / "work")
    return put(tmp_path / "my project", tutorial(scenes))


@pytest.mark.parametrize("layout", LAYOUTS)
def test_from_the_folder_to_a_ranked_table(scenes, tmp_path, monkeypatch, layout):
    folder = put(tmp_path / "my project", layout(scenes))
    before = sorted(folder.rglob("*"))
    monkeypatch.chdir(tmp_path)

    converted = cli("convert", folder)
    assert converted.exit_code == 0 and "warning" not in converted.stderr
    assert "yolo-obj.cfg" in converted.stdout and "yolo-obj_best.weights" in converted.stdout
    assert dn2onnx.inspect("yolo-obj.onnx").metadata.names == NAMES.split()
    assert dn2onnx.evaluate("yolo-obj.onnx", folder).pictures == 4

    ranked = cli("eval", folder)
    assert ranked.exit_code == 0
    rows = ranked.stdout.splitlines()[1:4]
    for place, (row, label) in enumerate(zip(rows, ("best", "last", "1000"), strict=True), 1):
        assert row.startswith(str(place)) and f"yolo-obj_{label}.weights" in row
    assert "mAP@0.5 100.00% on 4 pictures" in ranked.stdout
    assert sorted(folder.rglob("*")) == before


def test_the_reported_colab_project(out):
    folder = case("reports/colab-project")
    result = dn2onnx.convert(folder, output=out)
    assert (result.cfg.name, result.weights.name) == ("custom.cfg", "custom_best.weights")
    assert result.metadata.names == (folder / "data" / "obj.names").read_text().splitlines()


@pytest.mark.parametrize(
    ("given", "taken"),
    [
        (["data/obj.data"], "best"),
        (["cfg/yolo-obj.cfg"], "best"),
        (["data/obj.data", "cfg/yolo-obj.cfg"], "best"),
        (["backup"], "best"),
        (["backup/yolo-obj_1000.weights"], "1000"),
        ([".", "backup/yolo-obj_last.weights"], "last"),
        (["cfg/yolo-obj.cfg", "backup/yolo-obj_last.weights"], "last"),
        (["data/obj.data", "cfg/yolo-obj.cfg", "backup/yolo-obj_last.weights"], "last"),
    ],
)
def test_any_part_of_a_project_leads_to_the_rest(project, given, taken):
    paths = [project / path for path in given]
    result = json.loads(cli("convert", *paths, "--json", "--no-verify").stdout)
    assert result["weights"].endswith(f"yolo-obj_{taken}.weights")
    assert dn2onnx.inspect("yolo-obj.onnx").metadata.names == NAMES.split()


@pytest.mark.parametrize(
    ("labels", "taken"),
    [("900 1000", "1000"), ("9000 last", "last"), ("last final", "final"), ("final best", "best")],
)
def test_which_checkpoint_is_taken(tmp_path, out, labels, taken):
    weights = {f"backup/a_{label}.weights": TRAINED for label in labels.split()}
    result = dn2onnx.convert(put(tmp_path, {"a.cfg": CFG} | weights), output=out, verify=False)
    assert result.weights.name == f"a_{taken}.weights"


def test_renamed_weights_find_their_cfg_by_length_or_get_a_list(scenes, tmp_path, out):
    cfgs = {name: text for name, text in clone(scenes).items() if name.endswith(".cfg")}
    cfgs["cfg/yolo-obj-test.cfg"] = CFG.replace("[net]", "[net]\nbatch=1")
    put(tmp_path, cfgs | {"backup/renamed_best.weights": TRAINED})
    with pytest.raises(FileError, match="fits several cfgs") as raised:
        dn2onnx.convert(tmp_path, output=out)
    assert "tiny.cfg" in str(raised.value) and "stock" not in str(raised.value)
    (tmp_path / "cfg" / "tiny.cfg").unlink()
    result = dn2onnx.convert(tmp_path, output=out, verify=False)
    assert result.cfg.name.startswith("yolo-obj") and "by the length" in result.notes[0]


def test_a_broken_cfg_is_not_replaced_by_a_stock_one_that_fits(project, out):
    put(project, {"cfg/tiny.cfg": OTHER_ANCHORS, "cfg/yolo-obj.cfg": CFG.replace("leaky", "leeky")})
    with pytest.raises(dn2onnx.CfgError, match="leeky"):
        dn2onnx.convert(project, output=out)


def test_two_trainings_get_a_list_and_are_ranked_together(project):
    put(project, {"cfg/second.cfg": OTHER_ANCHORS, "backup/second_best.weights": blurred(0.2)})
    result = cli("convert", project)
    assert result.exit_code == 2 and not list(project.parent.rglob("*.onnx"))
    assert "second_best.weights" in result.stderr and "yolo-obj_best.weights" in result.stderr
    cfgs = {result.onnx.name: result.cfg.name for result in dn2onnx.rank(project)}
    assert (len(cfgs), cfgs["second_best.weights"]) == (4, "second.cfg")


def test_a_detector_without_names_says_so(tmp_path, out):
    put(tmp_path, {"a.cfg": CFG, "a.weights": TRAINED})
    assert "--names" in cli("convert", tmp_path, "-o", out, "--no-verify").stdout


def test_another_project_in_the_working_directory_lends_nothing(project, scenes, tmp_path):
    other = {"data/obj.names": "a\nb\nc\n", "data/test.txt": listed("data/obj/", [9])}
    put(tmp_path / "work", tutorial(scenes) | other | pictures(scenes, "data/obj", [9]))
    result = dn2onnx.evaluate(project)
    assert result.onnx.is_relative_to(project) and result.pictures == 4
    assert [score.name for score in result.classes] == NAMES.split()


@pytest.mark.parametrize(
    ("given", "count"),
    [
        (["backup", "data/obj.data"], 3),
        (["backup/yolo-obj_1000.weights", "backup/yolo-obj_best.weights", "data/test.txt"], 2),
        (["data/obj.data", "cfg/yolo-obj.cfg", "backup/yolo-obj_best.weights"], 1),
    ],
)
def test_checkpoints_score_as_their_exports_do(project, shapes, given, count):
    printed = json.loads(cli("eval", *(project / path for path in given), "--json").stdout)
    records = printed if count > 1 else [printed]
    assert len(records) == count and records[0]["onnx"].endswith("yolo-obj_best.weights")
    assert records[0]["ap50_95"] == pytest.approx(dn2onnx.evaluate(shapes, project).ap50_95)


def test_a_diverged_checkpoint_is_reported_and_the_others_are_ranked(project):
    diverged = TRAINED[:-4] + struct.pack("<f", float("nan"))
    put(project, {"backup/yolo-obj_best.weights": diverged})
    result = cli("eval", project, "--json")
    records = json.loads(result.stdout)
    assert result.exit_code == 2 and "yolo-obj_best.weights" in result.stderr
    assert [record["passed"] for record in records] == [False, False]
    with pytest.raises(WeightsError, match="diverged"):
        dn2onnx.convert(project)


def test_a_data_set_that_includes_its_training_pictures_says_so(shapes, scenes, tmp_path):
    put(tmp_path, pictures(scenes, "valid") | pictures(scenes, "train", [4]))
    result = dn2onnx.evaluate(shapes, tmp_path)
    assert result.pictures == 5 and "flatters" in result.notes[0]


def test_what_a_folder_lacks_is_named(project):
    for name in ("obj.data", "test.txt"):
        (project / "data" / name).unlink()
    with pytest.raises(OptionError, match="no validation set"):
        dn2onnx.rank(project)
    shutil.rmtree(project / "cfg")
    with pytest.raises(FileError, match="no cfg"):
        dn2onnx.convert(project)
    shutil.rmtree(project / "backup")
    with pytest.raises(FileError, match=r"no \.weights file"):
        dn2onnx.convert(project)


@pytest.mark.parametrize("valid_line", ["", "valid = data/gone.txt\n"])
def test_missing_validation_list_is_not_replaced(project, shapes, valid_line):
    put(project, {"data/obj.data": f"classes = 3\ntrain = data/train.txt\n{valid_line}"})
    for arguments in ([project], [shapes, project]):
        result = cli("eval", *arguments)
        assert result.exit_code == 2 and "valid=" in result.stderr and "test.txt" in result.stderr


@pytest.mark.parametrize("source", [".", "yolo-obj.data", "yolo-obj_valid.txt"])
def test_validation_images_in_the_training_list_are_reported(shapes, scenes, tmp_path, source):
    files = darkmark(scenes)
    files["yolo-obj.data"] = files["yolo-obj.data"].replace("train.txt", "yolo-obj_train.txt")
    lines = files["yolo-obj_valid.txt"].splitlines(keepends=True)
    for training_lines, expected in ((lines[::-1], "4 of the 4 images are in"), ([], "")):
        put(tmp_path, files | {"yolo-obj_train.txt": "".join(training_lines)})
        notes = dn2onnx.evaluate(shapes, tmp_path / source).notes
        assert "".join(note[:24] for note in notes if "flatters" in note) == expected
