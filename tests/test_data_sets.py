"""Lists, folders and labels: eval scores the right pictures against the right truths, or stops."""

import json
import shutil
import sys

import numpy as np
import pytest
from PIL import Image

import dn2onnx
from dn2onnx import FileError
from dn2onnx.reference.boxes import to_corners
from tests.support.needs import case, trained
from tests.support.paths import SAMPLE, SHAPES_FILES
from tests.support.projects import put
from tests.support.running import cli

SHAPE_NAMES = ["circle", "square", "triangle"]


def place(labelled, path):
    """Puts a copy of the labelled picture at `path`."""
    path.parent.mkdir(parents=True, exist_ok=True)
    shutil.copy(labelled / "sample.txt", path.with_suffix(".txt"))
    return shutil.copy(SAMPLE, path)


def rewrite(labels, change):
    rows = np.loadtxt(labels, ndmin=2)
    rows[:, 1:] = change(rows[:, 1:])
    np.savetxt(labels, rows, "%g")


def test_predictions_beside_the_pictures_never_pass_for_truths(shapes, labelled, tmp_path):
    pictures, labels = tmp_path / "split" / "images", tmp_path / "split" / "labels"
    place(labelled, pictures / "a.png")
    labels.mkdir()
    lines = (pictures / "a.txt").read_text().splitlines(keepends=True)
    (labels / "a.txt").write_text("".join(reversed(lines)))
    assert dn2onnx.evaluate(shapes, pictures).map50 == 1
    (pictures / "a.txt").unlink()
    (labels / "a.txt").write_text("".join([*lines, "0 .1 .1 .1 .1\n"]))
    warning = cli("detect", shapes, pictures, "--labels", pictures).stderr
    with pytest.raises(FileError, match="two label files that disagree"):
        dn2onnx.evaluate(shapes, pictures)
    assert "second label file" in warning


@pytest.mark.parametrize("root", ["/content/darknet/", "D:\\work\\darknet\\", "build/x64/"])
def test_another_machine_s_path_leads_to_its_longest_tail(shapes, labelled, tmp_path, root):
    data = tmp_path / "project" / "data"
    place(labelled, data / "obj" / "val" / "0.png")
    for namesake in (data / "0.png", data / "val" / "0.png"):
        place(labelled, namesake).with_suffix(".txt").write_text("0 .1 .1 .1 .1\n")
    (data / "valid.txt").write_text(f"{root}data/obj/val/0.png\n")
    (data / "obj.data").write_text(f"valid = {root}data/valid.txt\n")
    result = dn2onnx.evaluate(shapes, data / "obj.data")
    assert result.map50 == 1
    assert f"taken to be {data / 'obj' / 'val'}" in result.notes[0]


