"""Weights that do not fit, and the choice of dialect."""

import io
import os
import re
import subprocess
import sys
import zipfile

import numpy as np
import pytest

import dn2onnx
from dn2onnx import CfgError, Dn2OnnxError, Dn2OnnxWarning, FileError, WeightsError, files
from tests.support.needs import case
from tests.support.networks import CONV, DOWN, TWO_HEADS, cfg_text
from tests.support.paths import SHAPES_FILES
from tests.support.running import cli, run_onnx
from tests.support.synthetic import header

NET = "[net] width=8 height=8 channels=3"
FIRST_LAYER = 20 + 4 * (4 * 8 + 8 * 27)
REGION = f"{NET} {CONV} [region] classes=3 anchors=1,1"
OLD, ORIGINAL, FORK = (0, 1, 0), (0, 2, 0), (0, 2, 5)


def archive(name):
    with zipfile.ZipFile(data := io.BytesIO(), "w") as file:
        file.writestr(name, "x")
    return data.getvalue()


@pytest.mark.parametrize(
    ("damage", "message"),
    [
        (lambda data: b"", "an empty file"),
        (lambda data: b"\n<!DOCTYPE html><html>", "a web page"),
        (lambda data: b"version https://git-lfs.github.com/spec/v1\n", "Git LFS pointer"),
        (lambda data: b"404: Not Found", "text that starts b'404"),
        (lambda data: archive("yolo.weights"), "a zip archive"),
        (lambda data: archive("archive/data.pkl"), "PyTorch"),
        (lambda data: data[:14], "inside its header"),
        (lambda data: data[:FIRST_LAYER], "on a layer boundary, just before layer 1 .*backbone"),
        (lambda data: data[: FIRST_LAYER + 6], "inside layer 1 .*not on a layer boundary"),
        (lambda data: data + bytes(1001), "1,001 bytes too long"),
        (lambda data: data[:16] + data[20:], "fits exactly with a 16-byte header"),
        (lambda data: header(OLD) + data[16:], "fits exactly with a 20-byte header"),
    ],
)
def test_damaged_weights_are_explained_and_nothing_is_lost(make, out, damage, message):
    cfg, weights = make(TWO_HEADS)
    weights.write_bytes(damage(weights.read_bytes()))
    out.write_text("earlier")
    with pytest.raises(WeightsError, match=message):
        dn2onnx.convert(cfg, weights, out)
    assert out.read_text() == "earlier"
    assert {path.name for path in out.parent.iterdir()} == {cfg.name, weights.name, out.name}


@pytest.mark.parametrize(
    ("trained", "given", "message"),
    [
        (
            TWO_HEADS.replace("filters=16", "filters=12").replace("classes=3", "classes=1"),
            TWO_HEADS,
            r"1 classes: set filters=12 in \[convolutional\] at line 26, classes=1 in \[yolo\]",
        ),
        (
            TWO_HEADS.replace("filters=16", "filters=170").replace("classes=3", "classes=80"),
            TWO_HEADS,
            "too long.*80 classes: set filters=170",
        ),
        (f"{NET} [conn] output=7 [softmax]", f"{NET} [conn] output=3 [softmax]", "output=7"),
        (TWO_HEADS.replace("channels=3", "channels=1"), TWO_HEADS, "channels=1"),
    ],
)
def test_the_cfg_that_would_fit_is_named(make, trained, given, message):
    weights, cfg = make(trained, "trained")[1], make(given)[0]
    with pytest.raises(WeightsError, match=message):
        dn2onnx.convert(cfg, weights)
    result = cli("inspect", cfg, weights)
    assert result.exit_code == 2 and "BFLOPs" in result.stdout and "fits exactly" in result.stderr


def test_swapped_files(make):
    with pytest.raises(Dn2OnnxError, match="swapped"):
        dn2onnx.convert(*reversed(make(TWO_HEADS)))


