"""float32, as Darknet computes."""

from dn2onnx.export import Plan
from dn2onnx.export.plans.winograd import Winograd
from dn2onnx.precision.base import Job, Precision
from dn2onnx.precision.standard import Standard


def _plan(job: Job) -> Plan:
    options = job.options
    # Tiles are laid out now, for one size and batch, on folded weights.
    if job.traits.tile_sides and options.batchnorm == "fold":
        if options.size != "dynamic" and options.batch != "dynamic":
            return Winograd(job.model, options.batch, job.traits.tile_sides)
    return Plan(job.model)


PRECISION = Precision(plan=_plan, standard=Standard(tolerance=1e-4, ceiling=1e-2, rounding=1e-6))
