"""The trace of a file of format version 1 or 2, which recorded none, from its names and nodes.

This speaks of graphs as they were written then, so it never changes. All that it finds is checked
like a recorded claim, so a wrong finding cannot lead to a pass.
"""

from dataclasses import replace

import numpy as np
import onnx

from dn2onnx.darknet.layers import Layer
from dn2onnx.darknet.layers.heads import Head
from dn2onnx.darknet.layers.weighted import Convolution
from dn2onnx.darknet.model import Model
from dn2onnx.darknet.weights import Array
from dn2onnx.metadata import Metadata
from dn2onnx.metadata.trace import LayerTrace, Rounded, Trace, Weights
from dn2onnx.verification.nodes import Nodes
from dn2onnx.verification.quantized import folded, stored_kernel

_WEIGHT_STEPS = 64


def infer_trace(nodes: Nodes, metadata: Metadata, model: Model) -> Trace:
    options, network = metadata.options, model.network
    swaps_colors = options.color_order == "bgr" and network.input.channels >= 3
    reader = _Reader(nodes, model)
    return Trace(
        input="input/tensor" if options.input == "image" or swaps_colors else None,
        layers=list(filter(None, map(reader.layer, network.live))),
        head_inputs=() if metadata.layout == "raw" else tuple(map(reader.head, network.heads)),
        candidates=("candidates/boxes", "candidates/scores") if metadata.layout == "nms" else (),
    )


class _Reader:
    def __init__(self, nodes: Nodes, model: Model) -> None:
        self._nodes, self._model = nodes, model
        self._by_name = {node.name: node for node in nodes.model.graph.node}
        self._halves = _half_tensors(nodes.model.graph)
        self._units: dict[int, Array | None] = {}

    def head(self, head: Head) -> str:
        """Every decoder starts by rearranging its input."""
        first = self._by_name.get(f"{head.name}/Transpose")
        if first is None or head.kind == "detection":
            first = self._by_name.get(f"{head.name}/Reshape")
        return first.input[0] if first and first.input else f"{head.name}/input"

    def layer(self, layer: Layer) -> LayerTrace | None:
        """Layers are asked for in order."""
        forms = (layer.name + form for form in ("", "/rows", "/rescaled"))
        tensor = next((name for name in forms if name in self._nodes.producers), None)
        conv = self._by_name.get(f"{layer.name}/Conv")
        trace = LayerTrace(
            index=layer.index,
            precision="fp16" if tensor in self._halves else "fp32",
            tensor=tensor,
            in_rows=tensor == f"{layer.name}/rows",
            rounded_output=self._nodes.rounding(tensor or ""),
        )
        if conv and (weights := self._weights(layer, conv)):
            trace = replace(
                trace,
                rounded_inputs=(self._nodes.rounding(conv.input[0]),),
                weights=weights,
                rounded_sums=self._rounded_sums(layer) if weights.bias_steps else None,
            )
        if tensor == f"{layer.name}/rescaled" and isinstance(layer, Convolution):
            self._units[layer.index] = self._find_units(layer, trace.weights)
            trace = replace(trace, units=self._units[layer.index])
        if trace.roundings:
            return replace(trace, precision="int8")
        if tensor is None and self._model.params[layer.index]:
            return replace(trace, tensor=layer.name)  # it had one, and is reported as missing
        return trace if tensor else None

    def _weights(self, layer: Layer, conv: onnx.NodeProto) -> Weights | None:
        names = [f"{layer.name}/{label}" for label in ("weights", "steps", "bias", "steps_2")]
        counts, steps, bias, bias_steps = names
        if steps not in self._nodes.constants or not conv.input:
            return None
        has_bias_steps = bias_steps in self._nodes.constants
        return Weights(counts, steps, bias, bias_steps if has_bias_steps else None, None)

    def _rounded_sums(self, layer: Layer) -> Rounded | None:
        """They come from the layer's third DequantizeLinear, or fourth if it rounds its input."""
        for number in (4, 3):
            node = self._by_name.get(f"{layer.name}/DequantizeLinear_{number}")
            counts = self._nodes.producers.get(node.input[0]) if node and node.input else None
            if node and counts and f"{layer.name}/Conv" in counts.input:
                return self._nodes.rounding(node.output[0])
        return None

    def _find_units(self, layer: Convolution, weights: Weights | None) -> Array | None:
        """From each filter's largest weight, or else its bias, or else the least that there was."""
        names = weights or Weights(f"{layer.name}/weights", "", f"{layer.name}/bias", None, None)
        if (kernel := stored_kernel(self._nodes, names, layer)) is None:
            return None
        exact, bias = folded(
            layer, self._model.params[layer.index], self._units.get(layer.sources[0])
        )
        largest = np.abs(kernel.weights).max(axis=(1, 2, 3))
        is_telling = largest > 1e-20
        if weights:
            is_telling = largest > (_WEIGHT_STEPS - 0.5) * kernel.steps
        readers = self._model.network.readers[layer.index]
        mix_channels = any(
            isinstance(x, Convolution) and x.groups < x.input.channels for x in readers
        )
        least = (1 / 32) ** (0.4 if mix_channels else 1.0)
        with np.errstate(all="ignore"):
            by_weight = np.abs(exact).max(axis=(1, 2, 3)) / largest
            by_bias = np.where(np.abs(kernel.bias) > 1e-15, bias / kernel.bias, least)
        return np.where(is_telling, by_weight, by_bias).astype(np.float32)


def _half_tensors(graph: onnx.GraphProto) -> set[str]:
    """A Cast sets the type, and any other node passes on that of its inputs."""
    halves = {x.name for x in graph.initializer if x.data_type == onnx.TensorProto.FLOAT16}
    for node in graph.node:
        if node.op_type == "Cast":
            is_half = any(x.i == onnx.TensorProto.FLOAT16 for x in node.attribute)
        else:
            is_half = node.op_type != "Shape" and not halves.isdisjoint(node.input)
        if is_half:
            halves.update(node.output)
    return halves
