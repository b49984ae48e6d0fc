"""NMS in the graph has a fixed number of rows and of candidates, and never hides that."""

import json

import numpy as np
import pytest
from PIL import Image

import dn2onnx
from dn2onnx import OptionError
from tests.support.running import cli


@pytest.fixture
def crowd(make, tmp_path):
    """A network that finds each white pixel, `repeats` times over, and 400 labelled ones."""

    def crowd(repeats):
        def find_white(params):
            params[0]["weights"][:], params[0]["bias"][:] = 0, 0
            params[0]["weights"][4::6], params[0]["bias"][4::6] = 20, -10
            params[0]["bias"][5::6] = 10

        anchors = ",".join(["1,1"] * repeats)
        layers = f"[conv] filters={6 * repeats} activation=linear [yolo] classes=1 num={repeats}"
        return make(
            f"[net] width=40 height=40 channels=1 {layers} anchors={anchors}", edit=find_white
        )

    pixels = np.zeros((40, 40), np.uint8)
    pixels[::2, ::2] = 255
    Image.fromarray(pixels).save(tmp_path / "crowd.png")
    centres = (np.argwhere(pixels) + 0.5) / 40
    (tmp_path / "crowd.txt").write_text("".join(f"0 {x} {y} .025 .025\n" for y, x in centres))
    Image.new("L", (40, 40)).save(tmp_path / "empty.png")
    (tmp_path / "empty.txt").touch()
    return crowd


def test_the_default_holds_a_crowd(crowd, tmp_path, out):
    dn2onnx.convert(*crowd(repeats=5), out, head="nms", score_threshold=0.005)
    assert len(dn2onnx.Detector(out)(tmp_path / "crowd.png")) == 400
    assert dn2onnx.evaluate(out, tmp_path).map50 == 1


@pytest.mark.parametrize(
    ("repeats", "rows", "problem"),
    [(1, 100, "fills all 100 rows"), (12, 1000, "has 4,800 candidates for the 3,840 places")],
)
def test_a_picture_that_does_not_fit_is_an_error(crowd, tmp_path, out, repeats, rows, problem):
    options = {"max_detections": rows, "score_threshold": 0.005, "batch": 2}
    dn2onnx.convert(*crowd(repeats), out, head="nms", **options)
    for command in ("eval", "detect"):
        result = cli(command, out, tmp_path, "--json")
        assert result.exit_code == 2
        assert problem in result.stderr and "--max-detections" in result.stderr
    assert ["error" in record for record in json.loads(result.stdout)] == [True, False]
    with pytest.raises(OptionError, match=problem):
        dn2onnx.Detector(out)(tmp_path / "crowd.png")
    assert dn2onnx.Detector(out, score_threshold=1)(tmp_path / "crowd.png") == []
