"""One picture as a file takes it, and what the reference makes of it."""

from collections.abc import Sequence
from functools import cached_property

import numpy as np

from dn2onnx import reference
from dn2onnx.darknet.layers import Layer
from dn2onnx.darknet.model import Model
from dn2onnx.darknet.weights import Array, Params
from dn2onnx.layouts import Frame
from dn2onnx.options import Options, Size
from dn2onnx.precision import Standard
from dn2onnx.reference.heads import Candidates
from dn2onnx.reference.pictures import find_letterbox_zoom, size_of, to_tensor
from dn2onnx.reference.recurrent import NetworkStep, Step, advance
from dn2onnx.verification.measures import rms

_POSITION_ERROR = 5e-7  # of a float32 position, in Darknet too; it grows with the picture's side


class Case:
    def __init__(
        self,
        model: Model,
        fed: Array,
        options: Options,
        states: Sequence[Array] = (),
        earlier: Case | None = None,
    ) -> None:
        """`fed` is the picture's share of the input. `earlier` is the step that left the states."""
        if options.input == "image":
            size, fed_size = model.network.size, size_of(fed)
            tensor = to_tensor(fed, size, options.resize, options.interpolation)
        else:
            size = fed_size = Size(width=fed.shape[2], height=fed.shape[1])
            tensor = fed.astype(np.float32)
        if options.color_order == "bgr" and len(tensor) >= 3:
            tensor = np.concatenate([tensor[2::-1], tensor[3:]])
        self.model, self.tensor = model.resized(size).with_states(states), tensor[None]
        self.frame = Frame.of(self.model.network.heads, options, size, fed_size)
        self.resize_error = 0.0
        if self.frame.resize_in_graph and options.interpolation == "darknet":
            self.resize_error = _POSITION_ERROR * max(fed_size)
        self._is_letterboxed_by_caller = (options.input, options.resize) == ("tensor", "letterbox")
        self._earlier = earlier
        self._shaken: dict[int, NetworkStep] = {}

    @cached_property
    def _exact(self) -> NetworkStep:
        return reference.time_step(self.model, self.tensor)

    @property
    def next_states(self) -> list[Array]:
        """Each with a batch of one."""
        return self._exact.states

    @property
    def tensors(self) -> list[Array]:
        """The network's outputs, each [channels, height, width]."""
        return [x[0] for x in self._exact.outputs]

    @cached_property
    def candidates(self) -> Candidates:
        return self.frame.decode(self.tensors)

    @cached_property
    def image_zoom(self) -> Array | float:
        """The scale from `candidates` to fractions of the image, in which NMS measures distance."""
        return find_letterbox_zoom(self.tensor[0]) if self._is_letterboxed_by_caller else 1.0

    def shaken_tensors(self, standard: Standard, draw: int) -> list[Array]:
        return [y[0] for y in self.shaken(standard, draw).outputs]

    def shaken(self, standard: Standard, draw: int) -> NetworkStep:
        """With rounding noise added everywhere, to show how far that moves the outputs."""
        rng = np.random.default_rng(draw)

        def compute(layer: Layer, params: Params, *inputs: Array) -> Step:
            y, states = advance(layer, standard.shake_params(params, rng), *inputs)
            return Step(standard.shake(y, rng, floor=rms(y)), states)

        if draw not in self._shaken:
            noise = rng.standard_normal(self.tensor.shape, np.float32) * (self.resize_error / 20)
            x = standard.shake(self.tensor + noise, rng)
            states = self._earlier.shaken(standard, draw).states if self._earlier else ()
            self._shaken[draw] = reference.time_step(self.model.with_states(states), x, compute)
        return self._shaken[draw]
