"""Layers and keys that no recording covers, and the rule that every kind has both functions."""

import numpy as np
import onnx
import pytest

import dn2onnx
from dn2onnx import export, reference
from dn2onnx.darknet import activations
from dn2onnx.darknet.layers import KINDS, Layer
from dn2onnx.darknet.layers.heads import Head, UndecodedHead
from dn2onnx.darknet.layers.pointwise import Loss
from dn2onnx.darknet.layers.weighted import Affine
from dn2onnx.darknet.model import load_model
from dn2onnx.darknet.tree import Tree
from dn2onnx.reference import tree
from tests.support.editing import ops
from tests.support.needs import case
from tests.support.networks import CONV, DOWN
from tests.support.paths import ROOT
from tests.support.running import noise, run_onnx
from tests.support.synthetic import write_weights

HEAD = "[convolutional] filters={} size=1 activation=linear"
ROWS = [
    ("pjreddie", "[deconvolutional] filters=5 size=4 stride=2 padding=1 batch_normalize=1"),
    ("pjreddie", "[deconv] filters=5 size=3 stride=3 activation=tanh"),
    ("pjreddie", "[iseg] classes=3 ids=5"),
    ("pjreddie", "[reorg] extra=3 [softmax]"),
    ("pjreddie", "[batchnorm]"),
    (
        "pjreddie",
        f"{DOWN} [upsample] {HEAD.format(5)} [upsample] [shortcut] from=1 alpha=.5 beta=2",
    ),
    ("pjreddie", f"{HEAD.format(20)} [region] num=2 coords=6 classes=3 anchors=1,2,3,4"),
    ("pjreddie", f"{HEAD.format(8)} [region] classes=3 background=1 anchors=1,2"),
    ("alexeyab", f"{CONV} binary=1"),
    ("alexeyab", f"{CONV} xnor=1 stride_x=2"),
    ("alexeyab", f"{CONV} {CONV} share_index=1 binary=1"),
    ("alexeyab", f"{CONV} xnor=1 {CONV} share_index=1"),
    ("alexeyab", "[convolutional] filters=4 size=3 cbn=1 activation=silu"),
    ("alexeyab", "[maxpool] size=3 maxpool_zero_nonmax=1"),
    ("alexeyab", "[maxpool] maxpool_depth=1 out_channels=3"),
    ("alexeyab", "[maxpool] size=2 stride=2 antialiasing=2"),
    ("alexeyab", f"{DOWN} [shortcut] from=0"),
    ("alexeyab", f"{CONV} [shortcut] from=0 weights_type=per_channel activation=mish"),
    ("alexeyab", f"{DOWN} [route] layers=0,1 [connected] output=4"),
    ("alexeyab", "[dropout] probability=.5 [empty] [cost] [route] layers=1"),
    ("alexeyab", "[lrn] size=4 alpha=.3"),
    ("alexeyab", "[implicit] filters=4 atoms=3"),
    ("alexeyab", f"{HEAD.format(8)} [region] classes=3 softmax=1 classfix=-1 anchors=1,2"),
    ("alexeyab", f"{HEAD.format(12)} [Gaussian_yolo] classes=3 anchors=4,5 yolo_point=left_top"),
    ("alexeyab", f"[yolo] classes=3 anchors=4,5 scale_x_y=2 {CONV} [yolo] classes=3 anchors=7,3"),
]


def descendants(kind):
    return [x for child in kind.__subclasses__() for x in (child, *descendants(child))]


@pytest.mark.parametrize("kind", [x for x in descendants(Layer) if hasattr(x, "kind")])
def test_every_kind_has_both_functions(kind):
    if issubclass(kind, Head):
        functions = [reference.heads.decode_head, export.ends.heads.decode]
    else:
        numpy_side = reference.weighted.linear if issubclass(kind, Affine) else reference.forward
        functions = [numpy_side, export.layers.emit]
    registered = [f.dispatch(kind) is not f.dispatch(object) for f in functions]
    assert registered == [kind not in (Loss, UndecodedHead)] * 2


def test_every_activation_has_both_functions():
    assert set(activations.ALL) == set(reference.activations.ACTIVATIONS)
    assert set(activations.ALL) == set(export.layers.activations.ACTIVATIONS)


def support_table():
    rows = ["| Section | Darknet | Notes |", "|---|---|---|"]
    for kind in dict.fromkeys(KINDS.values()):
        names = ", ".join(f"`[{name}]`" for name in kind.sections)
        rows.append(f"| {names} | {kind.lineage or 'both'} | {kind.__doc__} |")
    listed = ", ".join(f"`{name}`" for name in (*activations.ALL, *activations.ALIASES))
    return "\n".join(rows) + f"\n\nActivations: {listed}.\n"


def test_the_support_table_is_current():
    """Regenerate it with `python -m tests.test_layers`."""
    assert support_table() in (ROOT / "docs" / "layers.md").read_text(encoding="utf-8")


