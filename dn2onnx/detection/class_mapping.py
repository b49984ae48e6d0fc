"""Maps the class indices in a data set's labels to a model's, by the data set's class list."""

import re
from collections.abc import Iterator, Sequence
from pathlib import Path

import numpy as np

from dn2onnx.darknet import dataset
from dn2onnx.darknet.names import ClassList, read_class_list
from dn2onnx.darknet.paths import Scope, make_absolute
from dn2onnx.darknet.project import format_candidates, list_files_in
from dn2onnx.darknet.weights import Array
from dn2onnx.errors import FileError

_UNKNOWN = -1


class LabelReader:
    """Reads label files in a model's class order.

    The labels' own order is that of the list that the .data file names, or else of the nearest
    class list above the label file, or else of the one beside the data set's own file.

    Args:
        model_names: The model's class names; empty if it has none.
        class_count: The model's number of classes.
        named_list: The list that the data set's .data file names, if any.
        source: The data set's directory, image list or .data file.
        scope: How far above a label file a list may lie.
    """

    def __init__(
        self,
        model_names: Sequence[str],
        class_count: int,
        named_list: Path | None,
        source: Path,
        scope: Scope,
    ) -> None:
        self._keys = list(map(_normalize, model_names))
        self._class_count, self._named_list, self._scope = class_count, named_list, scope
        self._source_directory = source if source.is_dir() else source.parent
        self._lists_by_directory: dict[Path, list[Path]] = {}
        self._mappings: dict[Path, tuple[ClassList, Array] | None] = {}  # by label directory
        self.notes: list[str] = []

    def read(self, image: Path) -> Array | None:
        """Return the image's labels as [n, 5], class and box, or None if it has no label file.

        Raises:
            FileError: If a label is invalid, or of a class that the model does not have.
        """
        if not (label_files := dataset.find_label_files(image)):
            return None
        directory = label_files[0].parent
        if directory not in self._mappings:
            self._mappings[directory] = self._build_mapping(directory, image)
        if (mapping := self._mappings[directory]) is None:
            return dataset.read_ground_truth(image, label_files, self._class_count)
        class_list, indices = mapping
        labels = dataset.read_ground_truth(image, label_files, len(indices))
        classes = labels[:, 0].astype(int)
        if (is_unknown := indices[classes] == _UNKNOWN).any():
            unknown = classes[is_unknown][0]
            raise FileError(
                f"{label_files[0]}: class {unknown} is {class_list.names[unknown]!r} in "
                f"{class_list.path}, and the model has no class of that name"
            )
        labels[:, 0] = indices[classes]
        return labels

    def _build_mapping(self, directory: Path, image: Path) -> tuple[ClassList, Array] | None:
        """Return the class list and the model's index for each name; None if indices agree."""
        class_list = self._find_list(directory, image) if self._keys else None
        if class_list is None:
            return None
        keys = list(map(_normalize, class_list.names))
        first_index = {key: index for index, key in reversed(list(enumerate(self._keys)))}
        own = np.arange(len(keys))
        is_same = [self._keys[index : index + 1] == [key] for index, key in enumerate(keys)]
        indices = np.where(is_same, own, [first_index.get(key, _UNKNOWN) for key in keys])
        is_unknown = indices == _UNKNOWN
        if (is_unknown | (indices == own)).all():
            if is_unknown.any():
                self._add_note(
                    f"{class_list.path} has other names than the model; matched by index"
                )
            return None
        note = f"{class_list.path} has the classes in another order than the model; matched by name"
        is_renamed = is_unknown & ~np.isin(own, indices) & (len(keys) == len(self._keys))
        self._add_note(f"{note}, and {is_renamed.sum()} by index" if is_renamed.any() else note)
        return class_list, np.where(is_renamed, own, indices)

    def _find_list(self, directory: Path, image: Path) -> ClassList | None:
        if self._named_list:
            return read_class_list(self._named_list)
        directories = [*self._walk_up(directory, image), self._source_directory]
        nearest = next(filter(None, map(self._list_class_files, directories)), [])
        lists = {x.names: x for x in map(read_class_list, nearest) if x.names}
        if len(lists) <= 1:
            return next(iter(lists.values()), None)
        # Darknet's stock lists often lie beside the user's own.
        by_keys = {tuple(map(_normalize, names)): x for names, x in lists.items()}
        if tuple(self._keys) in by_keys:
            return None
        known = [x for keys, x in by_keys.items() if set(keys) <= set(self._keys)]
        if len(known) > 1:
            listed = format_candidates(x.path for x in known)
            raise FileError(f"{directory}: several class lists may describe these labels:{listed}")
        if not known:
            self._add_note(
                f"no list in {nearest[0].parent} has the model's names; matched by index"
            )
        return next(iter(known), None)

    def _walk_up(self, directory: Path, image: Path) -> Iterator[Path]:
        """Yield `directory` and its parents, up to the scope's root or the image's directory."""
        image, directory = make_absolute(image), make_absolute(directory)
        for parent in (directory, *directory.parents):
            yield parent
            if image.is_relative_to(parent) and not self._scope.contains(parent.parent):
                return

    def _list_class_files(self, directory: Path) -> list[Path]:
        if directory not in self._lists_by_directory:
            self._lists_by_directory[directory] = list_files_in(directory, "names")
        return self._lists_by_directory[directory]

    def _add_note(self, note: str) -> None:
        if note not in self.notes:
            self.notes.append(note)


def _normalize(name: str) -> str:
    return re.sub(r"[\s_-]", "", name).casefold()
