"""What a runtime's module provides, and what it is given."""

import os
import re
from collections.abc import Callable, Mapping
from dataclasses import dataclass, field
from pathlib import Path
from typing import NamedTuple, Protocol

from dn2onnx import files
from dn2onnx.darknet.weights import Array
from dn2onnx.errors import OptionError
from dn2onnx.options import NEWEST_OPSET, RunnerName, Traits
from dn2onnx.outline import Outline, without_weights

type Feed = Mapping[str, Array]


class Device(NamedTuple):
    """Where a file runs."""

    runtime: RunnerName = "onnxruntime"
    provider: str = "cpu"  # in the runtime's own terms
    threads: int = 0  # 0 leaves it to the runtime


@dataclass(frozen=True)
class Program:
    """What runs: a file, perhaps with more outputs, or a part of it that was cut out in memory."""

    path: Path
    outline: Outline
    more_outputs: tuple[str, ...] = ()
    appended: bytes = field(default=b"", repr=False)  # to the file, to give those outputs
    part: bytes | None = field(default=None, repr=False)
    is_brief: bool = False  # it runs only a few times, so loading and memory count more than speed

    @property
    def outputs(self) -> list[str]:
        return [*(port.name for port in self.outline.outputs), *self.more_outputs]

    @property
    def folder(self) -> str | bytes:
        """Of its external data, which lies beside the file and not beside a link to it."""
        return _native(self.path.resolve().parent)

    def name_or_contents(self, knows_folder: bool = False) -> str | bytes:
        """Runtimes take bytes for the model itself, so they can open only a name that is text.

        `knows_folder` says that the runtime has been told where external data is.
        """
        name = _native(self.path.resolve())
        if self.part:
            return self.part
        if knows_folder and self.is_brief:  # one that lives long must outlast a copy over the file
            return without_weights(self.path) + self.appended
        if isinstance(name, str) and not self.appended:
            return name
        if self.outline.data_files and not knows_folder:
            raise OptionError(
                f"{self.path}: keeps its weights in a second file, which this runtime cannot find "
                "from a copy in memory; use --runtime onnxruntime"
            )
        with files.accessing(self.path):
            return self.path.read_bytes() + self.appended


def _native(path: Path) -> str | bytes:
    """Extension modules take only UTF-8 as text, and a name on Linux may be any bytes."""
    return os.fsencode(path) if re.search("[\ud800-\udfff]", str(path)) else str(path)


class Placement(NamedTuple):
    """Where a file really ran."""

    provider: str
    share: float = 1.0  # of the convolutions; the rest fell back to the CPU
    notes: tuple[str, ...] = ()


class Runner(Protocol):
    @property
    def placement(self) -> Placement:
        """Complete after the first run."""

    def run(self, feed: Feed) -> list[Array]:
        """The program's outputs, in order, as arrays that a later run does not change."""


@dataclass(frozen=True, kw_only=True)
class Runtime:
    traits: Traits = field(default_factory=Traits)
    newest_opset: int = NEWEST_OPSET
    float32_only: bool = False
    runner: Callable[[Program, Device], Runner] | None = None
    runs_concurrently: bool = False  # several threads may call one runner at once
