"""One export on one picture, and whether another runtime finds the same boxes."""

import json
import subprocess
from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path
from tempfile import TemporaryDirectory

import numpy as np

import dn2onnx
from dn2onnx import feeding, images, layouts
from dn2onnx.detection import nms
from dn2onnx.detection.detector import found_in
from dn2onnx.reference.boxes import Found, to_corners
from dn2onnx.reference.pictures import size_of

RIGHT = "Right"
NMS, IMAGE, FP16, INT8 = "`--head nms`", "`--input image`", "fp16", "int8"
EXPORTS = {
    "Default": {},
    NMS: {"head": "nms"},
    IMAGE: {"input": "image"},
    FP16: {"precision": "fp16"},
    INT8: {"precision": "int8"},
    "`--target opencv`": {"target": "opencv"},
}
# For a score, and for a corner as a fraction of the picture.
_TOLERANCES = {"fp32": 1e-3, "fp16": 1e-2, "int8": 5e-2}
_SECONDS = 300


@dataclass(frozen=True)
class Trial:
    export: dn2onnx.Conversion
    picture: Path

    def verdict(self, command: Sequence[str | Path]) -> tuple[str, str]:
        """With what the runtime printed."""
        metadata = self.export.metadata
        pixels = images.read_picture(self.picture, metadata.input_shape.channels)
        fed = feeding.as_fed(pixels, metadata.options, metadata.size)[None]
        with TemporaryDirectory() as scratch:
            self._write_job(fed, Path(scratch))
            run = subprocess.run(
                command, cwd=scratch, capture_output=True, text=True, timeout=_SECONDS, check=False
            )
            log = run.stdout + run.stderr
            if run.returncode:
                return "Crashes" if run.returncode < 0 else "Fails", log
            try:
                found = self._read_boxes(Path(scratch), pixels)
            except ValueError as error:
                return "Wrong shapes", f"{log}{error}"
        (expected,) = (x.found for x in dn2onnx.Detector(self.export.output).stream([self.picture]))
        assert expected is not None and len(expected.scores), f"{self.picture} shows no object"
        if self._is_among(found, expected) and self._is_among(expected, found):
            return RIGHT, log
        return "Wrong boxes", f"{log}found {found}\nexpected {expected}"

    def _write_job(self, fed: np.ndarray, folder: Path) -> None:
        job = {
            "input": self.export.inputs[0].name,
            "dtype": fed.dtype.name,
            "shape": fed.shape,
            "outputs": [port.name for port in self.export.outputs],
        }
        (folder / "job.json").write_text(json.dumps(job))
        (folder / "input.bin").write_bytes(fed.tobytes())
        (folder / "model.onnx").write_bytes(self.export.output.read_bytes())

    def _read_boxes(self, folder: Path, pixels: np.ndarray) -> Found:
        metadata = self.export.metadata
        options, layout = metadata.options, layouts.BY_NAME[metadata.layout]
        outputs = [
            np.fromfile(folder / f"{name}.bin", np.float32).reshape(shape).astype(dtype)
            for name, dtype, shape in self.export.outputs
        ]
        found = found_in(
            layouts.of_picture(outputs, 0, 1),
            layout,
            metadata.heads,
            options,
            metadata.size,
            size_of(pixels),
            options.score_threshold,
        )
        if layout.is_suppressed:
            return found
        return nms.suppress(found, options.iou_threshold, metadata.heads[-1].nms_exponent)

    def _is_among(self, some: Found, others: Found) -> bool:
        """A score that near the threshold may have fallen below it."""
        options = self.export.metadata.options
        tolerance = _TOLERANCES[options.precision]
        clear = some.take(some.scores > options.score_threshold + tolerance)
        ours, theirs = (
            np.column_stack([to_corners(x.boxes), x.scores, x.classes]) for x in (clear, others)
        )
        return all((np.abs(theirs - row).max(axis=1) <= tolerance).any() for row in ours)


def prepare(cfg: Path, picture: Path, calibration: Path, folder: Path) -> dict[str, Trial]:
    trials = {}
    for number, (title, options) in enumerate(EXPORTS.items()):
        pictures = calibration if options.get("precision") == "int8" else None
        output = folder / f"{cfg.stem}-{number}.onnx"
        export = dn2onnx.convert(cfg, output=output, calibration=pictures, verify=False, **options)
        trials[title] = Trial(export, picture)
    return trials
