"""Decides whose Darknet a cfg and its weights belong to."""

from collections.abc import Callable
from typing import NamedTuple

from dn2onnx.darknet import keys, signs
from dn2onnx.darknet.cfg import Cfg
from dn2onnx.darknet.layers.recurrent import Recurrent
from dn2onnx.darknet.layers.routing import Shortcut
from dn2onnx.darknet.network import Network, build_network
from dn2onnx.darknet.reader import OtherLineageError, Rules
from dn2onnx.darknet.weights import WeightsFile
from dn2onnx.errors import CfgError, warn
from dn2onnx.options import Options, Size

_FORKS_VERSION = (0, 2, 5)
_SINGLESHOTPOSE_EPSILON = 1e-4
_BY_HEADER = {(0, 2, 0): "pjreddie", _FORKS_VERSION: "alexeyab"}


class Choice(NamedTuple):
    network: Network
    reason: str
    others: list[Network]  # the same cfg as other dialects read it


def choose_dialect(cfg: Cfg, options: Options, file: WeightsFile | None) -> Choice:
    """The network may still not fit `file`; that is for the caller to check."""
    choice = _read_with_options(_choose, cfg, options, file)
    for message in choice.network.remarks.warnings:
        warn(message)
    return choice


def fitting_networks(cfg: Cfg, options: Options, file: WeightsFile) -> list[Network]:
    """Each dialect's reading that fits, with no warnings. Raises if no dialect can read the cfg."""
    networks = _read_with_options(_read_as_any_dialect, cfg, options, file)
    return [network for network in networks if file.fits(network)]


def _read_with_options[T](
    read: Callable[[Cfg, Rules, Size | None, WeightsFile | None], T],
    cfg: Cfg,
    options: Options,
    file: WeightsFile | None,
) -> T:
    """Call `read` with the rules that the options and the files imply for every dialect."""
    cfg = cfg.without_keys(options.ignore_key)
    reorg_order, epsilon = options.reorg_order, options.batchnorm_epsilon
    if reorg_order == "auto":
        reorg_order = "space-to-depth" if signs.find_space_to_depth_sign(cfg) else "darknet"
    if epsilon is None and signs.is_singleshotpose(cfg):
        epsilon = _SINGLESHOTPOSE_EPSILON
    rules = Rules(
        options.dialect,
        until=options.until,
        reorg_order=reorg_order,
        batchnorm_epsilon=epsilon,
        pads_to_square=file is not None and file.is_from_pytorch_yolov3,
    )
    try:
        return read(cfg, rules, options.fixed_size, file)
    except CfgError:
        if options.head != "raw" and options.until is None:
            raise
    # Not at first, since the heads that a dialect can decode help to choose the dialect.
    return read(cfg, rules._replace(allows_undecoded_heads=True), options.fixed_size, file)


class _Readings(NamedTuple):
    networks: list[Network]
    errors: list[CfgError]  # of the lineages that cannot read the cfg


def _readings(cfg: Cfg, rules: Rules, size: Size | None, file: WeightsFile | None) -> _Readings:
    readings = _Readings([], [])
    for dialect in ("alexeyab", "pjreddie"):
        try:
            readings.networks.append(_read_as(cfg, rules._replace(dialect=dialect), size, file))
        except CfgError as error:
            readings.errors.append(error)
    return readings


def _read_as_any_dialect(
    cfg: Cfg, rules: Rules, size: Size | None, file: WeightsFile | None
) -> list[Network]:
    networks, errors = _readings(cfg, rules, size, file)
    if not networks:
        raise errors[0]
    return networks


def _choose(cfg: Cfg, rules: Rules, size: Size | None, file: WeightsFile | None) -> Choice:
    if rules.dialect == "auto":
        return _infer_dialect(cfg, rules, size, file)
    network = _read_as(cfg, rules, size, file)
    # The other readings serve only to explain weights that do not fit.
    others = [] if _fits(network, file) else _readings(cfg, rules, size, file).networks
    return Choice(network, "as asked", [x for x in others if x.rules.dialect != rules.dialect])


def _infer_dialect(cfg: Cfg, rules: Rules, size: Size | None, file: WeightsFile | None) -> Choice:
    if sign := signs.of_pytorch(cfg):
        network = _read_as(cfg, rules._replace(dialect="pytorch-scaled"), size, file)
        return Choice(network, sign, others=[])
    if (sign := signs.of_hankai(cfg)) and (file is None or file.version == _FORKS_VERSION):
        network = _read_as(cfg, rules._replace(dialect="hankai"), size, file)
        if not network.letterbox:  # which only the old `detector test` applies
            return Choice(network, sign, others=[])
    networks, errors = _readings(cfg, rules, size, file)
    # A dialect's ignorance of some name says less than whatever stopped the other.
    faults = [error for error in errors if not isinstance(error, OtherLineageError)]
    if not networks:
        raise (faults or errors)[0]
    if faults and networks[0].whole.remarks.ignored:
        raise faults[0]  # the cfg was written for the dialect that cannot run it
    network, reason = _decide(networks, file)
    others = [other for other in networks if other is not network]
    if network.remarks.doubts:
        raise CfgError(network.remarks.doubts[0])
    if file and file.fits(network):
        _refuse_to_guess_gates(network, file, others)
    if _may_be_hankai(network, file):
        reason += (
            "; the header cannot tell it from hank-ai's fork, whose programs resize and suppress "
            "as --dialect hankai does"
        )
    return Choice(network, reason, others)


