"""Models that PyTorch trained, and saved as .weights."""

import struct

import numpy as np
import pytest

import dn2onnx
from dn2onnx import CfgError, WeightsError
from tests.support.networks import CONV, HEAD, TWO_HEADS
from tests.support.running import noise, run_onnx

NET = "[net] width=16 height=16 channels=3"
ZERO_HEADER = struct.pack("<5i", 0, 0, 0, 6400, 0)


def decoded(sources, out, **options):
    result = dn2onnx.convert(*sources, out, **options)
    return np.concatenate([*run_onnx(out, noise(*result.inputs[0].shape)).values()], axis=2)


@pytest.mark.parametrize("start", [ZERO_HEADER, ZERO_HEADER[:16]], ids=["20 bytes", "16 bytes"])
def test_a_header_of_zeros(make, out, start):
    cfg, weights = make(TWO_HEADS)
    usual = decoded((cfg, weights), out)
    weights.write_bytes(start + weights.read_bytes()[20:])
    np.testing.assert_array_equal(decoded((cfg, weights), out), usual)
    expected_resize = "letterbox" if start == ZERO_HEADER else "stretch"
    assert dn2onnx.inspect(out).metadata.options.resize == expected_resize
    assert dn2onnx.verify(out, cfg, weights)


@pytest.mark.parametrize("start", [ZERO_HEADER, None])
def test_four_missing_bytes_are_first_a_short_download(make, out, start):
    cfg, weights = make(TWO_HEADS)
    data = weights.read_bytes()
    weights.write_bytes((start or data[:20]) + data[20:-4])
    with pytest.raises(WeightsError) as caught:
        dn2onnx.convert(cfg, weights, out)
    first, _, rest = str(caught.value).partition("cut short")
    assert rest and "header" not in first.removeprefix(str(weights))
    assert ("fifth byte" in rest) == (start is not None)


def test_the_scaled_decoding_whatever_the_cfg_says(make, out):
    logits = np.array([0.5, -1, 2, -0.5, 1, 3], np.float32)

    def constant(params):
        params[0]["weights"][...], params[0]["bias"][...] = 0, logits

    head = "[yolo] classes=1 anchors=20,24 scale_x_y=1.05 nms_kind=greedynms"
    cfg, weights = make(f"{NET} [conv] filters=6 stride=16 activation=linear {head}", edit=constant)
    s = 1 / (1 + np.exp(-logits))
    centre, size = (2 * s[:2] - 0.5) * 16, (2 * s[2:4]) ** 2 * (20, 24)
    (row,) = decoded((cfg, weights), out, dialect="pytorch-scaled")[0]
    np.testing.assert_allclose(
        row, [*(centre - size / 2), *(centre + size / 2), s[4] * s[5]], rtol=1e-5
    )
    assert dn2onnx.verify(out, cfg, weights)
    own = dn2onnx.inspect(out).metadata
    assert (own.options.resize, own.options.interpolation) == ("letterbox", "opencv")
    assert own.heads[0].nms_exponent is None

    assert not dn2onnx.inspect(cfg, weights).notes
    weights.write_bytes(struct.pack("<3iQ", 0, 2, 5, 0) + weights.read_bytes()[20:])
    assert "--dialect pytorch-scaled" in dn2onnx.convert(cfg, weights, out).notes[0]


def test_route_lhalf_is_darknet_s_twin_with_a_larger_epsilon(make, tmp_path, out):
    def variances(extra):
        def edit(params):
            params[0]["variance"][...] = 1e-4 + extra
            params[0]["scale"] /= 100

        return edit

    twin = HEAD.replace("linear", "logistic") + " new_coords=1 scale_x_y=2"
    twin = make(f"{NET} {CONV} [route] layers=-1 groups=2 {twin}", "twin", edit=variances(9e-5))
    cfg, _ = make(f"{NET} {CONV} [route_lhalf] layers=-1 {HEAD}")
    data = twin[1].read_bytes()
    old, new = (np.full(8, variance, np.float32).tobytes() for variance in (1e-4 + 9e-5, 1e-4))
    (weights := tmp_path / "trained.weights").write_bytes(data.replace(old, new))
    expected = decoded(twin, out)
    np.testing.assert_allclose(decoded((cfg, weights), out), expected, atol=1e-4)
    rewritten = decoded((twin[0], weights), out, dialect="pytorch-scaled")
    np.testing.assert_allclose(rewritten, expected, atol=1e-4)


@pytest.mark.parametrize(
    ("layers", "dialect"),
    [
        (f"{CONV} [route_lhalf] layers=-1 {HEAD}", "pytorch-scaled"),
        (f"{CONV} {CONV} [route2] layers=-1,-2 {HEAD}", "pytorch-scaled"),
        (f"{CONV.replace('leaky', 'silu')} {HEAD}", "pytorch-scaled"),
        (f"{CONV.replace('leaky', 'silu')} {HEAD} new_coords=1", "alexeyab"),
        (f"{CONV.replace('leaky', 'swish')} {HEAD}", "alexeyab"),
    ],
)
def test_sure_signs_choose_it(make, tmp_path, out, layers, dialect):
    sources = make(f"{NET} {layers}")
    assert dn2onnx.convert(tmp_path, None, out).metadata.options.dialect == dialect
    assert dn2onnx.convert(*sources, out, dialect="alexeyab").verification


@pytest.mark.parametrize(
    "layers",
    [
        f"{CONV} [reorg] stride=2 {HEAD}",
        f"{CONV} [maxpool] size=2 stride=1 {HEAD}",
        f"{CONV.replace('leaky', 'relu')} {HEAD}",
        f"{CONV} {CONV} [shortcut] from=0 activation=leaky {HEAD}",
        f"{CONV} {HEAD} [route] layers=-2 {HEAD}",
        f"{CONV} [yolo] classes=3 anchors=4,5",
    ],
)
def test_what_the_trainers_compute_otherwise_is_refused(make, layers):
    with pytest.raises(CfgError, match="the PyTorch trainers"):
        make(f"{NET} {layers}", dialect="pytorch-scaled")
