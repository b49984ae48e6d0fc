"""Small random faults in a graph. Each function plants one, and says what it did."""

import numpy as np
from onnx import AttributeProto, numpy_helper

FACTORS = [1.003, 0.99, 1.03, 0.9, 1.2, 2, 0, -1]
OTHER_WORDS = {
    b"linear": b"nearest",
    b"nearest": b"linear",
    b"floor": b"ceil",
    b"asymmetric": b"align_corners",
    b"align_corners": b"half_pixel",
}


def all_nodes(graph):
    """Each with the graph that holds it."""
    for node in graph.node:
        yield graph, node
        for attribute in node.attribute:
            yield from all_nodes(attribute.g)


def change_attribute(graph, rng):
    choices = [(n, a) for _, n in all_nodes(graph) for a in n.attribute if not a.HasField("g")]
    node, attribute = rng.choice(choices)
    if attribute.type == AttributeProto.FLOAT:
        attribute.f *= rng.choice(FACTORS)
    elif attribute.type == AttributeProto.INT:
        attribute.i += rng.choice([-1, 1])
    elif attribute.type == AttributeProto.STRING:
        attribute.s = OTHER_WORDS[attribute.s]
    elif attribute.name == "pads":  # the output keeps its size
        attribute.ints[:] = [*np.add(attribute.ints[:2], attribute.ints[2:]).tolist(), 0, 0]
    else:
        attribute.ints[:] = rng.sample(list(attribute.ints), len(attribute.ints))
    return f"{attribute.name} of {node.name}"


def change_constant(graph, rng):
    tensor = rng.choice(graph.initializer)
    values = numpy_helper.to_array(tensor).copy()
    depth = min(rng.choice([0, 1, 4]), values.ndim)  # all of it, one filter or one value
    part = tuple(rng.randrange(side) for side in values.shape[:depth])
    if values.dtype.kind == "f" or rng.random() < 0.3:
        factor = rng.choice(FACTORS)
        values[part] = (
            (values[part].astype(float) * factor)
            .astype(np.int64 if values.dtype.kind in "iu" else float)
            .astype(values.dtype)
        )
        change = f"times {factor}"
    else:
        shift = rng.choice([-1, 1, 8])
        values[part] = (values[part].astype(np.int64) + shift).astype(values.dtype)
        change = f"plus {shift}"
    tensor.CopyFrom(numpy_helper.from_array(values, tensor.name))
    return f"{tensor.name}{list(part)} {change}"


def swap_input(graph, rng):
    holder, node = rng.choice(list(all_nodes(graph)))
    earlier = [name for x in holder.node[: list(holder.node).index(node)] for name in x.output]
    if len(node.input) > 1 and (rng.random() < 0.5 or not earlier):
        node.input[0], node.input[1] = node.input[1], node.input[0]
        return f"the inputs of {node.name} swapped"
    node.input[0] = rng.choice(earlier[-8:] or node.input)
    return f"{node.name} reads {node.input[0]}"


def drop_node(graph, rng):
    _, node = rng.choice([x for x in all_nodes(graph) if len(x[1].output) == 1])
    node.op_type = "Identity"
    del node.input[1:], node.attribute[:]
    return f"{node.name} dropped"


def mutate(graph, rng):
    return rng.choice([change_attribute, change_constant, change_constant, swap_input, drop_node])(
        graph, rng
    )
