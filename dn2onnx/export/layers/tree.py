"""Class hierarchies, in a few dozen nodes however many classes there are. Tensors are [N, K, P]."""

import math
from collections import defaultdict

import numpy as np

from dn2onnx.darknet.layers.heads import TREE_THRESHOLD
from dn2onnx.darknet.tree import Tree
from dn2onnx.export.graph import Value


def _with_extra_class(x: Value, fill: float) -> Value:
    return x.pad([0, 0, 0], [0, 1, 0], fill)


def _softmax_along_rows(x: Value) -> Value:
    """Axis 2 of 4. Before opset 13, Softmax takes in all later axes too."""
    g = x.graph
    if g.options.opset >= 13:
        return g.op("Softmax", x, axis=2)
    return g.op("Softmax", x.transpose(0, 1, 3, 2), axis=3).transpose(0, 1, 3, 2)


def sibling_softmax(tree: Tree, x: Value) -> Value:
    """Groups of similar size are padded to one size, and share a Softmax node."""
    g, classes = x.graph, len(tree.parents)
    by_width = defaultdict(list)
    for group in tree.groups:
        next_power_of_two = 2 ** math.ceil(math.log2(len(group)))
        by_width[next_power_of_two].append(group)
    x = _with_extra_class(x, -1e30)
    parts, order = [], []
    for width, groups in sorted(by_width.items()):
        members = np.full((len(groups), width), classes)  # the extra class fills each row
        for row, group in zip(members, groups, strict=True):
            row[: len(group)] = group
        shares = _softmax_along_rows(x.gather(1, members))
        parts.append(shares.reshape(0, members.size, -1))
        order.append(members.ravel())
    return g.concat(1, parts).gather(1, np.argsort(np.concatenate(order))[:classes])


def _path_products(tree: Tree, x: Value) -> Value:
    """Each step doubles the number of ancestors that a class has taken in."""
    top = len(tree.parents)
    # The extra class stands above the roots, and above itself.
    ancestors = np.array([top if parent < 0 else parent for parent in (*tree.parents, -1)])
    while (ancestors < top).any():
        x = x * x.gather(1, ancestors)
        ancestors = ancestors[ancestors]
    return x


def choose_class(tree: Tree, conditional: Value) -> Value:
    """1 for the class at which pjreddie's descent stops, and 0 for the rest."""
    g, classes = conditional.graph, len(tree.parents)
    index = np.arange(classes)[:, None]
    is_entered = np.array([[i in tree.children[parent]] for i, parent in enumerate(tree.parents)])
    is_root = index < len(tree.children[-1])
    # A child above the threshold is the best of its group, so the classes that pass form one path.
    likely = g.op("Where", g.op("Greater", conditional, TREE_THRESHOLD), conditional, 0.0)
    likely = _with_extra_class(likely * np.where(is_entered, 1.0, 0.0), 1.0)
    products = _path_products(tree, _path_products(tree, likely)).slice(1, 0, classes)
    passes = g.op("Greater", products, TREE_THRESHOLD)
    # Its deepest class has the highest index. If none passes, the best root is taken.
    rank = g.op("Where", passes, index + 2.0, conditional * np.where(is_root, 1.0, 0.0))
    return g.op("Equal", g.op("ArgMax", rank, axis=1), index).cast(conditional.dtype)
