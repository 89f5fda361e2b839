"""Keeps the mask from changing where a number, an object or a list ends, or which tool is called.

The model's best allowed token often means something else. It wants `12 apples` for a number, the space is rejected,
and its next choice is a digit, which gives `120`. The rejected token shows that the number was over, so digits are
banned and the model is asked again. Where no token keeps the meaning, as in a list that is full, the request fails.
"""

from __future__ import annotations

import re

from jsonrail.backends._local.decoding._grammar import EXTENDS_NUMBER, GrammarState
from jsonrail.backends._local.decoding._json_cursor import JsonCursor
from jsonrail.backends._local.decoding.intent._complaints import no_such_tool, wrong_length

# What the model wanted.
_LINE_BREAK_AFTER_OPENING = re.compile(rb"[{\[]\s+\Z")
_LINE_BREAK_AFTER_LAST_MEMBER = re.compile(rb"[^{\[,:\s] *\r?\n\s*")

# The tokens to ban.
_EMPTIES_CONTAINER = re.compile(rb"\A[}\]]|\{\}|\[\]")
_ADDS_MEMBER = re.compile(rb"\A,")

_LIST_SIGN = re.compile(rb"[,\]]|(?<=\[).")


def tokens_to_ban(grammar: GrammarState, wanted: bytes) -> list[re.Pattern[bytes]]:
    """Patterns of the tokens that a model does not mean, if it wanted to go on with `wanted` in its JSON."""
    cursor = grammar.cursor
    with_last_byte = bytes(grammar.text[-1:]) + wanted
    patterns = []
    if cursor.after_digit and not wanted[:1].isdigit():
        patterns.append(EXTENDS_NUMBER)
    if _LINE_BREAK_AFTER_OPENING.search(with_last_byte) and not cursor.after(wanted).in_string:
        patterns.append(_EMPTIES_CONTAINER)
    if _LINE_BREAK_AFTER_LAST_MEMBER.fullmatch(with_last_byte) and not cursor.in_string:
        patterns.append(_ADDS_MEMBER)
    return patterns


def check_tool_name(grammar: GrammarState, wanted: bytes) -> None:
    """Raise an `InvalidOutput` if the grammar rejects `wanted` because it would make the name of no tool."""
    length = grammar.accepted_length(wanted)
    name, rejected = grammar.open_tool_name(wanted[:length]), wanted[length : length + 1]
    if name is not None and rejected and (rejected == b'"' or grammar.open_tool_name(wanted[: length + 1])):
        raise no_such_tool(name + wanted[length:])


def fixes_length(cursor: JsonCursor, piece: bytes) -> bool:
    """Whether a forced token ends a list, or gives it a first or a further item."""
    return any(cursor.after(piece[: sign.start()]).in_list for sign in _LIST_SIGN.finditer(piece))


def check_length(grammar: GrammarState, wanted: bytes) -> None:
    """Raise an `InvalidOutput` if the grammar rejects `wanted` because a list would have too many or too few items."""
    length = grammar.accepted_length(wanted)
    accepted, sign = wanted[:length], wanted[length : length + 1]
    # Inside a quotation, a quote and a comma are text.
    if not grammar.cursor.after(accepted).in_list or (grammar.cursor.in_string and grammar.cursor.in_quotation):
        return
    if sign == b"," and grammar.accepts(accepted + b"]"):
        raise wrong_length(grammar, accepted, wants_more=True)
    is_empty = (grammar.text[-1:] + accepted).endswith(b"[")
    ends_list = sign == b"]" or (sign == b"\n" and not is_empty)
    if ends_list and not grammar.accepts(accepted + b"]") and (is_empty or grammar.accepts(accepted + b",")):
        raise wrong_length(grammar, accepted, wants_more=False)
