"""How time and memory grow with ten times the pictures, and ten times the video."""

import shutil
from collections.abc import Iterator
from itertools import cycle, islice
from pathlib import Path

import av
import numpy as np
from PIL import Image

import dn2onnx
from benchmarks.processes import COMMAND, run_python
from dn2onnx import images
from dn2onnx.darknet.dataset import label_places

PICTURES, SECONDS, RATE = 10_000, 600, 30
WIDTH, HEIGHT = 1280, 720
_PYTHON = "import sys, dn2onnx; model, source = sys.argv[1:]; "
_EVALUATE = _PYTHON + "dn2onnx.evaluate(model, source)"
_BATCH = _PYTHON + "import glob; dn2onnx.Detector(model)(glob.glob(f'{source}/*.jpg'))"
_VIDEO = _PYTHON + "sum(1 for _ in dn2onnx.Detector(model).video(source))"


def copy_pictures(photos: list[Path], folder: Path, count: int) -> Path:
    folder.mkdir()
    for number, photo in enumerate(islice(cycle(photos), count)):
        shutil.copy(photo, folder / f"{number}{photo.suffix}")
        labels = [path.read_text() for path in label_places(photo) if path.exists()]
        (folder / f"{number}.txt").write_text("".join(labels[:1]))
    return folder


def film(photos: list[Path], path: Path, seconds: int) -> Path:
    """H.264 that pans over one photograph each second."""
    with av.open(str(path), "w") as container:
        stream = container.add_stream("libx264", RATE, options={"preset": "veryfast"})
        stream.codec_context.width, stream.codec_context.height = WIDTH, HEIGHT
        for photo in islice(cycle(photos), seconds):
            wide = np.asarray(Image.open(photo).convert("RGB").resize((WIDTH + 4 * RATE, HEIGHT)))
            for left in range(0, 4 * RATE, 4):
                frame = av.VideoFrame.from_ndarray(wide[:, left : left + WIDTH].copy(), "rgb24")
                container.mux(stream.encode(frame))
        container.mux(stream.encode(None))
    return path


def time_growth(cfg: Path, photos: Path, scratch: Path) -> Iterator[dict[str, str]]:
    model = dn2onnx.convert(cfg, output=scratch / "scaling.onnx", resize="stretch").output
    originals = images.find_pictures(photos)
    folders = [copy_pictures(originals, scratch / str(n), n) for n in (PICTURES // 10, PICTURES)]
    videos = [film(originals, scratch / f"{n}.mp4", n) for n in (SECONDS // 10, SECONDS)]
    report, drawn = scratch / "report.html", scratch / "drawn"
    jobs = {
        "`eval`": (folders, COMMAND, ["eval", model]),
        "`eval --report`": (folders, COMMAND, ["eval", "--report", report, model]),
        "`evaluate`": (folders, _EVALUATE, [model]),
        "`detect --json`": (folders, COMMAND, ["detect", "--json", model]),
        "`Detector` on a list": (folders, _BATCH, [model]),
        "`detect --json` on a video": (videos, COMMAND, ["detect", "--json", model]),
        "`detect --draw` on a video": (videos, COMMAND, ["detect", "--draw", drawn, model]),
        "`Detector.video`": (videos, _VIDEO, [model]),
    }
    for name, (sources, code, arguments) in jobs.items():
        small, large = (run_python(code, *arguments, source) for source in sources)
        yield {
            "Job": name,
            "Small": f"{small.seconds:.1f} s",
            "Large": f"{large.seconds:.1f} s",
            "Growth": f"{large.seconds / small.seconds:.1f}×",
            "Peak memory": f"{small.peak_mb:,.0f} to {large.peak_mb:,.0f} MB",
        }
