"""Assembles a whole ONNX model: input, network, outputs."""

import math
from itertools import chain
from typing import NamedTuple

import numpy as np
import onnx
from onnx import helper

from dn2onnx import __version__
from dn2onnx.darknet.layers.base import INPUT
from dn2onnx.export.ends.outputs import WRITERS, Results
from dn2onnx.export.ends.pictures import fit
from dn2onnx.export.graph import Constant, Graph, Value, describe, element_type
from dn2onnx.export.layers import layer_scope
from dn2onnx.export.plans.base import Plan
from dn2onnx.metadata.tensors import NETWORK_INPUT
from dn2onnx.metadata.trace import LayerTrace, Trace
from dn2onnx.options import Options, Traits
from dn2onnx.outline import Interface


class Export(NamedTuple):
    """A model without its initializers, which the writer streams in."""

    skeleton: onnx.ModelProto
    constants: list[Constant]
    trace: Trace


def build_model(plan: Plan, options: Options, interface: Interface, traits: Traits) -> Export:
    g, network = Graph(options, traits), plan.model.network
    x = Value(g, interface.input.name, np.dtype(interface.input.dtype))
    graph_inputs = [describe(x, interface.input.shape)]
    for (index, _), port in zip(network.states, interface.states, strict=True):
        state = Value(g, port.name, np.dtype(port.dtype))
        g.states.setdefault(index, []).append(state)
        graph_inputs.append(describe(state, port.shape))

    with g.scope("input"):
        fitted = fit(g, x, network.input)
        tensor = x if fitted.tensor is x else g.name(fitted.tensor, NETWORK_INPUT)
    with g.scope("output"):
        tensors, layer_traces = _emit_network(g, plan, tensor)
        if interface.layout != "raw":  # verify needs a head's input to be the output of a node
            tensors = [g.op("Identity", y) if y is x else y for y in tensors]
        results = Results(g, network, tensors, fitted, interface.results)
        values = [*WRITERS[interface.layout](results), *chain(*g.states.values())]
        outputs = zip(values, interface.outputs, strict=True)
        graph_outputs = [describe(g.name(y, port.name), port.shape) for y, port in outputs]

    opsets = [helper.make_opsetid("", options.opset)]
    skeleton = helper.make_model(
        helper.make_graph(g.nodes, "darknet", graph_inputs, graph_outputs),
        opset_imports=opsets,
        ir_version=helper.find_min_ir_version_for(opsets),
        producer_name="dn2onnx",
        producer_version=__version__,
    )
    trace = Trace(
        input=None if tensor is x else tensor.name,
        layers=layer_traces,
        head_inputs=() if interface.layout == "raw" else tuple(y.name for y in tensors),
        candidates=tuple(y.name for y in results.nms_inputs),
    )
    return Export(skeleton, g.constants, trace)


def _emit_network(g: Graph, plan: Plan, x: Value) -> tuple[list[Value], list[LayerTrace]]:
    network, values, traces = plan.model.network, {INPUT: x}, []
    for layer in network.live:
        inputs = [values[source] for source in layer.sources]
        with layer_scope(g, network, layer):
            y = plan.write(layer, g, *inputs)
            name = plan.name(layer)
            values[layer.index] = g.name(y, name) if name and g.is_last(y) else y
        if y not in inputs:
            traces.append(plan.trace(layer, y))
    return [plan.plain(index, values[index]) for index in network.outputs], traces


def check(export: Export) -> None:
    """ONNX's full check. It needs only the shapes of the weights, so they stand in as inputs."""
    model = onnx.ModelProto()
    model.CopyFrom(export.skeleton)
    for constant in export.constants:
        name, dtype, shape, _ = constant
        if dtype != np.int64 and math.prod(shape) > 4:
            model.graph.input.append(
                helper.make_tensor_value_info(name, element_type(dtype), shape)
            )
        else:
            model.graph.initializer.append(constant.as_tensor())
    onnx.checker.check_model(model, full_check=True)
