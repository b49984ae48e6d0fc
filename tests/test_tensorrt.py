"""TensorRT parses the exports and builds engines. Running one needs a GPU."""

import numpy as np
import onnx
import pytest

import dn2onnx
from tests.support.needs import case, need_module, trained
from tests.support.networks import TRACKER
from tests.support.paths import ROOT, SHAPES_FILES
from tests.support.recording import find

# From docs/operators.md of onnx-tensorrt 8.2-GA, the release for the Jetson Nano.
TENSORRT_8_2 = """
    Add And ArgMax AveragePool BatchNormalization Cast Clip Concat Conv ConvTranspose
    DequantizeLinear Div Elu Equal Exp Expand Floor Gather GatherElements Gemm GlobalAveragePool
    Greater HardSigmoid Identity LeakyRelu Less Loop MatMul Max MaxPool Min Mul Neg Or Pad Pow
    QuantizeLinear Range ReduceL2 ReduceMax ReduceMean ReduceProd ReduceSum Relu Reshape Resize Selu
    Shape Sigmoid Sign Slice Softmax Softplus Split Squeeze Sub Tanh Tile TopK Transpose Unsqueeze
    Where
""".split()


def build_engine(path):
    need_module("tensorrt_rtx_bindings")
    import tensorrt_rtx_bindings as trt

    logger = trt.Logger(trt.Logger.ERROR)
    builder = trt.Builder(logger)
    network, config = builder.create_network(0), builder.create_builder_config()
    parser = trt.OnnxParser(network, logger)
    assert parser.parse(path.read_bytes()), parser.get_error(0)
    config.num_compute_capabilities = 1
    config.set_compute_capability(trt.ComputeCapability.SM86, 0)
    port, profile = network.get_input(0), builder.create_optimization_profile()
    if -1 in (shape := list(port.shape)):
        bounds = ([batch, side, side, side] for batch, side in ((1, 64), (2, 416), (4, 640)))
        profile.set_shape(
            port.name, *(np.where(np.equal(shape, -1), b, shape).tolist() for b in bounds)
        )
        config.add_optimization_profile(profile)
    engine = builder.build_serialized_network(network, config)
    return engine.nbytes if engine else 0


@pytest.mark.parametrize(
    "options",
    [{}, {"batch": "dynamic", "input": "image", "head": "nms"}, {"precision": "fp16"}],
    ids=str,
)
def test_tensorrt_builds_the_family(family, out, options):
    need_module("tensorrt_rtx_bindings")
    dn2onnx.convert(*family, out, target="tensorrt", verify=False, **options)
    assert build_engine(out) > family[1].stat().st_size / 3
    out.unlink()


@pytest.mark.parametrize(
    "options",
    [
        {"head": "raw", "batchnorm": "keep"},
        {"head": "nms", "batch": 4, "max_detections": 1000},
        {"head": "nms", "size": "dynamic", "batch": "dynamic"},
        {"head": "nms", "input": "image", "picture_size": (640, 480), "color_order": "bgr"},
        {"input": "image", "resize": "stretch", "precision": "fp16"},
        {"input": "image", "resize": "crop"},
        {"input": "image", "dialect": "hankai"},
        {"target": "deepstream", "batch": "dynamic"},
        {"target": "boxes-confs"},
        {"target": "tensorrt", "precision": "int8"},
        {"target": "triton", "runtime": "tensorrt", "precision": "int8"},
        {"target": "frigate", "runtime": "tensorrt", "precision": "int8"},
        {"target": "boxes-confs", "runtime": "tensorrt", "precision": "int8"},
        {"target": "deepstream", "precision": "int8", "batch": "dynamic"},
    ],
    ids=str,
)
def test_tensorrt_builds_every_kind_of_export(scenes, out, options):
    calibration = scenes if options.get("precision") == "int8" else None
    result = dn2onnx.convert(*SHAPES_FILES, out, calibration=calibration, verify=False, **options)
    assert build_engine(result.output)


def test_tensorrt_builds_int8_with_shortcuts_and_depthwise_layers(out):
    photos = case("photos")
    options = {"precision": "int8", "calibration": photos, "target": "tensorrt", "verify": False}
    assert build_engine(dn2onnx.convert(*trained("yolo-fastest-1.1-coco"), out, **options).output)


def test_every_layer_keeps_to_the_ops_of_tensorrt_8_2(tmp_path, out):
    used = set()
    for recording in find(ROOT / "tests" / "recordings"):
        head = "nms" if "detections" in recording.data else "decoded"
        options = {"dialect": recording.meta["dialect"], "head": head, "batch": "dynamic"}
        dn2onnx.convert(recording.cfg, recording.weights(tmp_path), out, verify=False, **options)
        for node in onnx.load(out).graph.node:
            used |= {n.op_type for n in (node, *(n for a in node.attribute for n in a.g.node))}
    assert "Loop" in used and used <= set(TENSORRT_8_2)


@pytest.mark.parametrize("precision", ["fp32", "fp16"])
def test_tensorrt_builds_recurrent_layers(make, out, precision):
    dn2onnx.convert(*make(TRACKER), out, target="tensorrt", head="nms", precision=precision)
    assert build_engine(out)
    dn2onnx.convert(*make("[net] inputs=9 [rnn] output=8 [gru] output=8 [lstm] output=8"), out)
    assert build_engine(out)
