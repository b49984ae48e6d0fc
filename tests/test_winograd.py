"""The rewrites for speed compute what the plain graph computes."""

import copy
import random

import numpy as np
import onnx
import pytest
from onnx import TensorProto
from onnx.helper import make_node
from PIL import Image

import dn2onnx
from dn2onnx.export.plans import winograd
from tests.support.editing import Edit, ops
from tests.support.needs import need_module
from tests.support.networks import CONV, TWO_HEADS, random_network
from tests.support.paths import SAMPLE
from tests.support.running import noise, run_onnx

WIDE = CONV.replace("filters=8", "filters=256")
WIDE_NET = f"""[net] width=27 height=25 channels=3 {WIDE} {WIDE} [conv] filters=256 activation=mish
    [shortcut] from=1 [route] layers=-1,0,1 {WIDE} [maxpool] [conv] filters=7 activation=linear"""


@pytest.fixture
def everywhere(monkeypatch):
    """Small layers gain nothing, but they make for quick tests."""
    monkeypatch.setattr(winograd, "_is_wide", lambda *_: True)
    monkeypatch.setattr(winograd, "_DEPTH", 4)


@pytest.mark.parametrize("batch", [1, 3])
def test_wide_layers_run_as_matrix_products(make, tmp_path, out, batch):
    sources = make(WIDE_NET)
    assert dn2onnx.convert(*sources, out, target="onnxruntime", batch=batch).verification
    assert (
        len(
            [
                node
                for node in onnx.load(out).graph.node
                if node.attribute and node.op_type == "Conv"
            ]
        )
        == 2
    )
    plain = dn2onnx.convert(*sources, tmp_path / "plain.onnx", batch=batch, verify=False).output
    assert ops(plain).count("Conv") == 5 and out.stat().st_size < 1.1 * plain.stat().st_size


@pytest.mark.parametrize(
    "options", [{"size": "dynamic"}, {"batch": "dynamic"}, {"batchnorm": "keep"}], ids=str
)
def test_options_that_rule_tiles_out(make, out, everywhere, options):
    assert dn2onnx.convert(*make(TWO_HEADS), out, target="onnxruntime", **options).verification
    assert "MatMul" not in ops(out)


@pytest.mark.filterwarnings("ignore::dn2onnx.Dn2OnnxWarning")
@pytest.mark.parametrize("seed", range(60))
def test_random_networks_in_tiles(make, tmp_path, out, everywhere, seed):
    rng = random.Random(seed)
    text = random_network(rng, tmp_path / "trial.cfg", "alexeyab", first=CONV)
    options = {"batch": rng.randint(1, 3), "dialect": "alexeyab"}
    options["target"] = rng.choice(["onnxruntime", "openvino"])
    assert dn2onnx.convert(*make(text, dialect="alexeyab", seed=seed), out, **options).verification
    onnx.checker.check_model(out, full_check=True)


def test_a_fault_inside_the_tiles_is_located(make, out):
    sources = make(WIDE_NET)
    dn2onnx.convert(*sources, out, target="onnxruntime", verify=False)
    with Edit(out) as edit:
        edit.attribute("005_conv/LeakyRelu", "alpha").f = 0.11
    assert dn2onnx.verify(out, *sources).first_failure.layer == 5


def test_openvino_s_tiles_stand_bf16(make, tmp_path, out):
    """It may round the operands of every product to bf16 by itself."""
    sources, x = make(WIDE_NET), noise(1, 3, 25, 27)

    def error(target):
        exact = run_onnx(dn2onnx.convert(*sources, out, target=target, verify=False).output, x)
        with Edit(out) as edit:
            round_products_to_bf16(edit.graph)
        return np.linalg.norm(run_onnx(out, x)["output"] - exact["output"])

    plain = error("portable")
    assert error("openvino") < 2 * plain and "MatMul" in ops(out)
    assert error("onnxruntime") > 3 * plain


def round_products_to_bf16(graph):
    nodes = []
    for node in graph.node:
        for place in (0, 1) if node.op_type in ("Conv", "MatMul", "Gemm") else ():
            narrow, wide = f"{node.name}/bf16_{place}", f"{node.name}/fp32_{place}"
            nodes.append(make_node("Cast", [node.input[place]], [narrow], to=TensorProto.BFLOAT16))
            nodes.append(make_node("Cast", [narrow], [wide], to=TensorProto.FLOAT))
            node.input[place] = wide
        nodes.append(copy.deepcopy(node))
    del graph.node[:]
    graph.node.extend(nodes)


@pytest.mark.parametrize("target", ["onnxruntime", "openvino"])
def test_tuned_files_run_in_openvino(make, out, target):
    need_module("openvino")
    sources = make(f"{WIDE_NET} [yolo] classes=2 anchors=4,4")
    dn2onnx.convert(*sources, out, target=target, input="image", head="nms", verify=False)
    Image.open(SAMPLE).resize((40, 30)).save(small := out.with_name("small.png"))
    assert dn2onnx.verify(out, *sources, runtime="openvino", images=[SAMPLE, small])


@pytest.mark.parametrize("target", ["portable", "tensorrt"])
def test_mish_holds_at_every_magnitude(make, out, target):
    def pass_on(params):
        params[0]["weights"][:], params[0]["bias"][:] = 1, 0

    sizes = np.geomspace(1e-6, 1e30, 400)
    x = np.concatenate([-sizes, [0], sizes])
    sources = make(f"[net] width={len(x)} height=1 channels=1 [conv] activation=mish", edit=pass_on)
    dn2onnx.convert(*sources, out, target=target)
    y = run_onnx(out, x.astype(np.float32).reshape(1, 1, 1, -1))["output"].ravel()
    np.testing.assert_allclose(y, x * np.tanh(np.logaddexp(0, x)), rtol=2e-6, atol=1e-6)
