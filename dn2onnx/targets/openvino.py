"""A program that calls OpenVINO."""

from dn2onnx.targets.base import Deployment, Target, Written


class OpenVino(Target):
    runtime = "openvino"

    def deployment(self, export: Written) -> Deployment:
        settings = {"INFERENCE_PRECISION_HINT": "f32"}
        return Deployment(
            config=f'model = openvino.compile_model({str(export.path)!r}, "CPU", {settings})',
            notes=[
                "without that hint OpenVINO picks bf16 on newer CPUs, and only f32 was verified"
            ],
        )


TARGET = OpenVino()
