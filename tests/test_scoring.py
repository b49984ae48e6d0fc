"""eval's counts are Darknet's, and its AP from 0.5 to 0.95 is pycocotools'."""

import json

import numpy as np
import pytest
from pycocotools.coco import COCO
from pycocotools.cocoeval import COCOeval

import dn2onnx
from dn2onnx.darknet.dataset import find_label_files, read_labels
from dn2onnx.detection.matching import match
from dn2onnx.detection.printed_counts import PrintedCounts
from dn2onnx.detection.scoring import SCORE_THRESHOLD, Tally
from dn2onnx.images import find_pictures
from dn2onnx.reference.boxes import Found
from tests.support.needs import case, trained
from tests.support.paths import SHAPES_FILES
from tests.support.running import cli


def by_pycocotools(pictures, classes):
    """Each labelled class's AP from 0.5 to 0.95, for pairs of detections and truths."""

    def annotation(picture, class_id, box, **more):
        x, y, width, height = map(float, box)
        corner_and_size = [x - width / 2, y - height / 2, width, height]
        return {"image_id": picture, "category_id": int(class_id), "bbox": corner_and_size, **more}

    def data_set(annotations):
        coco = COCO()
        coco.dataset = {
            "images": [{"id": picture} for picture in range(len(pictures))],
            "categories": [{"id": class_id} for class_id in range(classes)],
            "annotations": [
                x | {"id": number, "area": 1, "iscrowd": 0}
                for number, x in enumerate(annotations, start=1)
            ],
        }
        coco.createIndex()
        return coco

    truths, detections = [], []
    for picture, (found, truth) in enumerate(pictures):
        truths += [annotation(picture, row[0], row[1:]) for row in truth]
        for box, score, class_id in zip(*found, strict=True):
            detections.append(annotation(picture, class_id, box, score=float(score)))
    evaluation = COCOeval(data_set(truths), data_set(detections), "bbox")
    evaluation.params.maxDets, evaluation.params.areaRng = [len(detections)], [[0, 2]]
    evaluation.evaluate()
    evaluation.accumulate()
    by_class = evaluation.eval["precision"].mean(axis=(0, 1)).ravel()
    return by_class[by_class >= 0]


def assert_ap_is_coco_s(result, folder):
    detector = dn2onnx.Detector(result.onnx, score_threshold=SCORE_THRESHOLD)
    classes = len(result.classes)
    outcomes = detector.stream(find_pictures(folder))
    truths = ((x.found, read_labels(find_label_files(x.path)[0], classes)) for x in outcomes)
    expected = by_pycocotools([(found, [] if x is None else x) for found, x in truths], classes)
    assert [x.ap50_95 for x in result.classes if x.truths] == pytest.approx(expected, abs=1e-6)
    assert result.ap50_95 == pytest.approx(expected.mean(), abs=1e-6)


def crowd(rng):
    """Truths that overlap each other, and detections scattered around them."""
    count = rng.integers(0, 8)
    boxes = np.hstack([rng.uniform(0.45, 0.55, (count, 2)), rng.uniform(0.2, 0.3, (count, 2))])
    truth = np.column_stack([rng.integers(0, 2, count), boxes]).astype(np.float32)
    near = np.repeat(truth, rng.integers(0, 4, count), axis=0)
    boxes = (near[:, 1:] + rng.normal(0, 0.02, (len(near), 4))).astype(np.float32)
    scores = np.sort(rng.random(len(near), np.float32))[::-1]
    return Found(boxes, scores, rng.integers(0, 3, len(near))), truth


@pytest.fixture(scope="module")
def weak(tmp_path_factory):
    """The bundled model at a size where it errs."""
    output = tmp_path_factory.mktemp("weak") / "weak.onnx"
    return dn2onnx.convert(*SHAPES_FILES, output, size=96, verify=False).output


@pytest.fixture(scope="module")
def on_photographs(tmp_path_factory):
    output = tmp_path_factory.mktemp("coco") / "fastest.onnx"
    dn2onnx.convert(*trained("yolo-fastest-1.1-coco"), output, resize="stretch", verify=False)
    return dn2onnx.evaluate(output, case("photos"))


@pytest.mark.parametrize("seed", range(5))
def test_ap_is_pycocotools_s_in_crowds(seed):
    rng, tally = np.random.default_rng(seed), Tally(3)
    pictures = [crowd(rng) for _ in range(20)]
    for found, truth in pictures:
        tally.add(match(found, truth))
    own = [ranked.ap50_95() for ranked in tally.by_class(tally.ranked()) if ranked.truths]
    assert own == pytest.approx(by_pycocotools(pictures, 3), abs=1e-9) and min(own) > 0


def test_ap_is_pycocotools_s_from_end_to_end(weak, scenes):
    assert_ap_is_coco_s(dn2onnx.evaluate(weak, scenes), scenes)


def test_ap_is_pycocotools_s_on_photographs(on_photographs):
    assert_ap_is_coco_s(on_photographs, case("photos"))


def test_counts_are_those_of_darknet_detector_map(on_photographs):
    """Its JPEG decoder moves a few scores across the threshold."""
    counts = on_photographs.hits, on_photographs.false_alarms, on_photographs.misses
    assert counts == pytest.approx((272, 405, 626), rel=0.01)
    assert on_photographs.f1 == pytest.approx(2 * 272 / (2 * 272 + 405 + 626), abs=0.002)
    assert sum(score.hits for score in on_photographs.classes) == on_photographs.hits


def test_in_darknet_s_count_alone_a_weak_duplicate_takes_the_truth():
    truth = np.float32([[0, 0.5, 0.5, 0.4, 0.4]])
    boxes = np.float32([[0.42, 0.5, 0.4, 0.4], [0.58, 0.5, 0.4, 0.4], [0.58, 0.5, 0.4, 0.4]])
    found = Found(boxes, np.float32([0.9, 0.02, 0.01]), np.array([0, 0, 1]))
    printed, tally = PrintedCounts(2, 0.25), Tally(2)
    printed.add(found, found, truth)
    tally.add(match(found, truth))
    assert (printed.of_all(1).hits, printed.of_all(1).false_alarms) == (0, 1)
    assert tally.ranked().counts(0.25).f1 == 1


def test_the_best_threshold_gives_its_f1_and_no_other_gives_more(weak, scenes):
    best = dn2onnx.evaluate(weak, scenes)
    others = [0.02, 0.1, 0.3, 0.5, 0.7, 0.9, best.best_threshold]
    f1s = [dn2onnx.evaluate(weak, scenes, score_threshold=x).by_score.f1 for x in others]
    assert max(f1s) == f1s[-1] == best.best_f1 > min(f1s)


def test_several_exports_are_ranked_and_each_is_gated(shapes, weak, scenes):
    result = cli("eval", weak, shapes, scenes, "--json", "--min-map", 0.95)
    records = json.loads(result.stdout)
    assert [(x["onnx"], x["passed"]) for x in records] == [(str(shapes), True), (str(weak), False)]
    assert result.exit_code == 1
    for key in ("precision", "recall", "f1", "best_threshold", "ap50_95"):
        assert 0 < records[1][key] < 1


def test_the_terminal_leaves_out_empty_rows(on_photographs):
    picture = case("photos/images/000000000285.jpg")  # of a bear
    rows = cli("eval", on_photographs.onnx, picture).stdout.split("\n\n")[0].splitlines()
    assert [row.split()[0] for row in rows] == ["class", "bear", "all"]
