"""The speed of exported networks, beside ncnn and OpenCV 4."""

import os
import re
import shutil
import statistics
from collections.abc import Callable
from functools import partial
from pathlib import Path

import cv2
import matplotlib.pyplot as plt
import numpy as np

import dn2onnx
from benchmarks import ncnn_peer
from dn2onnx import images, reference, runtimes
from dn2onnx.commands.bench import time_in_turns
from dn2onnx.darknet.model import load_model
from dn2onnx.outline import read_outline
from tests.support.synthetic import write_weights

SIDE, CALIBRATION_PICTURES = 416, 32
NCNN = "ncnn"
RUNTIMES = {"onnxruntime": "onnxruntime", "openvino": "OpenVINO"}
CHARTED = [f"{precision}, {name}" for precision in ("fp32", "int8") for name in RUNTIMES.values()]


def sized_model(cfg: Path, scratch: Path) -> tuple[Path, Path]:
    """A copy at the benchmark's size, with the weights beside it or else with seeded ones."""
    text = re.sub(r"(?m)^(width|height|batch|subdivisions)\s*=.*\n", "", cfg.read_text())
    copy, trained = scratch / "model.cfg", cfg.with_suffix(".weights")
    copy.write_text(text.replace("[net]", f"[net]\nwidth={SIDE}\nheight={SIDE}"))
    return copy, trained if trained.exists() else write_weights(copy, copy.with_suffix(".weights"))


def calibration_folder(photos: list[Path], scratch: Path) -> Path:
    folder = scratch / "calibration"
    shutil.rmtree(folder, ignore_errors=True)
    folder.mkdir()
    for photo in photos[:CALIBRATION_PICTURES]:
        shutil.copy(photo, folder)
    return folder


def median_times(jobs: dict[str, Callable[[], object]], rounds: int) -> dict[str, float]:
    """Each turn runs twice and times the second, when the last contestant's threads are idle."""
    os.sync()  # writing the files back would take a core
    times = time_in_turns([job for job in jobs.values() for _ in range(2)], rounds)
    return dict(zip(jobs, map(statistics.median, times[1::2]), strict=True))


def running(path: Path, x: np.ndarray, runtime: str = "onnxruntime") -> partial[list[np.ndarray]]:
    runner = runtimes.load(runtimes.Program(path, read_outline(path)), runtimes.Device(runtime))
    return partial(runner.run, {"images": x})


def time_network(cfg: Path, photos: Path, scratch: Path, rounds: int) -> dict[str, float]:
    """Median milliseconds for one picture, up to the raw heads."""
    sources = sized_model(cfg, scratch)
    calibration = calibration_folder(images.find_pictures(photos), scratch)
    x = np.random.default_rng(0).random((1, 3, SIDE, SIDE), np.float32)

    def exported(runs_in: str = "onnxruntime", **options: object) -> partial[list[np.ndarray]]:
        path = scratch / "model.onnx"
        dn2onnx.convert(*sources, path, head="raw", verify=False, **options)
        return running(path, x, runs_in)

    model, net = load_model(*sources), cv2.dnn.readNetFromDarknet(*map(str, sources))

    def in_opencv() -> object:
        net.setInput(x)
        return net.forward([f"conv_{index}" for index in model.network.outputs])

    jobs = {NCNN: ncnn_peer.load(sources, x, scratch), "OpenCV 4": in_opencv, "Default": exported()}
    for theirs, expected in zip(jobs[NCNN](), reference.run(model, x), strict=True):
        np.testing.assert_allclose(theirs, expected[0], atol=1e-2 * expected.std())
    for precision, folder in (("fp32", None), ("int8", calibration)):
        for target, name in RUNTIMES.items():
            options = {"target": target, "precision": precision, "calibration": folder}
            jobs[f"{precision}, {name}"] = exported(target, **options)
    return median_times(jobs, rounds)


def row(name: str, times: dict[str, float]) -> dict[str, str]:
    ratios = {kind: f"{times[NCNN] / ms:.2f}×" for kind, ms in times.items()}
    return {"Network": name, **ratios, NCNN: f"{times[NCNN]:.1f} ms"}


def draw_chart(times: dict[str, dict[str, float]], path: Path) -> None:
    plt.rcParams.update({"svg.fonttype": "none", "svg.hashsalt": "dn2onnx"})
    figure, axes = plt.subplots(figsize=(1 + 1.3 * len(times), 3.4), layout="constrained")
    colors = ("#9ecae1", "#2171b5", "#fdbe85", "#e6821e")
    for number, (kind, color) in enumerate(zip(CHARTED, colors, strict=True)):
        places = np.arange(len(times)) + (number - 1.5) * 0.21
        ratios = [own[NCNN] / own[kind] for own in times.values()]
        axes.bar_label(axes.bar(places, ratios, 0.2, label=kind, color=color), fmt="%.1f", size=8)
    axes.axhline(1, color="black", linewidth=0.6)
    axes.set(xticks=range(len(times)), xticklabels=times, ylabel="Speed over ncnn in fp32")
    axes.spines[["top", "right"]].set_visible(False)
    figure.legend(loc="outside upper center", ncols=len(CHARTED), frameon=False)
    figure.savefig(path, metadata={"Date": None, "Creator": None})
