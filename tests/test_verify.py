"""verify must fail on every planted fault, say where it is, and pass what is right."""

import json
import shutil
from xml.etree import ElementTree

import numpy as np
import onnx
import pytest

import dn2onnx
from dn2onnx import Dn2OnnxWarning, FileError, OptionError
from tests.support.editing import Edit, disown, leaky_slope, space_to_depth
from tests.support.needs import trained
from tests.support.networks import CONV, TWO_HEADS
from tests.support.paths import SAMPLE, SHAPES_FILES
from tests.support.running import cli


def shifted_padding(edit):
    edit.attribute("003_conv/Conv", "pads").ints[:] = [0, 0, 2, 2]


def one_filter(edit):
    factors = np.where(np.arange(48) == 17, 1.02, 1)[:, None, None, None]
    edit.constant("007_conv/Conv", 1, lambda weights: weights * factors)


def not_a_number(edit):
    edit.constant("015_conv/Conv", 2, lambda bias: bias * np.nan)


def swapped_anchors(edit):
    edit.constant("017_region/Mul", 1, lambda anchors: anchors[:, ::-1])


def logistic_classes(edit):
    edit.node("017_region/Softmax").op_type = "Sigmoid"
    del edit.node("017_region/Softmax").attribute[:]


def shifted_grid(edit):
    edit.constant("017_region/Add", 1, lambda cells: cells - 0.5)


LAYER_FAULTS = {
    space_to_depth: 12,
    leaky_slope: 5,
    shifted_padding: 3,
    one_filter: 7,
    not_a_number: 15,
}
FAULTS = LAYER_FAULTS | dict.fromkeys([swapped_anchors, logistic_classes, shifted_grid], 17)


def failure(path, *sources):
    result = cli("verify", path, *(sources or SHAPES_FILES), "--json")
    assert result.exit_code == 1
    return json.loads(result.stdout)["first_failure"]


@pytest.mark.parametrize("options", [{}, {"head": "nms", "input": "image", "batch": 2}], ids=str)
@pytest.mark.parametrize(("fault", "layer"), FAULTS.items())
def test_planted_fault_is_located(out, fault, layer, options):
    dn2onnx.convert(*SHAPES_FILES, out, verify=False, **options)
    with Edit(out) as edit:
        fault(edit)
    found = failure(out)
    line = SHAPES_FILES[0].read_text().split("\n")[found["line"] - 1]
    assert found["layer"] == layer and line in found["name"]


def test_only_the_faulty_layer_is_blamed(shapes, out):
    with Edit(shutil.copy(shapes, out)) as edit:
        leaky_slope(edit)
    result = cli("verify", out, *SHAPES_FILES)
    rows = [row for row in result.stdout.split("\n") if row.startswith("layer")]
    assert len(rows) == 16 and [row.split()[1] for row in rows if "DIFFERS" in row] == ["5"]


@pytest.mark.parametrize("batchnorm", ["fold", "keep"])
def test_the_other_epsilon_on_tiny_variances(make, out, batchnorm):
    def shrink(params):
        params[1]["variance"] *= 1e-4
        params[1]["scale"] *= 1e-2

    sources = make(TWO_HEADS, edit=shrink)
    dn2onnx.convert(*sources, out, dialect="pjreddie-cpu", batchnorm=batchnorm)
    with Edit(out) as edit:
        for prop in edit.model.metadata_props:
            prop.value = prop.value.replace("pjreddie-cpu", "alexeyab")
    assert failure(out, *sources)["layer"] == 1


@pytest.mark.parametrize(
    ("node", "position", "change", "stage"),
    [
        ("input/Pad", 2, lambda grey: 114 / 255, "input"),
        ("nms/Greater", 1, lambda threshold: 0.6, "nms"),
    ],
)
def test_faults_around_the_network(out, node, position, change, stage):
    dn2onnx.convert(*SHAPES_FILES, out, head="nms", input="image")
    with Edit(out) as edit:
        edit.constant(node, position, change)
    assert failure(out)["stage"] == stage


@pytest.mark.parametrize("limit", [0.2, 0.9])
def test_another_overlap_limit_in_nms(make, out, limit):
    sources = make(TWO_HEADS)
    dn2onnx.convert(*sources, out, head="nms", iou_threshold=limit)
    with Edit(out) as edit:
        for prop in edit.model.metadata_props:
            prop.value = prop.value.replace(f'"iou_threshold": {limit}', '"iou_threshold": 0.45')
    assert failure(out, *sources)["stage"] == "nms"


def test_a_missing_output_fails(shapes, out):
    with Edit(shutil.copy(shapes, out)) as edit:
        edit.graph.output.pop()
    assert "1 of the 2 outputs" in failure(out)["note"]


def test_a_fault_after_the_last_layer_fails(out):
    dn2onnx.convert(*SHAPES_FILES, out, head="raw")
    with Edit(out) as edit:
        edit.graph.node[-1].op_type = "Relu"
    assert failure(out)["stage"] == "output"


