"""The folders through which any device takes part: DIR/<k>/ holds a run's inputs and outputs."""

import io
import json
import math
import re
from collections.abc import Callable, Iterable, Iterator
from pathlib import Path
from typing import NamedTuple

import numpy as np

from dn2onnx import files, writing
from dn2onnx.darknet.weights import Array
from dn2onnx.errors import FileError, warn
from dn2onnx.outline import Port
from dn2onnx.runtimes import Feed

_OTHER_WIDTHS = {"float32": "float16", "float16": "float32", "int32": "int64"}
_C_SPELLINGS = re.compile(r"(?<=[\s,\[])(-?)(nan|inf)(?:\(\w+\))?(?=[\s,\]])")


class SavedInput(NamedTuple):
    raw: Path  # the bytes alone
    port: Port  # with this input's own shape


def _path(folder: Path, name: str, suffix: str) -> Path:
    """A tensor's name may hold anything."""
    return folder / (re.sub(r"[^\w.-]", "_", name) + suffix)


def write_inputs(
    folder: Path, feeds: Iterable[Feed], guard: writing.Guard
) -> list[list[SavedInput]]:
    """Returns each run's."""
    saved, leftovers = [], []
    for number, feed in enumerate(feeds):
        run, own = folder / str(number), []
        contents: dict[Path, bytes] = {}
        for name, x in feed.items():
            described, raw = io.BytesIO(), _path(run, name, ".bin")
            np.save(described, x)
            contents |= {_path(run, name, ".npy"): described.getvalue(), raw: x.tobytes()}
            own.append(SavedInput(raw, Port(name, x.dtype.name, x.shape)))
        for path, data in contents.items():
            guard.claim(path, _has_contents(data), "is not this input")
        for path, data in contents.items():
            writing.write_bytes(path, data)
        leftovers += [path for path in run.iterdir() if path not in contents]
        saved.append(own)
    leftovers += [run for run in _runs(folder) if int(run.name) >= len(saved)]
    if leftovers:
        warn(f"{min(leftovers)} is left from an earlier run; --read-outputs would judge it too")
    return saved


def _has_contents(data: bytes) -> Callable[[Path], bool]:
    return lambda path: path.read_bytes() == data


def _runs(folder: Path) -> list[Path]:
    with files.accessing(folder):
        numbered = [x for x in folder.iterdir() if re.fullmatch("[0-9]{1,9}", x.name)]
    runs = filter(files.is_folder, numbered)
    return sorted(runs, key=lambda run: int(run.name))


def find_runs(folder: Path) -> list[Path]:
    if not (runs := _runs(folder)):
        raise FileError(f"{folder}: has no folders 0, 1, ... like those of --write-inputs")
    return runs


def saved_inputs(runs: list[Path], ports: list[Port]) -> Iterator[list[Array]] | None:
    """Each run's, or None if they did not come back with the outputs."""

    def read(run: Path, port: Port) -> Array:
        x = _load_npy(path := _path(run, port.name, ".npy"))
        if x.dtype != port.dtype or not port.takes(x.shape) or not x.size:
            raise FileError(f"{path}: holds {x.dtype} {list(x.shape)}, but the file takes {port}")
        return x

    if not all(files.exists(_path(run, port.name, ".npy")) for run in runs for port in ports):
        return None
    return ([read(run, port) for port in ports] for run in runs)


def read_outputs(run: Path, ports: list[Port]) -> list[Array]:
    """Each port has the shape that is due, as far as that is known."""
    with files.accessing(run):
        exported = [(path, _read_trtexec(path)) for path in sorted(run.glob("*.json"))]
    outputs = []
    for port in ports:
        forms = {path: tensors[port.name] for path, tensors in exported if port.name in tensors}
        if files.exists(path := _path(run, port.name, ".npy")):
            forms[path] = _load_npy(path)
        if files.exists(path := _path(run, port.name, ".bin")):
            forms[path] = _read_raw(path, port)
        outputs.append(_only_result(forms, run, port))
    return outputs


def _only_result(forms: dict[Path, Array], run: Path, port: Port) -> Array:
    if not forms:
        stem = _path(run, port.name, "").name
        raise FileError(
            f"{run}: has no {stem}.npy, {stem}.bin or JSON from trtexec with that output"
        )
    first, *others = forms
    x, *copies = (_as_port(values, port, path) for path, values in forms.items())
    for path, copy in zip(others, copies, strict=True):
        if copy.shape != x.shape or not np.allclose(x, copy, rtol=1e-5, equal_nan=True):
            raise FileError(f"{first} and {path} differ; delete the one from an earlier run")
    return x


def _as_port(x: Array, port: Port, path: Path) -> Array:
    """Axes of length 1 come and go between toolchains. Any other difference is a finding."""
    is_float = port.dtype.startswith("float")
    if x.dtype.kind not in ("f" if is_float else "fiu"):
        raise FileError(f"{path}: holds {x.dtype}; save the output as floats, dequantised")
    shape = [side if isinstance(side, int) else -1 for side in port.shape]
    known = math.prod(side for side in shape if side > 0)
    if shape.count(-1) == 1 and x.size % known == 0:
        shape[shape.index(-1)] = x.size // known
    is_flat = x.ndim <= 1 and x.size == math.prod(shape)
    if is_flat or list(x.squeeze().shape) == [side for side in shape if side != 1]:
        x = x.reshape(shape)
    with np.errstate(all="ignore"):
        return x.astype(np.float32 if is_float else np.int64)


def _load_npy(path: Path) -> Array:
    try:
        with files.accessing(path):
            return np.array(np.lib.format.open_memmap(path, "r"))
    except ValueError:
        raise FileError(f"{path}: not a NumPy array, or one that was cut short") from None


def _read_raw(path: Path, port: Port) -> Array:
    count = math.prod(side for side in port.shape if isinstance(side, int))
    is_known = all(isinstance(side, int) for side in port.shape)
    with files.accessing(path):
        length = path.stat().st_size
        for name in (port.dtype, _OTHER_WIDTHS.get(port.dtype, port.dtype)):
            rows, rest = divmod(length, count * np.dtype(name).itemsize)
            if not rest and (rows == 1 or (rows and not is_known)):
                return np.fromfile(path, name)
    raise FileError(f"{path}: has {length:,} bytes, which is not {port}")


def _read_trtexec(path: Path) -> dict[str, Array]:
    """Its --exportOutput. Other JSON, such as its timings, gives nothing."""
    text = "\n".join(files.read_lines(path))
    if '"dimensions"' not in text:
        return {}
    text = _C_SPELLINGS.sub(lambda x: "NaN" if x[2] == "nan" else f"{x[1]}Infinity", text)
    tensors = {}
    try:
        for tensor in json.loads(text):
            shape = [int(side) for side in re.findall("[0-9]+", tensor["dimensions"])]
            tensors[tensor["name"]] = np.array(tensor["values"], np.float64).reshape(shape)
    except ValueError, LookupError, TypeError:
        raise FileError(
            f"{path}: not trtexec's --exportOutput, or one that was cut short"
        ) from None
    return tensors
