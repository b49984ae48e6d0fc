"""The typer application, the options that commands share, and what turns errors into statuses."""

import warnings
from collections.abc import Callable
from contextlib import suppress
from functools import wraps
from pathlib import Path
from typing import Annotated, Any, get_args

import typer

import dn2onnx
from dn2onnx.cli import terminal
from dn2onnx.errors import Dn2OnnxError, Dn2OnnxWarning, ParityError
from dn2onnx.options import RunnerName

GATE_FAILED, BAD_INPUT, BUG = 1, 2, 3

app = typer.Typer(no_args_is_help=True, add_completion=False, pretty_exceptions_enable=False)

Onnx = Annotated[Path, typer.Argument(metavar="ONNX", help="An ONNX file.")]
Cfg = Annotated[Path, typer.Argument(metavar="CFG", help="The Darknet cfg file.")]
Json = Annotated[bool, typer.Option("--json", help="Print the result as JSON.")]
Overwrite = Annotated[
    bool, typer.Option("--overwrite", help="Also replace files that dn2onnx did not write.")
]
Runtime = Annotated[
    RunnerName, typer.Option(help="What runs the file. All but onnxruntime are optional extras.")
]
Provider = Annotated[
    str,
    typer.Option(help="Where in the runtime: cuda for onnxruntime, say, or gpu for OpenVINO."),
]
RunSize = Annotated[
    str | None, typer.Option("--size", metavar="WxH", help="The input size, if it is dynamic.")
]
IgnoreKey = Annotated[
    list[str] | None,
    typer.Option(metavar="KEY", help="A cfg key that your Darknet ignored. Can be repeated."),
]
REORG_ORDER = "What reorg meant in the program that trained the model"
DIALECT = "Whose Darknet to reproduce, or the PyTorch trainers of Scaled-YOLOv4"


def choice(text: str, choices: Any, panel: str | None = None) -> Any:
    """Lists the choices in the text, where they wrap between words."""
    listed = ", ".join(get_args(choices))
    return typer.Option(help=f"{text}: {listed}.", metavar="NAME", rich_help_panel=panel)


def option(panel: str, text: str, metavar: str | None = None) -> Any:
    return typer.Option(help=text, metavar=metavar, rich_help_panel=panel)


def _print_version(wanted: bool) -> None:
    if wanted:
        terminal.say(f"dn2onnx {dn2onnx.__version__}")
        raise typer.Exit


@app.callback()
def root(
    version: Annotated[
        bool,
        typer.Option(
            "--version", callback=_print_version, is_eager=True, help="Print the version."
        ),
    ] = False,
) -> None:
    """Convert Darknet models to ONNX, and prove that they compute the same.

    Exit status: 0 fine, 1 a gate failed or could not tell, 2 bad input or usage, 3 a bug.
    """


def report_os_error(error: OSError) -> None:
    """Files report their own errors by name, so one without a name comes from printing."""
    if not isinstance(error, BrokenPipeError):  # `| head` has all that it wanted
        with suppress(OSError):
            terminal.error(f"{error.filename or 'cannot print the result'}: {error.strerror}")
    terminal.drop_unwritten()


def command[**P](name: str) -> Callable[[Callable[P, None]], Callable[P, None]]:
    def register(function: Callable[P, None]) -> Callable[P, None]:
        @wraps(function)
        def run(*args: P.args, **kwargs: P.kwargs) -> None:
            try:
                with warnings.catch_warnings():
                    warnings.simplefilter("default", Dn2OnnxWarning)
                    # Pillow's limit is below ours.
                    warnings.filterwarnings("ignore", "Image size .* exceeds limit")
                    warnings.showwarning = lambda message, *_, **__: terminal.warn(str(message))
                    function(*args, **kwargs)
            except Dn2OnnxError as error:
                terminal.error(str(error))
                raise typer.Exit(
                    GATE_FAILED if isinstance(error, ParityError) else BAD_INPUT
                ) from None
            except OSError as error:
                report_os_error(error)
                raise typer.Exit(BAD_INPUT) from None
            except MemoryError:
                terminal.error("out of memory; try a smaller --size or --batch")
                raise typer.Exit(BAD_INPUT) from None

        return app.command(name)(run)

    return register
