"""What each runner is asked: the working directory has model.onnx, input.bin and job.json."""

import json
from pathlib import Path

import numpy as np

MODEL = "model.onnx"
_JOB = json.loads(Path("job.json").read_text())
INPUT_NAME, OUTPUT_NAMES = _JOB["input"], _JOB["outputs"]
INPUT = np.fromfile("input.bin", _JOB["dtype"]).reshape(_JOB["shape"])


def answer(outputs):
    """In the order of OUTPUT_NAMES."""
    for number, name in enumerate(OUTPUT_NAMES):
        np.asarray(outputs[number], np.float32).tofile(f"{name}.bin")
