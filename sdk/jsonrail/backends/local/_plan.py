"""What a request asks of one step, and what it gets back."""

from __future__ import annotations

from dataclasses import dataclass, field
from typing import NamedTuple

from jsonrail.backends.local._drafts import Guess


class Ask(NamedTuple):
    """A question to the model: which token follows the one at `position`?"""

    position: int
    mask: bytes | None
    temperature: float
    top_p: float
    #: The random number that picks the sample.
    draw: float


class Answer(NamedTuple):
    #: The pick among the allowed tokens, and the model's favourite among all tokens.
    choice: int
    wish: int


@dataclass
class Plan:
    """Tokens to feed on trial after the reply's own, and the questions to ask along them."""

    draft: list[int] = field(default_factory=list)
    asks: list[Ask] = field(default_factory=list)
    #: Further positions whose logits are wanted, for the probabilities of jump-forward tokens.
    scored: list[int] = field(default_factory=list)
    guesses: list[list[Guess]] = field(default_factory=list)
