"""Darknet's .data files, which name a project's class list, image lists and checkpoints."""

from dataclasses import dataclass
from pathlib import Path

from dn2onnx import files
from dn2onnx.darknet.paths import Scope
from dn2onnx.errors import FileError


@dataclass(frozen=True)
class DataFile:
    """A .data file's entries, and the scope in which their paths are resolved."""

    path: Path
    entries: dict[str, str]
    scope: Scope

    @classmethod
    def read(cls, path: Path, scope: Scope | None = None) -> DataFile:
        """Parse the file. Without `scope`, it counts as named by the user."""
        entries: dict[str, str] = {}
        for line in files.read_lines(path, errors="surrogateescape"):
            key, _, value = line.partition("=")
            if value := value.split(" #")[0].strip():
                entries.setdefault(key.strip(), value)
        return cls(path, entries, scope or Scope.around(path))

    @property
    def names_key(self) -> str:
        """The key of the class list, which is `labels` for a classifier."""
        return "labels" if "names" not in self.entries and "labels" in self.entries else "names"

    @property
    def is_in_use(self) -> bool:
        """Whether one of its image lists exists, unlike those of Darknet's stock files."""
        return bool(self.find("train") or self.find("valid"))

    def find(self, key: str) -> Path | None:
        """Return the file that `key` names, or None if the key or the file is missing."""
        return self.scope.find_file(self.entries[key], self.path) if key in self.entries else None

    def require(self, key: str) -> Path:
        """Return the file that `key` names.

        Raises:
            FileError: If the key or the file is missing.
        """
        if key not in self.entries:
            raise FileError(f"{self.path}: has no {key}= line")
        if path := self.find(key):
            return path
        searched = (
            self.scope.root if self.scope.is_confined else "its project or the working directory"
        )
        raise FileError(f"{self.path}: cannot find {self.entries[key]} ({key}=) in {searched}")
