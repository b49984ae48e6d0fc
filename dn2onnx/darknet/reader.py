"""Typed access to one section's keys, as one dialect reads them."""

import difflib
import re
from collections.abc import Collection, Sequence
from dataclasses import dataclass, field
from pathlib import Path
from typing import Literal, NamedTuple, NoReturn

from dn2onnx import limits
from dn2onnx.darknet import activations, keys, paths
from dn2onnx.darknet.cfg import Section
from dn2onnx.darknet.tree import Tree, read_tree
from dn2onnx.errors import CfgError
from dn2onnx.options import ReorgOrder

Lineage = Literal["alexeyab", "pjreddie"]

_NUMBER = re.compile(r"([-+]?(?:[0-9]+\.?[0-9]*|\.[0-9]+))([eE][-+]?[0-9]+)?(.*)")
_DIGITS = re.compile(r"-?[0-9.]*[0-9][0-9.]*(?:[eE][-+]?[0-9]+)?")
_COMMENT = re.compile(r"#|;|//")


class OtherLineageError(CfgError):
    """A name that only the other lineage knows."""


class Rules(NamedTuple):
    """One way to read a cfg."""

    dialect: str
    batchnorm_bias: bool = True  # alexeyab has stored a bias for [batchnorm] since 2019-12-20
    nms_kind: str = "auto"  # any other replaces the cfg's
    until: int | None = None  # the layer that ends the network, if not the cfg's last
    reorg_order: ReorgOrder = "darknet"  # what [reorg] means; never auto
    batchnorm_epsilon: float | None = None  # replaces the dialect's
    pads_to_square: bool = False  # as the trainer PyTorch-YOLOv3 does
    allows_undecoded_heads: bool = False

    @property
    def lineage(self) -> Lineage:
        return "pjreddie" if self.dialect in ("pjreddie", "pjreddie-cpu") else "alexeyab"

    @property
    def is_hankai(self) -> bool:
        return self.dialect == "hankai"

    @property
    def is_pytorch(self) -> bool:
        return self.dialect == "pytorch-scaled"

    @property
    def follows_opencv(self) -> bool:
        """Whether its programs resize by OpenCV's rule and suppress by plain IoU."""
        return self.is_hankai or self.is_pytorch


@dataclass
class Remarks:
    warnings: list[str] = field(default_factory=list)
    ignored: list[str] = field(default_factory=list)  # settings that only the other lineage reads
    doubts: list[str] = field(default_factory=list)  # refusals, unless the user chose the dialect


def nearest(word: str, known: Collection[str]) -> str:
    by_lower = {name.lower(): name for name in sorted(known)}
    return by_lower[difflib.get_close_matches(word[:60].lower(), by_lower, n=1, cutoff=0)[0]]


