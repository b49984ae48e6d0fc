import subprocess
from importlib.util import find_spec
from pathlib import Path

import job
import ncnn
import numpy as np

# The binary, since the package's own entry point imports PyTorch.
pnnx = Path(find_spec("pnnx").origin).with_name("pnnx")
shape = str(list(job.INPUT.shape)).replace(" ", "")
kind = "u8" if job.INPUT.dtype == np.uint8 else "f32"
subprocess.run([pnnx, job.MODEL, f"inputshape={shape}{kind}", "fp16=0"], check=True)

net = ncnn.Net()
for option in ("fp16_packed", "fp16_storage", "fp16_arithmetic", "bf16_storage"):
    setattr(net.opt, f"use_{option}", False)
if net.load_param("model.ncnn.param") or net.load_model("model.ncnn.bin"):
    raise SystemExit("ncnn cannot load what pnnx wrote")
extractor, pixels = net.create_extractor(), job.INPUT[0].astype(np.float32)
extractor.input("in0", ncnn.Mat(pixels))
job.answer([extractor.extract(f"out{n}")[1] for n in range(len(job.OUTPUT_NAMES))])
