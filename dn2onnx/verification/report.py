"""The outcome of a verification."""

import math
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any, Literal, NamedTuple

STAGES = (
    "input",
    "layer",
    "source",
    "decode",
    "nms",
    "output",
    "tie",
    "range",
    "agreement",
    "darknet",
)

Verdict = Literal["passed", "failed", "inconclusive"]


@dataclass(frozen=True)
class Check:
    stage: str
    name: str
    error: float  # infinite where there is no figure, as for NaN or a wrong shape
    tolerance: float
    layer: int | None = None
    line: int | None = None
    note: str = ""
    cannot_tell: bool = False  # it did not pass, and yet that shows no fault

    @property
    def passed(self) -> bool:
        return self.error <= self.tolerance

    @property
    def verdict(self) -> Verdict:
        if self.passed:
            return "passed"
        return "inconclusive" if self.cannot_tell else "failed"

    @property
    def severity(self) -> tuple[bool, float]:
        return self.verdict == "failed", self.error / max(self.tolerance, 1e-30)

    @property
    def finding(self) -> str:
        if math.isinf(self.error):
            return self.note
        figures = f"error {self.error:.2g}, tolerance {self.tolerance:.2g}"
        return f"{self.note}: {figures}" if self.note else figures


def undecided(stage: str, name: str, reason: str) -> Check:
    return Check(stage, name, math.inf, 0.0, note=reason, cannot_tell=True)


def verdict_of(checks: list[Check]) -> Verdict:
    verdicts = {check.verdict for check in checks}
    if "failed" in verdicts:
        return "failed"
    return "passed" if verdicts == {"passed"} else "inconclusive"


class Stage(NamedTuple):
    name: str
    status: Verdict | Literal["not run"]
    reason: str = ""  # why it was not run


@dataclass(frozen=True, kw_only=True, repr=False)
class Verification:
    """True only for the verdict "passed", so `assert dn2onnx.verify(...)` is a whole test."""

    onnx: Path
    cfg: Path
    weights: Path
    dialect: str
    precision: str
    layout: str
    runtime: str  # "device" for outputs that were read from a folder
    provider: str
    provider_share: float  # of the convolutions; the rest fell back to the CPU
    pictures: int
    checks: list[Check]  # each over all pictures, in the order of the graph
    not_run: dict[str, str]  # stages, and why. One that the verdict needs is among the checks too
    agreement: float | None  # of int8's detections with the reference's
    notes: list[str]  # what limits the verdict
    warnings: list[str] = field(default_factory=list)
    remedy: str | None = None  # the options of `convert` that agree with the user's Darknet
    commands: list[str] = field(default_factory=list)  # that run the saved inputs in trtexec

    @property
    def verdict(self) -> Verdict:
        return verdict_of(self.checks)

    @property
    def passed(self) -> bool:
        return self.verdict == "passed"

    def __bool__(self) -> bool:
        return self.passed

    @property
    def stages(self) -> list[Stage]:
        """Those that apply to the file."""
        stages = []
        for name in STAGES:
            checks = self._checks_of(name)
            if name in self.not_run and verdict_of(checks) != "failed":
                stages.append(Stage(name, "not run", self.not_run[name]))
            elif checks:
                stages.append(Stage(name, verdict_of(checks)))
        return stages

    @property
    def holds_step_by_step(self) -> bool:
        """Whether each step from the input to the outputs is right, if not all of them together."""
        open_stages = {check.stage for check in self.checks if not check.passed}
        is_tied = bool(self._checks_of("tie"))
        return self.verdict != "failed" and is_tied and open_stages <= {"output"}

    @property
    def first_failure(self) -> Check | None:
        """The first check that failed, or else the first that could not tell."""
        if self.passed:
            return None
        return next(check for check in self.checks if check.verdict == self.verdict)

    @property
    def summary(self) -> str:
        by_reason: dict[str, list[str]] = {}
        for stage, reason in self.not_run.items():
            by_reason.setdefault(reason, []).append(stage)
        skipped = [f"not run: {', '.join(names)} ({why})" for why, names in by_reason.items()]
        remedy = [f"to agree with it, convert with {self.remedy}"] if self.remedy else []
        return "; ".join([self._headline, *remedy, *skipped, *self.notes])

    def _checks_of(self, stage: str) -> list[Check]:
        return [check for check in self.checks if check.stage == stage]

    @property
    def _headline(self) -> str:
        subject = str(self.onnx)
        if self.runtime == "device":
            subject += f" on the device, by the outputs in {self.provider},"
        elif self.runtime != "onnxruntime":
            subject += f" in {self.runtime}"
        if (check := self.first_failure) is None:
            darknet = " and your Darknet" if self._checks_of("darknet") else ""
            return f"{subject} matches the reference{darknet} ({self._evidence})"
        where = f"{self.cfg}:{check.line}: " if check.line else ""
        if check.stage in self.not_run and check.cannot_tell:
            return f"{subject} is inconclusive"
        if check.cannot_tell:
            holds = " Each layer matches, and the outputs follow from the last."
            return (
                f"{subject} is inconclusive.{holds if self.holds_step_by_step else ''} "
                f"{where}{check.name} cannot be judged ({check.finding})"
            )
        if check.stage == "darknet":
            return f"{subject} does not match your Darknet. {check.name}: {check.finding}"
        return (
            f"{subject} does not match the reference. "
            f"{where}{check.name} is the first to differ ({check.finding})"
        )

    @property
    def _evidence(self) -> str:
        layers, outputs, parts = self._checks_of("layer"), self._checks_of("output"), []
        if outputs:
            parts.append(f"{len(layers)} layers and the outputs" if layers else "the outputs")
        if outputs and self.precision != "int8":  # whose layers count in steps
            worst = max((*layers, *outputs), key=lambda check: check.error)
            parts[0] += f", largest error {worst.error:.2g}, tolerance {worst.tolerance:.2g}"
        if self.agreement is not None:
            parts.append(f"detections agree to {self.agreement:.1%}")
        return "; ".join(parts)

    def __repr__(self) -> str:
        return self.summary

    def to_json(self) -> dict[str, Any]:
        def record(check: Check) -> dict[str, Any]:
            error = check.error if math.isfinite(check.error) else None
            return vars(check) | {"error": error, "passed": check.passed, "verdict": check.verdict}

        return {
            "passed": self.passed,
            "verdict": self.verdict,
            "summary": self.summary,
            "first_failure": record(self.first_failure) if self.first_failure else None,
            "stages": [stage._asdict() for stage in self.stages],
            **vars(self),
            "checks": [record(check) for check in self.checks],
        }
