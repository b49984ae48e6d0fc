"""A model in ncnn, the peer that the speed goals are measured against."""

import os
import subprocess
from collections.abc import Callable
from importlib.util import find_spec
from pathlib import Path

import ncnn
import numpy as np

import dn2onnx


def load(sources: tuple[Path, Path], x: np.ndarray, scratch: Path) -> Callable[[], list[object]]:
    """What runs it on `x` in float32, from the plain graph through pnnx."""
    folder = scratch / "ncnn"
    folder.mkdir(exist_ok=True)
    plain = dn2onnx.convert(
        *sources, folder / "model.onnx", head="raw", target="tensorrt", verify=False
    )
    # The binary, since the package's own entry point imports PyTorch.
    pnnx = Path(find_spec("pnnx").origin).with_name("pnnx")
    shape = str(list(x.shape)).replace(" ", "")
    command = [pnnx, "model.onnx", f"inputshape={shape}", "fp16=0"]
    subprocess.run(command, cwd=folder, check=True, capture_output=True)
    layers = (folder / "model.ncnn.param").read_text()
    assert "Softplus" not in layers, "Mish must be one op, or ncnn is timed unfairly"

    net = ncnn.Net()
    net.opt.num_threads = os.process_cpu_count()
    for option in ("fp16_packed", "fp16_storage", "fp16_arithmetic", "bf16_storage"):
        setattr(net.opt, f"use_{option}", False)
    net.load_param_mem(layers)
    net.load_model(str(folder / "model.ncnn.bin"))

    def run() -> list[object]:
        with net.create_extractor() as extractor:
            extractor.input("in0", ncnn.Mat(x[0]))
            return [extractor.extract(f"out{number}")[1] for number in range(len(plain.outputs))]

    return run
