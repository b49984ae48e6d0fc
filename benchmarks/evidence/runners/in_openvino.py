import sys

import job

sys.modules["openvino_telemetry"] = None  # or the import sends a usage event
import openvino  # noqa: E402

model = openvino.Core().compile_model(job.MODEL, "CPU", {"INFERENCE_PRECISION_HINT": "f32"})
job.answer(model(job.INPUT).to_tuple())
