"""Ultralytics' YOLO class."""

import math
from collections.abc import Iterator

from dn2onnx import layouts
from dn2onnx.darknet.network import Network
from dn2onnx.metadata import Metadata
from dn2onnx.options import Options
from dn2onnx.targets.base import Deployment, Target, Written


class Ultralytics(Target):
    layout = layouts.ULTRALYTICS

    def objections(self, options: Options, network: Network) -> Iterator[str]:
        if options.batch == "dynamic" and options.size != "dynamic":
            yield "feeds any size to a dynamic batch; add --size dynamic, or fix --batch"
        if network.boxes == 6:
            yield "mistakes an output of 6 boxes for one after NMS; change --size"

    def props(self, metadata: Metadata) -> dict[str, str]:
        """It reads these as Python literals."""
        channels, height, width = metadata.input_shape
        batch, classes = metadata.options.batch, metadata.heads[-1].classes
        return {
            "task": "detect",
            "stride": str(metadata.size_step or math.gcd(32, width, height)),
            "batch": "1" if batch == "dynamic" else str(batch),
            "channels": str(channels),
            "imgsz": str([height, width]),
            "names": repr({index: metadata.name_of(index) for index in range(classes)}),
        }

    def deployment(self, export: Written) -> Deployment:
        return Deployment(config=f"model = ultralytics.YOLO({str(export.path)!r})")


TARGET = Ultralytics()
