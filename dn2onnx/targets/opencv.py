"""A loop written for OpenCV 4's readNetFromDarknet."""

from collections.abc import Iterator

from dn2onnx import layouts
from dn2onnx.darknet.network import Network
from dn2onnx.options import Options
from dn2onnx.targets.base import Deployment, Target, Written, needs_fixed_size


class OpenCV(Target):
    layout = layouts.OPENCV
    runtime = "opencv"

    def objections(self, options: Options, network: Network) -> Iterator[str]:
        yield from needs_fixed_size(options)
        if options.batch == "dynamic":
            yield "needs a fixed shape; leave out --batch dynamic"

    def deployment(self, export: Written) -> Deployment:
        return Deployment(config=f"net = cv2.dnn.readNetFromONNX({str(export.path)!r})")


TARGET = OpenCV()
