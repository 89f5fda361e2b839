"""Passing over a broken document, so that no part of it is taken for the answer.

In `Here: {"a": oops, "b": {"count": 1}}`, the inner object is valid but is not what the model answered. The skipper
starts again at the broken document's first bracket, and counts brackets outside quotes until they balance. It does not
stop before the offset at which the document broke. A document may never close, so a code fence, the end of reasoning,
and a bracket that starts a line after a finished sentence end it too.
"""

from __future__ import annotations

import re

from jsonrail._guard.replies._reasoning import REASONING_END, REASONING_ENDS

_TOKEN = re.compile(
    rf"""(?P<escape>\\.) | (?P<quote>["']) | (?P<bracket>[{{}}\[\]()])
       | (?P<fence>\n```) | (?P<line_break>\n(?=[{{\[])) | (?P<reasoning_end>{REASONING_END.pattern})""",
    re.DOTALL | re.VERBOSE,
)
_LONGEST_TOKEN = max(map(len, REASONING_ENDS))


class Skipper:
    """Finds the end of one broken document. `fault` is the offset in the reply at which it broke."""

    def __init__(self, fault: int) -> None:
        self._fault = fault
        self._depth = 0
        #: The quote of the string that is open, if one is.
        self._quote: str | None = None
        self._tokens_seen = 0
        #: The last character other than whitespace in the earlier pieces.
        self._last_char = " "

    def skip(self, text: str, base: int, *, final: bool) -> tuple[int, bool]:
        """Return how much of the text belongs to the document, and whether the document ends there.

        `base` is the offset of `text` in the reply.
        """
        # The last few characters may be the start of a token, and are left for the next piece.
        certain = len(text) if final else max(len(text) - _LONGEST_TOKEN, 0)
        for token in _TOKEN.finditer(text):
            if token.start() >= certain:
                break
            certain = max(certain, token.end())
            self._tokens_seen += 1
            is_past_fault = base + token.end() > self._fault
            if self._ends_before(token) and is_past_fault:
                return token.start(), True
            if token["quote"]:
                self._read_quote(token)
            elif token["bracket"] and not self._quote:
                is_balanced = self._read_bracket(token[0])
                if is_balanced and is_past_fault:
                    return token.end(), True
        self._last_char = (self._last_char + text[:certain]).rstrip()[-1:] or " "
        return certain, False

    def _ends_before(self, token: re.Match[str]) -> bool:
        if token["reasoning_end"]:
            return True
        if self._quote:
            return False
        if token["line_break"]:
            return self._char_before(token) in ".!?"
        return token["fence"] is not None

    def _read_quote(self, token: re.Match[str]) -> None:
        quote = token[0]
        if self._quote == quote:
            self._quote = None
        # A single quote is an apostrophe, unless it stands where a key or a value starts.
        elif not self._quote and (quote == '"' or self._char_before(token) in "{[,:"):
            self._quote = quote

    def _read_bracket(self, bracket: str) -> bool:
        """Count a bracket, and return whether it closes the document."""
        if bracket in "{[":
            self._depth += 1
            return False
        closes_interval = bracket == ")" and self._tokens_seen == 2  # [0, 1)
        if bracket in "}]" or closes_interval:
            self._depth -= 1
            return self._depth <= 0
        return False

    def _char_before(self, token: re.Match[str]) -> str:
        """Return the last character before the token that is not whitespace."""
        text, index = token.string, token.start()
        while index and text[index - 1].isspace():
            index -= 1
        return text[index - 1] if index else self._last_char