@pytest.mark.parametrize(
    ("name", "value", "message"),
    [("weights", np.nan, "NaN"), ("bias", -np.inf, "infinite"), ("variance", -1e-5, "negative")],
)
def test_diverged_training(make, name, value, message):
    sources = make(TWO_HEADS, edit=lambda params: params[2][name].put(3, value))
    with pytest.raises(WeightsError, match=f"layer 2 .*{message}.*diverged"):
        dn2onnx.convert(*sources)


@pytest.mark.parametrize("dialect", ["alexeyab", "pjreddie-cpu"])
def test_a_denormal_variance_counts_as_zero(make, out, dialect):
    sources = make(f"{NET} {CONV}", edit=lambda params: params[0]["variance"].put(3, -7e-44))
    assert dn2onnx.convert(*sources, out, dialect=dialect).verification


def test_weights_are_found_beside_the_cfg(make, tmp_path, out):
    cfg, weights = make(TWO_HEADS)
    weights = weights.rename(tmp_path / "net_final.weights")
    assert dn2onnx.convert(cfg, output=out).weights == weights
    (tmp_path / "net_retrained.weights").touch()
    with pytest.raises(FileError, match=r"several models.*\n.*net_final.*\n.*net_retrained"):
        dn2onnx.convert(cfg, output=out)


@pytest.mark.parametrize(
    ("text", "trained_by", "version", "reason"),
    [
        (TWO_HEADS, "pjreddie", ORIGINAL, "header 0.2.0"),
        (TWO_HEADS, "alexeyab", FORK, "header 0.2.5"),
        (TWO_HEADS, "alexeyab", OLD, "guessed"),
        (f"{TWO_HEADS} scale_x_y=1.1", "alexeyab", ORIGINAL, "scale_x_y"),
        (f"{NET} {CONV} {CONV} [shortcut] from=0 alpha=2", "pjreddie", FORK, "alpha"),
        (f"{NET} [conv] activation=mish", "alexeyab", ORIGINAL, "only it can run"),
        (f"{NET} [l2norm]", "pjreddie", FORK, "only it can run"),
        (f"{NET} [batchnorm]", "alexeyab", OLD, "length"),
        (f"{NET} {CONV} {DOWN} [shortcut] from=0", "pjreddie", OLD, "unequal sizes"),
        (REGION, "pjreddie", ORIGINAL, "header"),
        (f"{REGION} focal_loss=1", "alexeyab", OLD, "focal_loss"),
    ],
)
def test_auto_dialect(make, text, trained_by, version, reason):
    summary = dn2onnx.inspect(*make(text, dialect=trained_by, version=version))
    assert summary.network.rules.dialect == trained_by
    assert reason in summary.dialect_reason and not summary.problem


@pytest.mark.parametrize(
    ("text", "version"),
    [
        (REGION, OLD),
        (f"{NET} {CONV} xnor=1", OLD),
        (f"{NET} {CONV} {DOWN} [shortcut] from=0", FORK),
    ],
)
def test_auto_stops_where_the_files_do_not_settle_the_numbers(make, out, text, version):
    sources = make(text, version=version)
    with pytest.raises(CfgError, match="choose --dialect pjreddie or --dialect alexeyab"):
        dn2onnx.convert(*sources, out)
    assert dn2onnx.convert(*sources, out, dialect="pjreddie").verification


def test_a_guessed_dialect_says_what_it_changes(make, out):
    shown = cli("convert", *make(TWO_HEADS, version=OLD), "-o", out).stdout
    assert "alexeyab (guessed" in shown and "alike" not in shown
    assert (
        "stretch pictures where --dialect pjreddie would letterbox" in shown and "--resize" in shown
    )


def test_alexeyab_reads_its_older_batchnorm_section(make, out):
    sources = make(f"{NET} [batchnorm] [conv] activation=leaky", dialect="pjreddie", version=FORK)
    assert dn2onnx.convert(*sources, out).metadata.options.dialect == "alexeyab"


def test_a_chosen_dialect_ignores_the_other_s_keys_aloud(make, tmp_path):
    (tmp_path / "a.cfg").write_text(cfg_text(f"{TWO_HEADS} scale_x_y=2"))
    with pytest.warns(Dn2OnnxWarning, match="pjreddie ignores scale_x_y=2"):
        assert (
            dn2onnx.inspect(tmp_path / "a.cfg", dialect="pjreddie").network.heads[1].scale_xy == 1
        )


