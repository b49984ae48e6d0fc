"""Notices frames that a demuxer lost without an error, as it resynchronized after corrupt data."""

from bisect import bisect_left
from typing import Any

# These store their packets in order, with little overhead between them.
_SEQUENTIAL_FORMATS = ("asf", "matroska,webm", "flv", "ogg")
_MAX_OVERHEAD_BYTES = 3200  # ASF pads its packets to this size
_MIN_SKIP_FRAMES = 1.5
_MAX_DISTANCE_SECONDS = 1.0


class FrameLossDetector:
    """Looks for unread bytes where the frames' times skip. Either alone occurs in a valid file.

    Args:
        format_name: FFmpeg's name for the container.
        frame_seconds: The nominal time from one frame to the next.
    """

    def __init__(self, format_name: str, frame_seconds: float) -> None:
        self._is_enabled = format_name in _SEQUENTIAL_FORMATS
        self._max_interval = _MIN_SKIP_FRAMES * frame_seconds
        self._read_bytes = 0
        self._unread_bytes: int | None = None  # the most so far, before any packet
        self._last_seconds: float | None = None
        self._unread_times: list[float] = []
        self._skips: list[tuple[float, float]] = []

    def add_packet(self, packet: Any, seconds: float) -> None:
        """Account for a packet of any stream, which ends at `seconds`."""
        if not self._is_enabled or packet.pos is None:
            return
        unread_bytes = packet.pos - self._read_bytes
        earlier = unread_bytes if self._unread_bytes is None else self._unread_bytes
        if unread_bytes - earlier > _MAX_OVERHEAD_BYTES:
            self._unread_times.append(seconds)
        self._unread_bytes = max(earlier, unread_bytes)
        self._read_bytes += packet.size

    def add_frame(self, seconds: float | None) -> None:
        """Account for a decoded frame that starts at `seconds`."""
        last, self._last_seconds = self._last_seconds, seconds
        if self._is_enabled and last is not None and (seconds or 0) - last > self._max_interval:
            self._skips.append((last, seconds or 0))

    def find_loss(self) -> float | None:
        """Return the time of the first loss in seconds, or None if there was none."""
        times = self._unread_times
        for start, end in self._skips:
            index = bisect_left(times, start - _MAX_DISTANCE_SECONDS)
            if index < len(times) and times[index] <= end + _MAX_DISTANCE_SECONDS:
                return start
        return None
