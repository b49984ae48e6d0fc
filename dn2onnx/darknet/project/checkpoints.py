"""Groups weights files into training runs, and picks a run's checkpoint."""

import os
import re
from collections import defaultdict
from collections.abc import Iterable
from contextlib import suppress
from pathlib import Path
from typing import NamedTuple

from dn2onnx.darknet.weights import WeightsFile, open_weights
from dn2onnx.errors import Dn2OnnxError

_CHECKPOINT = re.compile(r"(.+)_(best|final|last|ema|[0-9]+)")
_PREFERRED = ("best", "", "final", "last", "ema")  # and then the numbered ones, latest first
_HOUR_NS = 3600 * 10**9  # copying a directory may reorder its timestamps by this much
_MAX_AGE_NS = 24 * _HOUR_NS
_MIN_SEEN_RATIO, _MAX_SEEN_RATIO = 0.1, 1.1  # _best may be a few iterations ahead of _last


class Run(NamedTuple):
    """The checkpoints of one training, or a single file that has no checkpoint suffix."""

    name: str
    labels: dict[Path, str]  # each checkpoint's suffix, in order of preference

    @property
    def first(self) -> Path:
        """The checkpoint that is preferred by name."""
        return next(iter(self.labels))

    @property
    def is_training(self) -> bool:
        """Whether Darknet named its files, unlike a download such as yolov4.weights."""
        return any(self.labels.values())

    def is_named_after(self, cfg: Path) -> bool:
        """Return whether the cfg's name fits. Darknet cuts it at the first dot."""
        is_prefix = self.is_training and self.name == cfg.name.partition(".")[0]
        return is_prefix or cfg.stem in (self.name, self.first.stem)

    def select_checkpoint(self) -> tuple[Path, list[str]]:
        """Return the preferred checkpoint of the latest training, and notes on that choice."""
        if len(self.labels) == 1:
            return self.first, []
        stale = self._find_stale()
        selected = next(path for path in self.labels if path not in stale)
        notes = [f"took {selected.name} of {len(self.labels)} checkpoints; eval ranks them all"]
        if self.first in stale:
            notes.append(
                f"{self.first.name} seems to be from an earlier training: {stale[self.first]}"
            )
        return selected, notes

    def _find_stale(self) -> dict[Path, str]:
        """Return why each checkpoint predates the training that saved the latest one."""
        headers = []
        for path in self.labels:
            with suppress(Dn2OnnxError):  # loading it reports the error, if it is selected
                headers.append(open_weights(path))
        ends = [file for file in headers if self.labels[file.path] in ("final", "last")]
        if not ends:
            return {}
        newest_ns = max(file.modified_ns for file in ends)
        recent = (file for file in ends if file.modified_ns >= newest_ns - _HOUR_NS)
        latest = max(recent, key=lambda file: file.seen)
        reasons = {file.path: _explain_staleness(file, latest) for file in headers}
        return {path: reason for path, reason in reasons.items() if reason}


def group_runs(weights: Iterable[Path], cfgs: Iterable[Path]) -> list[Run]:
    """Group weights files by directory and name. `cfgs` tell darknet19_448 from iteration 448."""
    cfg_names = {cfg.stem for cfg in cfgs}
    first_paths: dict[str, Path] = {}
    for path in weights:
        first_paths.setdefault(os.path.realpath(path), path)
    runs = defaultdict(list)
    for path in first_paths.values():
        name, label = _split_name(path, cfg_names)
        runs[path.parent, name].append((_get_rank(label), path, label))
    return [
        Run(name, {path: label for _, path, label in sorted(ranked)})
        for (_, name), ranked in runs.items()
    ]


def _explain_staleness(file: WeightsFile, latest: WeightsFile) -> str | None:
    age_ns = latest.modified_ns - file.modified_ns
    if age_ns > _MAX_AGE_NS:
        return f"it is {age_ns / _MAX_AGE_NS:.1f} days older than {latest.path.name}"
    is_comparable = age_ns > -_HOUR_NS and file.seen and latest.seen
    if is_comparable and not _MIN_SEEN_RATIO <= file.seen / latest.seen <= _MAX_SEEN_RATIO:
        return f"it has seen {file.seen:,} images, and {latest.path.name} {latest.seen:,}"
    return None


def _split_name(path: Path, cfg_names: set[str]) -> tuple[str, str]:
    if path.suffix.lower() == ".backup":
        return path.stem, "last"
    if ".conv." in path.name:
        return path.name.partition(".conv.")[0], ""
    if path.stem not in cfg_names and (match := _CHECKPOINT.fullmatch(path.stem)):
        return match[1], match[2]
    return path.stem, ""


def _get_rank(label: str) -> tuple[int, int]:
    return (_PREFERRED.index(label), 0) if label in _PREFERRED else (len(_PREFERRED), -int(label))
