"""The programs that load an export: one module for each, with what it takes and what it needs."""

from collections.abc import Iterator, Mapping
from dataclasses import replace
from importlib import import_module

from dn2onnx import layouts, runtimes
from dn2onnx.darknet.network import Network
from dn2onnx.errors import OptionError
from dn2onnx.layouts import Layout
from dn2onnx.options import Options, TargetName
from dn2onnx.targets.base import Deployment, Target, Written, needs_no_state

__all__ = ["Deployment", "Target", "Written", "check", "get", "layout_for", "with_defaults"]


def get(name: TargetName) -> Target:
    target: Target = import_module(f"{__name__}.{name.replace('-', '_')}").TARGET
    return target


def with_defaults(given: Mapping[str, object]) -> Options:
    """The user's options, checked, and the target's own defaults for those that were left out."""
    options = Options.parse(given)
    target = get(options.target)
    chosen = {name: getattr(options, name) for name, value in given.items() if value is not None}
    defaults = {name: getattr(target, name) for name in ("runtime", "batch", "head", "opset")}
    return replace(options, **(defaults | chosen))


def layout_for(options: Options, network: Network) -> Layout:
    if not network.heads:
        return layouts.RAW
    return get(options.target).layout or layouts.BY_NAME[options.head]


def check(options: Options, network: Network) -> None:
    """Refuses what the target or the runtime could not load."""
    target = get(options.target)
    reasons = [*_layout_objections(target, options, network), *target.objections(options, network)]
    if reasons:
        raise OptionError(f"--target {options.target} {reasons[0]}")
    if reason := next(_runtime_objections(options), None):
        is_implied = options.runtime == target.runtime
        cause = f"--target {options.target}" if is_implied else f"--runtime {options.runtime}"
        raise OptionError(f"{cause} {reason}")


def _layout_objections(target: Target, options: Options, network: Network) -> Iterator[str]:
    """A consumer with a layout of its own also prepares pictures and applies NMS by itself."""
    if target.layout is None:
        return
    if not network.heads:
        yield f"is for detectors, and {network.cfg.path} has no detection head"
    yield from needs_no_state(network)
    if options.head != "decoded":
        yield f"has its own outputs and its own NMS; leave out --head {options.head}"
    if options.input != "tensor":
        yield "is fed a float tensor by its consumer; leave out --input image"
    if options.color_order != "rgb":
        yield "is fed RGB by its consumer; leave out --color-order bgr"


def _runtime_objections(options: Options) -> Iterator[str]:
    if options.runtime is None:
        return
    runtime = runtimes.get(options.runtime)
    if options.opset > runtime.newest_opset:
        yield f"needs --opset {runtime.newest_opset} or lower, the newest that it parses"
    if runtime.float32_only and options.precision != "fp32":
        yield f"needs plain float32 ops; leave out --precision {options.precision}"
