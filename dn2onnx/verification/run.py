"""Runs a file, or reads what a device made of it, and gathers the checks into one report."""

from collections.abc import Iterable, Iterator, Sequence
from dataclasses import replace
from itertools import chain
from pathlib import Path

import numpy as np

from dn2onnx import layouts, runtimes
from dn2onnx.darknet.model import Model
from dn2onnx.darknet.names import ClassList
from dn2onnx.darknet.weights import Array
from dn2onnx.errors import FileError
from dn2onnx.metadata import ModelFile
from dn2onnx.options import Options, Size
from dn2onnx.outline import Port
from dn2onnx.progress import Progress
from dn2onnx.runtimes import Device, Feed, Placement
from dn2onnx.verification import exchange, foreign, inputs, own_darknet, source, steps
from dn2onnx.verification.agreement import ENOUGH_OBJECTS
from dn2onnx.verification.judge import Judge, Terms
from dn2onnx.verification.report import Verification
from dn2onnx.verification.steps import Batch

_AMPLE_PICTURES, _AMPLE_OBJECTS = 8, 50  # of those that int8 holds out; more would only take time


def options_of(file: ModelFile) -> Options:
    """Those that it was made with, or for another tool's file those that describe it."""
    return file.metadata.options if file.metadata else foreign.infer_options(file)


