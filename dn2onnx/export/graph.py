"""A small builder over onnx.helper, in which tensors combine with Python's operators."""

import math
from collections import Counter
from collections.abc import Callable, Hashable, Iterator, Sequence
from contextlib import contextmanager
from dataclasses import dataclass
from functools import partialmethod
from itertools import accumulate, pairwise
from typing import Any, NamedTuple

import numpy as np
import onnx
from numpy.typing import DTypeLike
from onnx import helper, numpy_helper

from dn2onnx.darknet.layers.base import Shape
from dn2onnx.darknet.weights import Array
from dn2onnx.options import Options, Traits

_RESULT_TYPES = {
    "Greater": "bool",
    "Less": "bool",
    "Equal": "bool",
    "Shape": "int64",
    "ArgMax": "int64",
}
_NEUTRAL = {"Add": 0, "Sub": 0, "Mul": 1, "Div": 1}  # the right operand that changes nothing
_COMMUTATIVE = ("Add", "Mul")


class UnsupportedError(Exception):
    """Why a layer cannot be written, to follow its name in a sentence."""


class Constant(NamedTuple):
    """An initializer. Weights are computed only while they are written, one at a time."""

    name: str
    dtype: np.dtype[Any]
    shape: tuple[int, ...]
    compute: Callable[[], Array]

    @property
    def nbytes(self) -> int:
        return math.prod(self.shape) * self.dtype.itemsize

    def as_tensor(self) -> onnx.TensorProto:
        return numpy_helper.from_array(self.compute().astype(self.dtype), self.name)


@dataclass(eq=False)
class Value:
    graph: Graph
    name: str
    dtype: np.dtype[Any]

    __array_ufunc__ = None  # makes `array * value` call our __rmul__

    def _binary(self, op: str, swap: bool, other: Value | Array | float) -> Value:
        if not isinstance(other, Value):
            is_neutral = np.ndim(other) == 0 and other == _NEUTRAL[op]
            if is_neutral and (op in _COMMUTATIVE or not swap):
                return self
            other = self.graph.constant(other, self.dtype)
        return self.graph.op(op, other, self) if swap else self.graph.op(op, self, other)

    __add__ = partialmethod(_binary, "Add", False)
    __radd__ = partialmethod(_binary, "Add", True)
    __sub__ = partialmethod(_binary, "Sub", False)
    __mul__ = partialmethod(_binary, "Mul", False)
    __rmul__ = partialmethod(_binary, "Mul", True)
    __truediv__ = __floordiv__ = partialmethod(_binary, "Div", False)
    __rtruediv__ = __rfloordiv__ = partialmethod(_binary, "Div", True)

    def __rsub__(self, other: Array | float) -> Value:
        """Not a Sub, which OpenCV 4.5 would compute the other way round."""
        return self._binary("Mul", False, -1)._binary("Add", False, other)

    def cast(self, dtype: DTypeLike) -> Value:
        if self.dtype == dtype:
            return self
        return self.graph.op("Cast", self, dtype=dtype, to=element_type(dtype))

    def reshape(self, *sides: Side) -> Value:
        """0 keeps a side, and -1 takes what is left."""
        return self.graph.op("Reshape", self, self.graph.vector(sides))

    def with_shape(self, *sides: Side) -> Value:
        """States one picture's shape, for converters that cannot work it out."""
        batch = self.graph.options.batch
        return self.reshape(-1 if batch == "dynamic" else batch, *sides)

    def transpose(self, *axes: int) -> Value:
        return self.graph.op("Transpose", self, perm=axes)

    def slice(self, axis: int, start: Side, stop: Side, step: int = 1) -> Value:
        bounds = self.graph.vector([start]), self.graph.vector([stop])
        return self.graph.op("Slice", self, *bounds, [axis], [step])

    def slices(self, axis: int, *lengths: int) -> list[Value]:
        """As `split`, whose uneven parts OpenCV 4.6 does not read."""
        return [self.slice(axis, *ends) for ends in pairwise(accumulate(lengths, initial=0))]

    def split(self, axis: int, *lengths: int) -> list[Value]:
        dtypes = [self.dtype] * len(lengths)
        if self.graph.options.opset < 13:
            return self.graph.node("Split", [self], dtypes, axis=axis, split=lengths)
        return self.graph.node("Split", [self, lengths], dtypes, axis=axis)

    def squeeze(self, axis: int) -> Value:
        return self._along("Squeeze", [axis], input_from=13)

    def gather(self, axis: int, indices: Value | Array | Sequence[int]) -> Value:
        return self.graph.op("Gather", self, indices, axis=axis)

    def pad(self, before: Sequence[Side], after: Sequence[Side], fill: float = 0.0) -> Value:
        return self.graph.op("Pad", self, self.graph.vector([*before, *after]), float(fill))

    def reduce(self, kind: str, *axes: int, keep: bool = True) -> Value:
        input_from = 13 if kind == "Sum" else 18
        return self._along(f"Reduce{kind}", axes, input_from, keepdims=keep)

    def resize(self, scales: Value | None, sizes: Value | None, **attributes: str) -> Value:
        """Before opset 13, an input that is not used must be there, and empty."""
        unused = self.graph.constant([], np.float32) if self.graph.options.opset < 13 else None
        if scales is None:
            return self.graph.op("Resize", self, unused, unused, sizes, **attributes)
        return self.graph.op("Resize", self, unused, scales, **attributes)

    def _along(self, op: str, axes: Sequence[int], input_from: int, **attributes: Any) -> Value:
        """The axes are an attribute, until they become an input in opset `input_from`."""
        if self.graph.options.opset < input_from:
            return self.graph.op(op, self, axes=axes, **attributes)
        return self.graph.op(op, self, axes, **attributes)