def _refuse_to_guess_gates(network: Network, file: WeightsFile, others: list[Network]) -> None:
    """A key that only training reads is too weak a sign, where a wrong one scrambles the model."""
    gated = [x for x in network.layers if isinstance(x, Recurrent) and x.order_differs]
    if file.version in _BY_HEADER:
        is_sure = _BY_HEADER[file.version] == network.rules.lineage
    else:
        is_sure = all(other.remarks.ignored or not file.fits(other) for other in others)
    if gated and not is_sure:
        raise CfgError(
            f"{network.where(gated[0])} has its gates in another order in pjreddie's Darknet than "
            f"in AlexeyAB's, and the cfg and the weights header {file.version_text} do not settle "
            "which; choose --dialect pjreddie or --dialect alexeyab"
        )


def _may_be_hankai(network: Network, file: WeightsFile | None) -> bool:
    has_forks_header = file is not None and file.version == _FORKS_VERSION
    is_fork = network.rules.lineage == "alexeyab"
    return has_forks_header and is_fork and signs.hankai_detects_with(network.cfg)


def _fits(network: Network, file: WeightsFile | None) -> bool:
    return file is None or file.fits(network)


def _read_as(cfg: Cfg, rules: Rules, size: Size | None, file: WeightsFile | None) -> Network:
    network = build_network(cfg, rules, size)
    if _fits(network, file) or all(section.name != "batchnorm" for section in cfg.layers):
        return network
    older = build_network(cfg, rules._replace(batchnorm_bias=False), size)
    return older if _fits(older, file) else network


def _decide(networks: list[Network], file: WeightsFile | None) -> tuple[Network, str]:
    if len(networks) == 1:
        return networks[0], "only it can run this cfg"
    fork, original = networks
    fitting = [network for network in networks if _fits(network, file)]
    if len(fitting) == 1:
        return fitting[0], "only its reading fits the file's length"
    unread_by_fork, unread_by_original = fork.whole.remarks.ignored, original.whole.remarks.ignored
    if unread_by_original and not unread_by_fork and not _uneven_shortcut(fork):
        return fork, f"only it reads the cfg's {unread_by_original[0]}"
    if unread_by_fork and not unread_by_original:
        return original, f"only it reads the cfg's {unread_by_fork[0]}"

    lineage, reason = _hint(fork.cfg, file)
    if _uneven_shortcut(fork):
        # The forks added such sizes pjreddie's way until 2020, under the same header as today.
        is_settled = lineage != "alexeyab" and not unread_by_original
        lineage = "pjreddie" if is_settled else None
        reason = "a shortcut joins unequal sizes"
    elif unread_by_fork:
        lineage = None  # each dialect ignores a key that the other reads
    differing = [a for a, b in zip(fork.layers, original.layers, strict=True) if a != b]
    if lineage is None and differing and file and fitting:
        raise CfgError(
            f"{fork.where(differing[0])} computes different numbers in pjreddie's and AlexeyAB's "
            "Darknet, and neither the cfg nor the weights say which trained it; choose "
            "--dialect pjreddie or --dialect alexeyab"
        )
    if lineage is None:
        return fork, _guess(fork, original)
    return (fork if lineage == "alexeyab" else original), reason


def _guess(fork: Network, original: Network) -> str:
    reason = "guessed, since the files do not say which Darknet trained it"
    if fork.layers != original.layers:
        return f"{reason}; --dialect pjreddie computes other numbers"
    if fork.resize != original.resize:
        return (
            f"{reason}; it would {fork.resize} pictures where --dialect pjreddie would "
            f"{original.resize} them, which changes the scores. --resize chooses just that"
        )
    return f"{reason}; --dialect pjreddie computes the same"


def _uneven_shortcut(network: Network) -> bool:
    return any(isinstance(layer, Shortcut) and layer.is_uneven for layer in network.whole.layers)


def _hint(cfg: Cfg, file: WeightsFile | None) -> tuple[str | None, str]:
    if file and file.version in _BY_HEADER:
        return _BY_HEADER[file.version], f"weights header {file.version_text}"
    used = {key for section in (cfg.net, *cfg.layers) for key in section.entries}
    forks, originals = used & keys.ALEXEYAB, used & keys.PJREDDIE
    if forks and not originals:
        return "alexeyab", f"only it knows the cfg's {min(forks)}"
    if originals and not forks:
        return "pjreddie", f"only it knows the cfg's {min(originals)}"
    return None, ""
