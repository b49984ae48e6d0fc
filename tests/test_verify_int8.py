"""int8 is held to a step in each layer, and is written only on evidence."""

import json
import shutil

import numpy as np
import pytest
from PIL import Image

import dn2onnx
from dn2onnx import Dn2OnnxWarning, FileError, ParityError, images
from dn2onnx.darknet.model import load_model
from dn2onnx.metadata import open_model, trace
from dn2onnx.precision.int8 import quantize
from dn2onnx.precision.int8.pictures import divide
from dn2onnx.precision.int8.ranges import trained_brightness
from dn2onnx.verification.early_formats import infer_trace
from dn2onnx.verification.nodes import Nodes
from tests.support.editing import Edit, without_trace
from tests.support.needs import case, trained
from tests.support.networks import MOBILE
from tests.support.paths import SAMPLE, SHAPES_FILES
from tests.support.running import cli


def int8(sources, out, folder, **options):
    return dn2onnx.convert(*sources, out, precision="int8", calibration=folder, **options)


def edited_pictures(source, folder, change, count=20):
    folder.mkdir()
    for path in images.find_pictures(source)[:count]:
        pixels = change(images.read_picture(path).astype(float))
        Image.fromarray(pixels.astype(np.uint8)).save(folder / f"{path.stem}.png")
    return folder


@pytest.fixture(scope="module", params=["portable", "tensorrt"])
def clean(request, scenes, tmp_path_factory):
    return int8(
        SHAPES_FILES, tmp_path_factory.mktemp("int8") / "a.onnx", scenes, target=request.param
    ).output


def scaled_head(edit):
    edit.constant("016_conv/Conv", 1, lambda weights: weights * 1.2)


def head_without_bias(edit):
    edit.constant("016_conv/Conv", 2, np.zeros_like)


def no_bias(edit):
    edit.stored("005_conv/bias", np.zeros_like)


def relu(edit):
    for node in edit.graph.node:
        if node.op_type == "LeakyRelu":
            node.op_type = "Relu"
            del node.attribute[:]


def one_filter(edit):
    edit.stored("007_conv/steps", lambda steps: steps * np.where(np.arange(48) == 17, 1.03, 1))


def one_weight(edit):
    edit.stored("007_conv/weights", lambda x: x + 2 * (np.arange(x.size) == 9).reshape(x.shape))


FAULTS = {
    scaled_head: [16],
    head_without_bias: [16],
    no_bias: [5],
    relu: [0, 1],
    one_filter: [7],
    one_weight: [7],
}


@pytest.mark.parametrize("is_early", [False, True])
@pytest.mark.parametrize(("fault", "layers"), FAULTS.items())
def test_planted_faults_are_located(clean, out, fault, layers, is_early):
    with Edit(shutil.copy(clean, out)) as edit:
        fault(edit)
    if is_early:
        without_trace(out)
    report = dn2onnx.verify(out, *SHAPES_FILES)
    assert report.verdict == "failed" and report.first_failure.layer in layers


def test_clean_layers_are_within_half_a_step(clean):
    checks = dn2onnx.verify(clean, *SHAPES_FILES, images=SAMPLE).checks
    assert 0.49 < max(check.error for check in checks if check.stage == "layer") < 0.52


def test_weights_from_a_little_later_in_training_fail(make, scenes, out):
    def drift(params):
        params[1]["weights"] *= np.random.default_rng(0).normal(1, 0.01, params[1]["weights"].shape)

    int8(make(MOBILE), out, scenes, verify=False)
    with pytest.warns(Dn2OnnxWarning, match="other weights"):
        report = dn2onnx.verify(out, *make(MOBILE, edit=drift))
    assert report.first_failure.layer == 1 and "other weights" in report.warnings[0]


@pytest.fixture
def early_rounding(monkeypatch):
    """Formats 1 and 2 gave every filter its finest step, and their trace is found by that."""
    monkeypatch.setattr(quantize, "_SMALL_FILTER", 0)


@pytest.mark.parametrize("target", ["portable", "tensorrt"])
def test_an_early_format_s_trace_is_found_again(make, scenes, out, early_rounding, target):
    def prune(params):
        params[0]["scale"][:3] = 0, 0, 1e-12
        params[0]["bias"][0] = 0

    sources = make(MOBILE, edit=prune)
    int8(sources, out, scenes, target=target, verify=False)
    file = open_model(out)
    recorded = trace.read(file.outline.props, out).layers
    inferred = infer_trace(Nodes(file), file.metadata, load_model(*sources)).layers
    assert any(layer.units is not None for layer in recorded)
    for old, new in zip(recorded, inferred, strict=True):
        assert (old.tensor, old.rounded_sums) == (new.tensor, new.rounded_sums)
        if old.units is not None:
            np.testing.assert_allclose(new.units, old.units, rtol=1e-5)
    without_trace(out)
    assert dn2onnx.verify(out, *sources)


