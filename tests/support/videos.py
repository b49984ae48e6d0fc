"""Short videos of the sample picture."""

from fractions import Fraction

import av
import numpy as np
from PIL import Image

from tests.support.paths import SAMPLE

SCENE = np.asarray(Image.open(SAMPLE).convert("RGB").resize((160, 120)))
BLANK = np.full_like(SCENE, 230)
FRAMES = [SCENE, BLANK, BLANK, SCENE, SCENE, BLANK]
OBJECTS = [5, 0, 0, 5, 5, 0]


def film(path, frames=FRAMES, rate=Fraction(30000, 1001), ticks=None, **container_options):
    """`ticks` has each frame's time, in units of 1 / rate."""
    codec = {".webm": "libvpx-vp9", ".avi": "mjpeg"}.get(path.suffix, "libx264")
    path.parent.mkdir(exist_ok=True)
    with av.open(str(path), "w", container_options=container_options) as container:
        stream = container.add_stream(codec, rate)
        encoder = stream.codec_context
        encoder.height, encoder.width = frames[0].shape[:2]
        encoder.pix_fmt = "yuvj444p" if codec == "mjpeg" else "yuv444p"
        for pixels, tick in zip(frames, ticks or range(len(frames)), strict=True):
            frame = av.VideoFrame.from_ndarray(np.ascontiguousarray(pixels), "rgb24")
            frame.pts, frame.time_base = tick, 1 / Fraction(rate)
            container.mux(stream.encode(frame))
        container.mux(stream.encode(None))
    return path
