"""Printing. Names and paths are users' text, so nothing in them is ever interpreted."""

import json
import os
import re
import sys
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from typing import Any

import typer
from rich.cells import cell_len

from dn2onnx import signals
from dn2onnx.progress import Progress, no_progress

_SHOW_CURSOR = b"\x1b[?25h"
_UNPRINTABLE = re.compile("[\0-\x1f\x7f-\x9f\u2028-\u202e\u2066-\u2069\ud800-\udfff\ufffe\uffff]")


def printable(text: object) -> str:
    """With control characters spelled out."""
    return _UNPRINTABLE.sub(lambda match: ascii(match[0])[1:-1], str(text))


def say(text: str = "", color: str | None = None, err: bool = False) -> None:
    typer.secho("\n".join(map(printable, text.split("\n"))), fg=color, err=err)


def warn(message: str) -> None:
    say(f"warning: {message}", "yellow", err=True)


def error(message: str) -> None:
    say(f"error: {message}", "red", err=True)


def notes(messages: Sequence[str], err: bool = False) -> None:
    for message in messages:
        say(f"note: {message}", "yellow", err)


def drop_unwritten() -> None:
    """Python would try again as it exits, and change the exit status when that fails."""
    for stream in (sys.stdout, sys.stderr):
        try:
            stream.flush()
        except OSError:
            os.dup2(os.open(os.devnull, os.O_WRONLY), stream.fileno())


def say_json(value: Any) -> None:
    typer.echo(json.dumps(value, indent=2, default=str))


@contextmanager
def json_list(is_wanted: bool) -> Iterator[Callable[[Any], None]]:
    """Prints a list as `say_json` would, but item by item, so that none has to be kept."""
    opening = "["

    def add(item: Any) -> None:
        nonlocal opening
        if is_wanted:
            lines = json.dumps([item], indent=2, default=str).removeprefix("[").removesuffix("\n]")
            typer.echo(opening + lines, nl=False)
            opening = ","

    yield add
    if is_wanted:
        typer.echo("[]" if opening == "[" else "\n]")


def table(header: Sequence[str], rows: Sequence[Sequence[object]], indent: str = "") -> None:
    """A title that ends in ">" aligns its column to the right. Lines are never folded or cut.

    rich's Table takes 2 ms for five rows, which is a third of `detect`'s time for a picture.
    """
    titles = [title.removesuffix(">") for title in header]
    cells = [[printable(cell) for cell in row] for row in rows]
    widths = [max(map(cell_len, column)) for column in zip(titles, *cells, strict=True)]

    def line(row: Sequence[str]) -> str:
        padded = []
        for title, cell, width in zip(header, row, widths, strict=True):
            gap = " " * (width - cell_len(cell))
            padded.append(gap + cell if title.endswith(">") else cell + gap)
        return indent + "  ".join(padded).rstrip()

    heading = [typer.style(line(titles), bold=True)] if any(titles) else []
    typer.echo("\n".join([*heading, *map(line, cells)]))


def facts(pairs: Sequence[tuple[str, object]]) -> None:
    table(["", ""], pairs, indent="  ")


@contextmanager
def progress_bar() -> Iterator[Progress]:
    """Appears on a terminal once there is work of several steps, and leaves no trace."""
    if not sys.stderr.isatty():
        yield no_progress
        return
    from rich import progress
    from rich.console import Console

    bar = progress.Progress(
        progress.TextColumn("{task.description}", markup=False),
        progress.BarColumn(),
        progress.MofNCompleteColumn(),
        progress.TimeRemainingColumn(),
        console=Console(stderr=True),
        transient=True,
        redirect_stdout=sys.stdout.isatty(),
    )
    tasks: dict[str, progress.TaskID] = {}

    def report(task: str, done: int, total: int) -> None:
        if task not in tasks and done != total:
            bar.start()
            tasks[task] = bar.add_task(printable(task), total=total or None)
        if task in tasks:
            bar.update(tasks[task], completed=done, total=total or None)

    try:
        with signals.if_killed(lambda: os.write(sys.stderr.fileno(), _SHOW_CURSOR)):
            yield report
    finally:
        if tasks:
            bar.stop()
