"""Reading an ONNX file without onnx gives what onnx gives."""

import random
import shutil
import sys
from collections import Counter

import onnx
import pytest

import dn2onnx
from dn2onnx import FileError
from dn2onnx.metadata import open_model
from dn2onnx.outline import read_outline
from dn2onnx.verification.nodes import Nodes
from tests.support.editing import Edit
from tests.support.needs import need
from tests.support.paths import ROOT, SHAPES_FILES

FILES = sorted((ROOT / "tests" / "formats").glob("*/*.onnx"))


def ports(values):
    def port(name, tensor):
        sides = tuple(side.dim_value or side.dim_param for side in tensor.shape.dim)
        return name, onnx.helper.tensor_dtype_to_np_dtype(tensor.elem_type).name, sides

    return [port(value.name, value.type.tensor_type) for value in values]


@pytest.mark.parametrize("resaved", [False, True])
def test_agrees_with_onnx(out, resaved):
    for path in FILES:
        model = onnx.load(path, load_external_data=False)
        if resaved:
            out.write_bytes(model.SerializeToString())
        outline, graph = read_outline(out if resaved else path), model.graph
        assert (outline.inputs, outline.outputs) == (ports(graph.input), ports(graph.output))
        assert outline.props == {prop.key: prop.value for prop in model.metadata_props}
        assert outline.ops == Counter(node.op_type for node in graph.node)
        assert outline.opset == model.opset_import[0].version


def test_weights_listed_as_inputs_are_not_inputs(shapes, out):
    out.write_bytes(shapes.read_bytes())
    with Edit(out) as edit:
        edit.graph.input.add(name=edit.graph.initializer[0].name)
        edit.graph.input[0].type.tensor_type.shape.dim[0].dim_value = -1
    assert list(map(str, read_outline(out).inputs)) == ["images float32 [?, 3, 160, 160]"]


def test_damage_gives_an_outline_or_our_error(out):
    rng, data, refused = random.Random(0), FILES[0].read_bytes(), 0
    for _ in range(300):
        at = rng.randrange(len(data))
        out.write_bytes(rng.choice([data[:at], data[:at] + rng.randbytes(4) + data[at + 4 :]]))
        try:
            read_outline(out)
        except FileError:
            refused += 1
    assert 100 < refused < 300


@pytest.mark.parametrize("name", ["model.onnx", "mod\udce8le.onnx"])
def test_a_model_without_its_weights_finds_them_in_its_file(shapes, tmp_path, name):
    need(name.isascii() or sys.platform == "linux", "names that are not UTF-8")
    (path := tmp_path / name).hardlink_to(shutil.copy(shapes, tmp_path / "first.onnx"))
    whole, nodes = onnx.load(shapes), Nodes(open_model(path))
    assert nodes.model.graph.node == whole.graph.node
    assert (nodes.model.ByteSize() < whole.ByteSize() / 4) == name.isascii()
    for tensor in whole.graph.initializer:
        assert nodes.filled(tensor.name) == tensor
    assert dn2onnx.verify(path, *SHAPES_FILES)