def test_a_namesake_is_not_the_listed_picture(shapes, labelled, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    place(labelled, tmp_path / "0000.png")
    (tmp_path / "valid.txt").write_text("/content/obj/val/0000.png\n")
    result = cli("eval", shapes, "valid.txt")
    assert result.exit_code == 2 and "/content/obj/val/0000.png" in result.stderr


def test_a_missing_picture_is_not_taken_from_another_folder(shapes, labelled, tmp_path):
    place(labelled, tmp_path / "obj" / "val" / "0.png")
    for namesake in ("1.png", "val/1.png"):
        place(labelled, tmp_path / namesake)
    (tmp_path / "valid.txt").write_text("/content/obj/val/0.png\n/content/obj/val/1.png\n")
    result = cli("eval", shapes, tmp_path / "valid.txt", "--json")
    report = json.loads(result.stdout)
    assert (result.exit_code, report["pictures"], report["passed"]) == (2, 1, False)


def test_two_listed_pictures_are_never_one(shapes, labelled, tmp_path):
    place(labelled, tmp_path / "images" / "0.png")
    (tmp_path / "valid.txt").write_text("/content/day/images/0.png\n/content/night/images/0.png\n")
    with pytest.raises(FileError, match=r"both .*day.* and .*night"):
        dn2onnx.evaluate(shapes, tmp_path / "valid.txt")


@pytest.mark.parametrize("step", [1, -1])
def test_a_moved_picture_is_never_one_listed_as_it_is(shapes, labelled, tmp_path, step):
    place(labelled, tmp_path / "images" / "0.png")
    lines = ["images/0.png\n", "/content/night/images/0.png\n"]
    (tmp_path / "valid.txt").write_text("".join(lines[::step]))
    with pytest.raises(FileError, match=r"both .* lead to"):
        dn2onnx.evaluate(shapes, tmp_path / "valid.txt")


def test_the_colab_project(out):
    project = case("reports/colab-project")
    sources = project / "cfg" / "custom.cfg", project / "backup" / "custom_best.weights"
    assert dn2onnx.convert(*sources, out).names == project / "data" / "obj.data"
    assert dn2onnx.evaluate(out, project / "data" / "obj.data").pictures == 1


@pytest.mark.skipif(sys.platform == "win32", reason="needs links")
def test_linked_subfolders_count(shapes, labelled, tmp_path):
    place(labelled, tmp_path / "elsewhere" / "a.png")
    (labelled / "more").symlink_to(tmp_path / "elsewhere")
    assert dn2onnx.evaluate(shapes, labelled).pictures == 2
    shutil.rmtree(tmp_path / "elsewhere")
    result = cli("eval", shapes, labelled)
    assert result.exit_code == 2 and "more: No such file" in result.stderr


@pytest.mark.parametrize("mode", [0, 0o444], ids=["unlisted", "listed"])
@pytest.mark.parametrize("command", ["eval", "detect"])
def test_an_unreadable_subfolder_is_reported(shapes, labelled, lock, command, mode):
    place(labelled, labelled / "locked" / "a.png")
    result = lock(labelled / "locked", mode)(command, shapes, labelled)
    assert result.returncode == 2 and "triangle" in result.stdout
    assert "locked" in result.stderr and "Permission denied" in result.stderr


def test_labels_in_an_unreadable_folder_do_not_count_as_none(shapes, labelled, lock):
    place(labelled, labelled / "images" / "a.png")
    (labelled / "labels").mkdir()
    (labelled / "images" / "a.txt").move_into(labelled / "labels")
    (labelled / "list").write_text("sample.png\nimages/a.png\n")
    result = lock(labelled / "labels")("eval", shapes, labelled / "list")
    assert result.returncode == 2 and "a.txt: Permission denied" in result.stderr


def test_a_picture_in_an_unreadable_folder(shapes, labelled, lock, tmp_path):
    (tmp_path / "list").write_text(f"{labelled / 'sample.png'}\n")
    run, picture = lock(labelled), labelled / "sample.png"
    for arguments in (
        ["detect", shapes, picture, "--draw", tmp_path / "a", "--labels", tmp_path / "a"],
        ["eval", shapes, picture],
        ["eval", shapes, tmp_path / "list"],
        ["verify", shapes, *SHAPES_FILES, "--images", picture],
    ):
        result = run(*arguments)
        assert result.returncode == 2 and result.stderr.startswith("error: ")
        assert "sample.png" in result.stderr


def test_drawings_in_the_set_are_left_out(shapes, labelled):
    cli("detect", shapes, labelled, "--draw", labelled / "drawn")
    result = dn2onnx.evaluate(shapes, labelled)
    assert (result.pictures, result.notes) == (1, ["left out 1 pictures that detect drew"])


def test_darkmark_s_cache_is_left_out(shapes, labelled):
    cache = labelled / "darkmark_image_cache"
    place(labelled, cache / "resize" / "0.png")
    result = dn2onnx.evaluate(shapes, labelled)
    assert result.pictures == 1 and "DarkMark" in result.notes[0]
    assert dn2onnx.evaluate(shapes, cache).pictures == 1


@pytest.mark.parametrize(
    ("change", "cause"),
    [
        (to_corners, "two corners"),
        (lambda boxes: np.hstack([to_corners(boxes)[:, :2], boxes[:, 2:]]), "top left corner"),
    ],
)
def test_labels_in_another_format_are_named(shapes, labelled, change, cause):
    rewrite(labelled / "sample.txt", change)
    with pytest.raises(FileError, match=cause):
        dn2onnx.evaluate(shapes, labelled)


def test_some_files_of_corners_among_sound_ones(shapes, scenes, tmp_path):
    folder = shutil.copytree(scenes, tmp_path / "set")
    for labels in sorted(folder.glob("*.txt"))[:4]:
        rewrite(labels, to_corners)
    with pytest.raises(FileError, match="two corners"):
        dn2onnx.evaluate(shapes, folder)


@pytest.mark.parametrize(
    ("orientation", "stored_as"),
    [
        (2, "FLIP_LEFT_RIGHT"),
        (3, "ROTATE_180"),
        (4, "FLIP_TOP_BOTTOM"),
        (5, "TRANSPOSE"),
        (6, "ROTATE_90"),
        (7, "TRANSVERSE"),
        (8, "ROTATE_270"),
    ],
)
def test_labels_made_before_an_exif_rotation(shapes, labelled, orientation, stored_as):
    exif, turn = Image.Exif(), Image.Transpose[stored_as]
    exif[0x0112] = orientation
    Image.open(SAMPLE).transpose(turn).save(labelled / "sample.png", exif=exif)
    assert dn2onnx.evaluate(shapes, labelled).map50 == 1

    def on_stored_pixels(box):
        mask = Image.new("1", (100, 100))
        mask.paste(1, tuple(round(100 * side) for side in to_corners(box)))
        left, top, right, bottom = np.divide(mask.transpose(turn).getbbox(), 100)
        return (left + right) / 2, (top + bottom) / 2, right - left, bottom - top

    rewrite(labelled / "sample.txt", lambda boxes: list(map(on_stored_pixels, boxes)))
    with pytest.raises(FileError, match="before its EXIF rotation"):
        dn2onnx.evaluate(shapes, labelled)


def test_no_sound_photograph_is_accused_alone(out, tmp_path):
    dn2onnx.convert(*trained("yolo-lite-coco"), out, verify=False)
    for labels in sorted(case("photos/labels").glob("*.txt"))[::3]:
        if labels.read_text().strip():
            assert dn2onnx.evaluate(out, case(f"photos/images/{labels.stem}.*")).pictures == 1


@pytest.mark.parametrize(
    ("text", "what"),
    [
        (json.dumps({"images": [{"file_name": "a.jpg", "id": n} for n in range(99)]}), "COCO"),
        (json.dumps([{"image": "a.jpg"}], indent=2), "JSON"),
        ("<annotation><folder>a</folder></annotation>", "XML"),
        ("path: ../set\ntrain: images/train\n", "YAML"),
        ("a,b" * 9999, "names no picture"),
    ],
    ids=lambda value: value[:12],
)
def test_other_tools_data_sets_are_named(shapes, tmp_path, text, what):
    (tmp_path / "set").write_text(text)
    result = cli("eval", shapes, tmp_path / "set")
    assert result.exit_code == 2 and what in result.stderr and len(result.stderr) < 600


def test_a_set_with_nothing_to_find_passes_no_gate(shapes, labelled):
    (labelled / "sample.txt").write_text("")
    result = cli("eval", shapes, labelled, "--compare", shapes, "--max-drop", 0.01)
    assert result.exit_code == 2 and "nothing to find" in result.stderr


def relabel(directory, names):
    """Rewrite the labels of the shapes in the order of `names`, without those that it lacks."""
    for path in directory.glob("*.txt"):
        rows = [(SHAPE_NAMES[int(line[0])], line[1:]) for line in path.read_text().splitlines()]
        path.write_text(
            "".join(f"{names.index(name)}{box}\n" for name, box in rows if name in names)
        )


@pytest.mark.parametrize(
    "list_name", ["classes.txt", "_darknet.labels", "obj.names", "../obj.names"]
)
@pytest.mark.parametrize(
    "names",
    [["triangle", "circle", "square"], ["square", "circle"], ["cat", "dog", *SHAPE_NAMES]],
    ids=str,
)
def test_labels_follow_the_data_set_s_class_list(shapes, labelled, tmp_path, list_name, names):
    relabel(labelled, names)
    (labelled / list_name).write_text("\n".join(names).title())
    (tmp_path / "valid.txt").write_text("set/sample.png\n")
    (tmp_path / "obj.data").write_text(f"valid=valid.txt\nnames=set/{list_name}\n")
    sources = [tmp_path / "obj.data", tmp_path / "valid.txt", (labelled / list_name).parent]
    for source in sources:
        result = dn2onnx.evaluate(shapes, source)
        assert result.map50_labelled == 1 and "matched by name" in result.notes[0]


def test_class_list_with_other_names(shapes, labelled):
    (labelled / "classes.txt").write_text("Kreis\nQuadrat\nDreieck\n")
    result = dn2onnx.evaluate(shapes, labelled)
    assert result.map50 == 1 and "matched by index" in result.notes[0]
    (labelled / "classes.txt").write_text("square\nstar\ncircle\ntriangle\n")
    with pytest.raises(FileError, match="class 1 is 'star'"):
        dn2onnx.evaluate(shapes, labelled)


def test_stock_lists_beside_the_model_s_own_are_ignored(shapes, labelled):
    (labelled / "obj.names").write_text("\n".join(SHAPE_NAMES))
    (labelled / "stock.names").write_text("square\ncircle\n")
    result = dn2onnx.evaluate(shapes, labelled)
    assert (result.map50, result.notes) == (1, [])


@pytest.mark.filterwarnings("ignore:.*only the first")
def test_unscored_pages_are_reported(shapes, labelled):
    (labelled / "sample.png").unlink()
    image = Image.open(SAMPLE)
    image.save(labelled / "sample.tif", save_all=True, append_images=[image])
    assert "only the first frame or page of 1" in dn2onnx.evaluate(shapes, labelled).notes[0]


def test_class_list_beside_the_image_list(shapes, labelled, tmp_path):
    relabel(labelled, SHAPE_NAMES[::-1])
    files = {"obj.names": "\n".join(SHAPE_NAMES[::-1]), "valid.txt": f"{labelled}/sample.png"}
    assert dn2onnx.evaluate(shapes, put(tmp_path / "lists", files) / "valid.txt").map50 == 1
