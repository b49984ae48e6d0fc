"""OpenVINO. Its provider is a device, and perhaps a number format: `cpu`, `gpu` or `cpu:bf16`."""

import sys
from typing import Any

from dn2onnx.darknet.weights import Array
from dn2onnx.errors import OptionError
from dn2onnx.extras import import_extra
from dn2onnx.options import Traits
from dn2onnx.runtimes.base import Device, Feed, Placement, Program, Runtime

_FORMATS = {"fp32": "f32", "fp16": "f16", "bf16": "bf16"}
_TELEMETRY = "openvino_telemetry"


class OpenVinoRunner:
    def __init__(self, program: Program, device: Device) -> None:
        core = _import_without_telemetry().Core()
        name, number_format = _parse_provider(device.provider, core.available_devices)
        # Left to itself it picks bf16 on newer CPUs, which moves boxes by many pixels.
        settings: dict[str, object] = {"INFERENCE_PRECISION_HINT": _FORMATS[number_format]}
        if device.threads:
            settings["INFERENCE_NUM_THREADS"] = device.threads
        compiled = core.compile_model(core.read_model(program.name_or_contents()), name, settings)
        chosen = compiled.get_property("INFERENCE_PRECISION_HINT").get_type_name()
        if chosen != _FORMATS[number_format]:
            raise OptionError(f"OpenVINO's {name} computes in {chosen}, and not in {number_format}")
        notes = () if number_format == "fp32" else (f"OpenVINO computed in {number_format}",)
        self.placement = Placement(name, notes=notes)
        self._request = compiled.create_infer_request()

    def run(self, feed: Feed) -> list[Array]:
        return list(self._request.infer(dict(feed)).to_tuple())


def _import_without_telemetry() -> Any:
    """Importing openvino sends Intel a usage event, unless its telemetry seems to be missing."""
    if _TELEMETRY in sys.modules:
        return import_extra("openvino", "openvino", "--runtime openvino")
    sys.modules[_TELEMETRY] = None  # type: ignore[assignment]
    try:
        return import_extra("openvino", "openvino", "--runtime openvino")
    finally:
        del sys.modules[_TELEMETRY]


def _parse_provider(provider: str, available: list[str]) -> tuple[str, str]:
    name, _, number_format = provider.lower().partition(":")
    name, number_format = name.upper(), number_format or "fp32"
    kinds = [device.partition(".")[0] for device in available]  # GPU stands for GPU.0
    if name not in (*available, *kinds) or number_format not in _FORMATS:
        raise OptionError(
            f"provider {provider!r} is not in this OpenVINO, which has {', '.join(available)}; "
            "give one of those, and :fp16 or :bf16 after it to leave float32"
        )
    return name, number_format


# In the bf16 that it may pick by itself, tiles of 4 would multiply YOLOv2's error by 4.6.
_TRAITS = Traits(tile_sides=(2,), fuses_int8_activations=True, moves_bytes=True)
RUNTIME = Runtime(traits=_TRAITS, runner=OpenVinoRunner)
