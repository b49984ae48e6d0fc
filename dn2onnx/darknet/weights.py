"""The weights file: its header, and its arrays as read-only views of one buffer."""

import hashlib
import os
import struct
import time
from concurrent.futures import Future, ThreadPoolExecutor
from dataclasses import dataclass
from functools import cached_property
from itertools import accumulate
from pathlib import Path
from typing import Any

import numpy as np
from numpy.typing import NDArray

from dn2onnx import files
from dn2onnx.darknet import signatures
from dn2onnx.darknet.layers import Layer
from dn2onnx.darknet.layers.recurrent import Recurrent
from dn2onnx.darknet.layers.weighted import Affine, Connected, Convolution, Norm
from dn2onnx.darknet.network import Network
from dn2onnx.errors import WeightsError

type Array = NDArray[Any]
type Params = dict[str, Array]

_WIDE_HEADER, _NARROW_HEADER = struct.Struct("<12xQ"), struct.Struct("<12xI")
_NO_VERSION = (0, 0, 0)
_DENORMAL = 1e-30  # dead channels of real models hold variances such as -7e-44, which are zero
_CHUNK_BYTES = 2**23
_SAVE_SECONDS = 10  # a file that was modified more recently may still be incomplete
_RETRY_ADVICE = "run the command again, or name a checkpoint that training no longer rewrites"


@dataclass(frozen=True)
class WeightsFile:
    path: Path
    length: int
    version: tuple[int, int, int]
    header_bytes: int
    seen: int  # pictures, in training
    modified_ns: int  # when the header was read

    @property
    def transposed(self) -> bool:
        """Files from before 2015-12-14 start with floats, and store connected layers transposed."""
        return max(self.version[:2]) > 1000

    @property
    def is_from_pytorch_yolov3(self) -> bool:
        return self.version == _NO_VERSION and self.header_bytes == _WIDE_HEADER.size

    @property
    def version_text(self) -> str:
        return "unversioned" if self.transposed else ".".join(map(str, self.version))

    @property
    def contents(self) -> Array:
        """A consistent, read-only copy of the file's bytes."""
        return self._snapshot[0]

    @property
    def sha256(self) -> str:
        return self._snapshot[1].result()

    @cached_property
    def _snapshot(self) -> tuple[Array, Future[str]]:
        """The contents, and their hash, which another thread computes as they are read.

        Darknet truncates and rewrites its checkpoints in place. Under a memory map that raises
        SIGBUS here, or on Windows makes the save fail.
        """
        contents, byte_count = np.empty(self.length, np.uint8), 0
        digest, hasher = hashlib.sha256(), ThreadPoolExecutor(1)
        with files.accessing(self.path), self.path.open("rb") as file:
            for start in range(0, self.length, _CHUNK_BYTES):
                chunk = contents[start : start + _CHUNK_BYTES].data
                byte_count += file.readinto(chunk)
                hasher.submit(digest.update, chunk)
            modified_ns = os.fstat(file.fileno()).st_mtime_ns
        sha256 = hasher.submit(digest.hexdigest)
        hasher.shutdown(wait=False)
        if (byte_count, modified_ns) != (self.length, self.modified_ns):
            raise WeightsError(f"{self.path}: changed while it was being read; {_RETRY_ADVICE}")
        contents.flags.writeable = False
        return contents, sha256

    def surplus(self, network: Network) -> int:
        """The bytes that are left over; negative if some are missing."""
        return self.length - self.header_bytes - 4 * network.parameters

    def fits(self, network: Network) -> bool:
        """A network that was cut also takes a file that ends with any layer after the cut."""
        if network.cut_from is None:
            return self.surplus(network) == 0
        ends = list(accumulate(4 * layer.parameters for layer in network.cut_from.layers))
        return self.length - self.header_bytes in ends[network.layers[-1].index :]


