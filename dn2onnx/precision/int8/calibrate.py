"""Measures the range of every tensor on the calibration pictures."""

from collections import defaultdict
from dataclasses import replace

import numpy as np

from dn2onnx import reference
from dn2onnx.darknet.layers import Layer
from dn2onnx.darknet.layers.base import INPUT
from dn2onnx.darknet.weights import Array, Params
from dn2onnx.errors import FileError
from dn2onnx.feeding import read_tensor
from dn2onnx.precision.base import Job
from dn2onnx.precision.int8.quantize import Calibration, Seen, is_plain_convolution
from dn2onnx.reference.activations import ACTIVATIONS
from dn2onnx.reference.recurrent import Step, advance

_SETTLING_STEPS = 5  # a recurrent network sees each picture as a still scene, while its state fills


class _Ranges:
    """Each channel's extremes and mean, by layer and picture."""

    def __init__(self) -> None:
        self._rows: dict[int, list[Array]] = defaultdict(list)

    def note(self, index: int, y: Array) -> None:
        channels = y.reshape(y.shape[1], -1)
        row = np.stack([channels.min(axis=1), channels.max(axis=1), channels.mean(axis=1)])
        if not np.isfinite(row).all():
            raise OverflowError
        self._rows[index].append(row)

    def seen(self) -> dict[int, Seen]:
        return {index: Seen(*np.stack(rows, axis=1)) for index, rows in self._rows.items()}


def measure_ranges(job: Job) -> Calibration:
    model, pictures = job.model, job.pictures
    outputs, sums = _Ranges(), _Ranges()

    def compute(layer: Layer, params: Params, *inputs: Array) -> Step:
        if is_plain_convolution(layer):
            y = reference.forward(replace(layer, activation="linear"), params, *inputs)
            sums.note(layer.index, y)
            step = Step(ACTIVATIONS[layer.activation](y), [])
        else:
            step = advance(layer, params, *inputs)
        outputs.note(layer.index, step.output)
        return step

    for done, picture in enumerate(pictures, start=1):
        x = read_tensor(picture, model.network, job.options)[None]
        outputs.note(INPUT, x)
        states: list[Array] = []
        try:
            for _ in range(_SETTLING_STEPS if model.network.states else 1):
                _, states = reference.time_step(model.with_states(states), x, compute)
        except OverflowError:
            raise FileError(f"{picture}: the network overflows on this picture") from None
        job.progress("measuring ranges", done, len(pictures))
    return Calibration(outputs.seen(), sums.seen())
