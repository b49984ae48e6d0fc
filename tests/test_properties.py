"""Seeded random networks, and seeded damage."""

import random
import re
import warnings

import numpy as np
import onnx
import pytest

import dn2onnx
from dn2onnx.detection import nms
from dn2onnx.feeding import resize
from dn2onnx.options import NEWEST_OPSET, Size
from dn2onnx.reference import boxes, pictures
from tests.support.networks import random_network
from tests.support.paths import ROOT
from tests.support.recording import find


@pytest.mark.filterwarnings("ignore::dn2onnx.Dn2OnnxWarning")
@pytest.mark.parametrize("seed", range(150))
def test_random_networks_match_the_reference(make, tmp_path, out, seed):
    rng = random.Random(seed)
    dialect = rng.choice(["alexeyab", "alexeyab", "pjreddie", "pjreddie-cpu"])
    text = random_network(rng, tmp_path / "trial.cfg", dialect)
    sources = make(text, dialect=dialect, seed=seed)
    options = {
        "dialect": dialect,
        "opset": rng.randint(11, NEWEST_OPSET),
        "batchnorm": rng.choice(["fold", "keep"]),
        "batch": rng.choice([1, 2, "dynamic"]),
        "head": rng.choice(["raw", "decoded", *["nms"] * ("anchors" in text)]),
        "input": rng.choice(["tensor", "image"]),
        "resize": rng.choice(["stretch", "letterbox", "crop"]),
        "precision": rng.choice(["fp32", "fp32", "fp32", "fp16"]),
        "target": rng.choice(["portable", "onnxruntime"]),
    }
    assert dn2onnx.convert(*sources, out, **options).verification
    onnx.checker.check_model(out, full_check=True)
    try:
        result = dn2onnx.convert(*sources, out, **options | {"size": "dynamic", "input": "tensor"})
    except dn2onnx.OptionError as error:
        assert "cannot be dynamic" in str(error)
    else:
        assert result.verification


def damaged_text(rng, text):
    lines = text.split("\n")
    values = ["0", "-1", "1", "2", "3", "7", "-9", "", "1e9", "99999999999", "nan", "1,2", "x", "#"]
    for _ in range(rng.randint(1, 3)):
        at = rng.randrange(len(lines))
        lines[at] = rng.choice(
            [
                *[re.sub("=.*", f"={rng.choice(values)}", lines[at])] * 4,
                "",
                rng.choice(lines),
                lines[at][: rng.randrange(8)],
                lines[at] + chr(rng.randrange(300)),
            ]
        )
    return "\n".join(lines)


def damaged_bytes(rng, data):
    at = rng.choice([rng.randrange(16), rng.randrange(len(data))])
    patch = rng.randbytes(rng.randint(1, 8))
    return rng.choice([data[:at], data + patch, data[:at] + patch + data[at + len(patch) :]])


@pytest.mark.parametrize("seed", range(20))
def test_damage_gives_a_model_or_our_error(tmp_path, out, seed):
    rng, recordings = random.Random(seed), list(find(ROOT / "tests" / "recordings"))
    cfg, refused = tmp_path / "damaged.cfg", 0
    for recording in rng.sample(recordings, 60):
        text, weights = recording.cfg.read_text(), recording.weights(tmp_path)
        if rng.random() < 0.75:
            text = damaged_text(rng, text)
        else:
            weights.write_bytes(damaged_bytes(rng, weights.read_bytes()))
        cfg.write_text(text, encoding="utf-8")
        out.unlink(missing_ok=True)
        try:
            with warnings.catch_warnings():
                warnings.simplefilter("ignore", dn2onnx.Dn2OnnxWarning)
                dn2onnx.convert(cfg, weights, out)
        except dn2onnx.Dn2OnnxError as error:
            # A mismatch is a miscompiled model, unless the damage left nothing to match.
            if isinstance(error, dn2onnx.ParityError):
                assert "Darknet itself computes NaN or infinity" in str(error)
            refused += 1
            assert not out.exists()
        weights.unlink()
    assert 0 < refused < 60


@pytest.mark.parametrize("exponent", [None, 0.6])
@pytest.mark.parametrize("seed", range(4))
def test_blocked_nms_equals_the_plain_loop(seed, exponent):
    rng = np.random.default_rng(seed)
    found = boxes.above(rng.uniform(0.1, 0.6, (300, 4)), rng.random((300, seed + 1)), 0.2)
    expected = boxes.suppress(found, 0.45, exponent)
    assert 0 < len(expected.scores) < len(found.scores)
    assert nms.suppress(found, 0.45, exponent).scores.tolist() == expected.scores.tolist()


@pytest.mark.parametrize("kind", ["stretch", "letterbox", "crop", pictures.PRECROP])
@pytest.mark.parametrize("seed", range(5))
def test_the_resize_in_strips_equals_the_plain_one(seed, kind):
    rng = np.random.default_rng(seed)
    height, width, *network = rng.integers(1, 700, 4).tolist()
    pixels = rng.integers(0, 256, (height, width, rng.choice([1, 3, 4])), np.uint8)
    arguments = pixels, Size(*network), kind, "darknet"
    np.testing.assert_array_equal(resize.to_tensor(*arguments), pictures.to_tensor(*arguments))
