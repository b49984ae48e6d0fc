"""Makes time steps of a recurrent network's batches. Any other network's pass unchanged."""

from collections.abc import Iterable, Iterator, Sequence
from itertools import cycle, islice
from typing import NamedTuple

import numpy as np

from dn2onnx.darknet.layers.recurrent import Lstm
from dn2onnx.darknet.model import Model
from dn2onnx.darknet.network import Network
from dn2onnx.darknet.weights import Array
from dn2onnx.options import Options, Size
from dn2onnx.verification.case import Case

STEPS = 5  # in a sequence. Longer ones show nothing new, and let rounding build up


class Batch(NamedTuple):
    values: Array  # as an export takes them; another tool's file may want them rearranged
    pictures: int  # how many new ones it was made of
    follows: bool = False  # it is the next time step after the batch before
    states: Sequence[Array] = ()  # that are fed with it


def in_sequences(batches: Iterable[Batch], network: Network) -> Iterator[Batch]:
    """Too few for one sequence are repeated."""
    if not network.states:
        yield from batches
        return
    first = []
    for number, batch in enumerate(batches):
        if number < STEPS:
            first.append(batch)
        yield batch._replace(follows=number % STEPS > 0)
    for batch in islice(cycle(first), STEPS - len(first)):
        yield batch._replace(follows=True, pictures=0)


def with_states(
    batch: Batch, carried: Sequence[Array], network: Network, options: Options
) -> Batch:
    """Those that were carried from the step before, if it follows one and they fit; or zeros."""
    if options.size == "dynamic":
        network = network.resized(Size(batch.values.shape[3], batch.values.shape[2]))
    shapes = [(len(batch.values), *shape) for _, shape in network.states]
    if batch.follows and [x.shape for x in carried] == shapes:
        return batch._replace(states=carried)
    return batch._replace(follows=False, states=[np.zeros(x, np.float32) for x in shapes])


def with_reference_s_states(
    batches: Iterable[Batch], model: Model, options: Options
) -> Iterator[Batch]:
    """Then each stands alone, so that a device needs to carry nothing."""
    carried: list[Array] = []
    for bare in batches:
        batch = with_states(bare, carried, model.network, options)
        yield batch._replace(follows=False)
        if batch.states:
            by_slot = [case.next_states for case in cases_of(batch, model, options, earlier=[])]
            carried = [np.concatenate(slots) for slots in zip(*by_slot, strict=True)]


def cases_of(batch: Batch, model: Model, options: Options, earlier: Sequence[Case]) -> list[Case]:
    """One for each slot. Slots with the same picture and the same past share it.

    After `earlier` cases the reference goes on from its own states, and not from the file's.
    """
    shared: dict[object, Case] = {}
    cases = []
    for slot, fed in enumerate(batch.values):
        before = earlier[slot] if earlier else None
        states = before.next_states if before else [x[slot, None] for x in batch.states]
        key = tuple(x.tobytes() for x in (fed, *states))
        if key not in shared:
            shared[key] = Case(model, fed, options, states, before)
        cases.append(shared[key])
    return cases


def made_up_states(network: Network, batch: int, rng: np.random.Generator) -> list[Array]:
    """A few steps from zero leave some channels idle, and never reach a cell's limit."""
    states = []
    for layer in network.live:
        spans = [1] * len(layer.states)
        if isinstance(layer, Lstm) and layer.cell_limit:
            spans[1] = 2 * layer.cell_limit
        for span, shape in zip(spans, layer.states, strict=True):
            states.append(rng.uniform(-span, span, (batch, *shape)).astype(np.float32))
    return states
