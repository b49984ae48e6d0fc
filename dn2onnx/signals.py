"""Cleans up when a signal ends the process, where `finally` never runs."""

import os
import signal
import threading
from collections.abc import Callable, Iterator
from contextlib import contextmanager, suppress
from types import FrameType

_FATAL = [number for number in signal.Signals if number.name in ("SIGINT", "SIGTERM", "SIGHUP")]
_cleanups: list[Callable[[], object]] = []


def _clean_up_and_die(number: int, frame: FrameType | None) -> None:
    for cleanup in reversed(_cleanups.copy()):
        with suppress(OSError):  # after SIGHUP there is no terminal to restore
            cleanup()
    signal.signal(number, signal.SIG_DFL)
    signal.raise_signal(number)
    os._exit(128 + number)  # a container's first process is immune to its own signals


@contextmanager
def if_killed(cleanup: Callable[[], object]) -> Iterator[None]:
    """Runs `cleanup` first. Signals that the program handles or ignores are left to it."""
    borrowed = []
    if threading.current_thread() is threading.main_thread():
        borrowed = [number for number in _FATAL if signal.getsignal(number) == signal.SIG_DFL]
    _cleanups.append(cleanup)
    for number in borrowed:
        signal.signal(number, _clean_up_and_die)
    try:
        yield
    finally:
        for number in borrowed:
            signal.signal(number, signal.SIG_DFL)
        _cleanups.remove(cleanup)


def die_on_ctrl_c() -> None:
    """In place of KeyboardInterrupt, which can crash an extension module that is just loading.

    Windows keeps the exception, because it removes no file until unwinding has closed it.
    """
    if os.name == "posix" and signal.getsignal(signal.SIGINT) is signal.default_int_handler:
        signal.signal(signal.SIGINT, _clean_up_and_die)
