"""The whole product on the bundled model."""

from dataclasses import dataclass
from pathlib import Path

from dn2onnx import images, writing
from dn2onnx.commands.convert import Conversion, convert
from dn2onnx.detection.annotate import annotated
from dn2onnx.detection.detector import Detection, Detector

_PACKAGE = Path(__file__).parents[1]
_IN_WHEEL, _IN_CHECKOUT = _PACKAGE / "shapes", _PACKAGE.parent / "models" / "shapes"
MODEL = _IN_WHEEL if _IN_WHEEL.is_dir() else _IN_CHECKOUT


@dataclass(frozen=True)
class Demo:
    conversion: Conversion
    detections: list[Detection]
    picture: Path


def demo(folder: Path, overwrite: bool = False) -> Demo:
    picture = folder / "shapes.png"
    writing.Guard([MODEL / "sample.png"], overwrite).claim(picture, images.is_drawing)
    conversion = convert(MODEL / "shapes.cfg", output=folder / "shapes.onnx", overwrite=overwrite)
    pixels = images.read_picture(MODEL / "sample.png")
    detections = Detector(conversion.output)(pixels)
    images.save(annotated(pixels, detections), picture)
    return Demo(conversion, detections, picture)
