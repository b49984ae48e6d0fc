"""Discovery takes the model and the data that the user named, or lists the candidates."""

import ntpath
import os
import struct

import pytest

import dn2onnx
from dn2onnx import Dn2OnnxWarning, FileError
from tests.support.needs import case
from tests.support.projects import (
    CFG,
    FAIR,
    LAYOUTS,
    NAMES,
    OTHER_ANCHORS,
    POOR,
    TRAINED,
    checkpoints,
    darkmark,
    data_file,
    listed,
    pictures,
    put,
    tutorial,
)

DAY = 24 * 3600


def convert(out, *sources):
    return dn2onnx.convert(*sources, output=out, verify=False)


def create_flat_project(scenes):
    """Return a project that was copied out of Darknet's directory, with its paths unchanged."""
    return {
        "yolo-obj.cfg": CFG,
        "obj.data": data_file("data/", "backup/"),
        "obj.names": NAMES,
        "test.txt": listed("data/obj/"),
        **pictures(scenes, "obj"),
        **checkpoints("weights/yolo-obj"),
    }


@pytest.fixture
def other_project(scenes, tmp_path, monkeypatch):
    """The working directory: a project with other names, anchors and validation images."""
    changes = {
        "data/obj.names": "a\nb\nc\n",
        "data/test.txt": listed("data/obj/", range(6)),
        "cfg/yolo-obj.cfg": OTHER_ANCHORS,
    }
    monkeypatch.chdir(root := put(tmp_path / "A", tutorial(scenes) | changes))
    return root


@pytest.mark.parametrize("layout", [*LAYOUTS, create_flat_project])
@pytest.mark.parametrize("location", ["B", "../B"], ids=["inside", "beside"])
def test_named_directory_wins(other_project, scenes, out, layout, location):
    root = put(other_project / location, layout(scenes)).resolve()
    result = convert(out, location)
    assert all(x.resolve().is_relative_to(root) for x in (result.cfg, result.weights, result.names))
    assert result.metadata.names == NAMES.split()
    evaluation = dn2onnx.evaluate(out, location)
    assert (evaluation.pictures, evaluation.map50) == (4, 1)


@pytest.mark.parametrize(
    ("missing", "message"),
    [
        (".weights", r"no \.weights"),
        (".cfg", "no cfg"),
        ("test.txt", "valid="),
        (".png", "no picture"),
    ],
)
def test_nothing_outside_replaces_a_missing_file(other_project, scenes, missing, message):
    files = create_flat_project(scenes)
    put(other_project / "B", {name: x for name, x in files.items() if not name.endswith(missing)})
    with pytest.raises(FileError, match=message):
        dn2onnx.rank("B")


def test_outside_names_are_not_used(other_project, scenes, out):
    put(other_project / "B", create_flat_project(scenes)).joinpath("obj.names").unlink()
    with pytest.warns(Dn2OnnxWarning, match="cannot find data/obj.names"):
        assert convert(out, "B").metadata.names is None


def test_copy_of_a_project_ignores_absolute_paths_to_the_original(scenes, tmp_path, out):
    original = tmp_path / "A"
    files = darkmark(scenes) | pictures(scenes, ".")
    files["yolo-obj.data"] = data_file(
        f"{original}/", original, "yolo-obj.names", "yolo-obj_valid.txt"
    )
    files["yolo-obj_valid.txt"] = listed(f"{original}/")
    put(original, files | {"yolo-obj.names": "a\nb\nc\n", "0000.txt": "0 .1 .1 .1 .1\n"})
    result = convert(out, copy := put(tmp_path / "B", files))
    assert result.weights.parent == copy and result.metadata.names == NAMES.split()
    assert dn2onnx.evaluate(out, copy).map50 == 1


def test_absolute_backup_directory_counts_if_the_project_has_no_weights(tmp_path, out):
    put(tmp_path, checkpoints("drive/yolo-obj"))
    files = {"yolo-obj.cfg": CFG, "obj.data": f"classes=3\nbackup={tmp_path / 'drive'}\n"}
    assert convert(out, put(tmp_path / "B", files)).weights.parent == tmp_path / "drive"


