"""Errors that belong to both trees, so that a program's existing `except openai....` clauses keep working."""

from __future__ import annotations

import functools
from collections.abc import Callable
from typing import Any, cast

import openai
from openai.types.chat import ChatCompletion

from jsonrail._types._errors import ConnectionFailed, DeadlineExceeded, Refused, ServerError, TokenLimitReached
from jsonrail._wrap._http import http
from jsonrail_schema import JsonrailError


def with_openai_class(
    error: JsonrailError, request: http.Request, completion: Callable[[], dict[str, Any]]
) -> JsonrailError:
    """A copy of our error that is also the package's. `completion` makes what a cut reply's error carries."""
    theirs = _counterpart(error, request, completion)
    kind = _common_subclass(cast(Any, type(error)), cast(Any, type(theirs)))
    both = kind.__new__(kind)
    both.args = error.args
    # Where both have an attribute, such as `request_id`, ours counts unless it is `None`.
    vars(both).update(vars(theirs))
    for name, value in vars(error).items():
        if value is not None or name not in vars(both):
            vars(both)[name] = value
    both.__cause__ = error.__cause__
    return both


def _counterpart(
    error: JsonrailError, request: http.Request, completion: Callable[[], dict[str, Any]]
) -> openai.OpenAIError:
    if isinstance(error.__cause__, openai.OpenAIError):
        return error.__cause__
    match error:
        case DeadlineExceeded():
            return openai.APITimeoutError(request)
        case TokenLimitReached():
            return openai.LengthFinishReasonError(completion=ChatCompletion.construct(**completion()))
        case Refused():
            filtered = openai.ContentFilterFinishReasonError()
            filtered.completion = ChatCompletion.construct(**completion())  # Older versions take no such argument.
            return filtered
        case ConnectionFailed() | JsonrailError(__cause__=ConnectionFailed()):
            return openai.APIConnectionError(request=request)
        case ServerError():
            return openai.APIError(error.message, request, body=None)
    return openai.OpenAIError()


@functools.cache
def _common_subclass(ours: Any, theirs: Any) -> type[JsonrailError]:
    def reduce(error: JsonrailError) -> tuple[Any, ...]:
        # A class made here has no name to pickle by, and an HTTP response does not pickle.
        return ours, (error.message,), {name: getattr(error, name) for name in vars(ours(""))}

    return type(ours.__name__, (ours, theirs), {"__module__": "jsonrail", "__reduce__": reduce})
