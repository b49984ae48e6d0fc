"""What a target can say, and the pieces that several say alike."""

import re
import shlex
import sys
from collections.abc import Iterable, Iterator
from dataclasses import dataclass, field
from pathlib import Path

from dn2onnx.darknet.network import Network
from dn2onnx.layouts import Layout
from dn2onnx.metadata import Metadata
from dn2onnx.options import USUAL_OPSET, Dynamic, HeadName, Options, RuntimeName, Traits
from dn2onnx.outline import Port
from dn2onnx.replacing import holds_other_text

_PLAIN_ON_WINDOWS = re.compile(r"[\w=:./\\-]+")


@dataclass(frozen=True, kw_only=True)
class Written:
    """An export, as its consumer will find it."""

    path: Path
    metadata: Metadata
    inputs: list[Port]
    outputs: list[Port]

    @property
    def names(self) -> list[str]:
        """One for each class; a detector without names gets numbered ones."""
        metadata = self.metadata
        class_count = metadata.heads[-1].classes if metadata.heads else len(metadata.names or ())
        return [metadata.name_of(index) for index in range(class_count)]


@dataclass(frozen=True, kw_only=True)
class Deployment:
    companions: dict[Path, str] = field(default_factory=dict)  # files to write, and their text
    config: str = ""  # lines for the user to paste
    notes: list[str] = field(default_factory=list)  # what those lines cannot say
    warnings: list[str] = field(default_factory=list)


class Target:
    """As it stands, a consumer that takes any export and needs nothing beside it."""

    layout: Layout | None = None  # None leaves it to --head
    traits = Traits()  # unless a runtime has its own
    folder = Path()  # of the output, if the user names none
    # The defaults of these options.
    runtime: RuntimeName | None = None
    batch: int | Dynamic = 1
    head: HeadName = "decoded"
    opset = USUAL_OPSET

    def objections(self, options: Options, network: Network) -> Iterator[str]:
        """Why it could not load the file. Each follows `--target NAME` in a sentence."""
        yield from ()

    def model_path(self, output: Path, name_in_folder: str | None) -> Path:
        """`name_in_folder` is given if the user's output names a folder."""
        return output / name_in_folder if name_in_folder else output

    def props(self, metadata: Metadata) -> dict[str, str]:
        """What it reads from `metadata_props`."""
        return {}

    def deployment(self, export: Written) -> Deployment:
        return Deployment()


def needs_fixed_size(options: Options) -> Iterator[str]:
    if options.size == "dynamic":
        yield "loads only a fixed input size; leave out --size dynamic"


def needs_no_state(network: Network) -> Iterator[str]:
    if network.states:
        layer = network.layers[network.states[0][0]]
        yield (
            f"feeds nothing but a picture, so it cannot carry the state of {network.where(layer)} "
            "from one frame to the next; use --target portable, onnxruntime, tensorrt or triton"
        )


def needs_runtime(name: RuntimeName, options: Options) -> Iterator[str]:
    if options.runtime != name:
        yield f"runs only on {name}; leave out --runtime {options.runtime}"


def as_lines(lines: Iterable[str]) -> str:
    return "".join(f"{line}\n" for line in lines)


def labels_path(model: Path, text: str) -> Path:
    """labels.txt, unless that is taken by other labels."""
    path = model.with_name("labels.txt")
    return model.with_suffix(".labels.txt") if holds_other_text(path, text) else path


def command_line(words: Iterable[str]) -> str:
    """For this system's shell. Both of Windows' take double quotes, which no path there has."""
    if sys.platform != "win32":
        return shlex.join(words)
    return " ".join(word if _PLAIN_ON_WINDOWS.fullmatch(word) else f'"{word}"' for word in words)
