"""Where a mask would turn what the model meant into something else that is valid.

When its favourite is refused, a model's next best is often of another meaning: `12 apples` becomes `120`, and `[`
before a line break becomes `[]`. The favourite shows which tokens to rule out before the model is asked again.
"""

from __future__ import annotations

import re

from jsonrail.backends.local._rail import Rail

# As in 1,000. Skipping one of these keeps the number that the model meant.
_SAME_NUMBER = re.compile(rb"[0-9]|[,_]\Z")
_OPENS_BLOCK = re.compile(rb"[{\[]\s+\Z")
_ENDS_BLOCK = re.compile(rb"[^{\[,:\s] *\r?\n\s*")

_NUMERIC = re.compile(rb"\A[0-9.eE]")
_EMPTYING = re.compile(rb"\A[}\]]|\{\}|\[\]")
_COMMA = re.compile(rb"\A,")


def unmeant(rail: Rail, wish: bytes) -> list[re.Pattern[bytes]]:
    """The kinds of token that a model does not mean, if it wanted to write `wish` in its JSON."""
    scan, wanted, kinds = rail.scan, bytes(rail.text[-1:]) + wish, []
    if scan.after_digit and not _SAME_NUMBER.match(wish):
        kinds.append(_NUMERIC)
    if _OPENS_BLOCK.search(wanted) and not scan.after(wish).in_string:
        kinds.append(_EMPTYING)
    if _ENDS_BLOCK.fullmatch(wanted) and not scan.in_string:
        kinds.append(_COMMA)
    return kinds