def test_the_official_yolov3_tiny_gains_by_another_mask(tmp_path, out):
    cfg, weights = case("official/*/yolov3-tiny.cfg"), case("official/*/yolov3-tiny.weights")
    (note,) = dn2onnx.convert(cfg, weights, out).notes
    assert dn2onnx.inspect(cfg, weights).notes == [note]
    shipped = dn2onnx.evaluate(out, case("photos"))
    assert "mask=1,2,3" in shipped.notes[0]

    lines = cfg.read_text().split("\n")
    edit, number = re.findall(r"write (\S+) at .*:(\d+),", note)[0]
    lines[int(number) - 1] = edit
    (edited := tmp_path / "edited.cfg").write_text("\n".join(lines))
    mended = dn2onnx.evaluate(weights, case("photos"), cfg=edited)
    assert "mask" not in " ".join(mended.notes)
    assert f"from {100 * shipped.map50:.1f} to {100 * mended.map50:.1f}" in note


@pytest.mark.parametrize("batchnorm", ["fold", "keep"])
def test_variance_just_below_zero(make, out, batchnorm):
    def edit(params):
        values = {"bias": 0, "scale": [1, 1e-5], "mean": 0, "variance": [1, -9.9999e-6]}
        for name, value in (values | {"weights": 1}).items():
            params[0][name][...] = value

    layer = "[conv] batch_normalize=1 filters=2 activation=linear"
    sources = make(f"[net] width=1 height=1 channels=1 {layer}", edit=edit)
    assert dn2onnx.convert(*sources, out, dialect="pjreddie", batchnorm=batchnorm).verification
    output = run_onnx(out, np.ones((1, 1, 1, 1), np.float32))["output"]
    np.testing.assert_allclose(output[0], [0.999995, 0.9998], rtol=5e-5)
    with pytest.raises(WeightsError, match="negative variance"):
        dn2onnx.convert(*sources, out, dialect="pjreddie-cpu")


TRUNCATE_ON_IMPORT = """
import os, sys, dn2onnx
def truncate(event, arguments):
    if event == "import" and arguments[0] == "onnx":
        os.truncate(sys.argv[2], 0)
sys.addaudithook(truncate)
dn2onnx.convert(*sys.argv[1:])
"""


def test_rewrite_after_loading_gives_a_consistent_export(shapes, tmp_path, out):
    weights = SHAPES_FILES[1].copy(tmp_path / "shapes_last.weights")
    command = [sys.executable, "-c", TRUNCATE_ON_IMPORT, SHAPES_FILES[0], weights, out]
    subprocess.run(command, check=True)
    assert weights.stat().st_size == 0 and out.read_bytes() == shapes.read_bytes()


@pytest.mark.parametrize("byte_count", [1000, None], ids=["in progress", "complete"])
def test_rewrite_while_loading_is_an_error(make, out, monkeypatch, byte_count):
    cfg, weights = make(TWO_HEADS)
    os.utime(weights, (1, 1))
    read_bytes = files.read_bytes

    def read_and_rewrite(path, count):
        start = read_bytes(path, count)
        if path == weights:
            weights.write_bytes(next_checkpoint[:byte_count])
        return start

    next_checkpoint = make(TWO_HEADS, "next", seed=1)[1].read_bytes()
    monkeypatch.setattr(files, "read_bytes", read_and_rewrite)
    with pytest.raises(WeightsError, match="run the command again"):
        dn2onnx.convert(cfg, weights, out)
    assert not out.exists()


@pytest.mark.parametrize("byte_count", [0, 4096])
def test_incomplete_save_is_named_as_a_possible_cause(make, out, byte_count):
    cfg, weights = make(TWO_HEADS)
    os.truncate(weights, byte_count)
    assert "still writing" in cli("convert", cfg, weights, "-o", out).stderr
    os.utime(weights, (1, 1))
    assert "still writing" not in cli("convert", cfg, weights, "-o", out).stderr
