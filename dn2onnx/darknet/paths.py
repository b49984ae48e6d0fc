"""Resolves the paths inside Darknet's files, which often come from another machine."""

import os
from collections.abc import Collection
from dataclasses import dataclass
from pathlib import Path

DARKMARK_CACHE = "darkmark_image_cache"  # resized and tiled copies of the pictures beside it
_PROJECT_SUBDIRECTORIES = ("cfg", "data", "backup")
_MAX_PARTS = 64  # of a path that are tried; a longer line is not a path


def as_path(text: str) -> Path:
    return Path(text.replace("\\", "/"))


def make_absolute(path: Path) -> Path:
    """Return `path` from the file system's root, without `..` and without resolving links."""
    return Path(os.path.abspath(path))  # noqa: PTH100


def get_parent(directory: Path) -> Path:
    """Return the directory above, also for `.` and `..`."""
    return Path(os.path.normpath(directory / os.pardir))


def get_project_root(directory: Path) -> Path:
    """Return the parent of a project's cfg/, data/ or backup/, and any other directory itself."""
    is_subdirectory = make_absolute(directory).name in _PROJECT_SUBDIRECTORIES
    return get_parent(directory) if is_subdirectory else directory


@dataclass(frozen=True)
class Scope:
    """Where the paths in a project's files may lead.

    A confined scope is that of a directory that the user named: whatever lies in it wins, and only
    an absolute or `..` path leaves it. A file that the user named is followed as Darknet would.
    """

    root: Path
    is_confined: bool

    @classmethod
    def around(cls, file: Path) -> Scope:
        """Return the scope of a file that the user named."""
        return cls(get_project_root(file.parent), is_confined=False)

    def contains(self, path: Path) -> bool:
        """Return whether `path` is the root or lies below it."""
        return make_absolute(path).is_relative_to(make_absolute(self.root))

    def list_as_written(self, directory: Path, source: Path) -> list[Path]:
        """Return where a directory that `source` mentions is, if nothing has moved."""
        bases = [source.parent, get_parent(source.parent), self.root]
        return [base / directory for base in (bases if self.is_confined else [*bases, Path()])]

    def list_candidates(self, directory: Path, source: Path) -> list[Path]:
        """Return where that directory may be, in order: as written, then by ever shorter tails."""
        if not self.contains(source):
            scope = Scope(get_project_root(source.parent), self.is_confined)
            return scope.list_candidates(directory, source)
        parts = directory.parts[-_MAX_PARTS:]
        tails = [directory, *(Path(*parts[start:]) for start in range(1, len(parts)))]
        candidates = [path for tail in tails for path in self.list_as_written(tail, source)]
        inside = list(filter(self.contains, candidates))
        is_explicit = directory.is_absolute() or os.pardir in parts
        explicit = self.list_as_written(directory, source) if is_explicit else []
        if not self.is_confined:
            return [*explicit, *inside, *candidates]
        is_copied_from_there = directory.is_absolute() and (directory / source.name).is_file()
        return [*inside, *([source.parent] if is_copied_from_there else []), *explicit]

    def find_file(self, text: str, source: Path) -> Path | None:
        """Return the file that `source` mentions. Its bare name counts only beside `source`."""
        path = as_path(text)
        directories = [*self.list_candidates(path.parent, source), source.parent]
        if self.is_confined:
            directories.sort(key=lambda directory: not self.contains(directory))
        return next(filter(Path.is_file, (x / path.name for x in directories)), None)

    def find_directory(self, directory: Path, names: Collection[str], source: Path) -> Path:
        """Return where the files are that `source` lists in one directory.

        They move together, so a missing file is never replaced by one of its name elsewhere.
        """
        existing = list(filter(Path.is_dir, self.list_candidates(directory, source)))
        for candidate in existing:
            if any((candidate / name).is_file() for name in names):
                return candidate
        if existing:
            return existing[0]
        return self.root / directory if self.is_confined else directory
