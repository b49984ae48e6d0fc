"""What fp16 and int8 cost in mAP, on each of several choices of calibration pictures."""

from pathlib import Path

import dn2onnx
from benchmarks.networks import CALIBRATION_PICTURES, calibration_folder
from dn2onnx import images


def measure_losses(cfg: Path, photos: Path, scratch: Path) -> dict[str, str]:
    """Each 32 photographs calibrate in turn, and the others are scored."""
    everything, scored = images.find_pictures(photos), scratch / "scored.txt"

    def score(runtime: str = "onnxruntime", **options: object) -> float:
        path = scratch / "scored.onnx"
        dn2onnx.convert(cfg, output=path, resize="stretch", verify=False, **options)
        return 100 * dn2onnx.evaluate(path, scored, runtime=runtime).map50

    losses: dict[str, list[str]] = {}
    for start in range(0, len(everything), CALIBRATION_PICTURES):
        end = start + CALIBRATION_PICTURES
        scored.write_text(
            "\n".join(str(x.resolve()) for x in everything[:start] + everything[end:])
        )
        int8 = {"precision": "int8", "calibration": calibration_folder(everything[start:], scratch)}
        exact = score()
        for name, own in {
            "fp16": score(precision="fp16"),
            "int8": score(**int8),
            "int8 for OpenVINO": score("openvino", target="openvino", **int8),
            "int8 for TensorRT": score(target="tensorrt", **int8),
        }.items():
            losses.setdefault(name, []).append(f"{own - exact:+.1f}")
    return {"Model": cfg.stem, **{name: " ".join(own) for name, own in losses.items()}}
