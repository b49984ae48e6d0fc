"""Detector and the detect command."""

import json
import random
import runpy
import shutil
from dataclasses import astuple
from pathlib import PureWindowsPath

import numpy as np
import pytest
from PIL import Image

import dn2onnx
from dn2onnx import FileError, OptionError, images
from dn2onnx.darknet.dataset import read_labels
from dn2onnx.detection.annotate import strip_common_directory
from dn2onnx.options import Size
from dn2onnx.reference.boxes import from_corners, overlaps
from dn2onnx.reference.pictures import to_tensor
from tests.support.editing import Edit, space_to_depth
from tests.support.needs import case, trained
from tests.support.networks import TWO_HEADS
from tests.support.paths import ROOT, SAMPLE, SHAPES_FILES
from tests.support.recording import find
from tests.support.running import cli, run_onnx, table

EXPORTS = [
    {"head": "raw"},
    {"head": "raw", "input": "image"},
    {"head": "nms", "batch": 3},
    {"head": "nms", "input": "image", "color_order": "bgr", "batch": "dynamic"},
    {"input": "image", "picture_size": (480, 360)},
    {"size": "dynamic", "color_order": "bgr"},
]


def shapes_found(detections):
    truth = np.array(runpy.run_path(str(ROOT / "models" / "draw_shapes.py"))["sample"]()[1])
    rows = table(detections)
    iou = overlaps(from_corners(rows[:, :4] / (480, 360, 480, 360)), truth[:, 1:])
    return int(((iou > 0.7) & (rows[:, 4:5] == truth[:, 0])).any(axis=0).sum())


def test_finds_the_shapes_that_were_drawn(shapes):
    detections = dn2onnx.Detector(shapes)(SAMPLE)
    assert len(detections) == shapes_found(detections) == 5


def test_the_wrong_reorg_order_breaks_the_bundled_model(shapes, out):
    with Edit(shutil.copy(shapes, out)) as edit:
        space_to_depth(edit)
    assert shapes_found(dn2onnx.Detector(out)(SAMPLE)) == 0


@pytest.mark.parametrize("options", EXPORTS, ids=str)
def test_every_kind_of_export_detects_the_same(shapes, out, options):
    detector = dn2onnx.Detector(dn2onnx.convert(*SHAPES_FILES, out, **options).output)
    np.testing.assert_allclose(
        table(detector(SAMPLE)), table(dn2onnx.Detector(shapes)(SAMPLE)), atol=0.01
    )


def random_options(rng, picture):
    """Of those that change how a file takes and gives its data, and not what it finds."""
    options = {"batch": rng.choice([1, 2]), "batchnorm": rng.choice(["fold", "keep"])}
    if rng.random() < 0.25:
        return options | {"target": rng.choice(["ultralytics", "opencv", "boxes-confs"])}
    options["head"] = rng.choice(["raw", "decoded", "nms"])
    options["color_order"] = rng.choice(["rgb", "bgr"])
    options["batch"] = rng.choice([1, 2, "dynamic"])
    options["target"] = rng.choice(["portable", "onnxruntime", "tensorrt"])
    image = {"input": "image"}
    return options | rng.choice([{}, image, image, image | {"picture_size": picture}])


@pytest.mark.parametrize("seed", range(60))
def test_any_mix_of_options_finds_the_default_export_s_boxes(tmp_path, out, seed):
    rng = random.Random(seed)
    geometry = {
        "resize": ["stretch", "letterbox", "crop"][seed % 3],
        "size": rng.choice([(160, 160), (192, 128), (128, 192)]),
    }
    picture = rng.choice([(480, 360), (301, 360), (360, 360), geometry["size"]])
    pixels = np.asarray(Image.open(SAMPLE).convert("RGB").resize(picture))
    default = dn2onnx.convert(*SHAPES_FILES, tmp_path / "d.onnx", verify=False, **geometry).output
    dn2onnx.convert(*SHAPES_FILES, out, verify=False, **geometry, **random_options(rng, picture))
    expected, actual = (table(dn2onnx.Detector(path)(pixels)) for path in (default, out))
    assert len(expected)
    np.testing.assert_allclose(actual, expected, atol=0.02)