type Side = int | Value  # a length: known now, or an int64 [1] known when the graph runs
type Operand = Value | Array | float | Sequence[int] | None


def element_type(dtype: DTypeLike) -> int:
    return int(helper.np_dtype_to_tensor_dtype(np.dtype(dtype)))


def describe(value: Value, shape: Sequence[int | str] | None) -> onnx.ValueInfoProto:
    return helper.make_tensor_value_info(value.name, element_type(value.dtype), shape)


class Graph:
    def __init__(self, options: Options, traits: Traits) -> None:
        self.options, self.traits = options, traits
        self.nodes: list[onnx.NodeProto] = []
        self.constants: list[Constant] = []
        self.states: dict[int, list[Value]] = {}  # by layer, which replaces them by the next ones
        self._scope = self._note = ""
        self._uses: Counter[str] = Counter()
        self._shared: dict[Hashable, Any] = {}
        self._renamable: Value | None = None

    @contextmanager
    def scope(self, name: str, note: str = "") -> Iterator[None]:
        """Nodes made inside are called `name/Op`, and carry `note`."""
        outer = self._scope, self._note
        self._scope, self._note = name, note
        self._renamable = None
        yield
        self._scope, self._note = outer
        self._renamable = None

    @contextmanager
    def inner_scope(self, name: str) -> Iterator[None]:
        """For a part of a layer, whose last node may still take the layer's name."""
        outer, self._scope = self._scope, f"{self._scope}/{name}"
        yield
        self._scope = outer

    @contextmanager
    def subgraph(self, name: str) -> Iterator[onnx.GraphProto]:
        """Gains the nodes made inside, and its own constants: converters find no outer ones."""
        outer = self.nodes, self.constants, self._shared
        self.nodes, self.constants, self._shared = [], [], {}
        body = onnx.GraphProto(name=name)
        yield body
        body.node.extend(self.nodes)
        body.initializer.extend(constant.as_tensor() for constant in self.constants)
        self.nodes, self.constants, self._shared = outer

    def either(
        self, condition: Value, first: Callable[[], Value], second: Callable[[], Value]
    ) -> Value:
        """Runs only the first if `condition` holds, and otherwise only the second."""
        branches = {}
        for name, write in (("then_branch", first), ("else_branch", second)):
            with self.subgraph(name) as branches[name]:
                y = write()
            branches[name].output.append(describe(y, None))
        return self.op("If", condition, dtype=y.dtype, **branches)

    def once(self, key: Hashable, make: Callable[[], Value]) -> Value:
        if key not in self._shared:
            self._shared[key] = make()
        return self._shared[key]  # type: ignore[no-any-return]

    def fresh(self, label: str, dtype: DTypeLike) -> Value:
        name = f"{self._scope}/{label}"
        self._uses[name] += 1
        suffix = f"_{self._uses[name]}" if self._uses[name] > 1 else ""
        return Value(self, name + suffix, np.dtype(dtype))

    def weight(
        self, label: str, dtype: DTypeLike, shape: Sequence[int], compute: Callable[[], Array]
    ) -> Value:
        value = self.fresh(label, dtype)
        self.constants.append(Constant(value.name, value.dtype, tuple(shape), compute))
        return value

    def constant(self, values: Any, dtype: DTypeLike, label: str | None = None) -> Value:
        """Equal constants without a label are stored once."""
        array = np.asarray(values, dtype)

        def make() -> Value:
            return self.weight(label or "constant", dtype, array.shape, lambda: array)

        if label:
            return make()
        return self.once((array.dtype, array.shape, array.tobytes()), make)

    def node(
        self, op: str, operands: Sequence[Operand], dtypes: Sequence[DTypeLike], **attributes: Any
    ) -> list[Value]:
        """Plain numbers become constants: int64, or floats of the node's own float type."""
        if self.traits.only_ops and op not in self.traits.only_ops:
            raise UnsupportedError(
                f"needs ONNX's {op}, which --target {self.options.target} does not take"
            )
        floats = (x.dtype for x in operands if isinstance(x, Value) and x.dtype.kind == "f")
        float_type = next(floats, np.float32)
        names = []
        for x in operands:
            if x is not None and not isinstance(x, Value):
                x = self.constant(x, float_type if np.asarray(x).dtype.kind == "f" else np.int64)
            names.append(x.name if x else "")
        results = [self.fresh(op, dtype) for dtype in dtypes]
        outputs = [value.name for value in results]
        self.nodes.append(
            helper.make_node(op, names, outputs, outputs[0], self._note or None, **attributes)
        )
        self._renamable = results[0]
        return results

    def op(
        self, op: str, *operands: Operand, dtype: DTypeLike | None = None, **attributes: Any
    ) -> Value:
        """A node with one output, which by default has the type of its first tensor."""
        data_inputs = operands[1:] if op == "Where" else operands
        input_types = (x.dtype for x in data_inputs if isinstance(x, Value))
        dtype = dtype or _RESULT_TYPES.get(op) or next(input_types, np.float32)
        return self.node(op, operands, [dtype], **attributes)[0]

    def name(self, value: Value, name: str) -> Value:
        """`value` under a name that other programs can rely on."""
        if value is not self._renamable:
            value = self.op("Identity", value)
        self.nodes[-1].output[0] = value.name = name
        self._renamable = None
        return value

    def is_last(self, value: Value) -> bool:
        """Whether `value` comes from the newest node of this scope."""
        return value is self._renamable

    def concat(self, axis: int, parts: Sequence[Value]) -> Value:
        return self.op("Concat", *parts, axis=axis) if len(parts) > 1 else parts[0]

    def vector(self, sides: Sequence[Side]) -> Value:
        if not any(isinstance(side, Value) for side in sides):
            return self.constant(sides, np.int64)
        return self.concat(0, [x if isinstance(x, Value) else self.vector([x]) for x in sides])

    def arange(self, count: Side) -> Value:
        return self.op("Range", 0, self.vector([count]).squeeze(0), 1)

    def floats(self, sides: Sequence[Side]) -> Value | Array:
        if any(isinstance(side, Value) for side in sides):
            return self.vector(sides).cast(np.float32)
        return np.array(sides, np.float32)

    def minimum(self, a: Side, b: Side) -> Side:
        if isinstance(a, int) and isinstance(b, int):
            return min(a, b)
        return self._extreme("Min", self.vector([a]), self.vector([b]))

    def maximum(self, a: Side, b: Side) -> Side:
        if isinstance(a, int) and isinstance(b, int):
            return max(a, b)
        return self._extreme("Max", self.vector([a]), self.vector([b]))

    def _extreme(self, op: str, a: Value, b: Value) -> Value:
        """Opset 11 has these only for floats, which hold any side exactly."""
        dtype = np.float32 if self.options.opset < 12 else np.int64
        return self.op(op, a.cast(dtype), b.cast(dtype)).cast(np.int64)

    def sides(self, x: Value, *axes: int) -> list[Side]:
        shape = self.op("Shape", x)
        return [shape.gather(0, [axis]) for axis in axes]

    def plane(self, x: Value, shape: Shape) -> Sequence[Side]:
        """The height and width of `x`, which has `shape` at the cfg's size."""
        return self.sides(x, 2, 3) if self.options.size == "dynamic" else shape.plane

    def batch(self, x: Value) -> Side:
        return self.sides(x, 0)[0] if self.options.batch == "dynamic" else self.options.batch
