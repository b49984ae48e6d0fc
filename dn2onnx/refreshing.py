"""Re-estimates batch norm's rolling statistics from unlabelled pictures."""

import math
from collections.abc import Iterator
from itertools import islice
from pathlib import Path

import numpy as np

from dn2onnx.darknet.model import Model
from dn2onnx.darknet.weights import Array
from dn2onnx.errors import FileError, OptionError
from dn2onnx.feeding import read_tensor
from dn2onnx.images.samples import distinct, shuffled_pictures
from dn2onnx.options import Options
from dn2onnx.progress import Progress
from dn2onnx.reference.training import estimate_statistics

_BATCH, _LEAST_BATCH = 16, 3
_BATCH_VALUES = 2**27  # in the largest layer, past which a batch shrinks
_LEAST_PICTURES = 16  # fewer cost a sound model more than a point of mAP; see docs/scoring.md


def refresh(model: Model, options: Options, folder: Path, progress: Progress) -> tuple[Model, int]:
    """Also returns the number of pictures."""
    network = model.network
    if network.states:
        raise OptionError(
            f"--refresh-batchnorm: {network.cfg.path} is recurrent, so its statistics come from "
            "sequences, which a folder of pictures does not give"
        )
    if not model.normalized:
        raise OptionError(f"--refresh-batchnorm: {network.cfg.path} has no batch norm")
    # Neighbouring files are often frames of one scene, and a batch of those varies too little.
    pictures = shuffled_pictures(folder)
    if (count := len(list(islice(distinct(pictures), _LEAST_PICTURES)))) < _LEAST_PICTURES:
        raise FileError(
            f"{folder}: batch norm's statistics need at least {_LEAST_PICTURES} different "
            f"pictures, and those of {count} would spoil the model"
        )
    batch = int(np.clip(_BATCH_VALUES // network.max_output_size, _LEAST_BATCH, _BATCH))

    def batches() -> Iterator[Array]:
        for part in np.array_split(range(len(pictures)), math.ceil(len(pictures) / batch)):
            progress("refreshing batch norm", int(part[0]), len(pictures))
            yield np.stack([read_tensor(pictures[index], network, options) for index in part])
        progress("refreshing batch norm", len(pictures), len(pictures))

    statistics = estimate_statistics(model, batches())
    if not np.isfinite(statistics).all():
        raise FileError(f"{folder}: the network overflows on these pictures")
    return model.with_statistics(statistics), len(pictures)
