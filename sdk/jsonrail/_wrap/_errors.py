"""Errors that belong to both trees, so that a program's existing `except openai....` clauses keep working."""

from __future__ import annotations

import functools
from typing import Any, cast

import httpx2
import openai
from openai.types.chat import ChatCompletion

from jsonrail._types._errors import ConnectionFailed, DeadlineExceeded, Refused, ServerError, Truncated
from jsonrail_schema import JsonrailError


def for_both(error: JsonrailError, request: httpx2.Request, completion: dict[str, Any]) -> JsonrailError:
    theirs = _counterpart(error, request, completion)
    kind = _both(cast(Any, type(error)), cast(Any, type(theirs)))
    both = kind.__new__(kind)
    both.args = error.args
    vars(both).update(vars(theirs) | {name: value for name, value in vars(error).items() if value is not None})
    vars(both).update(dict.fromkeys(vars(error).keys() - vars(both).keys()))
    both.__cause__ = error.__cause__
    return both


def _counterpart(error: JsonrailError, request: httpx2.Request, completion: dict[str, Any]) -> openai.OpenAIError:
    match error:
        case _ if isinstance(error.__cause__, openai.OpenAIError):
            return error.__cause__
        case DeadlineExceeded():
            return openai.APITimeoutError(request)
        case Truncated(keyword="max_tokens"):
            return openai.LengthFinishReasonError(completion=ChatCompletion.construct(**completion))
        case Refused():
            return openai.ContentFilterFinishReasonError()
        case _ if isinstance(error, ConnectionFailed) or isinstance(error.__cause__, ConnectionFailed):
            return openai.APIConnectionError(request=request)
        case ServerError():
            return openai.APIError(error.message, request, body=None)
    return openai.OpenAIError()


@functools.cache
def _both(ours: Any, theirs: Any) -> type[JsonrailError]:
    def reduce(error: JsonrailError) -> tuple[Any, ...]:
        # A class made here has no name to pickle by, and an HTTP response does not pickle.
        return ours, (error.message,), {name: getattr(error, name) for name in vars(ours(""))}

    return type(ours.__name__, (ours, theirs), {"__module__": "jsonrail", "__reduce__": reduce})