@pytest.mark.parametrize("head", ["raw", "decoded", "nms"])
@pytest.mark.parametrize("fixed", [(640, 360), (360, 640), (400, 400)])
def test_a_crop_sees_the_same_through_another_picture_size(tmp_path, out, fixed, head):
    default = dn2onnx.convert(
        *SHAPES_FILES, tmp_path / "d.onnx", resize="crop", verify=False
    ).output
    dn2onnx.convert(*SHAPES_FILES, out, resize="crop", head=head, input="image", picture_size=fixed)
    expected, actual = (
        table(dn2onnx.Detector(x, score_threshold=0.9)(SAMPLE)) for x in (default, out)
    )
    assert len(expected) > 2
    np.testing.assert_allclose(sorted(actual.tolist()), sorted(expected.tolist()), atol=3)


def test_heads_with_different_class_counts(make, scenes, out):
    sources = make(
        TWO_HEADS.replace("filters=16", "filters=12", 1).replace("classes=3", "classes=1", 1)
    )
    with pytest.raises(OptionError, match="different numbers of classes"):
        dn2onnx.convert(*sources, out, target="opencv")
    assert dn2onnx.convert(
        *sources, out, head="raw", precision="int8", calibration=scenes
    ).verification
    with pytest.raises(FileError, match="different numbers of classes"):
        dn2onnx.Detector(out)(SAMPLE)
    dn2onnx.convert(*make(TWO_HEADS, "even"), out)
    assert cli("verify", out, *sources).exit_code == 2


def test_a_fixed_picture_size_still_takes_other_pictures(out):
    dn2onnx.convert(*SHAPES_FILES, out, input="image", picture_size=(320, 300), head="nms")
    assert shapes_found(dn2onnx.Detector(out)(SAMPLE)) == 5


def test_options_that_the_file_cannot_honour(shapes, out):
    with pytest.raises(OptionError, match="only at 160x160"):
        dn2onnx.Detector(shapes, size=192)
    dn2onnx.convert(*SHAPES_FILES, out, head="nms", size="dynamic")
    with pytest.raises(OptionError, match="NMS is in the graph"):
        dn2onnx.Detector(out, score_threshold=0.1)
    with pytest.raises(OptionError, match="multiples of 32"):
        dn2onnx.Detector(out, size=170)
    assert shapes_found(dn2onnx.Detector(out, size="192x128")(SAMPLE)) == 5


def test_reproduces_darknet_on_photographs(out):
    recordings = [r for r in find(case("trained"), case("layers")) if "image_detections" in r.data]
    assert len(recordings) > 12
    for recording in recordings:
        meta = recording.meta
        resize = "letterbox" if meta["letterbox"] else "stretch"
        options = {
            "dialect": meta["dialect"],
            "resize": resize,
            "score_threshold": meta["threshold"],
        }
        dn2onnx.convert(recording.cfg, recording.weights(out.parent), out, verify=False, **options)
        with Image.open(recording.path.parent / meta["image"]) as picture:
            rows = table(dn2onnx.Detector(out)(picture))
        rows[:, :4] = from_corners(rows[:, :4] / (picture.size * 2))
        np.testing.assert_allclose(rows, recording.data["image_detections"], atol=1e-3)


def test_a_trained_yolov2_finds_the_dog_the_bicycle_and_the_car(out):
    assert cli("convert", trained("yolo-lite-voc-bn")[0], "-o", out).exit_code == 0
    (record,) = json.loads(cli("detect", out, case("trained/dog.png"), "--json").stdout)
    assert {found["name"] for found in record["detections"]} == {"dog", "bicycle", "car"}


