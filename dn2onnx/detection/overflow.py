"""NMS in the graph drops what it has no room for, and its outputs still look complete."""

from dn2onnx import limits
from dn2onnx.errors import FileError
from dn2onnx.metadata import ModelFile
from dn2onnx.metadata.tensors import CANDIDATE_SCORES
from dn2onnx.options import Options
from dn2onnx.outline import more_outputs
from dn2onnx.runtimes import Program


def with_candidate_scores(file: ModelFile) -> Program:
    """The file with one more output: the scores that enter NMS."""
    if CANDIDATE_SCORES not in file.outline.tensors:
        raise FileError(
            f"{file.path}: has lost {CANDIDATE_SCORES}, which shows whether NMS left objects out; "
            "use the file as convert wrote it"
        )
    names = (CANDIDATE_SCORES,)
    return Program(file.path, file.outline, names, appended=more_outputs(names))


def explain(detections: int, candidates: int, options: Options) -> str | None:
    """None if the picture fitted."""
    if detections >= options.max_detections:
        problem = f"fills all {options.max_detections:,} rows"
        can_grow = options.max_detections < limits.DETECTIONS
    elif candidates > options.nms_candidates:
        problem = f"has {candidates:,} candidates for the {options.nms_candidates:,} places"
        can_grow = options.nms_candidates < limits.DETECTIONS
    else:
        return None
    if can_grow:
        remedy = f"a larger --max-detections, up to {limits.DETECTIONS:,}"
    else:
        remedy = "--head decoded, since no --max-detections gives more room"
    return (
        f"{problem} of the NMS in the graph, which then leaves objects out. Raise "
        f"--score-threshold, or convert with {remedy}"
    )
