"""Class hierarchies. Classes are on the last axis."""

import numpy as np

from dn2onnx.darknet.layers.heads import TREE_THRESHOLD
from dn2onnx.darknet.tree import Tree
from dn2onnx.darknet.weights import Array
from dn2onnx.reference.activations import softmax


def sibling_softmax(tree: Tree, x: Array) -> Array:
    return np.concatenate([softmax(x[..., g.start : g.stop], -1) for g in tree.groups], axis=-1)


def path_probabilities(tree: Tree, conditional: Array) -> Array:
    paths = conditional.copy()
    for group in tree.groups:
        if (parent := tree.parents[group.start]) >= 0:
            paths[..., group.start : group.stop] *= paths[..., parent, None]
    return paths


def descend(tree: Tree, paths: Array) -> int:
    """pjreddie's choice of class: follow the best child while the way down stays likely."""
    node, product = -1, 1.0
    while group := tree.children.get(node):
        best = group.start + int(paths[group.start : group.stop].argmax())
        product *= paths[best]
        if not product > TREE_THRESHOLD:
            return best if node < 0 else node
        node = best
    return node
