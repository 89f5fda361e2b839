"""The progress bar of bulk work."""

from __future__ import annotations

import time
from collections.abc import Callable, Iterator
from contextlib import contextmanager

#: A log file cannot show a moving bar, so it gets a line when an input finishes, at most this often.
_SECONDS_BETWEEN_LINES = 10.0


@contextmanager
def progress_bar(total: int | None, *, shown: bool) -> Iterator[Callable[[bool], None]]:
    """Show a bar on standard error. Call what it yields for each finished input, with whether that failed."""
    if not shown:
        yield lambda failed: None
        return
    from rich import progress
    from rich.console import Console

    columns = (
        progress.BarColumn(),
        progress.MofNCompleteColumn(),
        "{task.description}",
        progress.TimeElapsedColumn(),
        "so far,",
        progress.TimeRemainingColumn(),
        "left",
    )
    with progress.Progress(*columns, console=Console(stderr=True), redirect_stdout=False) as bar:
        task, failures = bar.add_task("", total=total), 0
        last_line = time.monotonic()

        def advance(failed: bool) -> None:
            nonlocal failures, last_line
            if failed:
                failures += 1
            bar.update(task, advance=1, description=f"{failures} failed" if failures else "")
            if not bar.console.is_interactive and time.monotonic() - last_line >= _SECONDS_BETWEEN_LINES:
                bar.console.print(bar.get_renderable())
                last_line = time.monotonic()

        yield advance
