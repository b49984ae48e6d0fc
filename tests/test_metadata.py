"""The record in an export: earlier and later ones open, and damage is never a traceback."""

import json
import random
import shutil

import onnx
import pytest

import dn2onnx
from dn2onnx import FileError
from tests.support.editing import Edit, props
from tests.support.networks import MOBILE
from tests.support.paths import ROOT, SAMPLE, SHAPES_FILES
from tests.support.running import cli

FORMATS = ROOT / "tests" / "formats"


@pytest.mark.parametrize(
    "path", sorted(FORMATS.glob("*/*.onnx")), ids=lambda path: f"{path.parent.name}/{path.stem}"
)
def test_files_that_releases_wrote_still_open(path):
    """These files are frozen: a change that breaks this test needs a migration."""
    expected = json.loads(path.with_name("expected.json").read_text())[path.name]
    cfg = FORMATS / "1" / f"{expected['model']}.cfg"
    assert dn2onnx.verify(path, cfg, cfg.with_suffix(".weights"))
    assert cli("inspect", path).exit_code == 0
    if "score" not in expected:
        return  # a backbone detects nothing
    # Rounding to 8 or 16 bits differs a little between CPUs, and may swap the best two.
    slack = 0.02 if path.stem.startswith(("int8", "fp16")) else 1e-4
    found = dn2onnx.Detector(path, score_threshold=expected["score"] - slack)(SAMPLE)
    assert found[0].score == pytest.approx(expected["score"], abs=slack)
    box = expected["box"] and pytest.approx(expected["box"], abs=100 * slack)
    assert (expected["name"], box) in [(detection.name, detection.box) for detection in found]


def with_props(source, out, changes):
    with Edit(shutil.copy(source, out)) as edit:
        own = {f"dn2onnx.{key}": value for key, value in changes.items()}
        onnx.helper.set_model_props(edit.model, props(source) | own)
    return out


@pytest.mark.parametrize(
    "change",
    [
        {"section": 5},
        {"anchors": [[1.0, 2.0]]},
        {"anchors": "1,2"},
        {"classes": 4},
        {"classes": 27, "anchors": [[1, 1]], "inputs": [[32, 5, 5]]},
        {"inputs": []},
        {"tree": {"parents": [-1, 5, 0]}},
    ],
    ids=str,
)
def test_a_damaged_head_record(tmp_path, out, change):
    raw = dn2onnx.convert(*SHAPES_FILES, tmp_path / "raw.onnx", head="raw", verify=False).output
    (head,) = json.loads(props(raw)["dn2onnx.heads"])
    with_props(raw, out, {"heads": json.dumps([head | change]), "names": "null"})
    with pytest.raises(FileError, match="damaged metadata"):
        dn2onnx.Detector(out)(SAMPLE)


def test_a_record_that_is_not_json(shapes, out):
    with pytest.raises(FileError, match=r"damaged metadata \(options"):
        dn2onnx.Detector(with_props(shapes, out, {"options": "{"}))


def edit_json(path, key, change):
    return json.dumps(change(json.loads(props(path)[f"dn2onnx.{key}"])))


@pytest.mark.parametrize("version", ["1", "2", "3", "4", "5", "6"])
def test_what_a_later_release_may_add_is_ignored(out, version):
    source = FORMATS / version / "decoded.onnx"
    later = {"target": "coreml", "runtime": "hailo", "opset": 40, "sparsity": 12}
    changes = {
        "options": edit_json(source, "options", lambda options: options | later),
        "heads": edit_json(source, "heads", lambda heads: [x | {"stride": 8} for x in heads]),
        "state": "[",
    }
    with_props(source, out, changes)
    assert dn2onnx.Detector(out)(SAMPLE) == dn2onnx.Detector(source)(SAMPLE)
    assert dn2onnx.verify(out, FORMATS / "1" / "net.cfg", FORMATS / "1" / "net.weights")
    assert "coreml" in cli("inspect", out).stdout


@pytest.mark.parametrize(
    ("key", "change"),
    [
        ("format_version", lambda version: version + 1),
        ("options", lambda options: options | {"resize": "tile"}),
        ("heads", lambda heads: [heads[0] | {"section": "yolox"}]),
        ("layout", None),
    ],
)
def test_what_would_be_misread_asks_for_an_upgrade(shapes, out, key, change):
    with_props(shapes, out, {key: edit_json(shapes, key, change) if change else "new"})
    with pytest.raises(FileError, match="this release does not know; upgrade dn2onnx"):
        dn2onnx.Detector(out)


@pytest.mark.parametrize(
    ("name", "layout", "runtime"),
    [
        ("nms", "nms", None),
        ("classifier", "raw", None),
        ("frigate", "ultralytics", None),
        ("deepstream", "deepstream", "tensorrt"),
        ("onnxruntime", "decoded", "onnxruntime"),
    ],
)
def test_version_1_gains_its_layout_and_its_runtime(name, layout, runtime):
    metadata = dn2onnx.inspect(FORMATS / "1" / f"{name}.onnx").metadata
    assert (metadata.layout, metadata.options.runtime) == (layout, runtime)


def damage(rng, value):
    """Changes or removes one value, at any depth."""
    if not isinstance(value, dict | list) or not value or rng.random() < 0.15:
        return rng.choice([None, 0, 1, 2, -1, 1e300, 7.5, True, "x", "raw", "nms", "image", [], {}])
    value = value.copy()
    key = rng.choice(list(value) if isinstance(value, dict) else range(len(value)))
    if rng.random() < 0.2:
        del value[key]
    else:
        value[key] = damage(rng, value[key])
    return value


@pytest.mark.parametrize(
    "options",
    [{}, {"head": "raw", "size": "dynamic"}, {"head": "nms"}, {"target": "opencv"}],
    ids=str,
)
def test_random_damage_gives_a_result_or_our_error(tmp_path, out, options):
    source = dn2onnx.convert(*SHAPES_FILES, tmp_path / "a.onnx", verify=False, **options).output
    rng, statuses = random.Random(str(options)), set()
    for _ in range(60):
        key = rng.choice(
            ["heads", "heads", "options", "options", "names", "input_shape", "size_step"]
        )
        value = damage(rng, json.loads(props(source)[f"dn2onnx.{key}"]))
        with_props(source, out, {key: json.dumps(value)})
        for command in (["detect", out, SAMPLE], ["inspect", out], ["verify", out, *SHAPES_FILES]):
            statuses.add(cli(*command).exit_code)
    assert {0, 2} <= statuses <= {0, 1, 2}


def test_random_damage_to_the_trace_gives_a_verdict_or_our_error(make, scenes, tmp_path, out):
    sources, source = make(MOBILE), tmp_path / "a.onnx"
    dn2onnx.convert(*sources, source, precision="int8", calibration=scenes, verify=False)
    rng, statuses = random.Random(0), set()
    for _ in range(150):
        trace = json.loads(props(source)["dn2onnx.trace"])
        key = rng.choice([*trace, *["layers"] * 8])
        with_props(source, out, {"trace": json.dumps(trace | {key: damage(rng, trace[key])})})
        statuses.add(cli("verify", out, *sources).exit_code)
    assert statuses == {0, 1, 2}
