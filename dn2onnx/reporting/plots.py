"""Curves as SVG. Legends are left to the page, so users' text never meets the plotting library."""

import io
from collections.abc import Sequence
from typing import Any, NamedTuple

from dn2onnx.detection.scoring import CURVE_STEPS, Curves
from dn2onnx.extras import import_extra

INK, FAINT = "#1f2933", "#d5dae0"
COLORS = ("#0072b2", "#e69f00", "#009e73", "#cc79a7", "#56b4e9", "#d55e00", "#7f5fc4", "#8c6d31")


class Line(NamedTuple):
    curves: Curves
    color: str
    width: float = 1.4


def library() -> Any:
    return import_extra("matplotlib.figure", "report", "--report")


def precision_by_recall(lines: Sequence[Line]) -> bytes:
    axes = _axes("recall", "precision")
    for line in lines:
        axes.plot(CURVE_STEPS, line.curves.precision, color=line.color, linewidth=line.width)
    return _svg(axes)


def f1_by_threshold(lines: Sequence[Line], peak: tuple[float, float]) -> bytes:
    axes = _axes("score threshold", "F1")
    for line in lines:
        axes.plot(CURVE_STEPS, line.curves.f1, color=line.color, linewidth=line.width)
    axes.axvline(peak[0], color=INK, linewidth=0.8, linestyle=":")
    axes.plot(*peak, "o", color=INK)
    return _svg(axes)


def _axes(x_label: str, y_label: str) -> Any:
    axes = library().Figure(figsize=(5.4, 3.8), layout="constrained").subplots()
    axes.set(xlabel=x_label, ylabel=y_label, xlim=(0, 1.005), ylim=(0, 1.02))
    axes.spines[["top", "right"]].set_visible(False)
    axes.grid(color="#eef1f4")
    return axes


def _svg(axes: Any) -> bytes:
    buffer = io.BytesIO()
    axes.figure.savefig(buffer, format="svg", metadata={"Date": None, "Creator": None})
    return buffer.getvalue()
