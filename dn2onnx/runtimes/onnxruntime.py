"""onnxruntime, on the provider that was asked for."""

import json
import os
import re
import threading
from pathlib import Path
from tempfile import TemporaryDirectory
from typing import Any

import numpy as np

from dn2onnx.darknet.weights import Array
from dn2onnx.errors import OptionError
from dn2onnx.options import Traits
from dn2onnx.runtimes.base import Device, Feed, Placement, Program, Runtime

_DISABLE_TELEMETRY = "ORT_DISABLE_TELEMETRY"
_SUFFIX = "ExecutionProvider"
_CPU = "CPUExecutionProvider"
_PROVIDER_OPTIONS = {"CUDAExecutionProvider": {"use_tf32": "0"}}  # TF32 keeps only 10 bits
# These do nearly all the work, and each stays one kernel however onnxruntime fuses its neighbours.
_HEAVY_OP = re.compile("Conv|Gemm|MatMul")


class OnnxRuntimeRunner:
    def __init__(self, program: Program, device: Device) -> None:
        onnxruntime = _import_without_telemetry()
        provider = _find_provider(device.provider, onnxruntime.get_available_providers())
        self.placement = Placement(provider)
        self._path, self._ops, self._outputs = program.path, program.outline.ops, program.outputs
        options = onnxruntime.SessionOptions()
        options.log_severity_level = 4  # its errors arrive as exceptions
        options.intra_op_num_threads = device.threads
        if program.is_brief:
            # These hold memory for the next run, where NumPy could use it in between.
            options.enable_mem_pattern = options.enable_cpu_mem_arena = False
            # The last level copies all weights into another layout, where they could stay mapped.
            levels = onnxruntime.GraphOptimizationLevel
            options.graph_optimization_level = levels.ORT_ENABLE_EXTENDED
        # Idle threads would otherwise spin, and take the cores from NumPy and from other sessions.
        options.add_session_config_entry("session.force_spinning_stop", "1")
        options.add_session_config_entry(
            "session.model_external_initializers_file_folder_path", program.folder
        )
        self._reading_profile = threading.Lock()
        self._profile_folder = None if provider == _CPU else TemporaryDirectory()
        if self._profile_folder:
            options.enable_profiling = True
            options.profile_file_prefix = str(Path(self._profile_folder.name, "profile"))
        providers = [(provider, _PROVIDER_OPTIONS.get(provider, {}))]
        self._session = onnxruntime.InferenceSession(
            program.name_or_contents(knows_folder=True), options, providers, enable_fallback=0
        )
        if self._session.get_providers()[0] != provider:
            raise OptionError(f"provider {provider} did not start; check its libraries")

    def run(self, feed: Feed) -> list[Array]:
        outputs = [np.asarray(x) for x in self._session.run(self._outputs, feed)]
        with self._reading_profile:
            if self._profile_folder:
                self.placement = self._profiled_placement()
                self._profile_folder.cleanup()
                self._profile_folder = None
        if not self.placement.share:
            raise OptionError(
                f"{self._path}: {self.placement.provider} ran none of the network, which fell "
                "back to the CPU; choose another --provider"
            )
        return outputs

    def _profiled_placement(self) -> Placement:
        """A provider silently hands the nodes that it lacks to the CPU. Only a profile tells."""
        events = json.loads(Path(self._session.end_profiling()).read_bytes())
        kernels = {e["name"]: e["args"] for e in events if "provider" in e.get("args", ())}
        on_cpu = [kernel["op_name"] for kernel in kernels.values() if kernel["provider"] == _CPU]
        provider = self.placement.provider
        if len(on_cpu) == len(kernels):
            return Placement(provider, share=0.0)
        # Counted from the CPU's side, since a provider may compile its own part into one kernel.
        heavy = sum(count for op, count in self._ops.items() if _HEAVY_OP.search(op))
        heavy_on_cpu = len([op for op in on_cpu if _HEAVY_OP.search(op)])
        share = max(0.0, 1 - heavy_on_cpu / max(heavy, 1))
        note = (
            f"{provider} ran {share:.0%} of the convolutions and matrix products, and the CPU ran "
            f"{len(on_cpu)} nodes"
        )
        return Placement(provider, share, (note,))


def _import_without_telemetry() -> Any:
    """Import onnxruntime with telemetry off, unless the user has set ORT_DISABLE_TELEMETRY.

    The import is deferred because `convert` reads the traits, and may never run the file.
    """
    is_user_setting = _DISABLE_TELEMETRY in os.environ
    os.environ.setdefault(_DISABLE_TELEMETRY, "1")
    import onnxruntime

    if not is_user_setting:
        onnxruntime.disable_telemetry_events()  # the variable is too late after an earlier import
    return onnxruntime


def _find_provider(name: str, available: list[str]) -> str:
    for provider in available:
        if name.lower() in (provider.lower(), provider.removesuffix(_SUFFIX).lower()):
            return provider
    raise OptionError(
        f"provider {name!r} is not in this onnxruntime, which has {', '.join(available)}; "
        "install a build that has it"
    )


_TRAITS = Traits(
    tile_sides=(3, 4),
    looks_up_int8_activations=True,
    int8_channels_in_fours=True,
    moves_bytes=True,
    shapes_follow_data=True,
)
RUNTIME = Runtime(traits=_TRAITS, runner=OnnxRuntimeRunner, runs_concurrently=True)
