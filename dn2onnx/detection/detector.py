"""Pictures in, detections out, with everything taken from the export's own metadata."""

import os
from collections.abc import Hashable, Iterable, Iterator, Sequence
from dataclasses import dataclass, field, replace
from pathlib import Path
from typing import Any, overload

import numpy as np
from PIL import Image

from dn2onnx import feeding, files, images, layouts, runtimes
from dn2onnx.darknet.layers.heads import Head, give_boxes, list_undecoded_reasons
from dn2onnx.darknet.tree import Tree
from dn2onnx.darknet.weights import Array
from dn2onnx.detection import nms, overflow
from dn2onnx.detection.memory import Memory
from dn2onnx.detection.pipeline import in_order
from dn2onnx.errors import Dn2OnnxError, FileError, OptionError
from dn2onnx.metadata import Metadata, ModelFile, damaged, open_model
from dn2onnx.options import Options, RunnerName, Size, SizeLike, fraction, parse_size, whole
from dn2onnx.reference.boxes import Found, to_corners
from dn2onnx.reference.pictures import size_of
from dn2onnx.reference.tree import path_probabilities

type Batch = list[Any] | tuple[images.Picture, ...]
_DYNAMIC_BATCH = 8  # of a list, the pictures that run at once if the file leaves that open
_OWN_FRAMES = "step"  # the sequence that the caller feeds


@dataclass(frozen=True)
class Detection:
    class_id: int
    name: str
    score: float
    box: tuple[float, ...] | None  # x1, y1, x2, y2 in the picture's pixels; None from a classifier


@dataclass(frozen=True, kw_only=True)
class VideoFrame:
    index: int  # from 0
    seconds: float  # after the first frame
    pixels: Array = field(repr=False)  # upright, RGB
    detections: list[Detection]


@dataclass(frozen=True, kw_only=True)
class Outcome:
    """What became of one picture or frame: either `found` or a `failure`."""

    path: Path
    still: images.Still | None = field(default=None, repr=False)  # if it is a frame
    photo: images.Photo | None = field(default=None, repr=False)
    found: Found | None = None  # boxes are fractions of the picture
    candidates: Found | None = field(default=None, repr=False)  # before our own NMS
    failure: Dn2OnnxError | None = None

    @property
    def name(self) -> str:
        return f"{self.path}, frame {self.still.number}" if self.still else str(self.path)

    @property
    def error(self) -> str | None:
        return None if self.failure is None else str(self.failure)


