"""The ways in which some Darknet might run a model."""

from collections.abc import Iterator
from itertools import product
from typing import NamedTuple, get_args

from dn2onnx.darknet.model import Model, read_params
from dn2onnx.darknet.network import build_network
from dn2onnx.errors import CfgError, WeightsError
from dn2onnx.options import REORG_ORDERS, Interpolation, NmsKind, Options, Resize
from dn2onnx.verification.own_darknet.matching import DARKNET_IOU

_DARKNETS = ("alexeyab", "hankai", "pjreddie", "pjreddie-cpu")


class Reading(NamedTuple):
    model: Model
    resize: str
    interpolation: str
    darkens: bool = False  # copies the fault in Darknet's resize

    @property
    def exponent(self) -> float | None:
        return self.model.network.heads[-1].nms_exponent

    def flags(self, options: Options, overrides: list[str]) -> str:
        """They give this reading by themselves, and after those that made `options`."""
        network, flags = self.model.network, {}
        flags["--dialect"] = network.rules.dialect
        if (
            network.ambiguous_reorgs
            and not network.rules.reorg_order == options.reorg_order == "darknet"
        ):
            flags["--reorg-order"] = network.rules.reorg_order
        if not self.resize == network.resize == options.resize:
            flags["--resize"] = self.resize
        if self.interpolation != network.interpolation or "interpolation" in overrides:
            flags["--interpolation"] = self.interpolation
        if not network.rules.nms_kind == options.nms_kind == "auto":
            flags["--nms-kind"] = network.rules.nms_kind
        if options.fixed_size not in (None, network.size):
            flags["--size"] = str(network.size)
        if options.iou_threshold != DARKNET_IOU:
            flags["--iou-threshold"] = str(DARKNET_IOU)
        return " ".join(f"{flag} {value}" for flag, value in flags.items())


def all_readings(model: Model, likely_dialect: str) -> list[Reading]:
    """Of the cfg and the weights as they are, the least surprising first."""
    own_order = model.network.rules.reorg_order

    def surprise(reading: Reading) -> tuple[bool, int]:
        network = reading.model.network
        is_usual = (
            reading.resize == network.resize,
            reading.interpolation == network.interpolation,
            network.rules.nms_kind == "auto",
            network.rules.reorg_order == own_order,
        )
        return not network.rules.dialect.startswith(likely_dialect), is_usual.count(False)

    resizes, interpolations = get_args(Resize)[1:], get_args(Interpolation)[1:]
    choices = product(_models(model), resizes, interpolations)
    return sorted((Reading(*choice) for choice in choices), key=surprise)


def _models(model: Model) -> Iterator[Model]:
    cfg, file = model.network.cfg, model.file
    orders = REORG_ORDERS if model.network.ambiguous_reorgs else REORG_ORDERS[:1]
    for dialect, order in product(_DARKNETS, orders):
        rules = model.network.rules._replace(dialect=dialect, reorg_order=order)
        try:
            networks = [build_network(cfg, rules._replace(nms_kind=x)) for x in get_args(NmsKind)]
            params = read_params(file, networks[0], others=[])
        except CfgError, WeightsError:
            continue
        yield from (Model(network, params, file, "") for network in networks)
