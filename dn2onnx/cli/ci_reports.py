"""A verification as JUnit XML and as Markdown."""

import math
import re
from collections.abc import Callable, Mapping
from dataclasses import dataclass, field
from pathlib import Path
from xml.etree import ElementTree

from dn2onnx import files, writing
from dn2onnx.cli.terminal import printable
from dn2onnx.errors import FileError
from dn2onnx.verification.report import Check, Verification, undecided

HEADER = ["check", "cfg line>", "error>", "tolerance>", "result"]
_LONGEST_REPORT = 2**24  # bytes
_REPORT = re.compile(
    rb'<\?xml [^>]*>\s*<testsuites [^>]*>\s*<testsuite [^>]*name="dn2onnx verify .*</testsuites>\s*'
    rb"|### dn2onnx parity: .*</details>\s*",
    re.DOTALL,
)


@dataclass(frozen=True, kw_only=True)
class _Page:
    onnx: Path
    cfg: Path | None = None
    verdict: str
    summary: str
    checks: list[Check]
    skipped: dict[str, str] = field(default_factory=dict)
    warnings: list[str] = field(default_factory=list)


def _may_replace(path: Path) -> bool:
    """Whether the file is empty, or a report with nothing added before or after it."""
    data = files.read_bytes(path, _LONGEST_REPORT)
    return not data or _REPORT.fullmatch(data) is not None


class Reports:
    """The files that one run writes. None of them outlives it with an earlier verdict."""

    def __init__(self, onnx: Path, guard: writing.Guard) -> None:
        self._onnx, self._guard = onnx, guard
        self._renderers: dict[Path, Callable[[_Page], str]] = {}

    def claim(self, name: str | None, render: Callable[[_Page], str]) -> None:
        if name is None:
            return
        if writing.names_a_folder(name):
            raise FileError(f"{name}: names a folder; give the name of a file to write")
        self._guard.claim(path := Path(name), _may_replace)
        self._renderers[path] = render
        if path.exists() and _may_replace(path):
            writing.write_text(path, render(self._unfinished("the run did not finish")))

    def write(self, result: Verification) -> None:
        page = _Page(
            onnx=result.onnx,
            cfg=result.cfg,
            verdict=result.verdict,
            summary=result.summary,
            checks=result.checks,
            skipped=_skipped(result),
            warnings=result.warnings,
        )
        self._write(page)

    def write_error(self, message: str) -> None:
        self._write(self._unfinished(message))

    def _unfinished(self, reason: str) -> _Page:
        check = undecided("source", "verification", reason)
        return _Page(onnx=self._onnx, verdict="not run", summary=reason, checks=[check])

    def _write(self, page: _Page) -> None:
        for path, render in self._renderers.items():
            writing.write_text(path, render(page))


def _skipped(result: Verification) -> dict[str, str]:
    """The stages that were not run, but for those that a check already stands for."""
    shown = {check.stage for check in result.checks}
    return {stage: why for stage, why in result.not_run.items() if stage not in shown}


def rows(result: Verification) -> list[list[str]]:
    return _rows(result.checks, _skipped(result))


def _rows(checks: list[Check], skipped: Mapping[str, str]) -> list[list[str]]:
    words = {"failed": "DIFFERS", "inconclusive": "INCONCLUSIVE"}

    def row(check: Check) -> list[str]:
        has_figures = math.isfinite(check.error) and (check.error or check.tolerance)
        figures = [f"{check.error:.1e}", f"{check.tolerance:.1e}"] if has_figures else ["-", "-"]
        result = "ok" if check.passed else f"{words[check.verdict]} {check.note}".strip()
        return [check.name, str(check.line or ""), *figures, result]

    return [*map(row, checks), *([stage, "", "-", "-", "not run"] for stage in skipped)]


def junit(page: _Page) -> str:
    """A check that could not tell is an error, and a stage that was not run is skipped."""
    name, verdicts = printable(page.onnx), [check.verdict for check in page.checks]
    counts = {
        "tests": str(len(page.checks) + len(page.skipped)),
        "failures": str(verdicts.count("failed")),
        "errors": str(verdicts.count("inconclusive")),
        "skipped": str(len(page.skipped)),
    }
    suites = ElementTree.Element("testsuites", counts)
    suite = ElementTree.SubElement(suites, "testsuite", counts, name=f"dn2onnx verify {name}")
    for check in page.checks:
        case = ElementTree.SubElement(suite, "testcase", classname=name, name=printable(check.name))
        if check.line:
            case.attrib |= {"file": printable(page.cfg), "line": str(check.line)}
        if not check.passed:
            kind = "failure" if check.verdict == "failed" else "error"
            ElementTree.SubElement(case, kind, message=printable(check.finding))
    for stage, reason in page.skipped.items():
        case = ElementTree.SubElement(suite, "testcase", classname=name, name=stage)
        ElementTree.SubElement(case, "skipped", message=printable(reason))
    lines = [page.summary, *(f"warning: {warning}" for warning in page.warnings)]
    ElementTree.SubElement(suite, "system-out").text = "\n".join(map(printable, lines))
    ElementTree.indent(suites)
    encoded: bytes = ElementTree.tostring(suites, "utf-8", xml_declaration=True)
    return encoded.decode() + "\n"


def _escaped(text: str) -> str:
    return re.sub(r"[\\`*_\[\]<>|&~#$@!]", r"\\\g<0>", printable(text))


def markdown(page: _Page) -> str:
    titles = [title.removesuffix(">") for title in HEADER]
    rule = ["--:" if title.endswith(">") else "---" for title in HEADER]
    table = [titles, rule, *(map(_escaped, row) for row in _rows(page.checks, page.skipped))]
    details = "<details>" if page.verdict == "passed" else "<details open>"
    lines = [
        f"### dn2onnx parity: {page.verdict}",
        "",
        f"Result: {_escaped(page.summary)}",
        "",
        *(f"Warning: {_escaped(warning)}\n" for warning in page.warnings),
        f"{details}<summary>{len(page.checks)} checks</summary>",
        "",
        *(f"| {' | '.join(cells)} |" for cells in table),
        "",
        "</details>",
    ]
    return "\n".join(lines) + "\n"
