"""A progress bar on standard error."""

import sys
import time
from collections.abc import Callable, Iterator
from contextlib import contextmanager

from nextlook.errors import printable

Show = Callable[[str, float], None]  # a description, and the fraction done

_REDRAW_SECONDS = 0.2
_LOG_LINE_SECONDS = 15.0


def quietly(*_: object) -> None:
    """Stands in for a progress bar."""


def tell(*lines: str) -> None:
    print(*map(printable, lines), sep="\n", file=sys.stderr)


@contextmanager
def progress_bar(enabled: bool | Show) -> Iterator[Show]:
    """A bar in a terminal or a notebook, and an occasional line in a log. Or else the caller's own."""
    if callable(enabled):
        yield enabled
        return
    from rich.console import Console  # `predict` shows none, and starts sooner without
    from rich.progress import BarColumn, Progress, TaskProgressColumn, TextColumn, TimeRemainingColumn

    console = Console(stderr=True, markup=False, highlight=False, soft_wrap=True)
    is_live = console.is_interactive or console.is_jupyter
    columns = (
        BarColumn(24),
        TaskProgressColumn(),
        TimeRemainingColumn(),
        TextColumn("{task.description}", markup=False),
    )
    # Redrawn from the working thread: a thread of its own would take a core from training.
    bar = Progress(*columns, console=console, transient=True, auto_refresh=False, redirect_stdout=False)
    task = bar.add_task("", total=1)
    shown_at = time.monotonic()

    def show(description: str, fraction: float) -> None:
        nonlocal shown_at
        if not enabled or time.monotonic() - shown_at < (_REDRAW_SECONDS if is_live else _LOG_LINE_SECONDS):
            return
        shown_at, description = time.monotonic(), printable(description)
        if is_live:
            bar.start()
            bar.update(task, description=description, completed=fraction, refresh=True)
        else:
            console.print(f"{min(fraction, 1):4.0%} {description}")

    try:
        yield show
    finally:
        if bar.live.is_started:
            bar.stop()
