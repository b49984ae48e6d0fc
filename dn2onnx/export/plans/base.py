"""The plain plan, which others derive from."""

from collections.abc import Iterable

import numpy as np

from dn2onnx.darknet.layers import Layer
from dn2onnx.darknet.model import Model
from dn2onnx.export.graph import Graph, Value
from dn2onnx.export.layers import emit
from dn2onnx.metadata.trace import LayerTrace
from dn2onnx.options import PrecisionName


class Plan:
    """How a model's layers are written: here one by one in float32, and otherwise by a subclass."""

    def __init__(self, model: Model, reduced: Iterable[int] = ()) -> None:
        self.model = model
        self.reduced = set(reduced)  # the layers that compute in fp16 or int8

    @property
    def reduced_share(self) -> float:
        work = {layer.index: layer.multiply_adds for layer in self.model.network.live}
        return sum(work[index] for index in self.reduced) / max(sum(work.values()), 1)

    def write(self, layer: Layer, g: Graph, *inputs: Value) -> Value:
        return emit(layer, g, self.model.params[layer.index], *inputs)

    def name(self, layer: Layer) -> str | None:
        """Of the layer's output; None if the graph holds something else."""
        return layer.name

    def trace(self, layer: Layer, y: Value) -> LayerTrace:
        """What `verify` must know of a layer that has been written, and gave `y`."""
        precision: PrecisionName = "fp16" if y.dtype == np.float16 else "fp32"
        return LayerTrace(index=layer.index, precision=precision, tensor=y.name)

    def plain(self, index: int, x: Value) -> Value:
        """The output of layer `index` as float32 [N, C, H, W]."""
        return x.cast(np.float32)
