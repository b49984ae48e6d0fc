"""The page's HTML. It is built as elements, so that users' text can only ever be text."""

import base64
from collections.abc import Iterator, Sequence
from importlib import resources
from xml.etree.ElementTree import Element, tostring

from dn2onnx.detection.evaluation import Evaluation, include_baseline
from dn2onnx.detection.scoring import Curves
from dn2onnx.errors import FileError
from dn2onnx.reporting import pictures, plots, tables
from dn2onnx.reporting.plots import Line

START = (
    '<!doctype html>\n<html lang="en"><head><meta charset="utf-8">'
    '<meta name="generator" content="dn2onnx">'
)
_POLICY = "default-src 'none'; img-src data:; style-src 'unsafe-inline'"
_CONFUSIONS_SHOWN = 10


def render(results: Sequence[Evaluation]) -> str:
    best = results[0]
    head = [
        _tag("meta", **{"http-equiv": "Content-Security-Policy", "content": _POLICY}),
        _tag("meta", name="viewport", content="width=device-width, initial-scale=1"),
        _tag("title", f"{best.onnx.name} on {best.data.name}"),
        _tag("style", resources.files(__package__).joinpath("page.css").read_text("utf-8")),
    ]
    body = _tag(
        "body",
        *_summary(best, len(results)),
        *_remarks(include_baseline(results)),
        *(_render_comparison(best, best.baseline) if best.baseline else ()),
        *(_ranking(results) if len(results) > 1 else ()),
        *_classes(best),
        *_confusions(best),
        *_worst_pictures(best),
    )
    return f"{START}{''.join(map(_html, head))}</head>\n{_html(body)}</html>\n"


def _summary(best: Evaluation, models: int) -> Iterator[Element]:
    yield _tag("h1", best.onnx.name)
    among = f"The best of {models} models" if models > 1 else "Scored"
    labelled = len([score for score in best.classes if score.truths])
    yield _tag(
        "p",
        f"{among} on {best.pictures:,} pictures from {best.data}, with "
        f"{best.hits + best.misses:,} objects in {labelled} of {len(best.classes)} classes.",
    )
    figures = {
        "mAP@0.5": best.map50_labelled,
        "AP from 0.5 to 0.95": best.ap50_95,
        f"precision above {best.score_threshold}": best.by_score.precision,
        f"recall above {best.score_threshold}": best.by_score.recall,
        f"best F1, above {best.best_threshold}": best.best_f1,
    }
    cards = [_tag("div", _tag("b", f"{value:.2%}"), name) for name, value in figures.items()]
    yield _tag("div", *cards, class_="figures")


def _remarks(results: Sequence[Evaluation]) -> Iterator[Element]:
    errors = [f"Left out {error}" for result in results for error in result.errors]
    notes = [f"Note: {note}" for result in results for note in result.notes]
    if remarks := dict.fromkeys(errors + notes):
        yield _tag("ul", *(_tag("li", remark) for remark in remarks), class_="remarks")


def _render_comparison(result: Evaluation, baseline: Evaluation) -> Iterator[Element]:
    yield _tag("h2", f"Compared with {baseline.onnx.name}")
    change = 100 * (result.map50_labelled - baseline.map50_labelled)
    yield _tag(
        "p", f"mAP@0.5 is {change:+.2f} points from the baseline's {baseline.map50_labelled:.2%}."
    )
    yield _table(tables.comparison(result, baseline))
    named = [(str(x.onnx), x.exhibits.curves) for x in (result, baseline)]
    yield from _plots(result, *_colored(named, "other models"))


def _ranking(results: Sequence[Evaluation]) -> Iterator[Element]:
    yield _tag("h2", "Models")
    yield _table(tables.ranking(results))
    named = [(str(result.onnx), result.exhibits.curves) for result in results]
    yield from _plots(results[0], *_colored(named, "other models"))


def _classes(best: Evaluation) -> Iterator[Element]:
    yield _tag("h2", f"Classes of {best.onnx.name}")
    curves = best.exhibits.class_curves
    commonest = sorted(curves, key=lambda index: -best.classes[index].truths)
    lines, legend = _colored(
        [(best.classes[x].name, curves[x]) for x in commonest], "other classes"
    )
    overall = Line(best.exhibits.curves, plots.INK, 2.8)
    yield from _plots(best, [*lines, overall], [("all classes", plots.INK), *legend])
    yield _table(tables.by_class(best), "totalled")
    empty = len(list(filter(tables.is_empty, best.classes)))
    left_out = (
        f" Classes with no truth and no detection, {empty} here, are left out." if empty else ""
    )
    yield _tag("p", f"Counts are of scores above {best.score_threshold}, at IoU 0.5.{left_out}")
    if printed := tables.darknet_s_count(best):
        yield _tag("p", f"Darknet prints {printed}.")


