"""The two meanings of [reorg]: chosen, shown by a sign, decided by images, or assumed."""

import json
import shutil

import numpy as np
import pytest

import dn2onnx
from dn2onnx import CfgError, FileError
from tests.support.needs import case
from tests.support.networks import CONV, HEAD, MOBILE
from tests.support.paths import ROOT, SAMPLE, SHAPES_FILES
from tests.support.projects import listed, pictures, put
from tests.support.running import cli, noise, run_onnx
from tests.support.synthetic import header

TRAINED = ROOT / "tests" / "reorg"
ORDERS = ["darknet", "space-to-depth"]
NET = "[net] width=8 height=8 channels=3"
PASSTHROUGH = f"{NET} {CONV} [reorg] stride=2 {HEAD}"
POSE_HEAD = "[conv] filters=20 activation=linear [region] classes=1 coords=18 softmax=1"


def copy_model(directory, cfg, weights, version=(0, 2, 5)):
    """Return the paths of a copy whose header leaves the order open."""
    put(directory, {"net.cfg": cfg.read_text()})
    put(directory, {"net.weights": header(version) + weights.read_bytes()[20:]})
    return directory / "net.cfg", directory / "net.weights"


def copy_trained(directory, order, version=(0, 2, 5)):
    return copy_model(directory, TRAINED / "net.cfg", TRAINED / f"{order}.weights", version)


def run_raw(sources, out, **options):
    result = dn2onnx.convert(*sources, out, head="raw", **options)
    return run_onnx(out, noise(*result.inputs[0].shape))["head0"]


def test_option_gives_the_order_of_reorg3d_and_is_recorded(make, out):
    cfg, weights = make(PASSTHROUGH)
    expected = run_raw((make(PASSTHROUGH.replace("reorg", "reorg3d"), "new")[0], weights), out)
    assert np.abs(run_raw((cfg, weights), out) - expected).max() > 0.1
    np.testing.assert_array_equal(
        run_raw((cfg, weights), out, reorg_order="space-to-depth"), expected
    )
    assert dn2onnx.verify(out, cfg, weights)
    assert "reorg order space-to-depth" in cli("inspect", out).stdout
    assert dn2onnx.verify(out, cfg, weights, reorg_order="darknet").verdict == "failed"


def test_reorg_old_is_darknet_order_and_makes_reorg_space_to_depth(make, out):
    layers = f"{NET} {CONV} [{{}}] stride=2 [{{}}] stride=2 {HEAD}"
    cfg, weights = make(layers.format("reorg", "reorg3d"))
    expected = run_raw((cfg, weights), out)
    of_2018 = make(layers.format("reorg_old", "reorg"), "old")[0]
    np.testing.assert_array_equal(run_raw((of_2018, weights), out), expected)


@pytest.mark.parametrize(
    ("text", "version", "options", "is_assumed"),
    [
        (PASSTHROUGH, (0, 1, 0), {}, True),
        (PASSTHROUGH, (0, 2, 5), {}, True),
        (PASSTHROUGH, (0, 2, 0), {}, False),
        (PASSTHROUGH, (0, 1, 0), {"dialect": "pjreddie"}, False),
        (PASSTHROUGH, (0, 2, 5), {"reorg_order": "darknet"}, False),
        (PASSTHROUGH.replace("stride=2", "stride=2 reverse=1"), (0, 2, 5), {}, False),
        (PASSTHROUGH.replace("leaky", "mish"), (0, 2, 5), {}, False),
    ],
)
def test_assumed_order_is_reported(make, out, text, version, options, is_assumed):
    sources = make(text, version=version)
    result = dn2onnx.convert(*sources, out, **options)
    assert result.metadata.options.reorg_order == "darknet"
    assert any("--reorg-order space-to-depth" in note for note in result.notes) == is_assumed
    assert ("assumed --reorg-order" in dn2onnx.verify(out, *sources).summary) == is_assumed


@pytest.mark.parametrize("order", ORDERS)
@pytest.mark.parametrize("version", [(0, 1, 0), (0, 2, 5)])
def test_project_images_decide_the_order(scenes, tmp_path, out, order, version):
    project = tmp_path / "project"
    copy_trained(project, order, version)
    put(
        project,
        {"obj.data": "classes=3\ntrain=train.txt\n", "train.txt": listed("obj/", range(20))},
    )
    put(project, pictures(scenes, "obj", range(20)))
    result = dn2onnx.convert(project, output=out, dialect="alexeyab")
    assert result.metadata.options.reorg_order == order
    assert any("on 16 images" in note for note in result.notes)
    assert dn2onnx.verify(out, project / "net.cfg", project / "net.weights")


