"""The progress bar of bulk work."""

from __future__ import annotations

from collections.abc import Callable, Iterator
from contextlib import contextmanager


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
        progress.TimeRemainingColumn(),
    )
    with progress.Progress(*columns, console=Console(stderr=True), redirect_stdout=False) as bar:
        task, failures = bar.add_task("", total=total), 0

        def advance(failed: bool) -> None:
            nonlocal failures
            if failed:
                failures += 1
            bar.update(task, advance=1, description=f"{failures} failed" if failures else "")

        yield advance
