"""The speed of whole jobs: a conversion, and detection from JPEG files and from camera frames."""

import os
import statistics
from collections.abc import Iterator
from pathlib import Path

import cv2
import numpy as np

import dn2onnx
from benchmarks.networks import calibration_folder, median_times, running, sized_model
from benchmarks.processes import COMMAND, Cost, run_python
from dn2onnx import images
from dn2onnx.commands.bench import time_in_turns
from dn2onnx.detection.pipeline import threads_for
from dn2onnx.detection.scoring import NMS_LIMIT, SCORE_THRESHOLD
from tests.support.networks import CONV, cfg_text
from tests.support.synthetic import write_weights

ROUNDS = 7


def _models(cfg: Path, scratch: Path) -> Iterator[tuple[str, Path, Path]]:
    """The model, and plain stacks with ten times its layers and ten times its weights."""
    copy, weights = sized_model(cfg, scratch)
    network = dn2onnx.inspect(copy).network
    yield cfg.stem, copy, weights
    narrow, wide = (CONV.replace("filters=8", f"filters={count}") for count in (64, 2048))
    blocks = len(network.layers) * 10 // 3
    for name, layers in {
        "Ten times the layers": f"{narrow} " + f"{narrow} {narrow} [shortcut] from=-3 " * blocks,
        "Ten times the weights": f"{wide} " * (1 + round(10 * network.parameters / (9 * 2048**2))),
    }.items():
        copy.write_text(cfg_text(f"[net] width=8 height=8 channels=3 {layers}"))
        yield name, copy, write_weights(copy, copy.with_suffix(".weights"))


def time_conversions(cfg: Path, scratch: Path) -> Iterator[dict[str, str]]:
    for name, *sources in _models(cfg, scratch):
        output, runs = scratch / "converted.onnx", []
        arguments = ("convert", *sources, "-o", output, "--no-verify")
        os.sync()  # or the disk is still busy with the weights that were just generated
        for _ in range(ROUNDS):
            importing = run_python("import onnx").seconds
            for file in scratch.glob(f"{output.name}*"):
                file.unlink()
            runs.append((importing, *run_python(COMMAND, *arguments)))
        importing, converting, peak = map(statistics.median, zip(*runs, strict=True))
        yield {
            "Model": name,
            "Layers": f"{len(dn2onnx.inspect(sources[0]).network.layers):,}",
            "Weights": f"{sources[1].stat().st_size / 1e6:,.0f} MB",
            "Time": f"{converting:.2f} s",
            "Over `import onnx`": f"{converting / importing:.2f}×",
            "Peak memory": f"{peak:,.0f} MB",
        }


def time_checks(cfg: Path, photos: Path, scratch: Path) -> Iterator[dict[str, str]]:
    """Whole commands, with and without their check."""
    sources, output = sized_model(cfg, scratch), scratch / "checked.onnx"
    calibration = calibration_folder(images.find_pictures(photos), scratch)
    dn2onnx.convert(*sources, output, verify=False)
    inference = dn2onnx.bench(output, rounds=ROUNDS)[0].median_ms / 1000

    def cost(rounds: int, *options: object) -> Cost:
        runs = []
        for _ in range(rounds):
            output.unlink()
            runs.append(run_python(COMMAND, "convert", *sources, "-o", output, *options))
        return Cost(*map(statistics.median, zip(*runs, strict=True)))

    for name, rounds, options in (
        ("Default", 5, ()),
        ("`--target onnxruntime`", 3, ("--target", "onnxruntime")),
        ("`--precision int8`", 1, ("--precision", "int8", "--calibration", calibration)),
    ):
        bare, checked = cost(rounds, *options, "--no-verify"), cost(rounds, *options)
        yield {
            cfg.stem: name,
            "`--no-verify`": f"{bare.seconds:.1f} s",
            "In inferences": f"{bare.seconds / inference:.0f}",
            "Checked": f"{checked.seconds:.1f} s",
            "Ratio": f"{checked.seconds / bare.seconds:.1f}×",
            "Peak memory": f"{checked.peak_mb:,.0f} MB",
        }


