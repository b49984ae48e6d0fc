"""Decides what [reorg] meant in training: Darknet's own order, or space-to-depth."""

import math
from collections.abc import Callable, Sequence
from contextlib import suppress
from itertools import islice
from pathlib import Path
from typing import NamedTuple

import numpy as np

from dn2onnx import files
from dn2onnx.darknet import activations, dataset, signs
from dn2onnx.darknet.layers import Layer
from dn2onnx.darknet.layers.weighted import Affine
from dn2onnx.darknet.model import Model
from dn2onnx.darknet.project import Project
from dn2onnx.darknet.weights import Array, Params
from dn2onnx.detection.truths import DataSet
from dn2onnx.errors import Dn2OnnxError, FileError
from dn2onnx.feeding import read_tensor
from dn2onnx.images import find_pictures
from dn2onnx.images.samples import shuffle
from dn2onnx.options import REORG_ORDERS, Options, ReorgOrder
from dn2onnx.progress import Progress
from dn2onnx.reference import walk
from dn2onnx.reference.training import train_layer

_PJREDDIE_VERSION = (0, 2, 0)
_MIN_BATCH, _MAX_BATCH = 4, 16
_BATCH_VALUES = 2**26  # in the largest layer, past which the batch shrinks
_MAX_UNREADABLE = 100  # images that are skipped before the search for a batch ends
# An order wins if its error is below both of these; see docs/darknet.md.
_MAX_ERROR, _MAX_ERROR_RATIO = 1.0, 0.87
_ENOUGH_FILTERS, _ENOUGH_IMAGES = 32, 12  # with fewer, chance moves the ratio more


class ReorgDecision(NamedTuple):
    """The order to use, and what the user should know about it."""

    order: ReorgOrder
    is_certain: bool
    notes: list[str]


def decide_reorg_order(
    model: Model, options: Options, find_images: Callable[[], Sequence[Path]], progress: Progress
) -> ReorgDecision:
    """Decide by a sure sign in the model's files, or else by its batch-norm statistics.

    Args:
        model: A model with an ambiguous [reorg]. Its own order is kept if nothing decides.
        options: Settled options, which say how images are resized.
        find_images: Returns images like those of training. It is called only if no sign decides.
        progress: Reports on running the images.
    """
    if sign := signs.find_space_to_depth_sign(model.network.cfg):
        return ReorgDecision("space-to-depth", True, [f"[reorg] is space-to-depth, since {sign}"])
    if _has_darknet_sign(model):
        return ReorgDecision("darknet", True, [])
    layer = _find_next_batchnorm(model)
    batch = _read_batch(model, options, find_images()) if layer else []
    evidence = "there are no images to test it on" if layer else "no batch norm follows it"
    if layer and batch:
        errors = _measure_errors(model, layer, np.stack(batch), progress)
        best, other = sorted(REORG_ORDERS, key=errors.__getitem__)
        evidence = (
            f"on {len(batch)} images, the batch-norm statistics of layer {layer.index} are off "
            f"by {errors[best]:.2f} in {best} order and {errors[other]:.2f} in {other} order"
        )
        shortfall = max(1, _ENOUGH_FILTERS / layer.filters) * max(1, _ENOUGH_IMAGES / len(batch))
        max_ratio = _MAX_ERROR_RATIO ** math.sqrt(shortfall)
        if errors[best] < min(_MAX_ERROR, max_ratio * errors[other]):
            return ReorgDecision(best, True, [f"took --reorg-order {best}: {evidence}"])
    order = model.network.rules.reorg_order
    note = f"assumed --reorg-order {order}: the files do not show it, and {evidence}"
    if order == "darknet":
        note += (
            ". A model trained in PyTorch, or by AlexeyAB's Darknet from 2018-03 to 2019-05, needs "
            "--reorg-order space-to-depth"
        )
    return ReorgDecision(order, False, [note])


def find_sample_images(directories: Sequence[Path], project: Project) -> list[Path]:
    """Return the images in the first of `directories`, or else the project's, if it has any."""
    if directories:
        return find_pictures(directories[0])
    with suppress(FileError):  # converting does not need a valid data set
        training_lists = [(data.find("train"), data.scope) for data in project.data_files]
        existing = [(path, scope) for path, scope in training_lists if path]
        if len(existing) == 1:
            images = dataset.read_list(*existing[0]).pictures
            if images and files.exists(images[0]):
                return images
    with suppress(FileError):
        if data_set := DataSet.open_validation_set(project):
            return data_set.pictures
    return []


def _has_darknet_sign(model: Model) -> bool:
    """Return whether pjreddie's Darknet saved it, or AlexeyAB's of 2018 could not run its cfg."""
    network = model.network.whole
    reversed_reorgs = [layer for layer in network.ambiguous_reorgs if layer.reverse]
    return (
        model.file.version == _PJREDDIE_VERSION
        or any(layer.input.channels % layer.stride**4 for layer in reversed_reorgs)
        or any(section.name == "reorg3d" for section in network.cfg.layers)
        or any(layer.activation not in activations.EVERYWHERE for layer in network.layers)
    )


def _find_next_batchnorm(model: Model) -> Affine | None:
    """Return the first layer with batch-norm statistics whose input depends on the order."""
    dependent = {layer.index for layer in model.network.ambiguous_reorgs}
    for layer in model.network.live:
        if not dependent.isdisjoint(layer.sources):
            if layer in model.normalized and isinstance(layer, Affine):
                return layer
            dependent.add(layer.index)
    return None


def _read_batch(model: Model, options: Options, images: Sequence[Path]) -> list[Array]:
    network = model.network
    batch_size = int(np.clip(_BATCH_VALUES // network.max_output_size, _MIN_BATCH, _MAX_BATCH))
    batch = []
    for path in islice(shuffle(images), batch_size + _MAX_UNREADABLE):
        with suppress(Dn2OnnxError):  # the result gives the number that were read
            batch.append(read_tensor(path, network, options))
        if len(batch) == batch_size:
            break
    return batch


def _measure_errors(
    model: Model, last: Affine, batch: Array, progress: Progress
) -> dict[ReorgOrder, float]:
    """Return for each order how far `last`'s statistics on the batch are from the stored ones.

    Earlier layers run in training mode, as they did when those were stored. That also cancels much
    of any difference between these images and the training set.
    """
    rules = model.network.rules._replace(until=last.index)
    networks = [model.with_rules(rules._replace(reorg_order=x)).network for x in REORG_ORDERS]
    errors = {}

    def step(layer: Layer, inputs: list[list[Array]]) -> list[Array]:
        """Each tensor is a list with one array for each order, or one that both share."""
        variants = [network.layers[layer.index] for network in networks]
        is_shared = variants[0] == variants[1] and all(len(x) == 1 for x in inputs)
        stored, outputs = model.params[layer.index], []
        for index in range(1 if is_shared else 2):
            y, measured = train_layer(variants[index], stored, *(x[index % len(x)] for x in inputs))
            outputs.append(y)
            if layer.index == last.index:
                errors[REORG_ORDERS[index]] = _compare_statistics(measured, stored)
        progress("testing the reorg order", layer.index + 1, last.index + 1)
        return outputs

    walk(networks[0], [batch], step)
    return errors


def _compare_statistics(measured: Params, stored: Params) -> float:
    """Return the RMS error over the filters, of means in standard deviations and log variances."""
    variance, expected = (x["variance"].clip(0) + 1e-5 for x in (measured, stored))
    errors = np.square(measured["mean"] - stored["mean"]) / expected
    errors += np.square(np.log(variance / expected)) / 2
    return float(np.sqrt(errors.mean()))
