"""Code written for pytorch-YOLOv4 or for hank-ai's exporter."""

from dn2onnx import layouts
from dn2onnx.targets.base import Target


class BoxesConfs(Target):
    layout = layouts.BOXES_CONFS


TARGET = BoxesConfs()
