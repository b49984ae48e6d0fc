"""What a cfg, its weights or an export holds."""

from collections.abc import Iterable
from dataclasses import dataclass
from pathlib import Path
from typing import Any, overload

from dn2onnx import files
from dn2onnx.darknet import advice, signatures
from dn2onnx.darknet.cfg import read_cfg
from dn2onnx.darknet.dialect import choose_dialect
from dn2onnx.darknet.model import read_params
from dn2onnx.darknet.network import Network
from dn2onnx.darknet.weights import WeightsFile, open_weights
from dn2onnx.errors import OptionError, WeightsError
from dn2onnx.metadata import Metadata, heads, open_model
from dn2onnx.options import Dialect, Options, SizeLike
from dn2onnx.outline import Port


@dataclass(frozen=True, kw_only=True)
class NetworkSummary:
    network: Network
    dialect_reason: str
    weights: WeightsFile | None
    problem: str | None  # why the weights cannot be used
    notes: list[str]  # how they may be meant otherwise than the cfg says

    @property
    def bflops(self) -> float:
        return sum(layer.bflops for layer in self.network.layers)

    def to_json(self) -> dict[str, Any]:
        network, file = self.network, self.weights
        layers = [
            {
                "index": layer.index,
                "line": layer.line,
                "section": network.cfg.layers[layer.index].name,
                "detail": layer.detail,
                "activation": layer.activation,
                "sources": layer.sources,
                "inputs": layer.inputs,
                "output": layer.output,
                "states": layer.states,
                "parameters": layer.parameters,
                "bflops": layer.bflops,
            }
            for layer in network.layers
        ]
        weights = file and {
            "path": file.path,
            "length": file.length,
            "version": file.version,
            "header_bytes": file.header_bytes,
            "seen": file.seen,
            "fits": not self.problem,
            "problem": self.problem,
        }
        return {
            "cfg": network.cfg.path,
            "dialect": network.rules.dialect,
            "dialect_reason": self.dialect_reason,
            "input": network.input,
            "classes": network.classes,
            "parameters": network.parameters,
            "bflops": self.bflops,
            "weights": weights,
            "notes": self.notes,
            "heads": [heads.to_record(head) for head in network.heads],
            "layers": layers,
        }


@dataclass(frozen=True, kw_only=True)
class ExportSummary:
    onnx: Path
    producer: str
    opset: int
    inputs: list[Port]
    outputs: list[Port]
    ops: dict[str, int]
    metadata: Metadata | None

    def to_json(self) -> dict[str, Any]:
        return vars(self) | {
            "inputs": [port._asdict() for port in self.inputs],
            "outputs": [port._asdict() for port in self.outputs],
            "metadata": self.metadata.to_json() if self.metadata else None,
        }


@overload
def inspect(
    path: files.PathLike,
    weights: files.PathLike,
    *,
    dialect: Dialect = "auto",
    size: SizeLike | None = None,
    ignore_key: str | Iterable[str] | None = None,
) -> NetworkSummary: ...


@overload
def inspect(
    path: files.PathLike,
    weights: files.PathLike | None = None,
    *,
    dialect: Dialect = "auto",
    size: SizeLike | None = None,
    ignore_key: str | Iterable[str] | None = None,
) -> NetworkSummary | ExportSummary: ...


def inspect(
    path: files.PathLike,
    weights: files.PathLike | None = None,
    *,
    dialect: Dialect = "auto",
    size: SizeLike | None = None,
    ignore_key: str | Iterable[str] | None = None,
) -> NetworkSummary | ExportSummary:
    """`path` is a cfg, with or without its weights, or an ONNX file."""
    path = Path(path)
    options = Options.parse({"dialect": dialect, "size": size, "ignore_key": ignore_key})
    if path.suffix.lower() == ".onnx" or signatures.is_onnx(files.read_bytes(path, 8)):
        if weights is not None:
            raise OptionError(f"{path} is an ONNX file; to hold it to weights, use verify")
        return _inspect_export(path)
    cfg = read_cfg(path)
    file = None if weights is None else open_weights(Path(weights))
    network, reason, others = choose_dialect(cfg, options, file)
    problem, notes = None, advice.describe_ignored_parts(network, options)
    if file:
        try:
            read_params(file, network, others)
            notes += advice.about_weights(network, file, options)
        except WeightsError as error:
            problem = str(error)
    return NetworkSummary(
        network=network, dialect_reason=reason, weights=file, problem=problem, notes=notes
    )


def _inspect_export(path: Path) -> ExportSummary:
    file = open_model(path)
    outline = file.outline
    return ExportSummary(
        onnx=path,
        producer=outline.producer,
        opset=outline.opset,
        inputs=outline.inputs,
        outputs=outline.outputs,
        ops=dict(outline.ops.most_common()),
        metadata=file.metadata,
    )
