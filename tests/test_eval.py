"""mAP, and the re-estimation of batch norm that it measures."""

import json
import shutil

import numpy as np
import pytest

import dn2onnx
from dn2onnx import Dn2OnnxWarning, FileError
from dn2onnx.darknet.model import load_model
from dn2onnx.detection.scoring import average_precision
from dn2onnx.reference.training import estimate_statistics, train_forward
from tests.support.needs import case, trained
from tests.support.paths import SHAPES_FILES
from tests.support.projects import FAIR, put
from tests.support.running import cli, noise


def test_average_precision_by_hand():
    hits = np.array([True, False, False, True, True])
    assert average_precision(hits, 4) == pytest.approx((1 + 0.6 + 0.6) / 4)
    assert average_precision(hits, 4, points=11) == pytest.approx((3 * 1 + 5 * 0.6) / 11)
    assert average_precision(hits[:0], 4) == average_precision(hits, 0) == 0


@pytest.mark.parametrize(
    ("name", "darknet"),
    [
        ("yolo-lite-coco", 16.10),
        ("yolo-fastest-1.1-coco", 32.88),
        ("yolo-fastest-1.1-xl-coco", 40.27),
    ],
)
def test_agrees_with_darknet_detector_map(out, name, darknet):
    dn2onnx.convert(*trained(name), out, resize="stretch")
    result = json.loads(cli("eval", out, case("photos"), "--json").stdout)
    assert 100 * result["map50"] == pytest.approx(darknet, abs=0.3)


def test_every_way_to_name_a_data_set(shapes, labelled, tmp_path):
    for kind, suffix in (("images", ".png"), ("labels", ".txt")):
        (tmp_path / "split" / kind / "val").mkdir(parents=True)
        shutil.copy(labelled / f"sample{suffix}", tmp_path / "split" / kind / "val")
    (tmp_path / "valid.txt").write_bytes(b"\xef\xbb\xbfset\\sample.png\r\n\r\n")
    (tmp_path / "a.data").write_text("classes= 3\nvalid  = valid.txt\n")
    for data in ("set", "split", "split/images/val", "valid.txt", "a.data"):
        assert dn2onnx.evaluate(shapes, tmp_path / data).map50 == 1


def test_a_class_without_truths_counts_as_zero_unless_difficult(shapes, labelled, tmp_path):
    lines = (labelled / "sample.txt").read_text().splitlines(keepends=True)
    triangle, circle, *rest = lines
    (labelled / "sample.txt").write_text("".join(rest))
    assert [c.ap50 for c in dn2onnx.evaluate(shapes, labelled).classes] == [0.5, 1, 0]
    (labelled / "hard.txt").write_text(triangle + circle)
    for name, text in (
        ("v", "set/sample.png"),
        ("d", "set/hard.png"),
        ("a.data", "valid=v\ndifficult=d"),
    ):
        (tmp_path / name).write_text(text)
    assert [c.ap50 for c in dn2onnx.evaluate(shapes, tmp_path / "a.data").classes] == [1, 1, 0]


@pytest.mark.parametrize(
    ("line", "message"),
    [("0 0,5 0,5 0,1 0,1", "five numbers"), ("3 .5 .5 .1 .1", "0 to 2"), ("0 40 40 9 9", "pixels")],
)
def test_bad_labels(shapes, labelled, line, message):
    (labelled / "sample.txt").write_text(f"\n{line}\n")
    with pytest.raises(FileError, match=f"sample.txt:2: .*{message}"):
        dn2onnx.evaluate(shapes, labelled)


def test_missing_labels_and_broken_pictures(shapes, labelled):
    (labelled / "broken.png").touch()
    with pytest.warns(Dn2OnnxWarning, match="no label file"):
        result = dn2onnx.evaluate(shapes, labelled)
    assert (result.map50, len(result.errors)) == (1, 1)
    assert cli("eval", shapes, labelled).exit_code == 2
    (labelled / "sample.txt").unlink()
    with pytest.raises(FileError, match="no picture with a label file"):
        dn2onnx.evaluate(shapes, labelled)


def test_gates_and_comparison(shapes, scenes, out):
    dn2onnx.convert(*SHAPES_FILES, out, size=64, batch=3)
    assert cli("eval", shapes, scenes, "--min-map", 0.9).exit_code == 0
    assert cli("eval", out, scenes, "--min-map", 0.9).exit_code == 1
    assert cli("eval", out, scenes, "--min-map", 90).exit_code == 2
    assert "change" in cli("eval", shapes, scenes, "--compare", out, "--max-drop", 0).stdout
    result = cli("eval", out, scenes, "--compare", shapes, "--max-drop", 0.01, "--json")
    assert result.exit_code == 1 and json.loads(result.stdout)["change"] < -0.01


