"""`--until`: backbones from full and from partial weights."""

import random

import numpy as np
import pytest

import dn2onnx
from dn2onnx import FileError, OptionError, WeightsError, reference
from dn2onnx.darknet.model import load_model
from dn2onnx.options import Options
from tests.support.networks import CONV, DOWN, TWO_HEADS, cfg_text, random_network
from tests.support.paths import SAMPLE, SHAPES_FILES
from tests.support.running import cli, noise, run_onnx

CLASSIFIER = f"""[net] width=16 height=16 channels=3 {DOWN} {CONV}
    [connected] output=6 activation=relu [connected] output=3 activation=linear [softmax] [cost]"""


def partial(cfg, weights, layers):
    """As `darknet partial` writes it: the header, and the first layers."""
    summary = dn2onnx.inspect(cfg, weights)
    parameters = sum(layer.parameters for layer in summary.network.layers[:layers])
    path = weights.with_suffix(f".conv.{layers}")
    path.write_bytes(weights.read_bytes()[: summary.weights.header_bytes + 4 * parameters])
    return path


def inner_output(model, x, index):
    """What the layer computes as part of the whole network."""
    outputs = {}

    def step(layer, inputs):
        outputs[layer.index] = reference.forward(layer, model.params[layer.index], *inputs)
        return outputs[layer.index]

    reference.walk(model.network, x, step)
    return outputs[index]


@pytest.mark.parametrize("until", [0, 2, 3, 5, 7, 9])
def test_the_output_is_that_layer_s_in_the_whole_network(make, out, until):
    sources, x = make(TWO_HEADS), noise(1, 3, 32, 64)
    result = dn2onnx.convert(*sources, out, until=until)
    expected = inner_output(load_model(*sources), x, until)
    np.testing.assert_allclose(run_onnx(out, x)["output"], expected, atol=1e-4)
    assert result.metadata.options.resize == "stretch"  # as the detector was trained
    assert dn2onnx.verify(out, *sources)


@pytest.mark.filterwarnings("ignore:.*ignores")
@pytest.mark.parametrize("seed", range(12))
def test_any_layer_can_end_a_network(make, tmp_path, out, seed):
    rng = random.Random(seed)
    sources = make(random_network(rng, tmp_path / "try.cfg", "alexeyab"), dialect="alexeyab")
    whole = load_model(*sources, Options(dialect="alexeyab"))
    until, x = rng.choice(whole.network.live).index, noise(1, *whole.network.input)
    dn2onnx.convert(*sources, out, until=until, dialect="alexeyab")
    expected = inner_output(whole, x, until).ravel()
    np.testing.assert_allclose(run_onnx(out, x)["output"].ravel(), expected, atol=1e-3, rtol=1e-3)


def test_a_head_as_the_last_layer_leaves_a_smaller_detector(make, out):
    result = dn2onnx.convert(*make(TWO_HEADS), out, until=4, head="nms")
    assert [head.index for head in result.metadata.heads] == [4]
    assert dn2onnx.Detector(out)(SAMPLE)


def test_partial_weights_name_the_option_that_converts_them(make, out):
    cfg, weights = make(TWO_HEADS)
    backbone, x = partial(cfg, weights, 3), noise(1, 3, 32, 64)
    for too_deep in ([], ["--until", 3]):
        assert "convert it with --until 2" in cli("convert", cfg, backbone, *too_deep).stderr
    for until in (1, 2):
        assert cli("convert", cfg, backbone, "--until", until, "-o", out).exit_code == 0
        expected = inner_output(load_model(cfg, weights), x, until)
        np.testing.assert_allclose(run_onnx(out, x)["output"], expected, atol=1e-4)
        assert dn2onnx.verify(out, cfg, backbone)


def test_weights_that_end_inside_a_later_layer_are_still_refused(make, out):
    cfg, weights = make(TWO_HEADS)
    weights.write_bytes(weights.read_bytes()[:-8])
    with pytest.raises(WeightsError, match="not on a layer boundary"):
        dn2onnx.convert(cfg, weights, out, until=0)


