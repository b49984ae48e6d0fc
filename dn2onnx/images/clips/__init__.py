"""Videos, animated pictures and multi-page TIFFs, read and written a frame at a time."""

from pathlib import Path

from dn2onnx.images.clips.animation import Animation, is_animated
from dn2onnx.images.clips.base import Clip, Still
from dn2onnx.images.clips.pages import TiffPages, has_several_pages
from dn2onnx.images.clips.video import Video, is_video

__all__ = ["Clip", "Still", "as_clip", "is_video"]


def as_clip(path: Path) -> Clip | None:
    """None for a single picture, and for what cannot be read as one."""
    if is_video(path):
        return Video(path)
    if has_several_pages(path):
        return TiffPages(path)
    return Animation(path) if is_animated(path) else None
