"""fp16 and int8."""

import json
import random
import shutil

import numpy as np
import onnx
import onnxruntime
import pytest
from onnx import numpy_helper
from PIL import Image, ImageOps

import dn2onnx
from dn2onnx import FileError, OptionError, images
from tests.support.editing import Edit, ops
from tests.support.needs import case, need_module, trained
from tests.support.networks import CONV, MOBILE, TWO_HEADS, random_network
from tests.support.paths import SAMPLE, SHAPES_FILES
from tests.support.running import cli, noise, run_onnx

INT8_TARGETS = ["portable", "tensorrt", "onnxruntime", "openvino"]


def constants(path):
    return {t.name: numpy_helper.to_array(t) for t in onnx.load(path).graph.initializer}


def int8(sources, out, folder, **options):
    return dn2onnx.convert(*sources, out, precision="int8", calibration=folder, **options)


def test_fp16_keeps_float32_at_its_ends(shapes, scenes, out):
    result = dn2onnx.convert(*SHAPES_FILES, out, precision="fp16")
    assert {port.dtype for port in result.inputs + result.outputs} == {"float32"}
    assert result.reduced_share == 1 and out.stat().st_size < 0.55 * shapes.stat().st_size
    assert all(x.dtype != np.float16 for name, x in constants(out).items() if "region" in name)
    assert dn2onnx.evaluate(out, scenes).map50 > dn2onnx.evaluate(shapes, scenes).map50 - 0.002


@pytest.mark.parametrize("batchnorm", ["fold", "keep"])
@pytest.mark.parametrize("gain", [1e6, 1e-7])
def test_layers_that_fp16_cannot_hold_stay_in_float32(make, out, gain, batchnorm):
    def stretch(params):
        for name in ("scale", "bias"):
            params[1][name] *= gain
        params[2]["weights"] /= gain

    sources = make(TWO_HEADS.replace("layers=-1,1", "layers=-1"), edit=stretch)
    assert dn2onnx.convert(*sources, out, precision="fp16", batchnorm=batchnorm).verification
    types = [constants(out)[f"00{index}_conv/weights"].dtype for index in range(4)]
    assert types == [np.float16, np.float32, np.float32, np.float16]


def test_a_fault_in_fp16_is_located(out):
    dn2onnx.convert(*SHAPES_FILES, out, precision="fp16")
    with Edit(out) as edit:
        edit.attribute("005_conv/LeakyRelu", "alpha").f = 0.2
    assert dn2onnx.verify(out, *SHAPES_FILES).first_failure.layer == 5


@pytest.mark.parametrize("target", INT8_TARGETS)
@pytest.mark.parametrize(
    "options", [{}, {"head": "nms", "input": "image", "batch": 2}, {"size": "dynamic"}], ids=str
)
def test_int8_keeps_the_detections(shapes, scenes, out, target, options):
    result = int8(SHAPES_FILES, out, scenes, target=target, score_threshold=0.005, **options)
    assert result.reduced_share > 0.8 and result.verification.agreement > 0.95
    assert dn2onnx.evaluate(out, scenes).map50 > dn2onnx.evaluate(shapes, scenes).map50 - 0.01
    assert dn2onnx.verify(out, *SHAPES_FILES)


@pytest.mark.parametrize(("target", "counts"), [("portable", np.uint8), ("tensorrt", np.int8)])
def test_int8_suits_its_target(make, scenes, out, target, counts):
    assert int8(make(MOBILE), out, scenes, target=target).verification
    onnx.checker.check_model(out, full_check=True)
    values, nodes = constants(out), onnx.load(out).graph.node
    zeros = [values[node.input[2]] for node in nodes if node.op_type == "QuantizeLinear"]
    assert {zero.dtype.type for zero in zeros} == {counts}
    assert any(zeros) == any(x.dtype == np.int32 for x in values.values()) == (target == "portable")
    weights = [x for x in values.values() if x.dtype == np.int8 and x.ndim == 4]
    # A pair of products must fit 16 bits, or a CPU without VNNI saturates.
    assert weights and 2 * 255 * max(np.abs(x.astype(int)).max() for x in weights) < 2**15


@pytest.mark.parametrize("activation", ["mish", "swish", "hard_mish", "gelu"])
@pytest.mark.parametrize("options", [{}, {"size": "dynamic", "batch": "dynamic"}], ids=str)
def test_a_table_gives_what_the_floats_give(make, scenes, tmp_path, out, activation, options):
    sources, x = make(TWO_HEADS.replace("leaky", activation)), noise(1, 3, 32, 64)
    assert int8(sources, out, scenes, target="onnxruntime", **options).verification
    plain = int8(sources, tmp_path / "plain.onnx", scenes, verify=False, **options).output
    assert "GatherElements" in ops(out) and "GatherElements" not in ops(plain)
    np.testing.assert_allclose(run_onnx(out, x)["scores"], run_onnx(plain, x)["scores"], atol=1e-6)


def test_openvino_s_int8_rounds_after_the_activation(make, scenes, out):
    need_module("openvino")
    sources = make(MOBILE)
    int8(sources, out, scenes, target="openvino")
    assert dn2onnx.verify(out, *sources, runtime="openvino")
    nodes = {node.name: node for node in onnx.load(out).graph.node}
    assert nodes["000_conv/LeakyRelu"].input == nodes["000_conv/Conv"].output


