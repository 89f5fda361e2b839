"""What servers are sent and what they answer, without any I/O. `Remote` and `wrap` both build on this package.

A request goes through it in this order:

1. A `Dialect` says what is particular to the server. The built-in ones are in `_providers`.
2. Its `WireProtocol` turns the `Request` into a body. Each protocol has one module: `_chat`, `_responses`,
   `_anthropic`, `_ollama`, `_gemini` and `_bedrock`.
3. The protocol's `ReplyReader` turns the bytes of the response into `Delta`s.
4. `classify` turns a server's complaint into one of our errors, unless the `Amender` can correct the request.
"""

from jsonrail.backends._protocols._amender import Amender
from jsonrail.backends._protocols._chat import ChatReader, content_text
from jsonrail.backends._protocols._chat_state import with_state_restored
from jsonrail.backends._protocols._complaints import quote
from jsonrail.backends._protocols._dialect import (
    DIALECTS,
    GENERIC,
    Dialect,
    at_version,
    candidates_for_model_list,
    check_mappings,
    choose_dialect,
    constraint_fields,
    dialect_of_address,
    dialect_of_model_list,
    dialect_of_reply,
    for_model,
    is_self_hosted,
    owns_host,
    profile_of,
)
from jsonrail.backends._protocols._failures import Rejection, ResponseHead, classify
from jsonrail.backends._protocols._fields import Fields, Route, without
from jsonrail.backends._protocols._history import STATE_KEY
from jsonrail.backends._protocols._misplaced import MisplacedAnswer
from jsonrail.backends._protocols._protocol import PROTOCOLS, with_extra_body
from jsonrail.backends._protocols._providers import DialectName
from jsonrail.backends._protocols._quirks import Api
from jsonrail.backends._protocols._reader import ReplyReader, finish_of
from jsonrail.backends._protocols._responses import ResponsesReader, input_items

__all__ = [
    "DIALECTS",
    "GENERIC",
    "PROTOCOLS",
    "STATE_KEY",
    "Amender",
    "Api",
    "ChatReader",
    "Dialect",
    "DialectName",
    "Fields",
    "MisplacedAnswer",
    "Rejection",
    "ReplyReader",
    "ResponseHead",
    "ResponsesReader",
    "Route",
    "at_version",
    "candidates_for_model_list",
    "check_mappings",
    "choose_dialect",
    "classify",
    "constraint_fields",
    "content_text",
    "dialect_of_address",
    "dialect_of_model_list",
    "dialect_of_reply",
    "finish_of",
    "for_model",
    "input_items",
    "is_self_hosted",
    "owns_host",
    "profile_of",
    "quote",
    "with_extra_body",
    "with_state_restored",
    "without",
]
