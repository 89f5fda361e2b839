"""Tells from a server's own token count that it dropped a part of the prompt.

We lack the model's tokenizer. But tokenizers split a text into words, numbers and runs of punctuation before they do
anything else, so a text has no fewer tokens than it has such pieces.
"""

from __future__ import annotations

import re
from collections.abc import Sequence
from itertools import islice

from jsonrail._calls.prompting._messages import texts
from jsonrail._types._errors import PromptTooLong
from jsonrail._types._prompts import Message
from jsonrail._types._result import Usage

_PUNCTUATION = r"!-/:-@\[-`{-~"
#: Chinese and Japanese have no spaces, and fewer than three characters to a token.
_UNSPACED = r"\u3040-\u9fff"
_PIECE = re.compile(
    rf"[{_UNSPACED}]{{1,3}}|[0-9]{{1,4}}|[{_PUNCTUATION}]?[^\s0-9{_PUNCTUATION}{_UNSPACED}]+|[{_PUNCTUATION}]+"
)
#: This allows for the few tokens that span two pieces.
_MARGIN = 1.1
#: No context is smaller than this, so a lower count is a placeholder, or leaves out what was cached.
_SMALLEST_CONTEXT = 250


def raise_if_cut(messages: Sequence[Message], usage: Usage, backend: str) -> None:
    """Raise `PromptTooLong` if the server counted fewer tokens than the messages must have."""
    read = usage.input_tokens
    if read < max(_SMALLEST_CONTEXT, usage.cached_tokens):
        return
    # Chat templates leave out the reasoning of earlier answers, so those are not counted.
    material = texts([message for message in messages if message.get("role") != "assistant"])
    pieces = (piece for text in material for piece in _PIECE.finditer(text))
    if next(islice(pieces, int(read * _MARGIN), None), None):
        raise PromptTooLong(
            f"{backend} read only {read:,} tokens of a longer prompt, and dropped the rest.",
            hint="Shorten the prompt, or give the server a larger context. Ollama reads OLLAMA_CONTEXT_LENGTH.",
        )
