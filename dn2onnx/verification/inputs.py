"""Chooses the pictures, and makes the file's inputs of them."""

from collections.abc import Iterable, Iterator
from itertools import starmap
from pathlib import Path

import numpy as np

from dn2onnx.darknet.layers.base import Shape
from dn2onnx.darknet.network import Network
from dn2onnx.darknet.weights import Array
from dn2onnx.errors import FileError
from dn2onnx.feeding import as_fed
from dn2onnx.images import read_picture
from dn2onnx.images.samples import seeded_picture
from dn2onnx.metadata import ModelFile
from dn2onnx.metadata.tensors import LETTERBOX_ZOOM
from dn2onnx.options import Options, Size
from dn2onnx.runtimes import Feed
from dn2onnx.verification import foreign
from dn2onnx.verification.steps import STEPS, Batch, in_sequences

_SMALL_NETWORK = 10**9  # multiply-adds


def batch_of(pictures: list[Array], options: Options, size: Size) -> Array:
    """The pictures fill the file's batch in turns."""
    slots = len(pictures) if options.batch == "dynamic" else options.batch
    fed = np.stack([as_fed(pixels, options, size) for pixels in pictures])
    return fed[np.arange(slots) % len(pictures)]


def given(
    paths: Iterable[Path], network: Network, options: Options, mirrored: bool = False
) -> Iterator[Batch]:
    """A file with a batch also gets the mirror image, so that its slots differ."""

    def batch(path: Path) -> Batch:
        pixels = read_picture(path, network.input.channels)
        pair = [np.fliplr(pixels), pixels] if mirrored else [pixels, np.fliplr(pixels)]
        return Batch(batch_of(pair[:1] if options.batch == 1 else pair, options, network.size), 1)

    return in_sequences(map(batch, paths), network)


def seeded(
    file: ModelFile, network: Network, options: Options, rng: np.random.Generator
) -> Iterator[Batch]:
    count = 1 if options.batch == 1 else 2

    def batch(size: Size, picture: Size) -> Batch:
        pictures = [seeded_picture(rng, picture, network.input.channels) for _ in range(count)]
        return Batch(batch_of(pictures, options, size), count)

    sizes, own = _seeded_sizes(network, options), network.size
    if branches_by_size(file, options):
        sizes.append((own, Size(own.width * 7 // 2 + 1, own.height * 3 + 2)))
    if LETTERBOX_ZOOM in file.outline.tensors:  # first, since synthetic boxes use the first input
        sizes.insert(0, (own, Size(own.width * 2, own.height)))
    if network.states:
        sizes = [pair for pair in sizes for _ in range(STEPS)]
    else:
        sizes *= _rounds(network)
    return in_sequences(starmap(batch, sizes), network)


def branches_by_size(file: ModelFile, options: Options) -> bool:
    """A tuned graph resizes large pictures in a way of their own."""
    is_open = options.input == "image" and not options.picture_size
    return is_open and "If" in file.outline.ops


def _rounds(network: Network) -> int:
    """A connected layer's weight meets one value in a picture, and that may be near 0.

    In a large network no single weight matters, and more pictures would take long.
    """
    has_single_uses = any(0 < layer.multiply_adds <= layer.parameters for layer in network.live)
    is_small = sum(layer.multiply_adds for layer in network.live) < _SMALL_NETWORK
    return 4 if has_single_uses and is_small else 1


def _seeded_sizes(network: Network, options: Options) -> list[tuple[Size, Size]]:
    """Sizes of the network, each with the size of its pictures."""
    own = network.size
    if options.size == "dynamic":
        other = Size(own.width + 2 * network.stride, own.height + network.stride)
        return [(own, own), (other, other)]
    if options.input == "image" and not options.picture_size:
        wide = Size(own.width * 3 // 2 + 3, own.height + 2)
        tall = Size(own.width * 2 // 3 + 1, own.height * 5 // 4 + 2)
        return [(own, wide), (own, tall)]
    return [(own, options.picture_size or own)]


def _is_channels_last(file: ModelFile) -> bool:
    return file.metadata is None and foreign.is_channels_last(file.outline.inputs[0])


def to_feed(file: ModelFile, batch: Batch) -> Feed:
    values = batch.values.transpose(0, 2, 3, 1) if _is_channels_last(file) else batch.values
    return file.feed(np.ascontiguousarray(values, file.outline.inputs[0].dtype), batch.states)


def from_feed(file: ModelFile, values: Array, *states: Array) -> Batch:
    batch = values.transpose(0, 3, 1, 2) if _is_channels_last(file) else values
    return Batch(batch, pictures=len({slot.tobytes() for slot in batch}), states=states)


def refuse_other_input(file: ModelFile, network: Network, options: Options) -> None:
    port = file.outline.inputs[0]
    if file.metadata is None:
        channels = port.shape[3] if _is_channels_last(file) else port.shape[1]
        fits = isinstance(channels, str) or channels == network.input.channels
    elif options.size == "dynamic":
        fits = file.metadata.input_shape.channels == network.input.channels
    else:
        fits = file.metadata.input_shape == network.input
    if not fits:
        raise FileError(
            f"{file.path}: takes {port}, but {network.cfg.path} describes an input of "
            f"{network.input}; is it the right cfg?"
        )
    states = [state.shape for state in file.metadata.states] if file.metadata else []
    sized = network.resized(file.metadata.size) if file.metadata and states else network
    if states != (meant := [shape for _, shape in sized.states]):
        raise FileError(
            f"{file.path}: carries {_listed(states)} from one call to the next, but "
            f"{network.cfg.path} carries {_listed(meant)}; is it the right cfg?"
        )


def _listed(shapes: Iterable[Shape]) -> str:
    return ", ".join(map(str, shapes)) or "nothing"
