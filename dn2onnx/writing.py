"""Writes files so that nothing is lost: atomically, and never over someone else's."""

import os
import shutil
import stat
from collections.abc import Callable, Iterable, Iterator
from contextlib import contextmanager, suppress
from functools import partial
from pathlib import Path

from dn2onnx import signals
from dn2onnx.errors import FileError
from dn2onnx.files import PathLike, accessing, mode_of


def names_a_folder(path: PathLike) -> bool:
    """Whether it was typed with a final slash, which `Path` would drop."""
    return os.fspath(path).endswith(("/", os.sep))


def link_target(path: Path) -> Path:
    """The file that writing to `path` changes, whether or not it exists yet."""
    return Path(os.path.realpath(path))


class Guard:
    """Decides, before the work starts, whether a command may write each of its outputs."""

    def __init__(self, inputs: Iterable[Path], overwrite: bool) -> None:
        self._inputs = {_identity(path) for path in inputs} - {None}
        self._overwrite = overwrite
        self._claimed: set[str] = set()

    def is_input(self, path: Path) -> bool:
        return _identity(path) in self._inputs

    def claim(
        self, path: Path, is_ours: Callable[[Path], bool], might_be: str = "may be your own file"
    ) -> None:
        """`is_ours` tells whether the file that is there now is one that dn2onnx wrote."""
        key = os.path.normcase(link_target(path))
        if key in self._claimed:
            raise FileError(f"{path}: two outputs would share this file; rename one")
        self._claimed.add(key)
        if self.is_input(path):
            raise FileError(f"{path}: the output is also an input; choose another path")
        with accessing(path):
            _refuse_folders_and_devices(path)
            if self._overwrite or not path.exists():
                return
            if not is_ours(path):
                raise FileError(
                    f"{path}: exists, and {might_be}; choose another path, or add "
                    "--overwrite to replace it"
                )
            if not os.access(path, os.W_OK):
                raise FileError(f"{path}: is read-only; add --overwrite to replace it")


def _identity(path: Path) -> tuple[int, int] | None:
    """The same for all names of one file."""
    try:
        status = path.stat()
    except OSError:
        return None
    return status.st_dev, status.st_ino


def _refuse_folders_and_devices(path: Path) -> None:
    if (mode := mode_of(path)) and not stat.S_ISREG(mode):
        raise FileError(f"{path}: exists and is not a file; give the name of a file to write")


@contextmanager
def staged(path: Path) -> Iterator[Path]:
    """Yields a scratch twin of `path`. On success it and its siblings take their real names.

    A link is followed, and a file that is replaced passes on its owner and permissions.
    """
    with accessing(path):
        _refuse_folders_and_devices(path)
        target = link_target(path)
        # Missing folders are made last, so that a failure leaves nothing behind.
        nearest = next(folder for folder in target.parents if folder.exists())
        with scratch_folder(nearest, private=target.exists()) as scratch:
            twin = scratch / target.name
            yield twin
            target.parent.mkdir(parents=True, exist_ok=True)
            siblings = [file for file in scratch.iterdir() if file != twin]
            for file in (*siblings, twin):
                if target.exists():
                    _copy_access(target, file)
                file.replace(target.with_name(file.name))


@contextmanager
def scratch_folder(parent: Path, private: bool = False) -> Iterator[Path]:
    """Not tempfile's: on Windows, files made in that keep its owner-only ACL when they move."""
    folder = parent / f".dn2onnx-{os.urandom(6).hex()}"
    remove = partial(shutil.rmtree, folder, ignore_errors=True)
    with signals.if_killed(remove):
        try:
            folder.mkdir()
            if private:
                with suppress(OSError):  # some file systems have no permissions
                    folder.chmod(folder.stat().st_mode & ~(stat.S_IRWXG | stat.S_IRWXO))
            yield folder
        finally:
            remove()


def _copy_access(old: Path, new: Path) -> None:
    """As far as the file system and the user's rights allow."""
    status = old.stat()
    if hasattr(os, "chown"):
        with suppress(OSError):
            os.chown(new, -1, status.st_gid)
            os.chown(new, status.st_uid, -1)
    with suppress(OSError):
        shutil.copymode(old, new)


def write_bytes(path: Path, data: bytes) -> None:
    with staged(path) as scratch:
        scratch.write_bytes(data)


def encode(text: str) -> bytes:
    return text.encode(errors="backslashreplace")


def write_text(path: Path, text: str) -> None:
    write_bytes(path, encode(text))
