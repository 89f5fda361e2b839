"""What a generation needs from one forward pass, and what it gets back."""

from __future__ import annotations

import math
from collections.abc import Sequence
from dataclasses import dataclass, field
from typing import NamedTuple

from jsonrail.backends._local.decoding._grammar import Savepoint
from jsonrail.backends._local.decoding._speculation import Guess

_MIN_LOGPROB = math.log(0.02)
_SURE_LOG_RATIO = math.log(10)


class Sampling(NamedTuple):
    """How tokens are drawn. The default is greedy."""

    temperature: float = 0.0
    top_p: float = 1.0
    top_k: int | None = None


class PickRequest(NamedTuple):
    """Asks the sampler for a token."""

    #: The logit mask, with one bit for each allowed token. `None` allows every token.
    mask: bytes | None
    temperature: float
    top_p: float
    #: The random number, from 0 to 1, that selects the sample.
    draw: float
    #: Whether the pick needs its probabilities even if the mask allows the argmax token.
    logprobs: bool = False
    #: Only this many of the likeliest tokens can be sampled.
    top_k: int | None = None


class Pick(NamedTuple):
    """The sampler's answer. The probabilities are those before the mask and the temperature."""

    #: The token that was picked among the allowed ones.
    token: int
    #: The likeliest of all tokens, allowed or not.
    argmax: int
    #: Both are 0.0 if the two tokens are the same and the request did not ask for probabilities.
    logprob: float = 0.0
    argmax_logprob: float = 0.0

    @property
    def is_overruled(self) -> bool:
        """Whether the model had a first choice, and did not get it. A very unlikely argmax token is only a guess."""
        return self.token != self.argmax and self.argmax_logprob >= _MIN_LOGPROB

    @property
    def is_sure(self) -> bool:
        """Whether the model found its first choice far likelier than the token that was picked."""
        return self.is_overruled and self.argmax_logprob - self.logprob >= _SURE_LOG_RATIO


@dataclass(slots=True)
class PlannedPick:
    """A request for a token, with what the generation must know to use the answer."""

    request: PickRequest
    #: The position of the token that the pick follows.
    position: int
    #: The state of the grammar for which the token is picked.
    savepoint: Savepoint
    #: The grammar allows only one token. The model is consulted to learn what it thinks of that token.
    is_forced: bool
    #: The token must be one that the grammar allows there, although `request` has no mask.
    needs_mask: bool
    #: What speculation expected the token to be.
    guesses: Sequence[Guess] = ()


@dataclass
class StepPlan:
    """One generation's part in a forward pass."""

    #: Speculated tokens, which are fed after the certain ones.
    draft: list[int] = field(default_factory=list)
    #: The first pick follows the last certain token, and the others follow tokens of the draft.
    picks: list[PlannedPick] = field(default_factory=list)
