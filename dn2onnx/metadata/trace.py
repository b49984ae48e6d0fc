"""Where an export's graph holds each step of its work, and in which numbers.

`verify` holds the graph to these claims, and the claims to the cfg and the weights.
"""

import json
from collections.abc import Iterator, Mapping
from dataclasses import dataclass
from pathlib import Path
from typing import Any, NamedTuple, get_args

from dn2onnx.darknet.weights import Array
from dn2onnx.metadata import values
from dn2onnx.metadata.record import PREFIX, damaged, too_new
from dn2onnx.metadata.values import field, floats, integer, items, number, optional, text
from dn2onnx.options import PrecisionName

_KEY = f"{PREFIX}trace"


class Rounded(NamedTuple):
    """A tensor whose values are whole steps, from `lowest` to `highest` of them."""

    tensor: str
    step: float
    lowest: int
    highest: int

    def clip(self, x: Array) -> Array:
        return x.clip(self.lowest * self.step, self.highest * self.step)


class Weights(NamedTuple):
    """The constants of an int8 convolution."""

    counts: str
    steps: str  # one for each filter
    bias: str
    bias_steps: str | None  # None if the bias is in floats
    input_means: Array | None  # by channel; the bias undoes the weights' rounding for these


@dataclass(frozen=True, kw_only=True)
class LayerTrace:
    index: int
    precision: PrecisionName
    tensor: str | None  # its output; None if the next layer applies its activation
    in_rows: bool = False  # as [height * width, channels]
    units: Array | None = None  # what each channel has been divided by
    rounded_inputs: tuple[Rounded | None, ...] = ()  # for each source, if the layer rounds it
    weights: Weights | None = None
    rounded_sums: Rounded | None = None  # before the activation
    rounded_output: Rounded | None = None

    @property
    def roundings(self) -> list[Rounded]:
        return [x for x in (*self.rounded_inputs, self.rounded_sums, self.rounded_output) if x]


@dataclass(frozen=True, kw_only=True)
class Trace:
    input: str | None  # what layer 0 reads, if the graph pre-processes
    layers: list[LayerTrace]  # without those that only pass a tensor on
    head_inputs: tuple[str, ...]  # what each decoder reads; empty if the outputs are raw
    candidates: tuple[str, ...]  # the corners and the scores that enter NMS, if there is one

    def tensors(self) -> Iterator[str]:
        yield from filter(None, (self.input, *self.head_inputs, *self.candidates))
        for layer in self.layers:
            yield from filter(None, (layer.tensor, *(x.tensor for x in layer.roundings)))

    def constants(self) -> Iterator[str]:
        for own in filter(None, (layer.weights for layer in self.layers)):
            yield from filter(None, (own.counts, own.steps, own.bias, own.bias_steps))


def to_props(trace: Trace) -> dict[str, str]:
    record = {
        "input": trace.input,
        "layers": [_layer_record(layer) for layer in trace.layers],
        "head_inputs": trace.head_inputs,
        "candidates": trace.candidates,
    }
    return {_KEY: json.dumps(record, separators=(",", ":"), default=values.encode_floats)}


def _layer_record(layer: LayerTrace) -> dict[str, Any]:
    record = {"index": layer.index, "precision": layer.precision, "tensor": layer.tensor}
    plain = LayerTrace(index=0, precision="fp32", tensor=None)
    unusual = (key for key in _OPTIONAL if getattr(layer, key) is not getattr(plain, key))
    return record | {key: getattr(layer, key) for key in unusual}


def read(props: Mapping[str, str], path: Path) -> Trace | None:
    """None for a file of format version 1 or 2."""
    if _KEY not in props:
        return None
    try:
        record = json.loads(props[_KEY])
        return Trace(
            input=field(record, "input", optional(text)),
            layers=list(field(record, "layers", items(_layer))),
            head_inputs=field(record, "head_inputs", items(text)),
            candidates=field(record, "candidates", items(text)),
        )
    except values.UnknownChoiceError as error:
        raise too_new(path, str(error)) from None
    except ValueError as error:
        raise damaged(path, f"trace: {error}") from None


def _rounded(value: Any) -> Rounded:
    return Rounded(*values.row(value, text, number, integer, integer))


def _weights(value: Any) -> Weights:
    return Weights(*values.row(value, text, text, text, optional(text), floats))


_OPTIONAL: dict[str, values.Reader[Any]] = {
    "in_rows": values.flag,
    "units": floats,
    "rounded_inputs": items(optional(_rounded)),
    "weights": _weights,
    "rounded_sums": _rounded,
    "rounded_output": _rounded,
}


def _layer(record: Any) -> LayerTrace:
    precision: Any = field(record, "precision", values.one_of(*get_args(PrecisionName)))
    return LayerTrace(
        index=field(record, "index", integer),
        precision=precision,
        tensor=field(record, "tensor", optional(text)),
        **{key: field(record, key, reader) for key, reader in _OPTIONAL.items() if key in record},
    )
