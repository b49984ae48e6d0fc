"""Replaces an earlier export, and the files that go with it, without losing anything."""

from collections.abc import Collection, Iterator, Mapping
from contextlib import contextmanager
from pathlib import Path

from dn2onnx import files, writing
from dn2onnx.errors import FileError
from dn2onnx.outline import is_export, read_outline


def may_replace_export(path: Path) -> bool:
    """An empty file loses nothing, and is what mktemp hands out."""
    return path.stat().st_size == 0 or is_export(path)


def holds_other_text(path: Path, text: str) -> bool:
    with files.accessing(path):
        return path.exists() and path.read_bytes() != writing.encode(text)


def claim_sidecars(
    sidecars: Mapping[Path, str], earlier_texts: Collection[str], guard: writing.Guard
) -> dict[Path, str]:
    """Check that each sidecar file may be written.

    Args:
        sidecars: The text of each file.
        earlier_texts: The sidecar files of the export that is being replaced, as generated. A file
            with any other contents is unrelated, or holds the user's edits.
        guard: The command's overwrite policy.

    Returns:
        Those of `sidecars` that are missing or have other contents.

    Raises:
        FileError: If one of those may not be replaced.
    """

    def is_unedited(path: Path) -> bool:
        return any(not holds_other_text(path, text) for text in ("", *earlier_texts))

    outdated = {
        path: text
        for path, text in sidecars.items()
        if not files.exists(path) or holds_other_text(path, text)
    }
    for path in outdated:
        guard.claim(path, is_unedited, might_be="may be your own file or hold your edits")
    return outdated


@contextmanager
def removing_unused_weights(model: Path) -> Iterator[None]:
    """Once `model` is replaced, removes its old data file, unless a copy of it still needs that."""
    model = writing.link_target(model)
    earlier = _data_files(model) if files.exists(model) and is_export(model) else set()
    yield
    if not earlier:
        return
    with files.accessing(model.parent):
        neighbours = [path for path in model.parent.iterdir() if path.is_file()]
        in_use = {name for path in neighbours for name in _data_files(path)}
        for path in neighbours:
            if path.name in earlier - in_use and path.suffix == ".data":
                path.unlink()


def _data_files(path: Path) -> set[str]:
    try:
        return read_outline(path).data_files
    except FileError:
        return set()
