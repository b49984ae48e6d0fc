"""Darknet's printout, joined with the pictures and the class names on this machine."""

from collections import defaultdict
from collections.abc import Sequence
from dataclasses import dataclass
from itertools import takewhile
from pathlib import Path
from typing import NamedTuple

from dn2onnx.darknet import paths
from dn2onnx.darknet.printout import Printout, Row, read_printout
from dn2onnx.errors import FileError


class Witnessed(NamedTuple):
    picture: Path
    rows: list[Row]  # each with its class

    @property
    def is_jpeg(self) -> bool:
        return self.picture.suffix.lower() in (".jpg", ".jpeg", ".jpe", ".jfif")


@dataclass(frozen=True, kw_only=True)
class Testimony:
    printout: Printout
    pictures: list[Witnessed]
    names: Sequence[str] | None
    threshold: float  # Darknet does not print it
    notes: list[str]


def read_testimony(path: Path, pictures: Sequence[Path], names: Sequence[str] | None) -> Testimony:
    """Without `pictures`, the printed paths are followed."""
    printout, by_name = read_printout(path), defaultdict(list)
    for picture in pictures:
        by_name[picture.name].append(picture)
    witnessed, notes, scope = [], [], paths.Scope.around(path)
    for printed, rows in printout.pictures:
        own = _among(printed, by_name, path) if pictures else scope.find_file(printed, path)
        if own:
            witnessed.append(Witnessed(own, [_with_class(row, names, path) for row in rows]))
    if not witnessed:
        raise FileError(
            f"{path}: cannot find its pictures, such as {printout.pictures[0].path}; give their "
            "folder with --images"
        )
    if absent := len(printout.pictures) - len(witnessed):
        notes.append(f"left out {absent} of the pictures in {path}, which were not found")
    if unused := len(set(pictures) - {x.picture for x in witnessed}):
        notes.append(f"left out {unused} pictures that {path} does not name")
    threshold = min([printout.usual_threshold, *printout.scores])
    return Testimony(
        printout=printout, pictures=witnessed, names=names, threshold=threshold, notes=notes
    )


def _among(printed: str, by_name: dict[str, list[Path]], source: Path) -> Path | None:
    """The namesake whose folders agree furthest back."""
    path = paths.as_path(printed)

    def shared(own: Path) -> int:
        pairs = zip(reversed(own.absolute().parts), reversed(path.parts), strict=False)
        return len(list(takewhile(lambda pair: pair[0] == pair[1], pairs)))

    best = sorted(by_name.get(path.name, ()), key=shared, reverse=True)[:2]
    if len(best) == 2 and shared(best[0]) == shared(best[1]):
        raise FileError(
            f"{source}: {printed} may be {best[0]} or {best[1]}; give only one in --images"
        )
    return best[0] if best else None


def _with_class(row: Row, names: Sequence[str] | None, source: Path) -> Row:
    """The name decides, since that is what users see. Namesakes count as their first."""
    if names and row.name in names:
        return row._replace(class_id=names.index(row.name))
    if row.class_id is None:
        raise FileError(
            f"{source}: {row.name!r} is not among the model's class names; give the list that "
            "Darknet used with --names"
        )
    return row