def test_gates_rest_on_the_classes_that_have_truths(shapes, scenes, tmp_path, out):
    folder = shutil.copytree(scenes, tmp_path / "circles")
    for labels in folder.glob("*.txt"):
        lines = labels.read_text().splitlines(keepends=True)
        labels.write_text("".join(line for line in lines if line.startswith("0")))
    dn2onnx.convert(*SHAPES_FILES, out, size=64)
    good, bad = (dn2onnx.evaluate(model, folder).classes[0].ap50 for model in (shapes, out))
    result = cli("eval", out, folder, "--compare", shapes, "--max-drop", (good - bad) / 2, "--json")
    assert result.exit_code == 1
    report = json.loads(result.stdout)
    figures = [report[key] for key in ("map50", "map50_labelled", "change")]
    assert figures == pytest.approx([bad / 3, bad, bad - good])
    result = cli("eval", shapes, folder, "--min-map", 0.9)
    assert result.exit_code == 0 and f"mAP@0.5 {good:.2%}" in result.stdout
    assert "1 of 3 classes" in result.stdout and f"gives {good / 3:.2%}" in result.stdout


def test_one_batch_leaves_no_trace_of_the_starting_values():
    model, x = load_model(*SHAPES_FILES), noise(2, 3, 160, 160)
    spoiled = model.with_statistics(model.statistics + 100)
    np.testing.assert_allclose(
        estimate_statistics(spoiled, [x]), train_forward(model, x)[1], rtol=1e-6
    )


def test_refreshing_needs_batch_norm(make, scenes, out):
    with pytest.raises(dn2onnx.OptionError, match="has no batch norm"):
        dn2onnx.convert(
            *make("[net] width=4 height=4 channels=3 [conv]"), out, refresh_batchnorm=scenes
        )


@pytest.mark.parametrize("copies", [1, 10])
def test_refreshing_on_two_pictures_is_refused(scenes, tmp_path, out, copies):
    for number, picture in enumerate(dn2onnx.images.find_pictures(scenes)[:2] * copies):
        shutil.copy(picture, tmp_path / f"{number}.png")
    with pytest.raises(FileError, match="at least 16 different pictures"):
        dn2onnx.convert(*SHAPES_FILES, out, refresh_batchnorm=tmp_path)


def test_every_result_says_that_statistics_were_replaced(scenes, out):
    converted = cli(
        "convert", *SHAPES_FILES, "-o", out, "--refresh-batchnorm", scenes, "--no-verify"
    )
    assert "replaced batch norm's trained statistics by those of 40 pictures" in converted.stdout
    assert "refreshed batch-norm statistics" in dn2onnx.verify(out, *SHAPES_FILES).summary


def test_refreshing_repairs_spoiled_statistics(shapes, scenes, tmp_path, out):
    cfg, weights = SHAPES_FILES[0], shutil.copy(SHAPES_FILES[1], tmp_path / "spoiled.weights")
    data, start = np.memmap(weights, "<f4", "r+", offset=20), 0
    for stored in (x for layer in load_model(*SHAPES_FILES).network.layers for x in layer.stored):
        if stored.name in ("mean", "variance"):
            data[start : start + stored.size] = stored.name == "variance"
        start += stored.size
    data.flush()
    (tmp_path / "few").mkdir()
    for picture in dn2onnx.images.find_pictures(scenes)[:16]:
        shutil.copy(picture, tmp_path / "few")

    assert dn2onnx.evaluate(dn2onnx.convert(cfg, weights, out).output, scenes).map50 < 0.2
    dn2onnx.convert(cfg, weights, out, refresh_batchnorm=tmp_path / "few")
    assert dn2onnx.evaluate(out, scenes).map50 > dn2onnx.evaluate(shapes, scenes).map50 - 0.05
    assert dn2onnx.verify(out, cfg, weights)


@pytest.mark.parametrize("options", [{}, {"iou_threshold": 0.9}])
def test_nms_in_one_graph_is_no_drop(scenes, tmp_path, out, options):
    sources = SHAPES_FILES[0], put(tmp_path, {"fair.weights": FAIR}) / "fair.weights"
    plain = dn2onnx.convert(*sources, tmp_path / "plain.onnx").output
    dn2onnx.convert(*sources, out, head="nms", score_threshold=0.7, **options)
    for model, baseline in ((out, plain), (plain, out)):
        result = cli("eval", model, scenes, "--compare", baseline, "--max-drop", 0.001, "--json")
        record = json.loads(result.stdout)
        assert (result.exit_code, record["change"]) == (0, pytest.approx(0, abs=1e-6))
    assert "all models were scored from 0.7" in record["notes"][0]
    dn2onnx.convert(*sources, out, head="nms", score_threshold=0.7, size=64)
    assert cli("eval", out, scenes, "--compare", plain, "--max-drop", 0.01).exit_code == 1