class Detector:
    """Runs any dn2onnx export on pictures: `Detector("yolo.onnx")("dog.jpg")`."""

    def __init__(
        self,
        onnx: files.PathLike,
        *,
        score_threshold: float | None = None,
        iou_threshold: float | None = None,
        top: int = 5,
        size: SizeLike | None = None,
        runtime: RunnerName = "onnxruntime",
        provider: str = "cpu",
        threads: int = 0,
    ) -> None:
        """Thresholds default to the export's. `top` is for classifiers, `size` if dynamic."""
        device = runtimes.device(runtime, provider, threads)
        self.runtime = runtime
        self._file = file = open_model(Path(onnx))
        self.metadata = _usable_metadata(file)
        self.layout = layouts.of_export(self.metadata, file.path)
        self.size = self.metadata.size if size is None else self._checked_size(size)
        self._options = options = self.metadata.options
        self._top = whole("top", top, 1, 2**31)
        self._batch = 1 if options.batch == "dynamic" else options.batch

        self.score_threshold, self.iou_threshold = options.score_threshold, options.iou_threshold
        if score_threshold is not None:
            self.score_threshold = fraction("score_threshold", score_threshold)
        if iou_threshold is not None:
            self.iou_threshold = fraction("iou_threshold", iou_threshold)
        program = runtimes.Program(file.path, file.outline)
        if self.layout.is_suppressed:
            self._refuse_other_thresholds()
            program = overflow.with_candidate_scores(file)
        self._memory = Memory(self.metadata.state_shapes(self.size))
        _keep_freed_memory()
        self._runner = runtimes.load(program, device)

    @property
    def placement(self) -> runtimes.Placement:
        """Where the file really ran; complete after the first picture."""
        return self._runner.placement

    @overload
    def __call__(self, picture: files.PathLike | Image.Image) -> list[Detection]: ...

    @overload
    def __call__(self, picture: images.Pixels) -> list[Any]: ...

    @overload
    def __call__(self, picture: Batch) -> list[list[Detection]]: ...

    def __call__(self, picture: images.Picture | Batch) -> list[Detection] | list[list[Detection]]:
        """A path, a Pillow image or an RGB array; the detections come best first.

        A list of those, or an array [N, H, W, C], gives a list for each. Each picture starts a
        recurrent model from zero; see `step`.
        """
        if isinstance(picture, list | tuple) or (
            isinstance(picture, np.ndarray) and picture.ndim == 4
        ):
            is_dynamic = self._options.batch == "dynamic"
            return list(
                in_order(self._detect, picture, _DYNAMIC_BATCH if is_dynamic else self._batch)
            )
        return self._detect([picture])[0]

    def step(self, frame: images.Picture) -> list[Detection]:
        """As a call, but a recurrent model goes on from the last frame that it was given here."""
        return self._detect([frame], _OWN_FRAMES)[0]

    def reset(self) -> None:
        """The next frame starts from zero, in `step` and in any video that is being read."""
        self._memory.clear()

    def video(self, path: files.PathLike) -> Iterator[VideoFrame]:
        """Each frame of a video or an animated picture, with only a few in memory at a time."""
        clip = images.as_clip(Path(path))
        if clip is None:
            images.read_picture(path)  # a bad file is the better explanation
            raise FileError(f"{path}: is a single picture, and not a video")
        return map(self._video_frame, self.stream_clip(clip))

    def stream(self, paths: Iterable[Path]) -> Iterator[Outcome]:
        """Many files in order, a few at a time, so that decoding overlaps with inference."""
        return in_order(lambda batch: self._complete(map(self._read, batch)), paths, self._batch)

    def stream_clip(self, clip: images.Clip) -> Iterator[Outcome]:
        """Each frame in order, and then a failure without a still, if the file is damaged."""
        if not self._file.is_recurrent:
            yield from in_order(self._complete, self._read_clip(clip), self._batch)
            return
        with self._memory.new_sequence() as sequence:
            for outcome in self._read_clip(clip):
                yield from self._complete([outcome], sequence)

    def describe(self, found: Found, picture: Size) -> list[Detection]:
        corners = (to_corners(found.boxes) * np.tile(picture, 2)).tolist()
        rows = zip(found.classes.tolist(), found.scores.tolist(), corners, strict=True)
        return [
            Detection(
                class_id=class_id,
                name=self.metadata.name_of(class_id),
                score=score,
                box=tuple(box) if self.metadata.heads else None,
            )
            for class_id, score, box in rows
        ]

    def _checked_size(self, given: SizeLike) -> Size:
        size, own, step = parse_size("size", given), self.metadata.size, self.metadata.size_step
        if size == own:
            return size
        if step is None:
            raise OptionError(f"the model runs only at {own}; convert it with --size dynamic")
        if (size.width - own.width) % step or (size.height - own.height) % step:
            raise OptionError(f"--size must differ from {own} by multiples of {step}")
        return size

    def _refuse_other_thresholds(self) -> None:
        score, iou = self._options.score_threshold, self._options.iou_threshold
        if self.score_threshold < score or self.iou_threshold != iou:
            raise OptionError(
                f"{self._file.path}: NMS is in the graph, with a score threshold of {score} and "
                f"an IoU threshold of {iou}; convert again to change them"
            )

    def _decode(self, picture: images.Picture) -> images.Photo:
        return images.decode(picture, self.metadata.input_shape.channels)

    def _detect(
        self, pictures: Sequence[images.Picture], sequence: Hashable = None
    ) -> list[list[Detection]]:
        for picture in pictures:
            if isinstance(picture, str | os.PathLike) and images.as_clip(Path(picture)):
                raise FileError(f"{picture}: has many frames; iterate over detector.video(path)")
        decoded = [self._decode(picture).pixels for picture in pictures]
        results, runs = [], self._run(decoded, sequence)
        for picture, pixels, outputs in zip(pictures, decoded, runs, strict=True):
            candidates = self._interpret(outputs, size_of(pixels), images.name_of(picture))
            results.append(self.describe(self._suppress(candidates), size_of(pixels)))
        return results

    def _read(self, path: Path) -> Outcome:
        try:
            return Outcome(path=path, photo=self._decode(path))
        except FileError as error:
            return Outcome(path=path, failure=error)

    def _read_clip(self, clip: images.Clip) -> Iterator[Outcome]:
        try:
            for still in clip.stills():
                yield Outcome(path=clip.path, still=still, photo=self._decode(still.pixels))
        except FileError as error:
            yield Outcome(path=clip.path, failure=error)

    def _complete(self, batch: Iterable[Outcome], sequence: Hashable = None) -> list[Outcome]:
        """Runs those that could be read."""
        outcomes = list(batch)
        read = {place: x.photo.pixels for place, x in enumerate(outcomes) if x.photo}
        results = self._run(list(read.values()), sequence)
        for (place, pixels), outputs in zip(read.items(), results, strict=True):
            outcome = outcomes[place]
            try:
                candidates = self._interpret(outputs, size_of(pixels), outcome.name)
                found = self._suppress(candidates)
                outcomes[place] = replace(outcome, found=found, candidates=candidates)
            except OptionError as error:
                outcomes[place] = replace(outcome, failure=error)
        return outcomes

    def _video_frame(self, outcome: Outcome) -> VideoFrame:
        if outcome.failure:
            raise outcome.failure
        assert outcome.still and outcome.found
        number, start, _, pixels = outcome.still
        detections = self.describe(outcome.found, size_of(pixels))
        return VideoFrame(index=number, seconds=float(start), pixels=pixels, detections=detections)

    def _run(self, pictures: Sequence[Array], sequence: Hashable) -> list[list[Array]]:
        """Each picture's outputs, for at most one batch, or for the next frame of a sequence."""
        feeds = [feeding.as_fed(pixels, self._options, self.size) for pixels in pictures]
        if len({feed.shape for feed in feeds}) != 1:
            return [self._run([pixels], sequence)[0] for pixels in pictures]
        feeds += [feeds[-1]] * (self._batch - len(feeds))
        batch = np.stack(feeds) if len(feeds) > 1 else feeds[0][None]  # stacking copies
        outputs = self._runner.run(
            self._file.feed(batch, self._memory.recall(sequence, len(batch)))
        )
        own = len(self._file.outline.outputs)  # any others were added here
        results, states = self._file.split(outputs[:own])
        self._memory.keep(sequence, states)
        outputs = [*results, *outputs[own:]]
        return [layouts.of_picture(outputs, index, len(batch)) for index in range(len(pictures))]

    def _interpret(self, outputs: list[Array], picture: Size, name: str) -> Found:
        """Boxes are fractions of the picture."""
        heads, options = self.metadata.heads, self._options
        if not heads:
            return self._classify(outputs[0])
        own = outputs[:-1] if self.layout.is_suppressed else outputs
        found = found_in(own, self.layout, heads, options, self.size, picture, self.score_threshold)
        if not self.layout.is_suppressed:
            return found
        candidates = int(np.count_nonzero(outputs[-1] > self.score_threshold))
        if problem := overflow.explain(len(found.scores), candidates, options):
            raise OptionError(f"{name}: {problem}")
        return found

    def _suppress(self, candidates: Found) -> Found:
        if self.layout.is_suppressed or not self.metadata.heads:
            return candidates
        return nms.suppress(candidates, self.iou_threshold, self.metadata.heads[-1].nms_exponent)

    def _classify(self, output: Array) -> Found:
        scores, path = output.ravel(), self._file.path
        if len(scores) != len(output):
            raise FileError(f"{path}: outputs a map, and neither boxes nor classes")
        for listed in (self.metadata.names, self.metadata.class_tree):
            if listed and len(listed) != len(scores):
                raise damaged(path, f"{len(listed)} classes for {len(scores)} scores")
        if self.metadata.class_tree:
            scores = path_probabilities(Tree(tuple(self.metadata.class_tree)), scores)
        best = np.argsort(-scores, kind="stable")[: self._top]
        return Found(np.zeros((len(best), 4), np.float32), scores[best], best)


