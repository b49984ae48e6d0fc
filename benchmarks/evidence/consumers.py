"""The runtimes of the table. Each gets an environment of its own, and a script in runners/."""

import shutil
import subprocess
from dataclasses import dataclass, field
from pathlib import Path

from benchmarks.evidence.trials import FP16, IMAGE, INT8, NMS

RUNNERS = Path(__file__).with_name("runners")


@dataclass(frozen=True)
class Consumer:
    title: str
    runner: str
    packages: str
    python: str = "3.14"  # old runtimes need an older one
    limits: dict[str, str] = field(default_factory=dict)  # by export: why it is known to fail

    def install(self, folder: Path) -> list[str | Path]:
        """Returns the command that runs one job."""
        if self.runner.endswith(".mjs"):
            folder.mkdir(parents=True, exist_ok=True)
            _run("npm", "install", "--ignore-scripts", "--prefix", folder, self.packages)
            return ["node", shutil.copy(RUNNERS / self.runner, folder)]
        _run("uv", "venv", "--allow-existing", "--no-project", "--python", self.python, folder)
        _run("uv", "pip", "install", "--compile-bytecode", "-p", folder, *self.packages.split())
        return [folder / "bin" / "python", RUNNERS / self.runner]


def _run(*command: str | Path) -> None:
    result = subprocess.run(command, capture_output=True, text=True, check=False)
    if result.returncode:
        raise OSError(f"{command[0]} failed: {result.stderr.strip()}")


_OLD_OPENCV = dict.fromkeys(
    (NMS, IMAGE, FP16, INT8),
    "Its importer has no loop, no dynamic side, no float16 and no dequantised weights.",
)
_NCNN = dict.fromkeys(
    (NMS, IMAGE, FP16, INT8),
    "pnnx converts the file, but ncnn has no layer for a loop, a Cast or QuantizeLinear. Its own "
    "tools make fp16 and int8 from the default export.",
)
_ANY_QDQ = "The same happens to files from onnxruntime's own quantiser."
_OLD_ONNX2TF = {
    IMAGE: "It misreads a letterbox's Resize, whose size is computed. Give `--picture-size`.",
    INT8: _ANY_QDQ,
}
CONSUMERS = {
    "onnxruntime-1.10": Consumer(
        "onnxruntime 1.10", "in_onnxruntime.py", "onnxruntime==1.10.0 numpy<2", python="3.9"
    ),
    "onnxruntime": Consumer("onnxruntime 1.32", "in_onnxruntime.py", "onnxruntime==1.32.*"),
    "web": Consumer("onnxruntime-web 1.31, wasm", "in_web.mjs", "onnxruntime-web@1.31"),
    "openvino": Consumer("OpenVINO 2026.5", "in_openvino.py", "openvino==2026.5.*"),
    "opencv-4.5": Consumer(
        "OpenCV 4.5.4",
        "in_opencv.py",
        "opencv-python-headless==4.5.4.60 numpy<2",
        python="3.9",
        limits=_OLD_OPENCV,
    ),
    "opencv-4.6": Consumer(
        "OpenCV 4.6",
        "in_opencv.py",
        "opencv-python-headless==4.6.* numpy<2",
        python="3.11",
        limits=_OLD_OPENCV,
    ),
    "opencv": Consumer("OpenCV 5.1", "in_opencv.py", "opencv-python-headless==5.1.*"),
    "ncnn": Consumer(
        "ncnn 20261020, by pnnx", "in_ncnn.py", "ncnn==1.0.20261020 pnnx==20261020", limits=_NCNN
    ),
    "tflite-old": Consumer(
        "TFLite, by onnx2tf 1.29",
        "in_tflite.py",
        "onnx2tf==1.29.*",
        python="3.11",
        limits=_OLD_ONNX2TF,
    ),
    "tflite": Consumer("TFLite, by onnx2tf 2.6", "in_tflite.py", "onnx2tf==2.6.*", python="3.12"),
    "mnn": Consumer("MNN 3.6", "in_mnn.py", "mnn==3.6.* numpy", limits={INT8: _ANY_QDQ}),
}
