import os
import sys
from pathlib import Path

import job
import numpy as np
import onnx2tf
from ai_edge_litert.interpreter import Interpreter

os.environ["PATH"] += f"{os.pathsep}{Path(sys.executable).parent}"  # it runs onnxsim from there
# It would download these sample pictures.
np.save("calibration_image_sample_data_20x128x128x3_float32.npy", np.zeros((20, 128, 128, 3), "f4"))
onnx2tf.convert(
    input_onnx_file_path=job.MODEL,
    output_folder_path="converted",
    copy_onnx_input_output_names_to_tflite=True,
)
interpreter = Interpreter("converted/model_float32.tflite")
pixels = job.INPUT.transpose(0, 2, 3, 1)  # it takes every input for NCHW, and moves axis 1 last
outputs = interpreter.get_signature_runner()(**{job.INPUT_NAME: pixels})
job.answer([outputs[name] for name in job.OUTPUT_NAMES])