def test_other_weights_fail_the_verification(make, out):
    dn2onnx.convert(*make(TWO_HEADS), out, until=2)
    result = cli("verify", out, *make(TWO_HEADS, "other", seed=1))
    assert result.exit_code == 1


@pytest.mark.parametrize("size", [24, "dynamic"])
def test_what_was_cut_off_does_not_fix_the_size(make, out, size):
    sources = make(CLASSIFIER)
    dn2onnx.convert(*sources, out, until=1, size=size)
    assert run_onnx(out, noise(1, 3, 24, 24))["output"].shape == (1, 8, 12, 12)
    with pytest.raises(OptionError, match="has weights for"):
        dn2onnx.convert(*sources, out, until=2, size=size)


def test_an_embedding_is_not_taken_for_classes(make, out):
    cfg, weights = make(CLASSIFIER)
    cfg.with_suffix(".names").write_text("a\nb\nc\n")
    result = dn2onnx.convert(cfg, weights, out, until=3)
    assert (result.names, result.outputs[0].shape) == (None, (1, 3))
    with pytest.raises(FileError, match="ends at layer 3, so it gives features"):
        dn2onnx.Detector(out)
    dn2onnx.convert(cfg, weights, out, until=4)
    assert {found.name for found in dn2onnx.Detector(out)(SAMPLE)} == {"a", "b", "c"}


@pytest.mark.parametrize(
    "options", [{"input": "image"}, {"precision": "fp16"}, {"precision": "int8"}], ids=str
)
def test_a_backbone_takes_the_other_options(scenes, out, options):
    calibration = scenes if options.get("precision") == "int8" else None
    assert dn2onnx.convert(*SHAPES_FILES, out, until=8, calibration=calibration, **options)
    assert dn2onnx.verify(out, *SHAPES_FILES, images=sorted(scenes.glob("*.png"))[:2])


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"until": 11}, "0 to 10, not 11"),
        ({"until": -1}, "from 0"),
        ({"until": 9, "head": "nms"}, "no head at layer 9"),
        ({"until": 9, "target": "frigate"}, "is for detectors"),
    ],
)
def test_refusals(make, out, options, message):
    with pytest.raises(OptionError, match=message):
        dn2onnx.convert(*make(TWO_HEADS), out, **options)


@pytest.mark.parametrize("head", ["[yolo] classes=1 anchors=4,4", "[yolo4] classes=3 landmarks=5"])
def test_head_of_another_fork_is_exported_raw_or_cut_off(make, out, head):
    body = f"[net] width=16 height=16 channels=3 {DOWN} [conv] filters=10 activation=linear"
    cfg, weights = make(body)
    x = noise(1, 3, 16, 16)
    expected = run_onnx(dn2onnx.convert(cfg, weights, out).output, x)["output"]
    cfg.write_text(cfg_text(f"{body} {head}"))
    with pytest.raises(dn2onnx.CfgError, match="yolo"):
        dn2onnx.convert(cfg, weights, out)
    for options, name in (({"head": "raw"}, "head0"), ({"until": 1}, "output")):
        result = dn2onnx.convert(cfg, None, out, **options)
        np.testing.assert_array_equal(run_onnx(out, x)[name], expected)
        assert "did not decode" in result.notes[0] and dn2onnx.verify(out, cfg, weights)
    with pytest.raises(dn2onnx.CfgError, match="--head raw"):
        dn2onnx.convert(cfg, weights, out, until=2)


def test_undecoded_head_in_int8(make, scenes, out):
    body = f"[net] width=16 height=16 channels=3 {DOWN} {CONV} [conv] filters=10 activation=linear"
    cfg, weights = make(body)
    cfg.write_text(cfg_text(f"{body} [yolo] classes=1 anchors=4,4"))
    options = {"head": "raw", "precision": "int8", "calibration": scenes}
    assert dn2onnx.convert(cfg, weights, out, **options).verification