def test_backup_on_another_windows_drive(scenes, tmp_path, out, monkeypatch):
    def compute_relative_path(path, start):
        return ntpath.relpath(path, f"C:{start}")

    files = tutorial(scenes) | {"data/obj.data": data_file("data/", "D:\\training\\backup")}
    monkeypatch.setattr(os.path, "relpath", compute_relative_path)
    assert convert(out, put(tmp_path / "B", files)).weights.name == "yolo-obj_best.weights"


def test_project_with_another_inside_keeps_its_own_files(other_project, scenes, out):
    put(other_project / "B", tutorial(scenes))
    for source in (".", "backup/yolo-obj_best.weights", "cfg/yolo-obj.cfg"):
        result = convert(out, source)
        assert "B" not in (*result.cfg.parts, *result.weights.parts)
        assert result.metadata.names == ["a", "b", "c"]


def test_cfgs_that_differ_after_a_dot_are_listed(tmp_path, out):
    files = {
        "cfg/net.cfg": CFG,
        "cfg/net.v2.cfg": OTHER_ANCHORS,
        "backup/net_final.weights": TRAINED,
    }
    with pytest.raises(FileError, match=r"several cfgs.*\n.*net\.cfg\n.*net\.v2\.cfg"):
        convert(out, put(tmp_path, files))
    assert convert(out, tmp_path / "cfg" / "net.v2.cfg").weights.name == "net_final.weights"
    put(tmp_path, {"cfg/net.cfg": CFG.replace("filters=32", "filters=40"), "cfg/other.cfg": CFG})
    assert convert(out, tmp_path).cfg.name == "net.v2.cfg"


@pytest.mark.parametrize("pattern", ["{0}{1}", "{0}/{0}{1}"], ids=["flat", "nested"])
@pytest.mark.parametrize(
    "contents", [(TRAINED, FAIR, POOR), [TRAINED] * 3], ids=["different", "equal"]
)
def test_unrelated_models_are_listed(tmp_path, out, pattern, contents):
    for name, suffix, weights in zip("abc", ("", "_final", ""), contents, strict=True):
        put(tmp_path, {pattern.format(name, ".cfg"): CFG})
        put(tmp_path, {pattern.format(name, f"{suffix}.weights"): weights})
    with pytest.raises(FileError, match="several models") as raised:
        convert(out, tmp_path)
    assert all(f"{name}.weights" in str(raised.value) for name in ("a", "b_final", "c"))


def test_copied_checkpoint_and_backbone_are_not_other_models(tmp_path, out):
    files = {"net.cfg": CFG, "best.weights": TRAINED, "backbone.weights": TRAINED[:1000]}
    result = convert(out, put(tmp_path, files | checkpoints("run/net")))
    assert result.weights.name == "net_best.weights" and "passed over" in result.notes[1]


@pytest.mark.parametrize("stock_list", ["cfg/coco.names", "cfg/net.names"])
def test_names_of_another_length_do_not_hide_those_that_fit(tmp_path, out, stock_list):
    files = {"cfg/net.cfg": CFG, "backup/net_best.weights": TRAINED, "data/obj.names": NAMES}
    put(tmp_path, files | {stock_list: "person\ncar\n"})
    for sources in ([tmp_path], [tmp_path / "cfg/net.cfg", tmp_path / "backup/net_best.weights"]):
        assert convert(out, *sources).metadata.names == NAMES.split()


@pytest.mark.parametrize(
    ("cfg", "weights"),
    [
        ("configs/net.cfg", "training/net_best.weights"),
        ("darknet/cfg/net.cfg", "backup/net_best.weights"),
        ("configs/net.cfg", "runs/first/best.weights"),
    ],
)
def test_checkpoint_alone_finds_what_its_project_does(tmp_path, out, cfg, weights):
    root = put(tmp_path / "project", {cfg: CFG, weights: TRAINED, "labels/obj.names": NAMES})
    for source in (root, root / weights):
        result = convert(out, source)
        assert (result.cfg, result.metadata.names) == (root / cfg, NAMES.split())


