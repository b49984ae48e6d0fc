"""Video files, through PyAV."""

from collections.abc import Iterator
from contextlib import contextmanager
from fractions import Fraction
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np
from PIL import Image

from dn2onnx import files, limits, writing
from dn2onnx.errors import FileError
from dn2onnx.extras import import_extra
from dn2onnx.images.clips import hdr
from dn2onnx.images.clips.base import AddFrame, Still
from dn2onnx.images.clips.frame_loss import FrameLossDetector
from dn2onnx.images.decoding import Pixels
from dn2onnx.images.drawing import SIGNATURE

_H264_SETTINGS = {"preset": "veryfast", "crf": "20"}
_H264 = ("libx264", _H264_SETTINGS)
_VP9 = ("libvpx-vp9", {"deadline": "realtime", "cpu-used": "8", "crf": "30", "b": "0"})
# The containers that can carry the signature, with their names in FFmpeg.
_WRITTEN = {
    ".mp4": ("mp4", _H264),
    ".m4v": ("mp4", _H264),
    ".mov": ("mov", _H264),
    ".mkv": ("matroska", _H264),
    ".avi": ("avi", ("libx264", _H264_SETTINGS | {"bf": "0"})),  # AVI cannot reorder frames
    ".webm": ("webm", _VP9),
}
_ONLY_READ = ".mpg .mpeg .ts .mts .m2ts .wmv .flv .3gp .ogv .h264 .h265 .hevc .mjpeg".split()
_USUAL_RATE = Fraction(25)  # FFmpeg's own, for a stream that states none
_SLACK_SECONDS = 0.5  # by which a whole file may end before its stated duration
_BT709 = 1
_UNKNOWN_FRAME_COUNT = 2**30  # or more, in the header of an AVI that was written to a pipe


def is_video(path: Path) -> bool:
    return path.suffix.lower() in (*_WRITTEN, *_ONLY_READ)


class _Turn(NamedTuple):
    """How a player shows the stored pixels."""

    swaps_axes: bool = False
    row_step: int = 1
    column_step: int = 1

    @classmethod
    def of(cls, frame: Any) -> _Turn:
        if (matrix := frame.side_data.get("DISPLAYMATRIX")) is None:
            return cls()
        (a, b), (c, d) = np.frombuffer(matrix, np.int32).reshape(3, 3)[:2, :2].tolist()
        swaps_axes = abs(b) > abs(a)
        down, across = (b, c) if swaps_axes else (d, a)
        return cls(swaps_axes, -1 if down < 0 else 1, -1 if across < 0 else 1)

    def apply(self, pixels: Pixels) -> Pixels:
        swapped = pixels.swapaxes(0, 1) if self.swaps_axes else pixels
        return np.ascontiguousarray(swapped[:: self.row_step, :: self.column_step])


