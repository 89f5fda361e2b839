"""The string or number that a reply is in the middle of."""

from __future__ import annotations

import re
from typing import NamedTuple

from jsonrail.backends._local.decoding._grammar import GrammarState
from jsonrail.backends._local.decoding._json_cursor import LexerState

# A comma after a number does not end it for certain, since the model may be writing 1,234.
_NUMBER_AT_END = re.compile(rb"-?[0-9][0-9.eE+\-]*,?\Z|-\Z")
_LONGEST_NUMBER = 64


class OpenValue(NamedTuple):
    #: The offset in the reply's text of the value's first byte, which for a string is its opening quote.
    start: int
    is_string: bool

    @property
    def content_start(self) -> int:
        return self.start + 1 if self.is_string else self.start

    def content(self, grammar: GrammarState) -> bytes:
        """What has been written of the value, without a quote."""
        return bytes(grammar.text[self.content_start :])


def open_value(grammar: GrammarState) -> OpenValue | None:
    """The value at the end of the grammar's text. Keys, `true`, `false` and `null` do not count."""
    cursor, length = grammar.cursor, len(grammar.text)
    if cursor.in_string:
        return None if cursor.at_key else OpenValue(length - cursor.string_length - 1, is_string=True)
    if cursor.state is LexerState.JSON and (cursor.tail or grammar.text.endswith(b",")):
        number = _NUMBER_AT_END.search(bytes(grammar.text[-_LONGEST_NUMBER:]))
        if number:
            # The tail is the better witness, since the text before a tagged value may end in digits too.
            return OpenValue(length - len(cursor.tail or number.group()), is_string=False)
    return None