def open_weights(path: Path) -> WeightsFile:
    with files.accessing(path):
        status = path.stat()  # first, so that any later write is detected
    start = files.read_bytes(path, signatures.SAMPLE_BYTES)
    if what := signatures.other_format(start):
        advice = "" if start else explain_recent_write(status.st_mtime_ns)
        raise WeightsError(f"{path}: not Darknet weights but {what}{advice}")
    if signatures.is_cfg(start):
        raise WeightsError(f"{path}: this is a cfg; are the cfg and the weights swapped?")
    if signatures.is_text(start):
        raise WeightsError(f"{path}: not Darknet weights but text that starts {start[:40]!r}")
    version = struct.unpack_from("<3i", start.ljust(12))
    header = _header(version, start)
    if len(start) < header.size:
        raise WeightsError(f"{path}: ends inside its header, after {len(start)} bytes")
    (seen,) = header.unpack_from(start)
    return WeightsFile(path, status.st_size, version, header.size, seen, status.st_mtime_ns)


def explain_recent_write(modified_ns: int) -> str:
    """Return a line to append to the error about a truncated file, or "" if the file is old."""
    if time.time() - modified_ns / 1e9 > _SAVE_SECONDS:
        return ""
    return f"\nThe file has just changed. If Darknet is still writing it, {_RETRY_ADVICE}."


def _header(version: tuple[int, int, int], start: bytes) -> struct.Struct:
    if version == _NO_VERSION and start[16:20] == bytes(4):
        return _WIDE_HEADER  # PyTorch-YOLOv3 writes five int32: 0, 0, 0, the count and 0
    major, minor, _ = version
    has_wide_count = 10 * major + minor >= 2 and max(major, minor) < 1000
    return _WIDE_HEADER if has_wide_count else _NARROW_HEADER


def map_params(file: WeightsFile, network: Network) -> tuple[Params, ...]:
    """Each layer's arrays by name. The file must fit the network."""
    data = file.contents.view("<f4")
    start = file.header_bytes // 4
    params: list[Params] = []
    for layer in network.layers:
        arrays: Params = {}
        for stored in layer.stored:
            values = data[start : start + stored.size]
            start += stored.size
            norm = _get_norm(layer) if stored.name.endswith("variance") else None
            if norm:
                values = np.where(np.abs(values) < _DENORMAL, 0, values)
            if problem := _describe_invalid_values(stored.name, values, norm):
                raise WeightsError(
                    f"{file.path}: layer {layer.index} ({network.where(layer)}) has {problem}; "
                    "training diverged, so use an earlier checkpoint"
                )
            is_matrix = isinstance(layer, Connected | Recurrent) and len(stored.shape) == 2
            if stored.transposed or (file.transposed and is_matrix):
                first, *rest = stored.shape
                arrays[stored.name] = np.moveaxis(values.reshape(*rest, first), -1, 0)
            else:
                arrays[stored.name] = values.reshape(stored.shape)
        shared = layer.owner if isinstance(layer, Convolution) else None
        params.append(arrays if shared is None else params[shared])
    return tuple(params)


def _get_norm(layer: Layer) -> Norm | None:
    affine = layer.parts[0].layer if isinstance(layer, Recurrent) else layer
    return affine.norm if isinstance(affine, Affine) else None


def _describe_invalid_values(name: str, values: Array, norm: Norm | None) -> str | None:
    """Return why the array cannot be used, or None. `norm` is given for a variance."""
    minimum, maximum = values.min(), values.max()
    if not (np.isfinite(minimum) and np.isfinite(maximum)):
        return f"{'NaN' if np.isnan(minimum) else 'infinite'} values in its {name}"
    if norm is None:
        return None
    radicand = minimum + np.float32(norm.inside)
    if radicand > 0 or (radicand == 0 and norm.outside):
        return None
    return (
        f"a {'negative' if minimum else 'zero'} variance, {minimum:.3g}, for which batch norm is "
        f"undefined with an epsilon of {norm.inside:g} under the square root"
    )
