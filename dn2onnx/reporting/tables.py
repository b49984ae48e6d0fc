"""The tables that the terminal and the page share. A title that ends in ">" is of numbers."""

from collections.abc import Sequence
from typing import NamedTuple

from dn2onnx.detection.evaluation import Evaluation
from dn2onnx.detection.scoring import ClassScore, Counts

_RATIOS = ["precision>", "recall>", "F1>"]


class Table(NamedTuple):
    header: list[str]
    rows: list[list[object]]


def percent(value: float) -> str:
    return f"{100 * value:.2f}"


def in_words(counts: Counts) -> str:
    return (
        f"F1 {counts.f1:.2%} (hits {counts.hits}, false alarms {counts.false_alarms}, misses "
        f"{counts.misses})"
    )


def darknet_s_count(result: Evaluation) -> str | None:
    """If it is not the tables'."""
    own = result.by_score
    if (own.hits, own.false_alarms) == (result.hits, result.false_alarms):
        return None
    return f"{in_words(result)}, since it lets a weak duplicate take a truth"


def is_empty(score: ClassScore) -> bool:
    return not (score.truths or score.by_score.false_alarms)


def by_class(result: Evaluation) -> Table:
    """Without the empty rows, and with the totals last."""
    header = ["class", "truths>", "hits>", "false alarms>", "misses>", *_RATIOS, "AP>", "AP50-95>"]
    rows = [_row(x.name, x.by_score, x.ap50, x.ap50_95) for x in result.classes if not is_empty(x)]
    return Table(
        header, [*rows, _row("all", result.by_score, result.map50_labelled, result.ap50_95)]
    )


def ranking(results: Sequence[Evaluation]) -> Table:
    header = ["#>", "model", "mAP@0.5>", "AP50-95>", *_RATIOS, "best F1>", "at threshold>"]
    rows: list[list[object]] = []
    for place, x in enumerate(results, start=1):
        counts = x.by_score
        ratios = (
            x.map50_labelled,
            x.ap50_95,
            counts.precision,
            counts.recall,
            counts.f1,
            x.best_f1,
        )
        rows.append([place, x.onnx, *map(percent, ratios), x.best_threshold])
    return Table(header, rows)


def comparison(result: Evaluation, baseline: Evaluation) -> Table:
    rows: list[list[object]] = []
    by_name = {(score.name, score.truths): score for score in baseline.classes}
    for new, old in zip(result.classes, baseline.classes, strict=True):
        if old.name != new.name:  # the baseline may have the classes in another order
            old = by_name.get((new.name, new.truths), old)
        if new.truths:
            change = f"{100 * (new.ap50 - old.ap50):+.2f}"
            rows.append([new.name, new.truths, percent(new.ap50), percent(old.ap50), change])
    return Table(["class", "truths>", f"{result.onnx}>", f"{baseline.onnx}>", "change>"], rows)


def _row(name: str, counts: Counts, ap50: float, ap50_95: float) -> list[object]:
    truths = counts.hits + counts.misses
    ratios = (counts.precision, counts.recall, counts.f1, ap50, ap50_95)
    cells = [percent(ratio) if truths else "-" for ratio in ratios]
    return [name, truths, counts.hits, counts.false_alarms, counts.misses, *cells]
