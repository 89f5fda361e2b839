"""One request as it is decoded. It says what to ask the model and takes the answers, and it holds no tensors.

`tokens` is what the model has seen or is about to see, and `rail.text` is what the caller gets. They differ by the
reasoning, and where `Speller` has stepped in.
"""

from __future__ import annotations

import codecs
import random

from jsonrail._types._result import Usage
from jsonrail.backends._base import Delta, Finish, Request
from jsonrail.backends.local._drafts import Record, guess
from jsonrail.backends.local._logprobs import LogprobQueue, ScoredToken
from jsonrail.backends.local._plan import Answer, Ask, Plan
from jsonrail.backends.local._prompt import Prompt
from jsonrail.backends.local._rail import Mark, Rail
from jsonrail.backends.local._runner import MAX_ASKS, MAX_DRAFT
from jsonrail.backends.local._speller import Speller

_DEFAULT_MAX_TOKENS = 4096
_Decoder = codecs.getincrementaldecoder("utf-8")


class Reply:
    def __init__(
        self, request: Request, prompt: Prompt, rail: Rail, record: Record, *, context: int, reasoning_tokens: int
    ) -> None:
        self.tokens = list(prompt.tokens)
        self.finish: Finish | None = None
        self.cached_tokens = 0
        self._prompt, self._rail, self._record = prompt, rail, record
        self._vocabulary = rail.vocabulary
        self._temperature, self._top_p = request.temperature or 0.0, 1.0 if request.top_p is None else request.top_p
        self._seed = random.SystemRandom().getrandbits(64) if request.seed is None else request.seed
        wanted = request.max_tokens or _DEFAULT_MAX_TOKENS + (reasoning_tokens if prompt.thinking else 0)
        limit = min(context, len(self.tokens) + wanted)
        self._speller = Speller(rail, self.tokens, limit, leads_with_space=prompt.leads_with_space)
        # Reasoning leaves at least half of the room to the answer.
        self._budget = min(reasoning_tokens, self._speller.room // 2)
        self._is_thinking = prompt.is_thinking
        self._may_think = prompt.thinking is not None and not prompt.is_thinking and self._budget > 0
        self._reasoning, self._reasoning_tokens = bytearray(), 0
        self._sent = 0
        self._logprobs = LogprobQueue() if request.logprobs else None
        self._text_decoder, self._reasoning_decoder = _Decoder("replace"), _Decoder("replace")
        self._move_on()

    def unscored(self) -> list[ScoredToken]:
        return self._logprobs.unscored() if self._logprobs else []

    @property
    def is_over(self) -> bool:
        return self.finish is not None and not self.unscored()

    @property
    def cacheable(self) -> int:
        """How many tokens need no logits, so that they need not be fed if a slot holds them."""
        unscored = self.unscored()
        return unscored[0].position if unscored else len(self.tokens) - 1

    def plan(self, step_cost: float | None, max_asks: int = MAX_ASKS) -> Plan:
        """Draft as far as it is likely to pay, when a step costs as much as `step_cost` more tokens in one would.

        None rules out drafts, for a runner that cannot take tokens back.
        """
        if self._is_thinking or self._speller.first_mask:
            return Plan(asks=[self._ask(0, None if self._is_thinking else self._speller.first_mask)], guesses=[[]])
        rail, plan = self._rail, Plan()
        start, odds = rail.mark(), 1.0
        # While a question is open, forced tokens are not certain, so they are drafted.
        is_open = self._speller.doubt is not None or self._may_think
        while True:
            mask = rail.mask()
            plan.asks.append(self._ask(len(plan.draft), mask))
            plan.guesses.append(guesses := [])
            if step_cost is None or rail.done:
                break
            before = rail.mark()
            tokens = rail.push_forced() if is_open else []
            is_open = False
            if not tokens:
                guesses += guess(self._prompt, rail, mask)
                if not guesses:
                    break
                best = max(guesses, key=self._record.odds)
                odds *= self._record.odds(best)
                is_open = self._speller.push(best.token) is not None
                tokens = [best.token] if is_open else [best.token, *rail.push_forced()]
            length = len(plan.draft) + len(tokens)
            scored = []
            if self._logprobs:
                scored = [
                    t.position
                    for t in self._scored(tokens, len(self.tokens) + len(plan.draft), before)[1:]
                    if t.logprob is None
                ]
            fits = (
                length <= min(MAX_DRAFT, self._speller.room - 1)
                and len(plan.asks) + len(plan.scored) + len(scored) < max_asks
            )
            if not fits or (rail.done and not is_open) or odds * step_cost < (1 - odds) * len(tokens):
                break
            plan.draft += tokens
            plan.scored += scored
        rail.rewind(start)
        return plan

    def settle(self, plan: Plan, answers: list[Answer]) -> None:
        """Take the answers for as long as the reply follows the draft."""
        start = len(self.tokens)
        for ask, guesses, answer in zip(plan.asks, plan.guesses, answers, strict=True):
            taken = self.tokens[start:]
            if self.finish or ask.position != len(self.tokens) - 1 or taken != plan.draft[: len(taken)]:
                break
            self._record.note(guesses, answer.choice)
            if not self._take(answer):
                break

    def delta(self) -> Delta | None:
        """What has become certain since the last delta."""
        certain = self._speller.doubt.before.length if self._speller.doubt else len(self._rail.text)
        text = self._text_decoder.decode(self._rail.text[self._sent : certain])
        reasoning = self._reasoning_decoder.decode(self._reasoning)
        self._sent = certain
        self._reasoning.clear()
        finish, logprobs = self.finish if self.is_over else None, []
        if self._logprobs:
            decoded = certain - len(self._text_decoder.getstate()[0])
            logprobs = self._logprobs.take(self._rail.text, decoded, is_last=finish is not None)
        if not (text or reasoning or finish or logprobs):
            return None
        asked = len(self._prompt.tokens)
        usage = Usage(asked, len(self.tokens) - asked, self._reasoning_tokens, self.cached_tokens)
        return Delta(text, reasoning, finish=finish, usage=usage, logprobs=logprobs or ())

    @property
    def prompt_length(self) -> int:
        return len(self._prompt.tokens)

    def _scored(self, tokens: list[int], index: int, before: Mark) -> list[ScoredToken]:
        scored, scan, end = [], before.scan, before.length
        for position, token in enumerate(tokens, index - 1):
            piece = self._vocabulary.pieces[token]
            end += len(piece)
            scored.append(ScoredToken(token, position, end, None if scan.touches_value(piece) else 0.0))
            scan = scan.after(piece)
        return scored

    def _ask(self, ahead: int, mask: bytes | None) -> Ask:
        position = len(self.tokens) + ahead - 1
        # A draw belongs to a position, not to a step, so neither drafts nor other requests change a seeded reply.
        draw = random.Random(f"{self._seed} {position}").random() if self._temperature else 0.0
        return Ask(position, mask, self._temperature, self._top_p, draw)

    def _take(self, answer: Answer) -> bool:
        """Act on one answer. False if the grammar is now somewhere else than the plan supposed."""
        if self._is_thinking:
            self._think(answer.choice)
            return False
        if (doubt := self._speller.doubt) or self._may_think:
            length = len(self.tokens)
            as_planned = self._speller.resolve(doubt, answer.wish) if doubt else self._start(answer.wish)
            if doubt and self._logprobs:
                self._logprobs.move_last_end(len(self._rail.text))
            self._move_on()
            if not as_planned or self.finish or len(self.tokens) > length:
                return as_planned
        length, is_first = len(self.tokens), self._speller.first_mask is not None
        if as_planned := not self._speller.respell(answer):
            self.tokens.append(answer.choice)
            if answer.choice in self._vocabulary.ends:
                self.finish = "stop"
            else:
                self._speller.doubt = self._speller.push(answer.choice)
        if self._logprobs and len(self.tokens) > length and not self.finish:
            token = self.tokens[length] if as_planned or is_first else answer.wish
            self._logprobs.add(ScoredToken(token, length - 1, len(self._rail.text)))
        self._move_on()
        return as_planned

    def _move_on(self) -> None:
        """Add the tokens that need no asking, and see whether the reply is over."""
        if self.finish or self._speller.doubt:
            return
        if self._is_thinking and self._reasoning_tokens >= self._budget:
            self._stop_thinking()
        if not (self._is_thinking or self._may_think or self._speller.first_mask):
            before = self._rail.mark()
            room, forced = max(self._speller.room, 0), self._rail.push_forced()
            if self._logprobs:
                for scored in self._scored(forced[:room], len(self.tokens), before):
                    self._logprobs.add(scored)
            self.tokens += forced[:room]
            if len(forced) > room:
                del self._rail.text[before.length + len(self._vocabulary.decode(forced[:room])) :]
                self.finish = "length"
                return
        if self._rail.done:
            self.finish = "stop"
        elif self._speller.room <= 0:
            self.finish = "length"

    # Reasoning

    def _start(self, wish: int) -> bool:
        self._may_think = False
        if self._prompt.thinking and wish == self._prompt.thinking.opener:
            self._is_thinking = True
            self.tokens.append(wish)
            self._reasoning_tokens += 1
        return not self._is_thinking

    def _think(self, token: int) -> None:
        assert self._prompt.thinking
        if token == self._prompt.thinking.closer or token in self._vocabulary.ends:
            self._stop_thinking()
        else:
            self.tokens.append(token)
            self._reasoning += self._vocabulary.pieces[token]
            self._reasoning_tokens += 1
        self._move_on()

    def _stop_thinking(self) -> None:
        assert self._prompt.thinking
        ending = [self._prompt.thinking.closer, *self._prompt.thinking.gap][: self._speller.room]
        self.tokens += ending
        self._reasoning_tokens += len(ending)
        self._is_thinking, self._speller.first_mask = False, None
