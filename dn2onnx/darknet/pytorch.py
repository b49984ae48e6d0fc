"""How the Scaled-YOLOv4 and PyTorch_YOLOv4 trainers read a cfg, said in Darknet's own layers."""

from dataclasses import replace

from dn2onnx.darknet.layers.base import INPUT, Layer, LayerReader
from dn2onnx.darknet.layers.heads import Yolo
from dn2onnx.darknet.layers.pointwise import Identity
from dn2onnx.darknet.layers.pooling import AvgPool, MaxPool, Upsample
from dn2onnx.darknet.layers.routing import Multiply, Route, Shortcut
from dn2onnx.darknet.layers.weighted import Convolution

_ACTIVATIONS = ("linear", "leaky", "mish", "swish", "logistic")  # any other is linear there


def as_trained(layer: Layer, cfg: LayerReader) -> Layer:
    """Whatever the cfg says, their heads decode as `new_coords=1` does after a logistic."""
    if not _means_the_same(layer):
        cfg.fail(
            "is computed in another way by the PyTorch trainers than by Darknet; export the model "
            "with its trainer, or give --dialect alexeyab if Darknet trained it"
        )
    if isinstance(layer, Yolo):
        before = cfg.earlier[-1] if cfg.earlier else None
        if not isinstance(before, Convolution) or before.activation != "logistic":
            cfg.fail("must follow a linear convolution, to be decoded as the PyTorch trainers do")
        return replace(layer, new_coords=True, scale_xy=2.0)
    if any(_belongs_to_head(source, cfg) for source in layer.sources):
        cfg.fail("reads a head or its input, which the PyTorch trainers hold in another form")
    if cfg.next_section == "yolo" and layer.activation == "linear":
        return replace(layer, activation="logistic")
    return layer


def _belongs_to_head(source: int, cfg: LayerReader) -> bool:
    itself_and_next = cfg.earlier[source : source + 2]
    return source != INPUT and any(isinstance(layer, Yolo) for layer in itself_and_next)


def _means_the_same(layer: Layer) -> bool:
    if isinstance(layer, Convolution):
        return layer.activation in _ACTIVATIONS
    if isinstance(layer, MaxPool):
        halves = (layer.size, layer.strides) == (2, (2, 2))
        return layer.size % 2 == 1 or halves  # they pad evenly, or with zeros that can win
    if isinstance(layer, Shortcut | Multiply):
        return layer.activation == "linear" and not layer.stored
    return isinstance(layer, Yolo | Route | Upsample | AvgPool | Identity)
