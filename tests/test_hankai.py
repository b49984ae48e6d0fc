"""hank-ai's Darknet: its lists, OpenCV's resize and plain NMS."""

import numpy as np
import pytest

import dn2onnx
from dn2onnx import images
from dn2onnx.options import Size
from dn2onnx.reference.pictures import to_tensor
from tests.support.needs import case, trained
from tests.support.networks import CONV, TWO_HEADS
from tests.support.paths import SAMPLE, SHAPES_FILES
from tests.support.running import table


def test_opencv_s_resize_aligns_centres_and_gives_bytes():
    pixels = np.array([[0, 255, 10], [90, 3, 201]], np.uint8)[..., None]
    resized = to_tensor(pixels, Size(5, 3), "stretch", "opencv")[0] * 255
    # From cv2.resize(pixels, (5, 3)).
    assert np.rint(resized).tolist() == [
        [0, 102, 255, 108, 10],
        [45, 78, 129, 115, 106],
        [90, 55, 3, 122, 201],
    ]


@pytest.mark.parametrize("picture_size", [None, (211, 97)])
@pytest.mark.parametrize("resize", ["stretch", "letterbox", "crop"])
def test_the_graph_resizes_as_opencv_to_the_last_bit(tmp_path, out, resize, picture_size):
    options = {"resize": resize, "interpolation": "opencv"}
    report = dn2onnx.convert(
        *SHAPES_FILES, out, input="image", picture_size=picture_size, **options
    ).verification
    assert max(check.error for check in report.checks if check.stage == "input") < 1e-6
    if picture_size is None:
        outside = dn2onnx.convert(*SHAPES_FILES, tmp_path / "b.onnx", **options).output
        found = [table(dn2onnx.Detector(path)(SAMPLE)) for path in (out, outside)]
        np.testing.assert_allclose(*found, atol=1e-3)


def test_it_always_stretches_and_suppresses_by_iou(make, out):
    sources = make(TWO_HEADS.replace("channels=3", "channels=3 letter_box=1") + " nms_kind=diounms")

    def settled(**options):
        metadata = dn2onnx.convert(*sources, out, head="nms", **options).metadata
        own = metadata.options
        return own.resize, own.interpolation, metadata.heads[-1].nms_exponent

    assert settled() == ("letterbox", "darknet", 0.6)
    assert settled(dialect="hankai") == ("stretch", "opencv", None)
    assert settled(interpolation="opencv", nms_kind="iou") == ("letterbox", "opencv", None)
    assert settled(dialect="hankai", nms_kind="greedynms") == ("stretch", "opencv", 0.6)
    assert dn2onnx.verify(out, *sources)


def test_its_reading_of_lists_and_comments(make):
    cfg, _ = make(TWO_HEADS)
    clean = dn2onnx.inspect(cfg, dialect="hankai").network.layers
    text = cfg.read_text().replace("6,8,12,9,", "6,8 12;9, ").replace("-1,1", "-1 1,")
    cfg.write_text(text.replace("=leaky", "=leaky # or mish"))
    assert dn2onnx.inspect(cfg, dialect="hankai").network.layers == clean

    cfg, _ = make(f"[net] width=8 height=8 channels=3 {CONV} [route] layers=0")
    cfg.write_text(cfg.read_text().replace("layers=0", "layers=last"))
    with pytest.raises(dn2onnx.CfgError, match="not a list of numbers"):
        dn2onnx.inspect(cfg, dialect="hankai")


def test_it_finds_what_darknet_predict_finds(out):
    dn2onnx.convert(*trained("yolo-fastest-1.1-coco"), out, dialect="hankai")
    detector, photos = dn2onnx.Detector(out), images.find_pictures(case("photos"))
    assert sum(len(detector(photo)) for photo in photos) == pytest.approx(586, rel=0.01)
    assert dn2onnx.evaluate(out, case("photos")).map50 == pytest.approx(0.335, abs=0.003)


@pytest.mark.parametrize(
    ("stamp", "has_cache", "edit", "dialect"),
    [
        ("# DarkMark v1.10.18-1 output for Darknet\n", False, "", "hankai"),
        ("", True, "", "hankai"),
        ("# DarkMark v1.6.30-1 output for Darknet\n", True, "", "alexeyab"),
        ("# DarkMark v1.10.18-1 output for Darknet\n", True, "letter_box=1", "alexeyab"),
        ("", False, "", "alexeyab"),
    ],
)
def test_darkmark_tells_the_forks_apart(make, tmp_path, out, stamp, has_cache, edit, dialect):
    cfg, weights = make(TWO_HEADS.replace("[net]", f"[net] {edit}"))
    cfg.write_text(stamp + cfg.read_text())
    if has_cache:
        (tmp_path / "darkmark_image_cache").mkdir()
    result = dn2onnx.convert(cfg, weights, out)
    assert result.metadata.options.dialect == dialect
    assert ("DarkMark" if dialect == "hankai" else "cannot tell it from") in result.dialect_reason
    assert dn2onnx.verify(out, cfg, weights)


def test_what_it_cannot_decode_is_not_taken_for_its_own(make, tmp_path, out):
    (tmp_path / "darkmark_image_cache").mkdir()
    sources = make(f"[net] width=8 height=8 channels=3 {CONV} [region] classes=3 anchors=1,1")
    assert dn2onnx.convert(*sources, out).dialect_reason == "weights header 0.2.5"
