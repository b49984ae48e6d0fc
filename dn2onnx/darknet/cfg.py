"""The syntax of a cfg: sections of keys, each with its line."""

import hashlib
import re
from collections.abc import Collection
from dataclasses import dataclass, field, replace
from pathlib import Path
from typing import NamedTuple

from dn2onnx import files, limits
from dn2onnx.darknet import signatures
from dn2onnx.errors import CfgError


class Entry(NamedTuple):
    value: str | None  # None for a line without "="
    line: int


@dataclass(frozen=True)
class Section:
    name: str
    line: int
    entries: dict[str, Entry] = field(default_factory=dict)


@dataclass(frozen=True)
class Cfg:
    path: Path
    net: Section
    layers: tuple[Section, ...]
    preamble: str  # the comments before [net]

    def sha256(self) -> str:
        with files.accessing(self.path):
            return hashlib.sha256(self.path.read_bytes()).hexdigest()

    def edited(self, changes: dict[int, dict[str, int]]) -> Cfg:
        """A copy with other values for some keys, by layer index; -1 stands for [net]."""
        sections = [*self.layers, self.net]
        for index, values in changes.items():
            old = sections[index]
            new = {key: Entry(str(value), old.line) for key, value in values.items()}
            sections[index] = replace(old, entries=old.entries | new)
        return replace(self, net=sections[-1], layers=tuple(sections[:-1]))

    def without_keys(self, keys: Collection[str]) -> Cfg:
        """Return a copy in which no section has any of `keys`."""

        def filter_section(section: Section) -> Section:
            entries = {key: entry for key, entry in section.entries.items() if key not in keys}
            return replace(section, entries=entries)

        layers = tuple(map(filter_section, self.layers))
        return replace(self, net=filter_section(self.net), layers=layers)


def read_cfg(path: Path) -> Cfg:
    start = files.read_bytes(path, signatures.SAMPLE_BYTES)
    if signatures.is_weights(start):
        raise CfgError(f"{path}: this is a weights file; are the cfg and the weights swapped?")
    if what := signatures.other_format(start):
        raise CfgError(f"{path}: not a cfg but {what}")

    sections: list[Section] = []
    # Comments come in any encoding, and nothing else needs more than ASCII.
    lines = files.read_lines(path, limits.CFG_BYTES, errors="surrogateescape")
    for number, line in enumerate(lines, start=1):
        if not line or line[0] in "#;":
            continue
        if line[0] == "[":
            sections.append(Section(_section_name(line, f"{path}:{number}"), number))
        elif not sections:
            raise CfgError(
                f"{path}:{number}: {line[:60]!r} stands before the first section; "
                "a cfg starts with [net]"
            )
        else:
            _add_entry(sections[-1], line, number)

    if not sections or sections[0].name not in ("net", "network"):
        number = sections[0].line if sections else 1
        raise CfgError(f"{path}:{number}: the first section must be [net]")
    if len(sections) == 1:
        raise CfgError(f"{path}:{sections[0].line}: no layer follows [net]; is the file cut short?")
    if len(sections) > limits.LAYERS + 1:
        raise CfgError(f"{path}: more layers than the limit of {limits.LAYERS:,}")
    net, *layers = sections
    return Cfg(path, net, tuple(layers), preamble="\n".join(lines[: net.line - 1]))


def _section_name(line: str, where: str) -> str:
    if match := re.fullmatch(r"\[([^\]]*)\]\s*((#|;|//).*)?", line):
        return "".join(match[1].split())
    raise CfgError(f"{where}: {line[:60]!r} is no section header; write [name] on a line alone")


def _add_entry(section: Section, line: str, number: int) -> None:
    key, equals, value = line.partition("=")
    # The first value wins, as in Darknet, which also drops a key with nothing after its "=".
    if not equals:
        section.entries.setdefault(line, Entry(None, number))
    elif value.strip():
        section.entries.setdefault("".join(key.split()), Entry(value.strip(), number))