class Video:
    def __init__(self, path: Path) -> None:
        self._av = import_extra("av", "video", f"{path}: a video")
        self.path = path
        self.length = 0
        self._rate, self._tick = _USUAL_RATE, 1 / _USUAL_RATE

    def stills(self) -> Iterator[Still]:
        number = 0
        try:
            with self._open(self.path) as container:
                for still in self._read(container):
                    yield still
                    number += 1
        except self._av.FFmpegError as error:
            what = f"frame {number} cannot be read" if number else "not a video that can be read"
            raise FileError(f"{self.path}: {what} ({error.strerror})") from None
        if not number:
            raise FileError(f"{self.path}: has no frame that can be read")

    def drawing_path(self, namesake: Path) -> Path:
        return namesake if namesake.suffix.lower() in _WRITTEN else Path(f"{namesake}.mp4")

    def is_drawing(self, path: Path) -> bool:
        try:
            with self._open(path) as container:
                tags = {key.lower(): value for key, value in container.metadata.items()}
        except self._av.FFmpegError, FileError:
            return False
        return tags.get("comment") == SIGNATURE

    @contextmanager
    def writer(self, path: Path) -> Iterator[AddFrame]:
        """Each frame keeps its own time, since a phone varies its rate."""
        container_name, (codec, settings) = _WRITTEN[path.suffix.lower()]
        with (
            writing.staged(path) as scratch,
            scratch.open("wb") as file,
            self._naming_errors(path),
            self._av.open(file, "w", format=container_name) as container,
        ):
            container.metadata["comment"] = SIGNATURE
            stream = container.add_stream(codec, self._rate, options=settings)
            encoder = stream.codec_context
            durations: dict[int, int] = {}  # of the frames that the encoder still holds

            def write(frame: Any) -> None:
                for packet in stream.encode(frame):
                    packet.duration = durations.pop(packet.pts, 0)
                    container.mux(packet)

            def add(image: Image.Image, still: Still) -> None:
                if still.number == 0:
                    self._describe(stream, image)
                frame = self._av.VideoFrame.from_ndarray(np.asarray(image), "rgb24").reformat(
                    encoder.width, encoder.height, encoder.pix_fmt, dst_colorspace="ITU709"
                )
                frame.pts, frame.time_base = round(still.start / self._tick), self._tick
                durations[frame.pts] = round(still.duration / self._tick)
                write(frame)

            yield add
            write(None)

    def _describe(self, stream: Any, image: Image.Image) -> None:
        encoder = stream.codec_context
        encoder.width, encoder.height = image.size
        has_even_sides = image.width % 2 == image.height % 2 == 0
        encoder.pix_fmt = "yuv420p" if has_even_sides else "yuv444p"
        stream.time_base = encoder.time_base = self._tick
        encoder.colorspace = _BT709

    @contextmanager
    def _naming_errors(self, path: Path) -> Iterator[None]:
        try:
            yield
        except self._av.FFmpegError as error:
            raise FileError(f"{path}: cannot be written ({error.strerror})") from None

    @contextmanager
    def _open(self, path: Path) -> Iterator[Any]:
        """FFmpeg gets an open file and no protocols, so a playlist can lead it nowhere."""
        if not files.read_bytes(path, 1):
            raise FileError(f"{path}: is empty")
        only_this_file = {"protocol_whitelist": "none"}
        with (
            files.accessing(path),
            path.open("rb") as file,
            self._av.open(file, "r", container_options=only_this_file) as container,
        ):
            yield container

    def _read(self, container: Any) -> Iterator[Still]:
        if (stream := container.streams.best("video")) is None or stream.codec_context is None:
            raise FileError(f"{self.path}: holds no video in a known format")
        aspect = Fraction(stream.sample_aspect_ratio or 1)
        pixel_count = stream.codec_context.width * stream.codec_context.height
        if pixel_count * max(aspect, 1) > limits.PICTURE_PIXELS:
            raise FileError(f"{self.path}: is past the limit of {limits.PICTURE_PIXELS:,} pixels")
        self._rate = Fraction(stream.guessed_rate or stream.average_rate or _USUAL_RATE)
        self._tick = 1 / self._rate if container.format.name == "avi" else stream.time_base
        stated_seconds = self._stated_seconds(container, stream)
        self.length = _get_frame_count(stream) or round(stated_seconds * self._rate)

        turn, origin, last = _Turn(), 0, None
        for number, frame in enumerate(self._frames(container, stream)):
            if number == 0:
                turn, origin = _Turn.of(frame), frame.pts or 0
            start = Fraction((frame.pts or 0) - origin) * stream.time_base
            if last and start < last.start + self._tick:  # it has no time, or the clock jumped
                start = last.start + max(last.duration, self._tick)
            duration = frame.duration * stream.time_base or 1 / self._rate
            last = Still(number, start, duration, turn.apply(_convert_to_rgb(frame, aspect)))
            yield last

    def _frames(self, container: Any, stream: Any) -> Iterator[Any]:
        """As a player does, this goes on past damage; but it says so at the end."""
        end, damaged_at, previous = 0.0, None, None
        losses = FrameLossDetector(container.format.name, float(1 / self._rate))
        for packet in container.demux():
            if (stamp := packet.dts if packet.pts is None else packet.pts) is not None:
                end = max(end, float((stamp + (packet.duration or 0)) * packet.time_base))
            losses.add_packet(packet, end)
            if packet.stream.index != stream.index:
                continue
            try:
                # Decoding an empty packet would end the stream.
                is_repeat = not packet.size and stamp is not None
                frames = _repeat_frame(previous, packet) if is_repeat else packet.decode()
                is_damaged = packet.is_corrupt or any(frame.is_corrupt for frame in frames)
            except self._av.InvalidDataError:
                frames, is_damaged = [], True
            if is_damaged and damaged_at is None:
                damaged_at = end
            for previous in frames:
                losses.add_frame(previous.time)
                yield previous
        stated = self._stated_seconds(container, stream)
        if end < stated - max(_SLACK_SECONDS, 2 / float(self._rate)):
            raise FileError(f"{self.path}: is cut short, and ends at {end:.1f} of {stated:.1f} s")
        if damaged_at is not None or (damaged_at := losses.find_loss()) is not None:
            seconds = damaged_at - (container.start_time or 0) / self._av.time_base
            raise FileError(
                f"{self.path}: is damaged near {seconds:.1f} s, and frames may be wrong or lost"
            )

    def _stated_seconds(self, container: Any, stream: Any) -> float:
        if container.format.name == "avi":  # FFmpeg would scale its duration to what is left
            return float(_get_frame_count(stream) * stream.time_base)
        return float((container.duration or 0) / self._av.time_base)


def _get_frame_count(stream: Any) -> int:
    """Return the number of frames that the header states, or 0 if it does not know."""
    return int(stream.frames) if stream.frames < _UNKNOWN_FRAME_COUNT else 0


def _repeat_frame(previous: Any, packet: Any) -> list[Any]:
    """Return the frames of an empty packet, which in Theora repeats the previous frame."""
    if previous is None or packet.stream.codec_context.name != "theora":
        return []
    previous.pts, previous.duration = packet.pts, packet.duration
    return [previous]


def _convert_to_rgb(frame: Any, pixel_aspect: Fraction) -> Pixels:
    """Return the frame as a player shows it: in SDR, and with square pixels."""
    width = max(1, round(frame.width * pixel_aspect))
    if frame.color_trc not in (hdr.PQ, hdr.HLG):
        return np.asarray(frame.to_ndarray(width=width, format="rgb24"))
    signal = frame.to_ndarray(width=width, format="rgb48le")
    return hdr.tone_map(signal, frame.color_trc, is_bt2020=frame.color_primaries != _BT709)