def test_checkpoint_alone_does_not_take_another_project_s_cfg(tmp_path, out):
    files = {"A/net.cfg": CFG, "A/net_best.weights": FAIR, "B/net_best.weights": TRAINED}
    root = put(tmp_path / "projects", files)
    with pytest.raises(FileError, match="no cfg"):
        convert(out, root / "B" / "net_best.weights")


@pytest.mark.parametrize("cfg", ["model.cfg", "model.conf", "model.cfg.txt"])
def test_files_under_other_extensions(tmp_path, out, cfg):
    files = {cfg: CFG, "model-weights.darknet": TRAINED, "names": NAMES}
    root = put(tmp_path / "model", files | {"model.meta": "classes= 3\nnames = /srv/model/names\n"})
    weights = root / "model-weights.darknet"
    for sources in ([root], [weights], [root / cfg], [root / "model.meta"], [root / cfg, weights]):
        result = convert(out, *sources)
        assert (result.weights, result.metadata.names) == (weights, NAMES.split())


@pytest.mark.parametrize(
    ("age_seconds", "best_seen", "expected"),
    [
        (5 * 3600, 200_000, "best"),
        (0, 200_000, "best"),
        (-3 * DAY, 900_000, "best"),
        (30 * DAY, 200_000, "final"),
        (5 * 3600, 900_000, "final"),
        (0, 6400, "final"),
    ],
)
def test_best_of_an_earlier_training_is_skipped(tmp_path, out, age_seconds, best_seen, expected):
    for label, seen, age in (("best", best_seen, age_seconds), ("final", 384_000, 0)):
        path = tmp_path / f"net_{label}.weights"
        path.write_bytes(TRAINED[:12] + struct.pack("<Q", seen) + TRAINED[20:])
        os.utime(path, (100 * DAY - age,) * 2)
    result = convert(out, put(tmp_path, {"net.cfg": CFG}))
    assert result.weights.name == f"net_{expected}.weights"
    assert ("earlier training" in result.notes[1]) == (expected == "final")


def test_reported_projects(out):
    assert convert(out, case("reports/other-extensions")).metadata.names == ["defect"]
    with pytest.raises(FileError, match=r"net\.v2\.cfg"):
        convert(out, case("reports/dotted-cfg-name"))


def test_named_cfg_brings_its_own_names_to_eval(scenes, tmp_path):
    put(tmp_path / "model", {"net.cfg": CFG, "obj.names": NAMES})
    other = {"run/net_best.weights": TRAINED, "other/a.cfg": CFG, "other/a.names": "a\nb\nc\n"}
    weights = put(tmp_path / "downloads", other) / "run" / "net_best.weights"
    result = dn2onnx.evaluate(weights, scenes, cfg=tmp_path / "model" / "net.cfg")
    assert [score.name for score in result.classes] == NAMES.split()


def test_pretrained_weights_beside_the_cfg_do_not_split_the_project(scenes, tmp_path, out):
    root = put(tmp_path / "B", tutorial(scenes) | {"cfg/pretrained.weights": FAIR})
    assert convert(out, root).weights.name == "yolo-obj_best.weights"


def test_directory_with_its_own_names_does_not_borrow_a_cfg(other_project, out):
    put(other_project / "B", {"obj.names": NAMES, "yolo-obj_best.weights": TRAINED})
    with pytest.raises(FileError, match="no cfg"):
        convert(out, "B")


def test_named_data_file_is_followed_from_darknet_s_directory(other_project, out):
    put(other_project, {"mine/obj.data": data_file("data/", "backup/")})
    assert convert(out, "mine/obj.data").cfg.name == "yolo-obj.cfg"
    assert [score.name for score in dn2onnx.evaluate("mine/obj.data").classes] == ["a", "b", "c"]
