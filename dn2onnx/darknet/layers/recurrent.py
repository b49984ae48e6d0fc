"""Layers that keep state from one call to the next. Each is built of whole layers, its parts."""

from collections.abc import Mapping
from dataclasses import dataclass
from typing import ClassVar, NamedTuple

from dn2onnx.darknet import activations
from dn2onnx.darknet.layers.base import Layer, LayerReader, Shape, Stored
from dn2onnx.darknet.layers.weighted import Affine, Connected, Convolution, Norm, read_window

_USUAL_CELL_LIMIT = 32  # for each of `time_steps`, which is 1 at inference


class Part(NamedTuple):
    name: str
    layer: Affine


@dataclass(frozen=True, kw_only=True)
class Recurrent(Layer):
    """Its arrays are named `part/array`."""

    order_differs: ClassVar[bool] = False  # each lineage stores the same parts in its own order

    parts: tuple[Part, ...]  # in the order of the weights file

    def part[T](self, name: str, arrays: Mapping[str, T]) -> tuple[Affine, dict[str, T]]:
        """The part's layer, and its own arrays of those of the whole."""
        layer = dict(self.parts)[name]
        return layer, {stored.name: arrays[f"{name}/{stored.name}"] for stored in layer.stored}

    @property
    def output(self) -> Shape:
        return self.parts[-1].layer.output

    @property
    def stored(self) -> list[Stored]:
        return [
            stored._replace(name=f"{name}/{stored.name}")
            for name, layer in self.parts
            for stored in layer.stored
        ]

    @property
    def multiply_adds(self) -> int:
        return sum(layer.multiply_adds for _, layer in self.parts)

    @property
    def detail(self) -> str:
        return self.parts[-1].layer.detail


def _connected(cfg: LayerReader, shape: Shape, outputs: int, activation: str = "linear") -> Affine:
    place = cfg.place(flat=True)
    place["inputs"] = (shape,)
    return Connected(**place, filters=outputs, norm=Norm.read(cfg), activation=activation)


def _convolution(cfg: LayerReader, shape: Shape, filters: int, activation: str) -> Affine:
    place = cfg.place()
    place["inputs"] = (shape,)
    size, padding, dilation = read_window(cfg, default_size=3) if cfg.is_fork else (3, 1, 1)
    if cfg.integer("stride", 1, only="alexeyab") > 1:
        cfg.fail("a stride shrinks the state at each step, so it cannot be carried", "stride")
    if cfg.flag("xnor", only="alexeyab"):
        cfg.fail(
            "Darknet never packs a recurrent layer's bits, so xnor has no defined result", "xnor"
        )
    part = Convolution(
        **place,
        filters=filters,
        norm=Norm.read(cfg),
        activation=activation,
        size=size,
        padding=padding,
        dilation=dilation,
        groups=cfg.count("groups", 1, only="alexeyab"),
    )
    if part.output.plane != shape.plane:
        cfg.fail(
            "its padding changes the state's size at each step, so it cannot be carried; Darknet "
            "needs an odd size and pad=1"
        )
    return part.with_whole_groups(cfg)


def _gates(prefix: str, letters: str, layer: Affine) -> list[Part]:
    return [Part(f"{prefix}_{letter}", layer) for letter in letters]


@dataclass(frozen=True, kw_only=True)
class Rnn(Recurrent):
    """The plain recurrence, of connected layers."""

    sections = ("rnn",)
    kind = "rnn"

    shortcut: bool  # the old state is added to the new

    @classmethod
    def read(cls, cfg: LayerReader) -> Layer:
        outputs, activation = cfg.count("output", 1), cfg.activation("logistic")
        hidden = cfg.count("hidden", 1 if cfg.is_fork else outputs, only="alexeyab")
        logistic = cfg.integer("logistic", 0, low=0, only="alexeyab")
        of_state = {1: "logistic", 2: "loggy"}.get(logistic, activation)
        parts = (
            Part("input", _connected(cfg, cfg.input, hidden, activation)),
            Part("state", _connected(cfg, Shape(hidden), hidden, of_state)),
            Part("output", _connected(cfg, Shape(hidden), outputs, activation)),
        )
        return cls(
            **cfg.place(flat=True), parts=parts, activation=activation, shortcut=_shortcut(cfg)
        )

    @property
    def states(self) -> tuple[Shape, ...]:
        return (self.parts[0].layer.output,)


def _shortcut(cfg: LayerReader) -> bool:
    if not cfg.flag("shortcut") or cfg.rules.dialect != "pjreddie":
        return cfg.flag("shortcut")
    fact = "pjreddie's Darknet applies shortcut=1 on the CPU, and ignores it on the GPU"
    cfg.warn(f"{fact}, which dialect pjreddie follows", "shortcut")
    cfg.remarks.doubts.append(
        f"{cfg.where('shortcut')} {fact}; choose --dialect pjreddie-cpu or --dialect pjreddie, by "
        "where it was trained"
    )
    return False


