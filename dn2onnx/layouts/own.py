"""The layouts that `--head` chooses."""

from collections.abc import Sequence

from dn2onnx.darknet.weights import Array
from dn2onnx.layouts.base import CORNERS, BoxLayout, Frame, Layout, Source
from dn2onnx.outline import Port
from dn2onnx.reference.boxes import Found, from_corners
from dn2onnx.reference.heads import Candidates


class RawLayout(Layout):
    """The tensors that enter the heads, or the one output of a network without any."""

    name = "raw"
    box_format = "none"

    def ports(self, source: Source) -> list[Port]:
        if source.heads:
            return [source.port(f"head{n}", *shape) for n, shape in enumerate(source.tensors)]
        channels, height, width = source.tensors[0]
        if height == width == 1:
            return [source.port("output", channels)]
        return [source.port("output", channels, height, width)]

    def read(self, outputs: Sequence[Array]) -> list[Array]:
        """Each as [channels, height, width]."""
        return [x[:, None, None] if x.ndim == 1 else x for x in outputs]

    def passing(self, outputs: Sequence[Array], frame: Frame, threshold: float) -> Found:
        return frame.decode(self.read(outputs)).above(threshold)


class _Decoded(BoxLayout):
    name = "decoded"
    box_format = f"{CORNERS} in pixels"

    def ports(self, source: Source) -> list[Port]:
        return [
            source.port("boxes", source.boxes, 4),
            source.port("scores", source.boxes, source.classes),
        ]

    def read(self, outputs: Sequence[Array], frame: Frame) -> Candidates:
        corners, scores = outputs
        return Candidates(from_corners(frame.fractions(corners)), scores)


class NmsLayout(Layout):
    """Detections, best first, padded with zeros to a fixed number of rows."""

    name = "nms"
    box_format = f"{CORNERS} in pixels"
    is_suppressed = True

    def ports(self, source: Source) -> list[Port]:
        rows = source.options.max_detections
        return [
            source.port("boxes", rows, 4),
            source.port("scores", rows),
            source.port("classes", rows, dtype="int32"),
            source.port("count", dtype="int32"),
        ]

    def read(self, outputs: Sequence[Array], frame: Frame) -> Found:
        """Without the padding."""
        *padded, count = outputs
        corners, scores, classes = (rows[: int(count)] for rows in padded)
        return Found(from_corners(frame.fractions(corners)), scores, classes)

    def passing(self, outputs: Sequence[Array], frame: Frame, threshold: float) -> Found:
        kept = self.read(outputs, frame)
        return kept.take(kept.scores > threshold)


RAW, DECODED, NMS = RawLayout(), _Decoded(), NmsLayout()