def test_a_classifier_lists_its_top_classes(make, out):
    dn2onnx.convert(*make("[net] width=8 height=8 channels=1 [conn] output=9 [softmax]"), out)
    found = dn2onnx.Detector(out, top=3)(SAMPLE)
    scores = run_onnx(
        out, to_tensor(images.read_picture(SAMPLE, 1), Size(8, 8), "crop", "darknet")[None]
    )["output"][0]
    best = np.argsort(-scores)[:3]
    assert list(map(astuple, found)) == [(i, f"class {i}", scores[i], None) for i in best]
    assert cli("detect", out, SAMPLE, "--draw", out.parent).exit_code == 0


def test_resize_aligns_corners():
    ramp = np.array([[0, 255]], np.uint8)[..., None]
    np.testing.assert_allclose(
        to_tensor(ramp, Size(5, 2), "stretch", "darknet")[0], [[0, 0.25, 0.5, 0.75, 1]] * 2
    )
    np.testing.assert_allclose(
        to_tensor(ramp, Size(2, 3), "letterbox", "darknet")[0], [[0.5] * 2, [0, 1], [0.5] * 2]
    )


def test_a_folder_with_a_broken_picture(shapes, tmp_path):
    folder, drawn, labels = (tmp_path / name for name in ("in", "in/drawn", "labels"))
    for name in ("a", "b"):
        (folder / name).mkdir(parents=True)
        shutil.copy(SAMPLE, folder / name / "été 1.png")
    (folder / "a" / "broken.JPG").write_bytes(SAMPLE.read_bytes()[:300])
    command = ["detect", shapes, folder, "--draw", drawn, "--labels", labels, "--json"]
    for extra in ([], ["--overwrite"]):
        result = cli(*command, *extra)
        assert result.exit_code == 2 and "broken.JPG" in result.stderr
        assert [len(r.get("detections", "")) for r in json.loads(result.stdout)] == [0, 5, 5]
    assert read_labels(labels / "b" / "été 1.txt", 3).shape == (5, 5)
    assert (images.read_picture(drawn / "a" / "été 1.png") != images.read_picture(SAMPLE)).any()
    assert "may hold your own labels" in cli(*command).stderr
    assert (
        "would replace a picture" in cli("detect", shapes, folder / "b", "-o", folder / "b").stderr
    )


def test_names_stay_text_in_the_terminal(tmp_path, out):
    (tmp_path / "n").write_text("[red]a[/b]\n\x1b[2Jb\n圆 :smile:\n", encoding="utf-8")
    dn2onnx.convert(*SHAPES_FILES, out, names=tmp_path / "n")
    for command in (["detect", out, SAMPLE, "-o", tmp_path], ["inspect", out]):
        shown = cli(*command).stdout
        assert all(name in shown for name in ("[red]a[/b]", "\\x1b[2Jb", "圆 :smile:"))


@pytest.mark.parametrize(
    "options", [{}, {"batch": 4}, {"batch": "dynamic"}, {"batch": "dynamic", "input": "image"}]
)
def test_a_batch_gives_what_each_picture_gives(scenes, out, options):
    dn2onnx.convert(*SHAPES_FILES, out, verify=False, **options)
    detector, paths = dn2onnx.Detector(out), sorted(scenes.glob("000?.png"))
    frames = np.stack([np.asarray(Image.open(path)) for path in paths])
    mixed = [paths[0], str(paths[1]), Image.open(paths[2]), frames[3, :200]]
    for batch in (frames, mixed, ()):
        for found, picture in zip(detector(batch), batch, strict=True):
            np.testing.assert_allclose(table(found), table(detector(picture)), atol=1e-2)


def test_outputs_of_images_on_several_drives_stay_apart():
    paths = [PureWindowsPath(r"C:\day\a.png"), PureWindowsPath(r"D:\day\a.png")]
    assert [x.as_posix() for x in strip_common_directory(paths)] == ["C/day/a.png", "D/day/a.png"]