@dataclass(frozen=True, kw_only=True)
class Crnn(Rnn):
    """The same, of convolutions."""

    sections = ("crnn",)
    kind = "crnn"

    swaps_sides: bool  # pjreddie's parser takes the width for the height, and moves no value

    @classmethod
    def read(cls, cfg: LayerReader) -> Layer:
        forks = [cfg.count(key, 1, only="alexeyab") for key in ("hidden", "output")]
        originals = [
            cfg.count(f"{key}_filters", 1, only="pjreddie") for key in ("hidden", "output")
        ]
        hidden, outputs = forks if cfg.is_fork else originals
        activation = cfg.activation("logistic", activations.FORKS_CONVOLUTION)
        channels, height, width = cfg.input
        plane = (height, width) if cfg.is_fork else (width, height)
        parts = (
            Part("input", _convolution(cfg, Shape(channels, *plane), hidden, activation)),
            Part("state", _convolution(cfg, Shape(hidden, *plane), hidden, activation)),
            Part("output", _convolution(cfg, Shape(hidden, *plane), outputs, activation)),
        )
        return cls(
            **cfg.place(),
            parts=parts,
            activation=activation,
            shortcut=cfg.flag("shortcut"),
            swaps_sides=not cfg.is_fork,
        )


@dataclass(frozen=True, kw_only=True)
class Gru(Recurrent):
    """Gated; its candidate is logistic, or tanh with pjreddie's `tanh=1`."""

    sections = ("gru",)
    kind = "gru"
    order_differs = True

    candidate_activation: str

    @classmethod
    def read(cls, cfg: LayerReader) -> Layer:
        outputs = cfg.count("output", 1)
        of_input = _gates("input", "zrh", _connected(cfg, cfg.input, outputs))
        of_state = _gates("state", "zrh", _connected(cfg, Shape(outputs), outputs))
        return cls(
            **cfg.place(flat=True),
            parts=(*of_input, *of_state) if cfg.is_fork else (*of_state, *of_input),
            candidate_activation="tanh" if cfg.flag("tanh", only="pjreddie") else "logistic",
        )

    @property
    def states(self) -> tuple[Shape, ...]:
        return (self.output,)


@dataclass(frozen=True, kw_only=True)
class Lstm(Recurrent):
    """Its states are the last output and the cell."""

    sections = ("lstm",)
    kind = "lstm"
    order_differs = True

    # Only [conv_lstm] changes these.
    cell_activation: str = "tanh"
    cell_limit: int = 0  # the cell is clamped to this for the next step; 0 leaves it
    peephole: bool = False  # the gates also read the cell
    bottleneck: bool = False  # the input and the state are joined first, and the gates read that
    shortcut: bool = False  # half of what was joined is added to the output

    @classmethod
    def read(cls, cfg: LayerReader) -> Layer:
        outputs, order = cfg.count("output", 1), "figo" if cfg.is_fork else "ifog"
        of_state = _gates("state", order, _connected(cfg, Shape(outputs), outputs))
        of_input = _gates("input", order, _connected(cfg, cfg.input, outputs))
        return cls(**cfg.place(flat=True), parts=(*of_state, *of_input))

    @property
    def states(self) -> tuple[Shape, ...]:
        return self.output, self.output


@dataclass(frozen=True, kw_only=True)
class ConvLstm(Lstm):
    """The same, of convolutions; with `peephole`, `state_constrain` and the GPU's `bottleneck`."""

    sections = ("conv_lstm",)
    kind = "conv_lstm"
    lineage = "alexeyab"
    order_differs = False

    @classmethod
    def read(cls, cfg: LayerReader) -> Layer:
        filters, plane = cfg.count("output", 1), cfg.input.plane
        activation = cfg.activation("linear", activations.FORKS_CONVOLUTION)
        peephole, bottleneck = cfg.flag("peephole"), cfg.flag("bottleneck")
        shortcut = bottleneck and cfg.flag("shortcut")
        cell_activation = cfg.choice("lstm_activation", ("tanh", "leaky", "linear"))
        if bottleneck and filters != cfg.input.channels:
            cfg.fail(f"bottleneck=1 needs as many outputs as its input has, {cfg.input.channels}")
        if shortcut and filters % 2:
            cfg.fail("shortcut=1 adds to half of the outputs, so they must be even", "shortcut")
        if bottleneck or cell_activation != "tanh":
            cfg.warn(
                "only Darknet's GPU code reads bottleneck and lstm_activation. This follows that "
                "code, and no recording of Darknet covers it"
            )

        def reading(channels: int) -> Affine:
            return _convolution(cfg, Shape(channels, *plane), filters, activation)

        of_cell = _gates("cell", "fio", reading(filters)) if peephole else []
        if bottleneck:
            of_state = [Part("bottleneck", reading(2 * filters))]
        else:
            of_state = _gates("state", "figo", reading(filters))
        return cls(
            **cfg.place(),
            parts=(*of_cell, *of_state, *_gates("input", "figo", reading(cfg.input.channels))),
            activation=activation,
            cell_activation=cell_activation,
            cell_limit=cfg.integer("state_constrain", _USUAL_CELL_LIMIT, low=0, high=2**31),
            peephole=peephole,
            bottleneck=bottleneck,
            shortcut=shortcut,
        )
