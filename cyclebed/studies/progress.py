"""What the user sees of long work: a progress bar on a terminal, and no repeated warnings."""

import sys
import time
from collections.abc import Iterator
from contextlib import contextmanager
from typing import TYPE_CHECKING, Self

from cyclebed.sim.recorder import logger

if TYPE_CHECKING:
    from rich import progress

_PATIENCE_S = 1.0


@contextmanager
def unlogged() -> Iterator[None]:
    """For the many runs of a study. Their warnings are still in their results."""
    was_disabled, logger.disabled = logger.disabled, True
    try:
        yield
    finally:
        logger.disabled = was_disabled


class Progress:
    """`total` is the number of steps, if it is known."""

    def __init__(self, title: str, total: int | None = None) -> None:
        self._title, self._total, self._done = title, total, 0
        self._shows_at = time.monotonic() + _PATIENCE_S if sys.stderr.isatty() else None
        self._bar: progress.Progress | None = None

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *exception: object) -> None:
        if self._bar:
            self._bar.stop()

    def advance(self, doing: str = "") -> None:
        self._done += 1
        if self._bar is None and self._shows_at and time.monotonic() > self._shows_at:
            self._bar = self._start()
        if self._bar:
            task = self._bar.task_ids[0]
            self._bar.update(task, completed=self._done, description=f"{self._title} {doing}")

    def _start(self) -> "progress.Progress":
        from rich import console, progress

        bar = progress.Progress(
            progress.TextColumn("{task.description}", markup=False),
            progress.BarColumn(),
            progress.TaskProgressColumn(),
            progress.TimeElapsedColumn(),
            console=console.Console(stderr=True),
            transient=True,
            redirect_stdout=False,
        )
        bar.add_task(self._title, total=self._total)
        bar.start()
        return bar
