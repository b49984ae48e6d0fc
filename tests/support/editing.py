"""Looks into ONNX files, and plants faults in them."""

import numpy as np
import onnx
from onnx import numpy_helper


def props(path):
    return {prop.key: prop.value for prop in onnx.load(path).metadata_props}


def ops(path):
    return [node.op_type for node in onnx.load(path).graph.node]


class Edit:
    """Changes an ONNX file in place: `with Edit(path) as model: ...`."""

    def __init__(self, path):
        self.path, self.model = path, onnx.load(path)
        self.graph = self.model.graph

    def __enter__(self):
        return self

    def __exit__(self, *_):
        onnx.save(self.model, self.path)

    def node(self, name):
        return next(node for node in self.graph.node if node.name == name)

    def attribute(self, node, name):
        return next(a for a in self.node(node).attribute if a.name == name)

    def stored(self, name, change):
        tensor = next(t for t in self.graph.initializer if t.name == name)
        values = numpy_helper.to_array(tensor)
        tensor.CopyFrom(numpy_helper.from_array(np.asarray(change(values), values.dtype), name))

    def constant(self, node, position, change):
        """Gives one input of one node a changed copy of its values."""
        inputs = self.node(node).input
        old = next(t for t in self.graph.initializer if t.name == inputs[position])
        values = numpy_helper.to_array(old)
        inputs[position] += "/edited"
        new = np.asarray(change(values.copy()), values.dtype)
        self.graph.initializer.append(numpy_helper.from_array(new, inputs[position]))


def space_to_depth(edit):
    edit.constant("012_reorg/Reshape", 1, lambda _: [0, -1, 2, 5, 2])


def leaky_slope(edit):
    edit.attribute("005_conv/LeakyRelu", "alpha").f = 0.11


def rename(path):
    """Gives all nodes and their outputs other names, and returns the tensors' new ones."""
    with Edit(path) as edit:
        kept, names = {value.name for value in (*edit.graph.input, *edit.graph.initializer)}, {}
        for node in edit.graph.node:
            node.name = ""
            for side in (node.input, node.output):
                side[:] = [
                    n if n in kept or not n else names.setdefault(n, f"t{len(names)}") for n in side
                ]
        for value in edit.graph.output:
            value.name = names[value.name]
    return names


def disown(path):
    """Makes an export look like another tool's: no metadata, and other names."""
    rename(path)
    with Edit(path) as edit:
        del edit.model.metadata_props[:]


def without_trace(path):
    """Makes an export one of format version 2."""
    own = props(path) | {"dn2onnx.format_version": "2"}
    with Edit(path) as edit:
        later = ("dn2onnx.trace", "dn2onnx.overrides")
        onnx.helper.set_model_props(edit.model, {k: own[k] for k in own if k not in later})
