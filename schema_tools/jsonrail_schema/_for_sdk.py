"""All that the sdk may use of this package beyond its public names. Nothing here is promised to other programs."""

# Every import here is an export.
# mypy: implicit-reexport
# ruff: noqa: F401

from jsonrail_schema._grammars._conversions import gbnf_to_lark, lark_to_gbnf, portable_gbnf
from jsonrail_schema._grammars._cost import check_regex
from jsonrail_schema._grammars._recogniser import Recogniser
from jsonrail_schema._grammars._regexes import choice_to_gbnf, choice_to_regex, portable_regex, regex_to_gbnf
from jsonrail_schema._grammars._tags import tags_to_gbnf
from jsonrail_schema._grammars.regex_syntax._backtracking import BacktrackingRegex
from jsonrail_schema._reading._checks import matches_format
from jsonrail_schema._reading._keywords import BOUNDS, to_keywords
from jsonrail_schema._reading._node import TYPES, Node, walk
from jsonrail_schema._reading._patterns import SlowPattern, search_pattern, shared_allowance
from jsonrail_schema._reading._tree import normalise
from jsonrail_schema._reading._validate import Validator
from jsonrail_schema._rewrite import _formats as formats
from jsonrail_schema._rewrite._encode import ClassFields
from jsonrail_schema._rewrite._events import WireError
from jsonrail_schema._rewrite._formats import format_hint
from jsonrail_schema._rewrite._sketch import sketch
from jsonrail_schema._rewrite._targets import TARGETS, Target, rules_of
from jsonrail_schema._rewrite._written_branches import BranchChoice, BranchRecorder
from jsonrail_schema._values._prefixes import shared_length
from jsonrail_schema._values._values import (
    Number,
    Scalar,
    Sink,
    abbreviate,
    child_pointer,
    dumps,
    equality_key,
    exact_decimal,
    exact_number,
    feed_value,
    holders,
    is_multiple,
    member_at,
    members_of,
    scalars_of,
    split_pointer,
    type_of,
)
from jsonrail_schema._values._words import describe_choices, describe_rule
