"""Finds the layers that int8 would harm, by running trial exports."""

from collections.abc import Collection, Sequence
from typing import NamedTuple

import numpy as np

from dn2onnx import export, layouts, runtimes, writing
from dn2onnx.darknet.layers import Layer
from dn2onnx.darknet.network import Network
from dn2onnx.darknet.weights import Array
from dn2onnx.feeding import read_tensor
from dn2onnx.options import Options, Traits
from dn2onnx.outline import read_outline
from dn2onnx.precision.base import Job
from dn2onnx.precision.int8.plan import Int8
from dn2onnx.precision.int8.quantize import Quantization
from dn2onnx.progress import Progress

_SPLITS, _SPLITS_IF_LARGE = 20, 10
_TRIAL_WORK = 3 * 10**10  # multiply-adds: a large network averages enough noise in few pictures
_MOST_PICTURES = 24
_VALUE_COST = 64  # multiply-adds, for each value that a layer reads or writes
_LEAST_SHARE = 0.81  # of the multiply-adds, left in int8 unless a layer is ruinous there
_HARMLESS_NOISE, _RUINOUS_NOISE = 0.007, 0.05  # in the outputs, as shares of their variance
_FAIR_NOISE = 0.2  # what all of a network's time is worth, and a layer's by its share


class _Run(NamedTuple):
    """Neighbouring layers, and the noise that they add when they alone are in int8."""

    noise: float
    layers: Sequence[Layer]


class _Trials:
    def __init__(self, job: Job, numbers: Quantization) -> None:
        network = job.model.network
        fewest = 1 if network.heads else 2  # a classifier's outputs vary only between pictures
        count = np.clip(_TRIAL_WORK // (_time(network.live) + 1), fewest, _MOST_PICTURES)
        self._tensors = [read_tensor(x, network, job.options) for x in job.pictures[:count]]
        self._job, self._numbers = job, numbers
        self._exact = self._outputs([])
        means = [x.mean(axis=(0, *range(2, x.ndim)), keepdims=True) for x in self._exact]
        self._variance = _squared_distance(self._exact, means) or np.inf

    def noise(self, layers: Sequence[Layer]) -> float:
        return _squared_distance(self._outputs(layers), self._exact) / self._variance

    def _outputs(self, layers: Sequence[Layer]) -> list[Array]:
        network = self._job.model.network
        options = Options(head="raw", size=network.size)
        interface = layouts.RAW.interface(options, network)
        trial = export.build_model(Int8(self._numbers, layers), options, interface, Traits())
        with writing.scratch_folder(self._job.scratch) as folder:
            path = folder / "trial.onnx"
            export.write(trial, {}, path)
            program = runtimes.Program(path, read_outline(path), is_brief=len(self._tensors) == 1)
            runner = runtimes.load(program, runtimes.Device())
            zeros = {
                port.name: np.zeros((1, *shape), np.float32)
                for port, (_, shape) in zip(interface.states, network.states, strict=True)
            }
            feeds = ({interface.input.name: x[None], **zeros} for x in self._tensors)
            runs = [runner.run(feed)[: len(interface.results)] for feed in feeds]
            del runner  # Windows removes no file that is still mapped
        return [np.concatenate(parts) for parts in zip(*runs, strict=True)]


def sturdy_layers(job: Job, numbers: Quantization) -> Sequence[Layer]:
    layers, trials = numbers.candidates, _Trials(job, numbers)
    whole = _Run(trials.noise(layers), layers)
    if whole.noise <= _HARMLESS_NOISE:
        return layers
    return _without_fragile(layers, _split(whole, trials, job.progress), job.model.network)


def _split(whole: _Run, trials: _Trials, progress: Progress) -> list[_Run]:
    """Noise adds up, so halving the noisiest run homes in on fragile layers.

    The number of trials is bounded, so the time grows with the network and not with its square.
    """
    most = _SPLITS if _time(whole.layers) < _TRIAL_WORK else _SPLITS_IF_LARGE
    runs, splits = [whole], min(most, len(whole.layers) - 1)
    for done in range(1, splits + 1):
        worst = max((run for run in runs if len(run.layers) > 1), key=lambda run: run.noise)
        middle = len(worst.layers) // 2
        first, second = worst.layers[:middle], worst.layers[middle:]
        first_noise = trials.noise(first)
        # What is left of a sum is good enough, unless the first half takes most of it.
        if first_noise > 0.6 * worst.noise:
            second_noise = trials.noise(second)
        else:
            second_noise = worst.noise - first_noise
        runs.remove(worst)
        runs += [_Run(first_noise, first), _Run(second_noise, second)]
        progress("finding fragile layers", done, splits)
    return runs


def _without_fragile(layers: Sequence[Layer], runs: list[_Run], network: Network) -> list[Layer]:
    """Drops the runs whose noise is not worth the time that int8 saves in them."""
    kept, noise_left = list(layers), sum(run.noise for run in runs)
    # int8 speeds up arithmetic, so it is worth less noise in a network that has little.
    price = _FAIR_NOISE * _work(layers) / _time(layers)
    for run in sorted(runs, key=lambda run: -run.noise / _work(run.layers)):
        dropped = {layer.index for layer in run.layers}
        rest = [layer for layer in kept if layer.index not in dropped]
        is_too_noisy = run.noise > price * _time(run.layers) / _time(layers)
        is_affordable = _work(rest) >= _LEAST_SHARE * _work(network.live)
        is_worth_it = is_too_noisy and noise_left > _HARMLESS_NOISE
        if run.noise > _RUINOUS_NOISE or (is_worth_it and is_affordable):
            kept, noise_left = rest, noise_left - run.noise
    return kept


def _squared_distance(a: Sequence[Array], b: Sequence[Array]) -> float:
    return sum(float(np.square(x - y, dtype=np.float64).sum()) for x, y in zip(a, b, strict=True))


def _time(layers: Collection[Layer]) -> int:
    """In multiply-adds. A first layer has few of those, and many values to move and convert."""
    return _work(layers) + _VALUE_COST * sum(x.input.size + x.output.size for x in layers)


def _work(layers: Collection[Layer]) -> int:
    return sum(layer.multiply_adds for layer in layers)
