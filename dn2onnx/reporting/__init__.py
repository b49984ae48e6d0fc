"""Evaluations as one HTML page that needs no other file."""

from collections.abc import Sequence
from pathlib import Path

from dn2onnx import files, writing
from dn2onnx.detection.evaluation import Evaluation
from dn2onnx.errors import FileError
from dn2onnx.reporting import page, plots


def claim(path: files.PathLike, guard: writing.Guard) -> None:
    """Fails before the scoring, if it would after it."""
    if writing.names_a_folder(path) or Path(path).suffix.lower() not in (".html", ".htm"):
        raise FileError(f"{path}: --report needs the name of a file that ends in .html")
    guard.claim(Path(path), _is_report)
    plots.library()


def write(results: Sequence[Evaluation], path: Path) -> None:
    """The best model comes first."""
    writing.write_text(path, page.render(results))


def _is_report(path: Path) -> bool:
    return files.read_bytes(path, len(page.START)) in (b"", page.START.encode())
