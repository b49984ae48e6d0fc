"""The command line: typer commands, and all rendering. A command's code loads only when it runs."""

import atexit
import gc
import io
import sys
import traceback

from dn2onnx import signals
from dn2onnx.cli import converting, running, scoring, verifying
from dn2onnx.cli.app import BAD_INPUT, BUG, app, report_os_error

__all__ = ["app", "converting", "main", "running", "scoring", "verifying"]

_HELP_ORDER = ("demo", "convert", "verify", "inspect", "detect", "eval", "bench")
app.registered_commands.sort(key=lambda command: _HELP_ORDER.index(str(command.name)))


def _collect_garbage_rarely() -> None:
    """Searching the imports' objects, as they load and again at exit, finds none.

    Leaving that out takes 8% off converting YOLOv4.
    """
    gc.set_threshold(200_000)
    atexit.register(gc.freeze)


def main() -> None:
    signals.die_on_ctrl_c()
    _collect_garbage_rarely()
    for stream in (sys.stdout, sys.stderr):
        if isinstance(stream, io.TextIOWrapper):
            stream.reconfigure(errors="backslashreplace")
    try:
        app(prog_name="dn2onnx")
    except OSError as error:  # while printing help, or another error
        report_os_error(error)
        sys.exit(BAD_INPUT)
    except Exception:
        traceback.print_exc()
        sys.exit(BUG)  # Python's own status would read as a failed gate