def measure_batches(cfg: Path, scratch: Path) -> Iterator[dict[str, str]]:
    output = scratch / "batched.onnx"
    for batch in (1, 64, 256):
        checking = run_python(COMMAND, "convert", cfg, "-o", output, "--batch", batch)
        running_it = run_python(COMMAND, "bench", output, "--rounds", 2)
        yield {
            "`--batch`": str(batch),
            "Peak of `convert`": f"{checking.peak_mb:,.0f} MB",
            "Peak of running the file": f"{running_it.peak_mb:,.0f} MB",
        }


def time_frame(cfg: Path, photos: Path, scratch: Path) -> dict[str, str]:
    """A photograph, enlarged to 1080p."""
    frame = cv2.resize(images.read_picture(images.find_pictures(photos)[0]), (1920, 1080))

    def exported(**options: object) -> Path:
        path = scratch / "frame.onnx"
        return dn2onnx.convert(cfg, output=path, resize="stretch", verify=False, **options).output

    detector, whole = dn2onnx.Detector(exported()), {"input": "image", "head": "nms"}
    opencv = cv2.dnn.DetectionModel(str(cfg.with_suffix(".weights")), str(cfg))
    opencv.setInputParams(1 / 255, detector.size)
    tensor = np.zeros((1, *detector.metadata.input_shape), np.float32)
    jobs = {
        "bare": running(exported(head="raw"), tensor),
        "default": running(exported(**whole), frame[None]),
        "tuned": running(exported(target="onnxruntime", **whole), frame[None]),
        "opencv": lambda: opencv.detect(frame, detector.score_threshold, NMS_LIMIT),
        "detector": lambda: detector(frame),
    }
    ms = median_times(jobs, 100)
    return {
        "Model": cfg.stem,
        "Bare network": f"{ms['bare']:.1f} ms",
        "Whole graph": f"{ms['default'] / ms['bare']:.2f}×",
        "With `--target onnxruntime`": f"{ms['tuned'] / ms['bare']:.2f}×",
        "`Detector`'s speed over OpenCV 4": f"{ms['opencv'] / ms['detector']:.2f}×",
    }


def time_detection(cfg: Path, photos: Path, scratch: Path) -> dict[str, str]:
    result = dn2onnx.convert(cfg, output=scratch / "detector.onnx", resize="stretch", verify=False)
    paths, threshold = images.find_pictures(photos), result.metadata.options.score_threshold
    opencv = cv2.dnn.DetectionModel(str(result.weights), str(cfg))
    opencv.setInputParams(1 / 255, result.metadata.size, swapRB=True)
    single = dn2onnx.Detector(result.output)
    streaming = dn2onnx.Detector(result.output, threads=threads_for(len(paths)))

    def in_opencv(threshold: float) -> list[object]:
        return [opencv.detect(cv2.imread(str(path)), threshold, NMS_LIMIT) for path in paths]

    jobs = [
        lambda: in_opencv(threshold),
        lambda: [single(path) for path in paths],
        lambda: [streaming.describe(x.found, (1, 1)) for x in streaming.stream(paths)],
        lambda: in_opencv(SCORE_THRESHOLD),
        lambda: dn2onnx.evaluate(result.output, photos),
    ]
    theirs, one, many, theirs_low, scoring = map(statistics.median, time_in_turns(jobs, ROUNDS))
    ratios = {"`Detector`": theirs / one, "`detect`": theirs / many, "`eval`": theirs_low / scoring}
    cells = {kind: f"{ratio:.2f}×" for kind, ratio in ratios.items()}
    return {"Model": cfg.stem, "OpenCV 4": f"{theirs / len(paths):.1f} ms", **cells}
