import _tools  # the converter itself: the mnnconvert command also sends a usage event
import job
import MNN
import numpy as np

_tools.mnnconvert(["mnnconvert", "-f", "ONNX", "--modelFile", job.MODEL, "--MNNModel", "model.mnn"])
module = MNN.nn.load_module_from_file("model.mnn", [job.INPUT_NAME], job.OUTPUT_NAMES)
kind = MNN.expr.uint8 if job.INPUT.dtype == np.uint8 else MNN.expr.float
x = MNN.expr.const(job.INPUT, list(job.INPUT.shape), MNN.expr.NCHW, kind)
job.answer([MNN.expr.convert(y, MNN.expr.NCHW).read().copy() for y in module.forward([x])])
