"""The layouts that other programs expect."""

from collections.abc import Sequence

import numpy as np

from dn2onnx.darknet.layers.heads import Head, Yolo
from dn2onnx.darknet.weights import Array
from dn2onnx.layouts.base import CENTRES, CORNERS, BoxLayout, Frame, Source
from dn2onnx.outline import Port
from dn2onnx.reference.boxes import from_corners
from dn2onnx.reference.heads import Candidates


class _DeepStream(BoxLayout):
    """Corners, the best score and its class."""

    name = "deepstream"
    box_format = f"{CORNERS} in pixels"
    input_name = "input"
    keeps_all_classes = False

    def ports(self, source: Source) -> list[Port]:
        return [source.port("output", source.boxes, 6)]

    def read(self, outputs: Sequence[Array], frame: Frame) -> Candidates:
        """The classes that it leaves out score minus infinity."""
        corners, best_score, best_class = np.split(outputs[0], [4, 5], axis=1)
        is_best = best_class == np.arange(frame.heads[-1].classes)
        scores = np.where(is_best, best_score, -np.inf)
        return Candidates(from_corners(frame.fractions(corners)), scores)


class _Ultralytics(BoxLayout):
    """A column for each box: its centre and size, and then its scores."""

    name = "ultralytics"
    box_format = f"{CENTRES} in pixels"

    def ports(self, source: Source) -> list[Port]:
        return [source.port("output0", 4 + source.classes, source.boxes)]

    def read(self, outputs: Sequence[Array], frame: Frame) -> Candidates:
        rows = outputs[0].T
        return Candidates(frame.fractions(rows[:, :4]), rows[:, 4:])


class _OpenCV(BoxLayout):
    """What OpenCV 4's Darknet importer gave: for each head, rows of box, objectness and scores."""

    name = "opencv"
    box_format = f"{CENTRES} from 0 to 1"

    def ports(self, source: Source) -> list[Port]:
        def port(head: Head) -> Port:
            is_lone_region = len(source.heads) == 1 and not isinstance(head, Yolo)
            name = "detection_out" if is_lone_region else f"yolo_{head.index}"
            if source.options.batch == 1:
                return Port(name, "float32", (head.boxes, 5 + head.classes))
            return source.port(name, head.boxes, 5 + head.classes)

        return [port(head) for head in source.heads]

    def read(self, outputs: Sequence[Array], frame: Frame) -> Candidates:
        rows = np.concatenate([x.reshape(-1, x.shape[-1]) for x in outputs])
        return Candidates(boxes=rows[:, :4], scores=rows[:, 5:], objectness=rows[:, 4:5])


class _BoxesConfs(BoxLayout):
    """What pytorch-YOLOv4 and hank-ai's exporter give."""

    name = "boxes-confs"
    box_format = f"{CORNERS} from 0 to 1"
    input_name = "input"

    def ports(self, source: Source) -> list[Port]:
        return [
            source.port("boxes", source.boxes, 1, 4),
            source.port("confs", source.boxes, source.classes),
        ]

    def read(self, outputs: Sequence[Array], frame: Frame) -> Candidates:
        corners, scores = outputs
        return Candidates(from_corners(corners.reshape(-1, 4)), scores)


DEEPSTREAM, ULTRALYTICS, OPENCV, BOXES_CONFS = (
    _DeepStream(),
    _Ultralytics(),
    _OpenCV(),
    _BoxesConfs(),
)
