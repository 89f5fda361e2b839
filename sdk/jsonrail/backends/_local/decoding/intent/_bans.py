"""When the mask rejects the argmax token, bans the tokens that would change the model's meaning.

The model's best allowed token often means something else. It wants `12 apples` for a number, the space is rejected,
and its next choice is a digit, which gives `120`. The rejected token shows that the number was over, so digits are
banned and the model is asked again.
"""

from __future__ import annotations

import re

from jsonrail.backends._local.decoding._grammar import EXTENDS_NUMBER, GrammarState

# What the model wanted.
_LINE_BREAK_AFTER_OPENING = re.compile(rb"[{\[]\s+\Z")
_LINE_BREAK_AFTER_LAST_MEMBER = re.compile(rb"[^{\[,:\s] *\r?\n\s*")

# The tokens to ban.
_EMPTIES_CONTAINER = re.compile(rb"\A[}\]]|\{\}|\[\]")
_ADDS_MEMBER = re.compile(rb"\A,")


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
