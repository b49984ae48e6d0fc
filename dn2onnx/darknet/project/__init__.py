"""Finds a model's files in the directory that training left behind."""

from dn2onnx.darknet.project.class_names import find_class_list
from dn2onnx.darknet.project.directory import Project, format_candidates, list_files_in
from dn2onnx.darknet.project.sources import (
    Sources,
    find_checkpoints,
    find_sources,
    stands_for_weights,
)
from dn2onnx.darknet.project.validation import find_validation_set

__all__ = [
    "Project",
    "Sources",
    "find_checkpoints",
    "find_class_list",
    "find_sources",
    "find_validation_set",
    "format_candidates",
    "list_files_in",
    "stands_for_weights",
]