class Verifier:
    """Takes evidence in one of several ways, and then gives the report."""

    def __init__(
        self, file: ModelFile, model: Model, terms: Terms, device: Device | None, progress: Progress
    ) -> None:
        """`device` is None for outputs that were made elsewhere."""
        self._file, self._model, self._terms = file, model, terms
        self._device, self._progress = device, progress
        self._options = model.network.settle(options_of(file))
        inputs.refuse_other_input(file, model.network, self._options)
        self._branches = inputs.branches_by_size(file, self._options)
        self._runner = self._load() if device else None
        self._placement = Placement("")
        self._judge = Judge(file, model, self._options, terms, device)
        if file.metadata:
            self._judge.add(source.check_source(file.metadata, model.network))
        self._pictures = 0
        self._carried: list[Array] = []
        self._notes: list[str] = []
        self._remedy: str | None = None

    def feeds(self, pictures: Sequence[Path], seed: int) -> Iterator[Feed]:
        return (inputs.to_feed(self._file, x) for x in self._batches_for_device(pictures, seed))

    def check_names(self, class_list: ClassList | None, is_named: bool) -> None:
        """`is_named` says that the user gave the list, and it was not just found."""
        metadata = self._file.metadata
        if metadata and class_list and (metadata.names or is_named):
            self._judge.add([source.check_names(metadata, class_list, is_named)])
        elif metadata and metadata.names:
            self._notes.append("the class names were not checked; give their list with --names")

    def run(self, pictures: Sequence[Path], seed: int = 0) -> None:
        """Seeded pictures stand in if there are none."""
        for batch in self._batches(pictures, seed):
            self._run(batch, len(pictures))
        self._look_inside(self._batches(pictures, seed), are_given=bool(pictures))

    def run_until_sure(self, pictures: Sequence[Path]) -> None:
        """On as many as it takes, and on their mirror images if they have few objects."""
        network, agreement = self._model.network, self._judge.agreement

        def has(objects: int) -> bool:
            return agreement.objects >= objects or not self._judge.has_detections

        for batch in inputs.given(pictures, network, self._options):
            self._run(batch, len(pictures))
            if self._pictures >= _AMPLE_PICTURES and has(_AMPLE_OBJECTS):
                break
        self._notes.append(f"judged on {self._pictures} pictures that did not calibrate")
        judged = [inputs.given(pictures[: self._pictures], network, self._options)]
        if not has(ENOUGH_OBJECTS) and self._options.batch == 1:  # a batch has had them
            self._notes[-1] += ", and their mirror images"
            for batch in inputs.given(pictures, network, self._options, mirrored=True):
                self._run(batch, 2 * len(pictures))
            judged.append(inputs.given(pictures, network, self._options, mirrored=True))
        self._look_inside(chain(*judged), are_given=True)

    def read(self, folder: Path, pictures: Sequence[Path], seed: int) -> None:
        """The inputs that lie with the outputs count. Otherwise they are made again."""
        runs, self._placement = exchange.find_runs(folder), Placement(str(folder))
        batches = self._batches_for_device(pictures, seed)
        if self._file.is_recurrent:
            self._notes.append("each time step was judged alone, from the states in its inputs")
        if saved := exchange.saved_inputs(runs, self._file.outline.inputs):
            batches = (inputs.from_feed(self._file, *feed) for feed in saved)
        else:
            self._notes.append(f"{folder} lacks the inputs, so they were made again")
            count = sum(1 for _ in self._batches(pictures, seed))
            if [int(run.name) for run in runs] != list(range(count)):
                raise FileError(
                    f"{folder}: has {len(runs)} runs without their inputs, and these options make "
                    f"{count}; copy the inputs back too, or repeat the --images of --write-inputs"
                )
        for run, batch in zip(runs, batches, strict=True):
            self._check(batch, exchange.read_outputs(run, self._ports(batch.values)), len(runs))

    def compare_with(self, testimony: own_darknet.Testimony) -> None:
        layout, metadata = self._judge.layout, self._file.metadata
        if layout is None or self._judge.has_unreadable_outputs:
            self._judge.not_run["darknet"] = "the outputs cannot be read"
            return
        comparison = own_darknet.Comparison(testimony, self._model, self._options, self._progress)
        self._judge.add([comparison.check(layout, self._first_results)])
        overrides = metadata.overrides if metadata else None
        self._remedy = comparison.remedy(overrides or [])
        self._notes += comparison.notes

    def report(self) -> Verification:
        judge, model = self._judge, self._model
        checks, placement = judge.conclude(), self._placement
        notes = [*placement.notes, *self._notes]
        if self._carried:
            notes.append(f"followed the state from zero, through {steps.STEPS} steps at a time")
        if model.is_refreshed:
            notes.append("the reference ran with the file's refreshed batch-norm statistics")
        is_agreement_told = "agreement" not in judge.not_run
        return Verification(
            onnx=self._file.path,
            cfg=model.network.cfg.path,
            weights=model.file.path,
            dialect=model.network.rules.dialect,
            precision=self._terms.precision,
            layout=judge.layout.name if judge.layout else "unknown",
            runtime=self._device.runtime if self._device else "device",
            provider=placement.provider,
            provider_share=placement.share,
            pictures=self._pictures,
            checks=checks,
            not_run=judge.not_run,
            agreement=judge.agreement.share if is_agreement_told else None,
            notes=notes,
            remedy=self._remedy,
        )

    def _batches(self, pictures: Sequence[Path], seed: int) -> Iterator[Batch]:
        if pictures:
            return inputs.given(pictures, self._model.network, self._options)
        rng = np.random.default_rng(seed)
        return inputs.seeded(self._file, self._model.network, self._options, rng)

    def _batches_for_device(self, pictures: Sequence[Path], seed: int) -> Iterator[Batch]:
        batches = self._batches(pictures, seed)
        return steps.with_reference_s_states(batches, self._model, self._options)

    def _run(self, batch: Batch, total: int) -> None:
        """A recurrent file is fed its own states."""
        batch = steps.with_states(batch, self._carried, self._model.network, self._options)
        outputs = self._outputs(batch)
        _, self._carried = self._file.split(outputs)
        self._check(batch, outputs, total)

    def _first_results(self, values: Array) -> list[Array]:
        batch = steps.with_states(Batch(values, 1), [], self._model.network, self._options)
        return self._file.split(self._outputs(batch))[0]

    def _outputs(self, batch: Batch) -> list[Array]:
        self._runner = self._runner or self._load()
        outputs = self._runner.run(inputs.to_feed(self._file, batch))
        self._placement = self._runner.placement
        return outputs

    def _load(self) -> runtimes.Runner:
        assert self._device, "outputs that were made elsewhere are read"
        return runtimes.load(runtimes.Program(self._file.path, self._file.outline), self._device)

    def _look_inside(self, batches: Iterable[Batch], are_given: bool) -> None:
        """In a pass of its own, so that only one copy of the graph is loaded at a time."""
        self._runner = None
        if are_given and self._branches:  # they may all be of one size
            batches = chain(batches, self._batches([], seed=0))

        def reporting() -> Iterator[Batch]:
            done = 0
            for batch in batches:
                yield batch
                done += batch.pictures
                self._progress("verifying layers", done, max(done, self._pictures))

        self._judge.check_inside(reporting())

    def _check(self, batch: Batch, outputs: list[Array], total: int) -> None:
        self._judge.check_outputs(batch, outputs)
        self._pictures += batch.pictures
        self._progress("verifying", self._pictures, max(total, self._pictures))

    def _ports(self, batch: Array) -> list[Port]:
        """The outputs, with the lengths that this batch settles."""
        ports, options = self._file.outline.outputs, self._options
        if self._file.metadata and options.size == "dynamic":
            network = self._model.network.resized(Size(batch.shape[3], batch.shape[2]))
            layout = layouts.of_export(self._file.metadata, self._file.path)
            ports = layout.interface(replace(options, size=None), network).outputs
        batch_axis = self._file.outline.inputs[0].shape[0]
        return [
            port._replace(shape=(len(batch), *port.shape[1:]))
            if port.shape[:1] == (batch_axis,)
            else port
            for port in ports
        ]
