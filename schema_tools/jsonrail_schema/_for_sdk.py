"""All that the sdk may use of this package beyond its public names. Nothing here is promised to other programs."""

from jsonrail_schema._grammars import (
    BacktrackingRegex,
    Recogniser,
    check_regex,
    choice_to_gbnf,
    choice_to_regex,
    gbnf_to_lark,
    lark_to_gbnf,
    portable_gbnf,
    portable_regex,
    regex_to_gbnf,
    tags_to_gbnf,
)
from jsonrail_schema._reading._checks import matches_format
from jsonrail_schema._reading._keywords import BOUNDS, to_keywords
from jsonrail_schema._reading._node import TYPES, Node, walk
from jsonrail_schema._reading._patterns import SlowPattern, search_pattern, shared_allowance
from jsonrail_schema._reading._tree import normalise
from jsonrail_schema._reading._validate import Validator
from jsonrail_schema._rewrite._encode import ClassFields
from jsonrail_schema._rewrite._events import WireError
from jsonrail_schema._rewrite._formats import (
    AWARE_DATETIME_PATTERN,
    AWARE_TIME_PATTERN,
    DATETIME_PATTERN,
    DECIMAL_PATTERN,
    NAIVE_DATETIME_PATTERN,
    NAIVE_TIME_PATTERN,
    TIME_PATTERN,
    TIMEDELTA_PATTERN,
    URL_PATTERN,
    WEB_URL_PATTERN,
    format_hint,
)
from jsonrail_schema._rewrite._sketch import sketch
from jsonrail_schema._rewrite._targets import TARGETS, Target
from jsonrail_schema._rewrite._written_branches import BranchChoice, BranchRecorder
from jsonrail_schema._values._pointers import child_pointer, split_pointer
from jsonrail_schema._values._prefixes import shared_length
from jsonrail_schema._values._sink import Scalar, Sink
from jsonrail_schema._values._values import (
    Number,
    abbreviate,
    dumps,
    equality_key,
    exact_decimal,
    feed_value,
    is_multiple,
    members_of,
    type_of,
)
from jsonrail_schema._values._words import describe_choices, describe_rule

__all__ = [
    "AWARE_DATETIME_PATTERN",
    "AWARE_TIME_PATTERN",
    "BOUNDS",
    "DATETIME_PATTERN",
    "DECIMAL_PATTERN",
    "NAIVE_DATETIME_PATTERN",
    "NAIVE_TIME_PATTERN",
    "TARGETS",
    "TIMEDELTA_PATTERN",
    "TIME_PATTERN",
    "TYPES",
    "URL_PATTERN",
    "WEB_URL_PATTERN",
    "BacktrackingRegex",
    "BranchChoice",
    "BranchRecorder",
    "ClassFields",
    "Node",
    "Number",
    "Recogniser",
    "Scalar",
    "Sink",
    "SlowPattern",
    "Target",
    "Validator",
    "WireError",
    "abbreviate",
    "check_regex",
    "child_pointer",
    "choice_to_gbnf",
    "choice_to_regex",
    "describe_choices",
    "describe_rule",
    "dumps",
    "equality_key",
    "exact_decimal",
    "feed_value",
    "format_hint",
    "gbnf_to_lark",
    "is_multiple",
    "lark_to_gbnf",
    "matches_format",
    "members_of",
    "normalise",
    "portable_gbnf",
    "portable_regex",
    "regex_to_gbnf",
    "search_pattern",
    "shared_allowance",
    "shared_length",
    "sketch",
    "split_pointer",
    "tags_to_gbnf",
    "to_keywords",
    "type_of",
    "walk",
]
