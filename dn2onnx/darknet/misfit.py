"""Explains why a weights file does not fit a cfg."""

from collections.abc import Callable, Iterator, Sequence

from dn2onnx import limits
from dn2onnx.darknet.layers import Layer
from dn2onnx.darknet.layers.base import INPUT
from dn2onnx.darknet.layers.recurrent import Recurrent
from dn2onnx.darknet.layers.weighted import Connected, Convolution, Local
from dn2onnx.darknet.network import Network, build_network
from dn2onnx.darknet.weights import WeightsFile, explain_recent_write
from dn2onnx.errors import CfgError

type Changes = dict[int, dict[str, int]]


def explain_misfit(file: WeightsFile, network: Network, others: Sequence[Network]) -> str:
    """`others` are the same cfg as other dialects read it."""
    network = network.whole
    surplus = file.surplus(network)
    readings = [
        *(f"It fits dialect {other.rules.dialect}." for other in others if file.fits(other)),
        *_longer_or_no_header(file, surplus),
        *_class_count(file, network),
        *_channels(file, network),
        *_input_size(file, network),
    ]
    if surplus < 0:
        readings += _end_of_data(file, network, explained=bool(readings))
        readings += _narrow_header(file, surplus)
    advice = "Use the cfg that these weights were trained with: this one has fewer parameters."
    return (
        f"{file.path}: {abs(surplus):,} bytes too {'long' if surplus > 0 else 'short'} for "
        f"{network.cfg.path}, which needs {file.length - surplus:,}. "
        + (" ".join(readings) or advice)
        + (explain_recent_write(file.modified_ns) if surplus < 0 else "")
    )


def _longer_or_no_header(file: WeightsFile, surplus: int) -> Iterator[str]:
    other = file.header_bytes + surplus
    if other == 20:
        yield (
            f"It fits exactly with a 20-byte header, though version {file.version_text} has 16 "
            "bytes. If another exporter wrote it, set its fifth byte to 2."
        )
    elif other == 0:
        yield "It fits exactly without a header; put Darknet's 20 bytes in front."


def _narrow_header(file: WeightsFile, surplus: int) -> Iterator[str]:
    """Patching a file that was only cut short would shift every weight, and go unnoticed."""
    count_holds_a_bias = file.seen >= 2**32
    if file.header_bytes + surplus == 16 and (count_holds_a_bias or file.is_from_pytorch_yolov3):
        yield (
            "Compare its length with the original's. Only if they are equal: it fits exactly with "
            "a 16-byte header, as a 32-bit Darknet writes it, so set its fifth byte to 1."
        )


def _solve(file: WeightsFile, network: Network, changes: Callable[[int], Changes]) -> int | None:
    """The count whose changes make the file fit. Parameters grow linearly with each such count."""

    def surplus(count: int) -> int:
        cfg = network.cfg.edited(changes(count))
        return file.surplus(build_network(cfg, network.rules, network.size))

    try:
        at_one = surplus(1)
        step = at_one - surplus(2)
        count = 1 + at_one // step if step else 0
        return count if 0 < count <= limits.CHANNELS and not surplus(count) else None
    except CfgError:
        return None


def _producer(network: Network, index: int) -> Layer | None:
    """The layer that sets the depth of layer `index`."""
    while index != INPUT:
        layer = network.layers[index]
        if isinstance(layer, Convolution | Connected):
            return layer
        index = layer.sources[0] if layer.sources else INPUT
    return None


def _class_count(file: WeightsFile, network: Network) -> Iterator[str]:
    producers = [layer for index in network.outputs if (layer := _producer(network, index))]
    if len(producers) != len(network.outputs):
        return

    def changes(classes: int) -> Changes:
        depths = [head.input_for(classes) for head in network.heads] or [classes]
        edits = {head.index: {"classes": classes} for head in network.heads}
        for layer, depth in zip(producers, depths, strict=True):
            edits[layer.index] = {"output" if isinstance(layer, Connected) else "filters": depth}
        return edits

    if classes := _solve(file, network, changes):
        edits = []
        for index, values in sorted(changes(classes).items()):
            section = network.cfg.layers[index]
            where = f"in [{section.name}] at line {section.line}"
            edits += [f"{key}={value} {where}" for key, value in values.items()]
        yield f"It fits exactly with {classes} classes: set {', '.join(edits)}."


def _channels(file: WeightsFile, network: Network) -> Iterator[str]:
    channels = _solve(file, network, lambda count: {-1: {"channels": count}})
    if channels and channels <= 4:
        yield f"It fits exactly with channels={channels} in [net]."


def _input_size(file: WeightsFile, network: Network) -> Iterator[str]:
    sized = filter(_has_weights_for_each_pixel, network.layers)
    if layer := next((layer for layer in sized if layer.input.plane != (1, 1)), None):
        yield (
            f"Layer {layer.index} (line {layer.line}) fixes the input size: were the weights "
            f"trained at {network.input.width}x{network.input.height}?"
        )


def _has_weights_for_each_pixel(layer: Layer) -> bool:
    if isinstance(layer, Recurrent):
        return _has_weights_for_each_pixel(layer.parts[0].layer)
    return isinstance(layer, Connected | Local)


def _end_of_data(file: WeightsFile, network: Network, explained: bool) -> Iterator[str]:
    available = file.length - file.header_bytes
    start = 0
    for layer in network.layers:
        if start + 4 * layer.parameters > available:
            break
        start += 4 * layer.parameters
    where = f"layer {layer.index} ([{network.cfg.layers[layer.index].name}] at line {layer.line})"
    if available == 0:
        yield f"It holds a header and nothing else: the data ends before {where}."
    elif start == available:
        yield (
            f"The data ends on a layer boundary, just before {where}. Such a file is a backbone "
            f"to start training from: convert it with --until {layer.index - 1}, or use the "
            "weights that training saved."
        )
    else:
        yield (
            f"{'Otherwise the' if explained else 'The'} data ends inside {where}, not on a layer "
            "boundary: the download was cut short, or this is another model's cfg."
        )
