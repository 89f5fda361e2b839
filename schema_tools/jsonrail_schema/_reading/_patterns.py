"""Match regexes within limits of size and time. This uses the `regex` package, since `re` cannot be stopped."""

from __future__ import annotations

from collections.abc import Callable, Iterator
from contextlib import contextmanager
from contextvars import ContextVar
from dataclasses import dataclass
from functools import lru_cache
from time import thread_time
from typing import TYPE_CHECKING

from jsonrail_schema._errors import JsonrailError, SchemaError
from jsonrail_schema._reading._ecma import TOKEN, translate
from jsonrail_schema._values._values import abbreviate

if TYPE_CHECKING:
    import regex

#: The time that one match may take, and all the matches inside a `shared_allowance`.
MATCH_SECONDS = 0.5
TOTAL_SECONDS = 3.0
MAX_PATTERN_LENGTH = 20_000
#: The engine unrolls minimum counts when it compiles, so `(a{9999}){9999}` would take gigabytes.
MAX_UNROLLED = 50_000
#: A long class counts against `MAX_UNROLLED` once more for each so many of its characters.
_CLASS_LENGTH_PER_ITEM = 200


class SlowPattern(JsonrailError):
    """A pattern ran out of time on a text, so nothing is known about the match."""


@dataclass(slots=True)
class _Allowance:
    seconds_left: float


_allowance: ContextVar[_Allowance | None] = ContextVar("allowance", default=None)


@lru_cache(maxsize=1024)
def compile_pattern(pattern: str) -> regex.Pattern[str]:
    """Compile a JSON Schema `pattern`. Raises `SchemaError`, without a pointer, if it is malformed or too large."""
    return compile_within_limits(pattern, translate)


def compile_within_limits(pattern: str, to_regex_syntax: Callable[[str], str]) -> regex.Pattern[str]:
    """Compile a regex of any dialect, given the function that translates it for the `regex` package."""
    import regex

    try:
        if len(pattern) > MAX_PATTERN_LENGTH:
            raise ValueError(f"it is longer than {MAX_PATTERN_LENGTH:,} characters")
        translated = to_regex_syntax(pattern)
        _check_unrolled_size(translated)
        return regex.compile(translated, regex.V0, cache_pattern=False)
    except (regex.error, ValueError, OverflowError, KeyError, RecursionError) as error:
        reason = "it is nested too deeply" if isinstance(error, RecursionError) else getattr(error, "msg", error)
        raise SchemaError(
            f"The pattern {abbreviate(pattern)} cannot be used: {reason}.", hint="Correct the regular expression."
        ) from error


def _check_unrolled_size(pattern: str) -> None:
    """Raise ValueError if the pattern is too long with its minimum counts unrolled."""
    open_group_sizes = [0]
    last_item_size = 0
    for match in TOKEN.finditer(pattern):
        if match[0] == "(":
            open_group_sizes.append(0)
        elif match["least"]:
            open_group_sizes[-1] += last_item_size * max(int(match["least"]) - 1, 0)
        else:
            closes_group = match[0] == ")" and len(open_group_sizes) > 1
            last_item_size = open_group_sizes.pop() if closes_group else 1 + len(match[0]) // _CLASS_LENGTH_PER_ITEM
            open_group_sizes[-1] += last_item_size
        if open_group_sizes[-1] > MAX_UNROLLED:
            raise ValueError(f"its repeats unroll to more than {MAX_UNROLLED:,} characters")


@contextmanager
def shared_allowance() -> Iterator[None]:
    """Limit all the matches inside to `TOTAL_SECONDS`, since many can each stay just within `MATCH_SECONDS`."""
    token = _allowance.set(_allowance.get() or _Allowance(TOTAL_SECONDS))
    try:
        yield
    finally:
        _allowance.reset(token)


def search_pattern(pattern: str, text: str) -> bool:
    """Whether a JSON Schema `pattern` matches anywhere in the text. Raises `SlowPattern` after `MATCH_SECONDS`."""
    return match_within_time(compile_pattern(pattern).search, pattern, text)


def match_within_time(match: Callable[..., object], pattern: str, text: str) -> bool:
    """Call a compiled regex's `search` or `fullmatch` within the time limits. `pattern` is only for the message."""
    allowance = _allowance.get() or _Allowance(MATCH_SECONDS)
    start = thread_time()
    try:
        if allowance.seconds_left <= 0:
            raise TimeoutError
        return match(text, timeout=MATCH_SECONDS) is not None
    except (TimeoutError, MemoryError) as error:
        raise SlowPattern(
            f"The pattern {abbreviate(pattern)} takes too long on {abbreviate(text)}.",
            hint="Remove nested or overlapping repeats from the pattern.",
        ) from error
    finally:
        allowance.seconds_left -= thread_time() - start
