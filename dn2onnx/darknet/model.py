"""A network together with its weights."""

from collections.abc import Sequence
from dataclasses import dataclass, field, replace
from pathlib import Path

import numpy as np

from dn2onnx.darknet.cfg import read_cfg
from dn2onnx.darknet.dialect import choose_dialect
from dn2onnx.darknet.layers.weighted import Affine, Convolution
from dn2onnx.darknet.misfit import explain_misfit
from dn2onnx.darknet.network import Network, build_network
from dn2onnx.darknet.reader import Rules
from dn2onnx.darknet.weights import Array, Params, WeightsFile, map_params, open_weights
from dn2onnx.errors import OptionError, WeightsError
from dn2onnx.options import Options, ReorgOrder, Size

_DEFAULT_OPTIONS = Options()


@dataclass(frozen=True)
class Model:
    network: Network
    params: tuple[Params, ...] = field(repr=False)
    file: WeightsFile
    dialect_reason: str
    is_refreshed: bool = False  # batch norm's statistics are not the file's

    def resized(self, size: Size) -> Model:
        return replace(self, network=self.network.resized(size))

    def with_rules(self, rules: Rules) -> Model:
        """Return the model with its cfg read by `rules`, which must imply the same arrays."""
        return replace(self, network=build_network(self.network.cfg, rules, self.network.size))

    def with_reorg_order(self, order: ReorgOrder) -> Model:
        """Return the model with that meaning of [reorg]."""
        if order == self.network.rules.reorg_order:
            return self
        return self.with_rules(self.network.rules._replace(reorg_order=order))

    def with_states(self, states: Sequence[Array]) -> Model:
        """Each recurrent layer holds its share of them among its arrays; without any, zeros."""
        if not states:
            return self
        params, remaining = list(self.params), iter(states)
        for layer in self.network.live:
            if layer.states:
                own = {state_key(number): next(remaining) for number in range(len(layer.states))}
                params[layer.index] = params[layer.index] | own
        return replace(self, params=tuple(params))

    @property
    def normalized(self) -> list[Affine]:
        """The layers that own batch-norm statistics."""
        layers = self.network.layers
        return [x for x in layers if isinstance(x, Affine) and x.norm and x.stored]

    @property
    def statistics(self) -> Array:
        """All rolling means, and all rolling variances: [2, channels of all layers]."""
        own = [self.params[layer.index] for layer in self.normalized]
        return np.stack([np.concatenate([p[name] for p in own]) for name in ("mean", "variance")])

    def with_statistics(self, statistics: Array) -> Model:
        params, start = list(self.params), 0
        for owner in self.normalized:
            mean, variance = statistics[:, start : start + owner.filters]
            start += owner.filters
            params[owner.index] = params[owner.index] | {"mean": mean, "variance": variance}
        for layer in self.network.layers:
            if isinstance(layer, Convolution) and layer.owner is not None:
                params[layer.index] = params[layer.owner]
        return replace(self, params=tuple(params), is_refreshed=True)


def state_key(number: int) -> str:
    return f"state {number}"


def load_model(cfg: Path, weights: Path, options: Options = _DEFAULT_OPTIONS) -> Model:
    text, file = read_cfg(cfg), open_weights(weights)
    network, reason, others = choose_dialect(text, options, file)
    model = Model(network, read_params(file, network, others), file, reason)
    if options.nms_kind == "auto":
        return model
    # Only now, since the cfg's own nms_kind helps to choose the dialect.
    return model.with_rules(network.rules._replace(nms_kind=options.nms_kind))


def read_params(file: WeightsFile, network: Network, others: list[Network]) -> tuple[Params, ...]:
    if not file.fits(network):
        raise WeightsError(explain_misfit(file, network, others))
    for layer, trained in zip(network.layers, network.whole.layers, strict=False):
        if layer.stored != trained.stored:
            raise OptionError(
                f"{network.where(layer)} has weights for an input of {network.whole.size} only; "
                "leave out --size, or end the network before it"
            )
    return map_params(file, network)
