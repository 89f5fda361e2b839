"""Tokenizes a prompt turn by turn, so that the instructions and examples which prompts share are tokenized once.

A Rust tokenizer first cuts its text at its added tokens, such as `<|im_start|>`, and then tokenizes each piece alone.
So cutting a prompt just before such a token changes nothing, unless the token swallows what stands before it.
"""

from __future__ import annotations

import re
from functools import lru_cache, partial
from itertools import pairwise
from typing import Any

_CACHED_TURNS = 128
_LONGEST_CACHED_TURN = 40_000


class TurnTokenizer:
    """Gives the tokens that a Rust tokenizer gives for a rendered chat template. Several threads may use it at once."""

    def __init__(self, tokenizer: Any) -> None:
        added = [token for token in tokenizer.added_tokens_decoder.values() if not token.normalized]
        # Like the tokenizer, the pattern takes the longest of the tokens that start at a place.
        names = sorted((token.content for token in added), key=len, reverse=True)
        self._added = re.compile("|".join(map(re.escape, names)) or "(?!)")
        self._starts_turn = {
            token.content for token in added if not (token.lstrip or token.single_word or token.content[0].isspace())
        }
        # A tokenizer's file may come with these settings, which `tokenizer.encode` would turn off too.
        tokenizer.backend_tokenizer.no_padding()
        tokenizer.backend_tokenizer.no_truncation()
        self._encode = partial(_encode, tokenizer.backend_tokenizer)
        self._encode_cached = lru_cache(maxsize=_CACHED_TURNS)(self._encode)

    def encode(self, text: str) -> list[int]:
        starts = [match.start() for match in self._added.finditer(text) if match.group() in self._starts_turn]
        tokens: list[int] = []
        for start, end in pairwise([0, *starts, len(text)]):
            encode = self._encode_cached if end - start <= _LONGEST_CACHED_TURN else self._encode
            tokens += encode(text[start:end])
        return tokens


def _encode(backend: Any, text: str) -> list[int]:
    """Unlike the tokenizer's `encode`, this does not work out where in the text each token stands."""
    tokens: list[int] = backend.encode_batch_fast([text], add_special_tokens=False)[0].ids
    return tokens