@pytest.mark.parametrize("batch", [1, 3, "dynamic"])
@pytest.mark.parametrize(("dialect", "layers"), ROWS)
def test_export_matches_reference(make, out, dialect, layers, batch):
    sources = make(f"[net] width=12 height=8 channels=3 {CONV} {layers}", dialect=dialect)
    assert dn2onnx.convert(*sources, out, dialect=dialect, batch=batch).verification
    onnx.checker.check_model(out, full_check=True)


@pytest.mark.parametrize(
    ("section", "order"),
    [
        ("reorg", [0, 2, 8, 10, 1, 3, 9, 11, 4, 6, 12, 14, 5, 7, 13, 15]),
        ("reorg3d", [0, 4, 8, 12, 1, 5, 9, 13, 2, 6, 10, 14, 3, 7, 11, 15]),
    ],
)
def test_reorg_is_one_transpose_of_rank_five(make, out, section, order):
    dn2onnx.convert(*make(f"[net] width=2 height=2 channels=4 [{section}] stride=2"), out)
    x = np.arange(16, dtype=np.float32).reshape(1, 4, 2, 2)
    assert run_onnx(out, x)["output"].ravel().tolist() == order
    (transpose,) = (node for node in onnx.load(out).graph.node if node.op_type == "Transpose")
    assert len(transpose.attribute[0].ints) == 5
    assert set(ops(out)) <= {"Reshape", "Transpose", "Identity"}


def test_deconvolution_spreads_each_pixel_over_its_kernel(make):
    model = load_model(
        *make("[net] width=2 height=1 channels=1 [deconv] size=2 stride=2 activation=linear")
    )
    (y,) = reference.run(model, np.float32([[[[1, 10]]]]))
    kernel, bias = model.params[0]["weights"][0, 0], model.params[0]["bias"]
    np.testing.assert_allclose(y[0, 0], np.hstack([kernel, 10 * kernel]) + bias, rtol=1e-6)


@pytest.mark.parametrize(("after", "activation"), [("", "linear"), ("[route] layers=0", "leaky")])
def test_bin_output_drops_the_activation_unless_the_layer_is_joined(make, after, activation):
    model = load_model(
        *make(f"[net] width=4 height=4 channels=3 {CONV} xnor=1 bin_output=1 {after}")
    )
    assert model.network.layers[0].activation == activation


@pytest.mark.parametrize(
    ("conditional", "chosen"),
    [
        ([0.9, 0.1, 0.8, 0.2, 1.0], 2),  # 0.9 * 0.72 passes
        ([0.7, 0.3, 0.9, 0.1, 1.0], 0),  # 0.7 * 0.63 does not, though the path alone would
        ([0.5, 0.5, 0.9, 0.1, 1.0], 0),
        ([0.1, 0.9, 0.5, 0.5, 1.0], 4),
    ],
)
def test_tree_descent_multiplies_path_probabilities(conditional, chosen):
    small = Tree((-1, -1, 0, 0, 1))
    assert tree.descend(small, tree.path_probabilities(small, np.array(conditional))) == chosen


def test_a_large_tree_takes_few_nodes(make, tmp_path, out):
    rng, parents = np.random.default_rng(0), [-1] * 3
    for parent in range(900):
        parents += [parent] * int(rng.geometric(0.3))
    (tmp_path / "big.tree").write_text("".join(f"n {parent}\n" for parent in parents))
    count = len(parents)

    def sharpen(params):
        params[0]["weights"][5:] *= 200

    layers = f"{HEAD.format(count + 5)} [region] classes={count} tree=big.tree anchors=1,1"
    sources = make(f"[net] width=12 height=8 channels=3 {layers}", edit=sharpen)
    dn2onnx.convert(*sources, out)
    scores = run_onnx(out, noise(1, 3, 8, 12) - 0.5)["scores"][0]
    assert ((scores > 0).sum(axis=1) == 1).all()
    assert len(set(scores.argmax(axis=1))) > 10
    assert len(ops(out)) < 100


@pytest.mark.parametrize("name", ["yolov2", "yolov2-tiny"])
def test_bundled_cfgs_have_the_official_layers(name):
    def layers(cfg):
        network = dn2onnx.inspect(cfg, size=416).network
        return [{**vars(layer), "line": 0} for layer in network.layers]

    assert layers(ROOT / "models" / f"{name}.cfg") == layers(case(f"zoo/pjreddie/{name}.cfg"))


def test_yolov2_at_full_size(tmp_path, out):
    cfg = ROOT / "models" / "yolov2.cfg"
    result = dn2onnx.convert(cfg, write_weights(cfg, tmp_path / "w", version=(0, 1, 0)), out)
    assert [port.shape for port in result.outputs] == [(1, 845, 4), (1, 845, 80)]
    assert result.weights.stat().st_size == 203_934_260  # as the official file
    assert result.verification


if __name__ == "__main__":
    page = ROOT / "docs" / "layers.md"
    before, _, rest = page.read_text(encoding="utf-8").partition("| Section |")
    page.write_text(before + support_table() + rest[rest.index("\n## ") :], encoding="utf-8")
