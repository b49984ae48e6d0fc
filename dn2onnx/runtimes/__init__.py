"""The programs that run ONNX files: how a file is tuned for each, and how dn2onnx runs it there."""

import threading
from collections.abc import Iterator
from contextlib import AbstractContextManager, contextmanager, nullcontext
from importlib import import_module

from dn2onnx.darknet.weights import Array
from dn2onnx.errors import Dn2OnnxError, FileError
from dn2onnx.options import RunnerName, RuntimeName, one_of, whole
from dn2onnx.runtimes.base import Device, Feed, Placement, Program, Runner, Runtime

__all__ = ["Device", "Feed", "Placement", "Program", "Runner", "Runtime", "device", "get", "load"]


def get(name: RuntimeName) -> Runtime:
    one_of("runtime", name, RuntimeName)
    runtime: Runtime = import_module(f"{__name__}.{name}").RUNTIME
    return runtime


def device(runtime: RunnerName, provider: str, threads: int = 0) -> Device:
    """From a user's options, checked."""
    one_of("runtime", runtime, RunnerName)
    return Device(runtime, provider, whole("threads", threads, 0, 1024))


def load(program: Program, device: Device) -> Runner:
    return _Guarded(program, device)


class _Guarded:
    """Adds what every runner needs: errors that name the file, and one run at a time."""

    def __init__(self, program: Program, device: Device) -> None:
        runtime = get(device.runtime)
        assert runtime.runner, "RunnerName lists only the runtimes that have one"
        self._subject = f"{program.path}: {device.runtime}"
        self._turn: AbstractContextManager[object] = (
            nullcontext() if runtime.runs_concurrently else threading.Lock()
        )
        with self._explaining("load"):
            self._runner = runtime.runner(program, device)

    @property
    def placement(self) -> Placement:
        return self._runner.placement

    def run(self, feed: Feed) -> list[Array]:
        with self._turn, self._explaining("run"):
            return self._runner.run(feed)

    @contextmanager
    def _explaining(self, verb: str) -> Iterator[None]:
        try:
            yield
        except Dn2OnnxError:
            raise
        except Exception as error:  # no runtime's errors share a narrower base
            reason = " ".join(str(error).split())[:600]
            raise FileError(f"{self._subject} cannot {verb} it: {reason}") from None
