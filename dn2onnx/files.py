"""Reading files, with errors that name the file."""

import os
import stat
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path

from dn2onnx import limits
from dn2onnx.errors import FileError

type PathLike = str | os.PathLike[str]


@contextmanager
def accessing(path: Path) -> Iterator[None]:
    try:
        yield
    except OSError as error:
        raise FileError(f"{path}: {error.strerror or error}") from None


def read_bytes(path: Path, count: int) -> bytes:
    with accessing(path), path.open("rb") as file:
        return file.read(min(count, os.fstat(file.fileno()).st_size or count))


def read_lines(path: Path, limit: int = limits.TEXT_BYTES, errors: str = "strict") -> list[str]:
    """The lines of a UTF-8 file, stripped, without the blank ones at its end."""
    advice = "save it as UTF-8"
    try:
        with accessing(path):
            if path.stat().st_size > limit:
                raise FileError(f"{path}: larger than the limit of {limit >> 20} MiB")
            text = path.read_text(encoding="utf-8-sig", errors=errors)
    except UnicodeDecodeError:
        raise FileError(f"{path}: not UTF-8 text; {advice}") from None
    if "\0" in text.rstrip("\0"):
        raise FileError(f"{path}: not UTF-8 text (is it UTF-16?); {advice}")
    text = text.rstrip("\0").rstrip()
    return [line.strip() for line in text.split("\n")] if text else []


def mode_of(path: Path) -> int:
    """0 if nothing is there. Not being allowed to look is an error, unlike for `Path.exists`."""
    with accessing(path):
        try:
            return path.stat().st_mode
        except FileNotFoundError, NotADirectoryError:
            return 0


def exists(path: Path) -> bool:
    return stat.S_ISREG(mode_of(path))


def visible_entries(folder: Path) -> list[os.DirEntry[str]]:
    with os.scandir(folder) as entries:
        visible = [entry for entry in entries if not entry.name.startswith(".")]
    return sorted(visible, key=lambda entry: entry.name)


def is_folder(path: Path) -> bool:
    return stat.S_ISDIR(mode_of(path))