def found_in(
    outputs: Sequence[Array],
    layout: layouts.Layout,
    heads: Sequence[Head],
    options: Options,
    size: Size,
    picture: Size,
    threshold: float,
) -> Found:
    """All above `threshold`, as fractions of the picture. `size` is the network's."""
    frame = layouts.Frame.of(heads, options, size, options.picture_size or picture)
    with np.errstate(all="ignore"):  # a box may be infinitely large
        found = layout.passing(outputs, frame, threshold)
        return found._replace(boxes=feeding.undo_feeding(found.boxes, picture, options, size))


def _usable_metadata(file: ModelFile) -> Metadata:
    if file.metadata is None:
        raise FileError(f"{file.path}: not written by dn2onnx; convert its cfg and weights first")
    if file.metadata.gives_features:
        raise FileError(
            f"{file.path}: ends at layer {file.metadata.options.until}, so it gives features, and "
            "neither boxes nor classes; convert it without --until"
        )
    layouts.check_ports(file.metadata, file.split(file.outline.outputs)[0], file.path)
    _check_states(file, file.metadata)
    if list_undecoded_reasons(file.metadata.heads):
        raise FileError(f"{file.path}: has a head that only its own fork can decode into boxes")
    if file.metadata.heads and not give_boxes(file.metadata.heads):
        raise FileError(
            f"{file.path}: its heads have different numbers of classes, for which Darknet defines "
            "no detections; decode each raw output yourself"
        )
    return file.metadata


def _check_states(file: ModelFile, metadata: Metadata) -> None:
    ports, states = file.outline.inputs[1:], metadata.states
    pairs = zip(ports, states, strict=False)
    fit = all(port.takes((metadata.options.batch_axis, *state.shape)) for port, state in pairs)
    if not fit or len(ports) != len(states) or len(file.outline.outputs) <= len(states):
        raise damaged(file.path, "its states are not those among its inputs and outputs")


def _keep_freed_memory() -> None:
    """Once glibc has freed a block this large, it reuses smaller ones with no page faults.

    That takes 7% off `detect` on a folder of photographs.
    """
    np.empty(2**24, np.uint8)