@pytest.mark.parametrize("target", ["portable", "onnxruntime"])
def test_onnxruntime_runs_int8_in_integer_kernels(make, scenes, tmp_path, out, target):
    int8(make(MOBILE), out, scenes, target=target)
    options = onnxruntime.SessionOptions()
    options.graph_optimization_level = onnxruntime.GraphOptimizationLevel.ORT_ENABLE_EXTENDED
    options.optimized_model_filepath = str(tmp_path / "fused.onnx")
    onnxruntime.InferenceSession(out, options, ["CPUExecutionProvider"])
    rounded = sum(x.dtype == np.int8 and x.ndim == 4 for x in constants(out).values())
    assert ops(tmp_path / "fused.onnx").count("QLinearConv") == rounded > 3


def test_a_fragile_layer_stays_in_float(make, scenes, out):
    def drown(params):
        params[1]["bias"][0] = 500  # one loud channel that nothing reads
        params[2]["weights"][:, 0] = 0

    sources = make(f"[net] width=32 height=32 channels=3 {f'{CONV} ' * 16}", edit=drown)
    assert int8(sources, out, scenes).reduced_share > 0.8
    in_float = [n[:3] for n, x in constants(out).items() if x.ndim == 4 and x.dtype == np.float32]
    assert in_float == ["001", "002", "015"]


def test_filters_of_zeros_keep_their_bias(make, scenes, out):
    def prune(params):
        params[1]["scale"][:4] = 0, 1e-30, 1e-12, 0

    assert int8(make(TWO_HEADS, edit=prune), out, scenes).verification


@pytest.mark.filterwarnings("ignore::dn2onnx.Dn2OnnxWarning")
@pytest.mark.parametrize("seed", range(32))
def test_random_networks_in_int8(make, tmp_path, out, seed):
    rng = random.Random(seed)
    sources = make(
        random_network(rng, tmp_path / "trial.cfg", "alexeyab", first=CONV), dialect="alexeyab"
    )
    shutil.copy(SAMPLE, tmp_path)
    ImageOps.mirror(Image.open(SAMPLE)).save(tmp_path / "mirrored.png")  # verify's second picture
    target = INT8_TARGETS[seed % 4]
    int8(sources, out, tmp_path, target=target, dialect="alexeyab", batch=2, verify=False)
    onnx.checker.check_model(out, full_check=True)
    # The boxes of a random network are a pixel wide, and its batch norm has seen no pictures.
    checks = dn2onnx.verify(out, *sources, images=SAMPLE).checks
    assert {check.stage for check in checks if not check.passed} <= {"agreement", "range"}


def test_int8_is_reproducible(scenes, tmp_path, out):
    elsewhere = shutil.copytree(scenes, tmp_path / "copy")
    first = int8(SHAPES_FILES, out, scenes, verify=False).output.read_bytes()
    assert int8(SHAPES_FILES, out, elsewhere, verify=False).output.read_bytes() == first


def test_int8_calibrated_on_the_wrong_pictures_fails_on_the_right_ones(scenes, tmp_path, out):
    Image.new("RGB", (160, 160), (9, 9, 9)).save(tmp_path / "dark.png")
    with pytest.warns(dn2onnx.Dn2OnnxWarning):
        int8(SHAPES_FILES, out, tmp_path, verify=False)
    result = cli("verify", out, *SHAPES_FILES, "--images", scenes, "--tolerance", 99, "--json")
    report = json.loads(result.stdout)
    assert result.exit_code == 1 and report["first_failure"]["stage"] == "agreement"
    assert report["agreement"] < 0.5


def test_an_int8_classifier_agrees_on_its_best_class(make, scenes, out):
    sources = make(f"[net] width=16 height=16 channels=3 {CONV} {CONV} [avgpool] [softmax]")
    assert int8(sources, out, scenes).verification.agreement > 0.9


def test_calibration_that_cannot_work(scenes, tmp_path, out):
    with pytest.raises(OptionError, match="leave out --batchnorm keep"):
        int8(SHAPES_FILES, out, scenes, batchnorm="keep")
    with pytest.raises(OptionError, match="up to --opset 27"):
        int8(SHAPES_FILES, out, scenes, opset=28)
    with pytest.raises(FileError, match="no pictures"):
        int8(SHAPES_FILES, out, tmp_path)
    with pytest.raises(FileError, match="not a folder"):
        int8(SHAPES_FILES, out, tmp_path / "gone")
    folder = shutil.copytree(scenes, tmp_path / "pictures")
    (folder / "broken.jpg").touch()
    with pytest.raises(FileError, match=r"broken\.jpg"):
        int8(SHAPES_FILES, out, folder)
    assert list(tmp_path.iterdir()) == [folder]


@pytest.mark.parametrize("target", ["portable", "tensorrt"])
@pytest.mark.parametrize("name", ["yolo-lite-coco", "yolo-fastest-1.1-xl-coco"])
def test_int8_loses_at_most_a_point_of_map(tmp_path, out, name, target):
    photos, folder, held_out = (
        images.find_pictures(case("photos")),
        tmp_path / "32",
        tmp_path / "96",
    )
    folder.mkdir()
    for photo in photos[:32]:
        shutil.copy(photo, folder)
    held_out.write_text("".join(f"{photo}\n" for photo in photos[32:]))
    exact = dn2onnx.convert(*trained(name), tmp_path / "fp32.onnx", resize="stretch", verify=False)
    assert int8(trained(name), out, folder, resize="stretch", target=target).reduced_share >= 0.8
    scores = [dn2onnx.evaluate(path, held_out).map50 for path in (exact.output, out)]
    assert scores[0] - scores[1] <= 0.01
