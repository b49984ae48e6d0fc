"""Finds the pictures in folders."""

import os
from collections import deque
from collections.abc import Iterable
from pathlib import Path
from typing import NamedTuple

from dn2onnx import files
from dn2onnx.darknet.paths import DARKMARK_CACHE
from dn2onnx.errors import FileError
from dn2onnx.images.clips import is_video
from dn2onnx.images.decoding import HEIC_SUFFIXES

SUFFIXES = frozenset(
    """.jpg .jpeg .jpe .jfif .jp2 .png .bmp .dib .tif .tiff .webp .gif .avif
    .ppm .pgm .pbm .pnm .ras .tga""".split()
).union(HEIC_SUFFIXES)
_UNSUPPORTED_SUFFIXES = frozenset(".jxl .exr .hdr .dng .cr2 .cr3 .nef .arw .orf .raf .rw2".split())

type Paths = files.PathLike | Iterable[files.PathLike]


class Search(NamedTuple):
    pictures: list[Path]
    notes: list[str]  # what was left out


def find_pictures(paths: Paths) -> list[Path]:
    return search(paths).pictures


def search(paths: Paths, takes_videos: bool = False) -> Search:
    """The files given, and the pictures at any depth in the folders given.

    Videos are taken only from a folder without pictures, which are often their frames.
    A subfolder that cannot be opened is listed like a picture, so that whoever reads the pictures
    reports it like one.
    """
    if isinstance(paths, str | os.PathLike):
        paths = [paths]
    pictures, notes = [], []
    for path in map(Path, paths):
        if not path.is_dir():
            pictures.append(path)
            continue
        inside = _search_folder(path)
        videos = [file for file in inside.pictures if is_video(file)]
        stills = [file for file in inside.pictures if not is_video(file)]
        if takes_videos and videos and stills:
            notes.append(
                f"left out {len(videos)} videos, such as {videos[0]}; name them to run them"
            )
        taken = stills or (videos if takes_videos else [])
        if not taken:
            raise FileError(f"{path}: no pictures in this folder")
        pictures += taken
        notes += inside.notes
    return Search(list(dict.fromkeys(pictures)), notes)


def _search_folder(root: Path) -> Search:
    pictures, notes, unsupported = [], [], []
    visited = set(map(str, root.resolve().parents))  # a link upwards leads out, and back in
    waiting = deque([root])
    while waiting:
        folder = waiting.popleft()
        real = os.path.realpath(folder)
        if real in visited:
            notes.append(f"left out {folder}, a link back to pictures that are counted already")
            continue
        visited.add(real)
        try:
            entries = files.visible_entries(folder)
        except OSError:
            pictures.append(folder)
            continue
        for entry in entries:
            path = folder / entry.name
            if entry.name == DARKMARK_CACHE:
                notes.append(f"left out {path}, which holds DarkMark's copies of the pictures")
            elif entry.is_symlink() and _may_lead_to_folder(path):
                waiting.append(path)  # last, so that a folder with two names goes by its own
            elif entry.is_dir(follow_symlinks=False):
                waiting.appendleft(path)
            elif path.suffix.lower() in SUFFIXES or is_video(path):
                pictures.append(path)
            elif path.suffix.lower() in _UNSUPPORTED_SUFFIXES:
                unsupported.append(path)
    if unsupported:
        notes.append(f"left out {len(unsupported)} images in unsupported formats: {unsupported[0]}")
    return Search(sorted(pictures), notes)


def _may_lead_to_folder(link: Path) -> bool:
    """A broken link without a suffix is most often a drive that is not mounted."""
    return link.is_dir() or not (link.exists() or link.suffix)
