"""The files in a project: the directory that training left behind."""

import os
import tempfile
from collections import defaultdict, deque
from collections.abc import Iterable, Iterator
from dataclasses import dataclass, replace
from functools import cached_property
from pathlib import Path

from dn2onnx import files, limits
from dn2onnx.darknet import paths, signatures
from dn2onnx.darknet.data_file import DataFile
from dn2onnx.darknet.file_kinds import FileKind, identify_by_contents, identify_by_name
from dn2onnx.darknet.paths import Scope, make_absolute
from dn2onnx.errors import FileError

_MAX_DEPTH = 4  # Darknet for Windows trains in build/darknet/x64/backup
_MAX_LEVELS_UP = 2  # from a directory of checkpoints to its project
_MAX_UNIDENTIFIED = 500  # files that are opened to identify them, nearest to the root first
_DATA_SET_SUFFIXES = (".txt", ".jpg", ".jpeg", ".png", ".bmp", ".webp", ".xml", ".json")
_MAX_CANDIDATES_SHOWN = 20


def format_candidates(candidates: Iterable[object]) -> str:
    """Return one candidate on each line, for the end of a message."""
    lines = [f"\n  {candidate}" for candidate in candidates]
    more = len(lines) - _MAX_CANDIDATES_SHOWN
    return "".join(lines[:_MAX_CANDIDATES_SHOWN]) + (f"\n  and {more} more" if more > 0 else "")


@dataclass(frozen=True)
class Project:
    """A directory's files by kind. Those whose name implies no kind are under None."""

    root: Path
    files_by_kind: dict[FileKind | None, list[Path]]
    named_data: DataFile | None = None  # the .data file that the user gave

    @classmethod
    def scan(cls, root: Path) -> Project:
        """Return the project of everything in `root`, down to a few levels."""
        with files.accessing(root):
            os.scandir(root).close()
        return cls._from_files(root, _walk(root))

    @classmethod
    def scan_near(cls, cfg: Path) -> Project:
        """Return the few files near a cfg that may hold its class names."""
        root = paths.get_project_root(cfg.parent)
        directories = dict.fromkeys([cfg.parent, root, root / "data"])
        nearby = [
            (directory, entry.name)
            for directory in directories
            for entry in _list_entries(directory)
            if not _is_directory(entry)
        ]
        roboflow_lists = [(x.parent, x.name) for x in sorted(root.glob("*/_darknet.labels"))]
        return cls._from_files(root, [*nearby, *roboflow_lists])

    @classmethod
    def scan_from_checkpoints(cls, directory: Path) -> Project:
        """Return the project that a directory of checkpoints belongs to.

        That is the nearest directory upwards with a cfg or a .data file. It is never the home or
        the temporary directory, which hold unrelated files.
        """
        shared_directories = Path.home(), Path(tempfile.gettempdir())
        project = first = cls.scan(paths.get_project_root(directory))
        for _ in range(_MAX_LEVELS_UP):
            parent = paths.get_parent(project.root)
            is_shared = any(x.is_relative_to(make_absolute(parent)) for x in shared_directories)
            if project.has_configuration or is_shared:
                break
            project = cls._from_files(parent, _walk(parent))
        return project if project.has_configuration else first

    @classmethod
    def _from_files(cls, root: Path, found: Iterable[tuple[Path, str]]) -> Project:
        files_by_kind: dict[FileKind | None, list[Path]] = defaultdict(list)
        for directory, name in found:
            kind = identify_by_name(name)
            is_skipped = name.lower().endswith(_DATA_SET_SUFFIXES) or ".conv." in name
            if kind or not (is_skipped or len(files_by_kind[None]) >= _MAX_UNIDENTIFIED):
                files_by_kind[kind].append(directory / name)
        return cls(root, dict(files_by_kind))

    @property
    def scope(self) -> Scope:
        """Where the paths in its files may lead."""
        return Scope(self.root, is_confined=True)

    @property
    def has_configuration(self) -> bool:
        """Whether it has a cfg or a .data file, unlike a directory of nothing but checkpoints."""
        return bool(self.list_files("cfg") or self.data_files)

    @property
    def has_class_names(self) -> bool:
        """Whether it has a class list, or a .data file that may name one."""
        return bool(self.list_files("names") or self.data_files)

    @cached_property
    def data_files(self) -> list[DataFile]:
        """The one that the user named, or else all that can be read."""
        if self.named_data:
            return [self.named_data]
        found = (_read_data_file(path, self.scope) for path in self.list_files("data"))
        return list(filter(None, found))

    def with_data_file(self, path: Path) -> Project:
        """Return the project with `path` as its only .data file."""
        return replace(self, named_data=DataFile.read(path))

    def list_files(self, kind: FileKind) -> list[Path]:
        """Return the files named as that kind, or if there are none, those with its contents."""
        if named := self.files_by_kind.get(kind):
            return named
        return self._identified_by_contents.get(kind, [])

    def get_owner(self, path: Path) -> Path:
        """Return the innermost directory around `path` with both a cfg and weights, or the root."""
        owners = (x for x in make_absolute(path).parents if x in self._model_directories)
        return next(owners, make_absolute(self.root))

    def select_nearest(self, candidates: list[Path], origin: Path) -> list[Path]:
        """Return the candidates of `origin`'s own model, or else those of a model around it."""
        owners = [self.get_owner(path) for path in candidates]
        around = [*make_absolute(origin).parents, make_absolute(self.root)]
        nearest = next((directory for directory in around if directory in owners), None)
        return [path for path, owner in zip(candidates, owners, strict=True) if owner == nearest]

    @cached_property
    def _identified_by_contents(self) -> dict[FileKind | None, list[Path]]:
        identified = defaultdict(list)
        for path in self.files_by_kind.get(None, ()):
            identified[identify_by_contents(path)].append(path)
        return identified

    @cached_property
    def _model_directories(self) -> set[Path]:
        with_cfg, with_weights = (
            {
                directory
                for path in self.list_files(kind)
                for directory in make_absolute(path).parents
            }
            for kind in ("cfg", "weights")
        )
        inside = filter(self.scope.contains, with_cfg & with_weights)
        return {directory for directory in inside if paths.get_project_root(directory) == directory}


