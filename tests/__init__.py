import os

# Some tests import onnxruntime directly, before dn2onnx can disable its telemetry.
os.environ.setdefault("ORT_DISABLE_TELEMETRY", "1")
