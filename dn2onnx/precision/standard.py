"""How far a precision may stray from the reference."""

from dataclasses import dataclass

import numpy as np

from dn2onnx.darknet.weights import Array, Params

_SUMMING = 1e-6  # sums are taken in float32 at every precision


@dataclass(frozen=True, kw_only=True)
class Standard:
    tolerance: float
    ceiling: float = 0.0  # how far an ill-conditioned network may widen the tolerance
    rounding: float = 0.0  # the relative noise that one layer's arithmetic may add
    score_floor: float = 0.01  # a score's error is relative to the score plus this
    on_average: bool = False  # errors are averaged, and detections must agree

    def shake(self, x: Array, rng: np.random.Generator, floor: float = 0.0) -> Array:
        """`floor` is the size of the terms that were summed, whose noise even a zero carries."""
        noise = rng.standard_normal(x.shape, np.float32)
        return np.asarray(x + noise * (self.rounding * np.abs(x) + _SUMMING * floor), np.float32)

    def shake_params(self, params: Params, rng: np.random.Generator) -> Params:
        return {name: self.shake(values, rng) for name, values in params.items()}