def list_files_in(directory: Path, kind: FileKind) -> list[Path]:
    """Return the files directly in `directory` that are named as that kind."""
    names = (entry.name for entry in _list_entries(directory))
    return [directory / name for name in names if identify_by_name(name) == kind]


def _read_data_file(path: Path, scope: Scope) -> DataFile | None:
    """Return None for any other file; a large export's weights end in .data too."""
    try:
        is_text = signatures.is_text(files.read_bytes(path, signatures.SAMPLE_BYTES))
        data = DataFile.read(path, scope) if is_text else None
    except FileError:
        return None
    return data if data and data.entries else None


def _walk(root: Path) -> Iterator[tuple[Path, str]]:
    """Yield each file's directory and name, nearest to the root first."""
    visited = set(map(str, root.resolve().parents))  # a link upwards leads out of the project
    queue = deque([(root, 0)])
    while queue:
        directory, depth = queue.popleft()
        if (real_path := os.path.realpath(directory)) in visited:
            continue
        visited.add(real_path)
        if len(visited) > limits.PROJECT_FOLDERS:
            raise FileError(
                f"{root}: has more directories than the limit of {limits.PROJECT_FOLDERS:,}; name "
                "the model's files or its own directory"
            )
        for entry in _list_entries(directory):
            if not _is_directory(entry):
                yield directory, entry.name
            elif depth < _MAX_DEPTH and entry.name != paths.DARKMARK_CACHE:
                queue.append((directory / entry.name, depth + 1))


def _list_entries(directory: Path) -> list[os.DirEntry[str]]:
    """Return no entries for a directory that is missing or unreadable."""
    try:
        return files.visible_entries(directory)
    except OSError:
        return []


def _is_directory(entry: os.DirEntry[str]) -> bool:
    try:
        return entry.is_dir()
    except OSError:  # a link in a loop, or into an unreadable directory
        return False