def test_agreement_needs_objects(clean, scenes, tmp_path):
    Image.new("RGB", (160, 160), "grey").save(empty := tmp_path / "empty.png")
    report = dn2onnx.verify(clean, *SHAPES_FILES, images=empty)
    assert report and report.agreement is None and "not run: agreement" in report.summary
    result = cli("verify", clean, *SHAPES_FILES, "--images", empty, "--min-agreement", 1, "--json")
    assert result.exit_code == 1 and json.loads(result.stdout)["verdict"] == "inconclusive"
    assert dn2onnx.verify(clean, *SHAPES_FILES, images=scenes, min_agreement=0.9)


def test_it_is_judged_on_pictures_that_did_not_calibrate(scenes, tmp_path, out):
    folder = shutil.copytree(scenes, tmp_path / "twice")
    shutil.copytree(scenes, folder / "copies")
    calibrating, held_out = divide(folder, will_verify=True)
    assert (len(calibrating), len(held_out)) == (30, 10)
    assert len({path.name for path in (*calibrating, *held_out)}) == 40
    assert (
        "10 pictures that did not calibrate" in int8(SHAPES_FILES, out, folder).verification.summary
    )


def test_too_few_pictures(scenes, tmp_path, out):
    folder = edited_pictures(scenes, tmp_path / "few", lambda x: x, count=15)
    with pytest.raises(FileError, match="needs 16 different pictures"):
        int8(SHAPES_FILES, out, folder)
    assert not out.exists()
    with pytest.warns(Dn2OnnxWarning, match="needs 16 different pictures"):
        int8(SHAPES_FILES, out, folder, verify=False)


@pytest.mark.filterwarnings("ignore::dn2onnx.Dn2OnnxWarning")
def test_pictures_without_objects(scenes, tmp_path, out):
    def ramp(x):
        return np.linspace(0, 250, x.shape[1])[:, None] + x / 64

    folder = edited_pictures(scenes, tmp_path / "ramps", ramp)
    with pytest.raises(ParityError, match="it takes 10 clear objects"):
        int8(SHAPES_FILES, out, folder)
    assert not out.exists()


@pytest.mark.parametrize("gain", [0.1, 0.5])
@pytest.mark.parametrize("name", ["yolo-lite-coco", "yolo-fastest-1.1-coco"])
def test_dark_pictures_do_not_ruin_a_model_silently(tmp_path, out, early_rounding, name, gain):
    """The first model has no batch norm."""
    dark = edited_pictures(case("photos"), tmp_path / "dark", lambda x: x * gain)
    with pytest.raises(ParityError, match="clip an ordinary picture"):
        int8(trained(name), out, dark)
    with pytest.warns(Dn2OnnxWarning, match="clip an ordinary picture"):
        int8(trained(name), out, dark, verify=False)
    without_trace(out)
    assert (
        dn2onnx.verify(out, *trained(name), images=dark / "000000000139.png").first_failure.stage
        == "range"
    )


def test_batch_norm_says_how_bright_the_training_pictures_were(scenes, tmp_path):
    dark = edited_pictures(scenes, tmp_path / "dark", lambda x: x * 0.25)
    result = dn2onnx.convert(
        *SHAPES_FILES, tmp_path / "a.onnx", refresh_batchnorm=dark, resize="stretch"
    )
    model = load_model(*SHAPES_FILES)
    assert trained_brightness(model)[1] > 0.7
    assert trained_brightness(model.with_statistics(result.metadata.batchnorm_statistics))[1] < 0.3
    assert int8(
        SHAPES_FILES, tmp_path / "b.onnx", dark, refresh_batchnorm=dark, resize="stretch"
    ).verification


def test_a_zero_point_of_one_count_in_a_bias_is_found(scenes, out):
    """It is far below a step of the output, and yet moves every later rounding."""
    int8(SHAPES_FILES, out, scenes, verify=False)
    with Edit(out) as edit:
        node = next(node for node in edit.graph.node if "003_conv/bias" in node.input)
        edit.constant(node.name, 2, lambda zeros: zeros - 1)
    failure = dn2onnx.verify(out, *SHAPES_FILES).first_failure
    assert failure.layer == 3 and "zero point" in failure.note
