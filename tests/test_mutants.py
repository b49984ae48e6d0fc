"""No random fault that changes an export's outputs materially may pass verify.

Whether it does is decided here, on other pictures and by other measures than verify's.
`DN2ONNX_MUTANTS=N pytest -s` tries N faults in each export, and prints the counts.
"""

import os
import random
from collections import Counter

import numpy as np
import onnx
import onnxruntime
import pytest

import dn2onnx
from dn2onnx import feeding, images
from tests.support.mutants import mutate
from tests.support.needs import case, trained
from tests.support.networks import CONV, DOWN, MOBILE, TRACKER, TWO_HEADS
from tests.support.paths import SHAPES_FILES

MUTANTS = int(os.environ.get("DN2ONNX_MUTANTS", "16"))
MATERIAL = {"fp32": 1e-3, "fp16": 2e-2, "int8": 5e-2}  # as a share of an output's spread
NET = f"[net] width=32 height=32 channels=3 {DOWN} {DOWN}"
WIDE = CONV.replace("filters=8", "filters=128")
NETWORKS = {
    "yolo": f"{TWO_HEADS} scale_x_y=1.1 nms_kind=diounms",
    "mobile": MOBILE,
    "gaussian": f"{NET} [conv] filters=22 activation=linear [Gaussian_yolo] classes=2 num=2 "
    "anchors=9,9,20,14",
    "v1": f"{NET} [connected] output=108 activation=logistic [detection] classes=2 "
    "coords=4 side=3 num=2 sqrt=1",
    "tiled": f"[net] width=52 height=52 channels=3 {WIDE} {WIDE} {CONV}",
    "tracker": TRACKER,
    "gated": f"{NET} [rnn] output=8 hidden=8 [gru] output=8 [lstm] output=8 [connected] output=5",
    "classifier": f"{NET} {CONV} [avgpool] [connected] output=5 activation=linear [softmax]",
}
EXPORTS = [
    ("shapes", {"head": "raw", "batchnorm": "keep"}),
    ("shapes", {"head": "nms", "input": "image", "batch": 2}),
    ("shapes", {"target": "ultralytics"}),
    ("yolo", {"head": "nms", "max_detections": 100}),
    ("yolo", {"size": "dynamic", "batch": "dynamic"}),
    ("yolo", {"target": "opencv"}),
    ("yolo", {"input": "image", "dialect": "hankai", "color_order": "bgr"}),
    ("mobile", {"target": "deepstream"}),
    ("gaussian", {"target": "boxes-confs"}),
    ("v1", {}),
    ("classifier", {}),
    ("yolo-fastest-1.1-coco", {}),
]


def in_each_precision(model, options):
    yield model, options | {"precision": "fp32"}
    if options.get("target") != "opencv":
        yield model, options | {"precision": "fp16"}
        yield model, options | {"precision": "int8", "batchnorm": "fold"}


def outputs_of(model, batches):
    """None if it does not run."""
    options = onnxruntime.SessionOptions()
    options.log_severity_level, options.intra_op_num_threads = 4, 1
    try:
        session = onnxruntime.InferenceSession(model.SerializeToString(), options)
        first, *ports = session.get_inputs()
        states, runs = {port.name: np.zeros(port.shape, np.float32) for port in ports}, []
        for x in batches:
            runs.append(session.run(None, {first.name: x, **states}))
            states = dict(zip(states, runs[-1][len(runs[-1]) - len(states) :], strict=True))
        return runs
    except Exception:
        return None


def change(runs, clean_runs):
    """The RMS change of the output that changes most, over its spread."""
    shares = []
    for new, old in zip(zip(*runs, strict=True), zip(*clean_runs, strict=True), strict=True):
        if [x.shape for x in new] != [x.shape for x in old]:
            return np.inf
        new, old = np.stack(new).astype(float), np.stack(old).astype(float)
        shares.append(np.sqrt(np.mean((new - old) ** 2)) / max(old.std(), 1e-9))
    return max(np.nan_to_num(shares, nan=np.inf))


def change_after_nms(runs, clean_runs):
    """The mean distance from each detection to the other file's nearest, since ties may flip."""
    if [x.shape for x in runs[0]] != [x.shape for x in clean_runs[0]]:
        return np.inf
    distances = []
    for new, old in zip(runs, clean_runs, strict=True):
        for slot in range(len(old[0])):
            a, b = (
                np.column_stack([boxes[slot] / old[0].std(), scores[slot], classes[slot]])[
                    : count[slot]
                ]
                for boxes, scores, classes, count in (new, old)
            )
            apart = np.abs(a[:, None] - b).max(axis=2)
            distances += [*apart.min(axis=0, initial=1), *apart.min(axis=1, initial=1)]
    return np.nan_to_num(np.mean(distances), nan=np.inf)


@pytest.mark.filterwarnings("ignore::dn2onnx.Dn2OnnxWarning")
@pytest.mark.parametrize(
    ("name", "options"),
    [
        *(export for row in EXPORTS for export in in_each_precision(*row)),
        *in_each_precision("tracker", {}),
        ("gated", {"precision": "fp32"}),
        ("tiled", {"precision": "fp32", "target": "onnxruntime"}),
        ("tiled", {"precision": "fp32", "target": "openvino"}),
        ("shapes", {"precision": "fp32", "target": "onnxruntime", "input": "image", "head": "nms"}),
        ("mobile", {"precision": "int8", "target": "onnxruntime"}),
        ("mobile", {"precision": "int8", "target": "openvino"}),
        ("shapes", {"precision": "int8", "target": "tensorrt"}),
        ("mobile", {"precision": "int8", "target": "tensorrt"}),
    ],
    ids=str,
)
def test_no_material_mutant_passes(make, scenes, tmp_path, out, name, options):
    if name == "shapes":
        sources, folder = SHAPES_FILES, scenes
    elif name in NETWORKS:
        sources, folder = make(NETWORKS[name]), scenes
    else:
        sources, folder = trained(name), case("photos")
    calibration = folder if options["precision"] == "int8" else None
    result = dn2onnx.convert(
        *sources, tmp_path / "clean.onnx", calibration=calibration, verify=False, **options
    )
    assert dn2onnx.verify(result.output, *sources)

    own, clean = result.metadata.options, onnx.load(result.output)
    pictures = map(images.read_picture, images.find_pictures(folder)[:6])
    fed = [feeding.as_fed(pixels, own, result.metadata.size) for pixels in pictures]
    batches = [np.stack([x, x[:, ::-1]]) if own.batch != 1 else x[None] for x in fed]
    clean_runs = outputs_of(clean, batches)
    measure = change_after_nms if own.head == "nms" else change

    rng, counts, escaped = random.Random(f"{name} {options}"), Counter(), []
    while counts["run"] < MUTANTS:
        mutant = onnx.ModelProto.FromString(clean.SerializeToString())
        fault = mutate(mutant.graph, rng)
        if mutant == clean or (runs := outputs_of(mutant, batches)) is None:
            continue
        with np.errstate(all="ignore"):
            share = measure(runs, clean_runs)
        onnx.save(mutant, out)
        try:
            passes = dn2onnx.verify(out, *sources).passed
        except dn2onnx.FileError:
            passes = False
        kind = "material" if share > MATERIAL[own.precision] else "slight"
        counts.update(["run", kind, f"{kind}, {'passed' if passes else 'refused'}"])
        if passes and kind == "material":
            escaped.append(f"{fault}: {share:.2g}")
    print(f"\n{own.precision} {dict(sorted(counts.items()))}")
    assert counts["material"] > 0 and escaped == []
