"""Holds a gap to a tolerance, which rounding may widen as far as a ceiling."""

import math
from collections.abc import Callable
from dataclasses import replace
from typing import NamedTuple

from dn2onnx.darknet.layers import Layer
from dn2onnx.darknet.network import Network
from dn2onnx.precision import Standard
from dn2onnx.verification.measures import Gap
from dn2onnx.verification.report import Check

_SAFETY = 4  # between one draw of rounding noise and the worst that a runtime does
_DRAWS = 3  # where a sign or a tie flips, one draw may miss it
_HUGE = 1e30

type Spread = Callable[[int], float]  # how far the reference itself moves under that draw of noise


class Finding(NamedTuple):
    gap: Gap
    tolerance: float
    cannot_tell: bool = False

    def check(self, stage: str, name: str) -> Check:
        error, note = self.gap
        return Check(stage, name, error, self.tolerance, note=note, cannot_tell=self.cannot_tell)

    def at(self, stage: str, network: Network, layer: Layer, what: str = "layer") -> Check:
        name = f"{what} {layer.index} [{network.cfg.layers[layer.index].name}]"
        return replace(self.check(stage, name), layer=layer.index, line=layer.line)


def judged(gap: Gap, standard: Standard, spread: Spread) -> Finding:
    if math.isinf(gap.error):
        return Finding(gap, standard.tolerance)
    return judged_with_slack(lambda _: gap, standard, spread)


def judged_with_slack(
    gap_within: Callable[[float], Gap], standard: Standard, spread: Spread
) -> Finding:
    """For a gap that depends on how close a call may fall either way."""
    allowed, moved = standard.tolerance, 0.0
    gap = gap_within(allowed)
    for draw in range(_DRAWS if standard.ceiling > standard.tolerance else 0):
        if gap.error <= allowed:
            break
        moved = max(moved, min(_SAFETY * spread(draw), _HUGE))
        allowed = max(standard.tolerance, min(moved, standard.ceiling))
        gap = gap_within(allowed)
        if gap.error > allowed and moved > allowed and gap_within(moved).error <= moved:
            note = "the network amplifies rounding past any useful bound"
            return Finding(Gap(gap.error, note), allowed, cannot_tell=True)
    return Finding(gap, allowed)
