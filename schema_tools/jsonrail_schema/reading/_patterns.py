"""`pattern` with its ECMA-262 meaning and a time bound, on the `regex` package."""

from __future__ import annotations

import re
from collections.abc import Iterator
from contextlib import contextmanager
from contextvars import ContextVar
from functools import lru_cache
from time import thread_time
from typing import TYPE_CHECKING

from jsonrail_schema._errors import JsonrailError, SchemaError
from jsonrail_schema.values._values import abbreviate

if TYPE_CHECKING:
    import regex

MATCH_SECONDS = 0.5
TOTAL_SECONDS = 3.0
MAX_PATTERN_LENGTH = 20_000
#: The engine unrolls minimum counts when it compiles, so `(a{9999}){9999}` would take gigabytes.
MAX_UNROLLED = 50_000

_WORD = "0-9_A-Za-z"
_SPACE = r"\t-\r \xa0\u1680\u2028\u2029\u202f\u205f\u3000\ufeff\u2000-\u200a"
_CLASSES = {
    r"\d": "0-9",
    r"\w": _WORD,
    r"\s": _SPACE,
    r"\D": r"\x00-/:-\U0010ffff",
    r"\W": r"\x00-/:-@\[-\^`\{-\U0010ffff",
    r"\S": r"\x00-\x08\x0e-\x1f!-\x9f\xa1-\u167f\u1681-\u1fff\u200b-\u2027\u202a-\u202e\u2030-\u205e"
    r"\u2060-\u2fff\u3001-\ufefe\uff00-\U0010ffff",
}
_OUTSIDE_CLASS = {
    r"\b": r"(?a:\b)",
    r"\B": r"(?a:\B)",
    r"\z": r"\Z",
    r"\Z": r"\Z",
    r"\A": r"\A",
    "[^]": r"[\x00-\U0010ffff]",
    "[]": "(?!)",
    # A bare brace is text. To `regex`, "a{e}" would ask for a fuzzy match.
    "{": r"\{",
}
_ESCAPE = (
    r"\\u[dD][89abAB][0-9a-fA-F]{2}\\u[dD][c-fC-F][0-9a-fA-F]{2}|\\[ux]\{[0-9a-fA-F]{1,6}\}|\\u[0-9a-fA-F]{4}"
    r"|\\U[0-9a-fA-F]{8}|\\x[0-9a-fA-F]{2}|\\c[A-Za-z]|\\[pP](?:\{[^{}]*\}|[A-Z])|\\k<\w+>|\\."
)
_CLASS_TOKEN = re.compile(rf"{_ESCAPE}|\[:\^?[a-z]+:\]|.", re.DOTALL)
_TOKEN = re.compile(
    rf"{_ESCAPE}|(?P<class>\[(?:\\.|\[:\^?[a-z]+:\]|[^\]\\])*+\])|\{{(?:(?P<least>\d+)(?:,\d*)?|,\d+)\}}|.", re.DOTALL
)


_allowance: ContextVar[list[float] | None] = ContextVar("allowance", default=None)


class SlowPattern(JsonrailError):
    """A pattern ran out of time on a text, so nothing is known about the match."""


def _escape(token: str) -> str:
    letter = token[1]
    if letter in "ux" and token[2:3] == "{":
        return rf"\U{int(token[3:-1], 16):08x}"
    if letter == "u" and len(token) == 12:
        return bytes.fromhex(token.replace(r"\u", "")).decode("utf-16-be")
    if letter == "c" and len(token) == 3:
        return rf"\x{ord(token[2]) % 32:02x}"
    if letter == "k" and len(token) > 2:
        return f"(?P={token[3:-1]})"
    return letter if len(token) == 2 and letter.isalpha() and letter not in "bfnrtv" else token


def _class(body: str) -> str:
    negated = body.startswith("^")
    tokens = _CLASS_TOKEN.findall(body[negated:])
    parts = []
    for index, token in enumerate(tokens):
        if token == "[" or (token == "-" and _CLASSES.keys() & tokens[max(index - 1, 0) : index + 2]):
            parts.append("\\" + token)
        else:
            parts.append(_CLASSES.get(token) or (_escape(token) if token[0] == "\\" else token))
    return f"[{'^' * negated}{''.join(parts)}]"


def _translate(pattern: str) -> str:
    flags = "".join(re.findall(r"\(\?([a-z]+)[:)]", pattern))
    parts = []
    sizes, last = [0], 0  # the unrolled size of each open group, and of the latest atom
    for match in _TOKEN.finditer(pattern):
        token = match[0]
        if token == "(":
            sizes.append(0)
        elif match["least"]:
            sizes[-1] += last * max(int(match["least"]) - 1, 0)
        else:
            last = sizes.pop() if token == ")" and len(sizes) > 1 else 1
            sizes[-1] += last
        if sizes[-1] > MAX_UNROLLED:
            raise ValueError(f"its repeats unroll to more than {MAX_UNROLLED:,} characters")
        if token in _OUTSIDE_CLASS:
            token = _OUTSIDE_CLASS[token]
        elif token in _CLASSES:
            token = f"[{_CLASSES[token]}]"
        elif match["class"]:
            token = _class(token[1:-1])
        elif token[0] == "\\" and len(token) > 1:
            token = _escape(token)
        elif token == "$" and "m" not in flags:
            token = r"\Z"
        elif token == "." and "s" not in flags:
            token = r"[^\n\r\u2028\u2029]"
        parts.append(token)
    return "".join(parts)


@lru_cache(maxsize=1024)
def compile_pattern(pattern: str) -> regex.Pattern[str]:
    """Raises `SchemaError`, without a pointer, for a pattern that is malformed or too large."""
    import regex

    try:
        if len(pattern) > MAX_PATTERN_LENGTH:
            raise ValueError(f"it is longer than {MAX_PATTERN_LENGTH:,} characters")
        return regex.compile(_translate(pattern), regex.V0, cache_pattern=False)
    except (regex.error, ValueError, OverflowError, KeyError, RecursionError) as error:
        reason = "it is nested too deeply" if isinstance(error, RecursionError) else getattr(error, "msg", error)
        raise SchemaError(
            f"The pattern {abbreviate(pattern)} cannot be used: {reason}.", hint="Correct the regular expression."
        ) from error


@contextmanager
def shared_allowance() -> Iterator[None]:
    """Limit all the searches inside to `TOTAL_SECONDS`, since many can each stay just within `MATCH_SECONDS`."""
    token = _allowance.set(_allowance.get() or [TOTAL_SECONDS])
    try:
        yield
    finally:
        _allowance.reset(token)


def search_pattern(pattern: str, text: str) -> bool:
    """Whether the pattern matches anywhere in the text. Raises `SlowPattern` after `MATCH_SECONDS`."""
    compiled, left, start = compile_pattern(pattern), _allowance.get() or [MATCH_SECONDS], thread_time()
    try:
        if left[0] <= 0:
            raise TimeoutError
        return compiled.search(text, timeout=MATCH_SECONDS) is not None
    except (TimeoutError, MemoryError) as error:
        raise SlowPattern(
            f"The pattern {abbreviate(pattern)} takes too long on {abbreviate(text)}.",
            hint="Remove nested or overlapping repeats from the pattern.",
        ) from error
    finally:
        left[0] -= thread_time() - start
