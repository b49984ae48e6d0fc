"""Latency of ONNX files, side by side."""

import statistics
import time
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from functools import partial
from pathlib import Path

import numpy as np

from dn2onnx import files, limits, runtimes
from dn2onnx.darknet.weights import Array
from dn2onnx.errors import OptionError
from dn2onnx.metadata import ModelFile, open_model
from dn2onnx.options import RunnerName, Size, SizeLike, parse_size, whole
from dn2onnx.outline import Port
from dn2onnx.progress import Progress, no_progress

_WARM_UP_ROUNDS = 3


@dataclass(frozen=True, kw_only=True)
class Timing:
    onnx: Path
    input_shape: tuple[int, ...]
    median_ms: float
    quartiles_ms: tuple[float, float]
    speedup: float  # over the first file
    runtime: str
    provider_share: float  # of the convolutions; the rest fell back to the CPU
    notes: list[str]


def bench(
    *onnx: files.PathLike,
    rounds: int = 30,
    size: SizeLike | None = None,
    batch: int = 1,
    runtime: RunnerName = "onnxruntime",
    provider: str = "cpu",
    threads: int = 0,
    progress: Progress = no_progress,
) -> list[Timing]:
    """`size` and `batch` fill in the sides that a file leaves dynamic."""
    rounds, batch = whole("rounds", rounds, 2, 10**6), whole("batch", batch, 1, limits.BATCH)
    given_size = None if size is None else parse_size("size", size)
    device = runtimes.device(runtime, provider, threads)
    models = [open_model(Path(path)) for path in onnx]
    runners = [runtimes.load(runtimes.Program(x.path, x.outline), device) for x in models]
    feeds = [_random_feed(model, batch, given_size) for model in models]
    jobs = [partial(runner.run, feed) for runner, feed in zip(runners, feeds, strict=True)]
    times = time_in_turns(jobs, rounds, progress)

    timings = []
    for model, runner, feed, own in zip(models, runners, feeds, times, strict=True):
        low, median, high = statistics.quantiles(own)
        timing = Timing(
            onnx=model.path,
            input_shape=feed[model.outline.inputs[0].name].shape,
            median_ms=median,
            quartiles_ms=(low, high),
            speedup=statistics.quantiles(times[0])[1] / median,
            runtime=runtime,
            provider_share=runner.placement.share,
            notes=list(runner.placement.notes),
        )
        timings.append(timing)
    return timings


def time_in_turns(
    jobs: Sequence[Callable[[], object]], rounds: int, progress: Progress = no_progress
) -> list[list[float]]:
    """Milliseconds for each job. Taking turns spreads the machine's moods evenly over them."""
    for _ in range(_WARM_UP_ROUNDS):
        for job in jobs:
            job()
    times: list[list[float]] = [[] for _ in jobs]
    for done in range(1, rounds + 1):
        for job, own in zip(jobs, times, strict=True):
            start = time.perf_counter()
            job()
            own.append(1000 * (time.perf_counter() - start))
        progress("timing", done, rounds)
    return times


def _random_feed(model: ModelFile, batch: int, size: Size | None) -> dict[str, Array]:
    if size is None and model.metadata:
        size = model.metadata.size
    feed = {}
    ports = model.outline.inputs[:1] if model.is_recurrent else model.outline.inputs
    for port in ports:
        if port.dtype == "?":
            raise OptionError(f"{model.path}: its input {port.name} is not an array of numbers")
        values = np.random.default_rng(0).random(_shape(model, port, batch, size), np.float32)
        feed[port.name] = (values * 255 if port.dtype == "uint8" else values).astype(port.dtype)
    if model.metadata and model.is_recurrent:
        (x,) = feed.values()
        shapes = model.metadata.state_shapes(size or model.metadata.size)
        return model.feed(x, [np.zeros((len(x), *shape), np.float32) for shape in shapes])
    return feed


def _shape(model: ModelFile, port: Port, batch: int, size: Size | None) -> list[int]:
    """A free first side is the batch, and two more are the height and the width."""
    fillers = []
    if port.shape and isinstance(port.shape[0], str):
        fillers.append(batch)
    if free := [side for side in port.shape[1:] if isinstance(side, str)]:
        if len(free) != 2 or size is None:
            raise OptionError(f"{model.path}: its input is {port}; give the sides with --size")
        fillers += [size.height, size.width]
    return [side if isinstance(side, int) else fillers.pop(0) for side in port.shape]
