"""What an export says about itself in `metadata_props`. docs/exports.md describes the format."""

from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path

from dn2onnx.darknet.weights import Array
from dn2onnx.metadata import record
from dn2onnx.metadata.record import Metadata, damaged, too_new
from dn2onnx.outline import Outline, read_outline

__all__ = ["Metadata", "ModelFile", "damaged", "open_model", "too_new"]


@dataclass(frozen=True)
class ModelFile:
    """An ONNX file as it describes itself, whichever runtime will run it."""

    path: Path
    outline: Outline
    metadata: Metadata | None  # None if another tool wrote it

    @property
    def is_recurrent(self) -> bool:
        return bool(self.metadata and self.metadata.states)

    def split[T](self, outputs: Sequence[T]) -> tuple[list[T], list[T]]:
        """One item for each of the file's outputs, as the results and the next states."""
        end = len(outputs) - len(self.metadata.states if self.metadata else ())
        return list(outputs[:end]), list(outputs[end:])

    def feed(self, x: Array, states: Sequence[Array]) -> dict[str, Array]:
        names = (port.name for port in self.outline.inputs)
        return dict(zip(names, (x, *states), strict=False))  # the runtime names what is missing


def open_model(path: Path) -> ModelFile:
    outline = read_outline(path)
    return ModelFile(path, outline, record.read(outline.props, path))
