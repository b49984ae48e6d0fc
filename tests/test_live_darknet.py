"""Debian's darknet package, run live."""

import os
import shutil
import subprocess
import sys
from pathlib import Path

import numpy as np
import pytest

import dn2onnx
from dn2onnx.darknet.model import load_model
from dn2onnx.options import Options
from dn2onnx.reference.training import roll, train_forward
from tests.support import darknet_oracle
from tests.support.needs import need
from tests.support.networks import CONV, DOWN
from tests.support.paths import SAMPLE, SHAPES, SHAPES_FILES
from tests.support.running import noise, run_onnx, run_steps


@pytest.fixture(autouse=True)
def installed():
    need(Path(darknet_oracle.LIBRARY).exists(), "Debian's darknet package")


def oracle(task, sources, x, output):
    np.save(inputs := output.with_name("x.npy"), x)
    command = [sys.executable, darknet_oracle.__file__, task, *sources, inputs, output]
    subprocess.run(command, check=True, capture_output=True)
    return output


def test_a_yolov2_passthrough(make, tmp_path, out):
    layers = f"{DOWN} {CONV} [maxpool] size=2 stride=2 {CONV} [route] layers=1 [reorg] stride=2"
    sources = make(f"[net] width=48 height=32 channels=3 {layers} [route] layers=-1,3 {CONV}")
    dn2onnx.convert(*sources, out, dialect="pjreddie-cpu")
    x = noise(1, 3, 32, 48)
    expected = np.load(oracle("predict", sources, x, tmp_path / "y.npy"))
    np.testing.assert_allclose(run_onnx(out, x)["output"].ravel(), expected, atol=2e-5)


def test_darknet_finds_the_same_shapes(tmp_path, out):
    shutil.copytree(SHAPES, tmp_path, dirs_exist_ok=True)
    (tmp_path / "list").write_text("sample.png\n" * 4)  # it loads four at a time
    (tmp_path / "a.data").write_text("classes=3\nnames=shapes.names\nvalid=list\nresults=.\n")
    command = [
        "darknet",
        "detector",
        "valid",
        "a.data",
        "shapes.cfg",
        "shapes.weights",
        "-out",
        "_",
    ]
    environment = os.environ | {"QT_QPA_PLATFORM": "offscreen"}
    subprocess.run(command, cwd=tmp_path, env=environment, check=True, capture_output=True)
    theirs = {
        (name, *map(float, line.split()[1:]))
        for name in ("circle", "square", "triangle")
        for line in (tmp_path / f"_{name}.txt").read_text().splitlines()
    }
    theirs = sorted((row for row in theirs if row[1] > 0.25), key=lambda row: -row[1])

    ours = dn2onnx.Detector(dn2onnx.convert(*SHAPES_FILES, out, dialect="pjreddie-cpu").output)(
        SAMPLE
    )
    assert [found.name for found in ours] == [row[0] for row in theirs] and len(ours) == 5
    np.testing.assert_allclose([d.score for d in ours], [row[1] for row in theirs], atol=1e-4)
    np.testing.assert_allclose(
        [d.box for d in ours], [np.subtract(row[2:], 1) for row in theirs], atol=0.02
    )


def test_batch_norm_in_training(make, tmp_path):
    net = "[net] batch=4 width=6 height=4 channels=3 learning_rate=0 momentum=0 decay=0"
    sources = make(f"{net} {CONV} [maxpool] stride=2 {CONV} {CONV} [cost]", dialect="pjreddie-cpu")
    x, model = noise(3, 4, 3, 4, 6), load_model(*sources, Options(dialect="pjreddie-cpu"))
    saved = oracle("train", sources, np.concatenate(x), tmp_path / "after.weights")
    rolling = model.statistics
    for batch in x:
        rolling = roll(rolling, train_forward(model, batch)[1])
    assert np.abs(rolling - model.statistics).max() > 0.01
    np.testing.assert_allclose(
        rolling, load_model(sources[0], saved).statistics, atol=1e-6, rtol=1e-6
    )


def test_a_crnn_takes_the_width_for_the_height(make, tmp_path, out):
    wide = "[convolutional] filters=8 size=9 pad=1"  # a [crnn] reserves no workspace of its own
    crnn = "[crnn] hidden_filters=3 output_filters=4 batch_normalize=1 activation=leaky"
    sources = make(f"[net] width=12 height=6 channels=3 {wide} {crnn} {CONV}", dialect="pjreddie")
    dn2onnx.convert(*sources, out, dialect="pjreddie-cpu")
    x = noise(3, 1, 3, 6, 12)
    expected = np.load(oracle("predict", sources, x, tmp_path / "y.npy"))
    np.testing.assert_allclose(run_steps(out, x)[-1][0].ravel(), expected, atol=2e-5)
