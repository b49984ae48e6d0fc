"""How long work reports on itself."""

from collections.abc import Callable

# What is being done, how much is done, and of how much (or 0).
type Progress = Callable[[str, int, int], None]


def no_progress(task: str, done: int, total: int) -> None:
    pass
