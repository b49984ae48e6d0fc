"""Copies of a file's graph in memory: one with its insides exposed, and its end on its own."""

from collections.abc import Collection, Mapping, Sequence
from dataclasses import replace
from typing import NamedTuple

import numpy as np
import onnx
from onnx import helper, numpy_helper

from dn2onnx import layouts, runtimes
from dn2onnx.darknet.weights import Array
from dn2onnx.metadata import ModelFile
from dn2onnx.metadata.trace import Trace
from dn2onnx.outline import more_outputs
from dn2onnx.runtimes import Device, Feed
from dn2onnx.verification.nodes import Nodes, needed, with_subgraphs

_PROBE = "probe/"
_LAST = f"{_PROBE}last"


class Probed(NamedTuple):
    """All are of the batch's last picture, so that memory does not grow with the batch."""

    outputs: list[Array]
    next_states: list[Array]
    taps: dict[str, Array]


class Probe:
    """The whole graph, which also gives every tensor that its trace names."""

    def __init__(self, file: ModelFile, nodes: Nodes, trace: Trace, device: Device) -> None:
        named = set(trace.tensors())
        self._taps = [name for name in nodes.producers if name in named]
        in_rows = {layer.tensor for layer in trace.layers if layer.in_rows}
        more = onnx.GraphProto(initializer=[numpy_helper.from_array(np.array([-1]), _LAST)])
        # onnxruntime starts with the last node, so it then frees each whole batch as it goes.
        for name in reversed(self._taps):
            if name in in_rows:  # it has no axis for the batch
                more.node.append(helper.make_node("Identity", [name], [_PROBE + name]))
            else:
                more.node.append(helper.make_node("Gather", [name, _LAST], [_PROBE + name]))
        self._file, self._own_outputs = file, len(file.outline.outputs)
        self._runner = _with_more(file, more, [_PROBE + x for x in self._taps], device)

    def run(self, feed: Feed) -> Probed:
        results = self._runner.run(feed)
        own, inner = results[: self._own_outputs], results[self._own_outputs :]
        taps = [x.astype(np.float32, copy=False) for x in inner]
        batch = len(next(iter(feed.values())))
        outputs, next_states = self._file.split(layouts.of_picture(own, -1, batch))
        return Probed(outputs, next_states, dict(zip(self._taps, taps, strict=True)))


class Tail:
    """The nodes from some tensors to others, so that any values can be put through them."""

    def __init__(
        self,
        file: ModelFile,
        nodes: Nodes,
        starts: Mapping[str, Sequence[int | None]],
        ends: Collection[str],
        device: Device,
    ) -> None:
        """`starts` have their shapes. Without `ends`, it gives the file's own results."""
        whole = nodes.model.graph
        results, _ = file.split(list(whole.output))
        outputs = [onnx.ValueInfoProto(name=name) for name in ends] or results
        after_cut = (node for node in whole.node if starts.keys().isdisjoint(node.output))
        kept = needed(after_cut, [value.name for value in outputs])
        read = {name for node in kept for inner in with_subgraphs(node) for name in inner.input}
        cut = [helper.make_tensor_value_info(x, onnx.TensorProto.FLOAT, starts[x]) for x in starts]
        inputs = [value for value in (*whole.input, *cut) if value.name in read]
        constants = [nodes.filled(name) for name in nodes.constants if name in read]
        model = helper.make_model(
            helper.make_graph(kept, "tail", inputs, outputs, constants),
            opset_imports=nodes.model.opset_import,
            ir_version=nodes.model.ir_version,
        )
        self._inputs = [value.name for value in inputs]
        ports, _ = file.split(file.outline.outputs)
        outline = replace(file.outline, outputs=[] if ends else ports)
        program = runtimes.Program(file.path, outline, tuple(ends), part=model.SerializeToString())
        self._runner = runtimes.load(program, device)

    def run(self, feed: Feed) -> list[Array]:
        """`feed` also has the file's own input, whose size the nodes may read."""
        return self._runner.run({name: feed[name] for name in self._inputs})


def all_tensors(file: ModelFile, device: Device, feed: Feed) -> list[Array]:
    """Every float tensor of rank 4 in a file whose names mean nothing to us."""
    nodes, known = Nodes(file), {port.name for port in file.outline.outputs}
    plain = [x for x in nodes.model.graph.node if x.output and "Sequence" not in x.op_type]
    inner = [node.output[0] for node in plain if node.output[0] not in known]
    tensors = _with_more(file, onnx.GraphProto(), inner, device).run(feed)
    pictures = [x for x in tensors if x.ndim == 4 and x.dtype.kind == "f"]
    return [x[-1:].astype(np.float32, copy=False) for x in pictures]


def _with_more(
    file: ModelFile, more: onnx.GraphProto, outputs: list[str], device: Device
) -> runtimes.Runner:
    appended = more_outputs(outputs, more.SerializeToString())
    program = runtimes.Program(file.path, file.outline, tuple(outputs), appended, is_brief=True)
    return runtimes.load(program, device)