def test_other_weights_fail(make, out):
    dn2onnx.convert(*make(TWO_HEADS), out)
    with pytest.warns(Dn2OnnxWarning, match="other weights"):
        assert dn2onnx.verify(out, *make(TWO_HEADS, seed=1)).first_failure.layer == 0


def test_tolerance_can_be_set(shapes, out):
    assert not dn2onnx.verify(shapes, *SHAPES_FILES, tolerance=1e-9)
    with Edit(shutil.copy(shapes, out)) as edit:
        one_filter(edit)
    assert dn2onnx.verify(out, *SHAPES_FILES, tolerance=0.2, images=SAMPLE)


@pytest.mark.parametrize(
    "block",
    [f"{CONV} {CONV} [shortcut] from=-3", f"{CONV} xnor=1", CONV.replace("leaky", "stair")],
    ids=["residual", "xnor", "stair"],
)
def test_deep_and_chaotic_networks_are_written(make, out, block):
    sources = make(f"[net] width=48 height=48 channels=3 {CONV} {f'{block} ' * 120}")
    assert dn2onnx.convert(*sources, out).verification.holds_step_by_step


def test_cancellation_in_batch_norm_passes(make, out):
    def offset(params):
        params[0]["bias"] += 3000
        params[1]["mean"][:] = 3000 * params[1]["weights"].sum(axis=(1, 2, 3))

    sources = make(
        f"[net] width=16 height=16 channels=3 {CONV} {CONV.replace('pad=1', '')}", edit=offset
    )
    assert max(c.error for c in dn2onnx.convert(*sources, out).verification.checks) > 1e-4


@pytest.mark.parametrize("name", ["yolo-fastest-1.1-coco", "mobilenetv2-*", "himax-*", "mnist-*"])
def test_trained_models_pass_on_photographs(out, name):
    dn2onnx.convert(*trained(name), out, input="image")
    assert dn2onnx.verify(out, *trained(name), images=trained(name)[0].parents[1] / "dog.png")


@pytest.mark.parametrize("batch", [1, 2])
@pytest.mark.parametrize(
    "layout", ["raw", "decoded", "deepstream", "ultralytics", "opencv", "boxes-confs"]
)
def test_another_tool_s_file(make, out, layout, batch):
    sources, option = make(TWO_HEADS), "head" if layout in ("raw", "decoded") else "target"
    dn2onnx.convert(*sources, out, **{option: layout}, batch=batch, size=(96, 64))
    with Edit(out) as edit:
        edit.graph.output.reverse()
    disown(out)
    report = dn2onnx.verify(out, *sources)
    assert report and report.layout == layout
    assert not dn2onnx.verify(out, *make(TWO_HEADS.replace("leaky", "relie", 1)))


def test_another_tool_s_boxes_by_anchor(out):
    dn2onnx.convert(*SHAPES_FILES, out, target="boxes-confs")
    with Edit(out) as edit:
        order = np.arange(50).reshape(25, 2).T.ravel()
        edit.graph.initializer.append(onnx.numpy_helper.from_array(order, "order"))
        for value in edit.graph.output:
            gather = onnx.helper.make_node(
                "Gather", [value.name, "order"], [f"{value.name}2"], axis=1
            )
            edit.graph.node.append(gather)
            value.name += "2"
    disown(out)
    assert dn2onnx.verify(out, *SHAPES_FILES)


@pytest.mark.parametrize(("fault", "layer"), FAULTS.items())
def test_a_fault_in_another_tool_s_file_is_located(shapes, out, fault, layer):
    with Edit(shutil.copy(shapes, out)) as edit:
        fault(edit)
    disown(out)
    assert failure(out)["layer"] == layer


def test_files_that_cannot_be_judged(make, shapes, out):
    with pytest.raises(FileError, match="cannot load"):
        dn2onnx.verify(SAMPLE, *SHAPES_FILES)
    dn2onnx.convert(*make(TWO_HEADS), out, size=160)
    disown(out)
    with pytest.raises(FileError, match="neither the raw heads"):
        dn2onnx.verify(out, *SHAPES_FILES)
    with pytest.raises(OptionError, match="'NoSuch' is not in this onnxruntime"):
        dn2onnx.verify(shapes, *SHAPES_FILES, provider="NoSuch")


def test_reports_for_ci_keep_names_as_text(shapes, tmp_path):
    path, junit, markdown = (tmp_path / name for name in ("<b>&|*x*\x1b.onnx", "a.xml", "a.md"))
    with Edit(shutil.copy(shapes, path)) as edit:
        leaky_slope(edit)
    result = cli("verify", path, *SHAPES_FILES, "--junit", junit, "--markdown", markdown)
    assert result.exit_code == 1 and "<b>&|*x*\\x1b.onnx" in result.stdout
    suite = ElementTree.parse(junit).find("testsuite")
    failed = [case.get("name") for case in suite if case.find("failure") is not None]
    assert failed == ["layer 5 [convolutional]", "output of layer 17 [region]"]
    assert suite.get("failures") == "2" and "<b>&|" in suite.get("name")
    assert r"\<b\>\&\|\*x\*" in markdown.read_text()
