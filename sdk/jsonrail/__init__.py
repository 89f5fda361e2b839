"""Typed JSON out of language models.

The names exported here, in `jsonrail.backends` and in `jsonrail.testing` are the whole public API.
"""

from importlib import import_module
from typing import TYPE_CHECKING

if TYPE_CHECKING:
    from jsonrail._client._async import Client
    from jsonrail._client._stream import Stream
    from jsonrail._client._sync import SyncClient, SyncStream
    from jsonrail._evaluation import Evaluation, ModelReport, evaluate
    from jsonrail._guard import Event, Guard, Limits, Repair, Restart, TextAdded, TextReplaced, ValueDone
    from jsonrail._types._errors import (
        Abandoned,
        AuthenticationError,
        ConfigError,
        ConnectionFailed,
        ConstraintIgnored,
        ConstraintRefused,
        DeadlineExceeded,
        FirstTokenTimeout,
        InvalidOutput,
        ModelNotFound,
        OutOfMemory,
        OutputError,
        PromptTooLong,
        RateLimited,
        ReasoningTimeout,
        Refused,
        Runaway,
        ServerError,
        StallTimeout,
        StringCut,
        TotalTimeout,
        Truncated,
    )
    from jsonrail._types._evidence import Evidence
    from jsonrail._types._options import Timeouts
    from jsonrail._types._outputs import Choice, Grammar, Regex, Span, Tag, Tagged, TaggedText
    from jsonrail._types._quoted import Quoted
    from jsonrail._types._result import Attempt, Result, Timings, Usage
    from jsonrail._types._task import Task
    from jsonrail._types._tools import Step, ToolCall, Tools
    from jsonrail._wrap import wrap
    from jsonrail.backends._local import Local
    from jsonrail.backends._remote import Dialect, Remote
    from jsonrail_schema import JsonrailError, SchemaError

__all__ = [
    "Abandoned",
    "Attempt",
    "AuthenticationError",
    "Choice",
    "Client",
    "ConfigError",
    "ConnectionFailed",
    "ConstraintIgnored",
    "ConstraintRefused",
    "DeadlineExceeded",
    "Dialect",
    "Evaluation",
    "Event",
    "Evidence",
    "FirstTokenTimeout",
    "Grammar",
    "Guard",
    "InvalidOutput",
    "JsonrailError",
    "Limits",
    "Local",
    "ModelNotFound",
    "ModelReport",
    "OutOfMemory",
    "OutputError",
    "PromptTooLong",
    "Quoted",
    "RateLimited",
    "ReasoningTimeout",
    "Refused",
    "Regex",
    "Remote",
    "Repair",
    "Restart",
    "Result",
    "Runaway",
    "SchemaError",
    "ServerError",
    "Span",
    "StallTimeout",
    "Step",
    "Stream",
    "StringCut",
    "SyncClient",
    "SyncStream",
    "Tag",
    "Tagged",
    "TaggedText",
    "Task",
    "TextAdded",
    "TextReplaced",
    "Timeouts",
    "Timings",
    "ToolCall",
    "Tools",
    "TotalTimeout",
    "Truncated",
    "Usage",
    "ValueDone",
    "evaluate",
    "wrap",
]

# A name is imported when it is first used, which spares a program the parts that it never touches.
# These modules are searched for it in order, the lightest first.
_MODULES = (
    "_types._errors",
    "_types._outputs",
    "_types._quoted",
    "_types._result",
    "_types._options",
    "_types._task",
    "_types._tools",
    "_guard",
    "backends._remote",
    "_wrap",
    "_client._async",
    "_client._sync",
    "_evaluation",
)

# Type checkers must not see this function, or they would accept any misspelt name.
if not TYPE_CHECKING:

    def __getattr__(name):
        if name in __all__:
            for module_name in _MODULES:
                module = import_module(f"{__name__}.{module_name}")
                if hasattr(module, name):
                    globals()[name] = getattr(module, name)
                    return globals()[name]
        raise AttributeError(f"module {__name__!r} has no attribute {name!r}")

    def __dir__():
        return sorted({*globals(), *__all__})