@pytest.mark.parametrize("order", ORDERS)
def test_calibration_and_eval_images_decide_the_order(scenes, tmp_path, out, order):
    sources = copy_trained(tmp_path, order)
    result = dn2onnx.convert(*sources, out, precision="int8", calibration=scenes, verify=False)
    assert result.metadata.options.reorg_order == order
    dn2onnx.convert(*sources, out, reorg_order=order)
    assert dn2onnx.evaluate(sources[1], scenes).ap50_95 == dn2onnx.evaluate(out, scenes).ap50_95


def test_images_confirm_darknet_order_of_the_shapes_model(scenes, tmp_path, out):
    sources = copy_model(tmp_path, *SHAPES_FILES)
    dn2onnx.convert(*sources, out)
    report = dn2onnx.verify(out, *sources, images=sorted(scenes.glob("000?.png")))
    assert report and "took --reorg-order darknet" in report.summary


def test_verify_fails_an_assumed_order_that_images_contradict(scenes, tmp_path, out):
    sources, images = copy_trained(tmp_path, "space-to-depth"), sorted(scenes.glob("000?.png"))
    dn2onnx.convert(*sources, out)
    report = dn2onnx.verify(out, *sources, images=images)
    assert (report.verdict, report.first_failure.layer) == ("failed", 12)
    assert "--reorg-order space-to-depth" in report.summary
    for order in ORDERS:  # the user's choice stands
        dn2onnx.convert(*sources, out, reorg_order=order)
        assert dn2onnx.verify(out, *sources, images=images)


@pytest.mark.parametrize("seed", range(8))
def test_untrained_statistics_decide_nothing(make, scenes, out, seed):
    sources = make(MOBILE.replace("mish", "leaky"), seed=seed)
    dn2onnx.convert(*sources, out, verify=False)
    report = dn2onnx.verify(out, *sources, images=sorted(scenes.glob("000[0-3].png")))
    assert report and "assumed --reorg-order darknet" in report.summary


def test_darknet_output_tries_both_orders(tmp_path, out):
    sources = copy_model(tmp_path, *SHAPES_FILES)
    dn2onnx.convert(*sources, out, reorg_order="darknet", names=SAMPLE.with_name("shapes.names"))
    rows = [f"{x.name}: {100 * x.score:.0f}%" for x in dn2onnx.Detector(out)(SAMPLE)]
    printed = tmp_path / "darknet.txt"
    printed.write_text("\n".join([f"{SAMPLE}: Predicted in 1.0 milli-seconds.", *rows]))
    assert dn2onnx.verify(out, *sources, darknet_output=printed)
    shutil.copy(SAMPLE.with_name("shapes.names"), tmp_path)
    dn2onnx.convert(*sources, out, reorg_order="space-to-depth")
    report = dn2onnx.verify(out, *sources, darknet_output=printed)
    assert report.remedy == "--dialect alexeyab --reorg-order darknet"


def test_batchnorm_epsilon_overrides_the_dialect(make, out):
    def set_variance(value):
        return lambda params: params[0]["variance"].fill(value)

    cfg, weights = make(PASSTHROUGH, edit=set_variance(0.5))
    expected = run_raw(make(PASSTHROUGH, "twin", edit=set_variance(0.75 - 1e-5)), out)
    actual = run_raw((cfg, weights), out, batchnorm_epsilon=0.25)
    np.testing.assert_allclose(actual, expected, atol=1e-5)
    assert dn2onnx.verify(out, cfg, weights)
    assert cli("convert", cfg, weights, "-o", out, "--batchnorm-epsilon=-1").exit_code == 2


def test_singleshotpose_is_exported_raw_in_its_own_order(make, out):
    sources = make(f"{NET} num_keypoints=9 {CONV} [reorg] stride=2 {POSE_HEAD}")
    with pytest.raises(CfgError, match=r"keypoints.*--head raw"):
        dn2onnx.convert(*sources, out)
    result = json.loads(cli("convert", *sources, "-o", out, "--head", "raw", "--json").stdout)
    options = result["options"]
    assert (options["reorg_order"], options["batchnorm_epsilon"]) == ("space-to-depth", 1e-4)
    with pytest.raises(FileError, match="only its own fork"):
        dn2onnx.Detector(out)


def test_reported_pose_model(out):
    directory = case("reports/pose-pytorch-reorg")
    dn2onnx.convert(directory, output=out, head="raw")
    actual = run_onnx(out, np.load(directory / "input.npy"))["head0"]
    np.testing.assert_allclose(actual, np.load(directory / "expected_raw.npy"), atol=2e-6)


def test_project_images_that_the_model_cannot_take_decide_nothing(make, scenes, tmp_path, out):
    make(f"{NET.replace('channels=3', 'channels=5')} {CONV} [reorg] stride=2 {CONV} {HEAD}")
    result = dn2onnx.convert(put(tmp_path, pictures(scenes, "valid")), output=out)
    assert "no images to test it on" in result.notes[-1]
