"""Pictures, videos and folders in, detections out, and on request drawings and label files."""

from collections import Counter
from collections.abc import Callable, Collection, Iterator, Sequence
from contextlib import ExitStack
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

from dn2onnx import images, writing
from dn2onnx.detection import annotate, pipeline
from dn2onnx.detection.detector import Detection, Detector, Outcome
from dn2onnx.errors import OptionError
from dn2onnx.metadata import open_model
from dn2onnx.options import Size
from dn2onnx.progress import Progress
from dn2onnx.reference.pictures import size_of


@dataclass(frozen=True, kw_only=True)
class PictureResult:
    picture: Path  # or the video
    frame: int | None = None
    seconds: float | None = None
    size: Size | None = None
    detections: list[Detection] = field(default_factory=list)
    error: str | None = None

    def to_json(self) -> dict[str, Any]:
        record: dict[str, Any] = {"picture": self.picture}
        if self.frame is not None:
            record |= {"frame": self.frame, "seconds": self.seconds}
        if self.size is None:
            return record | {"error": self.error}
        detections = [vars(detection) for detection in self.detections]
        return record | self.size._asdict() | {"detections": detections}


@dataclass
class Sighting:
    name: str
    frames: int = 0
    most_at_once: int = 0
    best_score: float = 0.0


class Sightings:
    """What a video showed, in brief."""

    def __init__(self) -> None:
        self.frames = 0
        self.by_class: dict[int, Sighting] = {}

    def add(self, detections: Sequence[Detection]) -> None:
        self.frames += 1
        for found in detections:
            seen = self.by_class.setdefault(found.class_id, Sighting(found.name))
            seen.best_score = max(seen.best_score, found.score)
        for class_id, count in Counter(found.class_id for found in detections).items():
            seen = self.by_class[class_id]
            seen.frames, seen.most_at_once = seen.frames + 1, max(seen.most_at_once, count)


def _at_once(onnx: Path, clips: Collection[images.Clip | None]) -> int:
    """`clips` has None for each picture. A recurrent model takes frames one after another."""
    if not any(clips):
        return len(clips)
    return 1 if open_model(onnx).is_recurrent else pipeline.MANY


class DetectRun:
    """Checks all its outputs when it is made, and then does one picture or frame for each step."""

    def __init__(
        self,
        onnx: Path,
        sources: Sequence[Path],
        open_detector: Callable[[int], Detector],
        *,
        draw: Path | None,
        labels: Path | None,
        overwrite: bool,
    ) -> None:
        """`open_detector` is told about how many pictures could run side by side."""
        everything, self._notes = images.search(sources, takes_videos=True)
        paths = annotate.without_own_drawings(everything, draw) if draw else everything
        if earlier := len(everything) - len(paths):
            self._notes.append(f"left out {earlier} earlier drawings in {draw}")
        self._inputs = inputs = {path: images.as_clip(path) for path in paths}
        self._detector = open_detector(_at_once(onnx, inputs.values()))
        if labels and not self._detector.metadata.heads:
            raise OptionError(f"--labels needs a detector, and {onnx} has no detection head")
        if self._detector.metadata.states and list(inputs.values()).count(None) > 1:
            self._notes.append(
                "the model is recurrent, and each picture started it from zero; only a video "
                "carries its state"
            )
        guard = writing.Guard([onnx, *paths], overwrite)
        self._drawings = annotate.drawing_paths(inputs, draw, guard) if draw else {}
        self._labels = annotate.label_paths(inputs, labels, guard) if labels else {}

    @property
    def notes(self) -> list[str]:
        return [*self._notes, *self._detector.placement.notes]

    def sources(self, progress: Progress) -> Iterator[Iterator[PictureResult]]:
        """For each input in turn, its one result or those of its frames."""
        pictures = self._detector.stream(path for path, clip in self._inputs.items() if not clip)
        for done, clip in enumerate(self._inputs.values(), start=1):
            yield self._frames(clip, progress) if clip else iter([self._picture(next(pictures))])
            progress("detecting", done, len(self._inputs))

    def _picture(self, outcome: Outcome) -> PictureResult:
        result = self._result(outcome)
        if outcome.found is None or outcome.photo is None:
            return result
        if self._drawings:
            drawing = annotate.annotated(outcome.photo.pixels, result.detections)
            images.save(drawing, self._drawings[outcome.path])
        if self._labels:
            writing.write_text(self._labels[outcome.path], annotate.label_text(outcome.found))
        return result

    def _frames(self, clip: images.Clip, progress: Progress) -> Iterator[PictureResult]:
        """A damaged video is drawn as far as it goes, and one without a frame is not."""
        labeled_frames = set()
        with ExitStack() as stack:
            add_frame = None
            for outcome in self._detector.stream_clip(clip):
                result, still = self._result(outcome), outcome.still
                if still and self._drawings:
                    writer = clip.writer(self._drawings[clip.path])
                    add_frame = add_frame or stack.enter_context(writer)
                    add_frame(annotate.annotated(still.pixels, result.detections), still)
                if still and outcome.found and self._labels:
                    path = annotate.frame_label_path(self._labels[clip.path], still.number)
                    writing.write_text(path, annotate.label_text(outcome.found))
                    labeled_frames.add(still.number)
                if still:
                    progress(clip.path.name, still.number + 1, clip.length)
                yield result
        if labeled_frames:
            annotate.remove_stale_labels(self._labels[clip.path], labeled_frames)

    def _result(self, outcome: Outcome) -> PictureResult:
        size, detections = None, []
        if outcome.found and outcome.photo:
            size = size_of(outcome.photo.pixels)
            detections = self._detector.describe(outcome.found, size)
        return PictureResult(
            picture=outcome.path,
            frame=outcome.still.number if outcome.still else None,
            seconds=float(outcome.still.start) if outcome.still else None,
            size=size,
            detections=detections,
            error=outcome.error,
        )
