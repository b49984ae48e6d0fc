"""int8: measures ranges, rounds the weights, and leaves fragile layers in float32."""

from dn2onnx.errors import OptionError
from dn2onnx.export import Plan
from dn2onnx.precision.base import Job, Precision
from dn2onnx.precision.int8.calibrate import measure_ranges
from dn2onnx.precision.int8.plan import Int8
from dn2onnx.precision.int8.quantize import Quantization
from dn2onnx.precision.int8.trials import sturdy_layers
from dn2onnx.precision.standard import Standard

_OLDEST_OPSET, _NEWEST_OPSET = 13, 27


def _plan(job: Job) -> Plan:
    if job.options.batchnorm == "keep":
        raise OptionError("--precision int8 rounds folded weights; leave out --batchnorm keep")
    if job.options.opset < _OLDEST_OPSET:
        raise OptionError(
            f"--precision int8 has a step for each filter, which needs --opset {_OLDEST_OPSET}"
        )
    if job.options.opset > _NEWEST_OPSET:
        raise OptionError(f"onnxruntime runs int8 only up to --opset {_NEWEST_OPSET}")
    numbers = Quantization(job.model, measure_ranges(job), job.traits)
    return Int8(numbers, sturdy_layers(job, numbers))


PRECISION = Precision(
    plan=_plan,
    standard=Standard(tolerance=0.25, score_floor=0.1, on_average=True),
    needs_calibration=True,
)
