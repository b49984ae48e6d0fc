"""The file that a conversion replaces: which sidecar files it came with, and how it differs."""

from dataclasses import dataclass, fields
from pathlib import Path
from typing import get_args

from dn2onnx import files, targets
from dn2onnx.errors import FileError
from dn2onnx.metadata import Metadata, open_model
from dn2onnx.options import Options, TargetName


@dataclass(frozen=True)
class EarlierExport:
    """What is at the output path before a conversion."""

    has_contents: bool
    metadata: Metadata | None = None  # None unless it is a readable dn2onnx export
    sidecar_texts: tuple[str, ...] = ()  # as its target generates them

    def describe_replacement(self, new: Metadata) -> list[str]:
        """Return a note on what is lost by writing an export with `new`; none if nothing is."""
        if (old := self.metadata) is None:
            return ["replaced a file that was not a readable export"] if self.has_contents else []
        differences = [
            f"{field.name.replace('_', ' ')} {_format_option(getattr(old.options, field.name))}"
            for field in fields(Options)
            if getattr(old.options, field.name) != getattr(new.options, field.name)
        ]
        has_changed = {
            "another cfg": old.cfg_sha256 != new.cfg_sha256,
            "other weights": old.weights_sha256 != new.weights_sha256,
            "other class names": old.names != new.names,
            "refreshed batch-norm statistics": old.batchnorm_statistics is not None,
        }
        differences += [description for description, is_true in has_changed.items() if is_true]
        if not differences:
            return []
        return [f"replaced an earlier export that had {', '.join(differences)}"]


def read_earlier_export(path: Path) -> EarlierExport:
    """Describe the file at `path`, which may be missing, corrupt or another tool's."""
    if not (files.exists(path) and path.stat().st_size):
        return EarlierExport(has_contents=False)
    try:
        file = open_model(path)
    except FileError:
        return EarlierExport(has_contents=True)
    if file.metadata is None or file.metadata.options.target not in get_args(TargetName):
        return EarlierExport(has_contents=True, metadata=file.metadata)
    export = targets.Written(
        path=path, metadata=file.metadata, inputs=file.outline.inputs, outputs=file.outline.outputs
    )
    sidecars = targets.get(file.metadata.options.target).deployment(export).companions
    return EarlierExport(True, file.metadata, tuple(sidecars.values()))


def _format_option(value: object) -> str:
    if type(value) is tuple:
        return " ".join(value) or "unset"
    return "unset" if value is None else str(value)