@dataclass(frozen=True)
class Reader:
    path: Path
    section: Section
    rules: Rules
    remarks: Remarks

    @property
    def is_fork(self) -> bool:
        return self.rules.lineage == "alexeyab"

    def where(self, key: str = "") -> str:
        entry = self.section.entries.get(key)
        line = entry.line if entry else self.section.line
        return f"{self.path}:{line}: [{self.section.name[:60]}]"

    def fail(self, message: str, key: str = "") -> NoReturn:
        raise CfgError(f"{self.where(key)} {message}")

    def warn(self, message: str, key: str = "") -> None:
        self.remarks.warnings.append(f"{self.where(key)} {message}")

    def require(self, lineage: Lineage | None, what: str, key: str = "") -> None:
        if lineage not in (None, self.rules.lineage):
            raise OtherLineageError(
                f"{self.where(key)} {what} exists only in {lineage}'s Darknet; use that dialect"
            )

    def only[T](self, lineage: Lineage | None, key: str, value: T, default: T) -> T:
        """`value` if this dialect reads `key`, and otherwise what Darknet uses in its place."""
        if lineage in (None, self.rules.lineage) or value == default:
            return value
        self.remarks.ignored.append(key)
        self.warn(f"dialect {self.rules.dialect} ignores {key}={self.text(key)}", key)
        return default

    def text(self, key: str) -> str | None:
        entry = self.section.entries.get(key)
        if entry is None or entry.value is None:
            return None
        return _COMMENT.split(entry.value)[0].strip() or None

    def integer(
        self,
        key: str,
        default: int,
        low: int = 1,
        high: int = limits.KERNEL,
        only: Lineage | None = None,
    ) -> int:
        text = self.text(key)
        value = default if text is None else int(self._parse(key, text, whole=True))
        if value < low:
            self.fail(f"{key}={value} must be at least {low}", key)
        if value > high:
            self.fail(f"{key}={text} is past the limit of {high:,}", key)
        return self.only(only, key, value, default)

    def count(self, key: str, default: int, only: Lineage | None = None) -> int:
        return self.integer(key, default, high=limits.CHANNELS, only=only)

    def flag(self, key: str, only: Lineage | None = None) -> bool:
        return self.integer(key, 0, -(2**31), 2**31, only) != 0

    def number(self, key: str, default: float, only: Lineage | None = None) -> float:
        text = self.text(key)
        return default if text is None else self.only(only, key, self._parse(key, text), default)

    def numbers(self, key: str, whole: bool = False, expected: int | None = None) -> list[float]:
        """A list. If it has the `expected` length, that settles how it was meant."""
        items = (self.text(key) or "").rstrip(", \t")
        if not items:
            return []
        if self.rules.is_hankai:
            return self._runs_of_digits(key, whole)
        values = [self._parse(key, item.strip(), whole) for item in items.split(",")]
        if len(values) != expected:
            self._doubt_separators(key, len(values), expected)
        return values

    def _runs_of_digits(self, key: str, whole: bool) -> list[float]:
        """In hank-ai's lists anything else separates, and only # starts a comment."""
        line = (self.section.entries[key].value or "").partition("#")[0]
        if not (runs := re.findall("[-0-9]+" if whole else "[-.0-9]+", line)):
            self.fail(f"{key}: {line[:60]!r} is not a list of numbers", key)
        return [self._parse(key, run, whole) for run in runs]

    def _doubt_separators(self, key: str, count: int, expected: int | None) -> None:
        line = (self.section.entries[key].value or "").partition("#")[0]
        if expected is None:
            line = _COMMENT.split(line)[0]
        runs = _DIGITS.findall(line)
        has_leading_zero = any(re.match("0[0-9]", run) for run in runs)
        if len(runs) != count:
            doubt = (
                f"has numbers with no comma between them. pjreddie's and AlexeyAB's Darknet join "
                f"such digits and read {count} values, hank-ai's splits them and reads "
                f"{len(runs)}; add the commas"
            )
        elif expected and "." not in line and (count == 2 * expected or has_leading_zero):
            doubt = (
                f"has {count} values where num needs {expected}, as if it had decimal commas, "
                "which Darknet takes for separators; write points, or correct num"
            )
        else:
            return
        self.remarks.doubts.append(
            f"{self.where(key)} {key} {doubt}. If the model was trained with the line as it "
            f"stands, confirm that with --dialect"
        )

    def choice(self, key: str, choices: Sequence[str], only: Lineage | None = None) -> str:
        """One of `choices`, of which the first is the default."""
        value = self.text(key) or choices[0]
        if value not in choices:
            self.fail(f"{key}={value[:60]} is not one of {', '.join(choices)}", key)
        return self.only(only, key, value, choices[0])

    def activation(self, default: str, special: Collection[str] = ()) -> str:
        """`special` lists the activations that only some layers run, and this one does."""
        key = "activation"
        written = self.text(key) or default
        name = activations.ALIASES.get(written, written)
        if name not in activations.ALL:
            self.fail(
                f"activation {written[:60]!r} is unknown to Darknet; the nearest name is "
                f"{nearest(written, activations.ALL)!r}. Another fork's model needs its exporter",
                key,
            )
        has_comment = self.text(key) and self.section.entries[key].value != written
        if has_comment and name != "relu" and not self.rules.is_hankai:
            self.fail(
                f"a comment follows activation={written}: pjreddie's and AlexeyAB's Darknet ran "
                f"this as relu, hank-ai's as {written}; write the one that was trained, alone",
                key,
            )
        if written not in activations.EVERYWHERE:
            self.require("alexeyab", f"activation {written}", key)
        if name in activations.FORKS_CONVOLUTION and name not in special:
            self.fail(f"Darknet cannot run {written} in this layer and outputs zeros", key)
        return name

    def tree(self, classes: int) -> Tree | None:
        if (name := self.text("tree")) is None:
            return None
        if (path := paths.Scope.around(self.path).find_file(name, self.path)) is None:
            self.fail(f"cannot find {name} beside the cfg or in the working directory", "tree")
        tree = read_tree(path)
        if len(tree.parents) != classes:
            self.fail(f"{path} has {len(tree.parents)} classes, the layer {classes}", "tree")
        return tree

    def check_lines(self, strict: bool) -> None:
        """Finds those without a value. `strict` refuses one that was meant to have it."""
        for key, entry in self.section.entries.items():
            if entry.value is None:
                word = re.split(r"\W", key)[0]
                mistyped = word in keys.KNOWN and word != key
                report = self.fail if strict and mistyped else self.warn
                report(f"Darknet ignores {key[:60]!r}; write key=value, or delete it", key)

    def _parse(self, key: str, text: str, whole: bool = False) -> float:
        # Darknet drops all spaces, and what was trained is its reading of "4 5" as 45.
        match = _NUMBER.fullmatch("".join(text.split()))
        problem = f"{key}: {text[:60]!r} is not a {'whole number' if whole else 'number'}"
        if match is None:
            self.fail(problem, key)
        digits, exponent, rest = match.groups("")
        value = float(digits + exponent)
        # But it reads 1,5 as 1 and a whole 1e3 as 1, where an edit after training is as likely.
        has_more_decimals = re.match(r"[,.]\d", rest)
        is_fractional = exponent or not value.is_integer()
        if has_more_decimals or (whole and is_fractional) or abs(value) >= 1e30:
            self.fail(problem, key)
        if digits + exponent != text:
            self.warn(f"{key}: {text[:60]!r} is read as {value:g}, as Darknet does", key)
        return value