def _confusions(best: Evaluation) -> Iterator[Element]:
    yield _tag("h2", "Commonest confusions")
    if not best.confusions:
        yield _tag("p", "No object that was missed was detected as another class.")
        return
    shown = best.confusions[:_CONFUSIONS_SHOWN]
    rows: list[list[object]] = [[x.truth, x.detected, x.count] for x in shown]
    yield _table(tables.Table(["a missed", "was detected as", "times>"], rows))


def _worst_pictures(best: Evaluation) -> Iterator[Element]:
    yield _tag("h2", "Worst pictures")
    if not best.exhibits.worst:
        yield _tag("p", "No picture has a miss or a false alarm.")
        return
    yield _tag("p", "The truths are on the left, and the detections on the right.")
    keys = {"hit": pictures.RIGHT, "miss": pictures.MISSED, "false alarm": pictures.FALSE_ALARM}
    yield _legend([(name, f"rgb{color}") for name, color in keys.items()])
    names = [score.name for score in best.classes]
    for bad in best.exhibits.worst:
        counts = f" misses: {bad.misses}, false alarms: {bad.false_alarms}"
        caption = _tag("figcaption", _tag("b", str(bad.path)), counts)
        try:
            truths, detections = pictures.truths_and_detections(bad, names)
        except FileError as error:  # it has gone since it was scored
            yield _tag("figure", caption, _tag("p", str(error)))
            continue
        pair = _image(truths, "jpeg", "the truths"), _image(detections, "jpeg", "the detections")
        yield _tag("figure", caption, _tag("div", *pair, class_="pair"))


def _colored(
    named: Sequence[tuple[str, Curves]], others: str
) -> tuple[list[Line], list[tuple[str, str]]]:
    """Lines with the first on top, and their legend. Only the first few get a colour."""
    pairs = list(zip(named, plots.COLORS, strict=False))
    faint = [Line(curves, plots.FAINT, 0.7) for _, curves in named[len(pairs) :]]
    lines = [*faint, *(Line(curves, color) for (_, curves), color in reversed(pairs))]
    legend = [(name, color) for (name, _), color in pairs]
    return lines, [*legend, (others, plots.FAINT)] if faint else legend


def _plots(
    best: Evaluation, lines: Sequence[Line], legend: Sequence[tuple[str, str]]
) -> Iterator[Element]:
    precision = plots.precision_by_recall(lines)
    f1 = plots.f1_by_threshold(lines, (best.best_threshold, best.best_f1))
    yield _tag(
        "div",
        _image(precision, "svg+xml", "precision by recall"),
        _image(f1, "svg+xml", "F1 by score threshold"),
        class_="pair",
    )
    yield _legend(legend)


def _legend(entries: Sequence[tuple[str, str]]) -> Element:
    keys = [_tag("li", _tag("i", style=f"background:{color}"), name) for name, color in entries]
    return _tag("ul", *keys, class_="legend")


def _table(table: tables.Table, kind: str = "plain") -> Element:
    alignments = ["number" if title.endswith(">") else "text" for title in table.header]

    def row(tag: str, cells: Sequence[object]) -> Element:
        pairs = zip(cells, alignments, strict=True)
        return _tag("tr", *(_tag(tag, str(cell), class_=alignment) for cell, alignment in pairs))

    head = _tag("thead", row("th", [title.removesuffix(">") for title in table.header]))
    body = _tag("tbody", *(row("td", cells) for cells in table.rows))
    return _tag("div", _tag("table", head, body, class_=kind), class_="wide")


def _image(data: bytes, kind: str, description: str) -> Element:
    source = f"data:image/{kind};base64,{base64.b64encode(data).decode()}"
    return _tag("img", src=source, alt=description)


def _tag(tag: str, /, *children: Element | str, **attributes: str) -> Element:
    element = Element(tag, {name.rstrip("_"): value for name, value in attributes.items()})
    for child in children:
        if isinstance(child, Element):
            element.append(child)
        elif len(element):
            element[-1].tail = child
        else:
            element.text = child
    return element


def _html(element: Element) -> str:
    return tostring(element, "unicode", method="html")
