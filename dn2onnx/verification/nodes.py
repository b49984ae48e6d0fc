"""Looks things up in a file's graph."""

from collections.abc import Iterable, Iterator
from functools import cached_property

import numpy as np
import onnx
from google.protobuf.message import DecodeError
from onnx import helper, numpy_helper

from dn2onnx import files
from dn2onnx.darknet.weights import Array
from dn2onnx.errors import FileError
from dn2onnx.metadata import ModelFile
from dn2onnx.metadata.trace import Rounded
from dn2onnx.outline import without_weights


class Nodes:
    def __init__(self, file: ModelFile) -> None:
        self._path = file.path
        try:
            self.model = onnx.ModelProto.FromString(without_weights(file.path))
        except DecodeError:
            raise FileError(f"{file.path}: cannot load it: its graph is damaged") from None
        graph = self.model.graph
        self.producers = {name: node for node in graph.node for name in node.output}
        self.constants = {tensor.name: tensor for tensor in graph.initializer}

    def values(self, constant: str) -> Array:
        tensor, path = self.constants[constant], self._path.resolve()
        place = {entry.key: entry.value for entry in tensor.external_data}
        if place.get("location") != path.name:
            tensor = onnx.TensorProto.FromString(tensor.SerializeToString())  # reading fills it
            return numpy_helper.to_array(tensor, str(path.parent))
        # Not through onnx, which refuses a file that has a second hard link.
        dtype = helper.tensor_dtype_to_np_dtype(tensor.data_type)
        with files.accessing(self._path):
            data = np.fromfile(path, np.uint8, int(place["length"]), offset=int(place["offset"]))
        return data.view(dtype).reshape(tensor.dims)

    def filled(self, constant: str) -> onnx.TensorProto:
        return numpy_helper.from_array(self.values(constant), constant)

    @cached_property
    def steps_with_offset(self) -> set[str]:
        """The steps whose counts are dequantised around another point than 0."""
        operands = (x.input for x in self.model.graph.node if x.op_type == "DequantizeLinear")
        return {
            steps
            for _, steps, *zero_point in operands
            if any(name not in self.constants or self.values(name).any() for name in zero_point)
        }

    def rounding(self, tensor: str) -> Rounded | None:
        """The grid of a tensor that a DequantizeLinear gives."""
        node = self.producers.get(tensor)
        if node is None or node.op_type != "DequantizeLinear":
            return None
        grid = [self.values(name) for name in node.input[1:] if name in self.constants]
        if [x.size for x in grid] != [1, 1] or grid[1].dtype.kind not in "iu":
            return None
        step, zero, counts = grid[0].item(), grid[1].item(), np.iinfo(grid[1].dtype)
        return Rounded(tensor, step, counts.min - zero, counts.max - zero)


def needed(nodes: Iterable[onnx.NodeProto], outputs: Iterable[str]) -> list[onnx.NodeProto]:
    """The nodes that `outputs` depend on, in their order."""
    wanted, kept = set(outputs), []
    for node in reversed(list(nodes)):
        if wanted.intersection(node.output):
            kept.append(node)
            wanted.update(name for inner in with_subgraphs(node) for name in inner.input)
    return kept[::-1]


def with_subgraphs(node: onnx.NodeProto) -> Iterator[onnx.NodeProto]:
    yield node
    for attribute in node.attribute:
        for inner in attribute.g.node:
            yield from with_subgraphs(inner)
