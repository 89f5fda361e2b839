"""Keeps the traceback of a call that gave up down to the caller's own frames.

A `JsonrailError` is an outcome that we expect, and its message says all that there is to know. The frames of the
attempt loop, the guard and the HTTP library would bury the caller's. Any other exception is a bug, and is left whole.
"""

from __future__ import annotations

from types import TracebackType

from jsonrail_schema import JsonrailError

#: The packages through which a call runs.
_PLUMBING = frozenset(
    {
        *("jsonrail", "jsonrail_schema", "pydantic", "pydantic_core", "anyio", "asyncio", "trio", "concurrent"),
        *("contextlib", "ssl", "openai", "httpx", "httpx2", "httpcore", "httpcore2", "h11", "h2"),
    }
)


class ShortTraceback:
    """A context manager for the public methods. Unlike `contextlib`'s, it does not put the traceback back."""

    def __enter__(self) -> None:
        pass

    def __exit__(self, kind: object, error: BaseException | None, traceback: object) -> None:
        if isinstance(error, JsonrailError):
            shorten(error)


def shorten(outcome: BaseException) -> None:
    """Take the plumbing out of an error and of those behind it, unless one is a bug, or was raised by the caller."""
    errors = [outcome]
    for error in errors:
        if isinstance(error, JsonrailError | OSError) or _is_plumbing(type(error).__module__):
            error.__traceback__ = _without_plumbing(error.__traceback__)
            errors += [linked for linked in (error.__cause__, error.__context__) if linked and linked not in errors]


def _without_plumbing(traceback: TracebackType | None) -> TracebackType | None:
    kept = []
    while traceback:
        if not _is_plumbing(traceback.tb_frame.f_globals.get("__name__", "")):
            kept.append(traceback)
        traceback = traceback.tb_next
    for entry in reversed(kept):
        traceback = TracebackType(traceback, entry.tb_frame, entry.tb_lasti, entry.tb_lineno)
    return traceback


def _is_plumbing(module: str) -> bool:
    return module.partition(".")[0] in _PLUMBING
