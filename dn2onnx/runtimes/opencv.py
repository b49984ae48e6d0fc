"""OpenCV's dnn module, on the CPU."""

import numpy as np

from dn2onnx.darknet.weights import Array
from dn2onnx.errors import OptionError
from dn2onnx.extras import import_extra
from dn2onnx.options import Traits
from dn2onnx.runtimes.base import Device, Feed, Placement, Program, Runtime


class OpenCvRunner:
    placement = Placement("cpu")

    def __init__(self, program: Program, device: Device) -> None:
        self._cv2 = import_extra("cv2", "opencv", "--runtime opencv")
        if device.provider.lower() != "cpu":
            raise OptionError(
                f"--runtime opencv has only the provider cpu, not {device.provider!r}"
            )
        self._threads, self._outputs = device.threads, program.outputs
        model = program.name_or_contents()
        self._net = self._cv2.dnn.readNetFromONNX(
            model if isinstance(model, str) else np.frombuffer(model, np.uint8)
        )

    def run(self, feed: Feed) -> list[Array]:
        for name, values in feed.items():
            self._net.setInput(values, name)
        if not self._threads:
            return list(self._net.forward(self._outputs))
        earlier = self._cv2.getNumThreads()  # the setting is the whole process's
        self._cv2.setNumThreads(self._threads)
        try:
            return list(self._net.forward(self._outputs))
        finally:
            self._cv2.setNumThreads(earlier)


_TRAITS = Traits(fuses_mish=True, lacks_clip=True)  # 4.6 reads no Clip of opset 11 or later
RUNTIME = Runtime(traits=_TRAITS, float32_only=True, runner=OpenCvRunner)
