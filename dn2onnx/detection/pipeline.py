"""Keeps the cores busy with a stream of pictures, in bounded memory."""

import os
from collections.abc import Callable, Iterable, Iterator, Sequence
from concurrent.futures import ThreadPoolExecutor
from itertools import batched

from dn2onnx import runtimes
from dn2onnx.options import RunnerName

_CORES = os.process_cpu_count() or 1
_WORKERS = min(_CORES, 4)
MANY = 4 * _WORKERS


def threads_for(pictures: int, runtime: RunnerName = "onnxruntime") -> int:
    """For a Detector that will stream them: whole pictures share cores better than layers do."""
    if runtimes.get(runtime).runs_concurrently and pictures >= MANY:
        return _CORES // _WORKERS
    return 0


def in_order[Item, Result](
    work: Callable[[Sequence[Item]], list[Result]], items: Iterable[Item], batch_size: int
) -> Iterator[Result]:
    batches = batched(items, batch_size, strict=False)
    with ThreadPoolExecutor(_WORKERS) as pool:
        for results in pool.map(work, batches, buffersize=2 * _WORKERS):
            yield from results
